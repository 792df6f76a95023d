"""Tells a faulty node from its partners, given one figure for each pair of nodes.

A pair is as slow as its slower node. So a node is at least as fast as its best pair, and only a
node whose best pair is slow can be at fault.
"""

import math
from typing import NamedTuple

import numpy as np

from flopwatt.features.outliers.low_values import Floats, Labels, Marks, too_low
from flopwatt.features.outliers.records import LEAST_PEERS

# A single pair cannot show which of its nodes is at fault.
LEAST_PARTNERS = 2
# The assumed spread counts as this many pairs, since a few nodes may be alike by luck.
_ASSUMED_PAIRS = 3
_LAYOUT_SHARE = 0.05


class Blame(NamedTuple):
    """Marks by node."""

    # Slow with every partner.
    suspects: Marks
    # Those of them whose partners do not account for it.
    named: Marks


class Pairing:
    """Who met whom: `ends` has a row for each pair, with two of `count` nodes."""

    def __init__(self, ends: Labels, count: int) -> None:
        self.ends, self.count = ends, count

    def partners(self, pairs: Marks) -> Labels:
        """How many of those pairs each node is in."""
        return np.bincount(self.ends[pairs].ravel(), minlength=self.count)

    def touching(self, nodes: Marks) -> Marks:
        return np.asarray(nodes[self.ends].any(axis=1))

    def best(self, logs: Floats) -> Floats:
        best = np.full(self.count, np.nan)
        np.fmax.at(best, self.ends.ravel(), logs.repeat(2))
        return best

    def failing(self, failed: Marks, passed: Marks) -> Marks:
        """The nodes that fail with every partner, and whose partners do not account for it."""
        works = self.partners(passed) > 0
        witnesses = self.partners(failed & self.touching(works))
        return ~works & _enough(witnesses, self.partners(failed))

    def slow(self, logs: Floats, alpha: float, floor: float, assumed: float) -> Blame:
        """`logs` is NaN for a pair with no figure. The rest is as for `too_low`."""
        best, known = self.best(logs), ~np.isnan(logs)
        suspects = low_among(best, alpha, floor, assumed)
        others = known & ~self.touching(suspects)
        if not (suspects.any() and others.any()):
            return Blame(suspects, np.zeros(self.count, dtype=bool))
        # A few bad paths must not hide a slow node.
        paths = low_among(np.where(others, logs, np.nan), alpha, floor, assumed)
        if not is_layout(int(paths.sum()), len(logs)):
            others &= ~paths
        usual = float(np.median(logs[others]))
        # A partner counts against a node only if it is clearly faster with another.
        ends = best[self.ends]
        halfway = (ends.min(axis=1) + usual) / 2
        clear = known & ~suspects[self.ends].all(axis=1) & (ends.max(axis=1) > halfway)
        witnesses = self.partners(clear)
        named = suspects & _enough(witnesses, self.partners(known)) & (best <= usual - floor)
        gaps, partners = best[named] - usual, witnesses[named]
        as_slow = np.searchsorted(np.sort(logs[others]), best[named] + floor) / others.sum()
        # Where other pairs are as slow, as across switches, a node may have drawn only such pairs.
        chance = as_slow**partners
        if others.sum() >= LEAST_PEERS:
            chance = np.maximum(
                chance, self._by_noise(gaps, partners, logs - usual, others, assumed)
            )
        named[named] = chance < alpha / np.count_nonzero(~np.isnan(best))
        return Blame(suspects, named)

    def _by_noise(
        self, gaps: Floats, partners: Labels, logs: Floats, others: Marks, assumed: float
    ) -> Floats:
        """The chance that noise puts all of a healthy node's pairs as low as its gap."""
        from scipy.special import stdtr  # late: it costs a quarter of a second

        values = logs[others]
        # From the slower half alone, since pairs within a switch may be far faster.
        squares = 2 * np.sum(np.minimum(values, 0) ** 2) + _ASSUMED_PAIRS * assumed**2
        spread = math.sqrt(squares / (len(values) + _ASSUMED_PAIRS))
        # Where healthy nodes differ, a node's pairs repeat each other and are less evidence.
        independent = partners / (1 + (partners - 1) * self._share_of_nodes(logs, others))
        return np.asarray(stdtr(len(values) - 1, gaps / spread) ** independent)

    def _share_of_nodes(self, logs: Floats, pairs: Marks) -> float:
        """The share of the pairs' variance that is their nodes', from pairs with one in common."""
        values, counts = logs[pairs] - logs[pairs].mean(), self.partners(pairs)
        sums = np.bincount(self.ends[pairs].ravel(), values.repeat(2))
        products = float(counts @ (counts - 1))
        if not (scale := products * float(values.var())):
            return 1.0
        correlation = float(sums @ sums - 2 * values @ values) / scale
        # One standard error more, since too small a share gives false alarms.
        return min(max(2 * (correlation + math.sqrt(2 / products)), 0.0), 1.0)


def low_among(values: Floats, alpha: float, floor: float, assumed: float) -> Marks:
    """`too_low` for values that stand each for itself, of which some may be NaN."""
    known = ~np.isnan(values)
    low = np.zeros(len(values), dtype=bool)
    if (count := int(known.sum())) > 1:
        low[known] = too_low(values[known], np.arange(count), alpha, floor, assumed)
    return low


def is_layout(slow_pairs: int, pairs: int) -> bool:
    """Whether so many slow pairs show how the network is laid out, rather than faults."""
    return slow_pairs > max(1, _LAYOUT_SHARE * pairs)


def _enough(witnesses: Labels, partners: Labels) -> Marks:
    """One partner that does well with others is enough where two more are at fault themselves."""
    return (witnesses >= LEAST_PARTNERS) | ((witnesses > 0) & (partners > LEAST_PARTNERS))
