"""The findings that rest on statistics: slow, fading and power-hungry."""

import math
from collections.abc import Iterator

import numpy as np

from flopwatt.features.outliers.digest import LATENCY, DeviceReading, RunConditions
from flopwatt.features.outliers.low_values import Floats, Marks, too_low
from flopwatt.features.outliers.nodes import PeerGroup
from flopwatt.features.outliers.records import LEAST_PEERS, Check, Finding, Kind, Subject
from flopwatt.features.outliers.table import FigureColumn, gaps, scores_of, tabulate
from flopwatt.schema.cautions import disturbances

# The chance of a false alarm in a whole fleet, by test. The sum leaves room under 1%.
POOLED, ONE_CASE, _FADING, _POWER = 0.003, 0.0007, 0.001, 0.0007
# The false-alarm budget of the latency tests, as a share of that of the rate tests.
_LATENCY_SHARE = 0.4
# Smaller gaps are not worth a technician's time, however uniform the fleet.
LEAST_GAP, LEAST_GAP_IN_ONE_CASE, _LEAST_FADE, _LEAST_POWER = 0.03, 0.05, 0.03, 0.05
# The assumed spread between healthy nodes, where there are too few nodes to measure it.
NODE_SPREAD, WIDE_NODE_SPREAD = 0.025, 0.05


class StatisticalTests:
    """The tests on one group. `share` is the group's part of the fleet's false-alarm budget."""

    def __init__(self, peers: PeerGroup) -> None:
        self._peers = peers
        labels: dict[str, int] = {}
        self._nodes = np.array([labels.setdefault(n.name, len(labels)) for n, _ in peers.members])
        self.rates = tabulate(peers, lambda reading: reading.calls_per_s)
        self.kept = tabulate(peers, _share_kept)
        self.power = tabulate(peers, lambda r: r.watts, lambda r: (r.conditions, r.sensor))
        # Latency is tested too, since queued calls hide a card that is slow to start or finish each
        # one.
        latencies = tabulate(peers, lambda r: r.latency_s and 1 / r.latency_s, _however_sustained)
        self._latencies = [
            series
            for series in latencies
            if any(reading.conditions.method != LATENCY for reading in series.readings.values())
        ]

    def checks(self) -> Iterator[Check]:
        tests = [(Kind.SLOW, self.rates, "no result has a rate")]
        if self._peers.subject is Subject.DEVICE:
            tests += [
                (Kind.FADING, self.kept, "no soak has a burst and a settled rate"),
                (Kind.POWER_HUNGRY, self.power, "no sensor covers a device alone"),
            ]
        for kind, table, lack in tests:
            most = max((len(series.readings) for series in table), default=0)
            judged = {row for series in table if series.judged for row in series.readings}
            few = f"cannot judge with {most} peer{'s' * (most != 1)}: it takes {LEAST_PEERS}"
            reason = None if judged else few if table else lack
            yield Check(kind=kind, judged=bool(judged), peers=len(judged) or most, reason=reason)

    def findings(self, share: float) -> Iterator[tuple[int, Finding]]:
        """The findings, each with its device's index in `PeerGroup.members`."""
        fades = dict(self._fading(share))
        by_latency = self._slow(self._latencies, share * _LATENCY_SHARE, set(), latency=True)
        yield from (dict(by_latency) | dict(self._slow(self.rates, share, set(fades)))).items()
        yield from fades.items()
        yield from self._hungry(share)

    def _low(self, values: Floats, alpha: float, gap: float, spread: float) -> Marks:
        known = ~np.isnan(values)
        low = np.zeros(len(values), dtype=bool)
        if known.sum() >= LEAST_PEERS:
            floor = -math.log1p(-gap)
            low[known] = too_low(values[known], self._nodes[known], alpha, floor, spread)
        return low

    def _fading(self, share: float) -> Iterator[tuple[int, Finding]]:
        table = [series for series in self.kept if series.judged]
        worst: dict[int, FigureColumn] = {}
        for series in table:
            low = self._low(series.logs, share * _FADING / len(table), _LEAST_FADE, NODE_SPREAD)
            for row in np.flatnonzero(low).tolist():
                if row not in worst or series.logs[row] < worst[row].logs[row]:
                    worst[row] = series
        for row, series in worst.items():
            fade = series.readings[row].fade
            drop, usual = 1 - series.median * math.exp(series.logs[row]), 1 - series.median
            detail = f"drops {drop:.1%} under soak, where its peers drop {usual:.1%}"
            if fade and fade.drop_began_s is not None:
                detail += f", from {fade.drop_began_s:.0f} s on"
            if fade and fade.cause:
                detail += f" ({fade.cause})"
            yield row, self._finding(Kind.FADING, row, series, drop, usual, "drop", detail)

    def _slow(
        self, whole: list[FigureColumn], share: float, fading: set[int], *, latency: bool = False
    ) -> Iterator[tuple[int, Finding]]:
        table = [series for series in whole if series.judged]
        if not table:
            return
        logs = np.column_stack([series.logs for series in table])
        # Use a fading card's burst rate, so that the same fault is not also reported as slowness.
        for column, series in enumerate(table):
            for kept in (k for k in self.kept if k.task == series.task):
                rows = [row for row in fading if row in kept.readings]
                logs[rows, column] -= kept.logs[rows]
        scores = scores_of(logs)
        alpha = share * (POOLED if len(table) > 1 else POOLED + ONE_CASE)
        # Latency depends on the host too, so it takes a larger gap to blame the card.
        least = 2 if latency else 1
        overall = self._low(scores, alpha, least * LEAST_GAP, NODE_SPREAD)
        alone = np.zeros(logs.shape, dtype=bool)
        for column, series in enumerate(table if len(table) > 1 else ()):
            alpha = share * ONE_CASE / len(table)
            gap = least * LEAST_GAP_IN_ONE_CASE
            low = self._low(logs[:, column], alpha, gap, WIDE_NODE_SPREAD)
            for row in np.flatnonzero(low).tolist():
                # If the interval reaches the peers' median, the cause is noise and not a slow card.
                reading = series.readings[row]
                if latency:
                    low_s = reading.latency_low_s
                    alone[row, column] = low_s is None or low_s * series.median > 1
                else:
                    high = reading.calls_per_s_high
                    alone[row, column] = high is None or high < series.median
        # Report the same figures as the heat map shows.
        _, shown, pooled = gaps(whole, len(scores))
        for row in np.flatnonzero(overall | alone.any(axis=1)).tolist():
            own = logs[row] if overall[row] else np.where(alone[row], logs[row], np.nan)
            series = table[int(np.nanargmin(own))]
            count = int((~np.isnan(shown[row])).sum())
            worst = -math.expm1(series.logs[row])
            detail = f"{worst:.1%} slower than its peers"
            if overall[row] and count > 1:
                detail = f"{-math.expm1(pooled[row]):.1%} slower than its peers over {count} cases"
                detail += f", and {worst:.1%} in the worst"
            elif count > 1:
                detail += f", and stands out in {int(alone[row].sum())} of {count} cases"
            detail = f"by latency, {detail}" if latency else detail
            rate = series.median * math.exp(series.logs[row])
            yield row, self._finding(Kind.SLOW, row, series, rate, series.median, "calls/s", detail)

    def _hungry(self, share: float) -> Iterator[tuple[int, Finding]]:
        """Judged by watts, since a card that is merely slow also uses more joules a call."""
        table = [series for series in self.power if series.judged]
        if not table:
            return
        logs = np.column_stack([series.logs for series in table])
        scores = scores_of(logs)
        high = self._low(-scores, share * _POWER, _LEAST_POWER, WIDE_NODE_SPREAD)
        for row in np.flatnonzero(high).tolist():
            tasks = {series.task for series in table if row in series.readings}
            speeds = [s.logs[row] for s in self.rates if s.task in tasks and row in s.readings]
            # Extra power is no fault if the card does as much extra work.
            if speeds and scores[row] - np.mean(speeds) < math.log1p(_LEAST_POWER):
                continue
            series = table[int(np.nanargmax(logs[row]))]
            detail = f"draws {math.expm1(scores[row]):.1%} more power than its peers"
            if len(tasks) > 1:
                detail += f" over {len(tasks)} cases"
                detail += f", and {math.expm1(series.logs[row]):.1%} in the worst"
            watts = series.readings[row].watts
            yield (
                row,
                self._finding(Kind.POWER_HUNGRY, row, series, watts, series.median, "W", detail),
            )

    def _finding(
        self,
        kind: Kind,
        row: int,
        series: FigureColumn,
        value: float | None,
        usual: float,
        unit: str,
        detail: str,
    ) -> Finding:
        node, device = self._peers.members[row]
        warnings = disturbances(name for each in device.readings.values() for name in each.warnings)
        if warnings:
            detail += f"; its results are marked {', '.join(warnings)}"
        return Finding(
            kind=kind,
            node=node.name,
            device=device.slot,
            uuid=device.uuid,
            pci=device.pci,
            group=self._peers.name,
            case=series.task.case,
            target=f"{series.task.backend}:{series.readings[row].slot}",
            options=dict(series.task.options),
            gap=math.expm1(series.logs[row]),
            value=value,
            peers_value=usual,
            unit=unit,
            peers=len(series.readings),
            detail=detail,
            warnings=warnings,
        )


def _however_sustained(reading: DeviceReading) -> RunConditions:
    return reading.conditions._replace(method=None)


def _share_kept(reading: DeviceReading) -> float | None:
    drop = reading.fade.drop if reading.fade else None
    return 1 - drop if drop is not None and -math.inf < drop < 1 else None
