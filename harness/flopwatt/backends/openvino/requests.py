"""An inference request with its operands in the memory that its device works from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import openvino as ov

from flopwatt.backends.openvino.devices import OpenVinoDevice
from flopwatt.backends.openvino.errors import raise_if_no_memory, translate
from flopwatt.graph.data import DTYPES, Array, aligned_empty


@dataclass(frozen=True, kw_only=True)
class BoundRequest:
    """A request that needs no arguments. It borrows arrays, which live as long as this does."""

    request: Any
    # The outputs of its last call, as arrays of their own.
    fetch: Callable[[], list[Array]]
    # Whether a call copies operands to or from the device.
    copies: Callable[[], bool]
    # Takes up the inputs again, after they were changed in place.
    feed: Callable[[], None] = lambda: None


def bind(
    site: OpenVinoDevice, compiled: Any, request: Any, inputs: Sequence[Array]
) -> BoundRequest:
    """Give `request` the inputs, in the model's order, and outputs of its own."""
    if site.kind == "cpu":
        return _in_place(compiled, request, inputs)
    if site.kind == "gpu" and (bound := _in_device_memory(site, compiled, request, inputs)):
        return bound
    return _in_own_tensors(site, request, inputs)


def server(
    site: OpenVinoDevice, compiled: Any, inputs: Sequence[Array]
) -> Callable[[], Sequence[Array]]:
    """One whole request, on the host tensors that the plugin makes: its device reaches them best.

    Each call moves them both ways, unless the device works on the host's memory.
    """
    request = compiled.create_infer_request()
    run = blocking(site, _in_own_tensors(site, request, inputs))
    static = all(port.partial_shape.is_static for port in compiled.outputs)
    outputs = _views(request) if static else None

    def serve() -> Sequence[Array]:
        run()
        return outputs or _views(request)

    return serve


def _in_own_tensors(site: OpenVinoDevice, request: Any, inputs: Sequence[Array]) -> BoundRequest:
    def feed() -> None:
        for tensor, array in zip(request.input_tensors, inputs, strict=True):
            share(array, tensor.element_type).copy_to(tensor)

    feed()
    # An NPU works directly on the tensors that its driver made for the request.
    return BoundRequest(
        request=request, fetch=lambda: _read(request), copies=lambda: site.kind != "npu", feed=feed
    )


def blocking(site: OpenVinoDevice, bound: BoundRequest) -> Callable[[], None]:
    """A call that returns when the device has finished."""
    request = bound.request
    # Below the Python wrapper, which sorts through its arguments on every call.
    below: Any = super(ov.InferRequest, request)
    infer, start, wait = below.infer, below.start_async, request.wait
    no_inputs: dict[int, Array] = {}

    def on_cpu(_keep_alive: object = bound) -> None:
        try:
            # Share the outputs, and decode no strings.
            infer(no_inputs, True, False)
        except Exception as error:
            translate(error)
            raise

    # `infer` makes arrays of the outputs, which it cannot do for device memory.
    def on_device(_keep_alive: object = bound) -> None:
        try:
            start(no_inputs, None)
            wait()
        except Exception as error:
            translate(error)
            raise

    return on_cpu if site.kind == "cpu" else on_device


def infer_once(site: OpenVinoDevice, compiled: Any, inputs: Sequence[Array]) -> list[Array]:
    bound = _in_own_tensors(site, compiled.create_infer_request(), inputs)
    blocking(site, bound)()
    return bound.fetch()


def share(array: Array, element_type: Any) -> Any:
    # As plain integers, since the runtime does not know NumPy's bfloat16.
    return ov.Tensor(array.view(f"u{array.itemsize}"), ov.Shape(array.shape), element_type)


def dtype_of(element_type: Any) -> np.dtype[Any]:
    return DTYPES["bf16"] if element_type == ov.Type.bf16 else np.dtype(element_type.to_dtype())


def _empty(port: Any) -> Array:
    return aligned_empty(tuple(port.shape), dtype_of(port.element_type))


def _views(request: Any) -> list[Array]:
    return [each.data.view(dtype_of(each.element_type)) for each in request.output_tensors]


def _read(request: Any) -> list[Array]:
    return [view.copy() for view in _views(request)]


def _in_place(compiled: Any, request: Any, inputs: Sequence[Array]) -> BoundRequest:
    for index, (port, array) in enumerate(zip(compiled.inputs, inputs, strict=True)):
        request.set_input_tensor(index, share(array, port.element_type))
    # The request makes those whose size depends on the data.
    ports = enumerate(compiled.outputs)
    outputs = {index: _empty(port) for index, port in ports if port.partial_shape.is_static}
    for index, array in outputs.items():
        request.set_output_tensor(index, share(array, compiled.output(index).element_type))

    def copies() -> bool:
        tensors = request.input_tensors + [request.get_output_tensor(index) for index in outputs]
        held = zip(tensors, [*inputs, *outputs.values()], strict=True)
        return any(tensor.data.ctypes.data != array.ctypes.data for tensor, array in held)

    return BoundRequest(request=request, fetch=lambda: _read(request), copies=copies)


def _in_device_memory(
    site: OpenVinoDevice, compiled: Any, request: Any, inputs: Sequence[Array]
) -> BoundRequest | None:
    """None where the ports or the driver do not allow it."""
    ports = [*compiled.inputs, *compiled.outputs]
    # Python can set a remote tensor only by name, so each port needs one of its own.
    names = {port.any_name for port in ports if port.names}
    if len(names) < len(ports) or any(port.partial_shape.is_dynamic for port in ports):
        return None

    def feed() -> None:
        for port, tensor, array in zip(ports, tensors, inputs, strict=False):
            tensor.copy_from(share(array, port.element_type))

    try:
        context = site.core.get_default_context(site.name)
        tensors = [context.create_tensor(port.element_type, port.shape, {}) for port in ports]
        feed()
    except RuntimeError as error:
        raise_if_no_memory(error)
        return None
    for port, tensor in zip(ports, tensors, strict=True):
        request.set_tensor(port.any_name, tensor)
    outputs = list(zip(ports, tensors, strict=True))[len(inputs) :]

    def fetch() -> list[Array]:
        arrays = [_empty(port) for port, _ in outputs]
        for (port, tensor), array in zip(outputs, arrays, strict=True):
            tensor.copy_to(share(array, port.element_type))
        return arrays

    return BoundRequest(request=request, fetch=fetch, copies=lambda: False, feed=feed)
