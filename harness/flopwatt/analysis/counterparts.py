"""The answer to `--relative-to`: each result against its counterpart, or why it has none."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.analysis.families import Axis, spelled
from flopwatt.analysis.ranking import Rank, Standing, relative
from flopwatt.schema.errors import UserError
from flopwatt.schema.metric import Metric
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run

NO_COUNTERPART = "no counterpart"

# Gives the labels that must stand beside a result's figures.
Labels = Callable[[Result], Sequence[str]]


class RelativeRow(Struct, frozen=True, kw_only=True):
    case: str
    # With its options; in `compare`, the column's label.
    target: str
    # What it has in place of the reference, such as `impl=mine`.
    setting: str | None = None
    # `slower`, `faster`, `tied` or `unranked`. Null where there is no ratio, and `reason` says why.
    verdict: Rank | None = None
    reason: str | None = None
    # Its figure and the reference's, in SI units.
    value: float | None = None
    reference_value: float | None = None
    # Above 1 is worse. With its 95% interval, and how far its farther bound is, as a fraction.
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    margin: float | None = None
    caveats: tuple[str, ...] = ()
    reference_caveats: tuple[str, ...] = ()


class Relative(Struct, frozen=True, kw_only=True):
    # Such as `impl=lib`.
    reference: str
    metric: Metric = Metric.LATENCY
    # A reference that something was compared with has no row of its own.
    rows: tuple[RelativeRow, ...]


def axis_of(run: Run, reference: str) -> Axis:
    name, _, value = reference.partition("=")
    return Axis(run, name, value)


def check_reference(runs: Sequence[Run], reference: str) -> None:
    """Raises unless one of the runs has that parameter and value."""
    errors = []
    for run in runs:
        try:
            return axis_of(run, reference).check()
        except UserError as error:
            errors.append(error)
    raise errors[-1]


def setting_of(axis: Axis, result: Result) -> str | None:
    value = axis.value_of(result)
    return None if value is None else f"{axis.name}={spelled(value)}"


def standings_of(run: Run, reference: str) -> list[Standing]:
    """Of the results that have a counterpart, apart from the references."""
    name, _, value = reference.partition("=")
    return [each for each in relative(run, name, value) if each.verdict != Rank.REFERENCE]


def with_standing(row: RelativeRow, standing: Standing) -> RelativeRow:
    figures = {name: getattr(standing, name) for name in ("ratio", "low", "high", "margin")}
    return replace(row, verdict=standing.verdict, reason=None, **figures)


def relative_in(
    run: Run, reference: str, target: Callable[[Result], str], caveats: Labels
) -> Relative:
    axis = axis_of(run, reference)
    standings = {id(each.result): each for each in standings_of(run, reference)}
    used = {id(each.against) for each in standings.values()}
    rows = []
    for result in run.results:
        if id(result) in used or not (result.is_bench and (result.ok or result.failed)):
            continue
        row = RelativeRow(
            case=result.case,
            target=target(result),
            setting=setting_of(axis, result),
            reason=NO_COUNTERPART if result.ok else result.status,
            value=_median(result),
            caveats=tuple(caveats(result)),
        )
        if standing := standings.get(id(result)):
            row = replace(
                with_standing(row, standing),
                reference_value=_median(standing.against),
                reference_caveats=tuple(caveats(standing.against)),
            )
        rows.append(row)
    return Relative(reference=reference, rows=tuple(rows))


def _median(result: Result) -> float | None:
    return result.latency_s.median if result.ok and result.latency_s else None
