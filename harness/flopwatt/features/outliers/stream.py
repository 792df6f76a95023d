"""Reads runs one at a time and without samples, so that a whole fleet's fit in memory."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from flopwatt.commands.fleet_folder import name_of, nodes_without_result, planned_pairs
from flopwatt.commands.sources import check_named, in_store, sessions_in, unusable
from flopwatt.features.outliers.view import NodeWithoutResult, PairWithoutResult
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import read_run_bytes
from flopwatt.schema.folders import each_run
from flopwatt.schema.result import Status
from flopwatt.schema.run import Run
from flopwatt.schema.slim import SlimRun
from flopwatt.series.pytest_runs import pool
from flopwatt.store.address import is_url
from flopwatt.store.bucket import Access
from flopwatt.store.listing import Problem, is_object, is_store, read_object


class Stream:
    """Yields each distinct run once, and collects an error for each file that it cannot use."""

    def __init__(self, texts: Sequence[str], access: Access) -> None:
        # Check every name first, so that a typo is reported before gigabytes are read.
        for text in texts:
            check_named(text)
            if not is_url(text) and not os.path.exists(text):  # noqa: PTH110
                read_run_bytes(Path(text))  # for its error
        self._texts, self._access = list(dict.fromkeys(texts)), access
        self.problems: list[UserError] = []

    def by_source(self) -> dict[str, Iterator[Run]]:
        """Files come first, so that a run named beside its folder counts as named."""
        seen: set[bytes] = set()
        texts = sorted(self._texts, key=lambda text: os.path.isdir(text) or is_store(text))  # noqa: PTH112
        return {text: self._distinct(text, seen) for text in texts}

    def _distinct(self, text: str, seen: set[bytes]) -> Iterator[Run]:
        for run in self._read(text):
            if isinstance(run, Problem):
                self.problems.append(unusable(run))
            elif isinstance(run, UserError):
                self.problems.append(run)
            elif (digest := hashlib.sha256(msgspec.json.encode(run)).digest()) not in seen:
                seen.add(digest)
                yield run

    def _read(self, text: str) -> Iterator[Run | Problem | UserError]:
        if is_object(text):
            yield read_object(text, self._access, SlimRun)
        elif is_store(text):
            yield from in_store(text, self._access, lambda _: SlimRun)
        elif sessions := sessions_in(Path(text), self.problems):
            yield pool(sessions, text)
        else:
            yield from each_run(Path(text), SlimRun)
            yield from wrong_attempts(Path(text))


def wrong_attempts(folder: Path) -> Iterator[Run]:
    """The wrong outputs in runs that `fleet --resume` replaced.

    They count even if the retry passed.
    """
    for file in sorted(folder.glob("*.json.attempt*")):
        for run in each_run(file, SlimRun) if file.is_file() else ():
            if isinstance(run, Run) and (
                wrong := tuple(each for each in run.results if each.status == Status.WRONG)
            ):
                yield msgspec.structs.replace(run, results=wrong, complete=False)


def nodes_without_results(texts: Sequence[str]) -> tuple[list[NodeWithoutResult], list[UserError]]:
    """The nodes and pairs that `fleet` folders list without a result, and each bad list's error."""
    lacking, problems = [], []
    folders = {os.path.realpath(text): text for text in texts if os.path.isdir(text)}  # noqa: PTH112
    for text in folders.values():
        try:
            nodes = nodes_without_result(Path(text))
            lacking += [NodeWithoutResult(*node, text) for node in nodes.items()]
            lacking += [
                PairWithoutResult(name_of(pair.nodes), pair.lacking, text)
                for pair in planned_pairs(Path(text))
                if pair.lacking and nodes.keys().isdisjoint(pair.nodes)
            ]
        except UserError as error:
            problems.append(error)
    return lacking, problems
