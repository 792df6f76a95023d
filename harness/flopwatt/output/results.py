"""A run as a document: what was run, the table, and what to know when reading it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from flopwatt.analysis.versions import model_of, weighed_models
from flopwatt.output import units
from flopwatt.output.benchmarks import benchmark_table
from flopwatt.output.collectives.table import collective_legend, collective_tables
from flopwatt.output.document import Document, Facts, Heading, Notes
from flopwatt.output.energy import energy_legend, energy_table
from flopwatt.output.labels import machine_summary, pairs, threads_text
from flopwatt.output.legend import Legend, legend_lines
from flopwatt.output.roofline import roofline_legend
from flopwatt.output.terms import benchmark_legend, caveat_legend
from flopwatt.output.versions import version_tables, versions_legend
from flopwatt.schema.folders import started_utc
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run
from flopwatt.series.jobs import job_nodes

_MOST_NODES = 16


@dataclass(frozen=True, kw_only=True)
class KindView:
    """How a feature shows its own kind of result. Each function gets only those results."""

    kind: str
    # Also takes the footnote mark of each warning.
    blocks: Callable[[Sequence[Result], Mapping[str, str]], Document]
    legend: Callable[[Sequence[Result]], Legend]
    tally: Callable[[Sequence[Result]], list[str]]
    # Replaces the usual last line of an incomplete run.
    cut_short: str | None = None
    # Its blocks have their own power figures, so its results stay out of the energy table.
    shows_power: bool = False


@dataclass(frozen=True, kw_only=True)
class RunView:
    """How a feature shows a whole run of its kind, where a row for each result would not serve."""

    kind: str
    # Also takes whether to explain.
    document: Callable[[Run, bool], Document]


View = KindView | RunView


def run_heading(run: Run) -> Document:
    measured = any(result.ok for result in run.results)
    return [Heading(f"Run {run.id}{'' if measured else ' measured nothing'}"), Facts(_facts(run))]


def footnote_marks(results: Sequence[Result]) -> dict[str, str]:
    warnings = dict.fromkeys(warning for result in results for warning in result.warnings)
    return {warning: f"[{number}]" for number, warning in enumerate(warnings, 1)}


def run_document(run: Run, views: Sequence[KindView] = (), explain: bool = False) -> Document:
    """A result of a kind that has no view is shown in the table of benchmarks."""
    marks = footnote_marks(run.results)
    parts = [(view, [r for r in run.results if r.kind == view.kind]) for view in views]
    common = [r for r in run.results if all(r.kind != view.kind for view in views)]
    steady = [r for r in run.results if not any(v.shows_power and r.kind == v.kind for v in views)]
    weighed = weighed_models(run)
    collectives = [result for result in common if result.is_collective]
    plain = [r for r in common if model_of(r) not in weighed and not r.is_collective]
    legends = [
        benchmark_legend([r for r in common if r.ok], [r for r in plain if r.ok]),
        collective_legend(collectives),
        versions_legend(run),
        *(view.legend(results) for view, results in parts),
        caveat_legend([result for result in run.results if result.ok]),
        roofline_legend([result for result in steady if result.ok]),
        energy_legend(steady),
    ]
    tally = [_tally(run), *(line for view, results in parts for line in view.tally(results))]
    if not run.complete:
        own = next((view.cut_short for view in views if view.kind == run.kind), None)
        tally.append(own or _cut_short(run))

    def blocks(with_power: bool) -> Document:
        chosen = (part for part in parts if part[0].shows_power == with_power)
        return [block for view, results in chosen for block in view.blocks(results, marks)]

    return [
        *run_heading(run),
        benchmark_table(run, plain, marks),
        *collective_tables(run, collectives, marks),
        *version_tables(run, marks),
        *blocks(with_power=False),
        energy_table([result for result in steady if not result.is_collective]),
        *blocks(with_power=True),
        Notes([f"{mark} {warning}" for warning, mark in marks.items()], "warning"),
        Notes(legend_lines(legends, explain), "quiet"),
        Notes(tally, "bad" if run.failed else "" if run.complete else "warning"),
    ]


def _facts(run: Run) -> list[tuple[str, str]]:
    settings = run.settings
    suite = [run.suite]
    if settings.rounds and run.is_bench:
        more = any(len(result.rounds) > settings.rounds for result in run.results)
        suite.append(units.count(settings.rounds, "round") + (" or more" if more else ""))
    if settings.thread_counts and not run.tuning:
        suite.append(threads_text(settings.thread_counts))
    facts = [
        ("suite", ", ".join(suite)),
        ("revision", _revisions(run)),
        ("started", f"{started_utc(run):%Y-%m-%d %H:%M %Z}"),
        ("machine", machine_summary(run.machine)),
        ("nodes", units.abridged(job_nodes(run.results), _MOST_NODES)),
        ("tags", pairs(run.tags)),
    ]
    return [(name, text) for name, text in facts if text]


def _revisions(run: Run) -> str:
    """The commit of each hub model."""
    found = dict.fromkeys((r.workload, r.revision) for r in run.results if r.revision)
    return ", ".join(commit if name == run.suite else f"{name}@{commit}" for name, commit in found)


def _tally(run: Run) -> str:
    statuses = Counter(result.status for result in run.results)
    tally = ", ".join(f"{number:,} {status}" for status, number in statuses.most_common())
    return f"{units.count(len(run.results), 'result')}: {tally}." if tally else "No results."


def _cut_short(run: Run) -> str:
    if not run.is_bench:
        return f"This {run.noun} was cut short: targets or rates may be missing."
    planned = run.settings.planned
    short = planned is not None and planned > len(run.results)
    lacks = f"it has {len(run.results):,} of {planned:,} results" if short else "it was cut short"
    return (
        f"This run is incomplete: {lacks}, and rounds may be missing. "
        "Finish it with `flopwatt run --resume FILE`."
    )
