"""The task that prepares a case in a worker, and the calls that the worker then holds."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import TYPE_CHECKING, TypeVar, cast

from msgspec import Struct, structs

from flopwatt.backends.built_in import traits_of
from flopwatt.core.measure.memory import release
from flopwatt.core.measure.outcome import LoadedModule, Outcome
from flopwatt.core.measure.timing import Timer, collector_paused
from flopwatt.core.plan.records import Item
from flopwatt.schema.result import Status

if TYPE_CHECKING:
    from flopwatt.core.measure.verified import VerifiedCall
    from flopwatt.core.runner.setup import Ready

S = TypeVar("S")


@dataclass(frozen=True)
class HeldCall:
    item: Item
    ready: "Ready"
    verified: "VerifiedCall"
    # Kept, since the case's peak of memory is counted from a time when it was there.
    reference: bytes
    _states: dict[object, object] = field(default_factory=dict)

    def state(self, kind: "Callable[[VerifiedCall], S]") -> S:
        """What a feature keeps with this call between tasks. It is made on first use."""
        if kind not in self._states:
            self._states[kind] = kind(self.verified)
        return cast(S, self._states[kind])


_HELD: dict[int, HeldCall] = {}


class LoadRuntime(Struct, frozen=True):
    """Import what an item needs. Many workers may do so at once, since no figure includes it."""

    item: Item

    def perform(self) -> float:
        """When it was done, on the monotonic clock."""
        from flopwatt.core.measure import slices, surroundings, whole_request  # noqa: F401
        from flopwatt.core.runner.imports import noting_imports
        from flopwatt.core.runner.setup import backend_of

        with collector_paused():
            with noting_imports():
                backend_of(self.item)
            late = traits_of(self.item.target.backend).late_imports
            for name in late.get(self.item.case.form, ()):
                import_module(name)
            # Each case collects garbage twice, which would go through all the runtime's objects.
            gc.freeze()
        return time.monotonic()


class Prepare(Struct, frozen=True):
    """Prepare an item and verify its first call. If it passes, hold it for later tasks."""

    item: Item
    reference: bytes
    # Later tasks name the call by this. A call that already has this key is freed first.
    key: int = 0
    # Whether each call is a whole request, with inputs from the host and outputs back to it.
    serve: bool = False
    # Whether to keep what the first call returned, for a later task.
    keep_outputs: bool = False

    def perform(self) -> Outcome:
        from flopwatt.core.plan.workloads import file_digest
        from flopwatt.core.runner.imports import is_code, noting_imports, take_noted

        file, own = self.item.case.file, []
        with suppress(OSError):  # loading the file says what is wrong with it
            if file and is_code(file) and (digest := file_digest(file)):
                own.append(LoadedModule(name=file, file=file, digest=digest))
        with noting_imports():
            outcome = self._prepare()
        return structs.replace(outcome, modules=(*own, *take_noted()))

    def _prepare(self) -> Outcome:
        # Loaded before the case's memory is counted, although only later tasks use them.
        from flopwatt.core.measure import surroundings, trial, whole_request  # noqa: F401
        from flopwatt.core.runner.setup import ready
        from flopwatt.core.workers.child import serve_while

        if _HELD.pop(self.key, None):
            release()
        case = ready(self.item, self.item.threads, self.reference, serve=self.serve)
        if case.enclose is None:
            return self._hold(case)
        return case.enclose(lambda: serve_while(self._hold(case), lambda: self.key in _HELD))

    def _hold(self, case: "Ready") -> Outcome:
        from flopwatt.core.measure.verified import verify
        from flopwatt.core.measure.whole_request import served

        with case.located():
            calls = case.prepare()
            if self.serve:
                calls = (served(call, case.proof.on_cpu) for call in calls)
            verified = verify(calls, case.proof, Timer(), self.keep_outputs)
        if verified.outcome.status == Status.OK:
            _HELD[self.key] = HeldCall(self.item, case, verified, self.reference)
        return verified.outcome


@contextmanager
def held_call(key: int = 0) -> Iterator[HeldCall]:
    """For a task's `perform`. An error raised inside gains the user's file and line."""
    held = _HELD[key]
    with held.ready.located():
        yield held


def free_call(key: int = 0) -> None:
    del _HELD[key]


def free_host_data(key: int) -> None:
    """Keep the call, but not the data on the host that it was prepared from."""
    held = _HELD[key]
    ready = replace(held.ready, prepare=lambda: iter(()))
    _HELD[key] = replace(held, ready=ready, reference=b"")
