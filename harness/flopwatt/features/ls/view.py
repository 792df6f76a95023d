"""What `ls` found in a store."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from flopwatt.output.escape import markdown, plain

_TITLES = ("started (UTC)", "suite", "hardware", "commit", "branch", "run")


@dataclass(frozen=True, kw_only=True)
class Listed:
    started: datetime
    suite: str
    hardware: str
    id: str
    bytes: int
    # What to pass to `show`.
    run: str
    # A key holds neither, so these are known only where the run was downloaded.
    downloaded: bool
    commit: str | None
    revision: str | None
    branch: str | None


def listed_text(runs: Sequence[Listed]) -> str:
    """One line a run, however long, so that grep and awk can take it apart."""
    rows = [_TITLES, *(tuple(map(plain, _cells(run))) for run in runs)]
    sizes = [max(len(row[column]) for row in rows) for column in range(len(_TITLES) - 1)]
    return "".join("  ".join([*map(str.ljust, row, sizes), row[-1]]) + "\n" for row in rows)


def listed_markdown(runs: Sequence[Listed]) -> str:
    rows = [_TITLES, ["---"] * len(_TITLES), *(map(markdown, _cells(run)) for run in runs)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _cells(run: Listed) -> tuple[str, ...]:
    absent = "-" if run.downloaded else "?"
    where = run.revision or absent, run.branch or absent
    return (f"{run.started:%Y-%m-%d %H:%M:%S}", run.suite, run.hardware, *where, run.run)
