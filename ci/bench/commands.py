"""How long the commands take, and what the timing loop itself costs."""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from pairs import report

from flopwatt import Prepared, Ran, read_run
from flopwatt.core.measure.timing import sample

FLOPWATT = [sys.executable, "-m", "flopwatt"]
BAD_INPUT = (
    "run gem",
    "run gemm -p m=0",
    "run gemm --device abacus",
    "run gemm -p m=9000000 -p n=9000000",
    "run -k nothing",
)


def seconds(arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([*FLOPWATT, *arguments.split()], capture_output=True, check=False)
    return time.perf_counter() - start


def tree_bytes(parent: psutil.Process) -> int:
    """Too high, if anything: each process counts the libraries that it shares with the others."""
    total = 0
    with suppress(psutil.Error):
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_info().rss
    return total


def quick() -> list[bool]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "run.json")
        start, first, peak, tree_peak = time.perf_counter(), float("inf"), 0, 0
        command = [*FLOPWATT, "run", "--device", "cpu", "--rounds", "3", "-o", str(file)]
        with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as parent:
            while parent.poll() is None:
                peak = max(peak, parent.memory_info().rss)
                tree_peak = max(tree_peak, tree_bytes(parent))
                if first == float("inf") and file.exists() and b'"rounds":[{' in file.read_bytes():
                    first = time.perf_counter() - start
                time.sleep(0.2)
        total = time.perf_counter() - start
        not_ok = sum(not result.ok for result in read_run(file).results)
    return [
        report("quick, results that are not ok", not_ok, 0),
        report("quick, seconds", total, 120),
        report("quick, seconds to the first result", first, 10),
        report("quick, the parent's MB", peak / 1e6, 200),
        report("quick, MB of all its processes", tree_peak / 1e6, 3000),
    ]


def main() -> bool:
    empty = Prepared(run=tuple, wait=len, fetch=list, inspect=Ran)
    samples = sample(empty, 0.1)
    loop_us = samples.elapsed_s / len(samples.nanoseconds) * 1e6
    inside = f"{statistics.median(samples.nanoseconds):.0f} ns of it inside a sample"
    return all(
        [
            report("timing loop, microseconds an empty call", loop_us, 0.5, inside),
            report("--help, seconds", statistics.median(seconds("--help") for _ in range(5)), 0.5),
            report("bad input, seconds for the slowest", max(map(seconds, BAD_INPUT)), 2),
            *quick(),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
