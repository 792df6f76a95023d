"""The sections that have only tables: what failed, warnings, the machines and the runs."""

from collections.abc import Iterable

from msgspec.structs import replace

from flopwatt.analysis.grouping import grouped
from flopwatt.features.load.view import verdict
from flopwatt.features.report.content import Content, ReportRow, ReportTable
from flopwatt.features.report.history import when
from flopwatt.features.report.load import load_tests
from flopwatt.features.report.runs import ReportRuns, with_conditions
from flopwatt.features.report.standings import MOST_LIKE_MACHINES
from flopwatt.output.cards import card_facts, size
from flopwatt.output.labels import machine_summary, pairs
from flopwatt.schema.cautions import reworded
from flopwatt.schema.result import over_limit
from flopwatt.schema.run import Run
from flopwatt.series.entries import ResultEntry
from flopwatt.series.machines import given_name
from flopwatt.series.revisions import branch_of, revision_of

# With more machines than this, each starts folded.
_UNFOLDED = 2
# And with more than this, they are folded together into a line each.
_LISTED = 24


def failures(view: ReportRuns) -> Content:
    def rows(found: Iterable[ResultEntry]) -> list[ReportRow]:
        return [row(view, e, e.result.status, e.result.reason or "") for e in found]

    header = ("Case", "Target", "Status", "Why")
    newest = [state.latest for state in view.newest]
    failed = rows(entry for entry in newest if entry.result.failed)
    failed += [row(view, e, "--max-drop", why) for e in newest if (why := over_limit(e.result))]
    loads = [(e, e.result.load) for e in load_tests(view) if e.result.missed and e.result.load]
    failed += [row(view, entry, "under load", verdict(load)) for entry, load in loads]
    passed_over = _shared_rows(
        view,
        (
            (e, (e.result.status, e.result.reason or ""))
            for e in newest
            if not (e.result.ok or e.result.failed)
        ),
    )
    title = "Unsupported or skipped"
    return Content(
        tables=[ReportTable(failed, header), ReportTable(passed_over, header, title, folded=True)]
    )


def warnings(view: ReportRuns) -> Content:
    found = (
        (state.latest, (text,))
        for state in view.current
        for text in reworded(
            text for entry in state.repeats or [state.latest] for text in entry.result.warnings
        )
    )
    header = ("Case", "Target", "Warning")
    rows = _shared_rows(view, found)
    return Content(tables=[ReportTable(rows, header, "On the latest results", folded=True)])


def machines(view: ReportRuns) -> Content:
    last = {(run.machine.hardware, view.machine(run)): run for run in view.runs}
    crowded = len(last) > _LISTED
    shown = {run.machine.hardware: run for run in last.values()} if crowded else last
    tables = [
        ReportTable(_facts(run), title=_title(run), folded=len(last) > _UNFOLDED)
        for run in shown.values()
    ]
    if crowded:
        header = ("Machine", "Hardware", "Operating system", "Drivers", "Software")
        rows = [_line(view, run) for run in last.values()]
        tables.append(ReportTable(rows, header, f"All {len(last):,} machines", folded=True))
    return Content(tables=tables)


def runs(view: ReportRuns) -> Content:
    header = ("Started (UTC)", "Id", "Suite", "Host", "Commit", "Branch", "Tags")
    rows = [_run_row(run) for run in reversed(view.runs)]
    return Content(tables=[ReportTable(rows, header, "Newest first", folded=len(rows) > 10)])


def row(view: ReportRuns, entry: ResultEntry, *cells: str, machine: str | None = None) -> ReportRow:
    case = with_conditions(entry.result.case, entry.family)
    return ReportRow((case, view.label(entry, machine), *cells), entry)


def _shared_rows(
    view: ReportRuns, found: Iterable[tuple[ResultEntry, tuple[str, ...]]]
) -> list[ReportRow]:
    """A row for each entry and its cells, or one for all where many like machines share them."""
    rows = []
    groups = grouped(found, lambda pair: (pair[0].series, view.branch(pair[0].run), pair[1]))
    for (*_, cells), alike in groups.items():
        if len(alike) > MOST_LIKE_MACHINES:
            shared = row(view, alike[0][0], *cells, machine=f"{len(alike):,} machines'")
            rows.append(shared._replace(machines=[view.machine(e.run) for e, _ in alike]))
        else:
            rows += [row(view, entry, *cells) for entry, _ in alike]
    return rows


def _title(run: Run) -> str:
    """A fleet's nodes may share a host name."""
    return machine_summary(replace(run.machine, host=given_name(run) or run.machine.host))


def _run_row(run: Run) -> ReportRow:
    place = run.machine.host, revision_of(run) or "", branch_of(run) or ""
    return ReportRow((when(run), run.id, run.suite, *place, pairs(run.tags)), run=run)


def _line(view: ReportRuns, run: Run) -> ReportRow:
    machine = run.machine
    versions = dict.fromkeys(card.driver_version for card in machine.accelerators)
    drivers, software = ", ".join(filter(None, versions)), pairs(run.software, " ")
    cells = view.machine(run), machine.hardware, machine.os or "", drivers, software
    return ReportRow(cells, run=run)


def _facts(run: Run) -> list[ReportRow]:
    machine = run.machine
    cores = {
        "physical": machine.physical_cores,
        "logical": machine.logical_cores,
        "usable": machine.usable_cores,
    }
    facts = [
        ("Hardware", machine.hardware),
        ("CPU", ", ".join(filter(None, [machine.cpu, machine.architecture]))),
        ("Cores", ", ".join(f"{number} {kind}" for kind, number in cores.items() if number)),
        ("Instruction sets", " ".join(machine.instruction_sets)),
        ("Last-level cache", size(machine.cache_bytes)),
        ("Memory", size(machine.memory_bytes)),
        ("Operating system", machine.os),
        ("Governor", machine.governor),
        *(
            (card.name, "; ".join(" ".join(fact).strip() for fact in card_facts(card)) or card.kind)
            for card in machine.accelerators
        ),
        *((f"Power source {s.name}", f"{s.scope}: {s.covers}") for s in run.sources),
        ("Software", pairs(run.software, " ")),
        ("Latest run", run.id),
    ]
    return [ReportRow((name, text), run=run) for name, text in facts if text]
