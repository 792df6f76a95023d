"""A group's figures as a table of devices by cases. A column holds only comparable figures."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from statistics import median_high

import numpy as np
from msgspec import Struct

from flopwatt.features.outliers.digest import DeviceReading, DeviceTask
from flopwatt.features.outliers.low_values import Floats
from flopwatt.features.outliers.nodes import Omissions, PeerGroup
from flopwatt.features.outliers.records import LEAST_PEERS, CaseColumn
from flopwatt.schema.result import NO_LINK

# Soaks are comparable only if their lengths are within this factor. A longer one gets hotter.
_LIKE_LENGTH = 1.5
# A device that ran less than this share of the cases has a noisy score, so it is judged case by
# case.
_LEAST_COVERAGE = 0.75


class FigureColumn(Struct, frozen=True, kw_only=True):
    """One column. Its readings are keyed by the device's place in `PeerGroup.members`."""

    task: DeviceTask
    readings: dict[int, DeviceReading]
    median: float
    # Each device's logarithm of its figure over the median, or NaN.
    logs: Floats

    @property
    def judged(self) -> bool:
        return len(self.readings) >= LEAST_PEERS

    def summary(self) -> CaseColumn:
        return CaseColumn(
            case=self.task.case,
            kind=self.task.kind,
            backend=self.task.backend,
            options=dict(self.task.options),
            peers=len(self.readings),
            median_calls_per_s=self.median,
            among=self.task.among or None,
        )


def gap_from(log: float) -> float | None:
    return None if math.isnan(log) else round(math.expm1(log), 5)


def tabulate(
    peers: PeerGroup,
    figure: Callable[[DeviceReading], float | None],
    conditions: Callable[[DeviceReading], Hashable] = lambda reading: reading.conditions,
) -> list[FigureColumn]:
    """Build the columns. `conditions` gives what must be equal within a column."""
    alike: dict[tuple[DeviceTask, Hashable], dict[int, DeviceReading]] = {}
    for row, (_, device) in enumerate(peers.members):
        for task, reading in device.readings.items():
            if figure(reading):
                alike.setdefault((task, conditions(reading)), {})[row] = reading
    table = []
    for (task, _), of_any_length in alike.items():
        for readings in _by_length(of_any_length):
            values = np.array([figure(reading) for reading in readings.values()], dtype=float)
            median = float(np.median(values))
            logs = np.full(len(peers.members), np.nan)
            logs[list(readings)] = np.log(values) - np.log(median)
            table.append(FigureColumn(task=task, readings=readings, median=median, logs=logs))
    return table


def _by_length(readings: dict[int, DeviceReading]) -> Iterator[dict[int, DeviceReading]]:
    while readings:
        usual = median_high(reading.soak_s or 0 for reading in readings.values())
        least, most = usual / _LIKE_LENGTH, usual * _LIKE_LENGTH
        like = {row: r for row, r in readings.items() if least <= (r.soak_s or 0) <= most}
        yield like
        readings = {row: r for row, r in readings.items() if row not in like}


def pool(logs: Floats) -> tuple[Floats, Floats]:
    """Each device's mean over the columns, and the weight behind it. Noisy columns count less."""
    spreads = np.sqrt(np.nanmean(logs**2, axis=0))
    # Cap each weight at that of a typical column, since a small spread is often luck.
    weights = ~np.isnan(logs) / np.maximum(spreads, max(float(np.median(spreads)), 1e-6)) ** 2
    totals = weights.sum(axis=1)
    return np.nansum(logs * weights, axis=1) / np.where(totals > 0, totals, np.nan), totals


def scores_of(logs: Floats) -> Floats:
    """The pooled figures of those that ran enough of the cases, and NaN for the rest."""
    scores, weights = pool(logs)
    return np.where(weights >= _LEAST_COVERAGE * np.median(weights[weights > 0]), scores, np.nan)


def gaps(table: list[FigureColumn], devices: int) -> tuple[list[FigureColumn], Floats, Floats]:
    """The columns with two figures or more, their logarithms, and each device's pooled one."""
    table = [series for series in table if len(series.readings) > 1]
    if not table:
        return table, np.empty((devices, 0)), np.full(devices, np.nan)
    logs = np.column_stack([series.logs for series in table])
    return table, logs, pool(logs)[0]


def note_unjudged(peers: PeerGroup, table: list[FigureColumn], notes: Omissions) -> None:
    """Note the results that have no link's rate, and the rates with too few comparable ones."""
    for node, device in peers.members:
        if any(r.link == NO_LINK and not r.calls_per_s for r in device.readings.values()):
            why = "no link carried the data of a single rank, or of ranks that share a process"
            notes.add(f"the speed of some results of {device.slot}", why, node.name)
    if len(peers.members) < LEAST_PEERS:
        return
    usual = {s.task: s for s in sorted(table, key=lambda series: len(series.readings))}
    cases: dict[str, Counter[int]] = {}
    for series in table:
        if not series.judged:
            cases.setdefault(_unlike(series, usual[series.task]), Counter()).update(
                series.readings.keys()
            )
    for reason, rows in cases.items():
        count = rows.total()
        what = f"{count} result{'s' * (count > 1)} on {peers.name}"
        notes.add(what, reason, *(peers.members[row][0].name for row in sorted(rows)))
    for node, device in peers.members:
        if not any(r.calls_per_s or r.failed or r.link for r in device.readings.values()):
            notes.add(f"the speed of {device.slot}", "none of its results has a rate", node.name)


def _unlike(series: FigureColumn, usual: FigureColumn) -> str:
    if series is usual:
        return f"fewer than {LEAST_PEERS} devices ran the case under the same conditions"
    ours, theirs = (next(iter(s.readings.values())).conditions for s in (series, usual))
    names = ("fingerprint", "thread count", "precision that ran", "timing method")
    unlike = [name for name, a, b in zip(names, ours, theirs, strict=True) if a != b]
    return f"unlike its peers in {' and '.join(unlike) or 'the length of the soak'}"
