"""Sentences for the user from a task that takes long, such as a conversion."""

from collections.abc import Callable


def _say(text: str) -> None:
    # Imported late, since workers must not load rich.
    from flopwatt.output.streams import say

    say(text)


_deliver: Callable[[str], None] = _say


def tell(text: str) -> None:
    """Print one line on the run's standard error at once, from a worker or from the run itself."""
    _deliver(text)


def send_with(deliver: Callable[[str], None]) -> None:
    """For a worker, whose own standard error the user does not see."""
    global _deliver
    _deliver = deliver
