"""Mistakes in `model.layers`, and data that does not fit the graph."""

from pathlib import Path

import numpy as np
import pytest

from reference.harness import check_run
from support import merged, write_data
from support.layers import SAMPLES, TEXT, config_of, head, layer, make_data, table

pytestmark = pytest.mark.usefixtures("layer_data")


# Name: (text to replace, its replacement, the line at fault, what the message says).
MISTAKES = {
    "an unknown input": ("[bottom, pairs]", "[bottom, piars]", 11, ["piars", "Did you mean pairs?"]),
    "an unknown query": ("query: item", "query: itme", 9, ["itme", "Did you mean item?"]),
    "an unknown table": ("query: item", "query: items/item", 9, ["items/item", "Did you mean item/item?"]),
    "a later input": ("[age, place]", "[age, top]", 8, ["earlier layers", "Move it above bottom"]),
    "its own input": ("[bottom, pairs]", "[top, pairs]", 11, ["is top", "earlier layers"]),
    "no inputs": ("inputs: [age, place], ", "", 8, ["bottom.inputs"]),
    "an empty list of inputs": ("[age, place]", "[]", 8, ["bottom.inputs"]),
    "a feature of two tables": ("dim: 6}", "dim: 6, features: [user, item]}", 9, ["user/item", "item/item"]),
    "dot of unequal widths": ("[9, 6]", "[9, 5]", 10, ["user", "width 6", "bottom", "width 5", "same dim"]),
    "dot of parts that do not fit": (
        "type: dot,",
        "type: dot, dim: 4,",
        10,
        ["dim is 4", "bottom", "width 6"],
    ),
    "dot of one vector": ("[bottom, user, item, interest]", "[interest]", 10, ["needs two", "Add an input"]),
    "a query of another width": (
        "query: item",
        "query: place",
        9,
        ["place", "width 3", "seen", "width 6", "linear layer"],
    ),
    "a mixture of unequal widths": (
        "dot, inputs: [bottom,",
        "mixture, gate: age, inputs: [place,",
        10,
        ["place", "width 3", "user", "width 6", "same width"],
    ),
    "a sequence as a query": (
        "query: item",
        "query: seen",
        9,
        ["sequence of width 6", "vector of width 6", "Pool"],
    ),
    "a sequence as a head": (
        "inputs: top,",
        "inputs: [top, seen],",
        3,
        ["sequence of width 1", "vector of width 1", "attention or flatten"],
    ),
    "attention to a vector": (
        "inputs: seen",
        "inputs: user",
        9,
        ["vector of width 6", "a sequence", "pooling: none"],
    ),
    "a flattened vector": (
        "attention, inputs: seen, query: item",
        "flatten, inputs: user",
        9,
        ["a sequence", "pooling: none"],
    ),
    "flatten without a limit": (
        "attention, inputs: seen, query: item",
        "flatten, inputs: seen",
        9,
        ["Give seen a max_length"],
    ),
    "a layer that no loss uses": (
        "[bottom, pairs]",
        "[bottom, user, interest]",
        10,
        ["pairs", "no loss uses it", "remove it"],
    ),
    "a feature that no layer reads": (
        "bottom, user, item",
        "bottom, item",
        5,
        ["user", "no layer reads it", "remove it"],
    ),
    "a head that is no layer": (
        "{type: bce}",
        "{type: bce, head: clack}",
        3,
        ["clack", "Did you mean click?"],
    ),
    "a head that is a feature": ("{type: bce}", "{type: bce, head: age}", 3, ["age", "no such layer"]),
    "classes on a single output": ("{type: bce}", "{type: softmax}", 3, ["width 1", "two or more classes"]),
    "a product under mse": ("{type: bce}", "{type: mse, head: [click, top]}", 3, ["product", "only for bce"]),
    "a product with a wide head": ("{type: bce}", "{type: bce, head: [click, top]}", 3, ["top", "width 7"]),
    "a sum of unequal widths": (
        "dot, inputs: [bottom,",
        "add, inputs: [age, place,",
        10,
        ["place", "width 3", "user", "width 6"],
    ),
    "fm of one vector": (
        "dot, inputs: [bottom, user, item, interest]",
        "fm, inputs: user",
        10,
        ["needs two"],
    ),
    "a stack of sequences": (
        "attention, inputs: seen, query: item",
        "stack, inputs: seen",
        9,
        ["only vectors"],
    ),
    "stacks of unequal lengths": (
        "    interest: {type: attention, inputs: seen,",
        "    a: {type: stack, inputs: user}\n    b: {type: stack, inputs: [user, item]}\n"
        "    interest: {type: attention, inputs: [a, b],",
        11,
        ["2 stacked inputs", "1 stacked inputs"],
    ),
    "a pooled vector": (
        "attention, inputs: seen, query: item",
        "pool, inputs: user, mode: sum",
        9,
        ["a sequence"],
    ),
    "a scoring MLP without widths": (
        "query: item",
        "query: item, score: mlp",
        9,
        ["interest.widths", "missing"],
    ),
    "widths for a dot score": ("query: item", "query: item, widths: [3]", 9, ["only for score: mlp"]),
    "an unknown activation": ("widths: [7]", "widths: [7], activation: dice", 11, ["dice", "gelu"]),
    "a wide head": ("width: 1", "width: 2", 3, ["width 2", "width 1", "type: linear"]),
    "pooling by attention": (
        "pooling: none",
        "pooling: attention, query: item",
        6,
        ["pooling: none", "type: attention"],
    ),
    "an unknown type": ("type: dot", "type: dott", 10, ["dott", "Did you mean dot?"]),
    "no type": ("type: dot, ", "", 10, ["pairs.type"]),
    "an unknown option": ("widths: [7]", "widths: [7], dropuot: 0", 11, ["dropuot", "Did you mean dropout?"]),
    "another kind's option": ("type: dot,", "type: dot, rank: 3,", 10, ["rank", "keep_first"]),
    "a missing option": (", width: 1", "", 12, ["click.width"]),
    "no widths": ("widths: [7]", "widths: []", 11, ["top.widths"]),
    "a rate of 1": ("dropout: 0.25", "dropout: 1", 11, ["top.dropout", "below 1"]),
    "a tensor named twice": (
        "    click: {type: linear, inputs: top,",
        "    top.0: {type: linear, inputs: top, width: 3}\n    click: {type: linear, inputs: top.0,",
        12,
        ["top.0.weight"],
    ),
    "a table's tensor name": (
        "    click: {type: linear, inputs: top,",
        "    tables.user: {type: linear, inputs: top, width: 3}\n"
        "    click: {type: linear, inputs: tables.user,",
        12,
        ["tables.user"],
    ),
    **{
        f"both forms: {key}": ("model:\n", f"model:\n  {key}: {value}\n", 2, [f"model.{key}", "layers"])
        for key, value in {
            "dense": "[age]",
            "bottom_mlp": "[6]",
            "interaction": "dot",
            "cross": "{rank: 2}",
            "top_mlp": "[4]",
            "dropout": 0.1,
            "experts": 2,
            "towers": "{click: [2]}",
        }.items()
    },
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named_with_its_line(embtrain, name):
    old, new, line, mentions = MISTAKES[name]
    assert TEXT.count(old) == 1
    embtrain.write_config(TEXT.replace(old, new))
    message = embtrain.fails("config.yaml", mentions=mentions)
    assert message.startswith(f"config.yaml:{line}: ")
    assert not Path("run").exists()


@pytest.mark.parametrize(("device", "ranks"), [("cpu", 1), ("cpu", 3), ("cuda", 2)])
def test_sequences_of_unequal_length_stop_the_run_at_their_sample(request, device, ranks):
    program = request.getfixturevalue("embtrain" if device == "cpu" else "emulated")
    data = make_data()
    lengths = np.arange(SAMPLES) % 5
    lengths[[27, 28]] = lengths[[28, 27]]  # the total stays the same
    data["sparse"]["seen_at"]["offsets"] = np.cumsum([0, *lengths])
    write_data("uneven.h5", **data)
    model = {
        "tables": {"seen": table(pooling="none"), "seen_at": table(pooling="none", dim=2)},
        "layers": {
            "query": layer("linear", "place", width=8),
            "interest": layer("attention", ["seen", "seen_at"], query="query"),
            "click": head("interest"),
        },
    }
    config = config_of(model, {"runtime.device": device})
    mentions = ["uneven.h5: sample 27", "seen", "seen_at"]
    both = merged(config, {"data": {"train": ["train.h5", "uneven.h5"], "shuffle": False}, "train.steps": 5})
    program.fails(program.write_config(both), ranks=ranks, mentions=mentions)

    program.train(config, "--overwrite")
    program.fails("predict", "run", "--data", "uneven.h5", "--out", "x.csv", ranks=ranks, mentions=mentions)
    assert not Path("x.csv").exists()
    # Only the ids that are kept count.
    program.train(merged(both, {"model.tables": {"seen.max_length": 2, "seen_at.max_length": 2}}), out="cut")


def test_a_stack_meets_only_sequences_of_its_length(embtrain):
    layers = {
        "both": layer("stack", ["user", "item"]),
        "mixed": layer("multiply", ["both", "seen"]),
        "flat": layer("flatten", "mixed"),
        "click": head("flat"),
    }
    config = config_of(
        {"tables": {"user": table(), "item": table(), "seen": table(pooling="none")}, "layers": layers}
    )
    path = embtrain.write_config(merged(config, {"data.shuffle": False}))
    embtrain.fails(path, mentions=["train.h5: sample 0", '"seen" has 0 ids', "stack of 2"])
    embtrain.run("generate", path, "--samples", SAMPLES, "--out", "even.h5")
    check_run(embtrain, merged(config, {"data.train": "even.h5", "train.steps": 1}))
