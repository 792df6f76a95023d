"""Finds which elements of each tensor are needed to compute a sample of the outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from flopwatt.graph.data import Array
from flopwatt.graph.ir import Graph, Node, Shape, Tensor

# For each axis, the sorted indices that are kept, or None for all of them.
Selection = tuple[Array | None, ...]

# Windows overlap, so following a convolution's rows pays only on an image of this many elements.
LARGE_IMAGE = 2**23


@dataclass(frozen=True)
class Part:
    """A part of a node's output, which its float64 op computes from these parts of its inputs."""

    node: Node
    output: Selection
    inputs: tuple[Selection, ...]
    attrs: Mapping[str, Any]


def selected_shape(tensor: Tensor, selection: Selection) -> Shape:
    pairs = zip(tensor.shape, selection, strict=True)
    return tuple(length if kept is None else len(kept) for length, kept in pairs)


def take(value: Array, wanted: Selection, held: Selection | None = None) -> Array:
    """The `wanted` elements of a tensor. `value` contains only its `held` elements."""
    for axis, kept in enumerate(wanted):
        if kept is not None and len(kept) < value.shape[axis]:
            present = None if held is None else held[axis]
            value = value.take(kept if present is None else np.searchsorted(present, kept), axis)
    return value


def parts(graph: Graph, wanted: Mapping[Tensor, Selection]) -> list[Part]:
    """What to compute of each node, in order, to have the wanted part of each output."""
    needed = dict(wanted)
    found = []
    for node in reversed(graph.nodes):
        part = _part(node, needed[node.output])
        found.append(part)
        for tensor, selection in zip(node.inputs, part.inputs, strict=True):
            needed[tensor] = _union(needed[tensor], selection) if tensor in needed else selection
    return found[::-1]


def _union(a: Selection, b: Selection) -> Selection:
    pairs = zip(a, b, strict=True)
    return tuple(None if x is None or y is None else np.union1d(x, y) for x, y in pairs)


def _whole(tensor: Tensor) -> Selection:
    return (None,) * len(tensor.shape)


def _part(node: Node, out: Selection) -> Part:
    """An op keeps the selection on the axes that it can follow, and computes the others whole."""
    inputs = [_whole(tensor) for tensor in node.inputs]
    match node.op:
        case "attention":
            return _attention(node, out)
        case "conv2d":
            return _conv2d(node, out)
        case "matmul":
            inputs = [(*out[:-1], None), (*out[:-2], None, out[-1])]
        case "linear":
            inputs = [(*out[:-1], None), (out[-1], None), (out[-1],)]
        case "add" | "mul" | "add_scaled" | "copy" | "relu" | "sigmoid" | "silu" | "gelu":
            inputs = [_broadcast(tensor, out) for tensor in node.inputs]
        case "softmax" | "layernorm" | "rmsnorm":
            inputs[0] = out = (*out[:-1], None)
        case "max_pool" | "upsample":
            inputs[0] = out = (*out[:2], None, None)
        case "global_avg_pool":
            inputs[0] = (*out, None, None)
        case "concat" | "slice":
            out = tuple(None if i == node.attrs["axis"] else kept for i, kept in enumerate(out))
            inputs = [out] * len(inputs)
        case "transpose":
            inputs[0] = tuple(out[node.attrs["axes"].index(axis)] for axis in range(len(out)))
        case "reshape":
            return _reshape(node, out)
        case _:
            out = _whole(node.output)
    return Part(node, out, tuple(inputs[: len(node.inputs)]), node.attrs)


def _broadcast(tensor: Tensor, out: Selection) -> Selection:
    pairs = zip(tensor.shape, out[-len(tensor.shape) :], strict=True)
    return tuple(None if length == 1 else kept for length, kept in pairs)


def _reshape(node: Node, out: Selection) -> Part:
    """Leading axes that keep their length keep their selection."""
    old, new = node.inputs[0].shape, node.output.shape
    same = 0
    while same < min(len(old), len(new)) and old[same] == new[same]:
        same += 1
    source = (*out[:same], *_whole(node.inputs[0])[same:])
    out = (*out[:same], *_whole(node.output)[same:])
    return Part(node, out, (source,), {"shape": selected_shape(node.output, out)})


def _attention(node: Node, out: Selection) -> Part:
    batch, heads, rows, _ = out
    q, k = node.inputs[0].shape, node.inputs[1].shape
    attrs = dict(node.attrs)
    shared = None
    if heads is not None:
        shared, attrs["key_heads"] = np.unique(heads // (q[1] // k[1]), return_inverse=True)
    if rows is not None:
        attrs["last_keys"] = rows + k[2] - q[2]
    queries, keys = (batch, heads, rows, None), (batch, shared, None, None)
    return Part(node, queries, (queries, keys, keys), attrs)


def _conv2d(node: Node, out: Selection) -> Part:
    batch, filters, rows, _ = out
    image, weight = node.inputs[:2]
    attrs = dict(node.attrs)
    channels = lines = None
    if filters is not None and attrs["groups"] > 1:
        width, depth = weight.shape[0] // attrs["groups"], weight.shape[1]
        groups = np.unique(filters // width)[:, None]
        filters = (groups * width + np.arange(width)).ravel()
        channels = (groups * depth + np.arange(depth)).ravel()
        attrs["groups"] = len(groups)
    if rows is not None and image.size // image.shape[0] >= LARGE_IMAGE:
        taps = rows[:, None] * attrs["stride"] - attrs["padding"] + np.arange(weight.shape[2])
        inside = (taps >= 0) & (taps < image.shape[2])
        lines = np.unique(taps.clip(0, image.shape[2] - 1))
        attrs["taps"] = np.where(inside, np.searchsorted(lines, taps), -1)
    else:
        rows = None
    inputs = ((batch, channels, lines, None), (filters, None, None, None), (filters,))
    return Part(node, (batch, filters, rows, None), inputs[: len(node.inputs)], attrs)
