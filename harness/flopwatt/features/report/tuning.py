"""Each search for settings: its trials as points, and its answer in the terminal's words."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from flopwatt.analysis.grouping import grouped
from flopwatt.features.report.comparisons import scaled
from flopwatt.features.report.content import (
    NO_TARGET,
    Chart,
    ChartSeries,
    Content,
    ReportRow,
    ReportTable,
)
from flopwatt.features.report.curves import is_wide
from flopwatt.features.report.history import when
from flopwatt.features.report.runs import ReportRuns
from flopwatt.features.tune.view.answer import Findings, answer_facts, flags, headline
from flopwatt.features.tune.view.document import columns, remarks
from flopwatt.features.tune.view.ranking import Measured, can_win, unbeaten
from flopwatt.features.tune.view.read_back import read_back_notes
from flopwatt.features.tune.view.snippets import snippets
from flopwatt.output.escape import plain
from flopwatt.output.labels import outcome
from flopwatt.output.units import JOULES, SECONDS, Unit, common_unit, rate_of
from flopwatt.schema.run import Run
from flopwatt.schema.tune import Figures, Tuning


class _Axis(NamedTuple):
    name: str
    read: Callable[[Figures], float | None]
    units: Sequence[Unit]
    words: str = ""


def tuning(view: ReportRuns) -> Content:
    charts: list[Chart] = []
    tables: list[ReportTable] = []
    for found in _searches(view):
        run = found.run
        where = [view.machine(run)] * (len(view.machine_names) > 1)
        where += [] if view.on_main(run) else [f"branch {view.branch(run)}"]
        title = plain(", ".join([run.suite, *where, when(run)]))
        latency = _Axis("latency", lambda f: f.latency_s, SECONDS, " a call")
        rate = _Axis("throughput", lambda f: f.items_per_s, rate_of(found.unit))
        energy = _Axis("energy", lambda f: f.joules_per_item, JOULES, " an item")
        charts += _chart(view, found, title, latency, rate)
        charts += _chart(view, found, title, rate, energy)
        tables += [_answer(found, title), _trials(found, title)]
    return Content(charts, tables, tables_first=True)


def _searches(view: ReportRuns) -> list[Findings]:
    """The latest answer to each question, newest first."""
    latest: dict[object, tuple[Run, Tuning]] = {}
    for run in reversed(view.runs):
        if (asked := run.tuning) and view.branch(run) in view.branch_names:
            question = (
                run.suite,
                asked.objective,
                asked.target_p99_s,
                repr(run.settings.selection),
                repr(run.settings.fidelity_limits),
            )
            latest.setdefault((view.machine(run), view.branch(run), question), (run, asked))
    return [Findings(*search) for search in latest.values()]


def _answer(found: Findings, title: str) -> ReportTable:
    run = found.run
    rows = [ReportRow(fact, run=run) for fact in answer_facts(found)]
    doubts = read_back_notes(each.trial for each in found.tried)
    rows += [ReportRow(("read back", note), run=run) for note in doubts]
    for words, lines in snippets(run, found.best) if found.best else ():
        rows.append(ReportRow(("to apply", words), run=run, code=lines))
    return ReportTable(rows, title=f"{headline(found)}: {title}")


def _notes(found: Findings, each: Measured) -> list[str]:
    rough = [] if each.trial.finalist else ["rough"]
    return [*remarks(found, each), *rough, *flags(each.result)]


def _trials(found: Findings, title: str) -> ReportTable:
    filled = {name: cells for name, cells in columns(found, found.tried).items() if any(cells)}
    rows = [
        (found.label(each.setting), *cells, ", ".join(_notes(found, each)))
        for each, *cells in zip(found.tried, *filled.values(), strict=True)
    ]
    blank = [""] * len(filled)
    lost = ((s, result) for s, result in found.results.items() if found.of(s) is None)
    rows += [(found.name(setting), *blank, outcome(result)) for setting, result in lost]
    header = ("Setting", *map(str.capitalize, filled), "Notes")
    listed = [ReportRow(cells, run=found.run) for cells in rows]
    return ReportTable(listed, header, f"Every trial: {title}", folded=True)


def _chart(view: ReportRuns, found: Findings, title: str, x: _Axis, y: _Axis) -> Iterator[Chart]:
    drawn = [each for each in found.tried if x.read(each.figures) and y.read(each.figures)]
    if not drawn:
        return
    xs, ys = ([axis.read(each.figures) or 0 for each in drawn] for axis in (x, y))
    across, up = common_unit(xs, x.units), common_unit(ys, y.units)
    front = {each.setting for each in unbeaten(found.tried, found.tuning)}

    def hint(each: Measured) -> str:
        notes = [*_notes(found, each), *["unbeaten"] * (each.setting in front)]
        return plain("; ".join([found.counts(each.setting), *notes]))

    def role(each: Measured) -> str:
        eligible = "" if can_win(each, found.tuning) else "excluded"
        return ", ".join(found.roles(each.setting)) or eligible

    series = [
        ChartSeries(
            target=NO_TARGET,
            machine=view.machine(found.run),
            branch=view.branch(found.run),
            name=plain(label),
            caveats=plain(", ".join(dict.fromkeys(f for e in own for f in flags(e.result)))),
            x=[scaled(x.read(each.figures), across) or 0 for each in own],
            y=[scaled(y.read(each.figures), up) for each in own],
            hints=list(map(hint, own)),
            roles=list(map(role, own)),
        )
        for label, own in grouped(drawn, lambda each: found.label(each.setting)).items()
    ]
    yield Chart(
        kind="settings",
        title=f"{title}: {y.name} against {x.name}",
        workload=drawn[0].result.workload,
        precision=drawn[0].result.precision,
        series=series,
        unit=plain(up.name + y.words),
        x_title=plain(across.name + x.words),
        x_scale="log" if is_wide(xs) else "linear",
        y_scale="log" if is_wide(ys) else "linear",
    )
