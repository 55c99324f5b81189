"""What every kind of layer must pass, on both back ends: the float64 reference, ONNX Runtime and its plan.

A new kind needs a function in reference/layers.py, one in reference/graphs.py, and an example here.
"""

import json

import numpy as np
import pytest

from reference.draws import Draw
from reference.harness import check_draw, check_run
from reference.layers import KINDS
from support import assert_close, bags, merged, write_data
from support.checkpoints import read_scores
from support.emulation import ON_CUDA
from support.memory import assert_allocated_as_planned, assert_resident_as_planned
from support.onnx_runtime import onnx_inputs, open_onnx, run_onnx

# What X and Y stand for in an example: two values of one width.
FORMS = {
    "vectors": {"X": "user", "Y": "context"},
    "sequences": {"X": "seen", "Y": "seen_at"},
    "mixed": {"X": "seen", "Y": "user"},
}
EACH_POSITION, POOLS = ("vectors", "sequences", "mixed"), ("sequences", "mixed")
LONGEST = 4


def examples(dim):
    """Name: (the forms that it takes, the layer, the width of its output). `twice` is a vector of 2 * dim,
    and `single` one of 1."""
    mlp = {"type": "mlp", "widths": [3 * dim, dim + 3], "dropout": 0.25}
    return {
        "concat": (EACH_POSITION, {"type": "concat"}, 2 * dim),
        "linear": (EACH_POSITION, {"type": "linear", "width": dim + 1}, dim + 1),
        "linear without bias": (EACH_POSITION, {"type": "linear", "width": dim, "bias": False}, dim),
        "mlp": (EACH_POSITION, mlp, dim + 3),
        "mlp with norms": (EACH_POSITION, mlp | {"norm": "layer", "activation": "gelu"}, dim + 3),
        "activation": (EACH_POSITION, {"type": "activation", "function": "silu"}, 2 * dim),
        "layer_norm": (EACH_POSITION, {"type": "layer_norm"}, 2 * dim),
        "l2_normalize": (EACH_POSITION, {"type": "l2_normalize"}, 2 * dim),
        "dropout": (EACH_POSITION, {"type": "dropout", "rate": 0.25}, 2 * dim),
        "cross": (EACH_POSITION, {"type": "cross", "layers": 2, "rank": 3}, 2 * dim),
        "dot": (EACH_POSITION, {"type": "dot", "inputs": ["X", "Y", "context"]}, 3),
        "dot of parts": (EACH_POSITION, {"type": "dot", "dim": dim // 2, "keep_first": True}, dim // 2 + 6),
        "fm": (EACH_POSITION, {"type": "fm", "dim": dim // 2}, 1),
        "add": (EACH_POSITION, {"type": "add", "inputs": ["X", "single", "Y"]}, dim),
        "multiply": (EACH_POSITION, {"type": "multiply", "inputs": ["single", "X", "Y", "single"]}, dim),
        "stack": (("vectors",), {"type": "stack", "inputs": ["X", "Y", "X"]}, dim),
        "pool": (POOLS, {"type": "pool", "mode": "last"}, 2 * dim),
        "mixture": (EACH_POSITION, {"type": "mixture", "gate": ["Y", "stats"]}, dim),
        "mixture of vectors": (
            EACH_POSITION,
            {"type": "mixture", "inputs": ["user", "context"], "gate": ["X", "Y"]},
            dim,
        ),
        "attention": (POOLS, {"type": "attention", "query": "twice"}, 2 * dim),
        "attention by mlp": (
            POOLS,
            {"type": "attention", "query": "twice", "score": "mlp", "widths": [dim, 5]},
            2 * dim,
        ),
        "flatten": (POOLS, {"type": "flatten"}, LONGEST * 2 * dim),
        "position": (POOLS, {"type": "position"}, 2 * dim),
        "transformer": (POOLS, {"type": "transformer", "heads": 2, "causal": True, "dropout": 0.25}, 2 * dim),
        "transformer of two blocks": (
            POOLS,
            {"type": "transformer", "blocks": 2, "hidden": dim + 1},
            2 * dim,
        ),
        "hstu": (POOLS, {"type": "hstu", "blocks": 2, "heads": 2, "dropout": 0.25}, 2 * dim),
    }


def make_data(samples):
    rng = np.random.default_rng(0)
    lengths = np.arange(samples) * 5 % (LONGEST + 3)  # some are empty, and some are cut

    def sequences():
        return {"values": rng.integers(0, 30, lengths.sum()), "offsets": np.cumsum([0, *lengths])}

    weights = {"weights": rng.uniform(-1, 2, lengths.sum()).astype(np.float32)}
    user = {"values": rng.integers(0, 30, samples), "offsets": np.arange(samples + 1)}
    return {
        "labels": {"click": rng.integers(0, 2, samples)},
        "dense": {"stats": rng.normal(size=(samples, 3)).astype(np.float32)},
        "sparse": {"user": user, "seen": sequences(), "seen_at": sequences() | weights},
    }


def config_for(example, dim, batch_size, *changes):
    """The example in each of its forms. They share inputs, so some write a gradient and some add to it."""
    forms, layer, width = examples(dim)[example]
    layers = {"context": {"type": "linear", "inputs": "stats", "width": dim}}
    if "twice" in layer.values():
        layers["twice"] = {"type": "concat", "inputs": ["user", "context"]}
    if "single" in layer.get("inputs", []):
        layers["single"] = {"type": "linear", "inputs": "stats", "width": 1}
    for form in forms:
        layers[form] = {
            key: [FORMS[form].get(item, item) for item in value] if isinstance(value, list) else value
            for key, value in ({"inputs": ["X", "Y"]} | layer).items()
        }
    outputs = list(forms)
    if forms == EACH_POSITION or layer["type"] in ("position", "transformer", "hstu"):
        layers["query"] = {"type": "linear", "inputs": "stats", "width": 2 * width}
        layers["pooled"] = {"type": "attention", "inputs": ["sequences", "mixed"], "query": "query"}
        outputs = [*({"vectors"} & set(forms)), "pooled"]
    if layer["type"] == "stack":
        layers["each"] = {"type": "mlp", "inputs": ["vectors", "user"], "widths": [dim], "activation": "tanh"}
        layers["pooled"] = {"type": "pool", "inputs": "each", "mode": "mean"}
        layers["seen_sum"] = {"type": "pool", "inputs": ["seen", "seen_at"], "mode": "sum"}
        outputs = ["pooled", "seen_sum"]
    layers["click"] = {"type": "linear", "inputs": [*outputs, "context"], "width": 1}
    table = {"rows": 30, "init": {"normal": 0.5}}
    sequence = table | {"pooling": "none", "max_length": LONGEST}
    config = {
        "data": {"train": "train.h5", "shuffle": False},
        "model": {
            "dim": dim,
            "tables": {"user": table, "seen": sequence, "seen_at": sequence},
            "layers": layers,
        },
        "train": {"batch_size": batch_size},
        "runtime": {"device": "cpu", "threads": 2},
        "output": {"dir": "run"},
    }
    return merged(config, *changes)


@pytest.fixture(params=["cpu", "cuda"])
def back_end(request):
    """The program, and the change to a config that makes it use this back end."""
    on_cpu = request.param == "cpu"
    return request.getfixturevalue("embtrain" if on_cpu else "emulated"), {} if on_cpu else ON_CUDA


def test_every_kind_of_the_program_has_a_reference_and_an_example(embtrain):
    layers = json.loads(embtrain.run("schema").stdout)["properties"]["model"]["properties"]["layers"]
    kinds = {kind["properties"]["type"]["const"] for kind in layers["additionalProperties"]["oneOf"]}
    assert kinds == set(KINDS)
    assert kinds == {layer["type"] for _, layer, _ in examples(2).values()}


@pytest.mark.parametrize("example", examples(2))
def test_a_kind_agrees_with_the_reference_and_with_onnx_runtime(back_end, example):
    program, device = back_end
    data = make_data(23)
    write_data("train.h5", **data)
    config = config_for(example, 6, 14, device, {"runtime.micro_batch_size": 8})
    check_run(program, config)

    program.train(config)
    program.run("predict", "run", "--data", "train.h5", "--out", "scores.csv")
    scores, session = read_scores("scores.csv")["click"], open_onnx(program)
    assert np.ptp(scores) > 1e-2, "the inputs must matter"
    for first, last in [(0, 23), (0, 1), (1, 2)]:  # the first sample's sequences are empty
        got = run_onnx(session, onnx_inputs(session, data, first, last))
        assert_close(got, {"click": scores[first:last]}, rtol=0, atol=1e-5)


@pytest.mark.parametrize("example", examples(2))
def test_a_kind_agrees_with_the_reference_and_another_layout_where_a_gpu_stores_bf16(emulated, example):
    write_data("train.h5", **make_data(23))
    config = config_for(example, 6, 14, ON_CUDA, {"train.precision": "bf16"})
    spread = {"sharding": {"default": {"type": "row_wise"}}, "runtime": {"micro_batch_size": 4}}
    check_draw(emulated, Draw(merged(config, {"train.block_size": 2}), 1, spread, 2), ON_CUDA)


@pytest.mark.parametrize("example", ["transformer", "hstu"])
def test_so_does_self_attention_over_several_tiles(emulated, example):
    ids = bags([np.arange(length) % 30 for length in (70, 0, 33)])
    write_data(
        "train.h5",
        **merged(
            make_data(3), {"sparse": None}, {"sparse": {"seen": ids, "seen_at": ids, "user": np.arange(3)}}
        ),
    )
    long = {f"model.tables.{name}.max_length": 70 for name in ("seen", "seen_at")}
    check_run(emulated, config_for(example, 6, 3, ON_CUDA, long, {"train.precision": "bf16"}))


@pytest.mark.parametrize("example", examples(2))
def test_a_kind_takes_the_memory_that_was_planned(back_end, example):
    program, device = back_end
    batch_size = 2048 if device else 65536
    write_data("train.h5", **make_data(batch_size))
    config = config_for(example, 32, batch_size, device, {"output.keep_checkpoints": 0})
    # The plan counts the batches that are on their way, so the run must be long enough to have them all.
    if device:
        assert_allocated_as_planned(program, merged(config, {"train.steps": 3}), 1, within=0.05)
    else:
        assert_resident_as_planned(program, merged(config, {"train.steps": 10}), 1)


@pytest.mark.parametrize("example", ["add", "mixture", "attention by mlp", "transformer", "hstu"])
def test_a_kind_takes_less_memory_in_bf16_as_was_planned(emulated, example):
    write_data("train.h5", **make_data(2048))
    config = config_for(example, 32, 2048, ON_CUDA, {"output.keep_checkpoints": 0, "train.steps": 3})

    def activations(precision):
        path = emulated.write_config(merged(config, {"train.precision": precision}))
        return json.loads(emulated.run("plan", path, "--json").stdout)["ranks"][0]["buffers"]["activations"]

    assert activations("bf16") < 0.7 * activations("fp32")
    assert_allocated_as_planned(emulated, merged(config, {"train.precision": "bf16"}), 1, within=0.05)
