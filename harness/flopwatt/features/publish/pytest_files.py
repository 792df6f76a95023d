"""pytest-benchmark's files as runs to publish. Only what a run file would hold is kept."""

import os
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from flopwatt.analysis.grouping import grouped
from flopwatt.commands.sources import sessions_in
from flopwatt.output.streams import say
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import encode_run
from flopwatt.schema.folders import is_session_file, json_files
from flopwatt.schema.run import Run
from flopwatt.series.pytest_runs import pool
from flopwatt.store.originals import Original


def pytest_originals(path: Path) -> list[Original]:
    """One run for each commit, with a round from each file. Empty if `path` holds no such file.

    `--benchmark-autosave` fills one folder over many commits, which history must keep apart.
    """
    by_commit = grouped(sessions_in(path), lambda session: session.git)
    if not by_commit and os.path.isdir(path):  # noqa: PTH112
        for file in filter(is_session_file, json_files(path)):
            say(f"Skipped: {file} is among run files. Publish it from a folder without them.")
    found: list[Original] = []
    for git, sessions in by_commit.items():
        name = str(path)
        if len(by_commit) > 1:
            name += f" at {git.commit[:10]}{'-dirty' * bool(git.dirty)}" if git else " at no commit"
        found.append((name, partial(_run_file, sessions, name)))
    return found


def _run_file(sessions: list[Run], name: str) -> bytes:
    run = pool(sessions, name)
    if not run.results:
        raise UserError(
            f"{name} holds no benchmark, so it would be a baseline for nothing.",
            "pytest-benchmark leaves out a call that raises. Mend the tests and run them again.",
        )
    # The `commit` tag only abbreviates `git`, and would hide that the tree was dirty.
    return encode_run(replace(run, tags={}))
