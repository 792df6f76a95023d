"""The warnings that a result can carry, each written as "name: what happened; what to do".

A warning is identified by its name alone. The sentence may differ between releases, so pass
stored warnings through `reworded` before comparing them with these.
"""

from collections.abc import Iterable
from enum import StrEnum


class Caution(StrEnum):
    UNSETTLED = (
        "unsettled: calls were still getting faster when warm-up ended, so the times may be too "
        "high"
    )
    CHANGED_ARGUMENT = (
        "changed-argument: the call changes data that it reads, so later calls were timed on "
        "other data than the first; restore it with Timed(..., reset=...), or work on a copy"
    )
    LAUNCH_BOUND = (
        "launch-bound: the device is busy for less than half of the latency, and the rest is "
        "spent on the host; compare device times, use a larger batch or try a graph mode"
    )
    ABOVE_PEAK = (
        "above-peak: the result is faster than the device's rated peak; check the case's FLOPs "
        "and bytes, the precision that it ran in, the device's clocks and its catalogue entry"
    )
    SHARED_DEVICE = "shared-device: another process was using the device; stop it and run again"
    NOISY = (
        "noisy: the slowest round took over 1.5 times as long as the fastest; stop other work or "
        "add rounds"
    )
    RETRIED = (
        "retried: a worker was killed, so its round was measured again; find out what killed it, "
        "since that may have disturbed other rounds"
    )
    POWER_CAPPED = (
        "power-capped: the power limit lowered the clock speed, which is normal under full load; "
        "compare only with devices that have the same limit"
    )
    THERMAL = "thermal: the device got hot and lowered its clock; check the cooling and run again"
    POWER_BRAKE = (
        "power-brake: the hardware cut the clock to protect its power supply; check the supply "
        "and the card's power cables"
    )
    ON_BATTERY = "on-battery: a machine on battery may lower its clocks; plug it in for full speed"
    OTHER_LOAD = (
        "other-load: other processes were using the CPU, which slows the host and raises its "
        "power draw; stop them and run again"
    )
    SHARED_SOURCE = (
        "shared-source: one power reading covers several devices under load, so joules per call "
        "are unknown; soak this device alone with --device"
    )
    UNREPEATED = (
        "unrepeated: outputs that used to be identical changed under load, though only by as much "
        "as rounding could; if other devices give identical outputs, test this one's memory"
    )
    UNSTEADY = (
        "unsteady: the device's speed changed by over 20% between tests near the highest rate, so "
        "it may not sustain that rate; stop other work, check the cooling, or give a longer "
        "--duration"
    )
    SPINNING = (
        "spinning: to start requests on time, flopwatt kept a core busy for over 5% of the time; "
        "the power reading includes that, so treat it as an upper bound"
    )
    UNPINNED = (
        "unpinned: the instances could not be kept to cores of their own, so they may have taken "
        "each other's; on Linux, unset OMP_PROC_BIND, GOMP_CPU_AFFINITY and KMP_AFFINITY"
    )
    UNLIKE_NODES = (
        "unlike-nodes: some ranks had other hardware or software than rank 0, which the run "
        "describes, and the slowest set the pace; give the job nodes of one kind"
    )
    SHARED_SENSOR = (
        "shared-sensor: the power reading also covers other slices or dies of the card; "
        "keep them idle, or measure the whole card"
    )


def name_of(warning: str) -> str:
    return warning.partition(":")[0]


_BY_NAME = {name_of(caution): caution for caution in Caution}


# These say that the machine was disturbed, so that a figure may not be the device's own.
DISTURBANCES = (
    Caution.OTHER_LOAD,
    Caution.NOISY,
    Caution.SHARED_DEVICE,
    Caution.THERMAL,
    Caution.POWER_BRAKE,
    Caution.ON_BATTERY,
    Caution.UNSETTLED,
    Caution.UNSTEADY,
)
# A backend's warning, in its own words, that its runtime was built far below the device.
SLOW_BUILD = "slow-build"
# For where only its name is left.
_IN_GENERAL = {
    SLOW_BUILD: (
        "slow-build: the runtime was built without instructions that the device has, so it may be "
        "far slower than it could be; `flopwatt show` gives the remedy"
    )
}


def disturbances(warnings: Iterable[str]) -> tuple[str, ...]:
    """The names of those among `warnings` that must stand beside any figure of their result."""
    names = set(map(name_of, warnings))
    return tuple(name for name in (*map(name_of, DISTURBANCES), SLOW_BUILD) if name in names)


def reworded(warnings: Iterable[str]) -> tuple[str, ...]:
    """Each warning once, in this release's words. One with an unknown name is kept as it is."""
    worded = (_BY_NAME.get(name_of(each), _IN_GENERAL.get(each, each)) for each in warnings)
    return tuple(dict.fromkeys(worded))
