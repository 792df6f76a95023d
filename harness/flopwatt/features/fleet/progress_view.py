"""Shows the nodes' states on stderr: a board on a terminal, and plain lines anywhere else."""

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

    from flopwatt.features.fleet.monitor import Observer

_STYLES = {"good": "green", "bad": "red", "heading": "bold"}


@contextmanager
def show_nodes(nodes: Mapping[str, NodeStatus]) -> Iterator[Observer]:
    """`nodes` is the mapping that the monitor keeps up to date."""
    if not is_terminal(sys.stderr):
        yield _Log()
        return
    from rich.text import Text

    began = time.monotonic()

    def draw(console: Console) -> Text:
        lines = board(dict(nodes), time.monotonic() - began, console.height - 1)
        texts = (Text(displayable(text), _STYLES.get(style, "")) for text, style in lines)
        return Text("\n", no_wrap=True, overflow="ellipsis").join(texts)

    with live_display(draw) as console:
        yield _AboveBoard(console)


def board(nodes: Mapping[str, NodeStatus], elapsed_s: float, height: int) -> list[Line]:
    """A line for each node if they fit, or else for each state."""
    lines = [Line(f"{tally(nodes)} {duration(elapsed_s)} so far.", "heading")]
    if len(nodes) < height:
        width = max(map(len, nodes))
        return lines + [
            Line(f"  {name:{width}}  {node.words}", tone(node.state))
            for name, node in nodes.items()
        ]
    for state in NodeState:
        if names := [name for name, node in nodes.items() if node.state is state]:
            lines.append(Line(f"  {state}: {' '.join(names)}", tone(state)))
    return lines


class _Log:
    def changed(self, name: str, node: NodeStatus) -> None:
        job = f" (job {node.job})" if node.job and not node.detail else ""
        say(f"{name}  {node.words}{job}")

    def note(self, text: str) -> None:
        say(text)


class _AboveBoard:
    """Prints failures above the board, since a large fleet's board has no room for the reasons."""

    def __init__(self, console: Console) -> None:
        self._console = console

    def changed(self, name: str, node: NodeStatus) -> None:
        if tone(node.state) == "bad" and node.state is not NodeState.CANCELLED:
            self._console.out(displayable(f"{name}  {node.words}"), style="red")

    def note(self, text: str) -> None:
        self._console.out(displayable(text))
