"""From a profiler's record of what the device did to the time that it was busy."""

from collections.abc import Sequence
from typing import NamedTuple

from flopwatt.backends.base import NoProfile, Profile

MAX_KERNELS = 32
# C++ templates make names of thousands of characters.
_NAME_LIMIT = 120
# A time rounded down to whole microseconds was on average this much longer.
HALF_TICK_NS = 500
_MAX_ROUNDING = 0.05


class Span(NamedTuple):
    """A kernel, copy or fill on the device."""

    name: str
    start_ns: float
    duration_ns: float


def profile_of(spans: Sequence[Span], calls: int) -> Profile:
    """The busy time of one of `calls` equal calls: overlaps count once, and gaps not at all."""
    if not spans:
        raise NoProfile("the profiler recorded nothing on the device; it may not be permitted here")
    if len(spans) % calls:
        raise NoProfile(f"the profiler lost events: it has {len(spans)} for {calls} equal calls")
    ordered = sorted(spans, key=lambda span: span.start_ns)
    busy = reached = 0.0
    for span in ordered:
        # From the first start, since a float cannot hold nanoseconds since 1970.
        start = span.start_ns - ordered[0].start_ns
        end = start + span.duration_ns
        busy += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    if busy <= 0:
        raise NoProfile("the profiler's events have no duration")
    names = tuple(dict.fromkeys(span.name[:_NAME_LIMIT] for span in ordered))
    return Profile(seconds=busy / calls / 1e9, method="profiler", kernels=names[:MAX_KERNELS])


def check_rounding(seconds: float, times: float, runtime: str) -> None:
    """`seconds` is a sum of that many whole-microsecond `times`, each with `HALF_TICK_NS` added."""
    if times * HALF_TICK_NS > _MAX_ROUNDING * seconds * 1e9:
        raise NoProfile(f"{runtime}'s profile counts whole microseconds: too coarse for this")
