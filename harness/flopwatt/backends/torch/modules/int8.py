"""A user's exported program in int8 on the CPU: dynamic, or static from calibrated ranges."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import isfinite, prod
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.utils.flop_counter import FlopCounterMode

from flopwatt.backends.base import Unsupported
from flopwatt.backends.torch import onednn
from flopwatt.backends.torch.modules.int8_graph import LAYER, rewritten
from flopwatt.backends.torch.modules.int8_kernels import LEVELS, Range, Rounded, range_of
from flopwatt.backends.torch.modules.int8_layers import Layer, aten, constant, layers_of
from flopwatt.backends.torch.modules.int8_reference import Simulation

# With less of its weights or products in integers, a model is not called int8.
_LEAST_SHARE = 0.5

# The range of each layer's input, by the layer's name, which stays the same at other shapes.
Ranges = Mapping[str, Range]


@dataclass(frozen=True, kw_only=True)
class Quantised:
    # From the flat inputs to the flat outputs.
    module: GraphModule
    # The integer kernels that a call was seen to run.
    kernels: tuple[str, ...]
    # What `module` should give for the inputs that it was made with.
    expected: list[Any]


@torch.no_grad()
def calibrate(module: GraphModule, batches: Iterable[Sequence[torch.Tensor]]) -> Ranges:
    """`module` is in fp32 on the CPU, and each batch holds its flat inputs."""
    # Slow to import, and timed workers do without it.
    from torch.ao.quantization.observer import HistogramObserver

    read = {layer.node: layer.activation for layer in _layers(module)}
    observers = {node.name: HistogramObserver() for node in read.values()}

    def observe(node: Node, values: Mapping[Node, Any]) -> None:
        if activation := read.get(node):
            if not all(map(isfinite, range_of(values[activation]))):
                raise Unsupported(f"on the samples, the input of {node.name} holds NaN or infinity")
            observers[activation.name](values[activation])

    for batch in batches:
        _flat_call(_Watcher(module, observe), batch)
    ranges = {}
    for name, seen in observers.items():
        scale, zero = (value.item() for value in seen.calculate_qparams())
        ranges[name] = (-zero * scale, (LEVELS - zero) * scale)
    return {node.name: ranges[activation.name] for node, activation in read.items()}


@torch.no_grad()
def quantise(
    module: GraphModule, inputs: Sequence[torch.Tensor], ranges: Ranges | None
) -> Quantised:
    """Static with `ranges`, and dynamic without. `module` and `inputs` are left as they are."""
    layers = _layers(module)
    if ranges is not None:
        if set(ranges) != {layer.node.name for layer in layers}:
            raise Unsupported("the model runs other layers on the samples than on these inputs")
        ranges = {layer.activation.name: ranges[layer.node.name] for layer in layers}
    quantised = rewritten(module, layers, ranges)
    seen: dict[str, Rounded] = {}

    def record(node: Node, values: Mapping[Node, Any]) -> None:
        if LAYER in node.meta:
            seen[node.meta[LAYER]] = values[node.all_input_nodes[0]]

    kernels = _integer_kernels(lambda: _flat_call(_Watcher(quantised, record), inputs))
    expected = _flat_call(Simulation(module, layers, ranges, seen), inputs)
    return Quantised(module=quantised, kernels=kernels, expected=expected)


def _layers(module: GraphModule) -> list[Layer]:
    if not onednn.packs(torch.float32, torch.device("cpu")):
        raise Unsupported("a model's int8 on torch needs oneDNN's kernels for x86 CPUs")
    layers = layers_of(module)
    if not layers:
        raise Unsupported(
            "int8 on torch needs convolutions or linear layers with constant weights, "
            "and the model has none"
        )
    # Counted by weights too, since PyTorch cannot count the products of an LSTM, for one.
    nodes = {layer.node for layer in layers}
    left: dict[tuple[object, Node], int] = {}
    for node in module.graph.find_nodes(op="get_attr"):
        weight = constant(module, node)
        if isinstance(weight, torch.nn.Parameter) and weight.ndim > 1:
            users = [user for user in _readers(module, node) if user not in nodes]
            left |= {(u.target, node): weight.numel() for u in users if _multiplies(u)}
    taken = sum(layer.weight.numel() for layer in layers)
    if (share := taken / (taken + sum(left.values()))) < _LEAST_SHARE:
        op, _ = max(left, key=left.__getitem__)
        raise Unsupported(
            f"only {share:.0%} of the weights would be in int8: no integer kernel takes {op}"
        )
    return layers


def _readers(module: GraphModule, node: Node) -> Iterable[Node]:
    """The ops that compute with a constant, past those that only rearrange it."""
    for user in node.users:
        yield from [user] if constant(module, user) is None else _readers(module, user)


def _multiplies(reader: Node) -> bool:
    """Tables and position embeddings are only looked up or added."""
    op = getattr(reader.target, "overloadpacket", None)
    return op not in (aten.embedding, aten.embedding_bag, aten.index, aten.add, aten.expand)


def _integer_kernels(call: Callable[[], object]) -> tuple[str, ...]:
    """The integer kernels that the call runs, which must do most of its layers' products."""

    def convolution(x: Any, scale: Any, zero: Any, weight: Any, *_: Any, out_shape: Any) -> int:
        return int(2 * prod(out_shape) * prod(weight) // out_shape[1])

    def linear(x: Any, *_: Any, out_shape: Any) -> int:
        return int(2 * prod(out_shape) * x[-1])

    ops = torch.ops.onednn
    formulas = {ops.qconv_pointwise: convolution, ops.qlinear_pointwise: linear}
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        call()
    counts = counter.get_flop_counts().get("Global", {})
    integer = {str(op): count for op, count in counts.items() if op in formulas}
    # Not attention's products of two activations, which int8 models leave in floats.
    floats = sum(counts.get(op, 0) for op in (aten.mm, aten.addmm, aten.convolution))
    share = sum(integer.values()) / max(sum(integer.values()) + floats, 1)
    if share < _LEAST_SHARE:
        raise Unsupported(f"only {share:.0%} of the layers' products ran on integer kernels")
    return tuple(sorted(integer))


class _Watcher(Interpreter):
    """Shows `watch` each node before it runs, with the values so far."""

    def __init__(
        self, module: GraphModule, watch: Callable[[Node, Mapping[Node, Any]], None]
    ) -> None:
        super().__init__(module)
        self._watch = watch

    def run_node(self, n: Node) -> Any:
        self._watch(n, self.env)
        return super().run_node(n)


def _flat_call(interpreter: Interpreter, inputs: Sequence[torch.Tensor]) -> list[Any]:
    # Copies, since a model may change its inputs.
    copies = [x.clone() if isinstance(x, torch.Tensor) else x for x in inputs]
    return list(interpreter.run(*copies, enable_io_processing=False))
