"""Applies the rule of `series` to runs that are too many to keep whole."""

from msgspec.structs import replace

from flopwatt.features.outliers.digest import RunDigest, digest
from flopwatt.features.outliers.nodes import Omissions
from flopwatt.schema.run import NODE_TAG, Run
from flopwatt.series.selection import GivenRuns, by_source, select


def selected_digests(given: GivenRuns, omissions: Omissions) -> tuple[list[RunDigest], list[str]]:
    """The digests of the runs that count, and the notes of `select`."""
    known: dict[object, object] = {}
    digests: dict[int, RunDigest] = {}
    headers: dict[str, list[Run]] = {}
    for name, runs in by_source(given).items():
        for run in runs:
            if run.kind == "load":
                # It must not stand for a node's latest run.
                node = run.tags.get(NODE_TAG) or run.machine.host
                omissions.add("load tests", "they have no single rate to judge", node)
                continue
            # One result is enough to tell the run's kind.
            header = replace(run, results=run.results[:1])
            digests[id(header)] = digest(run, known)
            headers.setdefault(name, []).append(header)
    selected = select(headers)
    return [
        replace(digests[id(run)], host=f"{selected.machines.name(run)} of {run.machine.hardware}")
        if selected.machines.is_renamed(run)
        else digests[id(run)]
        for run in selected.runs
    ], selected.notes
