"""Warm starts of a graph whose layers have gained inputs."""

import numpy as np
import pytest

from support import assert_close, merged
from support.layers import BOTTOM, VECTORS, config_of, head, layer, predictions, table

pytestmark = pytest.mark.usefixtures("layer_data")


def reading(kind, inputs, **options):
    """A graph in which a layer of this kind reads `inputs`, and an MLP and the head read that."""
    layers = BOTTOM | {"middle": layer(kind, inputs, **options), "top": layer("mlp", "middle", widths=[8])}
    layers["click"] = head(["top", "middle", "bottom"])
    read = [name for name in ("user", "item", "shop") if name in inputs + options.get("gate", [])]
    return {"tables": {name: table() for name in read}, "layers": layers}


WIDER = ["item", "shop", "bottom", "user"]
GROWN = {
    "concat": (reading("concat", VECTORS), reading("concat", WIDER)),
    "linear": (reading("linear", VECTORS, width=5), reading("linear", WIDER, width=5)),
    "mlp": (reading("mlp", VECTORS, widths=[7, 5]), reading("mlp", WIDER, widths=[7, 5])),
    "dropout": (reading("dropout", VECTORS, rate=0.1), reading("dropout", WIDER, rate=0.3)),
    "cross": (reading("cross", VECTORS, rank=2), reading("cross", WIDER, rank=2)),
    "dot": (reading("dot", VECTORS), reading("dot", WIDER)),
    "gate": (reading("mixture", VECTORS, gate=VECTORS), reading("mixture", VECTORS, gate=WIDER)),
    "a dense feature": (reading("concat", ["age", "user"]), reading("concat", ["user", "place", "age"])),
    "an input twice": (reading("concat", VECTORS), reading("concat", [*VECTORS, "user"])),
}


@pytest.mark.parametrize("name", GROWN)
def test_a_warm_start_with_added_and_reordered_inputs_begins_with_the_same_predictions(embtrain, name):
    before, after = map(config_of, GROWN[name])
    scores = predictions(embtrain, embtrain.train(before))
    warm = embtrain.train(merged(after, {"train": {"warm_start": "run", "steps": 0}}), out="next")
    assert np.ptp(scores["click"]) > 1e-2, "the inputs must matter"
    assert_close(predictions(embtrain, warm), scores, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("before", "after", "mentions"),
    [
        (reading("concat", [*VECTORS, "age"]), reading("concat", VECTORS), ["age"]),
        (
            reading("linear", VECTORS, width=5),
            reading("linear", VECTORS, width=4),
            ["middle.weight", "[5, 18]"],
        ),
        (reading("concat", VECTORS), reading("cross", VECTORS), ["middle"]),
        (reading("mixture", VECTORS, gate=["age"]), reading("mixture", WIDER, gate=["age"]), ["middle"]),
        (
            reading("mixture", VECTORS, gate=["age"]),
            reading("mixture", VECTORS[::-1], gate=["age"]),
            ["middle"],
        ),
    ],
    ids=["a removed input", "another width", "another kind", "another expert", "experts in another order"],
)
def test_a_warm_start_that_cannot_keep_what_was_learned_is_refused(embtrain, before, after, mentions):
    embtrain.train(config_of(before))
    warm = config_of(after, {"train.warm_start": "run", "output.dir": "next"})
    embtrain.fails(embtrain.write_config(warm), mentions=mentions)
