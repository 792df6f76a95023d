"""Every value's shape for given inputs, without running the model.

ONNX's own pass stops at a shape that is computed from another, so small values are folded here.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import TensorProto, defs, helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from flopwatt.graph.data import Array
from flopwatt.graph.ir import Shape
from flopwatt.graph.onnx_reading import ModelFile, domain_of, subgraphs

# A value of more elements than this is data, not a shape.
_SMALL = 64
RANDOM = ("Random", "Bernoulli", "Multinomial")


class Shapes:
    def __init__(self, model: ModelFile, inputs: Mapping[str, Shape]) -> None:
        self._model, self._opsets = model, model.opsets
        self._types: dict[str, Any] = {}
        self._values: dict[str, Any] = {}
        # Whether some node's inputs seem not to fit together. Only a runtime can be sure.
        self.doubtful = False
        for port in model.inputs:
            element = helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
            self._types[port.name] = helper.make_tensor_type_proto(element, inputs[port.name])
        for tensor in model.proto.graph.initializer:
            self._store(tensor.name, tensor)
        for node in model.proto.graph.node:
            self._infer(node)

    def of(self, name: str) -> Shape | None:
        if name not in self._types or not self._types[name].tensor_type.HasField("shape"):
            return None
        dims = self._types[name].tensor_type.shape.dim
        known = all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims)
        return tuple(dim.dim_value for dim in dims) if known else None

    def value(self, name: str) -> Array | None:
        """Known only for small values that no input's values change."""
        return numpy_helper.to_array(self._values[name]) if name in self._values else None

    def dtype(self, name: str) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(self._types[name].tensor_type.elem_type or 1)

    def bytes_of(self, name: str) -> int:
        """Zero where the shape is unknown."""
        shape = self.of(name)
        return 0 if shape is None else math.prod(shape) * self.dtype(name).itemsize

    def _store(self, name: str, tensor: Any) -> None:
        self._types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        if math.prod(tensor.dims) <= _SMALL and tensor.data_location != TensorProto.EXTERNAL:
            self._values[name] = tensor

    def _infer(self, node: Any) -> None:
        names, domain = [name for name in node.input if name], domain_of(node)
        if subgraphs(node) or not all(name in self._types for name in names):
            return
        try:
            schema = defs.get_schema(node.op_type, self._opsets.get(domain, 1), domain)
        except defs.SchemaError:
            return
        types = {name: self._types[name] for name in names}
        values = {name: self._values[name] for name in names if name in self._values}
        try:
            self._types |= shape_inference.infer_node_outputs(
                schema, node, types, values, opset_imports=list(self._model.proto.opset_import)
            )
        except Exception:  # onnx raises several types
            self.doubtful = True
            return
        if node.op_type == "Reshape" and None not in (ends := self._ends(node)):
            self.doubtful |= len({math.prod(shape or ()) for shape in ends}) > 1
        self._fold(node, names)

    def _ends(self, node: Any) -> tuple[Shape | None, Shape | None]:
        return self.of(node.input[0]), self.of(node.output[0])

    def _fold(self, node: Any, names: list[str]) -> None:
        shapes = [self.of(name) for name in node.output]
        if node.op_type.startswith(RANDOM) or any(
            shape is None or math.prod(shape) > _SMALL for shape in shapes
        ):
            return
        # An old operator may have no reference implementation. Its value then stays unknown.
        with suppress(Exception), np.errstate(all="ignore"):
            if node.op_type in ("Shape", "Size") and (shape := self.of(names[0])) is not None:
                feed = {names[0]: np.broadcast_to(np.uint8(0), shape)}
            elif all(name in self._values for name in names):
                feed = {name: numpy_helper.to_array(self._values[name]) for name in names}
            else:
                return
            given, made = (
                [helper.make_empty_tensor_value_info(n) for n in s] for s in (feed, node.output)
            )
            graph = helper.make_graph([node], "fold", given, made)
            results = ReferenceEvaluator(graph, opsets=self._opsets).run(None, feed)
            for name, value in zip(node.output, results, strict=True):
                self._store(name, numpy_helper.from_array(np.asarray(value, self.dtype(name))))
