"""Builds a model of transformers from its folder, with no network and none of the hub's code."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from flopwatt.backends.quiet import HUB_ENVIRONMENT
from flopwatt.schema.errors import UserError, abridged, describe_error

CONFIG = "config.json"
# With these, a config.json could have transformers import a kernel from the hub, or read weights
# from another file than those that were checked.
_IGNORED = frozenset(
    prefix + key
    for key in ("attn_implementation", "experts_implementation", "transformers_weights")
    for prefix in ("", "_")
)
OWN_FILE = "Build it in a .py file with @flopwatt.model, or export it to ONNX."


@dataclass(frozen=True, kw_only=True)
class SavedModel:
    """A folder as `save_pretrained` writes it."""

    # As a case's id has it.
    name: str
    folder: Path
    config: Mapping[str, Any]


def library(name: str) -> Any:
    """transformers, with its telemetry and its kernels from the hub turned off."""
    require_extra(name, "torch", "transformers")
    os.environ.update(HUB_ENVIRONMENT, USE_HUB_KERNELS="NO")
    import transformers

    return transformers


def read_config(model: SavedModel) -> Any:
    """Its settings, as the class that transformers itself has for them."""
    kind = model.config.get("model_type")
    if not isinstance(kind, str):
        cause = f"The {CONFIG} of {model.name} has no model_type, so transformers did not write it."
        raise UserError(cause, OWN_FILE)
    transformers = library(model.name)
    if kind not in transformers.CONFIG_MAPPING:
        if "auto_map" in model.config:
            raise needs_its_code(model)
        raise UserError(
            f"{model.name} is of the type {kind}, which transformers {transformers.__version__} "
            "does not know.",
            "Run `pip install --upgrade transformers`.",
        )
    with _offline(model):
        return transformers.CONFIG_MAPPING[kind].from_dict(_without_ignored(model.config))


def needs_its_code(model: SavedModel) -> UserError:
    return UserError(
        f"{model.name} needs Python code of its own, and flopwatt runs none from a hub.",
        "If you trust it, build it in a .py file with @flopwatt.model.",
    )


def load(model: SavedModel, config: Any, kind: Any, **options: object) -> Any:
    """The `nn.Module` of the class `kind`, if the files hold just the weights that it needs.

    `HubModel.weights` must have accepted the files.
    """
    if (model.folder / "adapter_config.json").exists():
        raise UserError(
            f"{model.name} holds an adapter, which loads weights from another place.",
            "Save the merged model in a folder of its own.",
        )
    with _offline(model):
        module, found = kind.from_pretrained(
            model.folder,
            config=config,
            use_safetensors=True,
            local_files_only=True,
            trust_remote_code=False,
            output_loading_info=True,
            # They are then listed, where transformers' own error would not name them.
            ignore_mismatched_sizes=True,
            **options,
        )
    if lacking := sorted({*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])}):
        raise UserError(
            f"{model.name} has no weights of the right shape for {abridged(lacking, 3)}, which "
            f"{kind.__name__} would fill with random numbers.",
            f"Check that its {CONFIG} belongs to these weights, or save the whole model again.",
        )
    if unused := sorted(key for key in found["unexpected_keys"] if _in_layers(key, module)):
        raise UserError(
            f"{model.name} has weights that {kind.__name__} would leave out: "
            f"{abridged(unused, 3)}.",
            f"Check that its {CONFIG} belongs to these weights. {OWN_FILE}",
        )
    return module


def _in_layers(key: str, module: Any) -> bool:
    """Whether it is a weight of the module's numbered layers, not of another task's head."""
    parts = key.removeprefix(f"{module.base_model_prefix}.").split(".")
    inside = parts[0] in dict(module.base_model.named_children())
    return inside and parts[-1] == "weight" and any(map(str.isdigit, parts))


def _without_ignored(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_ignored(each) for key, each in value.items() if key not in _IGNORED}
    return [_without_ignored(each) for each in value] if isinstance(value, list) else value


@contextmanager
def _offline(model: SavedModel) -> Iterator[None]:
    """Only for this long, since a user's own code in this process may want the hub."""
    from huggingface_hub import constants

    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise UserError(
            f"transformers cannot load {model.name}: {describe_error(error)}.",
            f"Check that the files in {model.folder} are whole, and belong together.",
        ) from None
    finally:
        constants.HF_HUB_OFFLINE = before


def require_extra(name: str, *packages: str, extra: str = "models") -> None:
    if missing := [package for package in packages if find_spec(package) is None]:
        raise UserError(
            f"{name} needs {' and '.join(missing)}, which this Python lacks.",
            f"Run `pip install 'flopwatt[{extra}]'`.",
        )
