"""Lets a scheduler's SIGTERM, or a closed terminal, stop a run as tidily as Ctrl-C does."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stops_as_interrupts() -> Iterator[None]:
    """A signal that the program already handles or ignores (nohup) is left alone."""
    stops = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    in_main = threading.current_thread() is threading.main_thread()
    taken = [stop for stop in stops if in_main and signal.getsignal(stop) == signal.SIG_DFL]
    for stop in taken:
        signal.signal(stop, signal.default_int_handler)
    try:
        yield
    finally:
        for stop in taken:
            signal.signal(stop, signal.SIG_DFL)
