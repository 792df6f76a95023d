"""An ONNX model as a function of any inputs, for fidelity. Only workers import this."""

from collections.abc import Mapping
from pathlib import Path

from flopwatt.backends.base import Backend, Inference, Unsupported
from flopwatt.core.plan.records import Case, Item
from flopwatt.forms.onnx.call import job_of, unchanged
from flopwatt.forms.onnx.reference import load_plainly
from flopwatt.graph.data import Array
from flopwatt.models.calls import as_function


def exact(case: Case, threads: int) -> Inference:
    model = unchanged(case)
    if model.random:
        raise Unsupported("it draws random numbers")
    return load_plainly(Path(model.files[0]), model.opset, threads).run


def on_target(
    item: Item, backend: Backend, reference: bytes, like: Mapping[str, Array]
) -> Inference:
    """The call that the item times, made again for inputs of the shapes of `like`."""
    return as_function(job_of(item, reference), backend, like)
