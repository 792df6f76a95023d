"""The reference, the call and the proof of a training step. Only workers import this."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from dataclasses import replace as altered
from functools import partial
from statistics import fmean

from msgspec.structs import replace

from flopwatt.backends.autograd import float64_step
from flopwatt.backends.base import Backend, Job
from flopwatt.backends.ranks import DataParallel, Peers
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.proof import Proof
from flopwatt.core.plan.records import Case, Item
from flopwatt.core.runner.setup import Ready
from flopwatt.forms.graph.call import ready_job
from flopwatt.forms.graph.form import build
from flopwatt.forms.training.data_parallel import multiples, rank_data
from flopwatt.forms.training.gradients import StepReference, gradient_tolerance, sample
from flopwatt.graph.data import Array, generate
from flopwatt.graph.ir import Graph
from flopwatt.graph.reference import reference
from flopwatt.graph.tolerance import tolerance
from flopwatt.graph.training import step_fingerprint, with_cotangents
from flopwatt.graph.workload import Workload
from flopwatt.schema.result import Ran, Status


def evaluate(case: Case, threads: int) -> bytes:
    _, graph = _build(case)
    data = generate(with_cotangents(graph), case.precision, threads)
    gradients = sample(float64_step(graph, data, threads)[len(graph.outputs) :])
    # The outputs' reference comes from NumPy, which shares no op with the runtime under test.
    return StepReference(graph, reference(graph, data), gradients).to_bytes()


def ready(item: Item, backend: Backend, threads: int, reference: bytes) -> Ready:
    precision = item.case.precision
    workload, graph = _build(item.case)
    factors = multiples(item.case.ranks or 1)
    expected = StepReference.from_bytes(graph, reference).scaled(fmean(factors))
    driven = [factors[item.peers.rank]] if item.peers else factors
    limit = tolerance(workload, graph, precision)
    proof = TrainingProof(
        device=item.target.device.slot,
        precision=precision,
        error=expected.forward_error,
        tolerance=limit,
        reference=expected,
        gradient_tolerance=gradient_tolerance(graph, precision, limit),
        ranks=len(driven),
    )
    if not item.case.ranks:
        return ready_job(item, backend, threads, workload, graph, proof, train=True)
    finish = partial(_on_ranks, factors=driven, peers=item.peers)
    return ready_job(item, backend, threads, workload, graph, proof, train=True, finish=finish)


def _build(case: Case) -> tuple[Workload, Graph]:
    return build(case, partial(step_fingerprint, ranks=case.ranks or 1))


def _on_ranks(job: Job, factors: Sequence[float], peers: Peers | None) -> Job:
    data = rank_data(job.graph, job.data, factors)
    return altered(job, data=data[0], parallel=DataParallel(data=data, peers=peers))


@dataclass(frozen=True, kw_only=True)
class TrainingProof(Proof):
    """Checks the outputs, then each gradient. If the outputs pass, it reports the gradients."""

    reference: StepReference
    gradient_tolerance: float
    # How many ranks this process drives, whose results follow one another.
    ranks: int = 1

    def judge(self, ran: Ran, outputs: Sequence[Array]) -> Outcome:
        if self.ranks == 1:
            return self._judge_step(ran, outputs)
        each, outcomes = math.ceil(len(outputs) / self.ranks), []
        for rank in range(self.ranks):
            outcome = self._judge_step(ran, outputs[rank * each : (rank + 1) * each])
            if outcome.status == Status.WRONG:
                return replace(outcome, reason=f"rank {rank}: {outcome.reason}")
            outcomes.append(outcome)
        return max(outcomes, key=lambda outcome: outcome.relative_error or 0)

    def _judge_step(self, ran: Ran, outputs: Sequence[Array]) -> Outcome:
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
