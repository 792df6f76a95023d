"""The runs of a folder or a store, each read only when it is needed."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from flopwatt.schema.errors import UserError
from flopwatt.schema.files import OPENING, decode_run
from flopwatt.schema.folders import each_run, empty_files, run_files, started_utc
from flopwatt.schema.run import Run
from flopwatt.schema.slim import SlimRun
from flopwatt.store.keys import id_part, name_part
from flopwatt.store.listing import Downloads, Problem, RunStore

# A header with eight cards takes about 6 kB. A file with a longer one is read whole.
_HEADER_BYTES, _END_BYTES = 32_768, 16
_RESULTS, _END = re.compile(rb'"results"\s*:\s*\['), re.compile(rb"\]\s*\}\s*\Z")


class Candidate(NamedTuple):
    # The run, perhaps without its results.
    header: Run
    # Takes the record to read it as: `SlimRun` leaves out the samples.
    read: Callable[[type[Run]], Run]


# Gives candidates, newest first. Its argument says how many more are likely to be needed.
Candidates = Callable[[Callable[[], int]], Iterator[Candidate]]


def held(run: Run) -> Candidate:
    return Candidate(run, lambda _: run)


def newest_first(candidates: Sequence[Candidate]) -> list[Candidate]:
    """In the order of a store's keys, so that a folder and a store agree on every tie."""

    def key(candidate: Candidate) -> tuple[datetime, str]:
        return started_utc(candidate.header).replace(microsecond=0), id_part(candidate.header.id)

    return sorted(candidates, key=key)[::-1]


def in_folder(folder: Path) -> list[Candidate]:
    """Newest first. Raises `UserError` if there is no run, or a file may be a damaged one."""
    files = sorted(set(run_files(folder)) - set(empty_files(folder)))
    if not files:
        raise next(error for error in each_run(folder) if isinstance(error, UserError))
    return newest_first([Candidate(_header(file), partial(_read, file)) for file in files])


def _header(file: Path) -> Run:
    """Only the ends of the file are read, if it begins and ends as flopwatt writes them."""
    with suppress(OSError, UserError), file.open("rb") as stream:
        start = stream.read(_HEADER_BYTES)
        stream.seek(-_END_BYTES, os.SEEK_END)
        if OPENING.match(start) and _END.search(stream.read()) and (at := _RESULTS.search(start)):
            return decode_run(start[: at.end()] + b"]}", str(file))
    return replace(_read(file, SlimRun), results=())


def _read(file: Path, record: type[Run]) -> Run:
    (run,) = each_run(file, record)
    if isinstance(run, UserError):
        raise UserError(
            run.cause, f"{run.remedy} To read the other runs, move it out of the folder."
        )
    return run


class InStore:
    """The `Candidates` whose keys have a run's suite and hardware, and are no later than it."""

    def __init__(self, store: RunStore, new: Run) -> None:
        suite, hardware = name_part(new.suite), name_part(new.machine.hardware)
        listed = store.entries(suite, hardware)
        alike = [
            (entry, key.started)
            for entry in listed
            if (key := entry.key)
            and (key.suite, key.hardware) == (suite, hardware)
            and key.id != id_part(new.id)
        ]
        self._store = store
        self._entries = [entry for entry, started in alike if started <= started_utc(new)]
        self.later = len(alike) - len(self._entries)
        # Objects that might have been baselines, but cannot be used. It grows as they are read.
        self.problems = dict.fromkeys(entry.foreign() for entry in listed if entry.key is None)

    def __call__(self, missing: Callable[[], int]) -> Iterator[Candidate]:
        downloads = Downloads(self._store, self._entries)
        while step := downloads.next(missing()):
            if isinstance(run := step[1], Problem):
                self.problems[run] = None
            else:
                yield held(run)
