"""Whether a call did the work that was asked, where and as precisely as was asked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from flopwatt.backends.base import Prepared
from flopwatt.core.measure.outcome import Outcome
from flopwatt.graph.data import Array
from flopwatt.schema.precision import is_coarser
from flopwatt.schema.result import Ran, Status


@dataclass(frozen=True, kw_only=True)
class Proof:
    """What a case must satisfy before it is given a number."""

    device: str
    precision: str
    # The relative error of some outputs. Raises `ValueError` if they have the wrong shapes.
    error: Callable[[Sequence[Array]], float]
    tolerance: float

    @property
    def on_cpu(self) -> bool:
        return self.device == "cpu"

    @property
    def preparing_s(self) -> float:
        """The time that its own checks took while the call was being prepared."""
        return 0.0

    def check(self, call: Prepared, handle: object, ran: Ran | None = None) -> Outcome:
        """Judge a finished call. Pass `ran` from an earlier check to avoid reading it again."""
        outputs = call.fetch(handle)
        return warned(self.judge(ran or call.inspect(), outputs), call)

    def judge(self, ran: Ran, outputs: Sequence[Array]) -> Outcome:
        if ran.precision is not None and is_coarser(self.precision, ran.precision):
            ran = replace(ran, emulated=True)
        seen = Outcome(status=Status.WRONG, ran=ran, tolerance=self.tolerance)
        if ran.device != self.device:
            where = ran.device or "a device that the backend does not name"
            return replace(
                seen, status=Status.MISPLACED, reason=f"ran on {where}, not {self.device}"
            )
        try:
            error = self.error(outputs)
        except ValueError as mismatch:
            return replace(seen, reason=str(mismatch))
        if not math.isfinite(error):
            return replace(seen, reason="the output holds NaN or infinity")
        seen = replace(seen, relative_error=error)
        if ran.precision is None:
            return replace(seen, reason="the backend does not say in what precision it computed")
        if is_coarser(ran.precision, self.precision):
            return replace(seen, reason=f"computed in {ran.precision}, not {self.precision}")
        if error > self.tolerance:
            reason = f"relative error {error:.1e} is over the tolerance of {self.tolerance:.1e}"
            return replace(seen, reason=reason)
        return replace(seen, status=Status.OK)


def warned(outcome: Outcome, call: Prepared) -> Outcome:
    """With the warnings that the backend gave the call."""
    return replace(outcome, warnings=(*outcome.warnings, *call.warnings))
