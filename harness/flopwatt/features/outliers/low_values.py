"""Finds values that are too low for their peers, at a known rate of false alarms.

Cards of one node share their cooling, so they are not independent. Each card is therefore tested
against its own node, and each node against the other nodes: neither test assumes a correlation.
"""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Marks = NDArray[np.bool_]
Labels = NDArray[np.intp]

# The share of `alpha` for the test within nodes. Single cards fail more often than whole nodes.
_WITHIN_SHARE = 0.7
# Steps after the first get this share of the limit, since removing several values gives many more
# chances of a false alarm.
_LATER_STEPS = 0.05
# With fewer nodes than this, the spread between healthy nodes is assumed and not measured.
_LEAST_NODES = 5
_LEAST_CONTRASTS = 3
_LEAST_SPREAD = 1e-6


def too_low(values: Floats, nodes: Labels, alpha: float, floor: float, assumed: float) -> Marks:
    """Marks the low outliers among logarithms. A healthy set has one with probability `alpha`.

    No gap under `floor` counts. `assumed` is the spread between nodes, where they are few.
    """
    values = values - np.median(values)
    if values.min() > -floor:
        return np.zeros(len(values), dtype=bool)
    nodes = np.unique(nodes, return_inverse=True)[1]
    count = int(nodes.max()) + 1
    share = 1.0 if count == 1 else _WITHIN_SHARE if len(values) - count >= _LEAST_CONTRASTS else 0.0
    apart = _apart(values, nodes, alpha * share)
    # The card nearest to the median is never set aside, so no node is left empty.
    sizes = np.bincount(nodes[~apart])
    means = np.bincount(nodes[~apart], values[~apart]) / sizes
    residuals = (values - means[nodes])[~apart]
    within = float(residuals @ residuals) / max(1, len(residuals) - count)
    low = apart & (values - means[nodes] <= -floor)
    if count > 1:
        gaps = _low_nodes(means, within / sizes, alpha * (1 - share), assumed)[nodes]
        # Do not report a healthy card just because its node is low.
        low |= (gaps <= -floor) & (values - means[nodes] <= -gaps / 2)
        if count < _LEAST_NODES:
            # With few nodes, the low one may hold half of the cards and so set the median.
            values = np.where(gaps < 0, values - means[nodes] + gaps, values)
    return low & (values <= -floor)


def _low_nodes(means: Floats, noise: Floats, alpha: float, assumed: float) -> Floats:
    """Each low node's gap to the others, and 0 for the rest. `noise` is what its cards add."""
    from scipy.special import ndtri  # late: it costs a quarter of a second

    count = len(means)
    limit = -float(ndtri(alpha / count))
    if count >= _LEAST_NODES:
        apart = _apart(means, np.zeros(count, dtype=np.intp), alpha)
        gaps = means - means[~apart].mean()
        # A node with fewer cards than the others has a less certain mean.
        variance = means[~apart].var() + np.maximum(0, noise - noise[~apart].mean())
        return np.where(apart & (gaps < -limit * np.sqrt(variance)), gaps, 0.0)
    gaps = np.zeros(count)
    for node in range(count):
        others = np.delete(means, node)
        between = max(assumed**2, float(others.var(ddof=1)) if count > 2 else 0.0)
        rest = (between + float(np.delete(noise, node).mean())) / (count - 1)
        gap = means[node] - np.median(others)
        if gap < -limit * math.sqrt(between + noise[node] + rest):
            gaps[node] = gap
    return gaps


def _apart(values: Floats, blocks: Labels, alpha: float) -> Marks:
    """The values that stand apart from their block, on either side."""
    apart = np.zeros(len(values), dtype=bool)
    distance = np.abs(values - np.median(values))
    left = np.lexsort((-distance, blocks))
    # Stop before half are removed: outliers must be a minority.
    while alpha and (found := _farthest(values[left], blocks[left], alpha)).any():
        if apart.any() and 2 * (apart.sum() + found.sum()) > len(values):
            break
        apart[left[found]] = True
        left = left[~found]
    return apart


def _farthest(values: Floats, blocks: Labels, alpha: float) -> Marks:
    """The generalised extreme Studentized deviate test, with one spread for all blocks.

    The values come block by block, those farthest from the median first. Each is set against the
    mean of those after it. The spread comes from the smaller contrasts alone, so that outliers
    do not hide each other, and it is as efficient as a standard deviation.
    """
    from scipy.special import stdtr

    index = np.arange(len(values))
    ends = np.searchsorted(blocks, blocks, side="right")
    tested = index[ends - index > 1]
    found = np.zeros(len(values), dtype=bool)
    if len(tested) < _LEAST_CONTRASTS:
        return found
    sums = np.concatenate(([0.0], np.cumsum(values)))
    after = ends[tested] - tested - 1
    means = (sums[ends[tested]] - sums[tested + 1]) / after
    squares = (values[tested] - means) ** 2 * after / (after + 1)
    order = np.argsort(-squares, kind="stable")
    steps = np.arange(len(tested) // 2)
    degrees = len(tested) - 1 - steps
    smaller = np.cumsum(squares[order][::-1])[::-1][steps + 1]
    t = np.sqrt(squares[order][steps] / np.maximum(smaller / degrees, _LEAST_SPREAD**2))
    candidates = len(tested) + len(np.unique(blocks[tested]))
    limits = alpha / candidates * np.where(steps, _LATER_STEPS, 1)
    significant = np.flatnonzero(stdtr(degrees, -t) < limits)
    if len(significant):
        # Also mark the values of the same block that lie farther out.
        last = np.full(int(blocks.max()) + 1, -1)
        chosen = tested[order[: significant[-1] + 1]]
        np.maximum.at(last, blocks[chosen], chosen)
        found = index <= last[blocks]
    return found
