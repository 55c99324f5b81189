"""The memory that the planner predicts, against what each rank then takes."""

import json
import sys

import numpy as np
import pytest

from reference.draws import SHARDING_TYPES
from support import merged, run_command, write_data
from support.emulation import ON_CUDA, read_journal, settings

RANKS = 4
ARGUMENT_PAGES = 3 * 2**19
# A fresh, small interpreter starts each rank, because a child's peak begins at that of its parent.
WRITE_PEAK_KIB = """
import os, pathlib, resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, close_fds=False)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
pathlib.Path("peak-" + os.environ.get("OMPI_COMM_WORLD_RANK", "0")).write_text(str(peak))
"""


def mostly_buffers(batch, sharding, *changes):
    """Writes the data of a model whose batch takes far more memory than its tables."""
    rng = np.random.default_rng(0)
    rows = {"one": 2 * batch, "few": batch, "many": 50}
    lengths = {"one": 1, "few": 2, "many": 5}
    sparse = {name: rng.integers(0, rows[name], (2 * batch, lengths[name])) for name in rows}
    write_data("train.h5", labels={"y": np.zeros(2 * batch)}, sparse=sparse)
    tables = {name: {"rows": count, "dim": 256, "dtype": "bf16"} for name, count in rows.items()}
    config = {
        "data": {"train": "train.h5", "shuffle": False},
        "model": {"interaction": "concat", "tables": tables},
        "train": {"batch_size": batch},
        "sharding": {"default": {"type": sharding}},
        "runtime": {"device": "cpu", "ranks_per_node": 2, "threads": 1},
        "output": {"dir": "run", "keep_checkpoints": 0},
    }
    return merged(config, *changes)


def planned_bytes(run):
    return [rank["bytes"] | rank["buffers"] for rank in json.loads((run / "plan.json").read_text())["ranks"]]


def assert_resident_as_planned(embtrain, config, ranks):
    if b"__asan_init" in embtrain.path.read_bytes():
        pytest.skip("AddressSanitizer takes memory of its own")
    launcher = ["mpirun", "-n", ranks] if ranks > 1 else []
    run_command(
        [*launcher, sys.executable, "-c", WRITE_PEAK_KIB, embtrain.path, embtrain.write_config(config)]
    )
    peaks = [1024 * int((embtrain.folder / f"peak-{rank}").read_text()) for rank in range(ranks)]
    planned = [items["total"] for items in planned_bytes(embtrain.folder / "run")]
    assert planned == pytest.approx(peaks, rel=0.1)


@pytest.mark.parametrize("kernel", ["fused", "dense"])
def test_a_large_table_is_resident_as_planned(embtrain, kernel):
    ids = np.random.default_rng(0).integers(0, 10**6, (16384, 30))
    write_data("train.h5", labels={"y": np.zeros(16384)}, sparse={"item": ids})
    config = {
        "data": {"train": "train.h5"},
        "model": {"interaction": "concat", "tables": {"item": {"rows": 1_000_000, "dim": 64}}},
        "train": {"batch_size": 8192},
        "sharding": {"default": {"kernel": kernel}},
        "runtime": {"device": "cpu"},
        "output": {"dir": "run", "keep_checkpoints": 0},
    }
    assert_resident_as_planned(embtrain, config, 1)


@pytest.mark.parametrize("sharding", SHARDING_TYPES)
def test_buffers_are_resident_as_planned(embtrain, sharding):
    assert_resident_as_planned(embtrain, mostly_buffers(65536, sharding), RANKS)


@pytest.mark.parametrize("sharding", SHARDING_TYPES)
@pytest.mark.parametrize("change", [{}, {"train.precision": "bf16", "runtime.micro_batch_size": 256}])
def test_a_gpu_allocates_as_planned(emulated, sharding, change):
    config = mostly_buffers(4096, sharding, ON_CUDA, change, {"train.steps": 1})
    run = emulated.train(config, ranks=RANKS, env=settings(log=".", ordering="unchecked"))
    peaks = [max(line["bytes"] for line in read_journal(".", rank, "memory")) for rank in range(RANKS)]
    # The pages for the kernels' arguments are the only part of `runtime` that the emulator has.
    planned = [items["total"] - items["runtime"] + ARGUMENT_PAGES for items in planned_bytes(run)]
    assert planned == pytest.approx(peaks, rel=0.1)


def test_the_histograms_of_evaluation_are_counted(embtrain):
    config = mostly_buffers(4096, "table_wise")

    def workspace(*changes):
        path = embtrain.write_config(merged(config, *changes))
        return json.loads(embtrain.run("plan", path, "--json").stdout)["ranks"][0]["buffers"]["workspace"]

    assert workspace({"data.eval": "train.h5"}) - workspace() == 24 * (8192 + 1)
    assert workspace({"data.eval": "absent.h5"}) - workspace() == 24 * 2**21
