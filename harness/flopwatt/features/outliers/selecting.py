"""Applies the rule of `series` to runs that are too many to keep whole."""

from collections.abc import Sequence

from msgspec.structs import replace

from flopwatt.features.outliers.digest import RunDigest, digest
from flopwatt.features.outliers.nodes import Omissions
from flopwatt.schema.result import THREADS
from flopwatt.schema.run import NODE_TAG, Run
from flopwatt.series.comparable import PLURALS, is_comparable, without_trials
from flopwatt.series.selection import GivenRuns, by_source, select


def selected_digests(given: GivenRuns, omissions: Omissions) -> tuple[list[RunDigest], list[str]]:
    """The digests of the runs that count, and the notes of `select`."""
    known: dict[object, object] = {}
    digests: dict[int, RunDigest] = {}
    headers: dict[str, list[Run]] = {}
    for name, runs in by_source(given).items():
        for run in runs:
            if not is_comparable(run):
                # It must not stand for a node's latest run.
                node = run.tags.get(NODE_TAG) or run.machine.host
                omissions.add(PLURALS[run.kind], "they have no single rate to judge", node)
                continue
            # One result is enough to tell the run's kind.
            header = replace(run, results=run.results[:1])
            own = digest(without_trials(run), known)
            if own.across:
                # Jobs led by one node after another are not one runner under several names.
                header = replace(header, tags={NODE_TAG: own.host} | header.tags)
            digests[id(header)] = own
            headers.setdefault(name, []).append(header)
    selected = select(headers)
    found = [
        replace(digests[id(run)], host=f"{selected.machines.name(run)} of {run.machine.hardware}")
        if selected.machines.is_renamed(run)
        else digests[id(run)]
        for run in selected.runs
    ]
    _join_sweeps(list(zip(selected.runs, found, strict=True)))
    return found, selected.notes


def _join_sweeps(runs: Sequence[tuple[Run, RunDigest]]) -> None:
    """A run with one thread count takes a sweep's task at that count, and so is its peer."""
    sweeps = (own for run, own in runs if run.settings.thread_sweep)
    swept = {task for own in sweeps for device in own.devices for task in device.readings}
    for run, own in runs if swept else ():
        count = THREADS, str(run.settings.threads)
        for device in own.devices:
            for task in list(device.readings):
                if (twin := task._replace(options=tuple(sorted((*task.options, count))))) in swept:
                    device.readings[twin] = replace(device.readings.pop(task), task=twin)
