"""The time, and the sleep between queries that Ctrl-C cuts short."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# How soon a sleep notices Ctrl-C.
_SLICE_S = 0.1


class Clock:
    interrupted = False

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        end = self.now() + seconds
        while not self.interrupted and (left := end - self.now()) > 0:
            time.sleep(min(left, _SLICE_S))

    @contextmanager
    def catching_stops(self) -> Iterator[None]:
        """Make Ctrl-C and SIGTERM only set `interrupted`, so that no step is left half done.

        SIGHUP is left alone: a dropped login should not cancel hours of work.
        """

        def note(*_: object) -> None:
            self.interrupted = True

        in_main = threading.current_thread() is threading.main_thread()
        stops = (signal.SIGINT, signal.SIGTERM) if in_main else ()
        taken = [stop for stop in stops if signal.getsignal(stop) != signal.SIG_IGN]
        before = {stop: signal.signal(stop, note) for stop in taken}
        try:
            yield
        finally:
            for stop, handler in before.items():
                signal.signal(stop, handler)
