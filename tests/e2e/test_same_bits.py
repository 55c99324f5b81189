"""What no layout may change, over whole runs, and the block size that this rests on."""

import json

import numpy as np
import pytest
import yaml

from reference.draws import PAIRS
from support import merged, random_bags, read_results, small_config, small_data, write_data
from support.emulation import ON_CUDA, settings

CLICK = {"model.losses.click.type": "bce"}
ITEM_FEATURES = ["item", {"name": "history", "pooling": "attention", "query": "user"}]
# Everything that sums or draws. Widths of 10 leave column shards with several subtrees.
DEMANDING = {
    "data": {"eval": "train.h5", "shuffle": True, "shuffle_window": 128},
    "model": {
        "dim": 10,
        "dropout": 0.25,
        "tables": {"user.dtype": "fp16", "item": {"features": ITEM_FEATURES}, "shop": {"rows": 3}},
        "losses.click": {"type": "bce", "sample_weight": "shown"},
    },
    "optimizer": {
        "embeddings": {"type": "rowwise_adam", "lr": 0.05},
        "tables.shop": {"type": "sgd", "lr": 1},
    },
    "train": {"batch_size": 100, "epochs": 3, "early_stopping": {"metric": "auc", "patience": 2}},
    "output": {"group_by": "user", "eval_every": 2, "log_every": 3, "gradients": [2]},
}


@pytest.fixture(autouse=True)
def _data():
    rng, samples = np.random.default_rng(1), 333
    # One row of `shop` has thousands of ids in a step.
    shops = {"values": rng.zipf(3, 30 * samples) % 3, "lengths": np.full(samples, 30)}
    more = {
        "sparse": {"history": random_bags(rng, samples, 30), "shop": shops},
        "labels.shown": rng.random(samples),
    }
    write_data("train.h5", **merged(small_data(samples), more))


def layout(sharding, kernel="fused", **runtime):
    return {"sharding.default": {"type": sharding, "kernel": kernel}, "runtime": runtime}


def results(program, *changes, ranks=1):
    run = program.train(small_config(DEMANDING, *changes), "--overwrite", ranks=ranks)
    return read_results(run) | {"fingerprint": program.fingerprint(run)}


@pytest.mark.parametrize("index", range(len(PAIRS)), ids=map("-".join, PAIRS))
def test_every_layout_gives_the_bits_of_one_rank(embtrain, index):
    learning = [{}, {"train.precision": "bf16"}, {"optimizer.clip_norm": 0.05}][index % 3]
    ranks = [4, 3, 5, 2][index // 2 % 4]
    runtime = {"ranks_per_node": 2, "threads": 1 + index % 3, "micro_batch_size": [16, 100, 40][index // 4]}
    assert results(embtrain, learning, layout(*PAIRS[index], **runtime), ranks=ranks) == results(
        embtrain, learning
    )


@pytest.mark.parametrize(
    ("sharding", "precision"), [("grid", "bf16"), ("row_wise", "bf16"), ("data_parallel", "tf32")]
)
def test_so_do_gpus(emulated, sharding, precision):
    learning = merged(ON_CUDA, {"train": {"precision": precision, "steps": 4}, "optimizer.clip_norm": 0.05})
    spread = layout(sharding, ranks_per_node=2, micro_batch_size=16)
    assert results(emulated, learning, spread, ranks=4) == results(emulated, learning)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_tiles_and_reader_threads_give_the_bits_of_whole_operations(embtrain, precision):
    learning = {"train": {"precision": precision, "block_size": 2}}
    # A micro-batch of one block is not cut into tiles.
    whole = results(embtrain, learning, {"runtime": {"micro_batch_size": 2, "threads": 1}})
    for threads, lookup in [(1, "all"), (2, "none"), (2, "auto"), (5, "all")]:
        runtime = {"threads": threads, "reader_threads": threads, "tile_lookup": lookup}
        assert results(embtrain, learning, {"runtime": runtime}) == whole


@pytest.mark.parametrize(("sharding", "kernel"), PAIRS)
def test_so_does_the_lookup_in_tiles_under_every_sharding(embtrain, sharding, kernel):
    learning = {"train": {"precision": "bf16", "block_size": 2}}
    tiled = layout(sharding, kernel, ranks_per_node=2, threads=1, micro_batch_size=16, tile_lookup="all")
    assert results(embtrain, learning, tiled, ranks=3) == results(
        embtrain, learning, {"runtime.tile_lookup": "none"}
    )


@pytest.mark.parametrize("interaction", ["cross", "dot"])
def test_a_gpu_that_keeps_bf16_gives_one_model_through_layouts_and_a_resume(emulated, interaction):
    model = {
        "interaction": interaction,
        "bottom_mlp": [16, 8],
        "top_mlp": [16, 8],
        "losses.click.type": "bce",
    }
    config = small_config(
        ON_CUDA, {"model": model, "train": {"precision": "bf16", "batch_size": 48, "steps": 7}}
    )
    whole = emulated.fingerprint(emulated.train(config, out="whole"))
    for steps, ranks, sharding in [(2, 3, "column_wise"), (5, 2, "row_wise"), (7, 2, "data_parallel")]:
        spread = merged(config, layout(sharding, micro_batch_size=16), {"train.steps": steps})
        run = emulated.train(spread, "--resume", ranks=ranks)
    assert emulated.fingerprint(run) == whole


def test_a_library_that_refuses_its_algorithm_for_some_sizes_is_named(emulated):
    config = emulated.write_config(small_config(CLICK, ON_CUDA, {"train": {"batch_size": 200, "steps": 2}}))
    assert "warning" not in emulated.run(config).stderr
    said = emulated.run(config, "--overwrite", env=settings(refuse="odd")).stderr
    assert said.count("may depend on its ranks and micro-batches") == 1


def test_a_run_that_resumes_under_other_plans_ends_with_the_same_bits(embtrain):
    learning = {
        "train": {"early_stopping": None, "precision": "bf16"},
        "data.eval": None,
        "output.group_by": None,
    }
    config = merged(small_config(DEMANDING), learning, {"output.eval_every": None})
    whole = embtrain.fingerprint(embtrain.train(config, out="whole"))
    for steps, ranks, sharding in [(3, 3, "column_wise"), (7, 2, "row_wise"), (12, 5, "data_parallel")]:
        run = embtrain.train(
            merged(config, layout(sharding), {"train.steps": steps}), "--resume", ranks=ranks
        )
    assert embtrain.fingerprint(run) == whole


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_prediction_does_not_depend_on_its_batch(request, device):
    program = request.getfixturevalue("embtrain" if device == "cpu" else "emulated")
    program.train(
        small_config(DEMANDING, {"train": {"precision": "bf16", "steps": 2}, "runtime.device": device})
    )

    def scores(*assignments, ranks=1):
        sets = [f"--set={assignment}" for assignment in (f"runtime.device={device}", *assignments)]
        program.run("predict", "run", "--data", "train.h5", "--out", "scores.csv", *sets, ranks=ranks)
        return (program.folder / "scores.csv").read_text()

    together = scores()
    assert len(set(together.splitlines())) > 300
    assert scores(f"runtime.micro_batch_size={1 if device == 'cpu' else 47}") == together
    assert scores("sharding.default.type=row_wise", "runtime.threads=2", ranks=3) == together


def train(program, *changes, flag="--overwrite", ranks=1):
    """The block size in the resolved config, and what start-up said of it."""
    config = program.write_config(small_config(CLICK, {"train.steps": 1}, *changes))
    said = program.run(config, flag, ranks=ranks).stderr
    resolved = yaml.safe_load((program.folder / "run/config.yaml").read_text())
    return resolved["train"]["block_size"], "\n".join(
        line for line in said.splitlines() if "block_size" in line
    )


@pytest.mark.parametrize(
    ("batch_size", "block_size"), [(5, 5), (100, 16), (1024, 16), (1025, 17), (65536, 1024)]
)
def test_the_default_block_is_a_64th_of_the_batch(embtrain, batch_size, block_size):
    assert train(embtrain, {"train.batch_size": batch_size}) == (block_size, "")


def test_a_default_block_shrinks_for_the_layout_with_a_warning(embtrain):
    size, said = train(embtrain, {"runtime.micro_batch_size": 3})
    assert size == 3
    assert said.startswith(
        "warning: train.block_size is 3 in place of 16, so the model's bits now depend on runtime."
    )
    size, said = train(embtrain, ranks=3)
    assert size == 5
    assert said.count("depend on the number of ranks") == 1


def test_a_given_block_holds(embtrain):
    given = {"train.block_size": 8}
    assert train(embtrain, given, ranks=3) == (8, "")  # one rank only serves tables
    config = embtrain.write_config(small_config(CLICK, given, {"runtime.micro_batch_size": 7}))
    for command in (["train", config, "--overwrite"], ["plan", config]):
        embtrain.fails(*command, mentions=["runtime.micro_batch_size", "train.block_size", "is 7", "is 8"])
    plan = json.loads(embtrain.run("plan", config, "--json", "--set", "runtime.micro_batch_size=15").stdout)
    assert [plan[key] for key in ("block_size", "micro_batch_size", "accumulation_steps")] == [8, 8, 2]


def test_resuming_keeps_the_block_or_says_that_it_changes(embtrain):
    train(embtrain, {"train.block_size": 8})
    assert train(embtrain, {"train.steps": 2}, flag="--resume") == (8, "")
    size, said = train(embtrain, {"train.steps": 3, "runtime.micro_batch_size": 4}, flag="--resume")
    assert size == 4
    assert "changes from 8 to 4" in said
    size, said = train(embtrain, {"train": {"steps": 4, "block_size": 2}}, flag="--resume")
    assert size == 2
    assert "changes from 4 to 2" in said
    assert "warning" not in said


def test_a_default_block_shrinks_if_nothing_else_fits(embtrain):
    wide = {
        "model.top_mlp": [4096, 16],
        "train.batch_size": 1 << 19,
        "runtime.memory": "200MiB",
        "model.dim": 1,
    }
    config = embtrain.write_config(small_config(CLICK, wide))
    planned = embtrain.run("plan", config, "--json", "--device", "cpu")
    assert json.loads(planned.stdout)["block_size"] < 8192
    assert "depend on the memory of a rank" in planned.stderr
    embtrain.fails(
        "plan", config, "--device", "cpu", "--set", "train.block_size=8192", mentions=["train.block_size"]
    )
