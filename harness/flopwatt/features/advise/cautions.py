"""Sentences that warn why a configuration's figures may be unreliable."""

from collections.abc import Iterable, Iterator, Sequence

from flopwatt.analysis.costs.bills import Bill
from flopwatt.analysis.queueing import meets
from flopwatt.analysis.stats import SAMPLES_NEEDED
from flopwatt.features.advise.configurations import Configuration
from flopwatt.features.advise.records import Need
from flopwatt.features.advise.targets import Variant, failure
from flopwatt.schema.cautions import DISTURBANCES, reworded
from flopwatt.schema.costs import Costs
from flopwatt.schema.power import Scope
from flopwatt.schema.result import Result


def results_of(configuration: Configuration) -> list[Result]:
    typicals = [
        configuration.typical,
        *(timing.typical for timing in configuration.timings.values()),
    ]
    earlier = configuration.measured.earlier if configuration.measured else ()
    return [entry.result for entry in (*(typical.entry for typical in typicals), *earlier)]


def unlike_scopes(scopes: Iterable[str | None]) -> Iterator[str]:
    """For the power readings of the configurations among which a target's best was chosen."""
    if len(known := sorted(set(filter(None, scopes)))) > 1:
        yield (
            f"Its results' power readings differ in scope ({', '.join(known)}), which favours the "
            "precision or batch with the narrower. Measure them all with one sensor."
        )


def cautions_for(configuration: Configuration, need: Need, measured: bool) -> Iterator[str]:
    if need.p99_s is not None:
        if not measured:
            yield from _weak_tail(configuration)
        yield from _contradiction(configuration, need.p99_s)
    yield from result_cautions(results_of(configuration), configuration.variant)


def result_cautions(used: Sequence[Result], variant: Variant) -> Iterator[str]:
    """What disturbed the results that are used, and which of the variant's were left out."""
    marks = reworded(warning for result in used for warning in result.warnings)
    yield from (f"A result is marked {warning}." for warning in marks if warning in DISTURBANCES)
    if variant.failures:
        count, last = len(variant.failures), variant.failures[-1]
        where = f"{last.run.machine.host} {last.result.device}"
        yield f"Failed results left out: {count}, such as on {where}, {failure(last)}."
    if variant.outdated:
        yield (
            f"The load test in {variant.outdated[-1].run.id} was left out: a newer run has other "
            "software, or is much slower. Repeat it."
        )


def shared_reading(bill: Bill, costs: Costs) -> Iterator[str]:
    devices = costs.hardware[bill.entry - 1].devices if bill.entry else 1
    if devices > 1 and bill.scope in (Scope.PACKAGE, Scope.SYSTEM):
        yield (
            f"A {bill.scope} reading covers a machine, but is counted for each of the {devices:,} "
            "devices of the costs entry. If they share a machine, then energy, carbon, the cost "
            "of owning and the break-even are too high."
        )


def _contradiction(configuration: Configuration, limit_s: float) -> Iterator[str]:
    curve = configuration.curve
    missed = [point.offered_per_s for point in curve.points if curve.misses(point, limit_s)]
    met = [point.offered_per_s for point in curve.points if meets(point, limit_s)]
    if missed and met and min(missed) < max(met) and not curve.holds_back:
        yield (
            f"The load test met this p99 at {max(met):,.4g} a second but missed it at "
            f"{min(missed):,.4g}, so only lower rates are trusted. A stall may be the cause: "
            "repeat `load` with this --p99."
        )


def _weak_tail(configuration: Configuration) -> Iterator[str]:
    timings, needed = configuration.timings.values(), SAMPLES_NEEDED[99]
    fewest = min((len(timing.seconds) for timing in timings), default=needed)
    if not all(timing.has_tail for timing in timings):
        yield "The run file has no single calls, so their tail is unknown and the p99 reads low."
    elif fewest < needed:
        yield f"A p99 takes {needed} timed calls and this has {fewest}, so it may read low."
