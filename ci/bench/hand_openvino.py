"""OpenVINO driven by hand, as fast as it goes: the bar for flopwatt's backend."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from flopwatt.backends.quiet import silence_telemetry

silence_telemetry()

import openvino as ov  # noqa: E402
import openvino.opset13 as ops  # noqa: E402


def gemm(a: np.ndarray, b: np.ndarray, threads: int) -> Callable[[], object]:
    operands = [ops.parameter(array.shape, np.float32) for array in (a, b)]
    return _bound(ov.Model([ops.matmul(*operands, False, False)], operands), [a, b], threads)


def int4_linear(
    x: np.ndarray, codes: np.ndarray, scales: np.ndarray, threads: int, activations: str
) -> Callable[[], object]:
    """With signed codes, whose unpacking the CPU plugin folds into its kernel."""
    k, (n, groups) = x.shape[1], scales.shape
    stored = ov.Tensor(ov.Type.i4, [n, groups, k // groups])
    stored.data.view(np.uint8)[:] = codes.reshape(-1) ^ 0x88
    steps = ops.convert(ov.op.Constant(stored), "f32")
    weight = ops.reshape(ops.multiply(steps, scales[..., None].copy()), [n, k], False)
    rows = ops.parameter(x.shape, np.float32)
    model = ov.Model([ops.matmul(rows, weight, False, True)], [rows])
    group = 32 if activations == "int8" else 0
    return _bound(model, [x.copy()], threads, DYNAMIC_QUANTIZATION_GROUP_SIZE=group)


def yolo(onnx_bytes: bytes, image: np.ndarray, threads: int) -> Callable[[], object]:
    return _bound(ov.Core().read_model(onnx_bytes), [image], threads)


def model(file: str, inputs: Mapping[str, np.ndarray], threads: int) -> Callable[[], object]:
    read = ov.Core().read_model(file)
    read.reshape({name: list(array.shape) for name, array in inputs.items()})
    return _bound(read, list(inputs.values()), threads)


def _bound(
    model: ov.Model, inputs: list[np.ndarray], threads: int, **more: int
) -> Callable[[], object]:
    # Threads stay pinned, as OpenVINO chooses, so the comparison also tests not pinning them.
    properties = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        **more,
    }
    request = ov.Core().compile_model(model, "CPU", properties).create_infer_request()
    tensors = [ov.Tensor(array, shared_memory=True) for array in inputs]
    for index, tensor in enumerate(tensors):
        request.set_input_tensor(index, tensor)
    call = partial(request.infer, share_outputs=True)
    # The request does not keep the arrays alive.
    call.inputs = tensors
    call.output = lambda: request.infer()[0]
    return call
