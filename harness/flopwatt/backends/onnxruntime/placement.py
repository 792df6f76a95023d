"""Judges where a model's nodes ran, ignoring those that only compute shapes."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from flopwatt.backends.onnxruntime.providers import CPU_PROVIDER, named
from flopwatt.backends.onnxruntime.session import SerialisedModel

_MEASURES = frozenset({"Shape", "Size"})
# These touch no element. Transpose, Concat and Slice do, and on data they count as work.
_VIEWS = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
# What exporters compute shapes with. None makes a large tensor of small ones.
_ON_SHAPES = _VIEWS | {"Gather", "Concat", "Slice", "Split", "Cast", "Equal", "Where"}
_ON_SHAPES |= {"Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Floor", "Ceil", "ReduceProd"}
# A constant of more elements than a tensor has dimensions is data.
_MAX_RANK = 16


class Placed(NamedTuple):
    name: str
    op: str
    provider: str


class Placement(NamedTuple):
    # None where the runtime shows no node.
    device: str | None
    cpu_nodes: tuple[str, ...] = ()
    # Data crosses between the host and the device within a call.
    copies: bool = False
    # The types of the nodes that did work on another provider.
    strays: tuple[str, ...] = ()


def judge(
    nodes: Sequence[Placed], provider: str, slot: str, shape_only: Callable[[], Collection[str]]
) -> Placement:
    """`slot` only if `provider` did all the work. `shape_only` is slow, so it is asked late."""
    work = [node for node in nodes if not node.op.startswith("Memcpy")]
    elsewhere = [node for node in work if node.provider != provider]
    if len(elsewhere) == len(work):
        return Placement(_listed(work) or None, strays=_types(work))
    names = shape_only() if any(node.op not in _MEASURES for node in elsewhere) else ()
    on_data = [node for node in elsewhere if node.op not in _MEASURES and node.name not in names]
    strays = [node for node in on_data if node.op not in _VIEWS]
    on_cpu = [node for node in elsewhere if node.provider == CPU_PROVIDER and node not in strays]
    return Placement(
        device=f"{slot} and {_listed(strays)}" if strays else slot,
        cpu_nodes=_types(on_cpu),
        copies=len(work) < len(nodes) or any(node.provider == CPU_PROVIDER for node in on_data),
        strays=_types(strays),
    )


def _types(nodes: Sequence[Placed]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(node.op for node in nodes))


def _listed(nodes: Sequence[Placed]) -> str:
    """Such as `cpu (Conv, Relu)`."""
    ops: dict[str, set[str]] = {}
    for node in nodes:
        ops.setdefault(named(node.provider)[0].kind, set()).add(node.op)
    return " and ".join(f"{kind} ({', '.join(sorted(ops[kind]))})" for kind in sorted(ops))


def shape_nodes(model: SerialisedModel) -> set[str]:
    """The names of the nodes that read nothing but shapes and small constants."""
    import onnx

    if isinstance(model.source, bytes):
        graph = onnx.load_model_from_string(model.source).graph
    else:
        graph = onnx.load(model.source, load_external_data=False).graph
    small = {"", *(t.name for t in graph.initializer if math.prod(t.dims) <= _MAX_RANK)}
    found: set[str] = set()
    others = {""}
    for node in graph.node:
        if node.op_type == "Constant":
            is_small = all(math.prod(a.t.dims) <= _MAX_RANK for a in node.attribute)
        else:
            from_shapes = node.op_type in _ON_SHAPES and small.issuperset(node.input)
            is_small = from_shapes or node.op_type in _MEASURES
        if is_small:
            small.update(node.output)
        (found if is_small else others).add(node.name)
    return found - others
