"""The queue model against a live load: `load_model.py [PAIRS [SIZE [BACKEND]]]`.

Goal: the highest rate that `advise` models from a `run` file is within 15% of what `load` finds.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from pairs import report

from flopwatt import read_run
from flopwatt.analysis.queueing.rates import LEAST_SHARE, MOST_SHARE
from flopwatt.features.advise.choice import advise
from flopwatt.features.advise.records import Need
from flopwatt.schema.run import Run

# The p99 to meet, in median latencies. It is reached at about 70% of capacity.
LATENCIES = 8


def flopwatt(line: str) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "run.json")
        command = [sys.executable, "-m", "flopwatt", *line.split(), "-o", str(file)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if not file.exists() or not all(result.ok for result in read_run(file).results):
            sys.exit(done.stdout + done.stderr)
        return read_run(file)


def modelled(case: str, p99_s: float) -> float | None:
    advice = advise([flopwatt(f"run {case}")], Need(workload="yolo", rate_per_s=1, p99_s=p99_s))
    return advice.options[0].highest_per_s if advice.options else None


def found(case: str, p99_s: float) -> float | None:
    (result,) = flopwatt(f"load {case} --p99 {p99_s:.6f}s").results
    return result.load.highest_per_s if result.load else None


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=int, nargs="?", default=9)
    parser.add_argument("size", type=int, nargs="?", default=160)
    parser.add_argument("backend", nargs="?", default="onnxruntime")
    given = parser.parse_args()
    case = f"yolo -p size={given.size} --precision fp32 --backend {given.backend} --device cpu"
    (first,) = flopwatt(f"run {case}").results
    assert first.latency_s
    p99_s = round(LATENCIES * first.latency_s.median, 6)
    print(f"{first.case} on {first.target}, p99 within {p99_s * 1e3:.3g} ms", flush=True)
    ratios = []
    for pair in range(given.pairs):
        # AB, BA: a machine that drifts favours neither.
        sides = (found, modelled) if pair % 2 else (modelled, found)
        rates = {side: side(case, p99_s) or 0.0 for side in sides}
        print(f"modelled {rates[modelled]:.1f}, found {rates[found]:.1f} a second", flush=True)
        ratios.append(rates[modelled] / rates[found] if rates[found] else float("inf"))
    held = sum(1 / MOST_SHARE <= ratio <= 1 / LEAST_SHARE for ratio in ratios)
    note = f"ratios {min(ratios):.3f} to {max(ratios):.3f}; range held in {held} of {given.pairs}"
    error = abs(statistics.median(ratios) - 1)
    return report("modelled highest rate, % from what load finds", 100 * error, 15, note)


if __name__ == "__main__":
    sys.exit(not main())
