"""A user's own benchmark: setting it up, and judging it by what it declares."""

import math
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from dataclasses import replace as altered
from functools import partial

import numpy as np
from msgspec.structs import replace

from flopwatt.backends.base import Prepared
from flopwatt.backends.calls import (
    ArgumentWatch,
    CallDevice,
    arrays_in,
    call_device,
    finished_reset,
    prepared_call,
)
from flopwatt.core.measure.memory import release
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.timing import call_once
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.setup import Ready
from flopwatt.forms.callable.benchmark import Timed
from flopwatt.forms.callable.form import form
from flopwatt.graph.data import Array
from flopwatt.graph.reference import Expected, Reference
from flopwatt.graph.tolerance import DEEP, FP32
from flopwatt.schema.cautions import Caution
from flopwatt.schema.errors import UserError
from flopwatt.schema.precision import UNSTATED
from flopwatt.schema.result import Ran, Status, Work


def ready(item: Item, threads: int) -> Ready:
    case, target = item.case, item.target
    site = call_device(target.backend, target.device, threads)
    # The file may draw data as it loads.
    seed()
    found, values = form.load(case)
    code = getattr(found.definition, "__code__", None)
    place = f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
    own = OwnCall(partial(found.definition, site.native, **values), site, found.name + place)
    proof = OwnProof(
        device=site.slot,
        precision=case.precision,
        error=own.error,
        tolerance=found.tolerance_of(case.precision),
        own=own,
    )
    return Ready(own.prepare, proof, file=case.file)


def seed() -> None:
    """Make every round, and both sides of a comparison, draw the same data."""
    random.seed(0)
    np.random.seed(0)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(0)


class OwnCall:
    """What the function declares is known only once `prepare` has run it."""

    def __init__(self, set_up: Callable[[], object], site: CallDevice, label: str) -> None:
        """`label` names the function and its place, for errors."""
        self._set_up, self._site, self._label = set_up, site, label
        self.reference: Reference | None = None
        self.work = Work()
        self.tolerance: float | None = None
        self.has_reset = self.changes_argument = False
        # The part of `prepare` that went on resets and on watching the arguments.
        self.untimed_s = 0.0

    def prepare(self) -> Iterator[Prepared]:
        seed()
        timed = self._timed(self._set_up())
        self.work, self.tolerance = timed.work, timed.tolerance
        if timed.expected is not None:
            # Before the first call, which may write to the same memory.
            self.reference = self._reference(arrays_in(timed.expected))
        call = partial(timed.function, *timed.arguments) if timed.arguments else timed.function
        reset = None if timed.reset is None else finished_reset(timed.reset, self._site)
        self.has_reset = reset is not None
        del timed
        try:
            prepared = self._watched(call, reset)
        except UserError as error:
            raise UserError(f"{self._label}: {error.cause} {error.remedy}", error.remedy) from None
        with self._untimed():
            release()  # the samples would count as the case's memory
        yield prepared

    def _watched(self, call: Callable[[], object], reset: Callable[[], None] | None) -> Prepared:
        """Makes the first call, and sees what it does to the data that it holds."""
        with self._untimed():
            if reset is not None:
                reset()
            watch = ArgumentWatch(call)
        prepared = prepared_call(call, self._site)
        if reset is not None:
            prepared = altered(prepared, reset=reset, profile=None)
        with self._untimed():
            self.changes_argument = watch.changed(partial(call_once, prepared), reset)
        return prepared

    @contextmanager
    def _untimed(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.untimed_s += time.perf_counter() - began

    def error(self, outputs: Sequence[Array]) -> float:
        if self.reference is None:
            raise ValueError("there is no reference")
        return self.reference.error([_real(output) for output in outputs])

    def _timed(self, returned: object) -> Timed:
        parts = returned if isinstance(returned, tuple) and returned else (returned,)
        timed = returned if isinstance(returned, Timed) else Timed(*parts)
        if not callable(timed.function):
            raise UserError(
                f"{self._label} returned {type(timed.function).__name__!r}, not a call to time, "
                "such as `lambda: model(x)`.",
                "Return the call without making it.",
            )
        return timed

    def _reference(self, arrays: Sequence[Array]) -> Reference:
        values = [_real(array).astype(np.float64) for array in arrays]
        if not values or not all(np.isfinite(array).all() for array in values):
            raise UserError(
                f"{self._label}: `expected` must hold arrays or numbers, all finite.",
                "Give it the same form as the call's outputs.",
            )
        return Reference(tuple(Expected(v.shape, (None,) * v.ndim, v) for v in values))


def _real(array: Array) -> Array:
    """Complex numbers as pairs of real ones, which leaves distances unchanged."""
    return (
        np.stack([array.real, array.imag], -1) if np.iscomplexobj(array) else np.atleast_1d(array)
    )


@dataclass(frozen=True, kw_only=True)
class OwnProof(Proof):
    """Trusts the declared precision, since an output's type does not show what computed it."""

    own: OwnCall

    @property
    def preparing_s(self) -> float:
        return self.own.untimed_s

    def check(self, call: Prepared, handle: object, ran: Ran | None = None) -> Outcome:
        outputs = () if self.own.reference is None else call.fetch(handle)
        return self.judge(ran or call.inspect(), outputs)

    def judge(self, ran: Ran, outputs: Sequence[Array]) -> Outcome:
        own = self.own
        tolerance = self.tolerance if own.tolerance is None else own.tolerance
        ran = replace(ran, reset=own.has_reset)
        warnings = (Caution.CHANGED_ARGUMENT,) if own.changes_argument else ()
        seen = Outcome(status=Status.OK, ran=ran, work=own.work, warnings=warnings)
        if ran.device != self.device:
            reason = f"ran on {ran.device}, not {self.device}"
            return replace(seen, status=Status.MISPLACED, reason=reason)
        if self.own.reference is None:
            return replace(seen, ran=replace(ran, unchecked=True))
        wrong = replace(seen, status=Status.WRONG, tolerance=tolerance)
        try:
            error = self.error(outputs)
        except ValueError as mismatch:
            return replace(wrong, reason=str(mismatch))
        if not math.isfinite(error):
            return replace(wrong, reason="the output holds NaN or infinity, or should be all zero")
        if error > tolerance:
            reason = f"relative error {error:.1e} is over the tolerance of {tolerance:.1e}"
            if own.changes_argument:
                reason += "; the call changes its argument: restore it with Timed(..., reset=...)"
            elif self.precision == UNSTATED and tolerance == FP32 and error <= DEEP["bf16"]:
                reason += "; for a lower precision, declare it or name its parameter `precision`"
            return replace(wrong, reason=reason, relative_error=error)
        return replace(seen, relative_error=error, tolerance=tolerance)
