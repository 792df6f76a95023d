"""Shows a run's progress on stderr: a bar on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from flopwatt.output.caveats import caveats
from flopwatt.output.labels import outcome, target_label
from flopwatt.output.progress import displayable, live_display
from flopwatt.output.streams import is_terminal, say
from flopwatt.output.units import SECONDS, duration, quantity

if TYPE_CHECKING:
    from flopwatt.features.run.forecast import RunProgress
    from flopwatt.schema.result import Result


@contextmanager
def show_progress() -> Iterator[Callable[[RunProgress], None]]:
    """Yields the function to call with the run's progress."""
    if is_terminal(sys.stderr):
        with _bar() as report:
            yield report
    else:
        yield _log


def result_line(result: Result) -> str:
    text = outcome(result)
    if result.ok and result.latency_s:
        text = ", ".join([quantity(result.latency_s.median, SECONDS), *caveats(result)])
    return f"{result.case}  {target_label(result.target, result.options)}  {text}"


def _time_left(progress: RunProgress) -> str:
    more = f"up to {math.ceil(progress.budget_left_s):,} s more"
    if progress.round > progress.rounds:
        return f"extra round {progress.round}, {more}"
    left = f"{duration(progress.seconds_left)} left"
    return f"{left}, and {more}" if progress.budget_left_s else left


def _log(progress: RunProgress) -> None:
    if progress.judging:
        item = progress.item
        say(f"Fidelity of {item.case.id} on {target_label(item.target.name, item.result_options)}")
    if progress.result is None:
        return
    total = str(progress.total)
    left = f"  ({_time_left(progress)})" if progress.done < progress.total else ""
    say(f"[{progress.done:>{len(total)}}/{total}] {result_line(progress.result)}{left}")


@contextmanager
def _bar() -> Iterator[Callable[[RunProgress], None]]:
    from rich import progress as bars
    from rich.table import Column

    bar = bars.Progress(
        bars.BarColumn(bar_width=16),
        bars.TextColumn("{task.fields[status]}", markup=False),
        bars.TextColumn(
            "{task.description}",
            markup=False,
            table_column=Column(ratio=1, no_wrap=True, overflow="crop"),
        ),
        expand=True,
    )
    task = bar.add_task("", status="starting")

    def report(progress: RunProgress) -> None:
        item, result = progress.item, progress.result
        extra = progress.round > progress.rounds
        planned = "" if extra else f"round {progress.round}/{progress.rounds}, "
        bar.update(
            task,
            completed=progress.done,
            total=progress.total,
            status="fidelity" if progress.judging else planned + _time_left(progress),
            description=displayable(f"{item.target.name} {item.case.workload}"),
        )
        if result is not None and (progress.round == 1 or result.failed):
            console.out(displayable(result_line(result)), style="red" if result.failed else None)

    with live_display(lambda _: bar) as console:
        yield report
