"""Commands that are easy to type by mistake must neither destroy anything nor be silently ignored."""

import re
import shutil
import signal
from pathlib import Path

import pytest
import yaml

from support import assert_identical, read_tensors, small_config, small_data, write_data
from support.running import finish, wait_until


@pytest.fixture
def run(embtrain):
    write_data("train.h5", **small_data())
    return embtrain.train(small_config())


def test_an_output_goes_through_a_symbolic_link(embtrain, run):
    Path("kept").mkdir()
    Path("kept/scores.csv").write_text("stale")
    Path("link.csv").symlink_to("kept/scores.csv")
    embtrain.run("predict", run, "--data", "train.h5", "--out", "link.csv")
    assert Path("link.csv").is_symlink()
    assert Path("kept/scores.csv").read_text().startswith("sample,click\n")


def test_a_link_to_a_stream_or_to_itself_is_refused(embtrain, run):
    Path("stream").symlink_to("/proc/self/fd/1")
    Path("loop").symlink_to("loop")
    embtrain.fails("export", run, "--out", "stream", mentions=["a device or a pipe"])
    embtrain.fails("predict", run, "--data", "train.h5", "--out", "loop", mentions=["loop of symbolic links"])
    assert Path("stream").is_symlink()


def test_no_command_writes_over_a_config(embtrain, run):
    before = Path("config.yaml").read_text(), (run / "config.yaml").read_text()
    embtrain.fails(
        "generate", "config.yaml", "--samples", 5, "--out", "./config.yaml", mentions=["is the config"]
    )
    embtrain.fails("export", run, "--out", run / "config.yaml", mentions=["the run's config"])
    assert (Path("config.yaml").read_text(), (run / "config.yaml").read_text()) == before


@pytest.mark.parametrize("command", [["export"], ["predict", "--data", "train.h5"]])
def test_no_output_replaces_a_file_of_the_run(embtrain, run, command):
    [manifest] = run.glob("checkpoints/*/manifest.json")
    Path("link").symlink_to(manifest)
    for path in (run / "config.yaml", run / "metrics.jsonl", run / "plan.json", manifest, Path("link")):
        before = path.read_bytes()
        embtrain.fails(command[0], run, *command[1:], "--out", path, mentions=["Name another"])
        assert path.read_bytes() == before


def test_a_report_does_not_write_over_what_it_reads(embtrain, run):
    for name in ("metrics.jsonl", "config.yaml", "plan.json"):
        before = (run / name).read_text()
        embtrain.fails("report", run, "--out", f"run/{name}", mentions=["a file of the run"])
        assert (run / name).read_text() == before
    embtrain.fails("report", run, "--out", run, mentions=["is a folder"])


def test_an_export_whose_name_promises_another_format_says_what_it_is(embtrain, run):
    for name in ("model.npy", "model.pt"):
        said = embtrain.run("export", run, "--out", name).stderr
        assert f"warning: {name} is written as safetensors" in said and "--format" in said
        assert_identical(read_tensors(name), embtrain.export(run))
    for arguments in (
        ["model"],
        ["model.safetensors"],
        ["model.h5"],
        ["model.pt", "--format", "safetensors"],
    ):
        assert "warning" not in embtrain.run("export", run, "--out", *arguments).stderr


def test_setting_a_default_that_nothing_uses_is_pointed_out(embtrain, run):
    for override in ("model.dim=4", "model.tables.item.pooling=mean"):
        key = override.partition("=")[0]
        assert (
            f"--set {key} has no effect"
            in embtrain.run("plan", run / "config.yaml", "--set", override).stderr
        )
        assert "no effect" not in embtrain.run("plan", "config.yaml", "--set", override).stderr


def test_unsetting_a_key_of_an_absent_table_adds_no_table(embtrain, run):
    only_user = small_config({"model.tables.item": None})
    other = embtrain.train(only_user, "--set", "model.tables.item.rows=null", out="other")
    assert list(yaml.safe_load((other / "config.yaml").read_text())["model"]["tables"]) == ["user"]


def test_a_plan_without_data_does_not_write_a_config_that_lacks_tables(embtrain):
    config = embtrain.write_config(small_config({"model.tables": None, "model.dense": ["age"]}))
    command = ["plan", config, "--set", "model.tables.item.rows=10"]
    embtrain.run(*command)
    embtrain.fails(*command, "--out", "plan.yaml", mentions=["List all tables"])


def test_a_plan_does_without_the_evaluation_data(embtrain, run):
    assert (
        "data.eval (later.h5) is not here"
        in embtrain.run("plan", "config.yaml", "--set", "data.eval=later.h5").stderr
    )


def test_resuming_past_the_end_is_refused_and_a_path_may_be_spelled_anew(embtrain, run):
    embtrain.fails("config.yaml", "--resume", "--set", "train.steps=2", mentions=["step-4", "at step 2"])
    assert (
        "reached its last step"
        in embtrain.run("config.yaml", "--resume", "--set", "data.train=./train.h5").stderr
    )


def test_a_warm_start_keeps_rows_that_the_new_data_lacks(embtrain, run):
    data = small_data()
    data["sparse"]["user"] %= 5
    write_data("quiet-day.h5", **data)
    changes = {"data.train": "quiet-day.h5", "model.tables.user.rows": "auto", "train.warm_start": str(run)}
    before = embtrain.export(run)["tables.user.weight"]
    after = embtrain.export(embtrain.train(small_config(changes), out="next"))["tables.user.weight"]
    assert after[5:].tobytes() == before[5:].tobytes()
    assert after[:5].tobytes() != before[:5].tobytes()


def test_an_interrupted_command_leaves_no_partial_file(embtrain):
    config = embtrain.write_config(small_config())
    with embtrain.start("generate", config, "--samples", 10**9, "--out", "big.h5") as job:
        wait_until(lambda: any(Path().glob("big.h5*")), job)
        job.send_signal(signal.SIGTERM)
        assert finish(job).returncode == -signal.SIGTERM
    assert not any(Path().glob("big.h5*"))


@pytest.mark.parametrize("command", ["train", "plan"])
def test_an_output_layer_among_the_hidden_ones_is_pointed_out(embtrain, command):
    write_data("train.h5", **small_data())
    for i, (model, named) in enumerate(
        [
            ({"top_mlp": [16, 1]}, "model.top_mlp ends"),
            ({"towers": {"click": [1]}}, "model.towers.click ends"),
            ({"top_mlp": [1], "towers": {"click": [4, 1]}}, "model.top_mlp and model.towers.click end"),
            ({"top_mlp": [16, 2]}, ""),
        ]
    ):
        config = embtrain.write_config(small_config({"model": model, "output.dir": f"run-{i}"}))
        said = embtrain.run(command, config).stderr
        assert said.count("in width 1") == bool(named) and named in said


def test_taking_the_newest_checkpoint_names_the_best(embtrain):
    data = small_data()
    write_data("train.h5", **data)
    write_data("opposite.h5", **data | {"labels": {"click": 1 - data["labels"]["click"]}})
    worsening = {"data.eval": "opposite.h5", "train.epochs": 3, "output.keep_best": "click.logloss"}
    embtrain.train(small_config(worsening, {"optimizer.dense": {"type": "adam", "lr": 0.05}}))
    best, newest = "run/checkpoints/step-4", "run/checkpoints/step-12"
    predict = ["predict", "--data", "train.h5", "--out", "scores.csv"]

    said = embtrain.run(*predict, "run/").stderr
    assert f"name {best}\n" in said and "scores.csv, from step 12\n" in said
    for command in (
        ["export", "run", "--out", "model.onnx"],
        ["eval", "run", "--data", "train.h5"],
        ["config.yaml", "--set", "output.dir=next", "--set", "train.warm_start=run"],
    ):
        assert embtrain.run(*command).stderr.count(f"name {best}\n") == 1
    assert "best" not in embtrain.run(*predict, newest + "/").stderr
    shutil.rmtree(best)
    assert "best" not in embtrain.run(*predict, "run").stderr


def test_the_advice_for_ids_beyond_a_table_works_on_a_trained_model(embtrain, run):
    data = small_data()
    data["sparse"]["user"][3] = 20
    write_data("new.h5", **data)
    for command in (["predict", run, "--out", "scores.csv"], ["eval", run]):
        message = embtrain.fails(*command, "--data", "new.h5", mentions=["id 20"])
        advice = re.search(r"--set \S+\w", message)[0]
        embtrain.run(*command, "--data", "new.h5", *advice.split())


def test_scores_whose_name_promises_another_format_say_what_they_are(embtrain, run):
    for name, warns in {"x.h5": True, "x.csv.gz": True, "x.CSV": False, "x": False}.items():
        said = embtrain.run("predict", run, "--data", "train.h5", "--out", name).stderr
        assert (f"warning: {name} is written as CSV" in said) == warns
        assert Path(name).read_text().startswith("sample,click\n")


def test_a_wrong_flag_of_plan_is_not_blamed_on_the_config(embtrain, run):
    message = embtrain.fails("plan", "config.yaml", "--device", "cpu", "--profile", "h100")
    assert message.startswith("--profile: ") and "config.yaml" not in message
    embtrain.write_config(small_config({"runtime.profile": "h100"}))
    assert embtrain.fails("plan", "config.yaml", "--device", "cpu").startswith("config.yaml:")
