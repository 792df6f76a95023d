"""One round of one case: warm up, time, keep the device full, and verify again."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from flopwatt.analysis.stats import percentile
from flopwatt.backends.base import Prepared
from flopwatt.core.measure.cold import rotating
from flopwatt.core.measure.device_time import NO_PROFILER
from flopwatt.core.measure.memory import HostPeak
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.requests import paced_seconds
from flopwatt.core.measure.sustain import (
    RAMP_S,
    WINDOW_S,
    Lengths,
    Window,
    burst,
    queued,
    ramp,
    sustain,
    sustain_for,
)
from flopwatt.core.measure.timing import (
    ACCELERATOR_SAMPLE_S,
    CPU_SAMPLE_S,
    MIN_CALLS,
    Samples,
    Timer,
    call_once,
    sample,
    warm_up,
)
from flopwatt.core.measure.verified import VerifiedCall
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Energy, Memory, Round, Status

KEPT_SAMPLES = 256
# Long enough to see whether a pipeline beats calls in a row.
TRIAL_S = 0.06

BLOCKING, QUEUED, PIPELINED = "blocking calls", "queued calls", "asynchronous requests"
WITH_RESET = "the figure would include the benchmark's reset"

# Called as timing starts. What it returns is called as timing ends, and gives the warnings.
Lookout = Callable[[], Callable[[], Sequence[str]]]


@dataclass(frozen=True)
class TimedCall:
    # In rotation with its copies.
    call: Prepared
    samples: Samples
    settled: bool


class _Failed(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def measure(
    verified: VerifiedCall,
    peak: HostPeak,
    lengths: Lengths | None = None,
    lookout: Lookout = lambda: tuple,
    paced: bool = False,
    cpu_sample_s: float = CPU_SAMPLE_S,
) -> Outcome:
    """Time the call, in rotation with its copies. Only an outcome that is `ok` has a round.

    `lengths` is given where a power sensor is being read. `paced` also times calls with rests
    between them, which a model of a queue needs.
    """
    if verified.outcome.status != Status.OK:
        return verified.outcome
    call, clock = rotating(verified.calls), verified.timer.clock
    look_back = lookout()
    peak.restart()
    settled = warm_up(call, clock)
    seconds = cpu_sample_s if verified.proof.on_cpu else ACCELERATOR_SAMPLE_S
    timed = TimedCall(call, sample(call, seconds, MIN_CALLS, clock), settled)
    return complete_round(verified, timed, peak, lengths, paced, look_back)


def complete_round(
    verified: VerifiedCall,
    timed: TimedCall,
    peak: HostPeak,
    lengths: Lengths | None,
    paced: bool,
    look_back: Callable[[], Sequence[str]] = tuple,
) -> Outcome:
    """All that follows the latency samples, however they were taken."""
    calls, proof, timer, call = verified.calls, verified.proof, verified.timer, timed.call
    measured = replace(
        round_of(timed.samples),
        started=verified.started,
        prepare_s=verified.prepare_s,
        first_call_s=verified.first_call_s,
        # A cold run's copies of the data would count as the case's memory.
        memory=_memory(call, peak) if len(calls) == 1 else None,
    )
    if call.reset is None:
        try:
            measured, window = _with_throughput(measured, timed, proof, timer, lengths)
        except _Failed as failure:
            return failure.outcome
    else:
        energy, window = Energy(reason=WITH_RESET), None
        measured = replace(measured, calls_per_s=None, throughput_method=None, energy=energy)
    warnings = (*(() if timed.settled else (Caution.UNSETTLED,)), *look_back())
    if paced:
        paced_s = paced_seconds(lambda: call_once(call), measured.median_s, timer)
        measured = replace(measured, paced_s=paced_s)
    if not proof.on_cpu:
        measured = replace(measured, device_time_reason=WITH_RESET if call.reset else NO_PROFILER)
    if (last := verified.check_again()).status != Status.OK:
        return last
    return replace(last, round=measured, window=window, warnings=(*last.warnings, *warnings))


def _memory(call: Prepared, peak: HostPeak) -> Memory:
    host_bytes = peak.read()
    device_bytes = None if call.device_bytes is None else call.device_bytes()
    return Memory(host_bytes=host_bytes, device_bytes=device_bytes)


def _with_throughput(
    measured: Round, timed: TimedCall, proof: Proof, timer: Timer, lengths: Lengths | None
) -> tuple[Round, Window | None]:
    call = timed.call
    full, rate = fullest(call, 1 / measured.median_s, timer)
    if proof.on_cpu and full is call and lengths is None:
        return measured, None  # the latency samples kept the CPU full
    # A CPU has been under load since the warm-up.
    ramp_s = 0 if proof.on_cpu else RAMP_S
    if lengths is None:
        # On a CPU it stands in for the latency samples, and need be no longer.
        window_s = min(WINDOW_S, timed.samples.elapsed_s) if proof.on_cpu else WINDOW_S
        window = sustain(full, rate, timer, ramp_s, window_s)
    else:
        least = Lengths(max(ramp_s, lengths.ramp_s), lengths.window_s)
        window = sustain_for(full, rate, timer, least)
    rate = window.calls_per_s
    peak_rate = None if proof.on_cpu else burst(full, rate, timer).calls_per_s
    method = method_of(call, full)
    if full is not call and (seen := proof.check(full, call_once(full))).status != Status.OK:
        raise _Failed(replace(seen, reason=f"with asynchronous requests, {seen.reason}"))
    measured = replace(
        measured, calls_per_s=rate, burst_calls_per_s=peak_rate, throughput_method=method
    )
    return measured, window


def fullest(call: Prepared, rate: float, timer: Timer) -> tuple[Prepared, float]:
    """The faster of the call and its pipeline, with its rate. A pipeline slows a tiny call."""
    if call.pipeline is None:
        return call, rate
    pipeline = call.pipeline()
    queued(pipeline, 1, timer.clock)
    reached = ramp(pipeline, rate, TRIAL_S, timer.clock)
    return (pipeline, reached) if reached > rate else (call, rate)


def method_of(call: Prepared, full: Prepared) -> str:
    """How the device is kept full by `full`, which `fullest` chose for `call`."""
    return PIPELINED if full is not call else BLOCKING if call.wait is None else QUEUED


def round_of(samples: Samples) -> Round:
    """The statistics of all the samples, and an evenly spaced few of them."""
    seconds = [nanoseconds / 1e9 for nanoseconds in samples.nanoseconds]
    count, kept = len(seconds), min(len(seconds), KEPT_SAMPLES)
    ordered = sorted(seconds)
    return Round(
        count=count,
        median_s=statistics.median(ordered),
        p90_s=percentile(ordered, 90),
        p99_s=percentile(ordered, 99),
        calls_per_s=count / samples.elapsed_s,
        throughput_method=BLOCKING,
        samples_s=tuple(seconds[index * count // kept] for index in range(kept)),
    )
