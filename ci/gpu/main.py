"""The checks that need an NVIDIA GPU: `make check-gpu`, or `make check-gpu ARGS="rates"`.

Each runs in a process of its own. The runs that they make are kept in results/check-gpu.
"""

import os
import subprocess
import sys
from pathlib import Path

from flopwatt.runner.machine import usable_cores
from flopwatt.runner.worker import environment

HERE = Path(__file__).parent
CHECKS = (
    "features",
    "device_time",
    "rates",
    "bytes_and_bits",
    "energy",
    "repeatability",
    "soak",
    "load",
)


def main(names: list[str]) -> int | str:
    if not set(names) <= set(CHECKS):
        return f"Choose from: {' '.join(CHECKS)}"
    paths = [str(HERE.parent / "bench"), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {**os.environ, **environment(usable_cores()), "PYTHONPATH": os.pathsep.join(paths)}
    # One card: the checks compare flopwatt with loops of their own, and both must be on it.
    variables.setdefault("CUDA_VISIBLE_DEVICES", "0")
    variables["CUDA_VISIBLE_DEVICES"] = variables["CUDA_VISIBLE_DEVICES"].partition(",")[0]
    missed = False
    for name in names or CHECKS:
        command = [sys.executable, str(HERE / f"{name}.py")]
        missed |= subprocess.run(command, env=variables, check=False).returncode != 0
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
