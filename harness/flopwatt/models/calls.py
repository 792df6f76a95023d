"""A model's call on a backend, and its proof. Only workers import this."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from flopwatt.backends.base import Backend, Inference, ModelBackend, ModelJob, Prepared, Unsupported
from flopwatt.backends.model_outputs import as_arrays
from flopwatt.core.measure.memory import HostPeak
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.proof import Proof
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.setup import Ready
from flopwatt.graph.data import Array, aligned_copy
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


def job_options(item: Item) -> tuple[dict[str, str], bool]:
    """The backend's own options, and whether caches are to be cold."""
    options = {key: restore(value) for key, value in item.options.items()}
    cold = options.pop("cache", None) == "cold"
    return options, cold


def ready_for(item: Item, backend: Backend, proof: Proof, jobs: Iterator[ModelJob]) -> Ready:
    """`jobs` is an endless supply, each with its own copy of the data."""
    peak, job = HostPeak(), next(jobs)

    def prepare() -> Iterator[Prepared]:
        if not isinstance(backend, ModelBackend):
            raise Unsupported(f"{item.target.backend} has no `prepare_model` method")
        first = backend.prepare_model(job)
        yield first
        for _ in range(item.copies - 1):
            yield first.replicate() if first.replicate else backend.prepare_model(next(jobs))

    return Ready(prepare, proof, peak)


def as_function(timed: ModelJob, backend: Backend, like: Mapping[str, Array]) -> Inference:
    """The timed job's call, made again for inputs of the shapes of `like`."""
    assert isinstance(backend, ModelBackend)
    held = {name: aligned_copy(like[name].astype(a.dtype)) for name, a in timed.inputs.items()}
    as_timed = all(held[name].shape == array.shape for name, array in timed.inputs.items())
    outputs = timed.outputs if as_timed else None
    job = dataclasses.replace(timed, inputs=held, outputs=outputs, cold=False)
    return fed(partial(backend.prepare_model, job), held)


def fed(prepare: Callable[[], Prepared], held: Mapping[str, Array]) -> Inference:
    """A prepared call as a function. `held` are the inputs of its job, which this overwrites."""
    call: Prepared | None = None

    def infer(inputs: Mapping[str, Array]) -> Sequence[Array]:
        nonlocal call
        for name, array in held.items():
            array[...] = inputs[name]
        if call is not None and call.feed is not None:
            call.feed()
        else:
            call = None  # freed before the next takes as much memory
            call = prepare()
        started = call.run()
        if call.wait is not None:
            call.wait(started)
        return as_arrays(call.fetch(started))

    return infer
