"""Measures `embtrain convert` on made-up lines in Criteo's format, as docs/convert.md reports it.

python3 scripts/benchmark_convert.py speed  [--lines 5000000]    beside pandas with h5py, same result
python3 scripts/benchmark_convert.py growth [--lines 500000]     at ten times the lines, same vocabularies
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from measuring import Cost, measure
from numpy.typing import NDArray

REPO = Path(__file__).resolve().parents[1]
# The distinct values of each column in the Kaggle set.
CARDINALITIES = [
    *(1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194),
    *(27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572),
]
DENSE = [f"I{i + 1}" for i in range(13)]
SPARSE = [f"C{i + 1}" for i in range(26)]
LINES_AT_ONCE = 100_000


def make_lines(count: int, random: np.random.Generator) -> bytes:
    """Power-law values; a tenth of the cells in every other column are empty. Zero bytes are padding."""
    hex_pairs = np.frombuffer(bytes(range(256)).hex().encode(), np.uint16)
    decimals = np.arange(10_000).astype("S4")
    cells: list[NDArray[np.generic]] = [decimals[(random.random(count) < 0.25).astype(int)]]
    cells += [decimals[(10_000 ** random.random(count) ** 2).astype(int) - 1] for _ in DENSE]
    for rows in CARDINALITIES:
        codes = (rows ** random.random(count)).astype(np.uint32) * np.uint32(2654435761)
        cells.append(hex_pairs[codes.view(np.uint8)].view("S8"))
    columns = []
    for i, column in enumerate(cells):
        if i % 2 == 1:
            column[random.random(count) < 0.1] = b""
        ending = np.full((count, 1), ord("\n" if i + 1 == len(cells) else "\t"), np.uint8)
        columns += [column.view(np.uint8).reshape(count, -1), ending]
    return np.hstack(columns).tobytes().replace(b"\0", b"")


def write_lines(path: Path, count: int) -> None:
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for first in range(0, count, LINES_AT_ONCE):
            file.write(make_lines(min(LINES_AT_ONCE, count - first), random))
        os.fsync(file.fileno())


def convert_with_pandas(text: Path, out: Path, min_count: int, engine: str) -> None:
    types = dict.fromkeys(["label", *DENSE], "float64") | dict.fromkeys(SPARSE, "str")
    frame = pd.read_csv(text, sep="\t", header=None, names=list(types), dtype=types, engine=engine)
    with h5py.File(out, "w") as file:
        file["labels/click"] = frame["label"].to_numpy(np.float32)
        for name in DENSE:
            file[f"dense/{name}"] = np.log1p(frame[name].fillna(0).clip(lower=0)).to_numpy(np.float32)
        for name in SPARSE:
            codes, values = pd.factorize(frame.pop(name))
            present = codes >= 0
            counts = pd.DataFrame({"count": np.bincount(codes[present]), "text": values})
            kept = counts[counts["count"] >= min_count].sort_values(
                ["count", "text"], ascending=[False, True]
            )
            rows = np.zeros(len(values), np.int32)
            rows[kept.index] = np.arange(1, len(kept) + 1)
            file[f"sparse/{name}/values"] = rows[codes[present]]
            file[f"sparse/{name}/offsets"] = np.concatenate([[0], present.cumsum()]).astype(np.int32)
            file.create_dataset(
                f"vocabulary/{name}", data=["", *kept["text"].tolist()], dtype=h5py.string_dtype()
            )
    with out.open("rb") as written:
        os.fsync(written.fileno())  # as embtrain does


def require_equal(ours: Path, theirs: Path) -> None:
    with h5py.File(ours) as a, h5py.File(theirs) as b:
        names = [
            "labels/click",
            *(f"dense/{name}" for name in DENSE),
            *(f"vocabulary/{name}" for name in SPARSE),
        ]
        for name in names + [f"sparse/{name}/{part}" for name in SPARSE for part in ("values", "offsets")]:
            if not np.array_equal(a[name][()], b[name][()]):
                sys.exit(f"{name} differs between embtrain and pandas")


def print_table(runs: dict[str, Cost]) -> None:
    first = next(iter(runs.values()))
    print("| Run | Time | Against the first | Peak memory | Against the first |\n|---|---|---|---|---|")
    for name, (seconds, peak) in runs.items():
        print(
            f"| {name} | {seconds:.1f} s | {seconds / first.seconds:.1f} "
            f"| {peak / 2**20:,.0f} MiB | {peak / first.peak_bytes:.2f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["speed", "growth", "write", "pandas"], help="the last two are steps")
    parser.add_argument("--lines", type=int)
    parser.add_argument("--min-count", type=int, default=1)
    parser.add_argument("--engine", choices=["c", "pyarrow"], default="c", help="of pandas.read_csv")
    parser.add_argument("--text", type=Path, help="keeps the made-up lines here, and reuses them")
    parser.add_argument("--out", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--program", type=Path, default=REPO / "build/embtrain")
    args = parser.parse_args()
    if args.what == "write":
        return write_lines(args.text, args.lines)
    if args.what == "pandas":
        return convert_with_pandas(args.text, args.out, args.min_count, args.engine)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        text, ours, theirs = args.text or folder / "lines.tsv", folder / "ours.h5", folder / "theirs.h5"
        if not text.exists():
            lines = args.lines or (5_000_000 if args.what == "speed" else 500_000)
            measure(sys.executable, __file__, "write", "--lines", lines, "--text", text)
        schema = (REPO / "datasets/criteo/schema.yaml").read_text()
        (folder / "schema.yaml").write_text(
            schema.replace("{min_count: 10}", f"{{min_count: {args.min_count}}}")
        )
        convert = (args.program, "convert", folder / "schema.yaml", "--out", ours)
        runs = {"embtrain": measure(*convert, text)}
        if args.what == "growth":
            runs["embtrain, the lines ten times"] = measure(*convert, *[text] * 10)
        else:
            options = (
                "--text",
                text,
                "--out",
                theirs,
                "--min-count",
                args.min_count,
                "--engine",
                args.engine,
            )
            runs[f"pandas {pd.__version__} with h5py"] = measure(sys.executable, __file__, "pandas", *options)
            require_equal(ours, theirs)
    print_table(runs)


if __name__ == "__main__":
    main()
