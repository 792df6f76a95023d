"""Finds a version of a graph's ONNX export that a device can run, and records which it was."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace

from msgspec import structs

from flopwatt.backends.base import Job, Prepared, Unsupported
from flopwatt.graph.onnx_decomposed import FUSED


def prepare_runnable(
    job: Job, prepare: Callable[[Collection[str]], Prepared], lacks: Collection[str] = ()
) -> Prepared:
    """Decompose more of the graph's fused ops each time that the device refuses it.

    `prepare` is given the ops to decompose: at first, only those that the device `lacks`.
    """
    present = FUSED.keys() & {node.op for node in job.graph.nodes}
    decomposed = present.intersection(lacks)
    while True:
        try:
            return prepare(decomposed)
        except Unsupported as refusal:
            # A CPU has every fused op, so its refusals have other causes.
            if decomposed == present or job.device.kind == "cpu":
                raise
            decomposed |= _suspects(present - decomposed, str(refusal))


def _suspects(fused: set[str], reason: str) -> set[str]:
    """The ops that the reason names. Or the newest, whose opset may be too new for another op."""
    named = {op for op in fused if re.search(rf"\b{FUSED[op].op_type}\b", reason)}
    newest = max(FUSED[op].since for op in fused)
    return named or {op for op in fused if FUSED[op].since == newest}


def with_form(call: Prepared, opset: int, decomposed: Collection[str] = ()) -> Prepared:
    """`call`, with an `inspect` that also says how its model was exported."""
    inspect, ops = call.inspect, tuple(sorted(decomposed))
    return replace(call, inspect=lambda: structs.replace(inspect(), opset=opset, decomposed=ops))
