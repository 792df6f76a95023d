"""Each target's best configuration, and the order of the targets."""

import math
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from flopwatt.analysis.fidelity import check_limits_apply
from flopwatt.features.advise.bills import Bill, BillFigure
from flopwatt.features.advise.configurations import Configuration, configurations, transfer_seconds
from flopwatt.features.advise.devices import DeviceResults
from flopwatt.features.advise.fidelity import fidelity_notes
from flopwatt.features.advise.power import estimate_power
from flopwatt.features.advise.prices import notes_on
from flopwatt.features.advise.records import (
    CARBON,
    COST,
    DEVICES,
    ENERGY,
    MEASURED,
    Advice,
    HardwareOption,
    Need,
    RejectedTarget,
)
from flopwatt.features.advise.sizing import Sized, bill_for, devices_for, size
from flopwatt.features.advise.targets import AdviceTarget, excluded_from, targets
from flopwatt.features.advise.work import batch_of, like_work, with_precision, work_of
from flopwatt.output.labels import in_precision
from flopwatt.schema.costs import Costs
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.load import FIXED, POISSON
from flopwatt.schema.result import batch_among
from flopwatt.series.entries import ResultEntry
from flopwatt.series.fidelity import recorded_limits
from flopwatt.series.selection import GivenRuns, select

_Measure = Callable[[Bill], float | None]
_MEASURES: dict[str, _Measure] = {
    COST: lambda bill: bill.cost_per_million.value,
    ENERGY: lambda bill: bill.metered_kwh_per_million.value,
    CARBON: lambda bill: bill.carbon_g_per_million.value,
    DEVICES: lambda bill: None,
}
# Sorted by: the figure, the device count, measured before modelled, then the highest rate
# (negated).
_Rank = tuple[float, int, bool, float]
_BY_DEVICES = "fewest devices, then most headroom"
# Rates outside these limits would overflow the arithmetic.
_LEAST_RATE, _MOST_RATE = 1e-12, 1e18


def advise(given: GivenRuns, need: Need, costs: Costs | None = None) -> Advice:
    _check(need)
    costs = costs or Costs()
    by = need.by or (ENERGY if costs == Costs() else COST)
    selected = select(given)
    found = like_work(selected.runs, need)
    need = with_precision(need, found)
    check_limits_apply(need.fidelity_limits, (entry.result for entry in found))
    versions = (entry for entry in found if entry.result.original)
    need = replace(need, fidelity_limits=need.fidelity_limits or recorded_limits(versions))
    devices = DeviceResults(found, selected.machines)
    fleet = targets(devices, need, costs)
    best = [_best(target, need, costs, by) for target in fleet]
    fitting = [sized.option for sized in best if sized and not sized.reason]
    measure, words = _MEASURES[by], f"{by} per million inferences"
    bills = [option.bill for option in fitting if option.bill]
    metered = [bill for bill in bills if measure(bill) is not None]
    if by == ENERGY and metered and all(b.energy_kwh_per_million.value for b in metered):
        # Sites may differ in PUE.
        measure, words = (lambda bill: bill.energy_kwh_per_million.value), f"{words}, with PUE"
    if by == ENERGY and not need.by and not metered:
        by = DEVICES

    def rank(option: HardwareOption) -> tuple[float, int, float]:
        return _figure(option.bill, measure), option.devices or 0, -(option.highest_per_s or 0)

    options = sorted(fitting, key=rank)
    lacking = sum(_figure(option.bill, measure) == math.inf for option in options)
    misses = sorted((s for s in best if s and s.reason), key=lambda sized: sized.excess)
    others = [
        RejectedTarget(target=s.option.target, reason=s.reason or "", option=s.option)
        for s in misses
    ]
    others += [
        RejectedTarget(target=target.name, reason=target.reason or "its results have no latency")
        for target, sized in zip(fleet, best, strict=True)
        if sized is None
    ]
    judged = [v.judged for t in fleet for v in (*t.variants, *t.excluded) if v.judged]
    has_winner = bool(options) and (by == DEVICES or lacking < len(options))
    return Advice(
        need=need,
        work=work_of(found[-1].result),
        by=by,
        order=_order(by, words, lacking, len(options)),
        options=tuple(options),
        winner=options[0].target if has_winner else None,
        others=tuple(others),
        nearest=others[0] if misses and not options else None,
        notes=(
            *fidelity_notes(judged, need, options),
            *selected.notes,
            *devices.notes(),
            *_notes(found, need, options, by),
            *notes_on(costs, (t.hardware for t in fleet)),
        ),
        excluded=tuple(excluded_from(fleet, need)),
    )


def _check(need: Need) -> None:
    if not _LEAST_RATE <= need.rate_per_s <= _MOST_RATE:
        remedy = f"Give inferences a second, from {_LEAST_RATE:g} to {_MOST_RATE:g}."
        raise UserError(f"The rate cannot be {need.rate_per_s:g}.", remedy)
    for what, limit in (("p99", need.p99_s), ("limit on watts", need.max_watts)):
        if limit is not None and not 0 < limit < math.inf:
            raise UserError(f"The {what} cannot be {limit:g}.", "Give a finite value above zero.")
    if need.arrivals not in (POISSON, FIXED):
        raise unknown("kind of arrivals", need.arrivals, (POISSON, FIXED))
    if need.by not in (None, *_MEASURES):
        raise unknown("measure", str(need.by), _MEASURES)


def _figure(bill: Bill | None, measure: _Measure) -> float:
    value = measure(bill) if bill else None
    return math.inf if value is None else value


def _rank(figure: float, devices: int, measured: bool, highest: float) -> _Rank:
    # Rounded, so that a simulation's noise does not choose the batch size.
    return float(f"{figure:.3g}"), devices, not measured, -highest


def _best(target: AdviceTarget, need: Need, costs: Costs, by: str) -> Sized | None:
    """The best configuration that meets the need, or else the closest."""
    measure, transfer_s = _MEASURES[by], transfer_seconds(target)
    scopes: set[str | None] = set()

    def rank(sized: Sized) -> tuple[float, _Rank]:
        option = sized.option
        figure, measured = _figure(option.bill, measure), option.basis == MEASURED
        return sized.excess, _rank(figure, option.devices or 0, measured, option.highest_per_s or 0)

    def best_possible_rank(each: Configuration, highest: float) -> _Rank:
        """Its rank if it met the p99 right up to that rate."""
        devices = devices_for(need.rate_per_s, highest)
        power = estimate_power(each, need.rate_per_s / devices, devices).power
        scopes.add(power.scope)
        bill = bill_for(each, need, costs, devices, power)
        return _rank(_figure(bill, measure), devices, False, highest)

    tried: list[Sized] = []
    waiting: list[tuple[_Rank, float, Configuration]] = []
    for variant in target.variants:
        ways = configurations(variant, need, transfer_s)
        tested = [size(target.name, each, need, costs) for each in ways if each.measured]
        tried += tested
        fewest = min((s.option.devices or 0 for s in tested if not s.reason), default=math.inf)
        waiting += [
            (best_possible_rank(w, w.curve.capacity), fewest, w) for w in ways if not w.measured
        ]
    # Sizing takes many simulations, so skip the configurations that cannot win.
    for possible, fewest, each in sorted(waiting, key=lambda item: item[0]):
        leader = min(tried, key=rank, default=None)
        if leader and not leader.reason:
            if rank(leader) <= (0.0, possible):
                break
            ceiling = each.curve.ceiling(need.p99_s, leader.option.highest_per_s or 0.0)
            if ceiling < each.curve.capacity and rank(leader) <= (
                0.0,
                best_possible_rank(each, ceiling),
            ):
                continue
        if possible[1] < fewest:
            sized = size(target.name, each, need, costs)
            # A simulated configuration replaces a load test of the same variant only if it needs
            # fewer devices.
            if fewest == math.inf or (sized.option.devices or math.inf) < fewest:
                tried.append(sized)
    best = min(tried, key=rank, default=None)
    if best is None or best.reason or _figure(best.option.bill, measure) == math.inf:
        return best
    # A configuration without the figure ranks last. Size those that may need fewer devices, to warn
    # of them.
    without_figure = (
        each
        for possible, _, each in waiting
        if possible[0] == math.inf and possible[1] < _count(best)
    )
    tried += (size(target.name, each, need, costs) for each in without_figure)
    unranked = [s for s in tried if not s.reason and _figure(s.option.bill, measure) == math.inf]
    scopes.update(sized.option.power.scope for sized in tried)
    cautions = (
        *best.option.cautions,
        *_choice_cautions(best, unranked, sorted(filter(None, scopes)), by),
    )
    return best._replace(option=replace(best.option, cautions=cautions))


def _count(sized: Sized) -> int:
    return sized.option.devices or 0


def _choice_cautions(
    best: Sized, unranked: Sequence[Sized], scopes: list[str], by: str
) -> Iterator[str]:
    """Warnings that the configuration chosen for a target may not be its best."""
    smallest = min(unranked, key=_count, default=None)
    if smallest and _count(smallest) < _count(best):
        other = smallest.option
        yield (
            f"It takes only {other.devices:,}{in_precision(other.precision)} at a batch of up to "
            f"{other.max_batch}, which may be better but has no figure for {by}: "
            f"{other.power.reason}."
        )
    if len(scopes) > 1:
        yield (
            f"Its results' power readings differ in scope ({', '.join(scopes)}), which favours the "
            "precision or batch with the narrower. Measure them all with one sensor."
        )


def _order(by: str, words: str, lacking: int, count: int) -> str:
    if by == DEVICES:
        return f"Ranked by {_BY_DEVICES}."
    if count and lacking == count:
        return f"No target has a figure for {by}, so these are in order of {_BY_DEVICES}."
    rest = f" Those with no figure for {by} follow, and may be better." if lacking else ""
    return f"Ranked by {words}, lowest first.{rest}"


def _notes(
    found: Sequence[ResultEntry], need: Need, options: Sequence[HardwareOption], by: str
) -> Iterator[str]:
    results = [entry.result for entry in found]
    if not any(batch_among(r.params) or batch_of(r) > 1 for r in results) and not any(
        r.load and r.load.max_batch > 1 for r in results
    ):
        yield (
            "No result states a batch, so one call is one inference. Where the workload takes one, "
            "runs with `-p batch=1,4,16` may show that fewer devices will do."
        )
    if any((option.devices or 0) > 1 for option in options):
        split = "in turn" if need.arrivals == FIXED else "at random"
        yield f"Requests go to the devices {split}, in equal shares, and each has its own queue."
    if need.max_watts is not None:
        yield f"The limit of {need.max_watts:,.6g} W is on the mean draw of all devices together."
    for option in options if by == COST else ():
        owned = option.bill.owned_per_million if option.bill and option.bill.basis else BillFigure()
        if owned.needs and "purchase_price" not in owned.needs:
            yield (
                f"{option.target} is ranked by its rent. It may be cheaper owned, but that figure "
                f"lacks: {', '.join(owned.needs)}."
            )
    if any(r.load and r.load.arrivals != need.arrivals for r in results):
        yield f"Load tests without {need.arrivals} arrivals were used only for their service times."
    if any(r.kind == "load" and batch_of(r) > 1 for r in results):
        yield "Load tests with several inferences in a request were not used."
