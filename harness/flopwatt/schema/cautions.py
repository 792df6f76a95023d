"""The warnings that a result can carry: a name, then what it means and what to do."""

from enum import StrEnum


class Caution(StrEnum):
    UNSETTLED = "unsettled: times were still falling when warm-up ended, so they may read slow"
    LAUNCH_BOUND = (
        "launch-bound: the device is busy for under half of the latency, and the rest is the "
        "host's; compare device time, batch the work or try a graph mode"
    )
    ABOVE_PEAK = (
        "above-peak: faster than the device's rated peak; check the case's FLOPs and bytes, the "
        "precision that it ran in, the device's clocks and its entry in the catalogue"
    )
    SHARED_DEVICE = "shared-device: another process was using the device; stop it and run again"
    NOISY = (
        "noisy: the slowest round took over 1.5 times the fastest; stop other work or add rounds"
    )
    POWER_CAPPED = (
        "power-capped: the power limit held the clock down, as is usual under a full load; "
        "compare only with devices at the same limit"
    )
    THERMAL = "thermal: heat held the clock down; check the cooling and run again"
    ON_BATTERY = "on-battery: a machine on battery may lower its clocks; plug it in for full speed"
    OTHER_LOAD = (
        "other-load: other processes were using the CPU, which slows the host and adds to its "
        "power; stop them and run again"
    )
    SHARED_SOURCE = (
        "shared-source: the watts are those of several loaded devices together, so there are no "
        "joules a call; soak this one alone with --device"
    )
    UNREPEATED = (
        "unrepeated: outputs that had been identical changed under load, by no more than rounding "
        "could; if other devices repeat theirs, test this one's memory"
    )
    UNSTEADY = (
        "unsteady: the device's speed changed by over 20% between loads near the highest rate, so "
        "that rate may not hold; stop other work, check the cooling, or give a longer --duration"
    )
    SPINNING = (
        "spinning: to start requests on time the harness kept a core busy for over 5% of the "
        "time, and the power reading includes that; take it as an upper bound"
    )
    SHARED_SENSOR = (
        "shared-sensor: the power reading covers other slices or dies of the card too; "
        "keep them idle, or measure the whole card"
    )
