"""Reads a decoder's folder as the builder of onnxruntime-genai writes it. It loads no weights."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from flopwatt.schema.bounded import MB, SizeLimit, read_bounded
from flopwatt.schema.errors import UserError

SETTINGS = "genai_config.json"
_LIMIT = SizeLimit("a model's settings", 16 * MB, "Check the file.")
_AGAIN = "Build the folder again with the builder of onnxruntime-genai, or download all of it."
_FROM_ORIGINAL = "Name the Hugging Face model that it was made from."
_FLOATS = {"FLOAT": "fp32", "FLOAT16": "fp16", "BFLOAT16": "bf16"}
# Tables of angles, which are no weights.
_ROTARY = ("cos_cache", "sin_cache")

_Size = Annotated[int, Meta(gt=0)]


class _Inputs(Struct):
    input_ids: str = "input_ids"
    attention_mask: str = "attention_mask"
    position_ids: str = "position_ids"
    past_key_names: str = "past_key_values.%d.key"
    past_value_names: str = "past_key_values.%d.value"


class _Outputs(Struct):
    logits: str = "logits"
    present_key_names: str = "present.%d.key"
    present_value_names: str = "present.%d.value"


class _Decoder(Struct):
    filename: str
    head_size: _Size
    hidden_size: _Size
    num_attention_heads: _Size
    num_key_value_heads: _Size
    num_hidden_layers: Annotated[int, Meta(gt=0, le=10_000)]
    inputs: _Inputs = msgspec.field(default_factory=_Inputs)
    outputs: _Outputs = msgspec.field(default_factory=_Outputs)


class _Model(Struct):
    decoder: _Decoder
    vocab_size: _Size
    context_length: _Size


class _Settings(Struct):
    model: _Model


class _Product(NamedTuple):
    """A multiplication by a matrix of weights."""

    weights: int
    columns: int
    # With the scales and zero points.
    stored_bytes: int
    precision: str
    group_size: int | None = None
    accuracy_level: int | None = None


@dataclass(frozen=True, kw_only=True)
class DecoderFolder:
    file: Path
    # The settings, the graph and its external weights.
    files: tuple[Path, ...]
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    # The longest sequence that it takes.
    context: int
    # How far back each layer attends. None where it sees every token.
    windows: tuple[int | None, ...]

    # That of most of its weights.
    precision: str
    # The type of its activations and its cache.
    floats: str
    group_size: int | None
    # ONNX Runtime's leave to lower the activations of quantised products, where the file gives it.
    accuracy_level: int | None
    # How many weights its products have: in all the layers, and in the output head.
    layer_weights: int
    head_weights: int
    # Of those weights, which every step reads. An embedding that is only looked up is left out.
    weight_bytes: int
    # Of all its weights, with the embedding.
    stored_bytes: int
    # Whether it computes logits for every position of a step, where only the last are wanted.
    all_logits: bool
    # Whether one buffer can be both the past and the present of a cache.
    in_place: bool

    # The names of its inputs and outputs.
    ids: str
    mask: str
    positions: str | None
    logits: str
    # The past and the present of each layer's keys, then of its values.
    caches: tuple[tuple[str, str], ...]
    logits_precision: str

    @property
    def bits_per_weight(self) -> float:
        return round(8 * self.weight_bytes / (self.layer_weights + self.head_weights), 3)


def is_decoder_folder(path: Path) -> bool:
    return (path / SETTINGS).is_file()


def read_folder(folder: Path) -> DecoderFolder:
    """Raises `UserError` for one that is damaged, or that is more than a decoder with a cache."""
    from flopwatt.graph.onnx_reading import read_model

    settings = _read_settings(folder)
    decoder, name = settings.decoder, folder.name
    model = read_model(folder / decoder.filename)
    graph = model.proto.graph
    inputs = {port.name: port for port in model.inputs}
    outputs = {port.name: port.type.tensor_type for port in graph.output}
    caches = _caches(decoder)
    _check_ports(name, decoder, caches, inputs, outputs)

    logits = outputs[decoder.outputs.logits]
    past = inputs[caches[0][0]]
    _check_sizes(name, "the logits", [None, None, settings.vocab_size], _sizes(logits))
    wanted = [None, decoder.num_key_value_heads, None, decoder.head_size]
    _check_sizes(name, "the cache", wanted, past.dims or ())
    if any(node.op_type.endswith("MoE") for node in graph.node):
        cause = f"{name} is a mixture of experts, whose work flopwatt cannot count in an ONNX file."
        raise UserError(cause, _FROM_ORIGINAL)
    products = list(_products(graph))
    if not products or products[-1].columns != settings.vocab_size:
        raise UserError(f"{name} has no output head that flopwatt can find.", _FROM_ORIGINAL)
    usual = _most_usual(products)
    attentions = [node for node in graph.node if node.op_type.endswith("Attention")]
    _check_heads(name, decoder, graph, attentions)
    windows = [_attributes(node).get("local_window_size", -1) for node in attentions]
    position_ids = decoder.inputs.position_ids
    return DecoderFolder(
        file=model.path,
        files=(folder / SETTINGS, model.path, *model.external),
        layers=decoder.num_hidden_layers,
        hidden=decoder.hidden_size,
        heads=decoder.num_attention_heads,
        kv_heads=decoder.num_key_value_heads,
        head_size=decoder.head_size,
        vocabulary=settings.vocab_size,
        context=settings.context_length,
        windows=tuple(size if size > 0 else None for size in windows),
        precision=usual.precision,
        floats=_float(name, "cache", _element(past.dtype)),
        group_size=usual.group_size,
        accuracy_level=usual.accuracy_level,
        layer_weights=sum(product.weights for product in products[:-1]),
        head_weights=products[-1].weights,
        weight_bytes=sum(product.stored_bytes for product in products),
        stored_bytes=sum(_bytes(t) for t in graph.initializer if not t.name.startswith(_ROTARY)),
        all_logits=_sizes(logits)[1] != 1,
        in_place={node.op_type for node in attentions} == {"GroupQueryAttention"},
        ids=decoder.inputs.input_ids,
        mask=decoder.inputs.attention_mask,
        positions=position_ids if position_ids in inputs else None,
        logits=decoder.outputs.logits,
        caches=caches,
        logits_precision=_float(name, "logits", logits.elem_type),
    )


def _read_settings(folder: Path) -> _Model:
    file = folder / SETTINGS
    try:
        text = read_bounded(file, _LIMIT, str(file)).decode("utf-8-sig")
        settings = msgspec.json.decode(text, type=_Settings).model
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.", "Check the path.") from None
    except msgspec.ValidationError as error:
        raise UserError(f"{file} does not describe one decoder: {error}.", _AGAIN) from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not JSON: {error}.", _AGAIN) from None
    named = settings.decoder.filename
    if Path(named).is_absolute() or ".." in Path(named).parts or "\0" in named:
        raise UserError(f"{file} names a model outside its folder: {named!r}.", _AGAIN)
    if not (folder / named).is_file():
        raise UserError(f"{folder} lacks {named!r}, which its {SETTINGS} names.", _AGAIN)
    return settings


def _caches(decoder: _Decoder) -> tuple[tuple[str, str], ...]:
    patterns = (
        (decoder.inputs.past_key_names, decoder.outputs.present_key_names),
        (decoder.inputs.past_value_names, decoder.outputs.present_value_names),
    )
    return tuple(
        (past.replace("%d", str(layer)), present.replace("%d", str(layer)))
        for layer in range(decoder.num_hidden_layers)
        for past, present in patterns
    )


def _check_ports(
    name: str,
    decoder: _Decoder,
    caches: tuple[tuple[str, str], ...],
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
) -> None:
    pasts, presents = zip(*caches, strict=True)
    needed = (decoder.inputs.input_ids, decoder.inputs.attention_mask, *pasts)
    for extra in inputs:
        if extra not in (*needed, decoder.inputs.position_ids):
            raise UserError(
                f"{name} takes the input {extra!r}. flopwatt feeds only tokens, a mask, positions "
                f"and the keys and values of the {len(pasts) // 2} layers in its {SETTINGS}.",
                "Check that those settings belong to this model, or name its Hugging Face folder.",
            )
    lacking = [port for port in needed if port not in inputs]
    lacking += [port for port in (decoder.outputs.logits, *presents) if port not in outputs]
    if lacking:
        raise UserError(f"{name} has no {lacking[0]!r}, which its {SETTINGS} promises.", _AGAIN)
    for port in inputs.values():
        if port.name not in pasts and port.dtype != "int64":
            cause = f"The input {port.name!r} of {name} is {port.dtype}, and not int64."
            raise UserError(cause, _AGAIN)


def _sizes(tensor: Any) -> list[int | None]:
    return [dim.dim_value or None for dim in tensor.shape.dim]


def _check_sizes(name: str, what: str, wanted: list[int | None], found: Any) -> None:
    pairs = zip(wanted, found, strict=False)
    if len(found) != len(wanted) or any(a and isinstance(b, int) and a != b for a, b in pairs):
        raise UserError(f"The shape of {what} in {name} does not fit its {SETTINGS}.", _AGAIN)


def _check_heads(name: str, decoder: _Decoder, graph: Any, attentions: list[Any]) -> None:
    """The cache's inputs do not state the size of a head, and the work is counted from it."""
    heads = decoder.num_attention_heads
    shapes = {value.name: _sizes(value.type.tensor_type) for value in graph.value_info}
    for node in attentions:
        found = [_attributes(node).get("num_heads"), *shapes.get(node.output[0], [None])[-1:]]
        _check_sizes(name, "attention", [heads, heads * decoder.head_size], found)


def _type_name(element: int) -> str:
    from onnx import TensorProto

    return str(TensorProto.DataType.Name(element))


def _element(dtype: str) -> int:
    import numpy as np
    from onnx import helper

    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _float(name: str, what: str, element: int) -> str:
    if (kind := _type_name(element)) not in _FLOATS:
        cause = f"{name} holds its {what} as {kind.lower()}, and flopwatt takes only floats there."
        raise UserError(cause, _FROM_ORIGINAL)
    return _FLOATS[kind]


def _attributes(node: Any) -> dict[str, int]:
    return {each.name: each.i for each in node.attribute if each.HasField("i")}


def _bytes(tensor: Any) -> int:
    from onnx import helper

    packed = _type_name(tensor.data_type) in ("INT4", "UINT4")
    size = 0.5 if packed else helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return math.ceil(math.prod(tensor.dims) * size)


def _products(graph: Any) -> Iterator[_Product]:
    """In the order in which they run, so the head is last."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    makers = {output: node for node in graph.node for output in node.output}
    for node in graph.node:
        if node.op_type == "MatMulNBits":
            found = _attributes(node)
            # Its sixth input is a bias.
            parts = [stored[name] for name in node.input[1:5] if name in stored]
            yield _Product(
                found.get("K", 0) * found.get("N", 0),
                found.get("N", 0),
                sum(map(_bytes, parts)),
                f"int{found.get('bits', 4)}",
                found.get("block_size"),
                found.get("accuracy_level", 0),
            )
        elif node.op_type in ("MatMul", "Attention") and len(node.input) > 1:
            yield from _plain_product(node.input[1], stored, makers)


def _plain_product(
    operand: str, stored: Mapping[str, Any], makers: Mapping[str, Any], *, transposed: bool = False
) -> Iterator[_Product]:
    """Nothing where the operand is an activation."""
    names, group_size = [operand], None
    if (maker := makers.get(operand)) is not None:
        if maker.op_type == "Transpose" and not transposed:
            yield from _plain_product(maker.input[0], stored, makers, transposed=True)
        elif maker.op_type == "DequantizeLinear":
            names, group_size = list(maker.input), _attributes(maker).get("block_size")
    if names and (matrix := stored.get(names[0])) is not None and len(matrix.dims) == 2:
        kind = _type_name(matrix.data_type)
        yield _Product(
            math.prod(matrix.dims),
            matrix.dims[0 if transposed else 1],
            sum(_bytes(stored[name]) for name in names if name in stored),
            _FLOATS.get(kind, kind.lower().removeprefix("u")),
            group_size or None,
        )


def _most_usual(products: list[_Product]) -> _Product:
    """A product in the format that holds the most weights."""
    counts: Counter[_Product] = Counter()
    for product in products:
        counts[product._replace(weights=0, columns=0, stored_bytes=0)] += product.weights
    return counts.most_common(1)[0][0]
