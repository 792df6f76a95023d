"""The catalogue of devices' rated peaks: the built-in one, overridden by the user's file."""

import math
import os
import re
from collections.abc import Mapping
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

import msgspec
from msgspec import Struct

from flopwatt.schema.bounded import MB, SizeLimit, parse_toml, read_bounded
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.precision import parse_precision

VARIABLE = "FLOPWATT_CATALOGUE"
_LIMIT = SizeLimit("a catalogue", MB)
_EXAMPLE = (
    'Give each [[device]] a name, reported_as = ["..."], and gb_per_s or tflops = { fp16 = 125 }.'
)
# Far above any device, and far below the same figure written in FLOP/s or bytes/s.
_MOST = 1e6
# A device with this share of the rated memory is a whole card. Drivers reserve a little, and a
# partition has at most half.
_WHOLE_FROM = 0.75
# Trade marks, and the kind that OpenVINO appends, differ between runtimes for one device.
_DECORATION = re.compile(r"\((r|tm|dgpu|igpu)\)|[®™]")


class Rating(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One device as a runtime sees it: a die, where a package shows as several."""

    name: str
    # Empty where runtimes give several different devices one name.
    reported_as: tuple[str, ...] = ()
    # A chip's CPU and GPU may share a name.
    cpu: bool = False
    # Dense, by precision.
    tflops: dict[str, float] = {}
    gb_per_s: float | None = None
    watts: float | None = None
    # Set where a partition keeps the whole device's name.
    memory_gb: float | None = None
    sources: tuple[str, ...] = ()
    # Not all of the figures are from the maker's own pages or code.
    secondary: bool = False
    note: str | None = None


class _CatalogueFile(Struct, frozen=True, forbid_unknown_fields=True):
    device: tuple[Rating, ...] = ()
    # A reported name, and the entry that it stands for on this machine.
    same_as: dict[str, str] = {}


class Ratings(Struct, frozen=True):
    by_name: dict[tuple[str, bool], Rating] = {}

    def find(
        self, name: str | None, *, cpu: bool = False, memory_bytes: int | None = None
    ) -> Rating | None:
        """Look a device up by its whole name, so that an L40S does not match an L4."""
        rating = self.by_name.get((_plain(name or ""), cpu))
        if rating and rating.memory_gb and memory_bytes:
            return rating if memory_bytes >= _WHOLE_FROM * rating.memory_gb * 1e9 else None
        return rating


def built_in() -> tuple[Rating, ...]:
    file = files("flopwatt.hardware").joinpath("catalogue.toml")
    return _read(file, "flopwatt's own catalogue").device


def load_ratings(variables: Mapping[str, str]) -> Ratings:
    """Raises `UserError` for a user's file that is wrong, or named and absent."""
    own, path = _users_file(variables)
    entries = {rating.name: rating for rating in built_in()}
    for rating in own.device:
        replaced = entries.pop(rating.name, None)
        names = rating.reported_as or (replaced.reported_as if replaced else (rating.name,))
        entries[rating.name] = msgspec.structs.replace(rating, reported_as=names)
    by_name = {(_plain(n), each.cpu): each for each in entries.values() for n in each.reported_as}
    for reported, name in own.same_as.items():
        if name not in entries:
            error = unknown("entry", name, entries)
            raise UserError(f"{path}: [same_as]: {error.cause}", error.remedy)
        by_name[_plain(reported), entries[name].cpu] = entries[name]
    return Ratings(by_name)


def _plain(name: str) -> str:
    return " ".join(_DECORATION.sub(" ", name.casefold()).split())


def _users_file(variables: Mapping[str, str]) -> tuple[_CatalogueFile, Path | None]:
    named, folder = variables.get(VARIABLE), variables.get("XDG_CONFIG_HOME")
    home = variables.get("HOME") or variables.get("USERPROFILE")
    if named:
        path = Path(named)
    elif folder or home:
        path = Path(folder or f"{home}/.config", "flopwatt", "catalogue.toml")
    else:
        return _CatalogueFile(), None
    # A container's user is often given a home that it may not enter.
    if not named and not os.path.lexists(path):
        return _CatalogueFile(), None
    try:
        return _read(path, str(path)), path
    except OSError as error:
        remedy = f"Set {VARIABLE} to a TOML file that you can read, or unset it."
        raise UserError(f"Cannot read the catalogue {path}: {error.strerror}.", remedy) from None


def _read(source: Traversable, where: str) -> _CatalogueFile:
    try:
        file = msgspec.convert(parse_toml(read_bounded(source, _LIMIT), _EXAMPLE), _CatalogueFile)
    except UserError as error:
        raise UserError(f"{where} is not a valid catalogue: {error.cause}", error.remedy) from None
    except msgspec.ValidationError as error:
        raise UserError(f"{where} is not a valid catalogue: {error}.", _EXAMPLE) from None
    taken: dict[tuple[str, bool | None], Rating] = {}
    for rating in file.device:
        for key in ((rating.name, None), *((_plain(n), rating.cpu) for n in rating.reported_as)):
            if taken.setdefault(key, rating) is not rating:
                raise UserError(f"{where} has two entries for {key[0]!r}.", "Remove one of them.")
    return _CatalogueFile(tuple(_checked(each, where) for each in file.device), file.same_as)


def _checked(rating: Rating, where: str) -> Rating:
    where = f"{where}: {rating.name!r}"
    if not all(map(_plain, (rating.name, *rating.reported_as))):
        raise UserError(f"{where} has an empty name.", "`flopwatt devices` shows the names.")
    if not rating.tflops and rating.gb_per_s is None:
        raise UserError(f"{where} has no peak and no bandwidth.", _EXAMPLE)
    figures = {f"tflops.{name}": value for name, value in rating.tflops.items()}
    others = {name: getattr(rating, name) for name in ("gb_per_s", "watts", "memory_gb")}
    for name, value in (figures | others).items():
        if value is not None and not (math.isfinite(value) and 0 < value < _MOST):
            raise UserError(
                f"{where} has {name} = {value:g}.",
                "Give a positive figure in dense TFLOP/s, GB/s, W or GB, or leave it out.",
            )
    try:
        tflops = {parse_precision(name): value for name, value in rating.tflops.items()}
    except UserError as error:
        raise UserError(f"{where}: {error.cause}", error.remedy) from None
    return msgspec.structs.replace(rating, tflops=tflops)
