"""The files of a model in Hugging Face's format: a folder, or an `hf:` name in the hub's cache.

The cache is asked first, and the hub only for what the cache lacks. So a run keeps to one commit,
and needs no network once its model is here.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from flopwatt.backends.pretrained import SavedModel, require_extra
from flopwatt.backends.quiet import HUB_ENVIRONMENT
from flopwatt.core.plan.hub_names import CONFIG, HubName, NotDownloaded
from flopwatt.schema.bounded import MB, SizeLimit, read_bounded
from flopwatt.schema.errors import UserError

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
_PICKLES = (".bin", ".pt", ".pth", ".ckpt")
_SHARD = re.compile(r"\w[\w.-]*\.safetensors")
_LIMIT = SizeLimit("a model's settings", 64 * MB, "Check the file.")
# The library's own requests are retried for half a minute, so a short one goes first.
_FIRST_ANSWER_S = 10.0
_LOG_IN = "run `hf auth login` or set HF_TOKEN"


@dataclass(frozen=True, kw_only=True)
class HubModel(SavedModel):
    """A model whose `config.json` is on this machine. `weights` brings the rest."""

    # For an `hf:` name: that name, and the commit that it stands for.
    source: HubName | None = None
    revision: str | None = None

    def weights(self, also: Sequence[str] = ()) -> tuple[Path, ...]:
        """Its safetensors files. A download takes them, and those of `also` that the hub has."""
        if self.source is not None and not self.is_whole():
            self._download(self.source, also)
        names = self._weight_names()
        if not names:
            raise _no_safetensors(self.name, [file.name for file in self.folder.iterdir()])
        if lacking := [name for name in names if not (self.folder / name).is_file()]:
            raise UserError(f"{self.name} lacks {lacking[0]}.", "Copy the whole folder again.")
        return tuple(self.folder / name for name in names)

    def is_whole(self) -> bool:
        """Whether all its weights are here."""
        names = self._weight_names()
        return bool(names) and all((self.folder / name).is_file() for name in names)

    def digest(self) -> str:
        """Equal for the same settings and weights, wherever they came from."""
        digests = []
        for file in self.weights():
            with _reading(file), file.open("rb") as stream:
                digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
        recipe = json.dumps([self.config, digests], sort_keys=True)
        return hashlib.sha256(recipe.encode()).hexdigest()[:16]

    def settings(self, name: str) -> Mapping[str, Any]:
        """What another of its JSON files holds. Empty if it is not here."""
        return _read_json(self.folder / name) if (self.folder / name).is_file() else {}

    def _weight_names(self) -> list[str]:
        if (self.folder / WEIGHTS).is_file():
            return [WEIGHTS]
        shards = self.settings(INDEX).get("weight_map", {})
        if not isinstance(shards, dict) or not all(
            _SHARD.fullmatch(str(name)) for name in shards.values()
        ):
            raise UserError(
                f"{INDEX} of {self.name} lists other files than the safetensors beside it.",
                "Save the model again with `save_pretrained`.",
            )
        return sorted(set(shards.values()))

    def _download(self, source: HubName, also: Sequence[str]) -> None:
        offered = _listing(source)
        if WEIGHTS not in offered and INDEX not in offered:
            raise _no_safetensors(self.name, offered)
        # The weights come last: once they are whole, the hub is not asked again.
        for name in (*also, WEIGHTS if WEIGHTS in offered else INDEX):
            if name in offered:
                _fetch(source, name, self.revision)
        for name in self._weight_names():
            _fetch(source, name, self.revision)


def find_model(what: HubName | Path) -> HubModel:
    """Raises `UserError`, or `NotDownloaded` for a name that may not be downloaded here."""
    if isinstance(what, Path):
        # Not resolved: a link's own name goes into the ids.
        folder = Path(os.path.abspath(what.expanduser()))  # noqa: PTH100
        if not os.path.isfile(folder / CONFIG):  # noqa: PTH113
            raise UserError(
                f"{what} is a folder with no {CONFIG}, so it is not a Hugging Face model.",
                "Name the folder that `save_pretrained` wrote, or a file in this one.",
            )
        return HubModel(name=folder.name, folder=folder, config=_read_json(folder / CONFIG))
    # Only its settings will tell which kind of model it is.
    require_extra(str(what), "huggingface_hub", extra="models,llm")
    os.environ.update(HUB_ENVIRONMENT)
    from huggingface_hub import try_to_load_from_cache

    file = try_to_load_from_cache(what.repository, CONFIG, revision=what.revision)
    # A download starts from the newest commit, whatever an earlier one left unfinished.
    if what.may_download or not isinstance(file, str):
        if CONFIG not in _listing(what):
            raise UserError(
                f"{what} has no {CONFIG}, so it is not a model of transformers.",
                "If it holds an .onnx file, get that with `hf download`, and name the file.",
            )
        file = _fetch(what, CONFIG, what.revision)
    folder = Path(file).absolute().parent
    return HubModel(
        name=what.workload,
        folder=folder,
        config=_read_json(folder / CONFIG),
        source=what,
        revision=folder.name,
    )


@cache
def _listing(name: HubName) -> tuple[str, ...]:
    """The names of the repository's files. Every download starts here."""
    if not name.may_download:
        raise NotDownloaded(name)
    from huggingface_hub import HfApi

    with _asking(name):
        info = HfApi().model_info(name.repository, revision=name.revision, timeout=_FIRST_ANSWER_S)
    return tuple(file.rfilename for file in info.siblings or ())


def _fetch(name: HubName, file: str, revision: str | None) -> str:
    from huggingface_hub import hf_hub_download

    with _asking(name):
        return hf_hub_download(name.repository, file, revision=revision)


@contextmanager
def _asking(name: HubName) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _explained(name, error) from None


def _explained(name: HubName, error: BaseException) -> UserError:
    """The library's own words are left out, since they may quote a token or a signed address."""
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.GatedRepoError):
        return UserError(f"{name} is gated.", f"Accept its terms on the hub, then {_LOG_IN}.")
    if isinstance(error, errors.RevisionNotFoundError):
        cause = f"{name.workload} has no revision {name.revision or 'main'}."
        return UserError(cause, "Give a branch, a tag or a commit after the @.")
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return UserError(f"The hub lacks a file that {name} lists.", "Choose another revision.")
    if isinstance(error, errors.HFValidationError) or status in (401, 403, 404):
        cause = f"The hub has no model {name.repository} that you may read."
        return UserError(cause, f"Check the name. If it is private, {_LOG_IN}.")
    if isinstance(error, errors.OfflineModeIsEnabled):
        cause = f"{name} is not in the hub's cache, and HF_HUB_OFFLINE forbids a download."
        return UserError(cause, "Unset that variable, or name a folder that holds the model.")
    if isinstance(error, OSError) and error.errno and error.strerror:
        cause = f"Cannot save {name} in the hub's cache: {error.strerror}."
        return UserError(cause, "Set HF_HOME to a folder that you may write to, and that has room.")
    how = f"status {status}" if status else type(error).__name__
    return UserError(
        f"{name} is not in the hub's cache, and the hub cannot be reached ({how}).",
        "Check the network, any proxy and HF_ENDPOINT, or name a folder that holds the model.",
    )


def _no_safetensors(name: str, files: Sequence[str]) -> UserError:
    if pickles := sorted(file for file in files if file.endswith(_PICKLES)):
        return UserError(
            f"{name} has no {WEIGHTS}, only a pickle ({pickles[0]}), which can run code as it "
            "loads.",
            "If you trust it, load it yourself and name the folder that `save_pretrained` writes.",
        )
    return UserError(
        f"{name} has no {WEIGHTS}.",
        "Choose a model that has one. An .onnx file can be named by its own path.",
    )


def _read_json(file: Path) -> dict[str, Any]:
    with _reading(file):
        data = read_bounded(file, _LIMIT)
    try:
        # Not msgspec: transformers writes Infinity.
        found = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not JSON: {error}.", "Correct it, or get it again.") from None
    if not isinstance(found, dict):
        raise UserError(f"{file} is not a JSON object.", "Correct it, or get it again.")
    return found


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.", "Check the file.") from None
