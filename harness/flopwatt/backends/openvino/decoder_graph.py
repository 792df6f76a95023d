"""Rewrites the builder's decoder to use paged attention, as OpenVINO's own LLM pipeline does.

Left alone, `GroupQueryAttention` copies the whole cache at each step and takes a batch of one. A
stateful model appends in place, but forgets tokens only by a copy. Paged attention works in place
on the caller's tensors, and is told at each step how many tokens they hold.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops
from openvino._offline_transformations import paged_attention_transformation
from openvino.op.util import Variable, VariableInfo

from flopwatt.backends.base import Unsupported
from flopwatt.backends.onnx_decoder import DecoderFolder

# Inputs of GroupQueryAttention. Those after the tables are biases, sinks, scales and norms.
_COS, _SIN = 7, 8
# An input of PagedAttentionExtension.
_WINDOW = 10


def paged(source: Any, folder: DecoderFolder) -> Any:
    """A model of all sequences' tokens in one row, with the logits of those at `last_tokens`."""
    if not folder.in_place:
        raise Unsupported("it keeps the cache in place only for GroupQueryAttention nodes")
    model = _stateful(source, folder)
    paged_attention_transformation(model)
    attentions = _of_type(model, "PagedAttentionExtension")
    for node, window in zip(attentions, folder.windows, strict=True):
        if window:
            node.input(_WINDOW).replace_source_output(ops.constant(window, np.int32).output(0))
    _keep_last_tokens(model)
    model.validate_nodes_and_infer_types()
    return model


def first_product(model: Any) -> Any:
    """A model of one product with the same weights, to see what the runtime does with them."""
    product = _of_type(model, "MatMul")[0]
    x = ops.parameter(product.input(0).get_partial_shape(), product.input(0).get_element_type())
    transposed = product.get_attributes()["transpose_b"]
    return ov.Model([ops.matmul(x, product.input_value(1), False, transposed)], [x])


def _stateful(source: Any, folder: DecoderFolder) -> Any:
    """The form that OpenVINO's transformation starts from."""
    ids, positions = (_input(name, [-1, -1], np.int64) for name in ("input_ids", "position_ids"))
    for name, parameter in ((folder.ids, ids), (folder.positions, positions)):
        for user in source.input(name).get_target_inputs() if name else ():
            user.replace_source_output(parameter.output(0))
    beams = _input("beam_idx", [-1], np.int32)
    rotary = _Rotary(positions)
    attentions = _of_type(source, "GroupQueryAttention")
    sinks = [sink for node in attentions for sink in _replace(node, rotary, beams)]
    logits = source.output(folder.logits).get_node()
    try:
        return ov.Model([logits], sinks, [ids, positions, beams])
    except RuntimeError as error:
        raise Unsupported(
            "the model needs more than tokens and the keys and values of attention"
        ) from error


def _replace(node: Any, rotary: "_Rotary", beams: Any) -> Iterator[Any]:
    """Puts plain attention over two states in the node's place, and gives what assigns them."""
    attributes = node.get_attributes()
    inputs = node.input_values()
    extras = any(each.element_type.is_static() for each in inputs[_SIN + 1 :])
    if extras or attributes["softcap"] or attributes["smooth_softmax"]:
        raise Unsupported("its paged attention has no kernel for capped or biased scores")
    query, key, value = inputs[:3]
    size = query.partial_shape[3].get_length()
    if attributes["do_rotary"]:
        tables = inputs[_COS], inputs[_SIN]
        query, key = (
            rotary.rotate(each, size, *tables, attributes["rotary_interleaved"])
            for each in (query, key)
        )
    heads, shared = attributes["num_heads"], attributes["kv_num_heads"]
    whole = []
    for name, new in (("key", key), ("value", value)):
        info = VariableInfo()
        info.variable_id = f"{node.name}.{name}"
        info.data_type = node.get_output_element_type(0)
        info.data_shape = ov.PartialShape([-1, shared, -1, size])
        state = Variable(info)
        empty = ops.constant(np.zeros((1, shared, 0, size)), info.data_type)
        joined = ops.concat([ops.gather(ops.read_value(empty, state), beams, 0), new], 2)
        yield ops.assign(joined, state)
        repeats = [1, 1, heads // shared, 1, 1]
        repeated = ops.broadcast(ops.unsqueeze(joined, 2), repeats, broadcast_spec="BIDIRECTIONAL")
        whole.append(ops.reshape(repeated, [0, heads, -1, size], True))
    # The transformation drops the mask, and attends causally.
    mask, scale = (
        ops.constant(each, node.get_output_element_type(0))
        for each in (0.0, attributes["scale"] or size**-0.5)
    )
    attended = ops.scaled_dot_product_attention(query, *whole, mask, scale)
    merged = ops.reshape(ops.transpose(attended, [0, 2, 1, 3]), [0, 0, heads * size], True)
    node.output(0).replace(merged.output(0))


class _Rotary:
    """Rotary positions, in the pattern that the plugins fuse. Layers share their look-ups."""

    def __init__(self, positions: Any) -> None:
        self._positions = positions
        self._rows: dict[Any, Any] = {}

    def rotate(self, x: Any, size: int, cos: Any, sin: Any, interleaved: bool) -> Any:
        half = cos.partial_shape[1].get_length()
        if interleaved:
            # Queries and keys are put in the same order, which leaves their products as they are.
            order = [*range(0, 2 * half, 2), *range(1, 2 * half, 2), *range(2 * half, size)]
            x = ops.gather(x, order, 3)
        rest = []
        if 2 * half < size:
            x, *rest = ops.variadic_split(x, 3, [2 * half, size - 2 * half]).outputs()
        first, second = ops.variadic_split(x, 3, [half, half]).outputs()
        turned = ops.concat([ops.multiply(second, ops.constant(-1, cos.element_type)), first], -1)
        rotated = ops.add(ops.multiply(x, self._at(cos)), ops.multiply(turned, self._at(sin)))
        return ops.concat([rotated, *rest], -1) if rest else rotated

    def _at(self, table: Any) -> Any:
        if table not in self._rows:
            rows = ops.gather(table, self._positions, 0)
            self._rows[table] = ops.unsqueeze(ops.concat([rows, rows], -1), 1)
        return self._rows[table]


def _keep_last_tokens(model: Any) -> None:
    head = _of_type(model, "MatMul")[-1]
    last = _input("last_tokens", [-1], np.int32)
    head.input(0).replace_source_output(ops.gather(head.input_value(0), last, 0).output(0))
    model.add_parameters([last])


def _input(name: str, shape: list[int], dtype: type) -> Any:
    parameter = ops.parameter(shape, dtype, name=name)
    parameter.output(0).set_names({name})
    return parameter


def _of_type(model: Any, name: str) -> list[Any]:
    return [node for node in model.get_ordered_ops() if node.get_type_name() == name]
