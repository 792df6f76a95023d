"""Reads an ONNX file, and says what is wrong with one that cannot be run."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper, inliner

from flopwatt.graph.model_files import FETCH, LFS, Input, damaged, read_bytes
from flopwatt.schema.errors import UserError

# What exporters write for a dimension that has no name.
_NAMELESS = ("", "?", "None", "-1")


@dataclass(frozen=True)
class ModelFile:
    path: Path
    # Without its external weights, and with its functions inlined.
    proto: Any
    # Not the weights, which old exporters list as inputs too.
    inputs: tuple[Input, ...]
    external: tuple[Path, ...]

    @property
    def opsets(self) -> dict[str, int]:
        return {domain_of(each): each.version for each in self.proto.opset_import}


def domain_of(holder: Any) -> str:
    return "" if holder.domain == "ai.onnx" else str(holder.domain)


def subgraphs(node: Any) -> list[Any]:
    return [g for a in node.attribute for g in ([a.g] if a.HasField("g") else a.graphs)]


def nodes_of(graph: Any) -> Iterator[Any]:
    """The graph's nodes, including those of its subgraphs."""
    for node in graph.node:
        yield node
        for inner in subgraphs(node):
            yield from nodes_of(inner)


def tensors_of(graph: Any) -> Iterator[Any]:
    """Every stored tensor, in subgraphs and attributes too."""
    yield from graph.initializer
    yield from (sparse.values for sparse in graph.sparse_initializer)
    for node in graph.node:
        yield from (a.t for a in node.attribute if a.HasField("t"))
        for inner in subgraphs(node):
            yield from tensors_of(inner)


def read_model(path: Path) -> ModelFile:
    proto = _parse(path)
    if proto.functions:
        proto = inliner.inline_local_functions(proto)
    graph = proto.graph
    weights = {t.name for t in (*graph.initializer, *(s.values for s in graph.sparse_initializer))}
    inputs = [port for port in graph.input if port.name not in weights]
    for port in inputs:
        if kind := other_kind(port):
            raise UserError(
                f"The input {port.name!r} of {path.name} is not a tensor of numbers, but {kind}.",
                "Export the model without the step that turns that input into numbers.",
            )
    return ModelFile(path, proto, tuple(_input(p, path) for p in inputs), _external(graph, path))


def other_kind(port: Any) -> str | None:
    """What an input or output is, if not a tensor of numbers."""
    if port.type.tensor_type.elem_type == TensorProto.STRING:
        return "text"
    kind = port.type.WhichOneof("value")
    return None if kind in (None, "tensor_type") else f"of type {kind.removesuffix('_type')}"


def _parse(path: Path) -> Any:
    data = read_bytes(path, onnx.checker.MAXIMUM_PROTOBUF)
    broken = damaged(path, "an ONNX model", len(data))
    try:
        proto = onnx.load_model_from_string(data)
    except Exception:  # protobuf's own type, whose message says nothing more
        raise broken from None
    # A file that is cut between two fields still parses.
    if not proto.graph.output or not proto.opset_import:
        raise broken
    return proto


def _input(port: Any, path: Path) -> Input:
    tensor = port.type.tensor_type
    if tensor.elem_type not in helper.get_all_tensor_dtypes():
        raise UserError(f"The input {port.name!r} of {path.name} has no type.", "Export it again.")
    dims = tuple(_dimension(dim) for dim in tensor.shape.dim)
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return Input(port.name, dtype, dims if tensor.HasField("shape") else None)


def _dimension(dim: Any) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return None if dim.dim_param in _NAMELESS else str(dim.dim_param)


def _external(graph: Any, path: Path) -> tuple[Path, ...]:
    ends: dict[str, int] = {}
    for tensor in tensors_of(graph):
        if tensor.data_location == TensorProto.EXTERNAL:
            entry = {each.key: each.value for each in tensor.external_data}
            end = sum(int(v) for k in ("offset", "length") if (v := entry.get(k, "")).isdecimal())
            location = entry.get("location", "")
            ends[location] = max(ends.get(location, 0), end)
    for location, end in ends.items():
        _check_weights(path, location, end)
    return tuple(path.parent / location for location in sorted(ends))


def _check_weights(model: Path, location: str, end: int) -> None:
    subject = f"The external weights of {model.name}, {location},"
    if Path(location).is_absolute() or ".." in Path(location).parts or "\0" in location:
        raise UserError(f"{subject} lie outside its folder.", "Save the model with them beside it.")
    file = model.parent / location
    try:
        with file.open("rb") as stream:
            start, size = stream.read(len(LFS)), stream.seek(0, 2)
    except OSError as error:
        raise UserError(
            f"{subject} are missing or unreadable: {error.strerror}.",
            f"Put that file in {model.parent}, under that name.",
        ) from None
    if start == LFS:
        raise UserError(f"{subject} are a Git LFS pointer.", FETCH)
    if size < end:
        raise UserError(
            f"{subject} are truncated: {size:,} of {end:,} bytes.", "Download them again."
        )
