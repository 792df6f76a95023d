"""Which of the recorded throttle reasons came with a soak's drop."""

from typing import NamedTuple

from flopwatt.features.soak.trace import RateCurve
from flopwatt.schema.power import Throttle

# Events this close count as simultaneous, since polling and the driver both report a limit late.
LAG_S = 1.5
# A limit that acts in pulses is not seen in every stretch.
_SEEN_SHARE = 0.25
# To explain a drop, a reason must last for this share of the time since the drop began.
_LASTING_SHARE = 0.1
_LEAST_STEP = 0.01
_CLOCK_FALL = 0.02
_FURTHER_FALL = 0.05


class Drop(NamedTuple):
    burst: float
    settled: float
    began_s: float
    settled_from_s: float


def cause_of(curve: RateCurve, drop: Drop) -> tuple[str | None, str | None]:
    """The throttle reasons in order of appearance, and a note on what they do not explain."""
    periods = _lasting(curve, drop.began_s)
    causes = [name for name, period in periods.items() if _came_with(curve, drop, name, *period)]
    if not causes:
        return None, _what_was_seen(curve, drop, list(periods))
    cause = ", ".join(causes)
    # A limit that acted at the start does not explain a second fall much later.
    if max(periods[name][0] for name in causes) <= LAG_S < curve.end_s / 10:
        early = curve.rate(LAG_S, curve.end_s / 5)
        if (further := 1 - drop.settled / early if early else 0.0) >= _FURTHER_FALL:
            return (
                cause,
                f"it later fell another {further:.0%}, with no other reason recorded",
            )
    return cause, None


def limited_at(curve: RateCurve, time_s: float) -> bool:
    """Whether a lasting power or thermal limit set in at about that time."""
    return any(
        name in tuple(Throttle) and abs(start_s - time_s) <= LAG_S
        for name, (start_s, _) in _lasting(curve, time_s).items()
    )


def clock_fall(curve: RateCurve, until_s: float, from_s: float) -> tuple[float, float] | None:
    """The mean clock before one time and after another, if it fell."""
    before = curve.mean(curve.trace.clock_hz, 0.0, until_s)
    after = curve.mean(curve.trace.clock_hz, from_s, curve.end_s)
    return (before, after) if before and after and after < before * (1 - _CLOCK_FALL) else None


def _lasting(curve: RateCurve, since_s: float) -> dict[str, tuple[float, float]]:
    """The start and end of each reason's main period, earliest first. Brief ones are left out."""
    seen = [text.split(", ") if text else [] for text in curve.trace.throttle]
    periods = {}
    for name in sorted({name for names in seen for name in names}):
        best, period, score, start_s = 0.0, (0.0, 0.0), 0.0, 0.0
        for point, names in enumerate(seen):
            if score <= 0:
                score, start_s = 0.0, curve.edges[point]
            score += ((name in names) - _SEEN_SHARE) * curve.span(point)
            if score > best:
                best, period = score, (start_s, curve.edges[point + 1])
        lasted_s = period[1] - max(period[0], since_s)
        if lasted_s >= _LASTING_SHARE * (curve.end_s - since_s) or period[1] == curve.end_s:
            periods[name] = period
    return dict(sorted(periods.items(), key=lambda item: item[1]))


def _came_with(curve: RateCurve, drop: Drop, name: str, start_s: float, end_s: float) -> bool:
    if start_s <= LAG_S:
        # A setting, such as application clocks, is reported from the start, and is no cause.
        return drop.began_s <= start_s + LAG_S and (start_s > 0 or name in tuple(Throttle))
    before = curve.rate(start_s / 2, start_s)
    after = curve.rate(start_s, min(end_s, max(2 * start_s, start_s + curve.end_s / 10)))
    step = max(_LEAST_STEP * before, (drop.burst - drop.settled) / 20)
    return before - max(after, drop.settled) >= step


def _what_was_seen(curve: RateCurve, drop: Drop, others: list[str]) -> str:
    seen = ["no throttle reason was recorded with the drop"]
    if others:
        seen.append(f"{', '.join(others)} was recorded, but began at another time")
    if clocks := clock_fall(curve, drop.began_s, drop.settled_from_s):
        seen.append(f"the clock fell from {clocks[0] / 1e6:,.0f} to {clocks[1] / 1e6:,.0f} MHz")
    return "; ".join(seen)
