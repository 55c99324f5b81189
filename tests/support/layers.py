"""Data and parts of configs for the tests of `model.layers`."""

import numpy as np
import yaml

from support import bags, merged
from support.checkpoints import read_scores

SAMPLES = 40


def make_data():
    rng = np.random.default_rng(0)
    return {
        "labels": {"click": rng.integers(0, 2, SAMPLES), "watch": rng.normal(size=SAMPLES)},
        "dense": {"age": rng.normal(size=SAMPLES), "place": rng.normal(size=(SAMPLES, 3))},
        "sparse": {name: rng.integers(0, 30, SAMPLES) for name in ("user", "item", "shop")}
        | {name: bags([rng.integers(0, 30, i % 5) for i in range(SAMPLES)]) for name in ("seen", "seen_at")},
    }


def layer(kind, inputs, **options):
    return {"type": kind, "inputs": inputs} | options


def head(inputs):
    return layer("linear", inputs, width=1)


def table(**options):
    return {"rows": 30, "init": {"normal": 0.5}} | options


def config_of(model, *changes):
    config = {
        "data": {"train": "train.h5"},
        "model": {"dim": 6, "losses": {"click": {"type": "bce"}}} | model,
        "optimizer": {"dense": {"type": "adam", "lr": 0.02}},
        "train": {"batch_size": 16, "steps": 4},
        "output": {"dir": "run"},
    }
    return merged(config, *changes)


TEXT = """\
model:
  losses:
    click: {type: bce}
  tables:
    user: {rows: 30, dim: 6}
    item: {rows: 30, dim: 6, features: [item, {name: seen, pooling: none}]}
  layers:
    bottom: {type: mlp, inputs: [age, place], widths: [9, 6]}
    interest: {type: attention, inputs: seen, query: item}
    pairs: {type: dot, inputs: [bottom, user, item, interest]}
    top: {type: mlp, inputs: [bottom, pairs], widths: [7], dropout: 0.25}
    click: {type: linear, inputs: top, width: 1}
data: {train: train.h5}
train: {batch_size: 16, steps: 4}
output: {dir: run}
"""
GRAPH = yaml.safe_load(TEXT)


def predictions(embtrain, run):
    embtrain.run("predict", run, "--data", "train.h5", "--out", "scores.csv")
    return read_scores("scores.csv")


VECTORS = ["bottom", "user", "item"]
BOTTOM = {"bottom": layer("mlp", ["age", "place"], widths=[5, 6])}
