"""Different work under one name, as when two networks are both saved as `model.onnx`."""

import math
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from flopwatt.schema.folders import started_utc
from flopwatt.schema.result import Param, Result
from flopwatt.series.entries import ResultEntry

# Two exports of one network may differ by a few constants.
_LIKE_SIZE = 0.02
# Quantising adds a scale and a zero point for each channel.
_LIKE_SIZE_QUANTISED = 0.25


def same_network(one: Result, other: Result) -> bool:
    """Whether two results of one name may be of one network, in any precision and batch size.

    A fingerprint changes with both, so this goes by the parameters and the FLOPs of one item.
    """
    a, b = one.work, other.work
    if one.original_fingerprint and one.original_fingerprint == other.original_fingerprint:
        return True
    # Only a model's name can stand for anything. Other workloads say what they are.
    if not ((one.original or PurePath(one.workload).suffix) and a.parameters and b.parameters):
        return True
    tolerance = _LIKE_SIZE if one.precision == other.precision else _LIKE_SIZE_QUANTISED
    if not math.isclose(a.parameters, b.parameters, rel_tol=tolerance):
        return False
    # Work on constants does not grow with the batch.
    rebatched = a.parameters == b.parameters and a.items != b.items
    if rebatched or not (a.flops and b.flops) or _dimensions(one) != _dimensions(other):
        return True
    return math.isclose(a.flops * b.items, b.flops * a.items, rel_tol=_LIKE_SIZE)


def _dimensions(result: Result) -> dict[str, Param]:
    return {name: value for name, value in result.params.items() if name.lower() != "batch"}


def networks(namesakes: Iterable[ResultEntry]) -> list[ResultEntry]:
    """The first entry of each network."""
    firsts: list[ResultEntry] = []
    for entry in namesakes:
        if not any(same_network(entry.result, first.result) for first in firsts):
            firsts.append(entry)
    return firsts


def told_apart(namesakes: Sequence[ResultEntry]) -> list[str]:
    """Words for each entry's work: its file and size where they differ, or else its date."""
    facts = [_facts(entry) for entry in namesakes]
    words: list[list[str]] = [[] for _ in namesakes]
    for values in zip(*facts, strict=True):
        if len(set(values)) > 1 and len(set(map(tuple, words))) < len(words):
            words = [[*said, value] for said, value in zip(words, values, strict=True)]
    return [", ".join(filter(None, said)) for said in words]


def _facts(entry: ResultEntry) -> tuple[str, ...]:
    """The most telling first."""
    _, run, result = entry
    what, work = run.settings.selection.what if run.settings.selection else "", result.work
    return (
        "/".join(what.split("/")[-2:]) if what.endswith(result.workload) else "",
        f"revision {result.revision[:8]}" if result.revision else "",
        f"{work.parameters:,} parameters" if work.parameters else "",
        f"{work.flops:,} FLOPs" if work.flops else "",
        f"measured {started_utc(run):%Y-%m-%d}",
        f"fingerprint {result.fingerprint}",
    )
