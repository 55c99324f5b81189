"""The train command as a user meets it: its options, its folder, its log and its refusals."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from support import assert_identical, merged, read_metrics, small_config, small_data, write_data


@pytest.fixture(autouse=True)
def _data(_work_in_empty_folder):
    write_data("train.h5", **small_data())
    write_data("eval.h5", **small_data(40, seed=1))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def steps_of(run, kind):
    return [line["step"] for line in read_metrics(run, kind)]


def test_help_has_examples_and_version_has_libraries(embtrain):
    assert "mpirun" in embtrain.run("--help").stdout
    assert "--resume" in embtrain.run("train", "--help").stdout
    version = embtrain.run("--version").stdout
    assert all(word in version for word in ("embtrain", "MPI", "hdf5"))


@pytest.mark.parametrize("command", ["convert", "export", "plan"])
def test_a_commands_examples_have_a_heading(embtrain, command):
    assert f"Examples:\n  embtrain {command} " in embtrain.run(command, "--help").stdout


def test_the_word_train_may_be_left_out(embtrain):
    result = embtrain.run(embtrain.write_config(small_config()), ranks=2)
    assert steps_of("run", "train") == [1, 2, 3, 4]
    assert "\r" not in result.stderr and "\033" not in result.stderr


@pytest.mark.parametrize(
    ("args", "mention"),
    [
        (["train", "missing.yaml"], "missing.yaml"),
        (["trian", "config.yaml"], "trian"),
        (["train", "config.yaml", "--frobnicate"], "--frobnicate"),
        (["train", "config.yaml", "--resume", "--overwrite"], "--overwrite"),
        (["train", "config.yaml", "--set", "train.steps"], "train.steps"),
        (["train", "config.yaml", "--set", "train.stesp=3"], "steps"),
        (["train", "config.yaml", "--set", "train.batch_size=null"], "train.batch_size"),
        (["train", "config.yaml", "--set", "data.train=none-*.h5"], "none-*.h5"),
        (["train", "config.yaml", "--set", "model.tables.item.dim=4"], "model.tables.item.dim"),
        (["train", "config.yaml", "--set", "model.dense=[aeg]"], "aeg"),
    ],
)
@pytest.mark.parametrize("ranks", [1, 3])
def test_a_mistake_gets_one_message_and_leaves_no_run(embtrain, args, mention, ranks):
    embtrain.write_config(small_config())
    embtrain.fails(*args, ranks=ranks, mentions=[mention])
    assert not Path("run/metrics.jsonl").exists()


def test_set_overrides_keys_in_order_and_null_unsets(embtrain):
    sets = [
        "train.steps=9",
        "train.steps=null",
        "train.epochs=2",
        "optimizer.dense.lr=1e-2",
        "model.top_mlp=[3, 2]",
    ]
    run = embtrain.train(small_config(), *(word for text in sets for word in ("--set", text)))
    same = small_config({"train.epochs": 2, "optimizer.dense.lr": 0.01, "model.top_mlp": [3, 2]})
    assert_identical(embtrain.export(run), embtrain.export(embtrain.train(same, out="same")))


def test_the_resolved_config_runs_as_it_is(embtrain):
    config = small_config({"model": None, "data.shuffle": None, "optimizer.schedule.decay": "cosine"})
    run = embtrain.train(config, "--set", "train.seed=5", ranks=2)
    resolved = yaml.safe_load((run / "config.yaml").read_text())
    assert resolved["model"]["tables"]["user"]["rows"] == 20
    assert resolved["optimizer"]["schedule"]["decay_steps"] == 4
    first = embtrain.export(run, "--optimizer-state")
    embtrain.run(run / "config.yaml", "--overwrite", ranks=2)
    assert_identical(embtrain.export(run, "--optimizer-state"), first)
    assert yaml.safe_load((run / "config.yaml").read_text()) == resolved


def test_a_run_is_never_replaced_unasked_or_by_one_that_cannot_start(embtrain):
    embtrain.train(small_config())
    before = contents("run")
    embtrain.fails("config.yaml", ranks=2, mentions=["--resume", "--overwrite"])
    for mistake in ["data.train=missing.h5", "model.dense=[aeg]", "model.tables.user.init={file: no.npy}"]:
        embtrain.fails("config.yaml", "--overwrite", "--set", mistake)
    plugin = "model.losses={click: {type: plugin, library: ./missing.so}}"
    embtrain.fails("config.yaml", "--overwrite", "--set", plugin, mentions=["missing.so"])
    assert contents("run") == before


def test_overwrite_removes_the_old_run_and_nothing_else(embtrain):
    run = embtrain.train(small_config({"output.gradients": [4]}))
    (run / "notes.txt").write_text("mine")
    embtrain.train(small_config({"train.steps": 2}), "--overwrite")
    assert steps_of(run, "train") == [1, 2]
    assert [path.name for path in run.glob("*/step-*")] == ["step-2"]
    assert (run / "notes.txt").read_text() == "mine"


def test_logs_evaluations_and_checkpoints_come_when_asked_and_after_the_last_step(embtrain):
    output = {
        "log_every": 4,
        "eval_every": 5,
        "checkpoint_every": 3,
        "keep_checkpoints": 2,
        "gradients": [2, 99],
    }
    run = embtrain.train(small_config({"data.eval": "eval.h5", "train.steps": 11, "output": output}), ranks=2)
    assert steps_of(run, "train") == [4, 8, 11]
    assert steps_of(run, "eval") == [5, 10, 11]
    assert {path.name for path in run.glob("*/step-*")} == {"step-9", "step-11", "step-2.safetensors"}
    lines = read_metrics(run, "train")
    assert [line["samples"] for line in lines] == [64, 128, 176]
    assert np.all(np.diff([0, *(line["seconds"] for line in lines)]) > 0)


def test_evaluation_comes_at_each_epochs_end_by_default(embtrain):
    run = embtrain.train(small_config({"data.eval": "eval.h5", "train": {"batch_size": 30, "epochs": 2}}))
    assert [(line["step"], line["samples"]) for line in read_metrics(run, "eval")] == [(3, 40), (6, 40)]


def test_dropout_is_off_in_evaluation(embtrain):
    config = small_config({"data.eval": "eval.h5", "train.steps": 1, "optimizer.dense.lr": 0})
    config = merged(config, {"model.tables": {"user.frozen": True, "item.frozen": True}})
    plain, dropped = (embtrain.train(merged(config, {"model.dropout": p}), out=f"p{p}") for p in (0, 0.5))
    assert read_metrics(plain, "train")[0]["loss"] != read_metrics(dropped, "train")[0]["loss"]
    assert read_metrics(plain, "eval")[0]["metrics"] == read_metrics(dropped, "eval")[0]["metrics"]


def test_keep_checkpoints_zero_writes_none(embtrain):
    run = embtrain.train(small_config({"output.keep_checkpoints": 0}))
    assert steps_of(run, "train") and not list(run.glob("checkpoints/*"))


def test_the_cpu_says_that_it_runs_tf32_as_fp32(embtrain):
    config = small_config({"runtime.device": "cpu"})
    result = embtrain.run(embtrain.write_config(config), "--set", "train.precision=tf32")
    assert any("tf32" in line and "fp32" in line for line in result.stderr.splitlines())
    assert_identical(embtrain.export("run"), embtrain.export(embtrain.train(config, out="fp32")))


def overfitting(*changes):
    """Evaluation sees the training samples with opposite labels, so it worsens as training learns."""
    data = small_data()
    write_data("eval.h5", **merged(data, {"labels.click": 1 - data["labels"]["click"]}))
    train = {"batch_size": 64, "steps": 40, "early_stopping": {"metric": "click.logloss", "patience": 2}}
    output = {"eval_every": 3, "checkpoint_every": 1, "keep_checkpoints": 1}
    return small_config({"data.eval": "eval.h5", "train": train, "output": output}, *changes)


@pytest.mark.parametrize("metric", ["logloss", "auc"])
def test_early_stopping_ends_the_run_and_keeps_the_best_checkpoint(embtrain, metric):
    run = embtrain.train(overfitting({"train.early_stopping.metric": f"click.{metric}"}), ranks=2)
    assert steps_of(run, "eval") == [3, 6, 9]
    assert steps_of(run, "train")[-1] == 9
    assert {path.name for path in run.glob("checkpoints/step-*")} == {"step-3", "step-9"}


def test_early_stopping_lets_an_improving_run_finish_unless_it_gains_too_little(embtrain):
    config = overfitting({"data.eval": "train.h5", "train.steps": 15})
    assert steps_of(embtrain.train(config), "eval") == [3, 6, 9, 12, 15]
    demanding = merged(config, {"train.early_stopping.min_delta": 0.5})
    assert steps_of(embtrain.train(demanding, out="demanding"), "eval") == [3, 6, 9]


def test_early_stopping_remembers_across_a_resume(embtrain):
    embtrain.train(overfitting({"train.steps": 6}))
    for _ in range(2):  # a requeued job must not revive a run that has stopped
        run = embtrain.train(overfitting(), "--resume")
        assert steps_of(run, "eval") == [3, 6, 9]
        assert {path.name for path in run.glob("checkpoints/step-*")} == {"step-3", "step-9"}
