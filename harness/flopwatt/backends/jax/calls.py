"""Starts calls and waits for them. JAX allocates each call's outputs, which decides both."""

from collections import deque
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any

Run = Callable[[], Any]
Wait = Callable[[Any], object]

# JAX's GPU and TPU clients block the host once this many calls are in flight.
_IN_FLIGHT = 32
# The outputs of queued calls may take this share of the device's memory.
_OUTPUT_SHARE = 0.25


def wait_for_all(arrays: Sequence[Any]) -> None:
    for array in arrays:
        array.block_until_ready()


def waiter(*, several: bool) -> Wait:
    return wait_for_all if several else methodcaller("block_until_ready")


def keeping_outputs(run: Run) -> Run:
    """For cold caches: outputs that were dropped would be allocated again, still in the cache."""
    kept = None

    def call() -> Any:
        nonlocal kept
        kept = run()
        return kept

    return call


def recycling(
    compiled: Callable[..., list[Any]], latest: list[Any], operands: Sequence[Any]
) -> Run:
    """Gives each call the last one's output to overwrite, which `latest` always holds."""

    def call() -> list[Any]:
        latest[:] = compiled(*latest, *operands)
        return latest

    return call


class QueueLimit:
    """Lets only as many calls be queued as there is memory for their outputs."""

    def __init__(self, wait: Wait, output_bytes: int, memory_bytes: int | None) -> None:
        room = _OUTPUT_SHARE * memory_bytes / max(output_bytes, 1) if memory_bytes else _IN_FLIGHT
        self._room = max(1, int(room))
        self._wait = wait
        self._queued: deque[Any] = deque()
        self.wait: Wait = self._empty if self._room < _IN_FLIGHT else wait

    def limit(self, run: Run) -> Run:
        """`run` itself where JAX's own limit is enough."""

        def call() -> Any:
            if len(self._queued) >= self._room:
                self._wait(self._queued.popleft())
            self._queued.append(run())
            return self._queued[-1]

        return call if self._room < _IN_FLIGHT else run

    def _empty(self, result: Any) -> None:
        self._wait(result)
        self._queued.clear()
