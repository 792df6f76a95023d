"""Places each result of a run under its device's roofs, rated or measured in that run."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.payoff import has_int4_weights
from flopwatt.schema.accelerator import card_of, is_host
from flopwatt.schema.cautions import Caution, disturbances, reworded
from flopwatt.schema.precision import is_quantised
from flopwatt.schema.result import DECODE, Identity, Result
from flopwatt.schema.roofline import (
    COMPUTE,
    LAUNCH,
    MEASURED,
    MEMORY,
    RATED,
    DeviceRoof,
    Roof,
    Roofline,
)
from flopwatt.schema.run import Machine, Run

OFF_DEVICE = "a transfer crosses the host's link, not the device's memory"
COLLECTIVE = "a collective is limited by the links, not by a device's roofs"
SEVERAL_DEVICES = "the work of several ranks has no place under one device's roofs"
NO_RATE = "no sustained throughput was measured"
NO_COUNT = "the case's FLOPs or bytes are not known"
NO_PRECISION = "the precision that it was emulated in is not known"
NO_BANDWIDTH = "no bandwidth is known: no `copy` or `triad` overflowed the cache"
ONLY_ITSELF = "only the case itself measures its roof"

# A bandwidth roof needs one of these workloads. Others may raise it, but may be far below it.
_STREAMS = frozenset({"copy", "triad"})
# Data must be this many times the cache's size to measure memory. A little over is still partly
# cached.
_OVERFLOW = 2
# Used where the runtime gives no cache size. It is larger than any device's cache.
_ASSUMED_CACHE_BYTES = 512 * 2**20
# A case below either of these is limited by memory or call overhead, so it sets no compute roof.
_DENSE_FLOPS = 1e8
_DENSE_FLOPS_PER_BYTE = 32
# A 2:4 kernel skips half of the FLOPs that are counted, so it may reach twice the dense peak.
_SPARSE_GAIN = 2


class DeviceLimits(NamedTuple):
    """What is known of the device behind a result."""

    # Equal for every backend on one device.
    device: str
    cache_bytes: int | None = None
    # By precision.
    rated_compute: Mapping[str, Roof] = {}
    rated_memory: Roof | None = None
    # Whether the work was counted from a graph. A user's model may not read all the bytes that it
    # holds.
    counted: bool = True


class _Limit(NamedTuple):
    roof: Roof
    # For a measured roof: the result that set it, and all the cases that were considered.
    best: Result | None = None
    cases: frozenset[str] = frozenset()


class _NoRoof(Exception):
    """There is no roof. The message says why."""


def place(results: Sequence[Result], known: Sequence[DeviceLimits]) -> tuple[Result, ...]:
    """`results` with their rooflines worked out afresh, in time linear in their number."""
    pairs = list(zip(results, known, strict=True))
    timed = grouped((pair for pair in pairs if _rate(pair[0])), lambda pair: _under(*pair))
    devices = {device: _MeasuredRoofs(found) for device, found in timed.items()}
    placed = []
    for result, limits in pairs:
        line, reason = None, None
        warnings = tuple(each for each in reworded(result.warnings) if each != Caution.ABOVE_PEAK)
        if result.workload == "transfer" and result.ok:
            reason = OFF_DEVICE
        elif result.is_joint and result.ok:
            reason = COLLECTIVE if result.is_collective else SEVERAL_DEVICES
        elif _rate(result):
            try:
                line = devices[_under(result, limits)].judge(result, limits)
            except _NoRoof as absent:
                reason = str(absent)
            if _above_rated(result, limits):
                warnings += (Caution.ABOVE_PEAK,)
        elif result.ok:
            reason = NO_RATE
        placed.append(replace(result, roofline=line, roofline_reason=reason, warnings=warnings))
    return tuple(placed)


def device_roofs(
    results: Sequence[Result], known: Mapping[Identity, DeviceLimits], machine: Machine
) -> tuple[DeviceRoof, ...]:
    """The roofs that the benchmarks among `results` measured on each device."""
    pairs = [
        (result, known[result.identity])
        for result in results
        if result.is_bench and _rate(result) and not result.emulated and result.identity in known
    ]
    roofs = []
    for (_, threads), found in grouped(pairs, lambda pair: _under(*pair)).items():
        first = found[0][0]
        for precision, best, per_s in _MeasuredRoofs(found).best():
            limits = known[best.identity]
            if precision is None:
                rated = limits.rated_memory or _drivers_bandwidth(best, machine)
            else:
                rated = limits.rated_compute.get(precision)
            roof = DeviceRoof(
                device=first.device,
                device_name=first.device_name,
                threads=threads,
                kind=COMPUTE if precision else MEMORY,
                precision=precision,
                per_s=per_s,
                case=best.case,
                backend=best.backend,
                disturbances=disturbances(best.warnings),
                rated=rated,
                share=per_s / rated.per_s if rated else None,
            )
            roofs.append(roof)
    return tuple(roofs)


def roofs_of(run: Run) -> tuple[DeviceRoof, ...]:
    """The roofs that the run recorded, or else those that its results still show."""
    if run.roofs is not None:
        return run.roofs
    known = {result.identity: _limits_shown(result, run.machine) for result in run.results}
    return device_roofs(run.results, known, run.machine)


def _under(result: Result, limits: DeviceLimits) -> tuple[str, int | None]:
    """Equal for results under the same measured roofs. A CPU's depend on the thread count."""
    return limits.device, result.swept_threads if result.device == "cpu" else None


def _limits_shown(result: Result, machine: Machine) -> DeviceLimits:
    """As much of the device's limits as a saved result holds."""
    line, ran = result.roofline, result.ran
    return DeviceLimits(
        device=(result.device_uuid if _is_slice(result) else result.device_pci) or result.device,
        cache_bytes=machine.cache_bytes if is_host(result.device) else None,
        rated_compute={line.precision: line.compute}
        if line and line.compute and line.compute.basis == RATED
        else {},
        rated_memory=line.memory if line and line.memory.basis == RATED else None,
        # A user's callable has no precision read back, and a user's model has its own reference.
        counted=bool(ran and ran.precision and not ran.reference)
        and result.params.get("step") != "train",
    )


def _is_slice(result: Result) -> bool:
    return (result.device_uuid or "").startswith("MIG-")


def _drivers_bandwidth(result: Result, machine: Machine) -> Roof | None:
    """The peak of a whole NVIDIA card, whose bus makes two transfers in each of NVML's clocks."""
    card = card_of(machine.accelerators, result.device_uuid, result.device_pci)
    if card is None or card.vendor != "NVIDIA" or card.mig or _is_slice(result):
        return None
    if not card.memory_bus_bits or not card.max_memory_clock_hz:
        return None
    per_s = 2 * card.max_memory_clock_hz * card.memory_bus_bits / 8
    return Roof(per_s=per_s, basis=RATED, source=f"the driver of {card.name}")


class _MeasuredRoofs:
    """The roofs that one run measured on one device."""

    def __init__(self, found: Sequence[tuple[Result, DeviceLimits]]) -> None:
        self._launches = {_runtime(r): _rate(r) for r, _ in found if r.workload == "launch"}
        usable = [
            (r, limits)
            for r, limits in found
            if _may_set_roof(r, limits) and not self._is_launch_bound(r)
        ]
        large = [
            r for r, limits in usable if (r.work.bytes or 0) >= _OVERFLOW * _cache_bytes(limits)
        ]
        streamed = any(result.workload in _STREAMS for result in large)
        self._memory = _best(large, "bytes") if streamed else None
        heavy = (r for r, _ in usable if _is_dense(r) and not r.work.sparsity)
        dense = grouped(heavy, _precision)
        self._compute = {precision: _best(each, "flops") for precision, each in dense.items()}

    def best(self) -> list[tuple[str | None, Result, float]]:
        """Each roof's precision (None for memory), the result that set it, and its rate."""
        limits = [*self._compute.items(), (None, self._memory)]
        return [(key, each.best, each.roof.per_s) for key, each in limits if each and each.best]

    def judge(self, result: Result, limits: DeviceLimits) -> Roofline:
        flops, size, precision = result.work.flops, result.work.bytes, _precision(result)
        if flops is None or not size:
            raise _NoRoof(NO_COUNT)
        if precision is None:
            raise _NoRoof(NO_PRECISION)
        if has_int4_weights(result) and result.ran and result.ran.activations == "int8":
            known = "int8" in self._compute or "int8" in limits.rated_compute
            precision = "int8" if known else precision
        if _by_activations(result) and is_host(result.device) and precision not in self._compute:
            # A CPU's 16-bit roof is measured only where it has such instructions.
            precision = precision if precision in limits.rated_compute else "fp32"
        memory = _chosen(result, limits.rated_memory, self._memory)
        if memory is None:
            raise _NoRoof(NO_BANDWIDTH)
        bound, roof_used, least_s, compute = MEMORY, memory, size / memory.roof.per_s, None
        beats_memory = least_s * _rate(result) > 1
        if flops:
            rated = limits.rated_compute.get(precision)
            compute = _chosen(result, rated, self._compute.get(precision))
            if compute is None and not _mostly_reads_weights(result):
                raise _NoRoof(f"no {precision} peak is rated, or measured by a large case")
            if compute and flops / compute.roof.per_s >= least_s:
                bound, roof_used, least_s = COMPUTE, compute, flops / compute.roof.per_s
        if roof_used.cases == {result.case}:
            raise _NoRoof(ONLY_ITSELF)
        return Roofline(
            bound=LAUNCH if self._is_launch_bound(result) else bound,
            share=least_s * _rate(result),
            basis=roof_used.roof.basis,
            flops_per_byte=flops / size,
            precision=precision,
            compute=compute.roof if compute else None,
            memory=memory.roof,
            # With an unknown cache size, say "in cache" only if the result beat the memory roof.
            in_cache=_may_be_cached(result, limits) and (bool(limits.cache_bytes) or beats_memory),
            sets_roof=roof_used.best is result,
        )

    def _is_launch_bound(self, result: Result) -> bool:
        """Whether over half of each sustained call is the cost of making a call."""
        if result.workload == "launch":
            return True
        if result.device_time_s is not None:
            return result.device_time_s.median * _rate(result) < 0.5
        empty = self._launches.get(_runtime(result))
        return empty is not None and _rate(result) > 0.5 * empty


def _chosen(result: Result, rated: Roof | None, measured: _Limit | None) -> _Limit | None:
    """The rated roof, except for a language model, whose run has measured the device for it."""
    return measured if rated is None or (result.phase and measured) else _Limit(rated)


def _rate(result: Result) -> float:
    """Calls a second on one device. Zero for work that says nothing of one device."""
    throughput = result.throughput if result.ok and not result.is_joint else None
    return (throughput.calls_per_s if throughput else None) or 0.0


def _runtime(result: Result) -> tuple[str, str | None, int | None]:
    """Equal for results that have the same overhead for a call."""
    return result.target, result.options.get("mode"), result.swept_threads


def _precision(result: Result) -> str | None:
    if _by_activations(result):
        return _activations(result)
    ran = result.ran.precision if result.ran else None
    if not result.emulated or ran not in (None, result.precision):
        return ran or result.precision
    # A float type with no hardware support is computed in fp32. For an 8-bit type we cannot tell.
    return "fp32" if result.precision in ("fp16", "bf16", "tf32") else None


def _by_activations(result: Result) -> bool:
    """Whether its precision may be only that of its weights."""
    return bool(result.phase) or has_int4_weights(result)


def _mostly_reads_weights(result: Result) -> bool:
    """A few rows, as in a decode step for a few users, have little arithmetic for their bytes."""
    if result.phase:
        return result.phase == DECODE and not _is_dense(result)
    light = (result.work.flops or 0) < _DENSE_FLOPS_PER_BYTE * (result.work.bytes or 0)
    return light and (result.work.is_linear or has_int4_weights(result))


def _activations(result: Result) -> str:
    """The float type of the products. Quantised weights are widened to it."""
    own = (result.ran and (result.ran.activations or result.ran.precision)) or result.precision
    if is_quantised(own):
        return "fp32" if is_host(result.device) else "fp16"
    return "fp32" if result.emulated and own == result.precision else own


def _cache_bytes(limits: DeviceLimits) -> int:
    return limits.cache_bytes or _ASSUMED_CACHE_BYTES


def _may_be_cached(result: Result, limits: DeviceLimits) -> bool:
    # A language model's share is stated as the bandwidth that it uses, so partly cached counts too.
    room = _cache_bytes(limits) * (_OVERFLOW if result.phase else 1)
    return result.cache != "cold" and (result.work.bytes or 0) <= room


def _may_set_roof(result: Result, limits: DeviceLimits) -> bool:
    """Whether the result is trusted enough to set a measured roof."""
    doubted = result.ran is not None and (result.ran.unchecked or result.ran.placement_unproved)
    unfit = doubted or _by_activations(result) or result.workload == "transfer"
    return limits.counted and not unfit


def _is_dense(result: Result) -> bool:
    flops, size = result.work.flops or 0, result.work.bytes
    return size is not None and flops >= max(_DENSE_FLOPS, _DENSE_FLOPS_PER_BYTE * size)


def _best(results: Sequence[Result], amount: str) -> _Limit:
    def rate(result: Result) -> float:
        return float(getattr(result.work, amount)) * _rate(result)

    best = max(results, key=rate)
    source, marks = f"{best.case} on {best.target}", disturbances(best.warnings)
    roof = Roof(per_s=rate(best), basis=MEASURED, source=source, disturbances=marks)
    return _Limit(roof, best, frozenset(result.case for result in results))


def _above_rated(result: Result, limits: DeviceLimits) -> bool:
    """Whether it beats either rated roof. One may be known where the other is not."""
    memory = None if _may_be_cached(result, limits) else limits.rated_memory
    # Integer products may rightly pass the float roof that a language model is held against.
    integers = result.ran and is_quantised(result.ran.activations or "")
    compute = None if integers else limits.rated_compute.get(_precision(result) or "")
    flops = (result.work.flops or 0) / (_SPARSE_GAIN if result.work.sparsity else 1)
    return any(
        roof is not None and (amount or 0) * _rate(result) > roof.per_s
        for roof, amount in ((compute, flops), (memory, result.work.bytes))
    )
