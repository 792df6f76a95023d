"""The files of a node, and whether they amount to a result."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from flopwatt.features.fleet.request import Work
from flopwatt.features.soak.fade import over_limit
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import read_run
from flopwatt.schema.result import Status
from flopwatt.schema.run import NODE_TAG, Run


def run_file(folder: Path, node: str) -> Path:
    return folder / f"{node}.json"


def soak_file(folder: Path, node: str) -> Path:
    return folder / f"{node}.soak.json"


def log_file(folder: Path, node: str) -> Path:
    return folder / f"{node}.log"


def wanted_files(folder: Path, node: str, work: Work) -> list[Path]:
    soak = [] if work.soak_s is None else [soak_file(folder, node)]
    return [run_file(folder, node), *soak]


def _run_of(path: Path, node: str) -> Run | None:
    """The run in the file, if it is valid and from that node."""
    try:
        run = read_run(path)
    except UserError:
        return None
    return run if run.tags.get(NODE_TAG) == node else None


@dataclass(frozen=True)
class Harvest:
    # The files that hold a complete run, and the others.
    complete: list[Path]
    missing: list[Path]
    results: int
    # In words: what failed in the complete runs, and each wrong output in the unfinished ones.
    faults: list[str]


def harvest(folder: Path, node: str, work: Work) -> Harvest:
    complete, missing, faults = [], [], []
    results = 0
    for path in wanted_files(folder, node, work):
        # Corruption comes and goes, so a later attempt that passes does not clear the card.
        for attempt in itertools.takewhile(os.path.lexists, _attempts(path)):
            faults += _wrong_outputs(_run_of(attempt, node), attempt)
        run = _run_of(path, node)
        if run is None or not run.complete:
            missing.append(path)
            faults += _wrong_outputs(run, path)
        else:
            complete.append(path)
            results += len(run.results)
            faults += _faults(run, path)
    return Harvest(complete, missing, results, faults)


def _faults(run: Run, path: Path) -> list[str]:
    faults = [
        f"{result.case} on {result.target}: {why}"
        for result in run.results
        if (why := (result.reason or result.status) if result.failed else over_limit(result))
    ]
    if not faults and not any(result.ok for result in run.results):
        return [f"nothing in {path.name} was measured"]
    return faults


def _wrong_outputs(run: Run | None, path: Path) -> list[str]:
    """An unfinished run's other failures may come from whatever ended its job."""
    return [
        f"{path.name} has a wrong output: {result.case} on {result.target}"
        for result in (run.results if run else ())
        if result.status == Status.WRONG
    ]


def _attempts(path: Path) -> Iterator[Path]:
    return (path.with_name(f"{path.name}.attempt{number}") for number in itertools.count(1))


def set_aside(path: Path) -> None:
    """Make room for another attempt, under a name that readers of runs pass over."""
    if os.path.lexists(path):
        path.rename(next(itertools.filterfalse(os.path.lexists, _attempts(path))))
