"""The sections that have only tables: what failed, warnings, the machines and the runs."""

from collections.abc import Iterable

from flopwatt.analysis.grouping import grouped
from flopwatt.features.load.view import verdict
from flopwatt.features.report.history import when
from flopwatt.features.report.model import (
    Content,
    ReportRow,
    ReportRuns,
    ReportTable,
    with_conditions,
)
from flopwatt.output.cards import card_facts, size
from flopwatt.output.labels import machine_summary, pairs
from flopwatt.schema.result import over_limit
from flopwatt.schema.run import NODE_TAG, Run
from flopwatt.series.entries import ResultEntry, latest

# With more machines than this, each starts folded.
_UNFOLDED = 2
# And with more than this, they are folded together into a line each.
_LISTED = 24


def failures(view: ReportRuns) -> Content:
    def rows(found: Iterable[ResultEntry]) -> list[ReportRow]:
        return [row(view, e, e.result.status, e.result.reason or "") for e in found]

    header = ("Case", "Target", "Status", "Why")
    # Take the latest results node by node, so that one node's success does not hide another's
    # failure.
    nodes = grouped(view.entries, lambda entry: entry.run.tags.get(NODE_TAG))
    newest = [entry for own in nodes.values() for entry in latest(own)]
    failed = rows(entry for entry in newest if entry.result.failed)
    failed += [row(view, e, "--max-drop", why) for e in newest if (why := over_limit(e.result))]
    loads = [(e, e.result.load) for e in newest if e.result.missed and e.result.load]
    failed += [row(view, entry, "under load", verdict(load)) for entry, load in loads]
    passed_over = rows(e for e in view.latest if not (e.result.ok or e.result.failed))
    title = "Unsupported or skipped"
    return Content(
        tables=[ReportTable(failed, header), ReportTable(passed_over, header, title, folded=True)]
    )


def warnings(view: ReportRuns) -> Content:
    rows = [row(view, entry, text) for entry in view.latest for text in entry.result.warnings]
    header = ("Case", "Target", "Warning")
    return Content(tables=[ReportTable(rows, header, "On the latest results", folded=True)])


def machines(view: ReportRuns) -> Content:
    last = {(run.machine.hardware, run.machine.host): run for run in view.runs}
    crowded = len(last) > _LISTED
    shown = {run.machine.hardware: run for run in last.values()} if crowded else last
    tables = [
        ReportTable(_facts(run), title=machine_summary(run.machine), folded=len(last) > _UNFOLDED)
        for run in shown.values()
    ]
    if crowded:
        header = ("Host", "Hardware", "Operating system", "Drivers", "Software")
        rows = [_line(run) for run in last.values()]
        tables.append(ReportTable(rows, header, f"All {len(last):,} machines", folded=True))
    return Content(tables=tables)


def runs(view: ReportRuns) -> Content:
    rows = [
        ReportRow((when(run), run.id, run.suite, run.machine.host, pairs(run.tags)))
        for run in reversed(view.runs)
    ]
    header = ("Started (UTC)", "Id", "Suite", "Host", "Tags")
    return Content(tables=[ReportTable(rows, header, "Newest first", folded=len(rows) > 10)])


def row(view: ReportRuns, entry: ResultEntry, *cells: str) -> ReportRow:
    case = with_conditions(entry.result.case, entry.family)
    target = filter(None, [entry.run.tags.get(NODE_TAG), view.names[entry.target]])
    return ReportRow((case, " ".join(target), *cells), entry)


def _line(run: Run) -> ReportRow:
    machine = run.machine
    versions = dict.fromkeys(card.driver_version for card in machine.accelerators)
    drivers, software = ", ".join(filter(None, versions)), pairs(run.software, " ")
    return ReportRow((machine.host, machine.hardware, machine.os or "", drivers, software))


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
    return [ReportRow((name, text)) for name, text in facts if text]
