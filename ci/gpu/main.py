"""The checks that need an NVIDIA GPU: `make check-gpu`, with ARGS=1, 2, 3 or 4, or ARGS="rates".

Each runs in a process of its own. Its lines, runs and recordings are kept in a folder, and in an
archive beside it.
"""

import argparse
import os
import shlex
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
BENCH = HERE.parent / "bench"
sys.path.append(str(BENCH))

import internals  # noqa: E402
from context import Context  # noqa: E402
from goals import BROKE, MET, MISSED, one_line  # noqa: E402
from launch import launch  # noqa: E402

from flopwatt import Device  # noqa: E402


class Check(NamedTuple):
    part: str
    name: str
    script: str
    # The check needs the first, and its process gets that one's variables.
    backends: tuple[str, ...]
    # An estimate for an H100 with 16 cores.
    seconds: int


BOTH = ("torch", "jax")
# The most valuable come first.
CHECKS = (
    Check("1", "quick", "quick", BOTH, 300),
    Check("1", "device_time", "device_time", BOTH, 55),
    Check("1", "rates", "rates", ("torch",), 45),
    Check("1", "energy", "energy", ("torch",), 60),
    Check("1", "jax_trace", "jax_trace", ("jax",), 15),
    Check("2", "features", "features", BOTH, 65),
    Check("2", "quick-onnxruntime", "quick", ("onnxruntime",), 45),
    Check("2", "bytes_and_bits", "bytes_and_bits", ("torch",), 45),
    Check("2", "load-torch", "load", ("torch",), 25),
    Check("2", "load-jax", "load", ("jax",), 40),
    Check("2", "load-onnxruntime", "load", ("onnxruntime",), 20),
    Check("2", "soak", "soak", ("torch",), 75),
    Check("2", "repeatability", "repeatability", BOTH, 220),
    Check("3", "exported", "exported", ("torch",), 60),
    Check("3", "low_bit", "low_bit", ("torch",), 20),
    Check("3", "int4_onnxruntime", "int4_onnxruntime", ("onnxruntime",), 15),
    Check("3", "language_model", "language_model", ("torch",), 400),
    # With eight cards. One takes about two minutes.
    Check("4", "nccl_ranks", "nccl_ranks", ("torch",), 400),
)
# A part is estimated at 8 minutes at most, and ONNX Runtime on the card adds one to the second.
# This limit allows `quick` all the time that its goal does.
PART_LIMIT_S = 560
# For each check of a trial, whose machine may be slow and busy.
TRIAL_LIMIT_S = 600
# Made-up watts, so that a trial on a CPU runs the code that reads energy.
TRIAL_METER = "import time\nwhile True: print(100, flush=True); time.sleep(0.05)"


def chosen(names: Sequence[str]) -> list[Check]:
    return [c for c in CHECKS if not names or {c.part, c.name, c.script} & set(names)]


def limit_s(check: Check, later: Sequence[Check], spent_s: float) -> float:
    """What is left of its part's time, less what the checks after it need."""
    reserved = sum(other.seconds for other in later if other.part == check.part)
    return PART_LIMIT_S - spent_s - reserved


def lines_of(
    checks: Sequence[Check], found: Mapping[str, Device | str], options: argparse.Namespace
) -> Iterator[str]:
    devices = {name: device for name, device in found.items() if isinstance(device, Device)}
    for name in sorted(found.keys() - devices.keys()):
        # Every loop by hand needs torch. ONNX Runtime is checked only where it sees the card.
        start = {"torch": BROKE, "jax": MISSED}.get(name, "      ")
        yield f"{start} {name} is left out: {one_line(found[name])}"
    checks = [check for check in checks if check.backends[0] in devices]
    spent_s = Counter({checks[0].part: time.time() - options.began} if checks else {})
    metered = options.trial and options.device == "cpu"
    paths = os.pathsep.join(filter(None, [str(BENCH), os.environ.get("PYTHONPATH")]))
    for number, check in enumerate(checks, 1):
        allowed_s = limit_s(check, checks[number:], spent_s[check.part])
        device, began = devices[check.backends[0]], time.time()
        given = Context(
            name=check.name,
            folder=str(options.output),
            trial=options.trial,
            backends=tuple(name for name in check.backends if name in devices),
            device=device,
            visible=options.visible,
            meter=shlex.join([sys.executable, "-c", TRIAL_METER]) if metered else None,
            deadline=began + (TRIAL_LIMIT_S if options.trial else allowed_s),
        )
        variables = {**internals.worker_variables(device), "PYTHONPATH": paths}
        yield from launch(HERE / f"{check.script}.py", given, variables)
        spent_s[check.part] += time.time() - began
        yield f"-- {check.name} took {time.time() - began:.0f} s"
        archive(options.output)


def archive(folder: Path) -> str:
    return shutil.make_archive(str(folder), "gztar", folder.parent, folder.name)


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = list(dict.fromkeys(name for c in CHECKS for name in (c.part, c.script, c.name)))
    parser.add_argument("names", nargs="*", help=f"parts or checks: {' '.join(names)}")
    parser.add_argument(
        "--trial", action="store_true", help="tiny sizes; fails only if a script does not finish"
    )
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument(
        "--output", type=Path, help="default: results/check-gpu, or a temporary folder for a trial"
    )
    options = parser.parse_args(arguments)
    if not set(options.names) <= set(names):
        parser.error(f"choose from: {' '.join(names)}")
    if options.device == "cpu" and not options.trial:
        parser.error("the goals are for a GPU: --device cpu needs --trial")
    if options.output is None:
        # A trial's made-up figures must not lie among real results.
        options.output = Path(tempfile.mkdtemp() if options.trial else "results", "check-gpu")
    options.output, options.began = options.output.resolve(), time.time()
    return options


def main(arguments: Sequence[str]) -> int:
    options = parse(arguments)
    options.output.mkdir(parents=True, exist_ok=True)
    options.visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    # One card: the checks compare flopwatt with loops of their own, and both must be on it.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    checks, tally = chosen(options.names), Counter[str]()
    backends = dict.fromkeys(name for check in checks for name in ("torch", *check.backends))
    found = internals.find_devices(list(backends), options.device)
    with (options.output / "summary.txt").open("a") as summary:
        print("== main.py", *arguments, file=summary)
        for line in lines_of(checks, found, options):
            print(line, file=summary, flush=True)
            tally[line.partition(" ")[0]] += 1
            if not options.trial or line.startswith((BROKE, "--")) or "is left out" in line:
                print(line, flush=True)
    goals = f"{tally[MET]} goals were met and {tally[MISSED]} missed"
    verdict = (
        f"{tally[MET] + tally[MISSED]} goals were printed, and none is judged"
        if options.trial
        else goals
    )
    print(f"{verdict}; {tally[BROKE]} steps broke. All is kept in {archive(options.output)}")
    return int(bool(tally[BROKE] or (tally[MISSED] and not options.trial)))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
