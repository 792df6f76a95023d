"""The files of a node, and whether they amount to a result."""

import os
from dataclasses import dataclass
from pathlib import Path

from flopwatt.analysis.soak import over_limit
from flopwatt.fleet.request import Work
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import read_run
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


def complete_run(path: Path, node: str) -> Run | None:
    """The run in the file, if it is valid, complete and from that node."""
    try:
        run = read_run(path)
    except UserError:
        return None
    return run if run.complete and run.tags.get(NODE_TAG) == node else None


@dataclass(frozen=True)
class Harvest:
    # The files that hold a complete run, and the others.
    complete: list[Path]
    missing: list[Path]
    results: int
    # What failed in the complete runs, in words.
    faults: list[str]


def harvest(folder: Path, node: str, work: Work) -> Harvest:
    complete, missing, faults = [], [], []
    results = 0
    for path in wanted_files(folder, node, work):
        run = complete_run(path, node)
        if run is None:
            missing.append(path)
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


def set_aside(path: Path) -> None:
    """Make room for another attempt, under a name that readers of runs pass over."""
    number = 1
    while os.path.lexists(kept := path.with_name(f"{path.name}.attempt{number}")):
        number += 1
    if os.path.lexists(path):
        path.rename(kept)
