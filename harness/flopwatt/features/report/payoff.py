"""Up to which size low-bit and sparse weights pay, in the terminal's words."""

from flopwatt.analysis.payoff import has_narrow_weights, payoffs
from flopwatt.analysis.ratios import ratios_in
from flopwatt.features.report.content import Content, ReportRow, ReportTable
from flopwatt.features.report.history import when
from flopwatt.features.report.runs import ReportRuns
from flopwatt.output.caveats import flags
from flopwatt.output.escape import plain
from flopwatt.output.payoff import COLUMNS, form_name, payoff_facts, shown_forms, step_rows, subject
from flopwatt.schema.payoff import Payoff
from flopwatt.schema.run import Run

# With more answers than this, as in a fleet, each starts folded.
_MOST_OPEN = 8
_HEADER = ("Form", "Size", *map(str.capitalize, COLUMNS), "Results")


def payoff(view: ReportRuns) -> Content:
    latest = _latest(view)
    tables = []
    for run, answer in latest:
        where = [view.machine(run)] * (len(view.machine_names) > 1)
        where += [] if view.on_main(run) else [f"branch {view.branch(run)}"]
        title = plain(", ".join([subject(answer), *where, when(run)]))
        facts = [ReportRow(fact, run=run) for fact in payoff_facts(answer)]
        steps = [
            ReportRow((form_name(form), row.label, *row.figures, *row.notes), run=run)
            for form in shown_forms(answer)
            for row in step_rows(answer, form)
        ]
        tables += [
            ReportTable(facts, title=title, folded=len(latest) > _MOST_OPEN),
            ReportTable(steps, _HEADER, f"Speed-ups: {title}", folded=True),
        ]
    return Content(tables=tables)


def _latest(view: ReportRuns) -> list[tuple[Run, Payoff]]:
    """Each shape's newest answer on each machine and branch. Ratios are taken within one run."""
    current = {id(entry.run) for entry in view.latest if has_narrow_weights(entry.result)}
    latest: dict[object, tuple[Run, Payoff]] = {}
    for run in reversed(view.runs):
        for answer in payoffs(run.results, ratios_in(run), flags) if id(run) in current else ():
            place = run.machine.hardware, view.machine(run), view.branch(run)
            latest.setdefault((place, subject(answer)), (run, answer))
    return list(latest.values())
