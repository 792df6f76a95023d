"""A suite's `out_of_cache`: which size of an entry's sweep measures a device's main memory."""

from collections.abc import Sequence

from flopwatt.analysis.grouping import grouped
from flopwatt.backends.base import Device
from flopwatt.core.plan.memory import too_large
from flopwatt.core.plan.records import Admitted, Case
from flopwatt.schema.run import Machine

# Writes may go past the cache, so what a copy reads must alone fill the cache twice.
_OVERFLOW = 4
# A card moves less than this so fast that starting and ending the call lowers the rate. It is
# also what the roofline asks of a device whose cache is unknown.
_LEAST_BYTES = 2**30


def one_size_each(admitted: Sequence[Admitted], machine: Machine) -> list[Admitted]:
    """`admitted`, with one case of each such entry for each target and precision."""

    def sweep(each: Admitted) -> tuple[str | None, str, str]:
        case, target, use = each
        return use.place, target.name, case.precision

    sweeps = grouped((each for each in admitted if each[2].out_of_cache), sweep)
    chosen = {
        key: _size([case for case, _, _ in found], found[0][1].device, machine)
        for key, found in sweeps.items()
    }
    return [each for each in admitted if not each[2].out_of_cache or each[0] is chosen[sweep(each)]]


def _size(cases: Sequence[Case], device: Device, machine: Machine) -> Case:
    """The smallest that overflows the cache, or else the largest that there is room for."""
    on_cpu = device.kind == "cpu"
    cache = device.cache_bytes or (machine.cache_bytes if on_cpu else None) or 0
    wanted = max(_OVERFLOW * cache, 0 if on_cpu and cache else _LEAST_BYTES)
    # The user did not choose the size, so half of the host is left to the rest of the system.
    room = machine.memory_bytes and machine.memory_bytes // 2
    ordered = sorted(cases, key=lambda case: case.work.bytes or 0)
    fitting = [case for case in ordered if not too_large(case, device, room)] or ordered[:1]
    return next((case for case in fitting if (case.work.bytes or 0) >= wanted), fitting[-1])
