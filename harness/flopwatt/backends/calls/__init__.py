"""A user's own callable as a call to time. No runtime is imported that the user has not loaded."""

from flopwatt.backends.calls.changes import ArgumentWatch
from flopwatt.backends.calls.outputs import arrays_in
from flopwatt.backends.calls.prepare import finished_reset, prepared_call
from flopwatt.backends.calls.sites import CallDevice, call_device

__all__ = [
    "ArgumentWatch",
    "CallDevice",
    "arrays_in",
    "call_device",
    "finished_reset",
    "prepared_call",
]
