"""The call and the proof of a user's ONNX model. Only workers import this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from flopwatt import plugins
from flopwatt.backends.base import Prepared
from flopwatt.backends.model_job import ModelBackend, ModelJob
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.proof import Proof
from flopwatt.core.plan.records import Case, Item
from flopwatt.forms.onnx.inputs import empty, inputs_of
from flopwatt.forms.onnx.records import ModelCase, digest_of
from flopwatt.forms.onnx.reference import ModelReference, limits
from flopwatt.graph.data import Array
from flopwatt.schema.errors import UserError
from flopwatt.schema.privacy import restore
from flopwatt.schema.result import Ran


@dataclass(frozen=True, kw_only=True)
class ModelProof(Proof):
    # None where the model gives nothing to compare with.
    reference: str | None

    def judge(self, ran: Ran, outputs: Sequence[Array]) -> Outcome:
        unchecked = self.reference is None
        seen = super().judge(replace(ran, reference=self.reference, unchecked=unchecked), outputs)
        return replace(seen, relative_error=None, tolerance=None) if unchecked else seen


def evaluate_model(case: Case, threads: int) -> bytes:
    return ModelReference.of(_unchanged(case), threads).to_bytes()


def model_proof(item: Item, reference: bytes) -> ModelProof:
    case, expected = item.case, ModelReference.from_bytes(reference)
    model = _unchanged(case)
    tolerance, floor = limits(case.precision)
    return ModelProof(
        device=item.target.device.slot,
        # A runtime may multiply quantised weights in integers, though the model does not say so.
        precision="int8" if model.quantised else case.precision,
        error=partial(expected.error, floor=floor) if expected.outputs else lambda _: 0.0,
        tolerance=tolerance,
        reference=expected.label if expected.outputs else None,
    )


def model_jobs(item: Item, threads: int, *, serve: bool = False) -> Iterator[ModelJob]:
    """Without end, each on data of its own."""
    case, model = item.case, item.case.model
    assert model is not None
    options = {key: restore(value) for key, value in item.options.items()}
    cold = options.pop("cache", None) == "cold"
    while True:
        yield ModelJob(
            file=Path(model.files[0]),
            inputs=inputs_of(model),
            outputs=None if model.outputs is None else {p.name: empty(p) for p in model.outputs},
            precision=model.arithmetic if model.quantised else case.precision,
            own_precision=model.arithmetic,
            opset=model.opset,
            device=item.target.device,
            threads=threads,
            options=options,
            cold=cold,
            serve=serve,
        )


def model_calls(item: Item, job: ModelJob, more: Iterator[ModelJob]) -> Iterator[Prepared]:
    """The call, then its replicas for cold caches."""
    backend: ModelBackend = plugins.registered(plugins.BACKENDS)[item.target.backend].load()
    first = backend.prepare_model(job)
    yield first
    for _ in range(item.copies - 1):
        yield first.replicate() if first.replicate else backend.prepare_model(next(more))


def _unchanged(case: Case) -> ModelCase:
    model = case.model
    assert model is not None
    files = [file for file in (*model.files, model.given) if file]
    if not all(Path(file).is_file() for file in files) or digest_of(files) != case.file_digest:
        raise UserError(f"{case.workload} or its data changed during the run.", "Start a new run.")
    return model
