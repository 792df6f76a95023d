"""The reference, the call and the proof of a training step. Only workers import this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from flopwatt.backends.autograd import float64_step
from flopwatt.backends.base import Backend
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.proof import Proof
from flopwatt.core.plan.records import Case, Item
from flopwatt.core.runner.setup import Ready
from flopwatt.forms.graph.call import ready_job
from flopwatt.forms.graph.form import build
from flopwatt.forms.training.gradients import StepReference, gradient_tolerance, sample
from flopwatt.graph.data import Array, generate
from flopwatt.graph.reference import reference
from flopwatt.graph.tolerance import tolerance
from flopwatt.graph.training import step_fingerprint, with_cotangents
from flopwatt.schema.result import Ran, Status


def evaluate(case: Case, threads: int) -> bytes:
    _, graph = build(case, step_fingerprint)
    data = generate(with_cotangents(graph), case.precision, threads)
    gradients = sample(float64_step(graph, data, threads)[len(graph.outputs) :])
    # The outputs' reference comes from NumPy, which shares no op with the runtime under test.
    return StepReference(graph, reference(graph, data), gradients).to_bytes()


def ready(item: Item, backend: Backend, threads: int, reference: bytes) -> Ready:
    precision = item.case.precision
    workload, graph = build(item.case, step_fingerprint)
    expected = StepReference.from_bytes(graph, reference)
    limit = tolerance(workload, graph, precision)
    proof = TrainingProof(
        device=item.target.device.slot,
        precision=precision,
        error=expected.forward_error,
        tolerance=limit,
        reference=expected,
        gradient_tolerance=gradient_tolerance(graph, precision, limit),
    )
    return ready_job(item, backend, threads, workload, graph, proof, train=True)


@dataclass(frozen=True, kw_only=True)
class TrainingProof(Proof):
    """Checks the outputs, then each gradient. If the outputs pass, it reports the gradients."""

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
