"""The speed-up and efficiency of data-parallel training, against the same step on one device."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from flopwatt.analysis.collectives.sweeps import Labels
from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.ratios import Ratios
from flopwatt.analysis.series import Series, energy_of, throughput_of
from flopwatt.schema.accelerator import is_host
from flopwatt.schema.cautions import Caution, reworded
from flopwatt.schema.power import Scope
from flopwatt.schema.result import Result, without_nodes
from flopwatt.schema.run import Run
from flopwatt.schema.scaling import Scaling, ScalingRatio, ScalingStep, one_device_case


def is_data_parallel(result: Result) -> bool:
    return result.is_bench and result.work.ranks > 1 and result.params.get("step") == "train"


def scalings(run: Run, labels: Labels) -> tuple[Scaling, ...]:
    """One for each case, backend, kind of device and options that ran on several ranks."""
    parallel = [r for r in run.results if (r.ok or r.failed) and is_data_parallel(r)]
    if not parallel:
        return ()
    alone = grouped((r for r in run.results if r.is_bench and r.work.ranks == 1), _family)
    rates = _Comparison(run, throughput_of)
    joules = _Comparison(run, lambda result: energy_of(result, result.energy))

    def step(result: Result, singles: Sequence[Result]) -> ScalingStep:
        ranks, base = result.work.ranks, _baseline(result, singles)
        found = ScalingStep(
            ranks=ranks,
            nodes=result.nodes,
            case=result.case,
            target=result.target,
            baseline=base.target if base else None,
            caveats=tuple(dict.fromkeys([*labels(result), *(labels(base) if base else ())])),
        )
        if not result.ok:
            return replace(found, reason=f"its status is {result.status}")
        reason = _not_separate(run, result) or _lacking(base)
        if reason or base is None or not (efficiency := rates.of(result, base)):
            return replace(found, reason=reason or "no throughput was measured")
        found = replace(found, speedup=_times(efficiency, ranks), efficiency=efficiency)
        return _with_energy(found, result, base, joules)

    answers = []
    for family, own in grouped(parallel, _family).items():
        first = own[0]
        own.sort(key=lambda result: result.work.ranks)
        answers.append(
            Scaling(
                case=one_device_case(first.case, first.work.ranks),
                label=first.label,
                backend=first.backend,
                kind=first.device_kind,
                options=without_nodes(first.options),
                threads=run.threads_of(first) if is_host(first.device) else None,
                steps=tuple(step(result, alone.get(family, ())) for result in own),
            )
        )
    return tuple(answers)


class _Comparison:
    """Ratios of one figure, whose noise is judged over all the run's results."""

    def __init__(self, run: Run, read: Callable[[Result], Iterator[Series]]) -> None:
        series = [each for r in run.results if r.ok and r.is_bench for each in read(r)]
        self._places = {id(each.result): place for place, each in enumerate(series)}
        self._ratios = Ratios(series, run.settings)

    def of(self, result: Result, base: Result) -> ScalingRatio | None:
        if id(result) not in self._places or id(base) not in self._places:
            return None
        a, b = self._places[id(result)], self._places[id(base)]
        # Their rounds took no turns, so the ratio is that of the two figures in the table.
        ratio = self._ratios.series[a].stated / self._ratios.series[b].stated
        _, low, high, *_ = self._ratios.of(a, b, 1)
        return ScalingRatio(
            ratio=ratio, low=low and min(low, ratio), high=high and max(high, ratio)
        )


def _family(result: Result) -> object:
    case = one_device_case(result.case, result.work.ranks)
    options = frozenset(without_nodes(result.options).items())
    return case, result.backend, result.device_kind, options


def _baseline(result: Result, singles: Sequence[Result]) -> Result | None:
    """On the group's first member that has one, preferring one that is `ok`."""
    slots = dict.fromkeys(rank.device for rank in result.ranks) or [result.device]
    found = [single for slot in slots for single in singles if single.device == slot]
    return min(found, key=lambda single: not single.ok, default=None)


def _not_separate(run: Run, result: Result) -> str | None:
    """Why a rank did not have what the one device had, if it did not."""
    if result.no_link:
        return "host devices share one process and its threads, with no link between them"
    threads, cores = run.threads_of(result), run.settings.rank_cores or run.machine.usable_cores
    ranks = max(Counter(rank.node for rank in result.ranks).values(), default=result.work.ranks)
    if not (is_host(result.device) and threads and cores and ranks * threads > cores):
        return None
    remedy = f"use `--threads {cores // ranks}`" if ranks <= cores else "use fewer ranks"
    return f"its ranks need {ranks * threads} cores, and had {cores}; {remedy}"


def _lacking(base: Result | None) -> str | None:
    if base is None:
        return "no result on one of its devices to compare with; add `-p ranks=1`"
    return None if base.ok else f"the result on {base.device} alone is {base.status}"


def _with_energy(step: ScalingStep, many: Result, one: Result, joules: _Comparison) -> ScalingStep:
    per_call = joules.of(many, one)
    if per_call is None or many.energy is None or one.energy is None:
        reasons = (r.energy.reason for r in (many, one) if r.energy and r.energy.reason)
        return replace(step, energy_reason=next(reasons, "no power was read"))
    scope = one.energy.scope
    if many.energy.scope != scope:
        return replace(step, energy_reason="the sensors of one device and of all differ in scope")
    per_item = _times(per_call, 1 / step.ranks)
    step = replace(step, energy_per_item=per_item, energy_scope=scope)
    shared = many.energy.source == one.energy.source or any(
        Caution.SHARED_SENSOR in reworded(result.warnings) for result in (many, one)
    )
    if step.nodes < step.ranks and (shared or scope != Scope.DEVICE):
        why = "charges one rank for the hardware that it leaves idle, which flatters several"
        return replace(step, energy_reason=f"the {scope} sensor {why}")
    low, high = (bound and 1 / bound for bound in (per_item.high, per_item.low))
    inverse = ScalingRatio(ratio=1 / per_item.ratio, low=low, high=high)
    return replace(step, energy_efficiency=inverse)


def _times(found: ScalingRatio, factor: float) -> ScalingRatio:
    low, high = (bound and bound * factor for bound in (found.low, found.high))
    return ScalingRatio(ratio=found.ratio * factor, low=low, high=high)
