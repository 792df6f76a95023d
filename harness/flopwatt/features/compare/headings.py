"""A short, unique heading for each column, made of what tells it from the others."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from flopwatt.analysis.grouping import grouped
from flopwatt.schema.run import Run
from flopwatt.series.entries import TargetKey


class ColumnKey(NamedTuple):
    """Within one source, results that differ in any of these are in different columns."""

    target: TargetKey
    cache: str | None
    machine: str
    branch: str | None
    version: str | None


class HeadingFacts(NamedTuple):
    key: ColumnKey
    commits: tuple[str, ...]
    newest: Run
    source: str


def headings(columns: Sequence[HeadingFacts]) -> list[str]:
    by_hardware = grouped((column.key for column in columns), lambda key: key.target.hardware)
    machines = {name: {key.machine for key in keys} for name, keys in by_hardware.items()}

    def stem(index: int) -> tuple[str, tuple[str, ...]]:
        target, cache, machine, *_ = columns[index].key
        parts = [
            target.hardware if len(by_hardware) > 1 else "",
            machine if len(machines[target.hardware]) > 1 else "",
            target.name,
        ]
        options = sorted([*target.options, *([("cache", cache)] if cache else [])])
        return " ".join(filter(None, parts)), tuple(f"{key}={value}" for key, value in options)

    labels = [""] * len(columns)
    for (name, options), alike in grouped(range(len(columns)), stem).items():
        for index, details in zip(alike, _details([columns[i] for i in alike]), strict=True):
            detail = ", ".join(filter(None, (*options, *details)))
            labels[index] = f"{name} ({detail})" if detail else name
    return labels


def _details(columns: Sequence[HeadingFacts]) -> list[tuple[str, ...]]:
    """For columns of one target on one machine. Later facts are added only while some are alike."""
    keys, runs = [c.key for c in columns], [c.newest for c in columns]
    always = [
        [key.target.device_name or "" for key in keys],
        [_pair("version", key.version) for key in keys],
        [_pair("threads", key.target.threads) for key in keys],
        [_pair("branch", key.branch) for key in keys],
        [_pair("commit", c.commits[-1] if c.commits else None) for c in columns],
    ]
    if_needed = [
        *(
            [_pair(name, values.get(name)) for values in tables]
            for tables in ([run.software for run in runs], [run.tags for run in runs])
            for name in sorted({name for values in tables for name in values})
        ),
        [PurePath(c.source).name for c in columns],
    ]
    facts = [values for values in always if len(set(values)) > 1]

    def unique(*more: list[str]) -> int:
        return len(set(zip([""] * len(columns), *facts, *more, strict=True)))

    sources = [c.source for c in columns]
    if unique(*if_needed) < len(columns):
        if_needed[-1] = sources
    for values in if_needed:
        facts += [values] if unique(values) > unique() else []
    return [tuple(values[index] for values in facts) for index in range(len(columns))]


def _pair(name: str, value: object) -> str:
    return "" if value is None else f"{name}={value}"
