"""Shows the jobs' states on stderr: a board on a terminal, and plain lines anywhere else."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from flopwatt.commands.fleet_folder import NodeState, NodeStatus
from flopwatt.features.fleet.view import tally, tone
from flopwatt.output.progress import displayable, live_display
from flopwatt.output.streams import is_terminal, say
from flopwatt.output.text import Line
from flopwatt.output.units import duration

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

    from flopwatt.features.fleet.states import Observer

_STYLES = {"good": "green", "bad": "red", "heading": "bold"}


@contextmanager
def show_jobs(jobs: Mapping[str, NodeStatus], noun: str) -> Iterator[Observer]:
    """`jobs` is the mapping that the monitor keeps up to date, and `noun` is what each is on."""
    if not is_terminal(sys.stderr):
        yield _Log()
        return
    from rich.text import Text

    began = time.monotonic()

    def draw(console: Console) -> Text:
        lines = board(dict(jobs), noun, time.monotonic() - began, console.height - 1)
        texts = (Text(displayable(text), _STYLES.get(style, "")) for text, style in lines)
        return Text("\n", no_wrap=True, overflow="ellipsis").join(texts)

    with live_display(draw) as console:
        yield _AboveBoard(console)


def board(jobs: Mapping[str, NodeStatus], noun: str, elapsed_s: float, height: int) -> list[Line]:
    """A line for each job if they fit, or else for each state."""
    lines = [Line(f"{tally(jobs, noun)} {duration(elapsed_s)} so far.", "heading")]
    if len(jobs) < height:
        width = max(map(len, jobs))
        return lines + [
            Line(f"  {name:{width}}  {job.words}", tone(job.state)) for name, job in jobs.items()
        ]
    for state in NodeState:
        if names := [name for name, job in jobs.items() if job.state is state]:
            lines.append(Line(f"  {state}: {' '.join(names)}", tone(state)))
    return lines


class _Log:
    def changed(self, name: str, status: NodeStatus) -> None:
        job = f" (job {status.job})" if status.job and not status.detail else ""
        say(f"{name}  {status.words}{job}")

    def note(self, text: str) -> None:
        say(text)


class _AboveBoard:
    """Prints failures above the board, since a large fleet's board has no room for the reasons."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def changed(self, name: str, status: NodeStatus) -> None:
        if tone(status.state) == "bad" and status.state is not NodeState.CANCELLED:
            self._console.out(displayable(f"{name}  {status.words}"), style="red")

    def note(self, text: str) -> None:
        self._console.out(displayable(text))
