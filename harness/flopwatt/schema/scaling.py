"""How a training step on several ranks compares with the same step on one device."""

from msgspec import Struct


class ScalingRatio(Struct, frozen=True, kw_only=True):
    """With its 95% interval, which one round cannot give."""

    ratio: float
    low: float | None = None
    high: float | None = None


class ScalingStep(Struct, frozen=True, kw_only=True):
    """One count of ranks."""

    ranks: int
    nodes: int = 1
    case: str
    target: str
    # The target of the one-device result.
    baseline: str | None = None
    # Items a second over those of one device, and that divided by `ranks`.
    speedup: ScalingRatio | None = None
    efficiency: ScalingRatio | None = None
    # Why they are null, and every other figure with them.
    reason: str | None = None
    # Joules an item over those of one device, and what the sensors cover.
    energy_per_item: ScalingRatio | None = None
    energy_scope: str | None = None
    # Its inverse, where each rank has a sensor of its own.
    energy_efficiency: ScalingRatio | None = None
    energy_reason: str | None = None
    # Those of either result.
    caveats: tuple[str, ...] = ()


class Scaling(Struct, frozen=True, kw_only=True):
    """One training case on one backend and kind of device."""

    # The id of the case on one device.
    case: str
    label: str | None = None
    backend: str
    kind: str
    options: dict[str, str] = {}
    # On a CPU: those of each rank.
    threads: int | None = None
    # The fewest ranks first.
    steps: tuple[ScalingStep, ...]


def one_device_case(case: str, ranks: int) -> str:
    """A training case's id without its `ranks`, which is always the last parameter."""
    start, found, precision = case.rpartition(f",ranks={ranks})")
    return f"{start}){precision}" if found and ranks > 1 else case
