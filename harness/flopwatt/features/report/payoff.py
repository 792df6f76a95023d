"""Up to which size low-bit and sparse weights pay, in the terminal's words."""

from flopwatt.analysis.payoff import has_narrow_weights, payoffs
from flopwatt.analysis.ratios import ratios_in
from flopwatt.features.report.content import Content, ReportRow, ReportTable
from flopwatt.features.report.latest import MOST_OPEN, latest_answers
from flopwatt.features.report.runs import ReportRuns
from flopwatt.output.caveats import flags
from flopwatt.output.payoff import COLUMNS, form_name, payoff_facts, shown_forms, step_rows, subject

_HEADER = ("Form", "Size", *map(str.capitalize, COLUMNS), "Results")


def payoff(view: ReportRuns) -> Content:
    latest = latest_answers(
        view, has_narrow_weights, lambda run: payoffs(run.results, ratios_in(run), flags), subject
    )
    tables = []
    for run, answer, title in latest:
        facts = [ReportRow(fact, run=run) for fact in payoff_facts(answer)]
        steps = [
            ReportRow((form_name(form), row.label, *row.figures, *row.notes), run=run)
            for form in shown_forms(answer)
            for row in step_rows(answer, form)
        ]
        tables += [
            ReportTable(facts, title=title, folded=len(latest) > MOST_OPEN),
            ReportTable(steps, _HEADER, f"Speed-ups: {title}", folded=True),
        ]
    return Content(tables=tables)
