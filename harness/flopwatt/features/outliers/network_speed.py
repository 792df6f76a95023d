"""The nodes that are slow with every partner, and the slow pairs that they do not explain."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from flopwatt.analysis.grouping import grouped
from flopwatt.features.outliers import statistical_tests as limits
from flopwatt.features.outliers.contrasts import links
from flopwatt.features.outliers.digest import NETWORK
from flopwatt.features.outliers.low_values import Floats, Marks
from flopwatt.features.outliers.nodes import Omissions
from flopwatt.features.outliers.pairs import PairGroup
from flopwatt.features.outliers.partners import LEAST_PARTNERS, is_layout, low_among
from flopwatt.features.outliers.records import (
    Check,
    Contrast,
    DeviceRow,
    Finding,
    GroupVerdict,
    Kind,
    Subject,
)
from flopwatt.features.outliers.table import (
    FigureColumn,
    gap_from,
    gaps,
    note_unjudged,
    pool,
    scores_of,
    tabulate,
)
from flopwatt.output.units import count
from flopwatt.schema.cautions import disturbances

# The false-alarm budget of the tests of single pairs, as a share of that of the nodes' tests.
_PAIR_SHARE = 0.2
# Of two pairs, neither shows what is usual.
_LEAST_PAIRS = 3
# A node is not called sound if its best pair is this far below that of a quarter of the nodes.
_DOUBTFUL_GAP = 0.15
_UNPROVED = "it is slow with every partner, but noise or switches between them could explain that"


class _Test(NamedTuple):
    # By pair.
    logs: Floats
    alpha: float
    floor: float
    assumed: float
    # Null for all the cases together.
    column: int | None = None


class NetworkSpeed:
    """`share` is the group's part of the fleet's false-alarm budget."""

    def __init__(self, pairs: PairGroup, share: float, notes: Omissions) -> None:
        self._pairs, self._notes = pairs, notes
        self._pairing = pairs.pairing
        self.findings: list[Finding] = []
        rates = tabulate(pairs.peers, lambda reading: reading.calls_per_s)
        note_unjudged(pairs.peers, rates, notes)
        self._table, self._logs, _ = gaps(rates, len(pairs.readings))
        self._measured: Marks = np.asarray(~np.isnan(self._logs).all(axis=1))
        self._scores = scores_of(self._logs) if self._table else np.empty(0)
        self._judge_speed(share)

    def summary(self, failures: list[Finding]) -> GroupVerdict:
        nodes, judged = self._pairs.nodes, int(self._judged.sum())
        kinds = grouped([*failures, *self.findings], lambda finding: finding.node)
        rows = tuple(
            DeviceRow(
                node=name,
                device=NETWORK,
                gap=gap_from(self._pooled[node]),
                gaps=tuple(map(gap_from, self._by_node[node].tolist())),
                kinds=tuple(finding.kind for finding in kinds.get(name, ())),
            )
            for node, name in enumerate(nodes)
        )
        few = f"it takes a node with {LEAST_PARTNERS} partners, and a pair without that node"
        speed = Check(
            kind=Kind.SLOW,
            judged=judged > 0,
            peers=judged or len(nodes),
            reason=None if judged else few,
        )
        return GroupVerdict(
            name=self._pairs.peers.name,
            model=NETWORK,
            cpu=self._pairs.peers.cpu,
            nodes=len(nodes),
            devices=len(nodes),
            checks=(Check(kind=Kind.WRONG, judged=True, peers=len(nodes)), speed),
            columns=tuple(series.summary() for series in self._table),
            rows=rows,
            subject=Subject.NETWORK,
        )

    def _judge_speed(self, share: float) -> None:
        pairing = self._pairing
        tests = list(self._tests(share))
        blames = [pairing.slow(*test[:4]) for test in tests]
        nobody = np.zeros(pairing.count, dtype=bool)
        named = np.any([nobody, *(blame.named for blame in blames)], axis=0)
        suspects = np.any([nobody, *(blame.suspects for blame in blames)], axis=0)
        self._compare_nodes(named, suspects)
        for node in np.flatnonzero(named).tolist():
            columns = [
                t.column for t, blame in zip(tests, blames, strict=True) if blame.named[node]
            ]
            self.findings.append(self._slow_node(node, columns))
        enough = pairing.partners(self._measured) >= LEAST_PARTNERS
        # A suspect's pairs have a line already, unless it has no other to go by.
        self._judge_pairs(tests, pairing.touching(named | (suspects & enough & ~self._alone)))

    def _tests(self, share: float) -> Iterator[_Test]:
        columns = len(self._table)
        if columns:
            alpha = share * (limits.POOLED + limits.ONE_CASE * (columns == 1))
            floor = -math.log1p(-limits.LEAST_GAP)
            yield _Test(self._scores, alpha, floor, limits.NODE_SPREAD)
        for column in range(columns if columns > 1 else 0):
            alpha = share * limits.ONE_CASE / columns
            floor = -math.log1p(-limits.LEAST_GAP_IN_ONE_CASE)
            yield _Test(self._logs[:, column], alpha, floor, limits.WIDE_NODE_SPREAD, column)

    def _compare_nodes(self, named: Marks, suspects: Marks) -> None:
        """Sets each node's gaps: its median pair against that of the pairs with no slow node."""
        pairing = self._pairing
        measured = self._measured
        free = measured & ~pairing.touching(named)
        usual = np.nan_to_num(_medians(self._logs[free]))
        self._logs = self._logs - usual
        self._table = [
            replace(series, median=series.median * math.exp(log), logs=series.logs - log)
            for series, log in zip(self._table, usual.tolist(), strict=True)
        ]
        partners, unnamed = pairing.partners(measured), pairing.partners(free)
        cleared = pairing.partners(measured & pairing.touching(~suspects))
        # Such a node met only other suspects, and none of those could be named.
        self._alone = suspects & (cleared == 0) & (unnamed == partners)
        remedy = self._pairs.remedy
        few = f"it has too few partners to tell it from them; {remedy}"
        met = np.array([len(rows) for rows in self._pairs.rows])
        reasons = [
            (few, met < LEAST_PARTNERS),
            ("none of its pairs has a rate to compare", partners == 0),
            (f"each of its partners is slow itself; {remedy}", unnamed == 0),
            (few, (partners < LEAST_PARTNERS) | (partners == measured.sum()) | self._alone),
            (f"{_UNPROVED}; {remedy}", suspects | self._doubtful()),
        ]
        self._judged = np.ones(pairing.count, dtype=bool)
        for reason, marks in reasons:
            if nodes := np.flatnonzero(marks & self._judged & ~named).tolist():
                names = (self._pairs.nodes[node] for node in nodes)
                self._notes.add("the speed of a node's network", reason, *names)
                self._judged[nodes] = False
        self._by_node = np.full((pairing.count, len(self._table)), np.nan)
        for node in np.flatnonzero(self._judged).tolist():
            rows = np.array(self._pairs.rows[node])
            self._by_node[node] = _medians(self._logs[rows if named[node] else rows[free[rows]]])
        known = ~np.isnan(self._by_node).all(axis=0)
        self._pooled = pool(self._by_node[:, known])[0] if known.any() else self._judged * np.nan

    def _doubtful(self) -> Marks:
        """The tests miss these where the nodes are few, or half of them are slow."""
        if not self._table:
            return np.zeros(self._pairing.count, dtype=bool)
        best = self._pairing.best(self._scores)
        return np.asarray(best < np.nanquantile(best, 0.75) + math.log1p(-_DOUBTFUL_GAP))

    def _slow_node(self, node: int, columns: list[int | None]) -> Finding:
        own, cases = self._by_node[node], [column for column in columns if column is not None]
        column = int(np.nanargmin(own)) if None in columns else min(cases, key=own.__getitem__)
        series, total = self._table[column], int((~np.isnan(own)).sum())
        rows = [row for row in self._pairs.rows[node] if row in series.readings]
        worst = f"{-math.expm1(own[column]):.1%}"
        detail = f"slow with each of its {count(len(rows), 'partner')}: "
        if None in columns and total > 1:
            detail += f"{-math.expm1(self._pooled[node]):.1%} below other pairs over {total} cases"
            detail += f", and {worst} in the worst"
        else:
            detail += f"{worst} below other pairs"
            detail += f", and stands out in {len(cases)} of {total} cases" * (total > 1)
        if len(series.readings) - len(rows) == 1:
            detail += "; only one other pair shows what is usual, and it may share a switch"
        finding = self._slow(self._pairs.nodes[node], series, rows, own[column], detail)
        return replace(finding, partners=self._pairs.partners(node, rows))

    def _judge_pairs(self, tests: list[_Test], explained: Marks) -> None:
        found: dict[int, tuple[bool, int | None]] = {}
        for test in tests:
            logs = np.where(explained, np.nan, test.logs)
            if np.count_nonzero(~np.isnan(logs)) < _LEAST_PAIRS:
                continue
            low = low_among(logs, test.alpha * _PAIR_SHARE, test.floor, limits.WIDE_NODE_SPREAD)
            best = self._pairing.best(np.where(low, np.nan, test.logs))
            for row in np.flatnonzero(low).tolist():
                halfway = (logs[row] + np.nanmedian(logs)) / 2
                sound = bool((best[self._pairing.ends[row]] > halfway).all())
                found.setdefault(row, (sound, test.column))
        paths = [row for row, (sound, _) in found.items() if sound]
        if is_layout(len(paths), len(explained)):
            what = f"{len(paths):,} slow pairs of {len(explained):,}"
            why = "each of their nodes is fast with another partner, as when pairs cross switches"
            self._notes.add(what, why, *(self._pairs.peers.members[row][0].name for row in paths))
            found = {row: each for row, each in found.items() if not each[0]}
        findings = {row: self._slow_pair(row, column) for row, (_, column) in found.items()}
        self.findings += self._pairs.of_pairs(findings, {row: found[row][0] for row in found})

    def _slow_pair(self, row: int, column: int | None) -> Finding:
        series = self._table[int(np.nanargmin(self._logs[row])) if column is None else column]
        log, name = series.logs[row], self._pairs.peers.members[row][0].name
        return self._slow(name, series, [row], log, f"{-math.expm1(log):.1%} below other pairs")

    def _slow(
        self, name: str, series: FigureColumn, rows: list[int], log: float, detail: str
    ) -> Finding:
        own = [series.readings[row] for row in rows]
        if warnings := disturbances(warning for each in own for warning in each.warnings):
            detail += f"; its results are marked {', '.join(warnings)}"
        link, usual = links(own), Counter(e.link for e in series.readings.values())
        usual.subtract(each.link for each in own)
        others = usual.most_common(1)[0][0]
        unlike = link and others and link != others
        return replace(
            self._pairs.finding(Kind.SLOW, name, own[0], detail),
            gap=math.expm1(log),
            value=series.median * math.exp(log),
            peers_value=series.median,
            unit="calls/s",
            warnings=warnings,
            differences=(Contrast(name="link", value=link, peers=str(others)),) if unlike else (),
        )


def _medians(logs: Floats) -> Floats:
    """Of each column. NaN for one with no figure."""
    known = ~np.isnan(logs).all(axis=0)
    medians = np.full(logs.shape[1], np.nan)
    medians[known] = np.nanmedian(logs[:, known], axis=0) if known.any() else np.nan
    return medians
