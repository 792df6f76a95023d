"""The shapes of a file's tensors for a case. LiteRT works them out, and so tries the case early."""

import math

from flopwatt.backends.base import Unsupported
from flopwatt.forms.tflite import work
from flopwatt.forms.tflite.reading import TfliteFile
from flopwatt.forms.tflite.records import TfliteCase, reference_backend
from flopwatt.models.inputs import inputs_of, rejected
from flopwatt.schema.errors import UserError

# Planning has one thread and a time limit, so a larger case is not run.
_MAX_FLOPS, _MAX_BYTES = 200e9, 2**30


def shapes_at(file: TfliteFile, case: TfliteCase) -> tuple[work.Shapes, int]:
    """The shapes that can be known, and about how many bytes the computed values take."""
    tensors = file.main.tensors
    stored = {index: tensor.shape for index, tensor in enumerate(tensors)}
    given = {file.inputs[port.name]: port.shape for port in case.inputs}
    growth = max((math.prod(s) // (math.prod(stored[i]) or 1) for i, s in given.items()), default=1)
    live = work.live_bytes(file, stored) * growth
    resized = any(stored[index] != shape for index, shape in given.items())
    known = {i: t.shape for i, t in enumerate(tensors) if t.buffer or None not in t.dims} | given
    if resized:
        # A converter may leave a computed tensor's dynamic size unmarked.
        known = {i: shape for i, shape in known.items() if tensors[i].buffer or i in given}
    if live > _MAX_BYTES or (work.flops(file, stored) or 0) * growth > _MAX_FLOPS:
        return known, live
    try:
        shapes = known | reference_backend().tensor_shapes(file.path, inputs_of(case))
    except Unsupported as refusal:
        if any(op.custom for graph in file.subgraphs for op in graph.ops):
            # A delegate may have that op.
            return known, live
        raise UserError(
            f"LiteRT cannot load {file.path.name}: {str(refusal).rstrip('. ')}.",
            "The file is damaged or too new. Download it again, or upgrade ai-edge-litert.",
        ) from None
    except (ValueError, MemoryError) as error:
        raise rejected(file.path.name, case.inputs, error) from None
    return shapes, work.live_bytes(file, shapes)
