"""An ONNX model as a function of any inputs, for fidelity. Only workers import this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from flopwatt.backends.base import Backend, Inference, ModelBackend, Prepared, Unsupported
from flopwatt.backends.model_outputs import as_arrays
from flopwatt.core.plan.records import Case, Item
from flopwatt.forms.onnx.call import job_of, unchanged
from flopwatt.forms.onnx.reference import load_plainly
from flopwatt.graph.data import Array, aligned_copy


def exact(case: Case, threads: int) -> Inference:
    model = unchanged(case)
    if model.random:
        raise Unsupported("it draws random numbers")
    return load_plainly(Path(model.files[0]), model.opset, threads).run


def on_target(
    item: Item, backend: Backend, reference: bytes, like: Mapping[str, Array]
) -> Inference:
    """The call that the item times, made again for inputs of the shapes of `like`."""
    assert isinstance(backend, ModelBackend)
    timed = job_of(item, reference)
    held = {name: aligned_copy(like[name].astype(a.dtype)) for name, a in timed.inputs.items()}
    as_timed = all(held[name].shape == array.shape for name, array in timed.inputs.items())
    job = replace(timed, inputs=held, outputs=timed.outputs if as_timed else None, cold=False)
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
