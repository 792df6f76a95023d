"""What `ls` found in a store."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from flopwatt.output.escape import markdown, plain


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
    # Whether it is a search for settings, which is never a baseline.
    tune: bool | None = None


def listed_text(runs: Sequence[Listed], commits: bool) -> str:
    """One line a run, however long, so that grep and awk can take it apart."""
    rows = [list(map(plain, row)) for row in _rows(runs, commits)]
    sizes = [max(len(row[column]) for row in rows) for column in range(len(rows[0]) - 1)]
    return "".join("  ".join([*map(str.ljust, row, sizes), row[-1]]) + "\n" for row in rows)


def listed_markdown(runs: Sequence[Listed], commits: bool) -> str:
    titles, *cells = _rows(runs, commits)
    rows = [titles, ["---"] * len(titles), *(map(markdown, row) for row in cells)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _rows(runs: Sequence[Listed], commits: bool) -> list[tuple[str, ...]]:
    rows = [("started (UTC)", "suite", "hardware", "commit", "branch", "run"), *map(_cells, runs)]
    return rows if commits else [(*row[:3], row[-1]) for row in rows]


def _cells(run: Listed) -> tuple[str, ...]:
    absent = "-" if run.downloaded else "?"
    where = run.revision or absent, run.branch or absent
    return (f"{run.started:%Y-%m-%d %H:%M:%S}", run.suite, run.hardware, *where, run.run)
