"""From the header of a GGUF file to a language model."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, LlamaFileType, TokenType

from flopwatt.forms.llm.gguf_header import Header, Tensor
from flopwatt.forms.llm.records import GGUF, LanguageModel
from flopwatt.forms.llm.shape import Shape, size_in
from flopwatt.forms.llm.weights import sampled_digest
from flopwatt.schema.errors import UserError

EMBEDDING = "token_embd.weight"
_TOKENS = "tokenizer.ggml.tokens"
# The architectures whose work is counted. In these, llama.cpp gives no layer a window.
_PLAIN = ("llama", "qwen2", "qwen3", "qwen3moe", "smollm3", "phi3", "gemma", "granite", "gpt2")
# In these, one layer in so many attends to all tokens, and the others to a window.
_FULL_EVERY = {"gemma2": 2, "gemma3": 6}
_FLOATS = {"F32": "fp32", "F16": "fp16", "BF16": "bf16", "MXFP4": "fp4", "NVFP4": "fp4"}
# A larger block has scales of its own for each 16 or 32 weights.
_LARGEST_GROUP = 128
# By `general.type`, or by the architecture in older files: what it is, and what to name instead.
_PROJECTOR = "a projector of images or sound (mmproj)", "Name the language model that it goes with."
_OTHERS = {
    "adapter": ("a LoRA adapter", "Merge it into its model with llama-export-lora, and name that."),
    "imatrix": ("an importance matrix", "Name the model that was quantised with it."),
    "controlvector": ("a control vector", "Name the language model that it goes with."),
    "mmproj": _PROJECTOR,
    "clip": _PROJECTOR,
}


def from_gguf(header: Header) -> LanguageModel:
    """Raises `UserError` for a file that holds anything but a causal language model."""
    own = _own_settings(header)
    _check_causal(header, own)
    tensors = header.tensors
    multiplied = [*_in_layers(header).values(), _head(header)]
    commonest = _commonest(multiplied)
    block = GGML_QUANT_SIZES[commonest][0]
    precision = _precision(commonest.name)
    if precision is None:
        raise UserError(
            f"Most weights of {header.name} are {commonest.name}, a type that is not measured.",
            "Convert it to F16, or quantise it to another type.",
        )
    return LanguageModel(
        name=header.name,
        folder=str(header.files[0].parent),
        parts=tuple(file.name for file in header.files),
        format=GGUF,
        digest=sampled_digest(None, header.files),
        precision=precision,
        vocabulary=tensors[EMBEDDING].shape[1],
        positions=size_in(own, "context_length"),
        parameters=sum(t.values for name, t in tensors.items() if not name.startswith("rope_")),
        stored_bytes=sum(tensor.bytes for tensor in tensors.values()),
        weight_bits=8 * sum(t.bytes for t in multiplied) / sum(t.values for t in multiplied),
        weight_type=_file_type(header) or commonest.name,
        group_size=block if 1 < block <= _LARGEST_GROUP else None,
        floats="fp32" if precision == "fp32" else "fp16",
        shape=_shape(header, own),
    )


def notes(model: LanguageModel) -> Iterator[str]:
    if model.weight_type and _precision(model.weight_type) != model.precision:
        yield (
            f"{model.name} is labelled {model.weight_type}, but counts as {model.precision}, by "
            "the type that most of its weights have."
        )


def tokens_of(header: Header) -> dict[int, str]:
    """By their numbers, without those that only pad the vocabulary."""
    tokens, kinds = (_listed(header, key) for key in (_TOKENS, "tokenizer.ggml.token_type"))
    unused = {number for number, kind in enumerate(kinds) if kind == TokenType.UNUSED}
    return {number: str(token) for number, token in enumerate(tokens) if number not in unused}


def _listed(header: Header, key: str) -> list[Any]:
    found = header.settings.get(key)
    return list(found) if isinstance(found, list | tuple) else []


def _architecture(header: Header) -> str:
    return str(header.settings.get("general.architecture"))


def _own_settings(header: Header) -> dict[str, Any]:
    prefix = f"{_architecture(header)}."
    return {k.removeprefix(prefix): v for k, v in header.settings.items() if k.startswith(prefix)}


def _check_causal(header: Header, own: Mapping[str, Any]) -> None:
    file, tensors = header.files[0].name, header.tensors
    other = _OTHERS.get(str(header.settings.get("general.type")))
    other = other or _OTHERS.get(_architecture(header))
    if other is None and (size_in(own, "pooling_type") or own.get("attention.causal") is False):
        other = (
            "an embedding model",
            "Run its Hugging Face model, or its ONNX file.",
        )
    if other is not None:
        raise UserError(f"{file} is {other[0]}, not a causal language model.", other[1])
    table = tensors.get(EMBEDDING)
    if table is None or len(table.shape) != 2 or not _in_layers(header):
        raise UserError(
            f"{file} is not a causal language model: it has no decoder of tokens.",
            "Name a model that llama.cpp generates text with.",
        )
    if (count := len(_listed(header, _TOKENS))) not in (0, table.shape[1]):
        raise UserError(
            f"{file} is damaged: it lists {count:,} tokens, but embeds {table.shape[1]:,}.",
            "Convert it again, with the model's own tokenizer.",
        )


def _in_layers(header: Header) -> dict[str, Tensor]:
    """The matrices that tokens are multiplied with."""
    return {
        name: tensor
        for name, tensor in header.tensors.items()
        if name.startswith("blk.") and name.endswith(".weight") and len(tensor.shape) > 1
    }


def _head(header: Header) -> Tensor:
    return header.tensors.get("output.weight") or header.tensors[EMBEDDING]


def _commonest(tensors: list[Tensor]) -> GGMLQuantizationType:
    weights = Counter[GGMLQuantizationType]()
    for tensor in tensors:
        weights[tensor.type] += tensor.values
    return weights.most_common(1)[0][0]


def _precision(kind: str) -> str | None:
    """For the name of a ggml type, such as IQ2_XS, or of a file's, such as Q4_K_M."""
    if kind.startswith("TQ"):
        # Three values need two bits, however tightly they are packed.
        return "int2"
    integers = re.match(r"I?Q(\d)_", kind)
    return f"int{integers[1]}" if integers else _FLOATS.get(kind.removesuffix("_MOE"))


def _file_type(header: Header) -> str | None:
    """The name of the recipe that chose a type for each tensor."""
    number = header.settings.get("general.file_type")
    names = (kind.name.partition("_")[2] for kind in LlamaFileType if kind == number)
    return next(names, None)


def _shape(header: Header, own: Mapping[str, Any]) -> Shape | None:
    architecture, matrices = _architecture(header), _in_layers(header)
    heads, layers = size_in(own, "attention.head_count"), size_in(own, "block_count")
    # Some files give each layer its own number of heads.
    uniform = type(own.get("attention.head_count_kv", 1)) is int
    whole = layers == len({name.split(".")[1] for name in matrices})
    if architecture not in (*_PLAIN, *_FULL_EVERY) or not (heads and layers and uniform and whole):
        return None
    hidden, experts = header.tensors[EMBEDDING].shape[0], size_in(own, "expert_count") or 0
    in_experts = sum(t.values for t in matrices.values() if len(t.shape) > 2)
    if bool(in_experts) != bool(experts):
        return None
    every, window = _FULL_EVERY.get(architecture, 1), size_in(own, "attention.sliding_window")
    return Shape(
        hidden=hidden,
        heads=heads,
        kv_heads=size_in(own, "attention.head_count_kv") or heads,
        head_size=size_in(own, "attention.key_length") or hidden // heads,
        windows=tuple(window if (layer + 1) % every else None for layer in range(layers)),
        layer_weights=sum(tensor.values for tensor in matrices.values()) - in_experts,
        head_weights=_head(header).values,
        expert_weights=in_experts // (experts or 1),
        experts=experts,
        active_experts=size_in(own, "expert_used_count") or 0,
    )
