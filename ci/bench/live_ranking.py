"""Ranking, live: `live_ranking.py [RUNS]` makes that many runs (20) of five rounds.

Goal: a custom kernel that does 1.25 times the work is called slower in 16 of 20, and one that does
the same work in at most 3.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from pairs import report

import flopwatt
from flopwatt.analysis.ranking import Rank, Standing, case_rankings

# Each kernel is the standard lowering's own call, with 256 or with 320 rows.
WORKLOAD = """
import numpy as np

from flopwatt import workload


@workload
def product(g):
    return g.matmul(g.input("a", (256, 256)), g.input("b", (256, 256)))


OUT = np.empty((320, 256), np.float32)
MORE = []


@product.kernel("numpy")
def identical(a, b):
    return np.matmul(a, b, out=OUT[:256])


@product.kernel("numpy")
def heavier(a, b):
    if not MORE:
        MORE.append(np.concatenate([a, a[:64]]))
    return np.matmul(MORE[0], b, out=OUT)[:256]
"""


def standings(file: Path) -> dict[str, Standing]:
    """By the kernel's name, as the table gives them."""
    run = flopwatt.run(file, backend="numpy", rounds=5, threads=1, energy=False)
    if not all(result.ok for result in run.results):
        sys.exit("\n".join(result.reason for result in run.results if result.reason))
    (ranking,) = case_rankings(run)
    return {each.result.options.get("kernel", "standard"): each for each in ranking.standings}


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=int, nargs="?", default=20)
    runs = parser.parse_args().runs
    slower, ratios = Counter[str](), []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "product.py")
        file.write_text(WORKLOAD)
        for number in range(1, runs + 1):
            began = time.monotonic()
            found = standings(file)
            slower.update(name for name, each in found.items() if each.verdict == Rank.SLOWER)
            ratios.append(found["heavier"].ratio)
            line = ", ".join(f"{name} {e.verdict} {e.ratio:.3f}" for name, e in found.items())
            print(f"{number:>2} {line}; {time.monotonic() - began:.0f} s", flush=True)
    note = f"of {runs}; median ratio {statistics.median(ratios):.3f}"
    heavier, identical = slower["heavier"], slower["identical"]
    return all(
        [
            report("1.25 times the work, called slower", heavier, 16 * runs / 20, note, least=True),
            report("the same work, called slower", identical, 3 * runs / 20, f"of {runs}"),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
