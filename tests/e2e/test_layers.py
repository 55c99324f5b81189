"""`model.layers` as a user meets it: names, `plan`, `generate` and resumes."""

import json

import h5py
import numpy as np
import pytest

from support import assert_identical, merged, write_data
from support.checkpoints import STATE
from support.layers import (
    GRAPH,
    config_of,
    head,
    layer,
    make_data,
    predictions,
    table,
)

pytestmark = pytest.mark.usefixtures("layer_data")


def test_a_bare_name_is_a_layer_before_a_sparse_feature_before_a_dense_one(embtrain):
    data = make_data()
    data["dense"]["user"] = data["dense"]["place"]
    write_data("train.h5", **data)
    layers = {
        "first": layer("linear", "user", width=2),
        "user": layer("linear", "dense/user", width=5),
        "click": head(["first", "user", "user/user"]),
    }
    tensors = embtrain.export(embtrain.train(config_of({"tables": {"user": table()}, "layers": layers})))
    assert [tensors[f"{name}.weight"].shape for name in layers] == [(2, 6), (5, 3), (1, 2 + 5 + 6)]


def test_plan_lists_the_layers(embtrain):
    layers = {"steps": layer("linear", ["seen", "age"], width=6, bias=False)} | GRAPH["model"]["layers"]
    config = merged(
        GRAPH, {"model.layers": None}, {"model.layers": layers, "model.layers.interest.inputs": "steps"}
    )
    path = embtrain.write_config(config)
    listed = json.loads(embtrain.run("plan", path, "--json").stdout)["layers"]
    operations = {entry["name"]: entry.pop("operations") for entry in listed}
    assert listed == [
        dict(zip(("name", "type", "inputs", "width", "sequence", "parameters"), row, strict=True))
        for row in [
            ("steps", "linear", ["seen", "age"], 6, "seen", 6 * 7),
            ("bottom", "mlp", ["age", "place"], 6, None, 9 * 4 + 9 + 6 * 9 + 6),
            ("interest", "attention", ["steps"], 6, None, 0),
            ("pairs", "dot", ["bottom", "user", "item", "interest"], 6, None, 0),
            ("top", "mlp", ["bottom", "pairs"], 7, None, 7 * 12 + 7),
            ("click", "linear", ["top"], 1, None, 7 + 1),
        ]
    ]
    # A product and a sum for each weight, and for each of the two positions of an average sequence.
    assert operations["steps"] == pytest.approx(2 * 2 * 6 * 7)
    assert operations["bottom"] == 2 * (9 * 4 + 6 * 9)

    rows = [line.split() for line in embtrain.run("plan", path).stdout.splitlines()]
    for entry in listed:
        assert [entry["name"], entry["type"]] in [row[:2] for row in rows]


def test_the_saved_and_the_planned_config_run_as_they_are(embtrain):
    first = embtrain.export(embtrain.train(GRAPH), STATE)
    embtrain.run("plan", "config.yaml", "--out", "planned.yaml")
    for i, path in enumerate(["run/config.yaml", "planned.yaml"]):
        embtrain.run(path, "--set", f"output.dir=again-{i}")
        assert_identical(embtrain.export(f"again-{i}", STATE), first)


def test_generate_writes_what_a_graph_reads(embtrain):
    layers = {"interest": layer("attention", ["seen", "seen_at"], query="bottom")}
    change = {"model.tables.seen_at": table(dim=3, pooling="none"), "model.tables.item.dim": 3}
    change |= {"model.layers.pairs.dim": 3}
    hints = {
        "dense_widths": {"place": 3},
        "features": {n: {"ids_per_sample": 3} for n in ("seen", "seen_at")},
    }
    config = merged(GRAPH, change, {"model.layers": layers, "hints": hints, "data.train": "made.h5"})
    embtrain.run("generate", embtrain.write_config(config), "--samples", 200, "--out", "made.h5")
    with h5py.File("made.h5") as file:
        assert {name: values[0].size for name, values in file["dense"].items()} == {"age": 1, "place": 3}
        assert set(file["sparse"]) == {"user", "item", "seen", "seen_at"}
    assert np.isfinite(predictions(embtrain, embtrain.train(config))["click"]).all()


def test_a_graph_resumes_to_the_bits_of_an_unbroken_run_unless_it_changed(embtrain):
    whole = embtrain.export(embtrain.train(GRAPH, "--set", "train.steps=7", out="whole"), STATE)
    embtrain.train(GRAPH)
    resume = ["config.yaml", "--resume", "--set", "train.steps=7"]
    for key, value in {"top.dropout": 0.5, "top.inputs": "[pairs, bottom]", "interest.query": "user"}.items():
        message = embtrain.fails(*resume, "--set", f"model.layers.{key}={value}")
        assert f"model.layers.{key}" in message and "model.layers.bottom" not in message
    embtrain.run(*resume, "--set", "model.layers.click.bias=true")  # its default
    assert_identical(embtrain.export("run", STATE), whole)
