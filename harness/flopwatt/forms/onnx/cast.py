"""An fp32 model in 16 bits. Its inputs and outputs keep their types."""

from typing import Any

import numpy as np
from onnx import TensorProto, defs, helper, numpy_helper, shape_inference

from flopwatt.forms.onnx.flow import names_read
from flopwatt.graph.onnx_reading import domain_of, subgraphs

# Their results are typed by an attribute, or are sums and powers that soon overflow 16 bits.
_KEPT = frozenset(
    {"Cast", "CastLike", "CumSum", "Range", "Pow", "Exp", "ReduceSum", "ReduceSumSquare"}
    | {"RandomNormalLike", "RandomUniformLike", "EyeLike", "Bernoulli", "TopK"}
)
# These begin a stretch in 16 bits. Any other node only continues one, so that arithmetic on sizes
# and positions, which needs whole numbers, stays in fp32.
_BEGIN = frozenset(
    {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "Attention", "LSTM", "GRU"}
)
# Models mask a score out with fp32's lowest number, which must not become an infinity.
_MASK, _LARGEST_FP16 = 1e30, 65504.0


def cast(model: Any, element: int) -> None:
    """Change the model in place, to that type of `TensorProto`."""
    _Cast(model, element).run()


class _Cast:
    def __init__(self, model: Any, narrow: int) -> None:
        self._graph, self._narrow = model.graph, narrow
        self._opset = next(each.version for each in model.opset_import if not domain_of(each))
        self._stored = {t.name: t for t in self._graph.initializer if _is_float(t)}
        for node in self._graph.node:
            if node.op_type == "Constant" and _is_float(node.attribute[0].t):
                self._stored[node.output[0]] = node.attribute[0].t
        typed = shape_inference.infer_shapes(model).graph
        values = (*typed.input, *typed.value_info, *typed.output)
        self._floats = {v.name for v in values if v.type.tensor_type.elem_type == TensorProto.FLOAT}
        self._floats |= set(self._stored)
        self._nodes: list[Any] = []
        self._weights: list[Any] = []
        # The values that have a 16-bit copy, those computed as one, and those with no other yet.
        self._copied: set[str] = set()
        self._computed: set[str] = set()
        self._only_narrow: set[str] = set()

    def run(self) -> None:
        graph = self._graph
        for tensor in self._stored.values():
            values = numpy_helper.to_array(tensor)
            if (masks := np.isfinite(values) & (np.abs(values) > _MASK)).any():
                values = np.where(masks, np.sign(values) * _LARGEST_FP16, values)
                tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float32), tensor.name))
        for node in graph.node:
            self._add(node)
        for port in graph.output:
            self._widen(port.name)
        read = {name for node in self._nodes for name in names_read(node)}
        unused = set(self._stored) - read - {port.name for port in graph.output}
        _fill(graph.node, [n for n in self._nodes if unused.isdisjoint(n.output)])
        _fill(graph.input, [port for port in graph.input if port.name not in unused])
        kept = [tensor for tensor in graph.initializer if tensor.name not in unused]
        _fill(graph.initializer, [*kept, *self._weights])
        del graph.value_info[:]

    def _add(self, node: Any) -> None:
        inputs, outputs = self._positions(node)
        begins = node.op_type in _BEGIN or (node.op_type == "Gather" and self._is_table(node))
        if inputs and (begins or any(node.input[i] in self._computed for i in inputs)):
            for index in inputs:
                node.input[index] = self._narrowed(node.input[index])
            for index in outputs:
                for names in (self._copied, self._computed, self._only_narrow):
                    names.add(node.output[index])
                node.output[index] = _renamed(node.output[index])
        for name in sorted(names_read(node)):
            self._widen(name)
        self._nodes.append(node)

    def _is_table(self, gather: Any) -> bool:
        return gather.input[0] in self._stored and len(self._stored[gather.input[0]].dims) > 1

    def _positions(self, node: Any) -> tuple[list[int], list[int]]:
        """The inputs and outputs that can be in 16 bits. There are none if the node cannot."""
        if domain_of(node) or node.op_type in _KEPT or subgraphs(node):
            return [], []
        schema = defs.get_schema(node.op_type, self._opset)
        wanted = f"tensor({TensorProto.DataType.Name(self._narrow).lower()})"

        def formal(ports: Any, index: int) -> Any:
            return ports[min(index, len(ports) - 1)]

        # All that share a type must change together, so the first that can decides.
        inputs = [(name, formal(schema.inputs, i)) for i, name in enumerate(node.input)]
        shared = next(
            (p.type_str for name, p in inputs if name in self._floats and wanted in p.types), None
        )
        outputs = [(name, formal(schema.outputs, i)) for i, name in enumerate(node.output)]
        if any(name in self._floats and port.type_str != shared for name, port in outputs):
            return [], []
        first, second = (
            [i for i, (name, port) in enumerate(ports) if name and port.type_str == shared]
            for ports in (inputs, outputs)
        )
        return first, second

    def _narrowed(self, name: str) -> str:
        if name not in self._copied:
            self._copied.add(name)
            if name in self._stored:
                dtype = helper.tensor_dtype_to_np_dtype(self._narrow)
                with np.errstate(over="ignore"):
                    values = numpy_helper.to_array(self._stored[name]).astype(dtype)
                self._weights.append(numpy_helper.from_array(values, _renamed(name)))
            else:
                self._nodes.append(_cast_node(name, _renamed(name), self._narrow))
        return _renamed(name)

    def _widen(self, name: str) -> None:
        if name in self._only_narrow:
            self._only_narrow.remove(name)
            self._nodes.append(_cast_node(_renamed(name), name, TensorProto.FLOAT))


def _is_float(tensor: Any) -> bool:
    return bool(tensor.data_type == TensorProto.FLOAT)


def _renamed(name: str) -> str:
    return f"{name}/16bit"


def _cast_node(source: str, target: str, to: int) -> Any:
    return helper.make_node("Cast", [source], [target], name=f"{target}/cast", to=to)


def _fill(field: Any, values: list[Any]) -> None:
    del field[:]
    field.extend(values)
