"""The short form of a model as a graph, and the graphs that TorchRec has a class for."""

import json
from pathlib import Path

import pytest
import safetensors

from support import assert_identical, merged, read_tensors
from support.checkpoints import STATE
from support.layers import BOTTOM, VECTORS, config_of, head, layer, table

pytestmark = pytest.mark.usefixtures("layer_data")


TABLES = {"user": table(), "item": table()}
PRESET = {"tables": TABLES, "dense": ["age", "place"], "bottom_mlp": [5, 6], "top_mlp": [8, 4]}
HISTORY = {"name": "seen", "pooling": "none", "max_length": 3}


def top(source, **options):
    return {"top": layer("mlp", source, widths=[8, 4], **options), "heads.click": head("top")}


def written_out(layers, tables=TABLES, labels=("click",)):
    losses = {
        label: {"type": "bce" if label == "click" else "mse", "head": f"heads.{label}"} for label in labels
    }
    return {"tables": tables, "layers": BOTTOM | layers, "losses": losses}


# Name: (a model without `layers`, the graph that it stands for).
PRESETS = {
    "DLRM": (
        PRESET | {"dropout": 0.25},
        written_out(
            {"interaction": layer("dot", VECTORS, keep_first=True)} | top("interaction", dropout=0.25)
        ),
    ),
    "DLRM_DCN": (
        PRESET | {"interaction": "cross", "cross": {"layers": 2, "rank": 3}},
        written_out({"cross": layer("cross", VECTORS, layers=2, rank=3)} | top("cross")),
    ),
    "sequences": (
        PRESET
        | {
            "interaction": "concat",
            "tables": TABLES
            | {
                "seen": table(
                    features=[HISTORY, {"name": "seen_at", "pooling": "attention", "query": "item"}]
                )
            },
        },
        written_out(
            {
                "padded": layer("flatten", "seen"),
                "interest": layer("attention", "seen_at", query="item"),
                "interaction": layer("concat", [*VECTORS, "padded", "interest"]),
            }
            | top("interaction"),
            TABLES | {"seen": table(features=[HISTORY, {"name": "seen_at", "pooling": "none"}])},
        ),
    ),
    "experts": (
        PRESET
        | {
            "interaction": "concat",
            "experts": 2,
            "towers": {"watch": [3]},
            "losses": {"click": {"type": "bce"}, "watch": {"type": "mse"}},
        },
        written_out(
            {
                "interaction": layer("concat", VECTORS),
                "experts.0": layer("mlp", "interaction", widths=[8, 4]),
                "experts.1": layer("mlp", "interaction", widths=[8, 4]),
                "gates.click": layer("mixture", ["experts.0", "experts.1"], gate="interaction"),
                "heads.click": head("gates.click"),
                "gates.watch": layer("mixture", ["experts.0", "experts.1"], gate="interaction"),
                "towers.watch": layer("mlp", "gates.watch", widths=[3]),
                "heads.watch": head("towers.watch"),
            },
            labels=("click", "watch"),
        ),
    ),
}


@pytest.mark.parametrize("name", PRESETS)
def test_the_short_form_and_its_graph_give_the_same_bits_and_warm_start_each_other(embtrain, name):
    preset, graph = map(config_of, PRESETS[name])
    trained = embtrain.export(embtrain.train(preset, out="preset"), STATE)
    assert_identical(embtrain.export(embtrain.train(graph, out="graph"), STATE), trained)
    for config, source in ((graph, "preset"), (preset, "graph")):
        warm = merged(config, {"train": {"warm_start": source, "steps": 0}})
        assert_identical(embtrain.export(embtrain.train(warm, out=f"from-{source}"), STATE), trained)


def torchrec_export(embtrain, model, out):
    embtrain.train(config_of(model), out=out)
    embtrain.run("export", out, "--format", "torchrec", "--out", f"{out}.safetensors")
    with safetensors.safe_open(f"{out}.safetensors", "np") as file:
        return json.loads(file.metadata()["torchrec"]), read_tensors(f"{out}.safetensors")


@pytest.mark.parametrize("name", ["DLRM", "DLRM_DCN"])
def test_torchrec_takes_a_graph_that_it_has_a_class_for_whatever_the_layers_are_called(embtrain, name):
    preset, graph = PRESETS[name]
    module, tensors = torchrec_export(embtrain, preset, "preset")
    assert module["class"] == name
    same_module, same_tensors = torchrec_export(embtrain, graph, "graph")
    assert same_module == module
    assert_identical(same_tensors, tensors)

    text = json.dumps(graph).replace('"bottom"', '"low"').replace('"top"', '"high"').replace("heads.", "")
    same_module, renamed = torchrec_export(embtrain, json.loads(text), "renamed")
    assert same_module == module
    assert {key: t.shape for key, t in renamed.items()} == {key: t.shape for key, t in tensors.items()}


DOT = {"interaction": layer("dot", VECTORS, keep_first=True)}
NOT_TORCHREC = {
    "the products alone": {"interaction": layer("dot", VECTORS)} | top("interaction"),
    "an embedding first": {"interaction": layer("dot", VECTORS[::-1], keep_first=True)} | top("interaction"),
    "an embedding twice": {"interaction": layer("dot", [*VECTORS, "user"], keep_first=True)}
    | top("interaction"),
    "vectors cut in two": {"interaction": layer("dot", VECTORS, keep_first=True, dim=3)} | top("interaction"),
    "a skip connection": DOT | top(["interaction", "user"]),
    "a skip to the head": DOT | top("interaction") | {"heads.click": head(["top", "bottom"])},
    "an embedding in the bottom": {"bottom": layer("mlp", ["age", "user"], widths=[6])}
    | DOT
    | top("interaction"),
    "a linear bottom": {"bottom": layer("linear", "age", width=6)} | DOT | top("interaction"),
    "two interactions": DOT | {"cross": layer("cross", "interaction", rank=2)} | top("cross"),
}


@pytest.mark.parametrize("name", NOT_TORCHREC)
def test_torchrec_refuses_any_other_graph(embtrain, name):
    embtrain.train(config_of(written_out(NOT_TORCHREC[name]), {"train.steps": 0}))
    embtrain.fails("export", "run", "--format", "torchrec", "--out", "model", mentions=["TorchRec"])
    assert not list(Path().glob("model*"))
