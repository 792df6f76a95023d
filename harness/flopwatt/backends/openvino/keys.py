"""Which of a device's properties can be set, and which of those are the user's."""

from typing import Any

# Parts of the names of properties that would make a result's label untrue.
_RESERVED = {
    "DEVICE_ID": "choose the device with --device",
    "NPUW": "it can move work to another device",
    "INFERENCE_NUM_THREADS": "choose the thread count with --threads",
    "PRECISION": "choose the precision with --precision",
    "QUANTIZATION": "for int4 cases, choose with --option openvino.activations=float|int8",
    "BATCH": "it would change the work of a call",
    "PERF_COUNT": "it slows the timed calls, and device time is profiled apart from them",
}


def reserved(key: str) -> str | None:
    """Why the user may not set `key`, if so."""
    return next((reason for part, reason in _RESERVED.items() if part in key), None)


def settable(core: Any, name: str) -> list[str]:
    supported = core.get_property(name, "SUPPORTED_PROPERTIES")
    return sorted(key for key, access in supported.items() if access == "RW")


def offered(core: Any, name: str) -> list[str]:
    return [key for key in settable(core, name) if not reserved(key)]
