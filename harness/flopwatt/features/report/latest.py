"""The newest of the answers that are each worked out within one run."""

from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from flopwatt.features.report.history import when
from flopwatt.features.report.runs import ReportRuns
from flopwatt.output.escape import plain
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run

Answer = TypeVar("Answer")

# With more answers than this, as in a fleet, each starts folded.
MOST_OPEN = 8


class Latest(NamedTuple, Generic[Answer]):
    run: Run
    answer: Answer
    title: str


def latest_answers(
    view: ReportRuns,
    concerns: Callable[[Result], bool],
    answers: Callable[[Run], Iterable[Answer]],
    subject: Callable[[Answer], str],
) -> list[Latest[Answer]]:
    """Each subject's newest on each machine and branch, from the runs whose results it concerns."""
    current = {id(entry.run) for entry in view.latest if concerns(entry.result)}
    latest: dict[object, Latest[Answer]] = {}
    for run in reversed(view.runs):
        for answer in answers(run) if id(run) in current else ():
            place = run.machine.hardware, view.machine(run), view.branch(run)
            where = [view.machine(run)] * (len(view.machine_names) > 1)
            where += [] if view.on_main(run) else [f"branch {view.branch(run)}"]
            title = plain(", ".join([subject(answer), *where, when(run)]))
            latest.setdefault((place, subject(answer)), Latest(run, answer, title))
    return list(latest.values())
