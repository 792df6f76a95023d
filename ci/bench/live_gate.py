"""Both gates, live: `live_gate.py [UNCHANGED [PLANTED]]` runs each that many times (20).

Goal: `ab` raises no false alarm, and finds nine in ten of the planted slowdowns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from flopwatt.core.workers.worker import environment

BASE_STEPS, PLANTED_STEPS = 10, 11
WORK = """
import os

import numpy as np


def make():
    a, b = np.random.default_rng(0).standard_normal((2, 160, 160), dtype=np.float32)
    out = np.empty_like(a)
    steps = range(int(os.environ["STEPS"]))

    def call():
        for _ in steps:
            np.matmul(a, b, out=out)
        return out

    return call
"""
FILES = {
    "bench.py": f"import flopwatt\n{WORK}\n\n@flopwatt.benchmark\n"
    "def work(device):\n    return make()\n",
    "test_work.py": f"{WORK}\n\ndef test_work(benchmark):\n    benchmark(make())\n",
}


def python(folder: Path, line: str, steps: int) -> "subprocess.CompletedProcess[str]":
    variables = {**os.environ, **environment(1), "STEPS": str(steps)}
    command = [sys.executable, "-m", *line.split()]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


def ab(folder: Path, steps: int) -> tuple[str, str]:
    """The verdict, and its figures."""
    line = "flopwatt ab bench.py --backend numpy --threads 1 --budget 60 --format json"
    done = python(folder, f"{line} --base-env STEPS={BASE_STEPS} --new-env STEPS={steps}", steps)
    if not done.stdout:
        sys.exit(done.stderr)
    (row,) = json.loads(done.stdout)["rows"]
    if row["ratio"] is None:
        sys.exit(done.stdout)
    return row["verdict"], f"{row['ratio']:.3f} in {done.stderr.count('Pair ')} pairs"


def pytest_benchmark(folder: Path, steps: int) -> tuple[str, str]:
    """With a baseline made just before, which is the kindest case for it."""
    with tempfile.TemporaryDirectory(dir=folder) as store:
        line = f"pytest -q test_work.py --benchmark-storage={Path(store).name}"
        saved = python(folder, f"{line} --benchmark-save=base", BASE_STEPS)
        done = python(
            folder, f"{line} --benchmark-compare --benchmark-compare-fail=median:5%", steps
        )
    regressed = "Performance has regressed" in done.stdout + done.stderr
    if saved.returncode or (done.returncode and not regressed):
        sys.exit(saved.stdout + saved.stderr + done.stdout + done.stderr)
    return "slower" if regressed else "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unchanged", type=int, nargs="?", default=20)
    parser.add_argument("planted", type=int, nargs="?")
    given = parser.parse_args()
    planted = given.unchanged if given.planted is None else given.planted
    work = {"unchanged": (BASE_STEPS, given.unchanged), "10% more": (PLANTED_STEPS, planted)}
    gates = {"flopwatt ab": ab, "pytest-benchmark": pytest_benchmark}
    seen: dict[tuple[str, str], list[tuple[str, float]]] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in FILES.items():
            (folder / file).write_text(text)
        for number in range(1, max(given.unchanged, planted) + 1):
            for kind, (steps, runs) in work.items():
                for label, gate in gates.items() if number <= runs else ():
                    began = time.monotonic()
                    verdict, figures = gate(folder, steps)
                    seconds = time.monotonic() - began
                    seen.setdefault((label, kind), []).append((verdict, seconds))
                    print(number, kind, label, verdict, figures, f"{seconds:.0f} s", flush=True)
    print(
        "\n| Gate | Work | Called slower | Other verdicts | Median time |",
        "|" + " --- |" * 5,
        sep="\n",
    )
    slower = Counter[tuple[str, str]]()
    for key, results in sorted(seen.items()):
        counts = Counter(verdict for verdict, _ in results)
        slower[key] = counts.pop("slower", 0)
        others = ", ".join(f"{count} {verdict}" for verdict, count in counts.items()) or "none"
        seconds = statistics.median(seconds for _, seconds in results)
        print(
            f"| {' | '.join(key)} | {slower[key]} of {len(results)} | {others} | {seconds:.0f} s |"
        )
    missed = slower["flopwatt ab", "10% more"] < 0.9 * planted
    return int(missed or slower["flopwatt ab", "unchanged"] > 0)


if __name__ == "__main__":
    sys.exit(main())
