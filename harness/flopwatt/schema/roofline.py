"""How close a result comes to its device's compute and memory limits (its roofs)."""

from msgspec import Struct

RATED, MEASURED = "rated", "measured"
COMPUTE, MEMORY, LAUNCH = "compute", "memory", "launch"


class Roof(Struct, frozen=True, kw_only=True):
    """The most that a device does in a second: FLOPs, or bytes to and from its memory."""

    per_s: float
    # `rated` or `measured`.
    basis: str
    # The catalogue's entry, the card whose driver gave it, or the case that reached this rate.
    source: str
    # The names of that case's warnings that the machine was disturbed.
    disturbances: tuple[str, ...] = ()


class DeviceRoof(Struct, frozen=True, kw_only=True):
    """The best rate that a run measured on one device, in one precision or from its memory."""

    device: str
    device_name: str | None = None
    # In a sweep of threads, the CPU has roofs for each count.
    threads: int | None = None
    # `compute` or `memory`.
    kind: str
    # Null for memory.
    precision: str | None = None
    per_s: float
    # What reached it.
    case: str
    backend: str
    # The names of that result's warnings that the machine was disturbed.
    disturbances: tuple[str, ...] = ()
    rated: Roof | None = None
    # `per_s` as a fraction of the rated peak.
    share: float | None = None


class Roofline(Struct, frozen=True, kw_only=True):
    """What limits a result's sustained throughput, and how near to that limit it came."""

    # `compute`, `memory` or `launch`.
    bound: str
    # The fraction reached of the lower roof, and whether that roof is rated or measured.
    share: float
    basis: str
    flops_per_byte: float
    # The precision that the work ran in, which selects the compute roof.
    precision: str
    # Null for work with no FLOPs, and for a decode step where none is known.
    compute: Roof | None = None
    memory: Roof
    # The data is warm and fits the cache, so the result may exceed the memory roof.
    in_cache: bool = False
    # The measured roof is this result's own rate.
    sets_roof: bool = False
