"""Times embtrain beside TorchRec and PyTorch. Run it through scripts/benchmark.sh."""

import argparse
import copy
import json
import sys
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import summary
import yaml
from contenders import CORES, BenchmarkError, Embtrain, Peer, Setting, Timing, installed_allocators
from workload import Workload

WORKLOADS = ["multihot", "multihot-adagrad", "accumulate", "kaggle", "dcn"]
SAMPLES = 81920
LOSS_TOLERANCE = 1e-3


def say(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def load_config(name: str, *, uniform: bool = False) -> dict[str, Any]:
    config: dict[str, Any] = yaml.safe_load(Path(f"configs/bench/{name}.yaml").read_text())
    features = config["hints"].setdefault("features", {})
    for table in config["model"]["tables"] if uniform else []:
        features.setdefault(table, {})["skew"] = 0
    return config


def capped(config: dict[str, Any], rows: int) -> dict[str, Any]:
    config = copy.deepcopy(config)
    for table in config["model"]["tables"].values():
        table["rows"] = min(table["rows"], rows)
    return config


def check_config(config: dict[str, Any]) -> dict[str, Any]:
    """The same model on small tables. Two batches come round again, so the tables' updates show."""
    config = capped(config, 5000)
    config["train"] |= {"batch_size": 256, "steps": 6}
    if "runtime" in config:
        config["runtime"]["micro_batch_size"] = 32
    return config


class Comparison:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.options = options
        self.ours = Embtrain(options.build)
        self.title = f"{name}, uniform ids" if options.uniform else name
        config = load_config(name, uniform=options.uniform)
        folder = options.out / (f"{name}-uniform" if options.uniform else name)
        self.timed = self.ours.prepare(config, folder, SAMPLES)
        self.check = self.ours.prepare(check_config(load_config(name)), options.out / name / "check", 512)
        self.tuning_path = options.out / name / "tuning.json"
        self.losses = self.ours.losses(self.check)

    def start(self, setting: Setting, workload: Workload) -> Peer:
        return Peer(setting, self.check, workload, self.options.build)

    def loss_gap(self, peer: Peer) -> float:
        theirs = peer.losses()
        gaps = [abs(a - b) / b for a, b in zip(theirs, self.losses, strict=True)]
        if not all(gap <= LOSS_TOLERANCE for gap in gaps):
            raise BenchmarkError(
                f"{peer.setting.kind} learns another model: losses {theirs}, against {self.losses}"
            )
        return max(gaps)

    def fastest_first(self, settings: list[Setting], workload: Workload) -> list[Setting]:
        """All start together, which is the slow part, and are then timed in turn."""
        with ExitStack() as stack:
            peers = [stack.enter_context(self.start(setting, workload)) for setting in settings]
            for peer in peers:
                self.loss_gap(peer)
            rounds = [[peer.time(self.options.seconds / 3).seconds for peer in peers] for _ in range(2)]
        seconds = dict(zip(settings, map(min, *rounds), strict=True))
        for setting in settings:
            say(f"Tuning {setting.kind}, {setting}: {seconds[setting] * 1e3:.1f} ms")
        return sorted(settings, key=seconds.__getitem__)

    def tune(self) -> list[Setting]:
        """Allocators are tried on small tables. Ranks are not: their best number changes with the size."""
        folder, samples = self.tuning_path.with_suffix(""), 2 * self.timed.batch_size
        small = self.ours.prepare(capped(self.timed.config, 50000), folder, samples)
        settings = [
            Setting(kind, 1, CORES, name) for kind in summary.PEERS for name in installed_allocators()
        ]
        ranked = self.fastest_first(settings, small)
        torchrec, pytorch = (next(s for s in ranked if s.kind == kind) for kind in ("torchrec", "pytorch"))
        if CORES > 1:
            ranks = min(16, 1 << CORES.bit_length() - 1)  # divides every batch, and leaves each rank a table
            spread = replace(torchrec, ranks=ranks, threads=CORES // ranks)
            torchrec = self.fastest_first([torchrec, spread], self.timed)[0]
        return [torchrec, pytorch]

    def best_settings(self) -> list[Setting]:
        if self.options.retune or not self.tuning_path.exists():
            self.tuning_path.write_text(json.dumps([asdict(setting) for setting in self.tune()]))
        return [Setting(**fields) for fields in json.loads(self.tuning_path.read_text())]

    def measure(self) -> dict[str, Any]:
        with ExitStack() as stack:
            peers = [stack.enter_context(self.start(setting, self.timed)) for setting in self.best_settings()]
            gaps = {peer.setting.kind: self.loss_gap(peer) for peer in peers}
            timings: dict[str, list[Timing]] = {name: [] for name in ["embtrain", *gaps]}
            products, rows = [], self.ours.row_seconds(self.timed)
            for _ in range(self.options.rounds):
                products.append(self.ours.product_seconds(self.timed))
                steps = steps_for(
                    self.options.seconds,
                    timings["embtrain"][-1].seconds
                    if timings["embtrain"]
                    else 2 * products[0]["backend"] + rows,
                )
                timings["embtrain"].append(self.ours.time(self.timed, steps))
                for peer in peers:
                    timings[peer.setting.kind].append(peer.time(self.options.seconds))
        return {
            "title": self.title,
            "batch_size": self.timed.batch_size,
            "table_bytes": self.timed.table_bytes(),
            "seconds": {name: [timing.seconds for timing in own] for name, own in timings.items()},
            "peak_bytes": {name: max(timing.peak_bytes for timing in own) for name, own in timings.items()},
            "settings": {peer.setting.kind: str(peer.setting) for peer in peers},
            "loss_gaps": gaps,
            "product_seconds": [min(times.values()) for times in products],
            "sgemm_seconds": [times["sgemm"] for times in products],
            "row_seconds": rows,
        }


def steps_for(seconds: float, step_seconds: float) -> int:
    return max(3, round(seconds / step_seconds))


def measure_scaling(options: argparse.Namespace) -> dict[str, list[float]]:
    """embtrain alone on multihot: more ranks, and more rows."""
    ours, config = Embtrain(options.build), load_config("multihot")
    plain = ours.prepare(config, options.out / "multihot", SAMPLES)
    config["model"] |= {"dim": 16, "bottom_mlp": [64, 16]}
    narrow = ours.prepare(config, options.out / "multihot-narrow", SAMPLES)
    for table in config["model"]["tables"].values():
        table["rows"] *= 10
    long = ours.prepare(config, options.out / "multihot-long", SAMPLES)
    cases: dict[str, tuple[Workload, int | None]] = {
        "1 rank of 1 thread": (plain, 1),
        f"{CORES} ranks of 1 thread": (plain, CORES),
        "dim 16": (narrow, None),
        "dim 16, ten times the rows": (long, None),
    }
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(options.rounds):
        for name, (workload, ranks) in cases.items():
            seconds[name].append(ours.time(workload, 40, ranks).seconds)
    return seconds


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark.sh", description=__doc__)
    known = [*WORKLOADS, "scaling"]
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", default=known, help=f"default: {' '.join(known)}"
    )
    parser.add_argument("--uniform", action="store_true", help="uniform ids instead of a power law")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contender (default 5)")
    parser.add_argument("--seconds", type=float, default=1, help="timed in each turn (default 1)")
    parser.add_argument(
        "--retune", action="store_true", help="forget the peers' best settings from earlier runs"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"), help="for data and results")
    parser.add_argument("--build", type=Path, default=Path("build"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in known]:
        parser.error(f"there is no workload {unknown[0]}; choose from {', '.join(known)}")
    if options.rounds < 1 or not options.seconds > 0:
        parser.error("--rounds and --seconds must be positive")
    return options


def main() -> None:
    options = parse_options()
    path = options.out / "results.json"
    results = json.loads(path.read_text()) if path.exists() else {"workloads": {}, "scaling": {}}
    for name in options.workloads:
        say(f"Timing {name} on {CORES} cores")
        if name == "scaling":
            results["scaling"] = measure_scaling(options)
        else:
            result = Comparison(name, options).measure()
            results["workloads"][result["title"]] = result
        path.write_text(json.dumps(results, indent=1))
    (options.out / "chart.svg").write_text(summary.chart(list(results["workloads"].values())))
    print(summary.tables(results))
    say(f"Results of this and earlier runs are in {path}, with a chart beside them")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
