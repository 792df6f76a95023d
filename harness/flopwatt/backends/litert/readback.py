"""Where and in what precision a session's work ran."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from ai_edge_litert.schema_py_generated import BuiltinOperator

from flopwatt import ModelJob, Ran
from flopwatt.backends.litert.placement import Node, real_work, taken_by
from flopwatt.backends.litert.scales import Details
from flopwatt.backends.litert.session import Session

_XNNPACK, _BUILT_IN = "XNNPACK", "built-in"
# The operand that decides each product's arithmetic: beside integer weights, LiteRT quantises
# float inputs as it goes. A recurrent op's second operand is optional.
_WEIGHTS = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"), 1),
    **dict.fromkeys(("CONV_3D", "CONV_3D_TRANSPOSE", "FULLY_CONNECTED", "BATCH_MATMUL"), 1),
    **dict.fromkeys(
        ("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN", "SVDF"), 1
    ),
    **dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM"), 2),
}
_FLOATS = {"float16": "fp16", "float32": "fp32", "float64": "fp64"}


def read_back(
    session: Session, job: ModelJob, library: str | None, *, shares_work: bool, copies: bool
) -> Ran:
    """With `shares_work`, what the delegate leaves to the CPU does not make the call misplaced."""
    native = session.native
    listed = [
        Node(native.NodeName(n), _tensors(native.NodeInputs(n)), _tensors(native.NodeOutputs(n)))
        for n in range(native.NumNodes())
    ]
    nodes = listed[: len(session.own_nodes)]
    delegate = library and Path(library).name
    runners = dict.fromkeys(nodes, _BUILT_IN)
    for number in range(len(nodes), len(listed)):
        runner = delegate if delegate and number in session.delegate_nodes else _XNNPACK
        runners |= dict.fromkeys(taken_by(listed[number], nodes), runner)
    tensors = {tensor["index"]: tensor for tensor in session.interpreter.get_tensor_details()}
    precision = _precision(nodes, tensors) or job.precision
    device, on_cpu = "cpu", []
    if delegate:
        elements = {index: _elements(tensor) for index, tensor in tensors.items()}
        work = real_work(nodes, list(native.InputIndices()), list(native.OutputIndices()), elements)
        on_cpu = [node for node in nodes if runners[node] != delegate]
        strays = [node for node in on_cpu if node in work]
        device = job.device.slot
        if (_products(work) or work or set(nodes)).issubset(on_cpu):
            device = f"cpu ({', '.join(sorted(_ops(strays or on_cpu)))})"
        elif strays and not shares_work:
            device += f" and cpu ({', '.join(sorted(_ops(strays)))})"
    return Ran(
        precision=precision,
        device=device,
        threads=None if delegate else job.threads,
        kernels=tuple(dict.fromkeys(f"{runners[node]}: {node.op}" for node in nodes)),
        # A delegate's inputs and outputs are on the host, so each call carries them over.
        copies=copies or bool(delegate),
        cpu_nodes=_ops(on_cpu),
        integers_unproved=bool(delegate) and precision == "int8",
    )


def _products(work: set[Node]) -> set[Node]:
    """If there are any: the ops that multiply by weights, and custom ones, which may hide such."""
    known = {node for node in work if node.op in _WEIGHTS}
    return known and known | {node for node in work if not hasattr(BuiltinOperator, node.op)}


def _tensors(indices: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(int, indices))


def _ops(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.op for node in nodes))


def _elements(tensor: Details) -> int:
    return math.prod(map(int, tensor["shape"]))


def _precision(nodes: Sequence[Node], tensors: Mapping[int, Details]) -> str | None:
    """That of most multiplied weights, or of most results where nothing is multiplied."""
    weights = [node.inputs[_WEIGHTS[node.op]] for node in nodes if node.op in _WEIGHTS]
    results = [index for node in nodes if node.op != "DEQUANTIZE" for index in node.outputs]
    counts: Counter[str] = Counter()
    for tensor in (tensors[index] for index in weights or results if index in tensors):
        dtype = np.dtype(tensor["dtype"])
        if dtype.kind == "f":
            counts[_FLOATS[dtype.name]] += _elements(tensor)
        elif tensor["quantization_parameters"]["scales"].size or (weights and dtype.itemsize == 1):
            counts["int8"] += _elements(tensor)
    return max(counts, key=counts.__getitem__, default=None)
