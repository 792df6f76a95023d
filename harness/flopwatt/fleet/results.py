"""The files of a node, and whether they amount to a result."""

import os
from dataclasses import dataclass
from pathlib import Path

from flopwatt.fleet.request import Work
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import read_run
from flopwatt.schema.run import NODE_TAG, Run


def run_file(folder: Path, node: str) -> Path:
    return folder / f"{node}.json"


def soak_file(folder: Path, node: str) -> Path:
    return folder / f"{node}.soak.json"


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
    failed: int


def harvest(folder: Path, node: str, work: Work) -> Harvest:
    complete, missing = [], []
    results = failed = 0
    for path in wanted_files(folder, node, work):
        run = complete_run(path, node)
        if run is None:
            missing.append(path)
        else:
            complete.append(path)
            results += len(run.results)
            failed += sum(result.failed for result in run.results)
    return Harvest(complete, missing, results, failed)


def set_aside(path: Path) -> None:
    """Make room for another attempt, under a name that readers of runs pass over."""
    number = 1
    while os.path.lexists(kept := path.with_name(f"{path.name}.unfinished{number}")):
        number += 1
    if os.path.lexists(path):
        path.rename(kept)
