"""A PyTorch model's call on torch itself. Only its workers import this."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from flopwatt.backends.base import (
    Backend,
    Inference,
    ModuleBackend,
    ModuleJob,
    Prepared,
    Unsupported,
)
from flopwatt.core.measure.memory import HostPeak
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.setup import Ready
from flopwatt.forms.torch_model.building import build_model, model_for
from flopwatt.forms.torch_model.quantised import Int8Model
from flopwatt.forms.torch_model.records import module_of
from flopwatt.forms.torch_model.reference import proof_of
from flopwatt.graph.data import Array
from flopwatt.models.calls import fed
from flopwatt.schema.privacy import restore


def ready(item: Item, backend: Backend, threads: int, reference: bytes, serve: bool) -> Ready:
    model = module_of(item.case)
    # Built once and dropped, so that what its code imports does not count as its memory or time.
    build_model(model.source, model.values)
    peak = HostPeak()
    job = _job(item, threads, serve)
    if item.case.precision == "int8":
        int8 = Int8Model(model, reference)
        job, proof = int8.applied(job), int8.proof(item)
    else:
        proof = proof_of(item, reference)

    def prepare() -> Iterator[Prepared]:
        first = _prepared(item, backend, job)
        yield first
        for _ in range(item.copies - 1):
            yield first.replicate() if first.replicate else _prepared(item, backend, job)

    return Ready(prepare, proof, peak, item.case.file if item.case.own_code else None)


def inference(
    item: Item, backend: Backend, reference: bytes, like: Mapping[str, Array]
) -> Inference:
    held = {name: array.copy() for name, array in like.items()}
    job = replace(_job(item, item.threads, False), inputs=held, cold=False)
    if item.case.precision == "int8":
        job = Int8Model(module_of(item.case), reference).applied(job)
    return fed(partial(_prepared, item, backend, job), held)


def _prepared(item: Item, backend: Backend, job: ModuleJob) -> Prepared:
    if not isinstance(backend, ModuleBackend):
        raise Unsupported(f"{item.target.backend} has no `prepare_module` method")
    return backend.prepare_module(job)


def _job(item: Item, threads: int, serve: bool) -> ModuleJob:
    model = module_of(item.case)
    options = {key: restore(value) for key, value in item.options.items()}
    cold = options.pop("cache", None) == "cold"
    return ModuleJob(
        model=partial(model_for, model),
        inputs=model.timed_inputs(),
        precision=item.case.precision,
        device=item.target.device,
        threads=threads,
        options=options,
        cold=cold,
        serve=serve,
    )
