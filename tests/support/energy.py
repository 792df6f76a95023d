"""The energy of a single window of samples."""

from flopwatt.core.power.aggregate import WindowPower, energy_of, mean_watts
from flopwatt.sensors.poller import SourceSamples


def window_energy(source, samples, start_s, end_s, calls, idle_watts):
    watts = mean_watts(source, SourceSamples(samples=tuple(samples)), start_s, end_s)
    return energy_of(source, [WindowPower(end_s - start_s, calls, watts)], idle_watts)
