"""Times two builds of embtrain side by side, such as a release and the working tree.

python3 benchmarks/builds.py OLD_BUILD_DIR [WORKLOAD...] [--sharding TYPE...]

Without --sharding one rank has all cores and the planner's plan. With it, two ranks shard all tables so.
"""

import argparse
from pathlib import Path
from statistics import median

from compare import SAMPLES, WORKLOADS, load_config
from contenders import Embtrain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("old", type=Path, metavar="OLD_BUILD_DIR")
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--sharding", nargs="+", default=[None], metavar="TYPE")
    parser.add_argument("--kernel", default="fused")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--out", type=Path, default=Path("runs/builds"))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument(
        "--set",
        nargs=2,
        action="append",
        default=[],
        metavar=("KEY", "VALUE"),
        help="for the new build alone",
    )
    options = parser.parse_args()
    old, new = Embtrain(options.old), Embtrain(options.build)
    for name in options.workloads:
        workload = new.prepare(load_config(name), options.out / name, SAMPLES)
        for sharding in options.sharding:
            forced = {"sharding.default.type": sharding, "sharding.default.kernel": options.kernel}
            ranks, settings = (2, forced) if sharding else (None, {})
            turns = [(old, settings), (new, settings | dict(options.set))]
            rounds = [
                [build.time(workload, options.steps, ranks, own).seconds for build, own in turns]
                for _ in range(options.rounds)
            ]
            before, after = (1e3 * min(times) for times in zip(*rounds, strict=True))
            ratio = median(second / first for first, second in rounds)
            times = f"best {before:.1f} and {after:.1f} ms"
            print(f"{name}, {sharding or 'auto'}: {times}; median new / old {ratio:.2f}", flush=True)


if __name__ == "__main__":
    main()
