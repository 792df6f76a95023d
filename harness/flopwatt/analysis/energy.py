"""Which power sources cover a device, and the warnings that their readings give."""

from collections.abc import Collection, Sequence

from flopwatt.analysis.trace import HostSample, trace_of
from flopwatt.analysis.watts import Sample, watts_over, window_needed
from flopwatt.schema.accelerator import unique_uuids
from flopwatt.schema.cautions import Caution
from flopwatt.schema.power import HARDWARE_SLOWDOWN, POWER_BRAKE, Scope, Source, Throttle

__all__ = [
    "HostSample",
    "Sample",
    "cautions_of",
    "sources_for",
    "throttle_cautions",
    "trace_of",
    "watts_over",
    "window_needed",
]

# A card briefly hits its limit as a load starts, so only throttling for longer than this share
# counts.
_THROTTLED_SHARE = 0.1
_THROTTLES = {Throttle.POWER: Caution.POWER_CAPPED, Throttle.THERMAL: Caution.THERMAL}
# The bus of a GPU or NPU that is built into an Intel CPU.
_BUILT_IN = "0000:00:"


def sources_for(
    device_kind: str, uuid: str | None, pci: str | None, sources: Sequence[Source]
) -> tuple[Source | None, list[Source]]:
    """The power source nearest to a device, and the host's and system's to show beside it."""
    unique = unique_uuids((each, source.pci) for source in sources for each in source.uuids)

    def is_own(source: Source) -> bool:
        if uuid in unique and uuid in source.uuids:
            return True
        if pci and source.pci:
            return pci.lower() == source.pci.lower()
        return device_kind in source.kinds

    devices = [source for source in sources if source.scope == Scope.DEVICE]
    packages = [source for source in sources if source.scope == Scope.PACKAGE]
    systems = [source for source in sources if source.scope == Scope.SYSTEM]
    # The user's own meter comes first, and a battery's coarse gauge last.
    systems.sort(key=lambda source: (source.sensor != "meter", source.on_battery))
    nearest = [source for source in devices if is_own(source)]
    if device_kind == "cpu":
        nearest += filter(is_own, packages)
    built_in = device_kind in ("cpu", "npu") or (pci or "").startswith(_BUILT_IN)
    # Whether RAPL's platform zone includes a card in a slot is up to the board's maker.
    around = [source for source in systems if built_in or source.sensor != "rapl"]
    own = next(iter(nearest + around), None)
    hosts = [source for source in devices if "cpu" in source.kinds] + packages
    return own, [source for source in hosts + systems if source is not own]


def cautions_of(
    source: Source, samples: Sequence[Sample], start_s: float, end_s: float
) -> list[Caution]:
    seen = [reading.throttle for time_s, reading in samples if start_s <= time_s <= end_s]
    cautions = throttle_cautions(seen)
    if source.on_battery:
        cautions.append(Caution.ON_BATTERY)
    if source.shared:
        cautions.append(Caution.SHARED_SENSOR)
    return cautions


def throttle_cautions(seen: Sequence[Collection[str]]) -> list[Caution]:
    """The warnings for the throttle reasons of successive readings."""
    counts = {
        caution: sum(throttle in reasons for reasons in seen)
        for throttle, caution in _THROTTLES.items()
    }
    counts[Caution.POWER_BRAKE] = sum(
        POWER_BRAKE in reasons or (HARDWARE_SLOWDOWN in reasons and Throttle.THERMAL not in reasons)
        for reasons in seen
    )
    return [caution for caution, count in counts.items() if count > _THROTTLED_SHARE * len(seen)]
