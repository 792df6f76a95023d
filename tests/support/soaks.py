"""Soak traces and results for tests, made by the real builder and analysis."""

import random

from flopwatt.features.soak.fade import fade_of
from flopwatt.features.soak.trace import Stretch, TraceBuilder
from flopwatt.schema.result import Energy, Ran, Throughput, Work
from flopwatt.schema.soak import Soak
from support.records import bare

FLOPS = 2**28


def stretches(rate, duration_s=600.0, *, noise=0.0, seed=0, readings=None, longest_s=1.0):
    """`rate` gives calls a second at a time, and `readings` a stretch's other fields.

    Stretches grow from 25 ms to `longest_s`. `noise` is the relative spread of each.
    """
    rng, now_s = random.Random(seed), 0.0
    while now_s < duration_s:
        length_s = min(max(0.025, now_s / 8), longest_s)
        middle_s = now_s + length_s / 2
        speed = rate(middle_s) * rng.lognormvariate(0, noise)
        calls = max(1, round(speed * length_s))
        now_s += calls / speed
        yield Stretch(now_s, calls / speed, calls, **(readings(middle_s) if readings else {}))


def built(found):
    builder = TraceBuilder()
    for stretch in found:
        builder.add(stretch)
    return builder.trace()


def trace_of(rate, duration_s=600.0, **options):
    return built(stretches(rate, duration_s, **options))


def fading(rate=1000.0, drop=0.0, at_s=200.0, cause="thermal", watts=700.0, **options):
    """A card's trace, whose rate falls by `drop` at `at_s`, with `cause` recorded from then."""

    def readings(time_s):
        hot = drop > 0 and time_s >= at_s
        return {
            "watts": watts,
            "clock_hz": 1.98e9 * (1 - drop * hot),
            "temperature_c": 88.0 if hot else 65.0,
            "throttle": (cause,) if hot and cause else (),
        }

    return trace_of(lambda t: rate * (1 - drop * (t >= at_s)), readings=readings, **options)


def soaked(trace=None, *, backend="torch", status="ok", max_drop=None, planned_s=None, **fields):
    """A soak's result. One that is not ok keeps only its trace."""
    trace = fading() if trace is None else trace
    duration_s = trace.time_s[-1] if trace.time_s else 0.0
    fade = fade_of(trace) if status == "ok" else None
    soak = Soak(
        planned_s=planned_s or duration_s,
        duration_s=duration_s,
        checks=20,
        max_drop=max_drop,
        fade=fade,
        trace=trace,
    )
    made = {"kind": "soak", "device": "cuda:0", "work": Work(flops=FLOPS), "soak": soak}
    if fade:
        made |= {"ran": Ran(), "relative_error": 2.9e-7, "energy": Energy(reason="no power sensor")}
    if fade and (rate := fade.settled_calls_per_s):
        made["throughput"] = Throughput(
            calls_per_s=rate, items_per_s=rate, flops_per_s=rate * FLOPS
        )
        if watts := fade.settled_watts:
            made["energy"] = Energy(
                watts=watts,
                joules_per_call=watts / rate,
                flops_per_joule=FLOPS * rate / watts,
                sensor="nvml",
                scope="device",
            )
    return bare(backend, status, **{**made, **fields})
