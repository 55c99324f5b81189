"""Data that `convert` made in another way than the training data does not pass in silence."""

import json

import h5py
import pytest

from support import merged, small_config, small_data, write_data
from support.checkpoints import read_manifest, write_manifest

SCHEMA = {
    "labels": {"click": {}},
    "dense": {"age": {"transform": "standardize", "if_missing": "mean"}, "price": {"transform": "log1p"}},
    "sparse": {"zip": {"encode": "hash", "rows": 50}, "shop": {"encode": "integer"}},
}
CONFIG = {
    "data": {"train": "one.h5"},
    "model": {"dim": 4, "tables": {"zip": {"rows": 50}, "shop": {"rows": 9}}},
    "train": {"batch_size": 8},
    "output": {"dir": "run"},
}
# As they are stored, which every later release must read.
RECIPES = {
    "dense": {
        "age": {
            "column": "age",
            "transform": "standardize",
            "width": 1,
            "if_missing": "mean",
            "mean": [pytest.approx(21)],
            "std": [pytest.approx(1)],
        },
        "price": {"column": "price", "transform": "log1p", "width": 1, "if_missing": 0},
    },
    "sparse": {
        "zip": {"column": "zip", "encode": "hash", "rows": 50},
        "shop": {"column": "shop", "encode": "integer"},
    },
}
CHECKPOINT = "run/checkpoints/step-2"
# Each meets two.h5 after training on one.h5.
MEETINGS = {
    "eval": ["eval", "run", "--data", "two.h5"],
    "predict": ["predict", "run", "--data", "one.h5", "two.h5", "--out", "scores.csv"],
    "data.eval": ["config.yaml", "--set", "output.dir=next", "--set", "data.eval=two.h5"],
    "data.train": ["config.yaml", "--set", "output.dir=next", "--set", "data.train=[one.h5, two.h5]"],
    "warm start": [
        *["config.yaml", "--set", "output.dir=next", "--set", "data.train=two.h5"],
        *["--set", "train.warm_start=run"],
    ],
}


def day(age) -> str:
    return "click,age,price,zip,shop\n" + "".join(
        f"{i % 2},{age + i % 2 * 2},{i},z{i},{i % 4}\n" for i in range(16)
    )


def forget_recipes(path):
    with h5py.File(path, "r+") as file:
        for feature in [*file["dense"].values(), *file["sparse"].values()]:
            del feature.attrs["embtrain_recipe"]


@pytest.fixture(autouse=True)
def _trained(embtrain, convert):
    convert.run(SCHEMA, day(20), out="one.h5")
    embtrain.train(CONFIG)


def test_converted_files_and_checkpoints_hold_the_recipes():
    with h5py.File("one.h5") as file:
        stored = {
            kind: {name: json.loads(feature.attrs["embtrain_recipe"]) for name, feature in file[kind].items()}
            for kind in RECIPES
        }
    manifest = read_manifest(CHECKPOINT)
    assert stored == RECIPES
    assert (manifest["version"], manifest["recipes"]) == (1, stored)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"sparse.zip.rows": 40}, "hashed into 40 rows"),
        ({"sparse.zip": {"encode": "integer", "rows": None, "column": "shop"}}, "encoded as integer"),
        ({"sparse.shop": {"encode": "hash", "rows": 9}}, "hashed into 9 rows"),
    ],
)
def test_vocab_from_refuses_other_hashing(convert, change, said):
    for more in ([], ["--extend-vocab"]):
        convert.refuses(
            merged(SCHEMA, change), day(20), "--vocab-from", "one.h5", *more, mentions=[said, "one.h5"]
        )


@pytest.mark.parametrize("command", MEETINGS.values(), ids=MEETINGS)
def test_other_hashing_is_refused(embtrain, convert, command):
    convert.run(merged(SCHEMA, {"sparse.zip.rows": 40}), day(20), out="two.h5")
    embtrain.fails(*command, mentions=['"zip"', "40 rows in two.h5", "50 rows", "--vocab-from"])


@pytest.mark.parametrize("command", MEETINGS.values(), ids=MEETINGS)
def test_refitted_statistics_are_pointed_out(embtrain, convert, command):
    convert.run(SCHEMA, day(30), out="two.h5")
    (warning,) = [line for line in embtrain.run(*command).stderr.splitlines() if "warning" in line]
    assert all(part in warning for part in ['"age"', "mean 31 ", "two.h5", "mean 21 ", "--vocab-from"])
    assert "price" not in warning


def test_what_is_converted_alike_passes(embtrain, convert):
    convert.run(SCHEMA, day(30), "--vocab-from", "one.h5", out="two.h5")
    for name in ("predict", "warm start"):
        assert "warning" not in embtrain.run(*MEETINGS[name]).stderr


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"dense.price.transform": "none"}, '"price" has transform none in two.h5, but transform log1p'),
        ({"dense.price.if_missing": 5}, '"price" has if_missing 5 in two.h5, but if_missing 0'),
        ({"dense.price.transform": "none", "dense.age.if_missing": 0}, "Others that differ: price."),
        ({"sparse.shop.encode": "vocabulary"}, '"shop" is encoded as vocabulary in two.h5'),
    ],
)
def test_other_changes_are_pointed_out(embtrain, convert, change, said):
    convert.run(merged(SCHEMA, change), day(20), out="two.h5")
    assert said in embtrain.run(*MEETINGS["eval"]).stderr


def test_ranks_agree_on_the_recipes_and_a_resumed_run_is_held_to_them(embtrain, convert):
    embtrain.run("config.yaml", "--resume", "--set", "train.epochs=2", ranks=2)
    assert read_manifest("run/checkpoints/step-4")["recipes"] == RECIPES
    convert.run(merged(SCHEMA, {"sparse.zip.rows": 40}), day(20), out="one.h5")
    embtrain.fails("config.yaml", "--resume", "--set", "train.epochs=3", mentions=["40 rows"], ranks=2)


def test_files_and_checkpoints_without_recipes_are_not_checked(embtrain, convert):
    other = merged(SCHEMA, {"sparse.zip.rows": 40})
    convert.run(other, day(30), out="two.h5")
    forget_recipes("two.h5")
    assert "warning" not in embtrain.run(*MEETINGS["predict"]).stderr
    convert.run(SCHEMA, day(30), "--vocab-from", "two.h5")

    convert.run(other, day(30), out="two.h5")
    write_manifest(CHECKPOINT, merged(read_manifest(CHECKPOINT), {"recipes": None}))
    assert "warning" not in embtrain.run(*MEETINGS["predict"]).stderr

    write_data("train.h5", **small_data())
    run = embtrain.train(small_config(), out="plain")
    assert "recipes" not in read_manifest(run / "checkpoints/step-4")


def test_a_broken_recipe_is_refused(embtrain):
    with h5py.File("one.h5", "r+") as file:
        file["sparse/zip"].attrs["embtrain_recipe"] = '{"column": 3}'
    embtrain.fails("eval", "run", "--data", "one.h5", mentions=["one.h5", "/sparse/zip", "embtrain_recipe"])
    write_manifest(CHECKPOINT, merged(read_manifest(CHECKPOINT), {"recipes.dense.age.mean": "high"}))
    embtrain.fails("inspect", CHECKPOINT, mentions=["damaged"])
