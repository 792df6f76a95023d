"""The runtime's profile: which nodes ran, and what the device did for them."""

import json
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from flopwatt.backends.base import NoProfile, Profile
from flopwatt.backends.onnxruntime.binding import Operands
from flopwatt.backends.onnxruntime.session import Session
from flopwatt.backends.spans import HALF_TICK_NS, Span, check_rounding, profile_of

Event = Mapping[str, Any]

# The first call tunes kernels, and the second plans memory.
WARM_CALLS = 2
NO_KERNELS = (
    "ONNX Runtime's profile has no device kernels here; "
    "they need a build with GPU profiling (--enable_cuda_profiling) and leave to use it"
)


def record(timed: Session, operands: Sequence[Operands], calls: int) -> list[Event]:
    """Profile a second session on each of `operands` in turn, since profiling slows one."""
    with TemporaryDirectory(prefix="flopwatt-") as folder:
        twin = Session(timed.model, timed.setup, profile_in=Path(folder))
        try:
            for run in islice(cycle([each.runner(twin) for each in operands[:calls]]), calls):
                run()
        finally:
            events = end_profile(twin)
    return events


def end_profile(session: Session) -> list[Event]:
    """The events so far. From here on the session is as fast as one that was never profiled."""
    events: list[Event] = json.loads(Path(session.native.end_profiling()).read_bytes())
    return events


def nodes_in(events: Sequence[Event]) -> list[Event]:
    return [event["args"] for event in events if "provider" in event.get("args", ())]


def device_time(events: Sequence[Event], calls: int) -> Profile:
    """From the last `calls` calls, which follow at least one other."""
    # By position, since kernels are filed with their node but timed by another clock.
    ends = [i for i, e in enumerate(events) if (e["cat"], e["name"]) == ("Session", "model_run")]
    if len(ends) <= calls:
        raise NoProfile(f"the profiler lost events: it has {len(ends)} calls, not {calls + 1}")
    spans = [
        Span(event["name"], event["ts"] * 1000, event["dur"] * 1000 + HALF_TICK_NS)
        for event in events[ends[-calls - 1] :]
        if event["cat"] == "Kernel"
    ]
    if not spans:
        raise NoProfile(NO_KERNELS)
    profile = profile_of(spans, calls)
    check_rounding(profile.seconds, len(spans) / calls, "ONNX Runtime")
    return profile
