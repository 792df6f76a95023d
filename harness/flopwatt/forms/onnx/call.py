"""The call and the proof of a user's ONNX model. Only workers import this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec import Struct, json, msgpack
from msgspec.structs import replace

from flopwatt import plugins
from flopwatt.backends.base import (
    Backend,
    ModelBackend,
    ModelJob,
    Prepared,
    QuantisingBackend,
    Unsupported,
)
from flopwatt.backends.model_outputs import as_arrays
from flopwatt.core.measure.memory import HostPeak
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.proof import Proof
from flopwatt.core.plan.records import Case, Item
from flopwatt.core.runner.setup import Ready
from flopwatt.forms.onnx.inputs import empty, inputs_of
from flopwatt.forms.onnx.records import ModelCase, digest_of, model_of
from flopwatt.forms.onnx.reference import ModelReference, limits
from flopwatt.graph.data import Array
from flopwatt.schema.errors import UserError
from flopwatt.schema.privacy import restore
from flopwatt.schema.result import Ran


@dataclass(frozen=True, kw_only=True)
class ModelProof(Proof):
    # None where the model gives nothing to compare with.
    reference: str | None
    made_up: dict[str, str]

    def judge(self, ran: Ran, outputs: Sequence[Array]) -> Outcome:
        unchecked = self.reference is None
        ran = replace(ran, reference=self.reference, unchecked=unchecked, made_up=self.made_up)
        seen = super().judge(ran, as_arrays(outputs))
        return replace(seen, relative_error=None, tolerance=None) if unchecked else seen


def evaluate(case: Case, threads: int) -> bytes:
    tolerance, _ = limits(case.precision)
    return ModelReference.of(unchanged(case), threads, tolerance).to_bytes()


class _Converted(Struct, frozen=True):
    model: ModelCase
    file_digest: str
    reference: bytes


def convert(item: Item, threads: int) -> bytes:
    """The item's converted model, and the outputs of a plain run of that."""
    from flopwatt.forms.onnx import conversion

    unchanged(item.case)
    backend = plugins.registered(plugins.BACKENDS)[item.target.backend].load()
    model = conversion.convert(item, backend)
    tolerance, _ = limits(item.case.precision)
    if not model.files[0].endswith(".onnx") and isinstance(backend, QuantisingBackend):
        # Ties are looked for in an ONNX graph, which this is not.
        plain = replace(model, selects=False)
        reference = ModelReference.of(plain, threads, tolerance, backend.load_plainly).to_bytes()
    elif item.case.precision == "bf16":
        # No CPU runtime has plain bf16 kernels, so the original stands in, as with a switch.
        reference = evaluate(item.case, threads)
    else:
        reference = ModelReference.of(model, threads, tolerance).to_bytes()
    return msgpack.encode(_Converted(model, digest_of((*model.files, model.given)), reference))


def as_run(item: Item, reference: bytes) -> tuple[Item, bytes]:
    """The item and its reference as if the user had given the file that it runs."""
    options = dict(item.options)
    if options.pop("conversion", None) is None:
        return item, reference
    made = msgpack.decode(reference, type=_Converted)
    case = replace(item.case, file_digest=made.file_digest, details=json.encode(made.model))
    return replace(item, case=case, options=options), made.reference


def ready(item: Item, backend: Backend, threads: int, reference: bytes, serve: bool) -> Ready:
    item, reference = as_run(item, reference)
    proof, peak = _proof(item, reference), HostPeak()
    jobs = _jobs(item, threads, serve)
    job = next(jobs)

    def prepare() -> Iterator[Prepared]:
        if not isinstance(backend, ModelBackend):
            raise Unsupported(f"{item.target.backend} has no `prepare_model` method")
        first = backend.prepare_model(job)
        yield first
        for _ in range(item.copies - 1):
            yield first.replicate() if first.replicate else backend.prepare_model(next(jobs))

    return Ready(prepare, proof, peak)


def job_of(item: Item, reference: bytes) -> ModelJob:
    """The job that the item times."""
    item, _ = as_run(item, reference)
    unchanged(item.case)
    return next(_jobs(item, item.threads, serve=False))


def _proof(item: Item, reference: bytes) -> ModelProof:
    case, expected = item.case, ModelReference.from_bytes(reference)
    model = unchanged(case)
    tolerance, floor = limits(case.precision)
    error = partial(expected.error, floor=floor, tolerance=tolerance)
    return ModelProof(
        device=item.target.device.slot,
        # A runtime may multiply quantised weights in integers, though the model does not say so.
        precision="int8" if model.quantised else case.precision,
        made_up=model.made_up,
        error=error if expected.outputs else lambda _: 0.0,
        tolerance=tolerance,
        reference=expected.label if expected.outputs else None,
    )


def _jobs(item: Item, threads: int, serve: bool) -> Iterator[ModelJob]:
    """An endless supply of jobs, each with its own copy of the data."""
    case, model = item.case, model_of(item.case)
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
            numeric=model.numeric,
            mixed=model.mixed,
            device=item.target.device,
            threads=threads,
            options=options,
            cold=cold,
            serve=serve,
        )


def unchanged(case: Case) -> ModelCase:
    model = model_of(case)
    files = [file for file in (*model.files, model.given) if file]
    if not all(Path(file).is_file() for file in files) or digest_of(files) != case.file_digest:
        raise UserError(f"{case.workload} or its data changed during the run.", "Start a new run.")
    return model
