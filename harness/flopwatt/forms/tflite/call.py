"""The call and the proof of a user's `.tflite` file. Only workers import this."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from flopwatt.backends.base import Backend, Inference, ModelJob, PlainRun, Unsupported
from flopwatt.core.plan.records import Case, Item
from flopwatt.core.runner.setup import Ready
from flopwatt.forms.tflite import tolerances
from flopwatt.forms.tflite.records import TfliteCase, model_of, reference_backend
from flopwatt.graph.data import Array
from flopwatt.models.calls import ModelProof, as_function, job_options, ready_for
from flopwatt.models.digests import check_unchanged
from flopwatt.models.inputs import inputs_of
from flopwatt.models.reference import ModelReference


def unchanged(case: Case) -> TfliteCase:
    model = model_of(case)
    check_unchanged(case, (model.file, model.given))
    return model


def evaluate(case: Case, threads: int) -> bytes:
    model = unchanged(case)
    inputs = inputs_of(model)
    try:
        plain = _plain(model, threads)
        compared = dataclasses.replace(plain, run=lambda given: _compared(model, plain.run(given)))
        found = ModelReference.of(compared, inputs)
    except (Unsupported, ValueError):
        # Its calls differ, or only a delegate has its ops or types. Bad inputs fail the call too.
        return ModelReference("", ()).to_bytes()
    if model.quantised and found.outputs:
        own = tolerances.measured(found, compared.run, inputs, model.input_scales)
        found = dataclasses.replace(found, tolerance=own)
    return found.to_bytes()


def exact(case: Case, threads: int) -> Inference:
    return _plain(unchanged(case), threads).run


def ready(item: Item, backend: Backend, threads: int, reference: bytes, serve: bool) -> Ready:
    model, expected = unchanged(item.case), ModelReference.from_bytes(reference)
    tolerance, floor = tolerances.limits_of("int8" if model.quantised else model.arithmetic)

    def error(outputs: Sequence[Array]) -> float:
        return expected.error(_compared(model, outputs), floor) if expected.outputs else 0.0

    proof = ModelProof(
        device=item.target.device.slot,
        precision=model.arithmetic,
        made_up=model.made_up,
        error=error,
        tolerance=expected.tolerance or tolerance,
        reference=expected.label if expected.outputs else None,
    )
    return ready_for(item, backend, proof, _jobs(item, threads, serve))


def on_target(item: Item, backend: Backend, like: Mapping[str, Array]) -> Inference:
    """The call that the item times, as a function of inputs in its original's layout."""
    model = unchanged(item.case)
    if model.varies:
        raise Unsupported(model.varies)

    def as_taken(inputs: Mapping[str, Array]) -> dict[str, Array]:
        return {
            p.name: np.transpose(inputs[p.name], p.axes) if p.axes else inputs[p.name]
            for p in model.inputs
        }

    infer = as_function(next(_jobs(item, item.threads, serve=False)), backend, as_taken(like))
    return lambda inputs: infer(as_taken(inputs))


def _plain(model: TfliteCase, threads: int) -> PlainRun:
    if model.varies:
        raise Unsupported(model.varies)
    plain: PlainRun = reference_backend().load_plainly(Path(model.file), 0, threads)
    return plain


def _compared(model: TfliteCase, outputs: Sequence[Array]) -> list[Array]:
    return [output for position, output in enumerate(outputs) if position in model.compared]


def _jobs(item: Item, threads: int, serve: bool) -> Iterator[ModelJob]:
    model, (options, cold) = model_of(item.case), job_options(item)
    while True:
        yield ModelJob(
            file=Path(model.file),
            inputs=inputs_of(model),
            outputs=None,
            precision=model.arithmetic,
            own_precision=model.arithmetic,
            device=item.target.device,
            threads=threads,
            options=options,
            cold=cold,
            serve=serve,
        )
