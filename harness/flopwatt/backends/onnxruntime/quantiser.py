"""A user's model in int8, by ONNX Runtime's own quantiser."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx
from onnxruntime import quantization

from flopwatt.backends.base import Quantised, QuantiseJob
from flopwatt.backends.onnx_opset import upgraded
from flopwatt.graph.data import Array

_PRODUCTS = ("Conv", "Gemm", "MatMul")
# What lies between convolutions must be in integers too, or each one converts back and forth.
_BETWEEN = (
    *("Add", "Mul", "Relu", "Clip", "LeakyRelu", "Sigmoid", "Concat", "Split", "Pad", "Resize"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "Flatten"),
)
# The first whose quantise and dequantise pairs take a scale for each channel.
_STATIC_OPSET = 13


def quantise(job: QuantiseJob) -> Quantised:
    target = job.folder / "model.onnx"
    model = _folded(job.model, target)
    # x86 kernels without VNNI add pairs of products in 16 bits, which weights of 7 bits cannot
    # overflow. They are used on every CPU, so that the file is right wherever it is shipped.
    weights = {"per_channel": True, "reduce_range": job.device_kind == "cpu"}
    if job.calibration is None:
        # Conv's dynamic kernel is often slower than fp32's, so it is used only where there would
        # be no int8 without it. Gather saves no time.
        convolutions = ["Conv"] if _is_convolutional(model) else []
        quantization.quantize_dynamic(
            model,
            target,
            op_types_to_quantize=["MatMul", "Attention", "LSTM", *convolutions],
            extra_options={"EnableSubgraph": True},
            **weights,
        )
    else:
        model = upgraded(model, _STATIC_OPSET)
        reader = _Reader(job.calibration())
        quantization.quantize_static(model, target, reader, **weights, **_static(model, job))
    return Quantised(file=target.name)


def _folded(model: bytes, scratch: Path) -> Any:
    """With constants and batch normalisation folded, so that each product sees its own weights."""
    scratch.write_bytes(model)
    quantization.quant_pre_process(scratch, scratch, skip_symbolic_shape=True)
    return onnx.load(scratch)


def _is_convolutional(model: Any) -> bool:
    counts = Counter(node.op_type for node in model.graph.node)
    return counts["Conv"] > counts["Gemm"] + counts["MatMul"]


def _static(model: Any, job: QuantiseJob) -> dict[str, Any]:
    graph = model.graph
    stored = {tensor.name for tensor in graph.initializer}
    for index, node in enumerate(graph.node):
        # Nodes are excluded by name, which a node need not have.
        node.name = node.name or f"{node.op_type}/{index}"
    # TensorRT takes only signed activations that are centred on zero, and float biases.
    signed = job.device_kind == "tensorrt"
    return {
        "op_types_to_quantize": [*_PRODUCTS, *(_BETWEEN if _is_convolutional(model) else ())],
        # Attention's own products stay in floats, as does what follows a linear layer: one scale
        # cannot hold a transformer's outliers, and the next operator takes floats anyway.
        "nodes_to_exclude": [
            node.name
            for node in graph.node
            if node.op_type in _PRODUCTS and node.input[1] not in stored
        ],
        "activation_type": quantization.QuantType["QInt8" if signed else "QUInt8"],
        "extra_options": {
            "OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"],
            "DedicatedQDQPair": signed,
            "ActivationSymmetric": signed,
            "QuantizeBias": not signed,
        },
    }


class _Reader:
    def __init__(self, batches: Iterable[Mapping[str, Array]]) -> None:
        self._batches = map(dict, batches)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._batches, None)
