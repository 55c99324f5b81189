"""Training under a retrieval loss: the float64 reference, the same bits under any layout, and bad input."""

import numpy as np
import pytest

from reference.draws import PAIRS, Draw
from reference.harness import check_draw, check_steps
from support import assert_close, bags, merged, read_gradients, read_metrics, write_data
from support.checkpoints import read_checkpoint
from support.emulation import ON_CUDA, settings
from support.memory import assert_resident_as_planned, resident_peaks
from support.retrieval import ROWS, interactions, retrieval_config

ALL, UNIFORM, IN_BATCH = ({"negatives": way} for way in ("all", {"uniform": 7}, {"in_batch": 4}))
COSINE, TOWER = {"cosine": True, "temperature": 0.3}, IN_BATCH | {"candidate": "tower"}
WITH_CLICKS = {
    "model.layers.click": {"type": "linear", "inputs": ["next", "item"], "width": 1},
    "model.losses.click": {"type": "bce"},
}
SECOND_LOSS = {
    "model.losses.again": {
        "type": "retrieval",
        "head": "next",
        "target": "seen",
        "table": "item",
        "weight": 0.5,
    }
    | ALL
}
# One for each pair of sharding and kernel.
CASES = [
    ("vector", ALL, WITH_CLICKS),
    ("sequence", UNIFORM | COSINE, {"optimizer.clip_norm": 0.1}),
    ("sequence", ALL | {"exclude": "seen"}, {"optimizer.embeddings": {"type": "adam", "lr": 0.01}}),
    ("vector", TOWER | COSINE, {}),
    ("sequence", {"negatives": {"uniform": 260}, "sample_weight": "shown"}, {}),
    ("vector", IN_BATCH, {"model.tables.item": {"rows": 9, "out_of_range": "modulo"}}),
    ("vector", ALL | COSINE, {"model.tables.item.dtype": "bf16"}),
    ("sequence", IN_BATCH | {"correction": False}, {"train.precision": "bf16"}),
    ("sequence", UNIFORM, SECOND_LOSS),
    ("sequence", TOWER | {"sample_weight": "shown"}, {}),
    ("vector", UNIFORM, {"train.precision": "bf16"}),
    ("sequence", ALL, {"model.tables.item.frozen": True}),
]


def layout(pair, ranks, **runtime):
    nodes = {"ranks_per_node": 2} if ranks == 4 else {}
    return {"sharding": {"default": {"type": pair[0], "kernel": pair[1]}}, "runtime": runtime | nodes}


def check_case(program, index, device, **options):
    head, loss, change = CASES[index]
    ranks, other_ranks = 2 + index % 3, 1 + index % 2
    config = retrieval_config(
        head,
        loss,
        change,
        {"train.block_size": 4},
        layout(PAIRS[index], ranks, threads=1, micro_batch_size=4),
    )
    other = layout(PAIRS[(index + 5) % len(PAIRS)], other_ranks, threads=2)
    check_draw(program, Draw(config, ranks, other, other_ranks), device, **options)


@pytest.mark.parametrize("index", range(len(CASES)))
def test_steps_agree_with_the_reference_and_with_another_layout(embtrain, index):
    check_case(embtrain, index, {"runtime.device": "cpu"})


@pytest.mark.parametrize(("index", "eager"), [(1, "none"), (3, "all"), (4, "1"), (7, "none"), (8, "3")])
def test_they_do_on_the_emulator(emulated, index, eager):
    check_case(emulated, index, ON_CUDA, env=settings(eager=eager))


@pytest.mark.parametrize("index", [1, 3, 4, 8, 9, 10])
def test_they_do_where_a_gpu_stores_bf16(emulated, index):
    check_case(emulated, index, merged(ON_CUDA, {"train.precision": "bf16"}))


def test_a_group_may_have_more_targets_than_a_tile(embtrain):
    check_steps(
        embtrain,
        retrieval_config("vector", {"negatives": {"in_batch": 130}}, {"train.batch_size": 140}, samples=140),
    )


def test_a_run_resumed_on_other_ranks_ends_with_the_same_bits(embtrain):
    config = retrieval_config("sequence", UNIFORM, {"data.shuffle": True, "train.epochs": 2})
    whole = embtrain.train(config, out="whole")
    embtrain.train(merged(config, {"train.steps": 1}), ranks=2)
    assert embtrain.fingerprint(embtrain.train(config, "--resume")) == embtrain.fingerprint(whole)


@pytest.mark.parametrize("loss", [ALL, UNIFORM, IN_BATCH])
def test_row_0_of_a_vocabulary_is_no_negative_and_no_target(embtrain, loss):
    config = retrieval_config("vector", loss, {"model.tables.item.rows": None, "output.gradients": [1]})
    data = interactions(23, rows=4) | {"vocabulary": {"later": ["", "a", "b", "c"]}}
    write_data("train.h5", **data)
    with_unknowns = read_gradients(embtrain.train(config), 1)
    assert not with_unknowns["tables.item.weight.grad"][with_unknowns["tables.item.rows"] == 0].any()

    later = np.split(data["sparse"]["later"]["values"], data["sparse"]["later"]["offsets"][1:-1])
    assert any(0 in bag for bag in later)
    write_data("train.h5", **merged(data, {"sparse.later": bags([bag[bag > 0] for bag in later])}))
    without = read_gradients(embtrain.train(config, "--overwrite"), 1)
    assert_close(*({"next": gradients["next.0.weight.grad"]} for gradients in (with_unknowns, without)))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("sharding", ["row_wise", "column_wise", "data_parallel"])
def test_a_keyed_table_of_small_ids_gives_the_candidates_of_a_fixed_one(request, sharding, device):
    embtrain = request.getfixturevalue("embtrain" if device == "cpu" else "emulated")
    config = retrieval_config(
        "sequence", IN_BATCH | {"top": [3]}, {"data.eval": "train.h5", "runtime.device": device}
    )
    data = interactions(40, rows=9)
    write_data("train.h5", **data)
    fixed = embtrain.train(merged(config, {"model.tables.item.rows": 9}), out="fixed")
    change = {
        "model.tables.item": {"rows": None, "keyed": {"capacity": 50}},
        "sharding.default.type": sharding,
    }
    keyed = embtrain.train(merged(config, change), out="keyed", ranks=2)
    (want, _), (got, _) = (read_checkpoint(run / "checkpoints/step-2") for run in (fixed, keyed))
    assert got["tables.item.keys"].tolist() == list(range(9))
    assert got["tables.item.weight"].tobytes() == want["tables.item.weight"].tobytes()
    assert read_metrics(keyed, "eval")[-1]["metrics"] == read_metrics(fixed, "eval")[-1]["metrics"]


def test_sequences_of_4096_train_in_little_memory(embtrain):
    ids = np.random.default_rng(0).integers(0, ROWS, (2, 4097))
    change = {
        "model.tables.item.features": [{"name": "history", "pooling": "none", "max_length": 4096}],
        "model.layers.gated": {"type": "hstu", "inputs": "next"},
        "train": {"batch_size": 2, "steps": 2},
        "runtime.threads": 1,
    }
    config = retrieval_config("sequence", UNIFORM | {"head": "gated"}, change)
    write_data("train.h5", sparse={"history": ids[:, :-1], "later": ids[:, 1:]})
    assert resident_peaks(embtrain, config, 1)[0] < 4096**2 * 4  # one head's scores
    assert read_metrics("run", "train")[-1]["loss"] / 4096 == pytest.approx(np.log(8), abs=1.5)


def test_a_whole_catalogue_takes_the_memory_that_was_planned(embtrain):
    change = {
        "model.tables.item": {"rows": 200_000, "dim": 64},
        "model.layers.next.widths": [64],
        "train.steps": 2,
    }
    config = retrieval_config("vector", ALL, change, {"output.keep_checkpoints": 0})
    assert_resident_as_planned(embtrain, config, 1)
    assert "negatives={uniform: 4096}" in embtrain.run("plan", "config.yaml").stderr


@pytest.mark.parametrize(
    ("loss", "change", "mentions"),
    [
        ({}, {}, ["next.negatives", "{uniform: ROWS}"]),
        ({"negatives": {"uniform": 3, "in_batch": 3}}, {}, ["next.negatives", "{in_batch: SAMPLES}"]),
        (ALL | {"candidate": "tower"}, {}, ["negatives", "in_batch"]),
        (TOWER | {"table": "item"}, {}, ["cannot be given beside `table`"]),
        (ALL | {"correction": False}, {}, ["correction", "in_batch"]),
        (ALL | {"label": "click"}, {}, ["label", "`target`"]),
        (ALL | {"table": "items"}, {}, ["no table items", "item"]),
        (ALL | {"target": "latter"}, {}, ["train.h5", "latter"]),
        (ALL, {"model.layers.next.widths": [5]}, ["next.head", "width 5", "width 6"]),
        (ALL, {"model.tables.item.rows": 100}, ["train.h5: sample ", '"later"', "100 rows"]),
        (ALL, {"model.tables.item": {"rows": None, "keyed": {"capacity": 9}}}, ["keyed", "in_batch"]),
        (ALL, {"data.candidates": "train.h5"}, ["data.candidates", "`candidate`"]),
        (ALL, {"data.eval": "train.h5", "output.keep_best": "recall@5"}, ["recall@5", "recall@10, ndcg@10"]),
        (IN_BATCH, {"train.block_size": 6}, ["train.block_size", "multiple of 4"]),
        (IN_BATCH, {"runtime.micro_batch_size": 3}, ["runtime.micro_batch_size", "Raise it to 4"]),
        (
            TOWER | {"target": "later"},
            {"data.candidates": None},
            ["train.h5: sample ", '"later"', "exactly one"],
        ),
        (TOWER, {"data.eval": "train.h5", "data.candidates": None}, ["data.candidates is missing"]),
    ],
)
def test_a_bad_retrieval_loss_is_refused(embtrain, loss, change, mentions):
    embtrain.fails(
        "train", embtrain.write_config(retrieval_config("vector", loss, change)), mentions=mentions
    )
