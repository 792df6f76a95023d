"""Converts a Hugging Face folder to an ONNX decoder's folder, once, in the cache."""

import hashlib
import shutil
import time
from collections.abc import Callable, Mapping
from importlib.metadata import PackageNotFoundError
from importlib.metadata import version as installed
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flopwatt import __version__
from flopwatt.backends.base import Unsupported
from flopwatt.backends.onnx_decoder import read_folder
from flopwatt.core.workers.notes import tell
from flopwatt.models.cache import cached
from flopwatt.schema.precision import LANGUAGE_PRECISIONS, is_quantised

if TYPE_CHECKING:
    from flopwatt.models.hub import HubModel

# The builder's class for each `model_type`. Its others need code from a hub, load their own
# weights, keep a state that cannot be cut back, or do not give the logits of transformers.
BUILDERS = {
    "ernie4_5": "ErnieModel",
    "gemma": "GemmaModel",
    "gemma2": "Gemma2Model",
    "gemma3_text": "Gemma3Model",
    "granite": "GraniteModel",
    "hunyuan_v1_dense": "HunyuanDenseV1Model",
    "llama": "LlamaModel",
    "mistral": "MistralModel",
    "phi3": "Phi3MiniModel",
    "qwen2": "QwenModel",
    "qwen3": "Qwen3Model",
    "smollm3": "SmolLM3Model",
}
# The scalings of rotary positions that those classes apply. They may ignore another in silence.
_SCALINGS = {"llama": "llama3", "phi3": "longrope"}
_PACKAGES = ("onnxruntime-genai", "onnx-ir", "transformers")
# With these beside it, onnxruntime-genai can generate text from the folder.
_TOKENIZER = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
# Each note of progress renews the run's time-out, so a model of any size can finish.
_NOTE_EVERY_S = 30.0


def refusal(config: Mapping[str, Any], precision: str) -> str | None:
    """Why a model with those settings cannot be converted."""
    if precision not in LANGUAGE_PRECISIONS:
        return f"the ONNX builder has no {precision}, only {', '.join(LANGUAGE_PRECISIONS)}"
    if not isinstance(kind := config.get("model_type"), str) or kind not in BUILDERS:
        return f"models of the type {kind} are not converted to ONNX, only {', '.join(BUILDERS)}"
    if config.get("quantization_config"):
        return "its weights are already quantised; name the model that it was made from"
    for scaling in _scalings(config.get("rope_scaling") or config.get("rope_parameters")):
        if scaling not in ("default", _SCALINGS.get(kind)):
            return f"the ONNX builder would leave out its {scaling} scaling of rotary positions"
    return None


def _scalings(rope: object) -> list[object]:
    """Some models have one for each kind of layer."""
    if not isinstance(rope, dict):
        return []
    own = rope.get("rope_type", rope.get("type", "default"))
    return [own, *(scaling for inner in rope.values() for scaling in _scalings(inner))]


def floats(precision: str, device_kind: str) -> str:
    """The type of the activations, the cache and any scales."""
    if is_quantised(precision):
        return "fp32" if device_kind == "cpu" else "fp16"
    return precision


def version(precision: str, device_kind: str) -> str:
    """Equal where one folder serves."""
    return "-".join(("onnx", *_settings(precision, device_kind).values()))


def build(
    model: "HubModel", digest: str, seed: int | None, precision: str, device_kind: str
) -> Path:
    """The converted folder. With a `seed`, its weights are random and the model needs none."""
    if reason := refusal(model.config, precision):
        raise Unsupported(reason)
    settings = _settings(precision, device_kind)
    tokenizer = [file for name in _TOKENIZER if (file := model.folder / name).is_file()]
    digests = [hashlib.sha256(file.read_bytes()).hexdigest() for file in tokenizer]
    label = f"{model.name} to ONNX in {settings['weights']}"
    if settings["floats"] != settings["weights"]:
        label += f", with {settings['floats']} activations"

    def make(folder: Path) -> None:
        _write(model, seed, settings, folder, _progress(label))
        for file in tokenizer:
            shutil.copyfile(file, folder / file.name)

    return cached([digest, seed, settings, digests, _versions(), __version__], label, make)


def files(folder: Path) -> list[Path]:
    """The graph first, then all that a runtime needs beside it."""
    found = read_folder(folder)
    tokenizer = [file for name in _TOKENIZER if (file := folder / name).is_file()]
    return list(dict.fromkeys([found.file, *found.files, *tokenizer]))


def _settings(precision: str, device_kind: str) -> dict[str, str]:
    kind = floats(precision, device_kind)
    return {
        "weights": precision if is_quantised(precision) else kind,
        "floats": kind,
        # The builder's graph for CUDA is its one in 16 bits. In fp32 it has an attention op that
        # copies the cache, since CUDA has no other.
        "provider": "cpu" if kind == "fp32" and device_kind != "cuda" else "cuda",
    }


def _versions() -> list[str]:
    try:
        return [installed(package) for package in _PACKAGES]
    except PackageNotFoundError as error:
        raise Unsupported(
            f"converting it to ONNX needs {error.name}; run `pip install 'flopwatt[llm]'`"
        ) from None


def _write(
    model: "HubModel",
    seed: int | None,
    settings: Mapping[str, str],
    folder: Path,
    progress: Callable[[str], None],
) -> None:
    from flopwatt.backends.onnxruntime.decoder_writer import write

    if seed is None:
        model.weights()
    try:
        builder = BUILDERS[model.config["model_type"]]
        write(model.folder, seed, builder, folder=folder, progress=progress, **settings)
    except (NotImplementedError, KeyError, AttributeError, ValueError) as error:
        # That is how it meets settings that it does not know, such as a new activation.
        raise Unsupported(
            f"the ONNX builder cannot convert it ({type(error).__name__}: {error})"
        ) from error


def _progress(label: str, clock: Callable[[], float] = time.monotonic) -> Callable[[str], None]:
    last = clock()

    def note(step: str) -> None:
        nonlocal last
        if clock() - last >= _NOTE_EVERY_S:
            tell(f"Converting {label}: {step}.")
            last = clock()

    return note
