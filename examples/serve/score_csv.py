#!/usr/bin/env python3
"""Scores the rows of a UTF-8 CSV file with an ONNX export, as `embtrain convert` and `predict` would.

Needs numpy, onnxruntime and xxhash, and MODEL.vocabulary.json beside the model if export wrote one.
"""

import argparse
import csv
import itertools
import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import xxhash
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

Recipe = dict[str, Any]
Row = dict[str, str]

BATCH_SIZE = 4096
PADDING = " \t\0\xa0"
MISSING = {"nan", "NaN", "NAN", "null", "NULL", "\\N"}
MISSING_IN_ANY_CASE = {"n/a", "#n/a", "<na>"}
# These are also names and codes, so in text they are values.
MISSING_NUMBERS = {"na", "n.a.", "none", "nil", "null", "nan", "-nan", "missing", "?", "-", "--", "."}
TRUTHS = dict.fromkeys(["true", "yes", "t", "y"], 1.0) | dict.fromkeys(["false", "no", "f", "n"], 0.0)


def is_missing(text: str, recipe: Recipe) -> bool:
    if not text or "missing" in recipe:
        return not text or text in recipe["missing"]
    is_number = recipe.get("encode") not in ("vocabulary", "hash")
    return (
        text in MISSING
        or text.lower() in MISSING_IN_ANY_CASE
        or (is_number and text.lower() in MISSING_NUMBERS)
    )


def split(text: str, separator: str | None) -> list[str]:
    if separator is None:
        return [text]
    bracketed = separator == "," and text.startswith("[") and text.find("]") == len(text) - 1
    items = [item.strip(PADDING) for item in (text[1:-1] if bracketed else text).split(separator)]
    for quote in "'\"" if bracketed else "":
        items = [item[1:-1] if len(item) > 1 and item[0] == item[-1] == quote else item for item in items]
    return [item for item in items if item or separator != " "]


def number(text: str, recipe: Recipe, i: int) -> float:
    if not is_missing(text, recipe):
        x = TRUTHS[text.lower()] if text.lower() in TRUTHS else float(text)
    else:
        x = recipe["mean"][i] if recipe["if_missing"] == "mean" else recipe["if_missing"]
    if not math.isfinite(x):
        raise ValueError("it is not finite")
    if recipe["transform"] == "standardize":
        return float((x - recipe["mean"][i]) / recipe["std"][i])
    return math.log1p(max(x, 0)) if recipe["transform"] == "log1p" else x


def numbers(text: str, recipe: Recipe) -> list[float]:
    width = recipe["width"]
    items = [text] * width if width == 1 or is_missing(text, recipe) else split(text, recipe.get("separator"))
    if len(items) != width:
        raise ValueError(f"it must hold {width} numbers")
    return [number(item, recipe, i) for i, item in enumerate(items)]


def bag(text: str, recipe: Recipe, vocabulary: dict[str, int]) -> list[int]:
    items = (
        [] if is_missing(text, recipe) else [item for item in split(text, recipe.get("separator")) if item]
    )
    if recipe["encode"] == "hash":
        return [xxhash.xxh64_intdigest(item.encode()) % recipe["rows"] for item in items]
    if recipe["encode"] == "vocabulary":
        return [vocabulary.get(item, 0) for item in items]
    ids = [int(item.removesuffix(".0")) for item in items]
    if not all(-(2**63) <= i < 2**63 for i in ids):
        raise ValueError("the model takes signed 64-bit ids")
    return ids


class Scorer:
    def __init__(self, model: str) -> None:
        self.session = onnxruntime.InferenceSession(model)
        self.heads = [output.name for output in self.session.get_outputs()]
        self.inputs = [entry.name for entry in self.session.get_inputs()]
        metadata = self.session.get_modelmeta().custom_metadata_map
        if "features" not in metadata:
            raise ValueError(f"{model} does not describe its features. Export it again.")
        features = json.loads(metadata["features"])
        self.recipes: dict[str, Recipe] = {
            f"{kind}/{name}": entry["recipe"] for kind in features for name, entry in features[kind].items()
        }
        for name, recipe in self.recipes.items():
            if recipe is None:
                raise ValueError(f"{name} has no recipe. Train on files that `embtrain convert` writes.")
            if f"{name}/weights" in self.inputs or recipe.get("decimal") == ",":
                raise ValueError(
                    f"{name} has weights or decimal commas. Use `embtrain convert` and `predict`."
                )
        tables = {
            f"sparse/{name}": entry["tables"][0]
            for name, entry in features["sparse"].items()
            if entry["recipe"]["encode"] == "vocabulary"
        }
        texts = json.loads(Path(f"{model}.vocabulary.json").read_bytes()) if tables else {}
        by_table = {table: {text: row for row, text in enumerate(texts[table])} for table in texts}
        self.vocabularies = {name: by_table[table] for name, table in tables.items()}

    def encode(self, name: str, row: Row) -> list[float] | list[int]:
        recipe = self.recipes[name]
        column = recipe["column"]
        text = row.get(column, row.get(column.lower()))
        if text is None:
            raise ValueError(f"there is no column {column}. Are the header and --delimiter right?")
        try:
            if name.startswith("dense/"):
                return numbers(text, recipe)
            return bag(text, recipe, self.vocabularies.get(name, {}))
        except ValueError as error:
            raise ValueError(f"column {column}: cannot read {text!r}: {error}.") from None

    def score(self, rows: list[Row]) -> list[list[float]]:
        """For each row, the score of each head."""
        inputs: dict[str, Any] = {}
        for name in self.recipes:
            cells = [self.encode(name, row) for row in rows]
            if name.startswith("dense/"):
                inputs[name] = np.array(cells, np.float32)
            else:
                inputs[f"{name}/values"] = np.array([i for cell in cells for i in cell], np.int64)
                inputs[f"{name}/offsets"] = np.cumsum([0, *map(len, cells)], dtype=np.int64)
        scores = self.session.run(self.heads, {name: inputs[name] for name in self.inputs})
        return [list(of_row) for of_row in zip(*scores, strict=True)]


def read_rows(path: str, delimiter: str) -> Iterator[Row]:
    with open(path, encoding="utf-8-sig") as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        lines = ([field.strip(PADDING) for field in line] for line in reader)
        header = next(filter(any, lines), [])
        for fields in lines:
            if not any(fields) or fields == header:
                continue
            if len(fields) != len(header):
                raise ValueError(f"{path}:{reader.line_num}: {len(fields)} fields under {len(header)} names.")
            row = dict(zip(header, fields, strict=True))
            yield {name.lower(): text for name, text in row.items()} | row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="what `embtrain export --format onnx` wrote")
    parser.add_argument("rows", metavar="CSV", help="with a header")
    parser.add_argument("--delimiter", default=",")
    arguments = parser.parse_args()
    try:
        scorer = Scorer(arguments.model)
        rows, samples = read_rows(arguments.rows, arguments.delimiter), itertools.count()
        out = csv.writer(sys.stdout, lineterminator="\n")
        out.writerow(["sample", *scorer.heads])
        while batch := list(itertools.islice(rows, BATCH_SIZE)):
            out.writerows([next(samples), *scores] for scores in scorer.score(batch))
    except (OSError, ValueError, csv.Error) as error:
        parser.exit(2, f"error: {error}\n")
    except InvalidArgument as error:
        parser.exit(2, f"error: an id may be beyond its table; `embtrain predict` names it. {error}\n")


if __name__ == "__main__":
    main()
