"""ONNX Runtime driven by hand, as fast as it goes: the bar for flopwatt's backend."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from flopwatt.backends.quiet import silence_telemetry

silence_telemetry()

import onnxruntime as ort  # noqa: E402
from onnx import TensorProto, helper, numpy_helper  # noqa: E402


def gemm(a: np.ndarray, b: np.ndarray, threads: int) -> Callable[[], object]:
    shapes = {"a": a.shape, "b": b.shape, "c": (*a.shape[:-1], b.shape[-1])}
    ports = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]
    node = helper.make_node("MatMul", ["a", "b"], ["c"])
    graph = helper.make_graph([node], "gemm", ports[:2], ports[2:])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    return _bound(model.SerializeToString(), [a, b], threads)


def int4_linear(
    x: np.ndarray, codes: np.ndarray, scales: np.ndarray, threads: int, activations: str
) -> Callable[[], object]:
    """On the process's shared threads, which a cold case must have started."""
    (m, k), (n, groups) = x.shape, scales.shape
    sizes = {"K": k, "N": n, "bits": 4, "block_size": k // groups}
    level = 4 if activations == "int8" else 0
    node = helper.make_node(
        "MatMulNBits", ["x", "w", "s"], ["y"], domain="com.microsoft", accuracy_level=level, **sizes
    )
    weights = map(numpy_helper.from_array, (codes.reshape(n, groups, -1), scales), "ws")
    shapes = {"x": (m, k), "y": (m, n)}
    ports = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]
    graph = helper.make_graph([node], "linear", ports[:1], ports[1:], list(weights))
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
    return _bound(model.SerializeToString(), [x.copy()], threads, shared=threads > 1)


def yolo(onnx_bytes: bytes, image: np.ndarray, threads: int) -> Callable[[], object]:
    return _bound(onnx_bytes, [image], threads)


def model(file: str, inputs: Mapping[str, np.ndarray], threads: int) -> Callable[[], object]:
    return _bound(file, list(inputs.values()), threads)


def _bound(
    model: bytes | str, inputs: list[np.ndarray], threads: int, *, shared: bool = False
) -> Callable[[], object]:
    options = ort.SessionOptions()
    options.use_per_session_threads = not shared
    options.intra_op_num_threads = 0 if shared else threads
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    values = [ort.OrtValue.ortvalue_from_numpy(array) for array in inputs]
    for port, value in zip(session.get_inputs(), values, strict=True):
        binding.bind_ortvalue_input(port.name, value)
    feed = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
    for port, first in zip(session.get_outputs(), session.run(None, feed), strict=True):
        output = ort.OrtValue.ortvalue_from_shape_and_type(first.shape, first.dtype)
        binding.bind_ortvalue_output(port.name, output)
    call = partial(session.run_with_iobinding, binding)
    # Older releases do not keep bound inputs alive.
    call.inputs = values
    call.output = lambda: session.run(None, feed)[0]
    return call
