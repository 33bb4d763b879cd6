"""The tables in docs/results.md, on the datasets under $ACTREC_DATA.

python -m benchmarks.accuracy [--seeds 0,1,2] [--out DIR] [--cache DIR] NAME... [-- OVERRIDE...]

Unless --cache names a filled one, each experiment's first seed starts from an empty cache.
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from actrec.storage.files import read_json
from benchmarks.cost import ACTREC, cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"))
    parser.add_argument("--cache")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args, overrides = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    for name in args.names:
        runs = []
        with tempfile.TemporaryDirectory() as cache:
            for seed in args.seeds.split(","):
                out = args.out / f"{name}-{seed}"
                if out.exists():
                    sys.exit(f"{out} exists, and its fits would be reused. Give another --out.")
                command = [*ACTREC, "experiment", name, "--out", out, "--seed_everything", seed, *overrides]
                spent = cost(command, os.environ | {"ACTREC_CACHE": args.cache or cache})
                print(f"{out.name}: {spent.cpu_seconds:.0f} CPU s, {spent.seconds:.0f} s, {spent.megabytes:.0f} MB")
                runs.append(read_json(out / "results.json"))
        for key in ("scores", "scores_without_duplicates"):
            for stage in runs[0].get(key, ()):
                values = [100 * run[key][stage] for run in runs]
                print(f"  {key} {stage}: {statistics.mean(values):.1f} ({min(values):.1f}–{max(values):.1f})")


if __name__ == "__main__":
    main()
