"""The CUDA back end, on the emulator, learns the reference's model however its streams are scheduled."""

import numpy as np
import pytest

from reference.draws import TEST_PLUGIN, draw_run
from reference.harness import check_draw, check_steps
from support import assert_close, assert_identical, merged, read_metrics, write_data
from support.checkpoints import read_scores
from support.emulation import ON_CUDA, SCHEDULES, every_layout, settings
from support.layers import config_of, head, layer, table

PLUGIN = {"type": "plugin", "library": str(TEST_PLUGIN), "options": "0.5 0.25", "label": "click"}
CROSS = {"model": {"interaction": "cross", "cross": {"layers": 2, "rank": 3}}}
EXPERTS = {"model": {"experts": 2, "towers": {"click": [4]}, "dropout": 0.25}}
CLIPPED = {"optimizer.clip_norm": 0.1}
ACCUMULATED = {"runtime.micro_batch_size": 3}

# Each rank count runs one pass a step and several, with clipping and without.
RUNS = {
    "1 rank, dot": (1, 8, []),
    "1 rank, accumulated, clipped, plugin": (1, None, [ACCUMULATED, CLIPPED, {"model.losses.own": PLUGIN}]),
    "2 ranks, clipped, experts": (2, None, [CLIPPED, EXPERTS]),
    "2 ranks, accumulated, bf16": (2, 12, [ACCUMULATED, {"train.precision": "bf16"}]),
    "3 ranks, cross": (3, None, [CROSS]),
    "3 ranks, accumulated, clipped": (3, None, [ACCUMULATED, CLIPPED]),
    "4 ranks, clipped, plugin": (4, 16, [CLIPPED, {"model.losses.own": PLUGIN}]),
    "4 ranks, accumulated, cross, experts": (4, None, [ACCUMULATED, CROSS, EXPERTS]),
}


def trained(program, config, ranks, **options) -> dict:
    return program.export(program.train(config, "--overwrite", ranks=ranks, **options), "--optimizer-state")


@pytest.mark.parametrize(("ranks", "dim", "changes"), RUNS.values(), ids=RUNS)
def test_every_layout_takes_the_reference_steps_under_every_schedule(emulated, ranks, dim, changes):
    # The last step has two samples, so some ranks get none.
    config = every_layout(ranks, 5 * 14 + 2, *changes, dim=dim)
    _, checked = check_steps(emulated, config, ranks)
    # The checked run drains its streams after every step. These do not, so steps overlap.
    for schedule in SCHEDULES:
        assert_identical(trained(emulated, config, ranks, env=settings(eager=schedule)), checked)


@pytest.mark.parametrize(
    ("ranks", "epilogues", "network"),
    [(1, "fused", CROSS), (2, "none", CROSS), (3, "fused", {}), (2, "fused", EXPERTS)],
)
def test_activations_in_bf16_take_the_reference_steps(emulated, ranks, epilogues, network):
    config = every_layout(
        ranks, 5 * 14, {"train.precision": "bf16", "model.top_mlp": [16, 8]}, network, dim=8
    )
    check_steps(emulated, config, ranks, env=settings(epilogues=epilogues))


def test_logits_keep_their_digits_in_bf16_when_they_are_added_or_joined(emulated):
    offsets = np.linspace(-6, 6, 20, dtype=np.float32)  # where bf16 has steps of up to 1/32
    labels = {name: np.arange(20) % 2 for name in ("click", "buy")}
    for name, values in {"train.h5": offsets, "zeros.h5": 0 * offsets}.items():
        write_data(name, labels=labels, dense={"offset": values}, sparse={"user": np.arange(20)})
    tables = {"user": table(), "wide": table(dim=1, features=["user"])}
    layers = {
        "shifted": layer("add", "offset"),
        "deep": head("user/user"),
        "click": layer("add", ["shifted", "deep", "wide/user"]),
        "after_click": head(["user/user", "shifted"]),
    }
    losses = {"click": {"type": "bce"}, "buy": {"type": "bce", "head": ["click", "after_click"]}}
    model = {"tables": tables, "layers": layers, "losses": losses}
    emulated.train(config_of(model, ON_CUDA, {"train.precision": "bf16"}))

    def scores(data):
        emulated.run("predict", "run", "--data", data, "--out", "scores.csv", "--set=runtime.device=cuda")
        return read_scores("scores.csv")

    shifted, plain = scores("train.h5"), scores("zeros.h5")
    logit, plain_logit = (np.log(x["click"] / (1 - x["click"])) for x in (shifted, plain))
    assert logit - plain_logit == pytest.approx(offsets, abs=1e-3)
    assert shifted["buy"] == pytest.approx(shifted["click"] * shifted["after_click"], rel=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_model_takes_the_reference_steps_with_the_bits_of_another_layout(emulated, seed):
    draw = draw_run(1000 + seed, emulated.folder, ranks=1 + seed % 4)
    modes = settings(eager=SCHEDULES[seed % 6], lanes="reversed", epilogues=("fused", "none")[seed % 2])
    check_draw(emulated, draw, ON_CUDA, env=modes)


@pytest.mark.parametrize(("ranks", "devices"), [(2, 1), (3, 2)])
def test_ranks_that_share_a_device_take_the_reference_steps(emulated, ranks, devices):
    config = every_layout(ranks, 4 * 14, ACCUMULATED if ranks == 2 else CLIPPED)
    _, checked = check_steps(emulated, config, ranks, env=settings(devices=devices))
    for schedule in SCHEDULES[:-1]:
        shared = settings(devices=devices, eager=schedule)
        assert_identical(trained(emulated, config, ranks, env=shared), checked)


def smooth(config) -> dict:
    """Without 16-bit tables and adaptive rules, which make much of a small difference."""
    tables = {name: {"dtype": "fp32"} for name in config["model"]["tables"]}
    rule = {"type": "sgd", "lr": 0.1, "momentum": 0.9}
    return merged(
        config,
        {"model.tables": tables, "optimizer": None},
        {"optimizer": {"dense": rule, "embeddings": rule}},
    )


def test_tf32_rounds_products_but_less_than_bf16(emulated):
    config = smooth(every_layout(1, 14, {"model.top_mlp": []}, CROSS))
    exact, tf32, bf16 = (
        trained(emulated, merged(config, {"train.precision": precision}), 1)["cross.0.v.m"]
        for precision in ("fp32", "tf32", "bf16")
    )
    assert 0 < abs(tf32 - exact).max() < abs(bf16 - exact).max() / 2 < abs(exact).max() / 50


@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_the_other_device_and_other_ranks(emulated, first, second):
    config = smooth(every_layout(2, 6 * 14, {"runtime.ranks_per_node": 1}))
    whole = emulated.train(merged(config, {"runtime.device": "cpu"}), out="whole")
    emulated.train(merged(config, {"runtime.device": first, "train.steps": 3}), ranks=2)
    resumed = emulated.train(merged(config, {"runtime.device": second}), "--resume", ranks=3)
    assert_close(*(emulated.export(run, "--optimizer-state") for run in (resumed, whole)))


def test_a_resumed_run_has_the_bits_of_an_unbroken_one(emulated):
    config = every_layout(2, 6 * 14, EXPERTS, {"data.shuffle": True})
    whole = trained(emulated, config, 2)
    emulated.train(merged(config, {"train.steps": 3}), "--overwrite", ranks=2)
    assert_identical(emulated.export(emulated.train(config, "--resume", ranks=2), "--optimizer-state"), whole)


def test_evaluation_between_steps_gives_the_metrics_of_the_cpu(emulated):
    evaluated = {"data.eval": "train.h5", "output.eval_every": 2}
    config = smooth(every_layout(3, 4 * 14 + 1, evaluated, ACCUMULATED))
    wanted = read_metrics(
        emulated.train(merged(config, {"runtime.device": "cpu"}), out="cpu", ranks=3), "eval"
    )
    assert [line["step"] for line in wanted] == [2, 4, 5]
    for schedule in SCHEDULES[:-1]:
        run = emulated.train(config, "--overwrite", ranks=3, env=settings(eager=schedule))
        for got, want in zip(read_metrics(run, "eval"), wanted, strict=True):
            for loss, metrics in want["metrics"].items():
                assert got["metrics"][loss] == pytest.approx(metrics, rel=1e-4, abs=1e-6)
