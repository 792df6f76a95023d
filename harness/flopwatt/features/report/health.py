"""What is wrong with each machine, in the words that close `run` and `show`."""

from collections import defaultdict
from typing import NamedTuple

from flopwatt.analysis.health import machine_health
from flopwatt.features.report.runs import NAMED, ReportRuns
from flopwatt.output.document import Notes
from flopwatt.output.summary import health_notes
from flopwatt.output.units import abridged


class HealthLine(NamedTuple):
    text: str
    is_fault: bool
    machines: list[str]
    # Those machines in words. Empty in a report of one machine.
    where: str


def health_lines(view: ReportRuns) -> list[HealthLine]:
    """Of each machine's latest run, on any branch. Faults come first."""
    latest = {(run.machine.hardware, view.machine(run)): run for run in view.runs}
    machines = defaultdict(list)
    for (_, machine), run in latest.items():
        for block in health_notes(machine_health(run)):
            assert isinstance(block, Notes)
            for line in block.lines:
                machines[line, block.tone == "warning"].append(machine)
    lines = [
        HealthLine(text, is_fault, names, abridged(names, NAMED) if len(latest) > 1 else "")
        for (text, is_fault), names in machines.items()
    ]
    return sorted(lines, key=lambda line: not line.is_fault)
