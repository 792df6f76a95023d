"""What a search will try, and how it is going: a bar on a terminal, and lines anywhere else."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from flopwatt.analysis.grouping import grouped
from flopwatt.features.load.view import per_second, seconds
from flopwatt.features.tune.search.loop import Phase, Step
from flopwatt.features.tune.session import Confirming, Judging, Progress
from flopwatt.features.tune.view.answer import Findings
from flopwatt.output import units
from flopwatt.output.document import Document, Facts, Heading, Notes
from flopwatt.output.labels import machine_summary, target_label
from flopwatt.output.progress import displayable, live_display
from flopwatt.output.streams import is_terminal, say
from flopwatt.schema.precision import UNSTATED
from flopwatt.schema.tune import Figures, Objective, Setting

if TYPE_CHECKING:
    from rich.console import RenderableType

    from flopwatt.features.tune.planning import TunePlan

# A search takes a step every second or so, and a log needs fewer lines.
_LINE_EVERY_S = 10.0
_LADDERS = ("batch", "threads", "instances")


def opening(plan: TunePlan) -> str:
    settings = units.count(len(plan.items), "setting")
    return f"Tuning {plan.base.run.suite} {_asked(plan)}: {settings}, in up to {_budget(plan)}."


def plan_document(plan: TunePlan) -> Document:
    settings = plan.space.settings
    whole = _ranges(settings)
    facts = [
        ("machine", machine_summary(plan.base.run.machine)),
        ("search", _asked(plan)),
        ("settings", f"{len(settings):,}, of which the search tries the promising ones"),
        *whole.items(),
        *((axis.name, ", ".join(axis.values)) for axis in plan.question.axes),
        ("defaults", _name(plan, plan.space.defaults[0])),
        ("time", f"up to {_budget(plan)}"),
    ]

    def version(setting: Setting) -> str:
        item = plan.items[setting]
        precision = "" if setting.precision == UNSTATED else f"/{setting.precision}"
        return f"{item.case.workload}{precision}  {target_label(item.target.name, item.options)}"

    lines = []
    for label, own in grouped(settings, version).items():
        narrower = [f"{name} {each}" for name, each in _ranges(own).items() if each != whole[name]]
        lines.append(f"{label}  only {'; '.join(narrower)}" if narrower else label)
    return [Heading(f"Plan for tuning {plan.base.run.suite}"), Facts(facts), Notes(lines)]


def plan_data(plan: TunePlan) -> object:
    question = plan.question
    return {
        "suite": plan.base.run.suite,
        "objective": question.objective.value,
        "target_p99_s": question.p99_s,
        "seconds": question.budget_s,
        "defaults": plan.space.defaults[0],
        "settings": plan.space.settings,
    }


@contextmanager
def show_progress(plan: TunePlan, started_s: float) -> Iterator[Callable[[Progress], None]]:
    """Yields the function to call with the search's progress."""
    if not is_terminal(sys.stderr):
        yield _Log(plan).report
        return
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    budget_s, lines = plan.question.budget_s, ["starting", ""]

    def draw(_: object) -> RenderableType:
        spent_s = time.monotonic() - started_s
        doing, leader = (Text(displayable(each), no_wrap=True, overflow="crop") for each in lines)
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(budget_s, spent_s, width=16), _clock(plan, spent_s), doing)
        return Group(row, leader)

    def report(progress: Progress) -> None:
        lines[:] = _doing(plan, progress), _leader(plan, progress)

    with live_display(draw):
        yield report


class _Log:
    def __init__(self, plan: TunePlan) -> None:
        self._plan, self._due_s = plan, 0.0
        self._phase: Phase | None = None

    def report(self, progress: Progress) -> None:
        if isinstance(step := progress.doing, Step):
            if step.phase is self._phase and progress.spent_s < self._due_s:
                return
            self._phase, self._due_s = step.phase, progress.spent_s + _LINE_EVERY_S
        leader = _leader(self._plan, progress) if isinstance(step, Step) else ""
        said = "; ".join(filter(None, (_doing(self._plan, progress), leader)))
        say(f"[{_clock(self._plan, progress.spent_s)}] {said}")


def _clock(plan: TunePlan, spent_s: float) -> str:
    total = f"{plan.question.budget_s:.0f}"
    return f"{spent_s:>{len(total)}.0f}/{total} s"


def _doing(plan: TunePlan, progress: Progress) -> str:
    doing = progress.doing
    if isinstance(doing, Step):
        if doing.phase is Phase.FINAL:
            return f"final round {doing.round}, of {units.count(len(doing.settings), 'setting')}"
        return f"short trials, {doing.tried:,} of {len(plan.items):,} settings tried"
    if isinstance(doing, Judging):
        item = doing.item
        return f"fidelity of {item.case.id} on {target_label(item.target.name, item.options)}"
    if isinstance(doing, Confirming):
        return f"load test of {_name(plan, doing.setting)}"
    if doing.confirmed_per_s is not None:
        return f"it met the p99 at {per_second(doing.confirmed_per_s)}"
    return f"not confirmed: {doing.reason}"


def _leader(plan: TunePlan, progress: Progress) -> str:
    if progress.leader is None or progress.figures is None:
        return ""
    unit = plan.items[progress.leader].case.work.unit or "items"
    figure = _figure(plan.question.objective, progress.figures, unit)
    return f"best so far: {_name(plan, progress.leader)}, about {figure}"


def _figure(objective: Objective, figures: Figures, unit: str) -> str:
    if objective is Objective.LATENCY:
        return seconds(figures.latency_s)
    if objective is Objective.ENERGY and figures.joules_per_item:
        return f"{units.quantity(figures.joules_per_item, units.JOULES)} an item"
    if objective is Objective.COST and figures.cost_per_million:
        return f"{units.significant(figures.cost_per_million)} a million"
    if figures.served_per_s:
        return f"{per_second(figures.served_per_s)} within the p99"
    return units.quantity(figures.items_per_s, units.rate_of(unit))


def _name(plan: TunePlan, setting: Setting) -> str:
    run, case = plan.base.run, plan.items[setting].case
    return f"{case.workload} on " * bool(case.variant) + Findings(run, plan.tuning).name(setting)


def _ranges(settings: Sequence[Setting]) -> dict[str, str]:
    counts = {name: sorted({getattr(each, name) for each in settings}) for name in _LADDERS}
    return {name: ", ".join(map(str, values)) for name, values in counts.items()}


def _asked(plan: TunePlan) -> str:
    p99_s = plan.question.p99_s
    return f"by {plan.question.objective}" + (
        f", within a p99 of {seconds(p99_s)}" if p99_s else ""
    )


def _budget(plan: TunePlan) -> str:
    return f"{plan.question.budget_s:,g} s"
