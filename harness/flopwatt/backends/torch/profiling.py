"""What the device did, from PyTorch's profiler."""

import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch.autograd import profiler_legacy

from flopwatt.backends.base import NoProfile, Profile
from flopwatt.backends.errors import first_line
from flopwatt.backends.spans import Span, profile_of
from flopwatt.backends.torch.place import TorchDevice

# A trace also has the host's API calls, and annotations and waits that span real work.
_WORK = frozenset({"kernel", "gpu_memcpy", "gpu_memset"})
# The profiler drops events that lie outside its window, by a clock that is not quite the device's.
_MARGIN_S = 0.002


def operators_run(call: Callable[[], object]) -> Counter[str]:
    """How often one call, compiled or not, went to each of the dispatcher's operators."""
    # The newer profiler may attach to a card, and this comes before the timing.
    seen: Any = profiler_legacy.profile()  # type: ignore[no-untyped-call]
    with seen:
        call()
    return Counter(event.name for event in seen.function_events)


def spans_in(trace: Mapping[str, Any]) -> list[Span]:
    """The kernels, copies and fills of a Chrome trace, whose times are in microseconds."""
    return [
        Span(event["name"], float(event["ts"]) * 1e3, float(event["dur"]) * 1e3)
        for event in trace.get("traceEvents", ())
        if event.get("ph") == "X" and event.get("cat") in _WORK
    ]


def record(place: TorchDevice, run: Callable[[], Any], calls: int) -> Mapping[str, Any]:
    """The Chrome trace of that many calls. Unlike the events' API, it is alike in all releases."""
    activity = getattr(torch.profiler.ProfilerActivity, place.native.type.upper())
    if activity not in torch.profiler.supported_activities():  # type: ignore[no-untyped-call]
        raise NoProfile("this build of PyTorch has no profiler for the device")
    place.api.synchronize()
    try:
        with torch.profiler.profile(activities=[activity]) as profiler:
            time.sleep(_MARGIN_S)
            for _ in range(calls):
                run()
            place.api.synchronize()
            time.sleep(_MARGIN_S)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "trace.json")
            profiler.export_chrome_trace(str(file))
            trace: Mapping[str, Any] = json.loads(file.read_text("utf-8", "replace"), strict=False)
    except (RuntimeError, OSError, ValueError) as error:
        raise NoProfile(f"the profiler failed: {first_line(error)}") from error
    return trace


def profile(place: TorchDevice, run: Callable[[], Any], calls: int) -> Profile:
    # A process's first session can lose events while the profiler attaches.
    with suppress(NoProfile):
        return profile_of(spans_in(record(place, run, calls)), calls)
    return profile_of(spans_in(record(place, run, calls)), calls)
