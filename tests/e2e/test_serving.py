"""An export says how text becomes its inputs, and examples/serve scores text from that alone."""

import csv
import io
import json
import sys
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
import safetensors

from support import (
    REPO,
    assert_close,
    assert_one_error,
    merged,
    run_command,
    small_config,
    small_data,
    write_data,
)
from support.checkpoints import read_manifest, read_scores

SCHEMA = {
    "labels": {"click": {}},
    "dense": {
        "price": {"column": "Price USD", "transform": "log1p", "if_missing": 3},
        "age": {"transform": "standardize", "if_missing": "mean"},
        "place": {"transform": "standardize", "width": 2, "separator": " "},
        "member": {"missing": ["-999"]},
    },
    "sparse": {
        "item": {"min_count": 2},
        "history": {"separator": "|", "vocabulary": "item"},
        "tags": {"separator": ","},
        "zip": {"encode": "hash", "rows": 13},
        "words": {"encode": "hash", "rows": 7, "separator": " ", "missing": ["none"]},
        "shop": {"encode": "integer"},
    },
}
CELLS = {
    "click": ["0", "1"],
    "Price USD": ["1.5", "-2", "1e2", " 40 ", "", "NA", "n/a"],
    "AGE": ["20", "35.5", "61", "", "?", "NaN"],
    "place": ["1 2", "-3.5  0", "4 NA", "", "null"],
    "member": ["yes", "False", "0.5", "-999", ""],
    "item": ["a", "b", "zoë", "NA", "Null", "", "N/A", "\\N"],
    "history": ["a|b", "b | c|", "a||N/A", "zoë", "", "NULL"],
    "tags": ["['x', 'y']", '["y"]', "[]", "x, z", "two\nlines", ""],
    "zip": ["01036", "münchen", "None", "", "<NA>"],
    "words": ["p q  r", "N/A", "none", ""],
    "shop": ["3", "4.0", "0", "-", ""],
}
UNSEEN = {"item": ["new"], "history": ["new|a"], "tags": ["['new', 'x']"], "zip": ["99999"], "words": ["s p"]}
TABLES = {
    "products": {"features": ["item", {"name": "history", "pooling": "mean"}]},
    "tags": {},
    "zip": {"rows": 13},
    "words": {"rows": 7},
    "shop": {"rows": 5},
}


def rows(seed, more=None) -> str:
    rng, text = np.random.default_rng(seed), io.StringIO()
    columns = [rng.choice(cells + (more or {}).get(name, []), 200) for name, cells in CELLS.items()]
    csv.writer(text).writerows([list(CELLS), *zip(*columns, strict=True)])
    return text.getvalue()


def train(embtrain, convert, schema, content, tables):
    convert.run(schema, content, out="train.h5")
    tables = {name: table | {"init": {"normal": 0.5}} for name, table in tables.items()}
    model = {"dim": 4, "tables": tables, "top_mlp": [16]}
    embtrain.train({"data": {"train": "train.h5"}, "model": model, "train": {"batch_size": 200}}, out="run")
    embtrain.run("export", "run", "--out", "model.onnx")


def serve(check=True):
    script = REPO / "examples/serve/score_csv.py"
    return run_command([sys.executable, script, "model.onnx", "in.txt"], check=check)


def test_the_example_scores_text_as_predict_does(embtrain, convert):
    train(embtrain, convert, SCHEMA, rows(0), TABLES)
    convert.run(SCHEMA, rows(1, UNSEEN) + "\n" + rows(2), "--vocab-from", "train.h5", out="new.h5")
    embtrain.run("predict", "run", "--data", "new.h5", "--out", "predicted.csv")
    Path("served.csv").write_text(serve().stdout)
    predicted = read_scores("predicted.csv")
    assert len(set(predicted["click"])) > 390
    assert_close(read_scores("served.csv"), predicted)

    Path("in.txt").write_text(rows(1, {"Price USD": ["1,5"]}))
    assert_one_error(serve(check=False), "Price USD", "1,5")
    Path("in.txt").write_text(rows(1, {"shop": ["5"]}))
    assert_one_error(serve(check=False), "beyond its table")
    Path("in.txt").write_text(rows(1).replace("zip", "code"))
    assert_one_error(serve(check=False), "no column zip")


@pytest.mark.parametrize("change", [{"sparse.item.weights": "x"}, {"decimal": ","}])
def test_the_example_refuses_what_it_cannot_replay(embtrain, convert, change):
    schema = {"labels": {"click": {}}, "dense": {"x": {}}, "sparse": {"item": {}}}
    train(embtrain, convert, merged(schema, change), "click,x,item\n1,2,a\n0,3,b\n", {"item": {}})
    assert_one_error(serve(check=False), "weights or decimal commas", "predict")


def test_the_example_needs_recipes(embtrain):
    write_data("train.h5", **small_data())
    embtrain.run("export", embtrain.train(small_config()), "--out", "model.onnx")
    assert_one_error(serve(check=False), "dense/age has no recipe")


def test_every_format_describes_the_features(embtrain, convert):
    def of_safetensors(*arguments):
        embtrain.run("export", "run", "--out", "model.safetensors", *arguments)
        with safetensors.safe_open("model.safetensors", "np") as file:
            return json.loads(file.metadata()["features"])

    train(embtrain, convert, SCHEMA, rows(0), TABLES)
    features = of_safetensors()
    recipes = {kind: {name: entry["recipe"] for name, entry in features[kind].items()} for kind in features}
    assert recipes == read_manifest("run/checkpoints/step-1")["recipes"]
    assert features["sparse"]["history"]["tables"] == ["products"]
    only_zip = {"dense": {}, "sparse": {"zip": features["sparse"]["zip"]}}
    assert of_safetensors("--tables", "zip", "--format", "torchrec") == only_zip

    assert {entry.key: json.loads(entry.value) for entry in onnx.load("model.onnx").metadata_props} == {
        "features": features
    }
    embtrain.run("export", "run", "--out", "model.h5")
    with h5py.File("model.h5") as file:
        assert json.loads(file.attrs["features"]) == features
    embtrain.run("export", "run", "--out", "arrays", "--format", "npy")
    assert json.loads(Path("arrays/export.json").read_text())["features"] == features
    Path("arrays/history").write_text("the user's own, named like a feature")
    embtrain.fails("export", "run", "--out", "arrays", "--format", "npy", mentions=["history"])
