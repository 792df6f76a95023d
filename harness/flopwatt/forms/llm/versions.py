"""The folder that each target is given: the user's own, or the one that the builder makes of it."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from msgspec import json, msgpack
from msgspec.structs import replace

from flopwatt.backends.base import Unsupported
from flopwatt.core.plan.records import Case, Item
from flopwatt.core.plan.workloads import file_digest
from flopwatt.forms.llm import builder
from flopwatt.forms.llm.records import GGUF, ONNX, TRANSFORMERS, LanguageModel, Version, step_of
from flopwatt.forms.llm.source import check_unchanged, hub_model


def refusal(item: Item) -> str | None:
    """Why the builder cannot make the item's version, if it must and cannot."""
    if not _is_built(item):
        return None
    return builder.refusal(hub_model(step_of(item.case).model).config, item.case.precision)


def name_of(item: Item) -> str:
    if not _is_built(item):
        return "as given"
    return builder.version(item.case.precision, item.target.device.kind)


def convert(item: Item, threads: int) -> bytes:
    """A `Version`."""
    from flopwatt.forms.llm.reference import reference_of

    case = _by_content(item.case)
    model = step_of(case).model
    folder, seed = model.path, model.seed
    if _is_built(item):
        kind = item.target.device.kind
        folder = builder.build(hub_model(model), model.digest, seed, case.precision, kind)
        seed = None
    reference = reference_of(case, threads)
    return msgpack.encode(Version(folder=str(folder), seed=seed, reference=reference))


def version_of(reference: bytes) -> Version:
    return msgpack.decode(reference, type=Version)


def files(item: Item, reference: bytes) -> Sequence[Path]:
    model = step_of(item.case).model
    if model.seed is not None:
        raise Unsupported("its weights are random")
    if model.format == GGUF:
        return model.files
    if item.target.device.decoder_format != ONNX:
        raise Unsupported(f"{item.target.backend} converts the original as it loads it")
    return builder.files(Path(version_of(reference).folder))


def _is_built(item: Item) -> bool:
    wanted = item.target.device.decoder_format
    return wanted == ONNX and step_of(item.case).model.format == TRANSFORMERS


def _by_content(case: Case) -> Case:
    """With a digest of every byte of the weights, as the key of what is cached for them."""
    step = step_of(case)
    if variant := case.variant:
        case = replace(case, variant=replace(variant, original=_by_content(variant.original)))
        if step.model.format == GGUF:
            # Nothing is cached for it.
            return case
    model = replace(step.model, digest=_whole_digest(step.model))
    return replace(case, details=json.encode(replace(step, model=model)))


@cache
def _whole_digest(model: LanguageModel) -> str:
    check_unchanged(model)
    if model.format == GGUF:
        return ",".join(str(file_digest(str(file))) for file in model.files)
    has_files = model.format == TRANSFORMERS and model.seed is None
    return hub_model(model).digest() if has_files else model.digest
