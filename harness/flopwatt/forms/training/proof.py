"""The proof of a training step: its outputs as in inference, and then each gradient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.proof import Proof
from flopwatt.forms.training.gradients import StepReference
from flopwatt.graph.data import Array
from flopwatt.schema.result import Ran, Status


@dataclass(frozen=True, kw_only=True)
class TrainingProof(Proof):
    """Once the outputs pass, the error and the tolerance that it reports are the gradients'."""

    reference: StepReference
    gradient_tolerance: float

    def judge(self, ran: Ran, outputs: Sequence[Array]) -> Outcome:
        forward = super().judge(ran, outputs)
        if forward.status != Status.OK:
            return forward
        limit = self.gradient_tolerance
        wrong = replace(forward, status=Status.WRONG, relative_error=None, tolerance=limit)
        try:
            error, name = self.reference.worst_gradient(outputs)
        except ValueError as mismatch:
            return replace(wrong, reason=str(mismatch))
        if not math.isfinite(error):
            return replace(wrong, reason=f"{name} holds NaN or infinity")
        if error > limit:
            reason = (
                f"{name} has a relative error of {error:.1e}, over the tolerance of {limit:.1e}"
            )
            return replace(wrong, relative_error=error, reason=reason)
        return replace(forward, relative_error=error, tolerance=limit)
