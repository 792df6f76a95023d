"""Tries a model while planning, so that a bad file or shape is refused before any measuring."""

import time

from onnx import defs

from flopwatt.backends.base import Unsupported
from flopwatt.forms.onnx.records import ModelCase
from flopwatt.forms.onnx.reference import load_plainly
from flopwatt.graph.onnx_reading import ModelFile, domain_of, nodes_of
from flopwatt.models.inputs import inputs_of, rejected
from flopwatt.schema.errors import UserError

# Planning has one thread and a time limit. A larger case first runs for its reference.
MAX_FLOPS, MAX_BYTES, _BUDGET_S = 20e9, 2**30, 15.0


class Trial:
    def __init__(self, model: ModelFile) -> None:
        self._name, self._spent_s = model.path.name, 0.0
        try:
            self._plain = load_plainly(model.path, model.opsets.get("", 0), 1)
        except Unsupported as refusal:
            raise _unloadable(model, str(refusal)) from None

    def run(self, case: ModelCase, *, doubtful: bool) -> None:
        if self._spent_s > _BUDGET_S and not doubtful:
            return
        began = time.monotonic()
        try:
            self._plain.run(inputs_of(case))
        except (ValueError, MemoryError) as error:
            raise rejected(self._name, case.inputs, error) from None
        self._spent_s += time.monotonic() - began


def _unloadable(model: ModelFile, reason: str) -> UserError:
    strange = dict.fromkeys(
        f"{node.domain}.{node.op_type}".lstrip(".")
        for node in nodes_of(model.proto.graph)
        if not defs.has(node.op_type, domain_of(node)) and node.op_type in reason
    )
    if strange:
        return UserError(
            f"{model.path.name} has an unknown operator: {', '.join(strange)}.",
            "Export the model with standard operators; libraries of custom ones are not loaded.",
        )
    return UserError(
        f"No installed runtime can load {model.path.name}: {reason.rstrip('. ')}.",
        "Upgrade the runtime, or export the model again for an opset that it has.",
    )
