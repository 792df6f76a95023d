"""A live display on stderr, which is redrawn in place and erased at the end."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from flopwatt.output.escape import plain
from flopwatt.output.streams import encodable

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

# Drawing takes CPU time from the measurement, so it is done rarely.
_REFRESHES_PER_SECOND = 2


def displayable(text: str) -> str:
    """`text` as one line with no control characters, in stderr's encoding."""
    return encodable(plain(text), sys.stderr)


@contextmanager
def live_display(draw: Callable[[Console], RenderableType]) -> Iterator[Console]:
    """Shows what `draw` returns. Lines printed on the console stay above the display."""
    from rich.console import Console
    from rich.live import Live

    console = Console(file=sys.stderr, highlight=False)
    with Live(
        console=console,
        get_renderable=lambda: draw(console),
        transient=True,
        refresh_per_second=_REFRESHES_PER_SECOND,
        redirect_stdout=False,
        redirect_stderr=False,
    ):
        yield console
