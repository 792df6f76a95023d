"""This checkout beside the latest release, in alternation: nothing may have become slower."""

import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from pairs import in_turns, report_no_slower

from flopwatt import read_run

RELEASE = "2dd4f00"
ROOT = Path(__file__).parents[2]
# The timing loop around an empty call, wherever either side keeps it.
LOOP = """
from flopwatt import Prepared, Ran
try:
    from flopwatt.core.measure.timing import sample
except ImportError:
    from flopwatt.measure.timing import sample
samples = sample(Prepared(run=tuple, wait=len, fetch=list, inspect=Ran), 0.2)
print(samples.elapsed_s / len(samples.nanoseconds))
"""

# The variables that select one side's flopwatt.
Side = dict[str, str]


def install_release(folder: Path) -> Side:
    source, site = folder / "source", folder / "site"
    subprocess.run(["git", "clone", "-q", "--no-checkout", ROOT, source], check=True)
    subprocess.run(["git", "-C", source, "checkout", "-q", RELEASE], check=True)
    pip = [sys.executable, "-m", "pip", "install", "-qq", "--no-deps", "--target", site, source]
    subprocess.run(pip, check=True)
    return {"PYTHONPATH": str(site)}


def python(side: Side, *arguments: str | Path) -> str:
    variables = {**os.environ, **side}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stdout


def seconds(side: Side, *arguments: str | Path) -> float:
    start = time.perf_counter()
    python(side, "-m", "flopwatt", *arguments)
    return time.perf_counter() - start


def latencies(side: Side, file: Path, backend: str) -> dict[str, float]:
    options = f"--backend {backend} --device cpu --rounds 1 --overwrite"
    seconds(side, "run", *options.split(), "-o", file)
    return {f"{r.backend} {r.workload}": r.latency_s.median for r in read_run(file).results}


def compare(
    sides: tuple[Side, Side], pairs: int, measure: Callable[[Side], dict[str, float]]
) -> list[bool]:
    ratios = defaultdict(list)
    for ours, theirs in in_turns(*(partial(measure, side) for side in sides), pairs):
        for name in ours:
            ratios[name].append(ours[name] / theirs[name])
        if len(ours) > 1:
            means = (statistics.geometric_mean(each.values()) for each in (ours, theirs))
            ratios[f"{name.split()[0]}, all cases"].append(next(means) / next(means))
    return [report_no_slower(f"{name} / {RELEASE}", each) for name, each in ratios.items()]


def main(parts: list[str]) -> bool:
    with TemporaryDirectory() as scratch:
        file = Path(scratch, "run.json")
        beside = partial(compare, ({}, install_release(Path(scratch))))
        quick = ("run", "--device", "cpu", "--rounds", "3", "--overwrite", "-o", file)
        met = []
        if "runtimes" in parts:
            for backend in ("onnxruntime", "openvino"):
                met += beside(8, partial(latencies, file=file, backend=backend))
        if "commands" in parts:
            met += beside(10, lambda side: {"timing loop": float(python(side, "-c", LOOP))})
            met += beside(20, lambda side: {"--help": seconds(side, "--help")})
            met += beside(3, lambda side: {"quick": seconds(side, *quick)})
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
