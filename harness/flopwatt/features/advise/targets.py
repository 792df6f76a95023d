"""Groups identical devices into one target, and picks typical results for each of its variants."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from flopwatt.analysis.costs.prices import Hardware, entry_for, hardware_of
from flopwatt.analysis.fidelity import shortfalls
from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.versions import is_variant
from flopwatt.features.advise.devices import DeviceResults
from flopwatt.features.advise.fidelity import judged
from flopwatt.features.advise.older_tests import joined, outdated
from flopwatt.features.advise.records import ExcludedVersion, Question
from flopwatt.features.advise.work import (
    batch_allowed,
    batch_of,
    groups_requests,
    length_allowed,
    precision_allowed,
    runtime_options,
)
from flopwatt.output.fidelity import limit_words
from flopwatt.output.labels import outcome
from flopwatt.schema.accelerator import is_host
from flopwatt.schema.costs import Costs
from flopwatt.schema.load import Load
from flopwatt.schema.precision import UNSTATED
from flopwatt.schema.result import PREFILL, Result
from flopwatt.series.entries import ResultEntry

# The options that leave a version of a model as it is.
_SAME_OUTPUTS = ("cache", "threads", "instances")


@dataclass(frozen=True)
class TypicalResult:
    """The result of middle speed among `twins` identical devices."""

    entry: ResultEntry
    twins: int


@dataclass(frozen=True)
class TypicalLoadTest(TypicalResult):
    load: Load
    # The older tests that some of its points are from.
    earlier: tuple[ResultEntry, ...] = ()


@dataclass(frozen=True)
class Variant:
    """One precision and set of options, and one file of a user's model."""

    precision: str
    options: dict[str, str]
    # By batch size. Of a language model, these are its decode steps.
    bench: dict[int, TypicalResult]
    loads: tuple[TypicalLoadTest, ...]
    failures: tuple[ResultEntry, ...]
    # Load tests that a newer run has made obsolete.
    outdated: tuple[ResultEntry, ...]
    # The file's name, if the user gave it as another version of the model.
    file: str | None = None
    # For a user's model: the result whose fidelity stands for it.
    judged: ResultEntry | None = None
    # A language model's prefills, by batch size.
    prefill: dict[int, TypicalResult] = field(default_factory=dict)
    # All its results on the target, with those that failed or are not wanted.
    found: tuple[ResultEntry, ...] = ()
    # How many processes `tune` ran side by side.
    instances: int = 1

    @property
    def result(self) -> Result:
        """The one to hold against the limits on fidelity."""
        typicals = (*self.loads, *self.bench.values(), *self.prefill.values())
        return (self.judged or typicals[0].entry).result


@dataclass(frozen=True)
class AdviceTarget:
    name: str
    hardware: Hardware
    variants: tuple[Variant, ...]
    # Why it has no variants.
    reason: str | None
    # Those that a limit on fidelity rules out.
    excluded: tuple[Variant, ...] = ()
    # The results of each wanted version of which none can be used.
    unusable: tuple[list[ResultEntry], ...] = ()


def on_host(result: Result) -> bool:
    return is_host(result.device)


def wait_of(load: Load) -> float:
    """The longest wait for a batch to fill. A batch of one never waits."""
    return load.max_wait_s if load.max_batch > 1 else 0.0


def targets(devices: DeviceResults, need: Question, costs: Costs) -> list[AdviceTarget]:
    priced = cache(lambda hardware: entry_for(costs, hardware))

    def key(entry: ResultEntry) -> tuple[str, ...]:
        """The parts of a target's name, simplest first.

        Identical devices at two prices are two targets.
        """
        hardware = hardware_of(entry.run, entry.result)
        kind = hardware.device.partition(":")[0] if hardware.names else hardware.device
        name = f"{hardware.label}, {entry.result.backend}"
        return name, kind, hardware.machine, f"costs entry {priced(hardware) or 'none'}"

    groups = grouped(devices.found, key)
    same_name = grouped(groups, lambda parts: parts[0])
    made = []
    for parts, group in groups.items():
        differing = [
            part for i, part in enumerate(parts) if any(o[i] != part for o in same_name[parts[0]])
        ]
        name = f"{parts[0]} ({', '.join(differing)})" if differing else parts[0]
        every = list(_variants(group, need, devices))
        excluded = tuple(v for v in every if shortfalls(v.result, need.fidelity_limits))
        variants = tuple(v for v in every if not shortfalls(v.result, need.fidelity_limits))
        hardware = hardware_of(group[-1].run, group[-1].result)
        outside = f"no version is shown to be within {limit_words(need.fidelity_limits)}"
        reason = None if variants else outside if excluded else why_none(group, need)
        used = {_version(variant.found[0]) for variant in every}
        wanted = grouped((e for e in group if precision_allowed(need, e.result)), _version)
        unusable = tuple(own for version, own in wanted.items() if version not in used)
        made.append(AdviceTarget(name, hardware, variants, reason, excluded, unusable))
    return sorted(made, key=lambda target: target.name)


def excluded_from(fleet: Sequence[AdviceTarget], need: Question) -> Iterator[ExcludedVersion]:
    for target in fleet:
        for each in target.excluded:
            yield ExcludedVersion(
                target=target.name,
                precision=each.precision,
                options=each.options,
                variant=each.file,
                shortfalls=shortfalls(each.result, need.fidelity_limits),
            )


def judged_in(fleet: Sequence[AdviceTarget]) -> list[ResultEntry]:
    return [v.judged for t in fleet for v in (*t.variants, *t.excluded) if v.judged]


def failure(entry: ResultEntry) -> str:
    return f"{entry.result.case}: {outcome(entry.result)}"


def _allowed(result: Result, need: Question) -> bool:
    batch = result.load.max_batch if result.load else batch_of(result)
    sized = batch_allowed(need, batch) and length_allowed(need, result)
    return precision_allowed(need, result) and sized and not groups_requests(result)


def why_none(group: Sequence[ResultEntry], need: Question) -> str:
    if allowed := [e for e in group if _allowed(e.result, need)]:
        if trials := [e.result.tune for e in allowed if e.result.is_tune and e.result.tune]:
            if all(trial.excluded for trial in trials):
                return f"`tune` excluded its settings: {trials[-1].excluded}"
            return "`tune` gave it only rough trials: give it a larger --budget, or use `run`"
        bad = [e for e in allowed if e.result.failed] or [e for e in allowed if not e.result.ok]
        return f"no usable result: {failure(bad[-1])}" if bad else "its results have no latency"
    if not any(precision_allowed(need, e.result) for e in group):
        measured = ", ".join(sorted({e.result.precision for e in group} - {UNSTATED}))
        asked = " or ".join(need.precisions)
        if not measured:
            return f"its benchmark declares no precision, so it is not known to be {asked}"
        return f"not measured in {asked}, only in {measured}"
    if all(groups_requests(e.result) for e in group):
        return "its load has several inferences a request; use --max-batch in place of -p batch"
    if not any(length_allowed(need, e.result) for e in group):
        return "not measured at that prompt or depth"
    return "not measured at that batch size"


def _version(entry: ResultEntry) -> tuple[str, str, tuple[tuple[str, str], ...]]:
    """What decides a result's outputs on its target: the precision, the variant and the options."""
    result = entry.result
    options = sorted(o for o in runtime_options(result).items() if o[0] not in _SAME_OUTPUTS)
    return result.precision, result.workload if is_variant(result) else "", tuple(options)


def _variants(
    found: Sequence[ResultEntry], need: Question, devices: DeviceResults
) -> Iterator[Variant]:
    group, versions = [e for e in found if _allowed(e.result, need)], grouped(found, _version)
    swept = any(entry.result.swept_threads for entry in group)

    def count_of(entry: ResultEntry) -> int | None:
        """A card's results differ by threads only where those were swept on it."""
        return entry.run.threads_of(entry.result) if swept or on_host(entry.result) else None

    named = swept or len(set(filter(None, map(count_of, group)))) > 1
    untuned = Counter(filter(None, (count_of(e) for e in group if not e.result.tune)))
    usual = max(untuned, key=untuned.__getitem__, default=None)

    def key(entry: ResultEntry) -> tuple[str, str, tuple[tuple[str, str], ...]]:
        own = count_of(entry) or usual
        threads = {"threads": str(own)} if own and named else {}
        return *_version(entry)[:2], tuple(
            sorted((runtime_options(entry.result) | threads).items())
        )

    for (precision, file, options), alike in sorted(grouped(group, key).items()):
        counted = devices.standing(alike)
        good = [e for e in counted if e.result.ok]
        timed = [e for e in good if e.result.kind == "bench" and _median(e) > 0]
        bench = _by_batch([e for e in timed if e.result.phase != PREFILL], devices)
        prefill = _by_batch([e for e in timed if e.result.phase == PREFILL], devices)
        own = grouped(good, devices.key)
        stale = [e for e in good if e.result.load and outdated(e, own[devices.key(e)])]
        current = [e for e in good if not any(e is each for each in stale)]
        loaded = [TypicalLoadTest(e, 1, e.result.load) for e in current if e.result.load]
        policies = grouped(loaded, lambda p: (p.load.arrivals, p.load.max_batch, wait_of(p.load)))
        loads = tuple(_typical_load(same, devices) for _, same in sorted(policies.items()))
        if bench or loads or prefill:
            failures = tuple(e for e in counted if e.result.failed)
            version = versions[_version(alike[0])]
            yield Variant(
                precision,
                dict(options),
                bench,
                loads,
                failures,
                tuple(stale),
                file or None,
                judged(version, need, devices),
                prefill,
                tuple(version),
                max((e.result.tune.setting.instances for e in alike if e.result.tune), default=1),
            )


def _median(entry: ResultEntry) -> float:
    return entry.result.latency_s.median if entry.result.latency_s else 0.0


def _by_batch(timed: Sequence[ResultEntry], devices: DeviceResults) -> dict[int, TypicalResult]:
    batches = grouped(timed, lambda e: batch_of(e.result))
    return {batch: _typical_bench(same, devices) for batch, same in sorted(batches.items())}


def _typical_bench(same: Sequence[ResultEntry], devices: DeviceResults) -> TypicalResult:
    """The result of the device with the median latency."""
    each = [_middle(repeats, devices) for repeats in grouped(same, devices.key).values()]
    return TypicalResult(_middle(each, devices), len(each))


def _middle(found: Sequence[ResultEntry], devices: DeviceResults) -> ResultEntry:
    """Of two in the middle, the slower."""
    return sorted(found, key=lambda e: (_median(e), devices.key(e)))[len(found) // 2]


def _typical_load(same: Sequence[TypicalLoadTest], devices: DeviceResults) -> TypicalLoadTest:
    def slowness(tests: Sequence[TypicalLoadTest]) -> tuple[float, tuple[str, str]]:
        smallest = min(tests[-1].load.service, key=lambda each: each.batch, default=None)
        return smallest.mean_s if smallest else math.inf, devices.key(tests[-1].entry)

    each = sorted(grouped(same, lambda typical: devices.key(typical.entry)).values(), key=slowness)
    tests = [typical.entry for typical in each[len(each) // 2]]
    return TypicalLoadTest(tests[-1], len(each), *joined(tests))
