"""What the scripts that measure time and memory share."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

DIM = 64


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int  # the largest resident set


def measure(*command: object) -> Cost:
    """Runs a command, and exits with what it said if it fails."""
    words = [str(word) for word in command]
    start = time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(words)} failed:\n{said}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024)


def prepare_large_table(
    program: str, folder: Path, gib: float, samples: int, **sections: dict[str, Any]
) -> str:
    """Writes data and a config for one table of `gib` in fp32, and returns the config's path.

    `sections` add keys to the config. Its run is `folder`/run.
    """
    config: dict[str, dict[str, Any]] = {
        "data": {"train": str(folder / "train.h5")},
        "model": {
            "dense": ["price"],
            "dim": DIM,
            "tables": {"item": {"rows": int(gib * 2**30) // (4 * DIM)}},
            "losses": {"click": {"type": "bce"}},
        },
        "runtime": {"device": "cpu"},
        "output": {"dir": str(folder / "run")},
    }
    for name, keys in sections.items():
        config.setdefault(name, {}).update(keys)
    path = folder / "config.yaml"
    path.write_text(json.dumps(config, ensure_ascii=False))  # JSON is YAML
    measure(program, "generate", path, f"--samples={samples}", f"--out={folder}/train.h5")
    return str(path)


def chosen_parts(parser: argparse.ArgumentParser, named: list[str], parts: Collection[str]) -> list[str]:
    """Those that the command line names, or all."""
    if unknown := set(named) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    return named or list(parts)
