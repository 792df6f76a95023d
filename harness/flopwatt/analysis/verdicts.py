"""The records of a comparison between BASE and NEW, as `diff` and `ab` return them."""

from enum import StrEnum

from msgspec import Struct

from flopwatt.schema.metric import Metric as Metric


class Verdict(StrEnum):
    """Worst first."""

    BROKEN = "broken"
    MISSING = "missing"
    INCOMPARABLE = "incomparable"
    SLOWER = "slower"
    INCONCLUSIVE = "inconclusive"
    FASTER = "faster"
    NEW = "new"
    SAME = "same"


class Change(Struct, frozen=True, kw_only=True):
    """One case on one target."""

    case: str
    backend: str
    device: str
    options: dict[str, str] = {}
    verdict: Verdict
    # Above 1 is worse, whatever the metric. The interval holds for the whole suite at once.
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    kind: str = "bench"
    # Each side's figure, in SI units: seconds, calls a second, joules a call or bytes.
    base: float | None = None
    new: float | None = None
    # As a fraction: 0.05.
    threshold: float
    # Whether this row fails the gate.
    fails: bool = False
    # Whether the sides gave different answers, which only `ab` can see. A note says how.
    outputs_differ: bool = False
    # The names of each side's warnings about the machine, such as `other-load` and `noisy`.
    base_warnings: tuple[str, ...] = ()
    new_warnings: tuple[str, ...] = ()
    # About how many rounds a side, or pairs, would decide an inconclusive row.
    rounds_needed: int | None = None
    # Why there is no ratio, and whatever else a reader must know of this row.
    notes: tuple[str, ...] = ()


class Difference(Struct, frozen=True, kw_only=True):
    """A fact of the machine, software or settings on which the sides differ."""

    name: str
    base: str | None
    new: str | None


class Comparison(Struct, frozen=True, kw_only=True):
    # `fail` if a row fails; else `inconclusive` if one is, or its outputs differ; else `pass`.
    verdict: str
    metric: Metric
    # Whether the samples are pairs of processes, as in `ab`, or else rounds.
    paired: bool = False
    # Whether NEW has no `ok` result, which fails the gate.
    nothing_measured: bool = False
    # What each side is, in words.
    base: str
    new: str
    differences: tuple[Difference, ...] = ()
    # Worst first.
    rows: tuple[Change, ...]
    notes: tuple[str, ...] = ()
