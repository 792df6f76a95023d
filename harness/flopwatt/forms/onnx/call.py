"""The call and the proof of a user's ONNX model. Only workers import this."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct, json, msgpack
from msgspec.structs import replace

from flopwatt import plugins
from flopwatt.backends.base import (
    Backend,
    ModelJob,
    QuantisingBackend,
)
from flopwatt.core.plan.records import Case, Item
from flopwatt.core.runner.setup import Ready
from flopwatt.forms.onnx.records import ModelCase, model_of
from flopwatt.forms.onnx.reference import reference_of
from flopwatt.models.calls import ModelProof, job_options, ready_for
from flopwatt.models.digests import check_unchanged, digest_of
from flopwatt.models.inputs import empty, inputs_of
from flopwatt.models.reference import ModelReference, limits


def evaluate(case: Case, threads: int) -> bytes:
    tolerance, _ = limits(case.precision)
    return reference_of(unchanged(case), threads, tolerance).to_bytes()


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
        reference = reference_of(plain, threads, tolerance, backend.load_plainly).to_bytes()
    elif item.case.precision == "bf16":
        # No CPU runtime has plain bf16 kernels, so the original stands in, as with a switch.
        reference = evaluate(item.case, threads)
    else:
        reference = reference_of(model, threads, tolerance).to_bytes()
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
    return ready_for(item, backend, _proof(item, reference), _jobs(item, threads, serve))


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
    options, cold = job_options(item)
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
    check_unchanged(case, (*model.files, model.given))
    return model
