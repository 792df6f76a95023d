"""The run files that an argument of `publish` names, as bytes."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from flopwatt.schema.errors import UserError
from flopwatt.schema.files import read_run_bytes
from flopwatt.schema.folders import run_files
from flopwatt.store.address import parse_store
from flopwatt.store.bucket import Access, is_url, open_store
from flopwatt.store.keys import ROOT
from flopwatt.store.listing import RunStore, folders, is_store

Original = tuple[str, Callable[[], bytes]]


def originals(argument: str, access: Access) -> list[Original]:
    """Each file's name and a function that reads it.

    Reading is deferred so that one unreadable file does not stop the others.
    """
    place = parse_store(argument) if is_url(argument) else Path(argument)
    if isinstance(place, Path):
        if not os.path.isdir(place):  # noqa: PTH112
            return [(str(place), partial(read_run_bytes, place))]
        found: list[Original] = [(str(f), partial(read_run_bytes, f)) for f in run_files(place)]
        # In a store's SUITE/HARDWARE folder, the files just found are the published runs already.
        if is_store(str(place)) and (not found or (place / ROOT).is_dir()):
            found += _stored(str(place), access)
    elif place.prefix.endswith(".json"):
        folder, _, name = str(place).rpartition("/")
        found = [(str(place), partial(open_store(folder, access).get, name))]
    else:
        found = _stored(str(place), access)
    if not found:
        raise UserError(
            f"There are no run files in {place}.",
            "Name the runs first and the store last: flopwatt publish results/ STORE",
        )
    return found


def _stored(store: str, access: Access) -> list[Original]:
    bucket = open_store(store, access)
    entries = RunStore(bucket, folders(store)).entries()
    # Every JSON file under `runs` is included, so that a stray one gets reported.
    keys = sorted(
        entry.path
        for entry in entries
        if entry.key or (entry.path.startswith(f"{ROOT}/") and entry.path.endswith(".json"))
    )
    return [(f"{bucket.url}/{key}", partial(bucket.get, key)) for key in keys]
