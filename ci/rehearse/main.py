"""Runs the real GPU builds of the runtimes with no card: `make rehearse [ARGS=NAME]`."""

import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import drivers

from flopwatt import read_run
from flopwatt.core.workers.worker import environment
from flopwatt.schema.result import Status

HERE = Path(__file__).parent
Variables = dict[str, str]

_BACKENDS = ("torch", "onnxruntime", "jax")
# How a case may end where every output is zeros. A trial does not judge its own results.
_ON_ZEROS = (Status.WRONG, Status.UNSUPPORTED, Status.SKIPPED)


def _python(variables: Variables, *arguments: str | Path) -> bool:
    command = [sys.executable, "-X", "faulthandler", *arguments]
    variables = {**os.environ, **environment(1), **variables}
    return subprocess.run(command, env=variables, check=False).returncode == 0


def _check(name: str, driver: Callable[[], Variables]) -> Callable[[], bool]:
    return lambda: _python(driver(), HERE / "checks.py", name)


def _gpu_scripts() -> bool:
    """`make check-gpu` to its end. This is the one step that writes run files."""
    with TemporaryDirectory(prefix="flopwatt-rehearsal-") as scratch:
        folder = Path(scratch, "check-gpu")
        ended = _python(drivers.cuda(), HERE.parent / "gpu/main.py", "--trial", "--output", folder)
        results = [result for file in folder.glob("*.json") for result in read_run(file).results]
    counts = Counter(result.status for result in results)
    print(f"Its run files hold {', '.join(f'{n} {status}' for status, n in counts.items())}.")
    faults = [
        f"{result.status} {result.target} {result.case}: {result.reason}"
        for result in results
        if result.status not in _ON_ZEROS
    ]
    called = {result.backend for result in results if result.status == Status.WRONG}
    faults += [f"no case ran on {backend}" for backend in _BACKENDS if backend not in called]
    for fault in faults:
        print(f"FAULT {fault}")
    return ended and not faults


STEPS: dict[str, Callable[[], bool]] = {
    "onnxruntime_rocm": _check("onnxruntime_rocm", drivers.rocm),
    "onnxruntime_cuda": _check("onnxruntime_cuda", drivers.cuda),
    "torch_cuda": _check("torch_cuda", drivers.cuda),
    "low_bit_cuda": _check("low_bit_cuda", drivers.cuda),
    "pt2_cuda": _check("pt2_cuda", drivers.cuda),
    "llm_cuda": _check("llm_cuda", drivers.cuda),
    "jax_cuda": _check("jax_cuda", drivers.cuda),
    "gpu_scripts": _gpu_scripts,
}


def main(names: list[str]) -> int | str:
    if not set(names) <= set(STEPS):
        return f"Choose from: {' '.join(STEPS)}"
    lines, failed = [], False
    for name in names or STEPS:
        began = time.monotonic()
        passed = STEPS[name]()
        failed |= not passed
        lines.append(f"{'passed' if passed else 'FAILED'} {name}, {time.monotonic() - began:.0f} s")
    print("", *lines, sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
