"""Reads a `.tflite` file's description, and says what is wrong with one that cannot be run."""

import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from flopwatt.graph.ir import Shape
from flopwatt.graph.model_files import damaged, read_bytes
from flopwatt.schema.errors import UserError

# A larger file keeps its weights after the flatbuffer.
_MAX_FLATBUFFER = 2**31
_IDENTIFIER = b"TFL3"
_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_OPS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
# The bits of each type that an input or an output may have.
_NUMBERS = {"bool": 8} | {
    f"{kind}{bits}": bits
    for kind, widths in (
        ("int", (8, 16, 32, 64)),
        ("uint", (8, 16, 32, 64)),
        ("float", (16, 32, 64)),
    )
    for bits in widths
}
_BITS = _NUMBERS | {"int2": 2, "int4": 4, "uint4": 4, "bfloat16": 16, "complex64": 64}
# What the schema's reader raises for an offset or an index that leads nowhere.
_DAMAGE = (struct.error, ValueError, TypeError, IndexError, OverflowError, MemoryError)


@dataclass(frozen=True, kw_only=True)
class Tensor:
    name: str
    dtype: str
    # A dynamic size is stored as 1.
    shape: Shape
    # None for each dynamic size.
    dims: tuple[int | None, ...]
    # A stored value q stands for scale × (q − zero).
    scale: float | None
    zero: int
    # For a constant: which buffer holds it, and that buffer's size.
    buffer: int | None
    stored_bytes: int

    def bytes_at(self, shape: Shape) -> int:
        return math.ceil(math.prod(shape) * _BITS.get(self.dtype, 8) / 8)

    @property
    def scaled(self) -> bool:
        """Whether the user means its values as floats, though it holds integers."""
        return self.scale is not None and self.dtype in ("int8", "uint8", "int16")


@dataclass(frozen=True, kw_only=True)
class Op:
    name: str
    custom: bool
    # Indices of the subgraph's tensors. An operand that is left out is -1.
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Any


@dataclass(frozen=True)
class Subgraph:
    tensors: tuple[Tensor, ...]
    ops: tuple[Op, ...]


@dataclass(frozen=True, kw_only=True)
class TfliteFile:
    path: Path
    size: int
    # A call runs the first. The others are bodies of loops, or other signatures.
    subgraphs: tuple[Subgraph, ...]
    # The index of each in the first subgraph, by name and in the file's order.
    inputs: dict[str, int]
    outputs: dict[str, int]
    # The signatures that a call does not run.
    other_signatures: tuple[str, ...]

    @property
    def main(self) -> Subgraph:
        return self.subgraphs[0]

    def has(self, ops: Iterable[str]) -> bool:
        return not {op.name for graph in self.subgraphs for op in graph.ops}.isdisjoint(ops)


def read_tflite(path: Path) -> TfliteFile:
    data = read_bytes(path, _MAX_FLATBUFFER)
    size = path.stat().st_size
    if data.startswith((b"PK\3\4", b"\x1f\x8b")):
        raise UserError(
            f"{path} is an archive, not a model.", "Unpack it, and name the model in it."
        )
    try:
        if data[4:8] != _IDENTIFIER:
            raise ValueError("another format")
        file = _described(path, size, schema.ModelT.InitFromPackedBuf(data))
    except _DAMAGE:
        raise damaged(path, "a LiteRT model", size) from None
    for kind, ports in (("input", file.inputs), ("output", file.outputs)):
        for name, index in ports.items():
            if (dtype := file.main.tensors[index].dtype) not in _NUMBERS:
                raise UserError(
                    f"The {kind} {name!r} of {path.name} is not of real numbers, but of {dtype}.",
                    f"Convert the model without the step that needs that {kind}.",
                )
    return file


def _described(path: Path, size: int, model: Any) -> TfliteFile:
    """Raises one of `_DAMAGE`."""
    stored = [_stored_bytes(buffer, size) for buffer in model.buffers or ()]
    subgraphs = tuple(_subgraph(graph, model.operatorCodes, stored) for graph in model.subgraphs)
    first, tensors = model.subgraphs[0], subgraphs[0].tensors
    signatures = model.signatureDefs or ()
    own = next((each for each in signatures if each.subgraphIndex == 0), schema.SignatureDefT())
    if not (outputs := _named("output", first.outputs, own.outputs, tensors)):
        raise ValueError("no output")
    return TfliteFile(
        path=path,
        size=size,
        subgraphs=subgraphs,
        inputs=_named("input", first.inputs, own.inputs, tensors),
        outputs=outputs,
        other_signatures=tuple(_text(s.signatureKey) for s in signatures if s.subgraphIndex),
    )


def _stored_bytes(buffer: Any, file_size: int) -> int:
    if buffer.offset <= 1:
        return 0 if buffer.data is None else len(buffer.data)
    if buffer.offset + buffer.size > file_size:
        raise ValueError("weights past the end")
    return int(buffer.size)


def _subgraph(graph: Any, codes: Sequence[Any], stored: Sequence[int]) -> Subgraph:
    tensors = tuple(_tensor(tensor, stored) for tensor in graph.tensors or ())
    ops = tuple(_op(op, codes[op.opcodeIndex]) for op in graph.operators or ())
    if not all(-1 <= index < len(tensors) for op in ops for index in (*op.inputs, *op.outputs)):
        raise ValueError("no such tensor")
    return Subgraph(tensors, ops)


def _tensor(saved: Any, stored: Sequence[int]) -> Tensor:
    shape, signature = _integers(saved.shape), _integers(saved.shapeSignature)
    scaling = saved.quantization or schema.QuantizationParametersT()
    scale = float(scaling.scale[0]) if scaling.scale is not None and len(scaling.scale) else 0.0
    size = stored[saved.buffer] if saved.buffer else 0
    tensor = Tensor(
        name=_text(saved.name),
        dtype=_TYPES.get(saved.type, "an unknown type"),
        shape=shape,
        dims=tuple(None if s < 0 else n for n, s in zip(shape, signature or shape, strict=True)),
        scale=scale or None,
        zero=next(iter(_integers(scaling.zeroPoint)), 0),
        buffer=saved.buffer if size else None,
        stored_bytes=size,
    )
    dense = size and saved.sparsity is None and tensor.dtype in _BITS
    if min(shape, default=0) < 0 or (dense and size < tensor.bytes_at(shape)):
        raise ValueError("a shape that does not fit its values")
    if not math.isfinite(scale):
        raise ValueError("a scale that is no number")
    return tensor


def _op(op: Any, code: Any) -> Op:
    # Old files have only the first field, which stops at 127.
    number = max(code.deprecatedBuiltinCode, code.builtinCode)
    custom = number == schema.BuiltinOperator.CUSTOM or number not in _OPS
    return Op(
        name=(_text(code.customCode) or f"op {number}") if custom else _OPS[number],
        custom=custom,
        inputs=_integers(op.inputs),
        outputs=_integers(op.outputs),
        options=op.builtinOptions,
    )


def _named(kind: str, indices: Any, signed: Any, tensors: Sequence[Tensor]) -> dict[str, int]:
    """The signature's names are the model's own. The tensors' are the converter's."""
    names = {entry.tensorIndex: _text(entry.name) for entry in signed or ()}
    found: dict[str, int] = {}
    for position, index in enumerate(_integers(indices)):
        if not 0 <= index < len(tensors):
            raise ValueError("no such tensor")
        name = names.get(index) or tensors[index].name or kind
        # Flags take names in any letter case.
        while name.lower() in map(str.lower, found):
            name += f"_{position}"
        found[name] = index
    return found


def _integers(vector: Any) -> tuple[int, ...]:
    return () if vector is None else tuple(vector.tolist())


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")
