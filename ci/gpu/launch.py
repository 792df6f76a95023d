"""Runs one check in a process of its own, within a time limit."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from context import VARIABLE, Context
from goals import BROKE, END, one_line

_POLL_S = 0.1


def launch(script: Path, given: Context, variables: dict[str, str]) -> Iterator[str]:
    """The lines that it prints, as they come. The last is `BROKE` unless it reached its end."""
    given = msgspec.structs.replace(given, replaced={k: os.environ.get(k) for k in variables})
    env = {**os.environ, **variables, VARIABLE: msgspec.json.encode(given).decode()}
    lines, log = (Path(given.folder, f"{given.name}.{end}") for end in ("txt", "log"))
    # Files and not pipes: what was printed outlives a crash, and no reader can block.
    with lines.open("w") as out, log.open("w") as errors, lines.open(errors="replace") as printed:
        command = [sys.executable, "-u", "-X", "faulthandler", str(script)]
        process = subprocess.Popen(command, stdout=out, stderr=errors, env=env, process_group=0)
        status, rest, ended = None, "", False
        try:
            while status is None and time.time() < given.deadline:
                with suppress(subprocess.TimeoutExpired):
                    status = process.wait(_POLL_S)
                *whole, rest = (rest + printed.read()).split("\n")
                ended |= END in whole
                yield from (line for line in whole if line != END)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            # A process that is stuck inside a driver may never die.
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
    if status != 0 or not ended:
        how = "reached its time limit" if status is None else f"stopped with status {status}"
        # What follows these words is the stack of a crash, not its cause.
        last = one_line(log.read_text(errors="replace").partition("Fatal Python error")[0][-300:])
        yield f"{BROKE}  {given.name} {how}; {log.name} has: {last}"
