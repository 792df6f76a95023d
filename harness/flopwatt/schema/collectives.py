"""What a run's collectives show, as part of its summary."""

from enum import StrEnum

from msgspec import Struct


class HalfBasis(StrEnum):
    """What `half_bytes` is, against the size that really reaches half of the peak."""

    INTERPOLATED = "interpolated"
    # The smallest size already reaches it.
    AT_MOST = "at most"
    # Interpolated, but for a peak that is itself a lower bound.
    AT_LEAST = "at least"


class Gap(StrEnum):
    """Why a figure of a sweep is null, or only a bound."""

    NONE_OK = "no size is ok"
    ONE_RANK = "one rank"
    NO_LINK = "no link"
    ONE_SIZE = "one size"
    NO_RATE = "no throughput"
    NO_SMALL = "no small size"
    RISING = "still rising"
    HALF_AT_SMALLEST = "half at the smallest size"


class SlowRank(Struct, frozen=True, kw_only=True):
    rank: int
    node: str | None = None
    device: str
    # Its latency over that of the next slowest rank: the median over `sizes`.
    ratio: float
    # At how many sizes it was slow.
    sizes: int = 1


class SweepAnswer(Struct, frozen=True, kw_only=True):
    """One collective on one target, over all its sizes."""

    workload: str
    precision: str
    ranks: int
    nodes: int = 1
    target: str
    options: dict[str, str] = {}
    library: str | None = None
    link: str | None = None
    # Its target is one of the pairs of a `PairMatrix`.
    in_matrix: bool = False
    # In bytes, the smallest first: the sizes that are ok, and those that failed.
    sizes: tuple[int, ...] = ()
    failed_sizes: tuple[int, ...] = ()
    # The small-message latency, and its size.
    latency_s: float | None = None
    latency_bytes: int | None = None
    peak_bus_bytes_per_s: float | None = None
    peak_bytes: int | None = None
    peak_is_lower_bound: bool = False
    # The size that reaches half of the peak, and the measured ones that it was interpolated from.
    half_bytes: float | None = None
    half_basis: HalfBasis | None = None
    half_between: tuple[int, int] | None = None
    gaps: tuple[Gap, ...] = ()
    slow_ranks: tuple[SlowRank, ...] = ()
    # Those of any of its results.
    caveats: tuple[str, ...] = ()


class Pair(Struct, frozen=True, kw_only=True):
    devices: tuple[str, str]
    status: str
    link: str | None = None
    latency_s: float | None = None
    bus_bytes_per_s: float | None = None
    # By the matrix's figure, against the median of the other pairs on its kind of link. Above 1 is
    # slower. Null where there is no such pair.
    ratio: float | None = None
    slow: bool = False


class SlowDevice(Struct, frozen=True, kw_only=True):
    device: str
    # The median over its partners, against the pairs without it.
    ratio: float
    # The kinds of link that only its own pairs have.
    own_links: tuple[str, ...] = ()


class PairMatrix(Struct, frozen=True, kw_only=True):
    """One case of `send_recv` on the pairs of a node's devices."""

    case: str
    precision: str
    backend: str
    options: dict[str, str] = {}
    bytes: int
    # Small messages are judged by their latency, and others by their bus bandwidth.
    by_latency: bool
    devices: tuple[str, ...]
    pairs: tuple[Pair, ...]
    slowest: Pair | None = None
    # Those that are slow with every partner, and those that failed with every partner.
    slow_devices: tuple[SlowDevice, ...] = ()
    failed_devices: tuple[str, ...] = ()
    # Whether every pair has an interval, which one round does not give.
    sure: bool = False
    caveats: tuple[str, ...] = ()
