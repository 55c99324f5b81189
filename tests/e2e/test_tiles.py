"""A CPU's lookup inside the tiles of a small network. test_same_bits.py has it under every sharding."""

import json
from pathlib import Path

import numpy as np
import pytest

from support import merged, random_bags, small_config, small_data, write_data
from support.emulation import ON_CUDA

IN_TILES = {
    "runtime": {"device": "cpu", "tile_lookup": "all", "threads": 2},
    "train": {"batch_size": 100, "block_size": 4},
}
BY_TABLE = merged(IN_TILES, {"runtime.tile_lookup": "none"})


@pytest.fixture(autouse=True)
def _data():
    rng, samples = np.random.default_rng(3), 333
    tags = random_bags(rng, samples, 30)
    tags["weights"] = rng.random(len(tags["values"])).astype(np.float32)
    write_data("train.h5", **merged(small_data(samples), {"sparse.tags": tags, "sparse.history": tags}))


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_weights_means_keys_sequences_and_mixed_rows_give_the_same_bits_in_tiles(embtrain, precision, ranks):
    tables = {
        "user": {"rows": None, "keyed": {"capacity": 15, "admit_after": 2}},
        "item": {"dim": 3, "dtype": "bf16", "features": [{"name": "item", "pooling": "mean"}]},
        "tags": {"rows": 30, "dim": 64},
        # Its rows are rounded before they are weighted.
        "history": {"rows": 30, "features": [{"name": "history", "pooling": "attention", "query": "user"}]},
    }
    model = {"model": {"interaction": "concat", "tables": tables}, "train.precision": precision}
    fingerprints = [
        embtrain.fingerprint(embtrain.train(small_config(way, model), "--overwrite", ranks=count))
        for way, count in [(BY_TABLE, 1), (IN_TILES, ranks)]
    ]
    assert fingerprints[0] == fingerprints[1]


def lookup_ms_outside_its_spans(embtrain, way):
    config = embtrain.write_config(small_config(way, {"train.steps": 8}))
    header, row = embtrain.run(config, "--profile", "--overwrite").stdout.splitlines()[-2:]
    stages = dict(zip(header.split(), map(float, row.split()), strict=True))
    assert sum(stages.values()) == pytest.approx(2 * stages["step"], abs=0.01)
    events = json.loads(Path("run/profile.json").read_text())["traceEvents"]
    steps = sum(event["name"] == "step" for event in events)
    return stages["lookup"] - sum(event["dur"] for event in events if event["name"] == "lookup") / steps / 1e3


def test_a_profile_counts_what_the_tiles_look_up_as_lookup(embtrain):
    long_bags = {"values": np.arange(333_000) % 30, "offsets": np.arange(334) * 1000}
    write_data("train.h5", **merged(small_data(333), {"sparse.item": long_bags}))
    assert lookup_ms_outside_its_spans(embtrain, BY_TABLE) == pytest.approx(0, abs=0.001)
    assert lookup_ms_outside_its_spans(embtrain, IN_TILES) > 0.001


@pytest.mark.parametrize("command", [[], ["plan"]])
@pytest.mark.parametrize("change", [{"model.top_mlp": [600, 600]}, {"runtime.micro_batch_size": 4}, ON_CUDA])
def test_a_job_without_tiles_says_that_it_cannot_look_up_in_them(request, command, change):
    program = request.getfixturevalue("emulated" if change is ON_CUDA else "embtrain")
    config = program.write_config(small_config(IN_TILES, change, {"train.steps": 1}))
    assert program.run(*command, config).stderr.count("runtime.tile_lookup has no effect") == 1


def test_a_job_with_tiles_does_not(embtrain):
    assert "tile_lookup" not in embtrain.run(embtrain.write_config(small_config(IN_TILES))).stderr
