"""Which of the recorded throttle reasons came with a soak's drop."""

from typing import NamedTuple

from flopwatt.features.soak.curve import Curve
from flopwatt.schema.power import Throttle

# A sensor is polled, and its driver may report a limit late: events this close came together.
LAG_S = 1.5
# A limit that acts in pulses is not seen in every stretch.
_SEEN_SHARE = 0.25
# Of the time since the drop began. A reason that lasts less does not explain a lasting drop.
_LASTING_SHARE = 0.1
_LEAST_STEP = 0.01
_CLOCK_FALL = 0.02
_FURTHER_FALL = 0.05


class Drop(NamedTuple):
    burst: float
    settled: float
    began_s: float
    settled_from_s: float


def cause_of(curve: Curve, drop: Drop) -> tuple[str | None, str | None]:
    """The reasons in the order that they came, and what they leave unexplained."""
    spells = _lasting(curve, drop.began_s)
    causes = [name for name, spell in spells.items() if _came_with(curve, drop, name, *spell)]
    if not causes:
        return None, _what_was_seen(curve, drop, list(spells))
    cause = ", ".join(causes)
    # A limit that acted at once says nothing of a second fall, long after.
    if max(spells[name][0] for name in causes) <= LAG_S < curve.end_s / 10:
        early = curve.rate(LAG_S, curve.end_s / 5)
        if (further := 1 - drop.settled / early if early else 0.0) >= _FURTHER_FALL:
            return (
                cause,
                f"it later fell another {further:.0%}, with no other reason recorded",
            )
    return cause, None


def limited_at(curve: Curve, time_s: float) -> bool:
    """Whether a lasting power or thermal limit set in at about that time."""
    return any(
        name in tuple(Throttle) and abs(start_s - time_s) <= LAG_S
        for name, (start_s, _) in _lasting(curve, time_s).items()
    )


def clock_fall(curve: Curve, until_s: float, from_s: float) -> tuple[float, float] | None:
    """The mean clock before one time and after another, if it fell."""
    before = curve.mean(curve.trace.clock_hz, 0.0, until_s)
    after = curve.mean(curve.trace.clock_hz, from_s, curve.end_s)
    return (before, after) if before and after and after < before * (1 - _CLOCK_FALL) else None


def _lasting(curve: Curve, since_s: float) -> dict[str, tuple[float, float]]:
    """Each reason's main spell, earliest first, unless it was brief."""
    seen = [text.split(", ") if text else [] for text in curve.trace.throttle]
    spells = {}
    for name in sorted({name for names in seen for name in names}):
        best, spell, score, start_s = 0.0, (0.0, 0.0), 0.0, 0.0
        for point, names in enumerate(seen):
            if score <= 0:
                score, start_s = 0.0, curve.edges[point]
            score += ((name in names) - _SEEN_SHARE) * curve.span(point)
            if score > best:
                best, spell = score, (start_s, curve.edges[point + 1])
        lasted_s = spell[1] - max(spell[0], since_s)
        if lasted_s >= _LASTING_SHARE * (curve.end_s - since_s) or spell[1] == curve.end_s:
            spells[name] = spell
    return dict(sorted(spells.items(), key=lambda item: item[1]))


def _came_with(curve: Curve, drop: Drop, name: str, start_s: float, end_s: float) -> bool:
    if start_s <= LAG_S:
        # A setting, such as application clocks, is there from the first stretch.
        return drop.began_s <= start_s + LAG_S and (start_s > 0 or name in tuple(Throttle))
    before = curve.rate(start_s / 2, start_s)
    after = curve.rate(start_s, min(end_s, max(2 * start_s, start_s + curve.end_s / 10)))
    step = max(_LEAST_STEP * before, (drop.burst - drop.settled) / 20)
    return before - max(after, drop.settled) >= step


def _what_was_seen(curve: Curve, drop: Drop, others: list[str]) -> str:
    seen = ["no throttle reason was recorded with the drop"]
    if others:
        seen.append(f"{', '.join(others)} was recorded, but began at another time")
    if clocks := clock_fall(curve, drop.began_s, drop.settled_from_s):
        seen.append(f"the clock fell from {clocks[0] / 1e6:,.0f} to {clocks[1] / 1e6:,.0f} MHz")
    return "; ".join(seen)
