"""Keeps each tensor's axes in the order that JAX likes, from the sources to the outputs."""

from typing import Any

from flopwatt.backends.base import Unsupported
from flopwatt.backends.jax.ops import Axes, Ops
from flopwatt.graph.ir import Graph, Node, Tensor
from flopwatt.graph.program import Step

# Which of the graph's axes stands at each position. The empty order is the graph's own.
Order = tuple[int, ...]

PLAIN: Order = ()
_NHWC, _BTNH, _IN_OUT = (0, 2, 3, 1), (0, 2, 1, 3), (1, 0)
_NAMED = {"NCHW": PLAIN, "NHWC": _NHWC, "OIHW": PLAIN, "OHWI": _NHWC, "HWIO": (2, 3, 1, 0)}

# The orders of an op's operands, and of its result. Any other op is plain, or takes any order.
_FIXED: dict[str, tuple[tuple[Order, ...], Order]] = {
    "linear": ((PLAIN, _IN_OUT, PLAIN), PLAIN),
    "attention": ((_BTNH,) * 3, _BTNH),
    "max_pool": ((_NHWC,), _NHWC),
    "global_avg_pool": ((_NHWC,), PLAIN),
    "upsample": ((_NHWC,), _NHWC),
}
_ANY_ORDER = frozenset({"add", "mul", "relu", "sigmoid", "silu", "gelu", "concat", "slice"})


def rearranged(array: Any, held: Order, wanted: Order) -> Any:
    """A NumPy or JAX array whose axes are in the order `held`, in the order `wanted`."""
    if held == wanted:
        return array
    if held:
        array = array.transpose([held.index(axis) for axis in range(len(held))])
    if wanted:
        # An operand that is to be broadcast may lack leading axes.
        array = array.reshape((1,) * (len(wanted) - array.ndim) + array.shape).transpose(wanted)
    return array


class AxisOrders:
    """The order of every tensor in a graph, and the calls that go with it."""

    def __init__(self, graph: Graph, ops: Ops, axes: Axes) -> None:
        image, weight = (_NAMED[name] for name in axes)
        self._ops, self._fixed = ops, _FIXED | {"conv2d": ((image, weight, PLAIN), image)}
        # A source is laid out as its first reader wants it, so that no call has to.
        wanted: dict[Tensor, Order] = {}
        for node in reversed(graph.nodes):
            operands, _ = self._orders(node, wanted.get(node.output, PLAIN))
            for tensor, order in zip(node.inputs, operands, strict=True):
                wanted[tensor] = order if len(order) == len(tensor.shape) else PLAIN
        self.orders = {source.tensor: wanted[source.tensor] for source in graph.sources}
        for node in graph.nodes:
            held = (self.orders[tensor] for tensor in node.inputs)
            inherited = next((o for o in held if len(o) == len(node.output.shape)), PLAIN)
            _, self.orders[node.output] = self._orders(node, inherited)

    def step(self, node: Node) -> Step:
        """The node's call. It is only traced, so its Python costs a timed call nothing."""
        if node.op not in self._ops:
            raise Unsupported(f"the jax backend has no op {node.op!r}")
        held = [self.orders[tensor] for tensor in node.inputs]
        wanted, order = self._orders(node, self.orders[node.output])
        attrs = dict(node.attrs)
        if order and "axis" in attrs:
            attrs["axis"] = order.index(attrs["axis"])
        op = self._ops[node.op]
        return lambda *operands: op(*map(rearranged, operands, held, wanted), **attrs)

    def _orders(self, node: Node, choice: Order) -> tuple[tuple[Order, ...], Order]:
        """The orders of the node's operands and result: `choice`, where the op leaves one."""
        count = len(node.inputs)
        if node.op in self._fixed:
            operands, result = self._fixed[node.op]
            return operands[:count], result
        order = choice if node.op in _ANY_ORDER else PLAIN
        return (order,) * count, order
