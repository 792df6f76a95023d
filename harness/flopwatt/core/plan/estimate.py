"""Rough durations for --dry-run, the time left and skipping slow cases. None is ever reported."""

from flopwatt.backends.built_in import traits_of
from flopwatt.core.measure.device_time import PROFILE_S
from flopwatt.core.measure.pacing import FEWEST_PACED, PACED_S, PACED_SHARE
from flopwatt.core.measure.sustain import BURST_S, RAMP_S, REST_S, WINDOW_S
from flopwatt.core.measure.timing import (
    ACCELERATOR_SAMPLE_S,
    BLOCK_S,
    CPU_SAMPLE_S,
    MIN_CALLS,
    SLICE_S,
    turns_seconds,
)
from flopwatt.core.plan.records import Item
from flopwatt.schema.result import Work

_WARM_UP_S = 0.25
# The ramp and the window of the sustained rate, which are at least three calls.
_SUSTAIN_S, _SUSTAIN_CALLS = RAMP_S + WINDOW_S, 3
# The burst and the profile, each after a rest.
_BURSTS_S, _BURST_CALLS = BURST_S + PROFILE_S + 2 * REST_S, 4
# A longer call is not timed with rests, since too few would fit.
_LONGEST_PACED_S = PACED_S * PACED_SHARE / FEWEST_PACED

# What a server core or a modest accelerator sustains on a mix of workloads.
_CORE_FLOPS = 30e9
_CORE_BYTES_PER_S = 5e9
# A language model is linear layers, which even PyTorch emulates in vectors: 9 GFLOP/s with AVX2.
_LINEAR_SLOWDOWN = 4.0
_ACCELERATOR_FLOPS = 10e12
_MATRIX_UNIT_FLOPS = 50e12
_ACCELERATOR_BYTES_PER_S = 300e9
# An integrated GPU or an NPU has about this share of a card's speed.
_INTEGRATED_SHARE = 0.2
# Only data-centre cards do much better in fp64.
_ACCELERATOR_RATES = {"fp32": _ACCELERATOR_FLOPS, "fp64": 0.5e12}
# The bus bandwidth of ranks on PCIe, and on a CPU's loopback.
_LINK_BYTES_PER_S, _CPU_LINK_BYTES_PER_S = 20e9, 1e9
# Drawing normal values is far slower than copying them.
_DATA_BYTES_PER_CORE_S = 250e6

# The number of weights stands in for a network's depth. Beyond this, layers only get wider.
_MAX_COMPILED_WEIGHTS = 25e6
# `mode=compile` generates and builds code, for one op or for a model.
_CODEGEN_S, _MODEL_CODEGEN_S = 5.0, 40.0
# To set up one more copy for cold caches, besides copying its data.
_REPLICA_S = 0.001


def call_seconds(item: Item, threads: int) -> float:
    """About how long one call takes."""
    work = item.case.work
    if work.bus_bytes:
        on_cpu = item.target.device.kind == "cpu"
        return work.bus_bytes / (_CPU_LINK_BYTES_PER_S if on_cpu else _LINK_BYTES_PER_S)
    return _seconds(work, item, threads) / work.ranks


def setup_seconds(item: Item, threads: int) -> float:
    """About how long a round computes before its first call."""
    return _seconds(Work(flops=item.demand.setup_flops), item, threads) if item.demand else 0.0


def _seconds(work: Work, item: Item, threads: int) -> float:
    precision, device = item.case.precision, item.target.device
    if device.kind == "cpu":
        flops, bandwidth = _CORE_FLOPS * threads, _CORE_BYTES_PER_S * threads
        if item.widened:
            slowdown = traits_of(item.target.backend).emulation_slowdown
            flops /= min(slowdown, _LINEAR_SLOWDOWN) if item.demand else slowdown
        elif precision == "fp64":
            flops /= 2
    else:
        share = 1.0 if device.memory_bytes else _INTEGRATED_SHARE
        flops = share * _ACCELERATOR_RATES.get(precision, _MATRIX_UNIT_FLOPS)
        bandwidth = share * _ACCELERATOR_BYTES_PER_S
    return max((work.flops or 0) / flops, (work.bytes or 0) / bandwidth)


def item_seconds(item: Item, threads: int, metered_s: float = 0.0, takers: int = 1) -> float:
    """About how long one round of `item` takes, without starting its worker.

    `metered_s` is the ramp and the window that the power sensors need. `takers` is how many items
    take turns, this one included.
    """
    if item.skip is not None:
        return 0.0
    work = item.case.work
    on_cpu = item.target.device.kind == "cpu"
    call = call_seconds(item, threads)
    data = (work.bytes or 0) / (_DATA_BYTES_PER_CORE_S * threads)
    if work.bus_bytes is not None:
        # Its data is a repeated pattern, which is written once and checked twice.
        data = 3 * item.case.memory_bytes / _CORE_BYTES_PER_S
    traits = traits_of(item.target.backend)
    fixed, per_million = traits.compile_s
    prepare = fixed + per_million * min(work.parameters or 0, _MAX_COMPILED_WEIGHTS) / 1e6
    if item.options.get("mode") == "compile":
        prepare += _MODEL_CODEGEN_S if item.case.is_model else _CODEGEN_S
    replicas = (item.copies - 1) * (_REPLICA_S + (work.bytes or 0) / _CORE_BYTES_PER_S + call)
    sampling = max(CPU_SAMPLE_S if on_cpu else ACCELERATOR_SAMPLE_S, MIN_CALLS * call)
    warm_up, sustain = _WARM_UP_S, _SUSTAIN_S
    if takers > 1:
        sampling = max(turns_seconds(takers) / takers, MIN_CALLS * call)
        warm_up, sustain = _WARM_UP_S * SLICE_S / BLOCK_S, sampling
    seconds = data + prepare + call + replicas + max(warm_up, call) + sampling
    seconds += setup_seconds(item, threads)
    if item.paced and call < _LONGEST_PACED_S:
        seconds += PACED_S
    if metered_s or not on_cpu or (traits.pipelined and item.copies == 1):
        seconds += max(sustain, metered_s, _SUSTAIN_CALLS * call)
    return seconds if on_cpu else seconds + _BURSTS_S + _BURST_CALLS * call
