"""How many copies of its data a case must rotate through to find the caches cold."""

from collections.abc import Iterable

from flopwatt.backends.base import Device
from flopwatt.core.plan.records import Case
from flopwatt.schema.errors import unknown

CACHES = ("warm", "cold")
# Each copy is a prepared call, and is made and run once before the timing.
MAX_COPIES = 4096
# Caches do not evict strictly the oldest line, so one cache's worth of other data is too little.
_OVERFLOW = 2
# Assumed where the runtime gives no cache size. These kinds of device are known to have less.
_ASSUMED_BYTES = 512 * 2**20
_ASSUMED_KINDS = ("cuda", "tensorrt", "rocm", "migraphx", "mps", "xpu", "gpu", "tpu")


class NotCold(Exception):
    """No rotation is sure to empty the cache. The message says why."""


def parse_caches(names: Iterable[str]) -> tuple[str, ...]:
    """Canonical names, each once."""
    found = []
    for name in names:
        found.append(name.strip().lower())
        if found[-1] not in CACHES:
            raise unknown("cache", name, CACHES)
    return tuple(dict.fromkeys(found))


def copies_needed(case: Case, device: Device, cpu_cache_bytes: int | None) -> int:
    """Outputs are not counted, since a runtime may write every copy's into the same block."""
    cache = _cache_bytes(device, cpu_cache_bytes)
    copies = 1 + -(-_OVERFLOW * cache // max(case.source_bytes, 1))
    if copies > MAX_COPIES:
        raise NotCold(
            f"too small to run cold: overflowing {cache / 2**20:,.1f} MiB of cache takes "
            f"{copies:,} copies of its data, and the limit is {MAX_COPIES:,}"
        )
    return copies


def _cache_bytes(device: Device, cpu_cache_bytes: int | None) -> int:
    own = device.cache_bytes
    if not own and device.kind == "cpu":
        own = cpu_cache_bytes
    elif not own and device.kind in _ASSUMED_KINDS:
        own = _ASSUMED_BYTES
    if not own:
        raise NotCold(f"cannot run cold: the size of the cache of {device.slot} is unknown")
    # A device that shares the host's memory may share its cache too.
    return own if device.memory_bytes else max(own, cpu_cache_bytes or 0)
