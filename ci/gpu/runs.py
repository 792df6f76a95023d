"""Runs flopwatt as a user would, keeps the file, and reads figures that may be absent."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from context import context, kept
from goals import broke, figure

from flopwatt import Result, Run, read_run

# A case that hangs must leave time for the others. JAX tunes a detector's kernels within this.
CASE_TIMEOUT_S = 120
# A run is stopped this long before its check is, to save its file and have it judged.
SAVING_S = 8


def run(
    name: str, what: str | Path, options: str = "", command: str = "run", every_card: bool = False
) -> Run | None:
    """All that was measured, even by a run that was stopped. None where it left no file."""
    given, file = context(), kept(f"{name}.json")
    file.unlink(missing_ok=True)
    line = [sys.executable, "-m", "flopwatt", command, str(what), *options.split()]
    line += ["--backend", ",".join(given.backends), "--device", given.device.kind]
    line += ["--timeout", str(CASE_TIMEOUT_S), "-o", str(file)]
    if given.trial:
        line += ["--tag", "trial=yes"]
    if given.meter and "--no-energy" not in line:
        line += ["--meter", given.meter]
    users = users_variables(every_card)
    log = kept(f"{name}.output.txt")
    with log.open("w") as sink, subprocess.Popen(line, stdout=sink, stderr=sink, env=users) as done:
        try:
            done.wait(given.deadline - SAVING_S - time.time())
        except subprocess.TimeoutExpired:
            done.terminate()
            broke(name, "the run was stopped at the check's time limit")
    printed = log.read_text(errors="replace")
    if done.returncode not in (0, 1, 130) or "Traceback" in printed or not file.exists():
        broke(name, f"flopwatt exited with status {done.returncode}: {printed[-400:]}")
    return read_run(file) if file.exists() else None


def users_variables(every_card: bool) -> dict[str, str]:
    variables = {**os.environ, **context().replaced}
    if every_card:
        variables["CUDA_VISIBLE_DEVICES"] = context().visible
    return {name: value for name, value in variables.items() if value is not None}


def results_of(made: Run | None) -> tuple[Result, ...]:
    return made.results if made else ()


def flags(params: Mapping[str, object]) -> str:
    return " ".join(f"-p {name}={value}" for name, value in params.items())


def title(result: Result) -> str:
    return " ".join([result.backend, result.case, *result.options.values()])


def trouble(result: Result | None) -> str:
    """Why a result has no figures at all. Empty where it is ok."""
    if result is None:
        return "the run has no such result"
    return "" if result.ok else f"{result.backend} is {result.status}: {result.reason}"


def device_s(result: Result | None) -> float:
    return result.device_time_s.median if result and result.device_time_s else math.nan


def no_device_time(result: Result | None) -> str:
    """Why a result has no device time. Empty where it has."""
    if device_s(result) > 0:
        return ""
    return trouble(result) or f"no device time on {result.target}: {result.device_time_reason}"


def joules(result: Result | None) -> float:
    return figure(result.energy.joules_per_call if result and result.energy else None)


def no_energy(result: Result | None) -> str:
    """Why a result has no energy. Empty where it has."""
    if joules(result) > 0:
        return ""
    return trouble(result) or f"no energy: {result.energy and result.energy.reason}"


def energy_note(result: Result | None) -> str:
    if reason := no_energy(result):
        return reason
    energy = result.energy
    return f"{joules(result):.4f} J at {figure(energy.watts):.1f} W, idle {energy.idle_watts} W"
