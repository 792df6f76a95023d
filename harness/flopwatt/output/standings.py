"""Verdicts and intervals in words, shared so that every view says the same."""

import math

from flopwatt.analysis.ranking import Rank
from flopwatt.output.units import significant

# Beyond this, one figure for both sides would hide where an interval lies.
_LOPSIDED = 0.15


def times(ratio: float) -> str:
    """A gap that is sure must not read as 1.00×."""
    if 0 < (distance := abs(ratio - 1)) <= 0.005:
        return f"{ratio:.{min(math.ceil(-math.log10(distance)), 6)}f}×"
    return f"{significant(ratio)}×"


def margin(fraction: float) -> str:
    """It multiplies and divides, so from 100% on a ± would reach below nothing."""
    return f"×/÷{significant(1 + fraction)}" if fraction >= 1 else f"±{max(fraction, 0.01):.0%}"


def interval(median: float, low: float | None, high: float | None) -> str:
    """The farther bound as ±%, or each bound where they are far from even."""
    if low is None or high is None or median <= 0:
        return ""
    down, up = 1 - low / median, high / median - 1
    if abs(up - down) <= _LOPSIDED:
        return margin(max(down, up))
    return f"-{100 * down:.0f}/+{up:.0%}"


def gap(ratio: float) -> str:
    """`ratio` is above 1 where the result is worse."""
    return f"{times(ratio)} slower" if ratio >= 1 else f"{times(1 / ratio)} faster"


def verdict(rank: Rank, ratio: float, half_width: float | None) -> str:
    """Empty for a result that is not ranked."""
    if rank in (Rank.SLOWER, Rank.FASTER):
        return gap(ratio)
    if rank == Rank.TIED and half_width is not None:
        return f"tied ({margin(half_width)})"
    return "" if rank == Rank.UNRANKED else rank.value
