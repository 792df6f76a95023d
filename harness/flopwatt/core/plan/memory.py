"""Whether a case fits in the memory of the host and of a device, and whether it can be checked."""

from collections.abc import Sequence

from flopwatt.backends.base import Device
from flopwatt.core.plan.records import Case, Demand, Item
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Machine

# The host holds a case's values and, at worst, a float64 copy of them for the reference. That is
# also room for the copy that a runtime packs or widens.
_HOST_COPIES = {"fp32": 3, "tf32": 3, "fp64": 3}
_HOST_COPIES_16_BIT = 5
# An interpreter with a runtime loaded.
_WORKER_BYTES = 256 * 2**20
# Room on a device for the runtime's context, its workspaces and repacked weights.
_DEVICE_HEADROOM = 1.5
# What a core sustains in float64, on convolutions and narrow products.
_REFERENCE_CORE_FLOPS = 10e9
# A reference is computed once a run, and must end well inside a worker's time-out.
_REFERENCE_LIMIT_S = 120


def check_fits(cases: Sequence[Case], host_memory_bytes: int | None) -> None:
    """Raise `UserError` if no case fits the host, where every target's data is generated."""
    if cases and all(not c.own_demand and _on_host(c, host_memory_bytes) for c in cases):
        smallest = min(cases, key=_host_bytes)
        raise nothing_fits(smallest, _on_host(smallest, host_memory_bytes))


def too_large(
    case: Case, device: Device, host_memory_bytes: int | None, copies: int = 1, ranks: int = 1
) -> str | None:
    """Why that many copies of the case do not fit, if they do not. `ranks` share the host."""
    on_host = _host_bytes(case, copies) * ranks
    if device.ranks_share_process:
        on_host -= (ranks - 1) * _WORKER_BYTES
    on_device = case.memory_bytes * copies * _DEVICE_HEADROOM
    return _shortage(on_host, host_memory_bytes, "the host") or _shortage(
        on_device, device.memory_bytes, device.slot
    )


def unmet(demand: Demand, device: Device, host_memory_bytes: int | None) -> str | None:
    """Why an item with that demand does not fit, if it does not."""
    converting = _shortage(demand.converting_bytes + _WORKER_BYTES, host_memory_bytes, "the host")
    return (
        _shortage(demand.device_bytes, device.memory_bytes, device.slot)
        or _shortage(demand.host_bytes + _WORKER_BYTES, host_memory_bytes, "the host")
        or (converting and f"converting it {converting}")
    )


def bytes_together(items: Sequence[Item], idle_workers: int = 0) -> int:
    """About how much of the host's memory these take at once, each in a worker of its own."""
    held = sum(
        i.demand.host_bytes + _WORKER_BYTES if i.demand else _host_bytes(i.case, i.copies)
        for i in items
    )
    return held + idle_workers * _WORKER_BYTES


def cannot_check(case: Case, machine: Machine) -> str | None:
    """Why the host cannot compute the case's reference, if it cannot."""
    if shortage := _shortage(case.reference_bytes, machine.memory_bytes, "the host"):
        return f"checking it in float64 {shortage}"
    seconds = case.reference_flops / (_REFERENCE_CORE_FLOPS * (machine.usable_cores or 1))
    if seconds > _REFERENCE_LIMIT_S:
        return (
            f"checking it in float64 would take the host about {seconds:,.0f} s, "
            f"and the limit is {_REFERENCE_LIMIT_S} s"
        )
    return None


def nothing_fits(smallest: Case, reason: str | None) -> UserError:
    return UserError(
        f"No case fits in memory: the smallest, {smallest.id}, {reason}.",
        "Choose smaller sizes with -p, or use a machine with more memory.",
    )


def _host_bytes(case: Case, copies: int = 1) -> int:
    first = _HOST_COPIES.get(case.precision, _HOST_COPIES_16_BIT)
    # A further copy needs no reference, but may be packed or widened like the first.
    return case.memory_bytes * (first + (copies - 1) * (first - 1)) + _WORKER_BYTES


def _on_host(case: Case, available: int | None) -> str | None:
    return _shortage(_host_bytes(case), available, "the host")


def _shortage(needed: float, available: int | None, holder: str) -> str | None:
    if available is None or needed <= available:
        return None
    return f"needs about {_gib(needed)} of memory, and {holder} has {_gib(available)}"


def _gib(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"
