"""Which of a model's values can change how much work it does."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from flopwatt.graph.onnx_reading import domain_of, nodes_of, subgraphs

# The operands whose values set a number of steps, a branch or the size of a result.
_DECIDING = {
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (4,)),
    **dict.fromkeys(("If", "NonZero", "Unique", "ConstantOfShape"), (0,)),
    **dict.fromkeys(("HannWindow", "HammingWindow", "BlackmanWindow"), (0,)),
    **dict.fromkeys(("Compress", "Expand", "Tile", "Reshape", "Pad", "TopK", "OneHot"), (1,)),
    **dict.fromkeys(("Split", "SplitToSequence", "ReverseSequence", "Upsample", "DFT"), (1,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "Col2Im"), (1,)),
    **dict.fromkeys(("Loop", "MelWeightMatrix"), (0, 1)),
    "Attention": (6,),
    "NonMaxSuppression": (0, 1, 2, 3, 4),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "STFT": (1, 3),
}


def deciding_values(graph: Any, *, vendors: bool) -> set[str]:
    """With `vendors`, every operand of an operator outside the standard counts too."""
    sources: dict[str, list[str]] = defaultdict(list)
    pending: list[str] = []
    for node in nodes_of(graph):
        if domain_of(node):
            pending += node.input if vendors and domain_of(node) != "ai.onnx.ml" else ()
        else:
            pending += (n for i, n in enumerate(node.input) if i in _DECIDING.get(node.op_type, ()))
        if node.op_type == "Loop":
            pending += (port.name for body in subgraphs(node) for port in body.output[:1])
        for made, source in _edges(node):
            sources[made].append(source)
    found = {""}
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += sources[name]
    return found


def _edges(node: Any) -> Iterator[tuple[str, str]]:
    """Each value with one that it is computed from."""
    if node.op_type not in ("Shape", "Size"):
        yield from ((made, source) for made in node.output for source in node.input)
    for body in subgraphs(node):
        inputs, outputs = ([port.name for port in ports] for ports in (body.input, body.output))
        yield from ((made, source) for made in node.output for source in outputs)
        yield from zip(inputs, node.input, strict=False)
        # What one step hands to the next. A loop's first input is its counter.
        yield from zip(inputs[node.op_type == "Loop" :], outputs, strict=False)


def names_read(node: Any) -> set[str]:
    """Its operands, and whatever its subgraphs read."""
    bodies = subgraphs(node)
    inner = (name for body in bodies for each in body.node for name in names_read(each))
    return {*node.input, *inner, *(port.name for body in bodies for port in body.output)} - {""}
