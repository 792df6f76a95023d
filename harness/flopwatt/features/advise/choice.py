"""Each target's best configuration, and the order of the targets."""

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from flopwatt.analysis.costs.prices import notes_on
from flopwatt.analysis.queueing.rates import LEAST_SHARE, MOST_SHARE
from flopwatt.features.advise.cautions import unlike_scopes
from flopwatt.features.advise.configurations import Configuration, configurations, transfer_seconds
from flopwatt.features.advise.devices import DeviceResults
from flopwatt.features.advise.fidelity import fidelity_notes, with_limits
from flopwatt.features.advise.highest import best_without_rate, cautious_rank
from flopwatt.features.advise.measures import (
    MEASURES,
    Measure,
    figure_of,
    first_measure,
    ranking_of,
    rent_notes,
)
from flopwatt.features.advise.names import with_precision, work_of
from flopwatt.features.advise.power import estimate_power
from flopwatt.features.advise.records import (
    DEVICES,
    ENERGY,
    MEASURED,
    RATE,
    Advice,
    HardwareOption,
    Need,
    RejectedTarget,
)
from flopwatt.features.advise.sizing import Sized, bill_for, devices_for, size
from flopwatt.features.advise.targets import AdviceTarget, excluded_from, judged_in, targets
from flopwatt.features.advise.work import batch_of, groups_requests, like_work
from flopwatt.output.labels import in_precision
from flopwatt.schema.costs import Costs
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.load import FIXED, POISSON
from flopwatt.schema.result import batch_among
from flopwatt.series.entries import ResultEntry
from flopwatt.series.selection import GivenRuns, select

# Sorted by: the figure, the device count, measured before modelled, then the highest rate
# (negated).
_Rank = tuple[float, int, bool, float]
_BY_DEVICES = "fewest devices, then most headroom"
_BY_RATE = "highest rate"
# Rates outside these limits would overflow the arithmetic.
_LEAST_RATE, _MOST_RATE = 1e-12, 1e18


def advise(given: GivenRuns, need: Need, costs: Costs | None = None) -> Advice:
    _check(need)
    costs = costs or Costs()
    by = first_measure(need, costs, ENERGY if need.rate_per_s else RATE)
    selected = select(given)
    found = like_work(selected.runs, need)
    need = with_limits(with_precision(need, found), found)
    devices = DeviceResults(found, selected.machines)
    fleet = targets(devices, need, costs)
    rate = need.rate_per_s
    best = [
        _best(target, need, rate, costs, by) if rate else best_without_rate(target, need, costs, by)
        for target in fleet
    ]
    fitting = [sized.option for sized in best if sized and not sized.reason]
    ranking = ranking_of(need, by, [option.bill for option in fitting if option.bill])
    by, measure = ranking.by, ranking.measure

    def rank(option: HardwareOption) -> tuple[float, int, float]:
        if rate is None:
            return cautious_rank(option, measure)
        return figure_of(option.bill, measure), option.devices or 0, -(option.highest_per_s or 0)

    options = sorted(fitting, key=rank)
    lacking = sum(figure_of(option.bill, measure) == math.inf for option in options)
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
    has_winner = bool(options) and (by in (DEVICES, RATE) or lacking < len(options))
    order = ranking.sentence("inferences", _BY_DEVICES if rate else _BY_RATE, lacking, len(options))
    if rate is None and any(option.cautious for option in options):
        order += " A modelled rate counts at the low end of its range."
    return Advice(
        need=need,
        work=work_of(found[-1].result),
        by=by,
        order=order,
        options=tuple(options),
        winner=options[0].target if has_winner else None,
        others=tuple(others),
        nearest=others[0] if misses and not options else None,
        notes=(
            *fidelity_notes(judged_in(fleet), need, options[0].fidelity if options else None),
            *selected.notes,
            *devices.notes(),
            *_range_notes(options, measure),
            *_notes(found, need, options, by),
            *notes_on(costs, (t.hardware for t in fleet)),
        ),
        excluded=tuple(excluded_from(fleet, need)),
    )


def _check(need: Need) -> None:
    if need.rate_per_s is not None and need.p99_s is None:
        raise UserError("A rate needs a limit on p99.", "Give one, or leave out the rate.")
    if need.rate_per_s is not None and not _LEAST_RATE <= need.rate_per_s <= _MOST_RATE:
        remedy = f"Give inferences a second, from {_LEAST_RATE:g} to {_MOST_RATE:g}."
        raise UserError(f"The rate cannot be {need.rate_per_s:g}.", remedy)
    for what, limit in (("p99", need.p99_s), ("limit on watts", need.max_watts)):
        if limit is not None and not 0 < limit < math.inf:
            raise UserError(f"The {what} cannot be {limit:g}.", "Give a finite value above zero.")
    if need.arrivals not in (POISSON, FIXED):
        raise unknown("kind of arrivals", need.arrivals, (POISSON, FIXED))
    if need.by not in (None, *MEASURES):
        raise unknown("measure", str(need.by), MEASURES)


def _rank(figure: float, devices: int, measured: bool, highest: float) -> _Rank:
    # Rounded, so that a simulation's noise does not choose the batch size.
    return float(f"{figure:.3g}"), devices, not measured, -highest


def _best(target: AdviceTarget, need: Need, rate: float, costs: Costs, by: str) -> Sized | None:
    """The best configuration that meets the need, or else the closest."""
    measure, transfer_s = MEASURES[by], transfer_seconds(target)
    scopes: set[str | None] = set()

    def rank(sized: Sized) -> tuple[float, _Rank]:
        option = sized.option
        figure, measured = figure_of(option.bill, measure), option.basis == MEASURED
        return sized.excess, _rank(figure, option.devices or 0, measured, option.highest_per_s or 0)

    def best_possible_rank(each: Configuration, highest: float) -> _Rank:
        """Its rank if it met the p99 right up to that rate."""
        devices = devices_for(rate, highest)
        power = estimate_power(each, rate / devices, devices).power
        scopes.add(power.scope)
        bill = bill_for(each, costs, rate, devices, power)
        return _rank(figure_of(bill, measure), devices, False, highest)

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
            ceiling = each.curve.ceiling(need.limit_s, leader.option.highest_per_s or 0.0)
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
    if best is None or best.reason or figure_of(best.option.bill, measure) == math.inf:
        return best
    # A configuration without the figure ranks last. Size those that may need fewer devices, to warn
    # of them.
    without_figure = (
        each
        for possible, _, each in waiting
        if possible[0] == math.inf and possible[1] < _count(best)
    )
    tried += (size(target.name, each, need, costs) for each in without_figure)
    unranked = [s for s in tried if not s.reason and figure_of(s.option.bill, measure) == math.inf]
    scopes.update(sized.option.power.scope for sized in tried)
    cautions = (
        *best.option.cautions,
        *_choice_cautions(best, unranked, by),
        *unlike_scopes(scopes),
    )
    return best._replace(option=replace(best.option, cautions=cautions))


def _count(sized: Sized) -> int:
    return sized.option.devices or 0


def _choice_cautions(best: Sized, unranked: Sequence[Sized], by: str) -> Iterator[str]:
    """Warnings that the configuration chosen for a target may not be its best."""
    smallest = min(unranked, key=_count, default=None)
    if smallest and _count(smallest) < _count(best):
        other = smallest.option
        yield (
            f"It takes only {other.devices:,}{in_precision(other.precision)} at a batch of up to "
            f"{other.max_batch}, which may be better but has no figure for {by}: "
            f"{other.power.reason}."
        )


def _range_notes(options: Sequence[HardwareOption], measure: Measure) -> Iterator[str]:
    if not any(option.cautious for option in options):
        return
    noisy = any("noisy" in option.labels for option in options if option.cautious)
    yield (
        f"In nine trials, a load test found {LEAST_SHARE:.0%} to {MOST_SHARE:.0%} of the modelled "
        f"rate{', and after a noisy run it may find more' * noisy}. The table's other figures "
        "follow the model. `flopwatt load` narrows the range."
    )
    first, safest = options[0], min(options, key=lambda o: cautious_rank(o, measure)[:2])
    if safest is not first:
        yield f"At the low end of each range, {safest.target} ranks before {first.target}."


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
    if any(option.instances > 1 for option in options):
        yield "A device's instances each have their own cores and queue. Its rate is their sum."
    if need.max_watts is not None and need.rate_per_s is None:
        yield f"The limit of {need.max_watts:,.6g} W is on one device at its highest rate."
    elif need.max_watts is not None:
        yield f"The limit of {need.max_watts:,.6g} W is on the mean draw of all devices together."
    yield from rent_notes(options, by)
    if any(r.load and r.load.arrivals != need.arrivals for r in results):
        yield f"Load tests without {need.arrivals} arrivals were used only for their service times."
    if any(groups_requests(r) for r in results):
        yield "Load tests with several inferences in a request were not used."
