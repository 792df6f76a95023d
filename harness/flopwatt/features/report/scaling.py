"""What several ranks gain over one device in training, in the terminal's words."""

from flopwatt.analysis.scaling import is_data_parallel, scalings
from flopwatt.features.report.content import Content, ReportRow, ReportTable
from flopwatt.features.report.latest import MOST_OPEN, latest_answers
from flopwatt.features.report.runs import ReportRuns
from flopwatt.output.caveats import flags
from flopwatt.output.scaling import COLUMNS, energy_note, step_row, subject
from flopwatt.schema.scaling import ScalingStep

_HEADER = ("Ranks", *map(str.capitalize, COLUMNS), "Notes")


def training_scaling(view: ReportRuns) -> Content:
    latest = latest_answers(view, is_data_parallel, lambda run: scalings(run, flags), subject)
    tables = []
    for run, answer, title in latest:
        rows = [ReportRow(_cells(step), run=run) for step in answer.steps]
        tables.append(ReportTable(rows, _HEADER, title, folded=len(latest) > MOST_OPEN))
    return Content(tables=tables)


def _cells(step: ScalingStep) -> tuple[str, ...]:
    row = step_row(step)
    notes = "; ".join(filter(None, [*row.notes, energy_note(step)]))
    return row.label, *(row.figures or [""] * len(COLUMNS)), notes
