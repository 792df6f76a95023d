"""Reading a store, a prefix of one, or one object: first the keys, then the runs wanted."""

import json
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from flopwatt.schema.errors import UserError
from flopwatt.schema.files import MAX_RUN_BYTES, RUN_LIMIT, decode_run
from flopwatt.schema.run import SCHEMA_VERSION, Run
from flopwatt.store.address import Address, is_url, parse_store
from flopwatt.store.bucket import Access, Bucket, StoreError, open_store
from flopwatt.store.keys import DEPTH, ROOT, Key, key_of, parse_key

# Enough parallel downloads to hide a distant server's latency.
_PARALLEL = 16


class Problem(NamedTuple):
    """An object that is not a usable run."""

    name: str
    kind: Literal["corrupt", "foreign", "newer", "oversized", "misfiled", "incomplete"]
    # A sentence for the user, which includes the name.
    cause: str


@dataclass(frozen=True, kw_only=True)
class StoredObject:
    # Its full URL or path, and its path within the store.
    name: str
    path: str
    size: int
    # None if the path is not a run's key.
    key: Key | None

    def foreign(self) -> Problem:
        return Problem(self.name, "foreign", f"{self.name} is not laid out as a published run.")


class RunStore:
    """A store, or the part of one under a prefix."""

    def __init__(self, bucket: Bucket, above: Sequence[str]) -> None:
        self.name = bucket.url
        self._bucket = bucket
        # The last folders of the URL. Under a prefix, they are the start of each run's key.
        self._above = list(above[1 - DEPTH :])

    def entries(self, suite: str | None = None, hardware: str | None = None) -> list[StoredObject]:
        """List the objects, newest first, without downloading them.

        `suite` and `hardware` narrow the listing where possible.
        """
        prefix = ""
        if suite is not None and ROOT not in self._above:
            prefix = "/".join(filter(None, [ROOT, suite, hardware]))
        entries = [self._entry(path, size) for path, size in self._bucket.list(prefix)]
        runs = [(entry.key.started, entry.path, entry) for entry in entries if entry.key]
        runs.sort(key=lambda run: run[:2], reverse=True)
        others = [entry for entry in entries if not entry.key and not _is_marker(entry)]
        return [*(run[2] for run in runs), *sorted(others, key=lambda entry: entry.path)]

    def _entry(self, path: str, size: int) -> StoredObject:
        lacking = DEPTH - 1 - path.count("/")
        key = "/".join([*self._above[-lacking:], path]) if lacking > 0 else path
        name = f"{self.name.removesuffix('/')}/{path}"
        return StoredObject(name=name, path=path, size=size, key=parse_key(key))

    def read(self, entry: StoredObject, record: type[Run] = Run) -> Run | Problem:
        """The run, or what is wrong with the object. A failing store raises `StoreError`."""
        return _decoded(entry, self._download(entry), record)

    def read_all(
        self, entries: Sequence[StoredObject], record: type[Run] = Run
    ) -> Iterator[tuple[StoredObject, Run | Problem]]:
        """Download in parallel, then decode and yield in order, one run at a time."""
        with ThreadPoolExecutor(_PARALLEL) as pool:
            for start in range(0, len(entries), 2 * _PARALLEL):
                batch = entries[start : start + 2 * _PARALLEL]
                for entry, data in zip(batch, pool.map(self._download, batch), strict=True):
                    yield entry, _decoded(entry, data, record)

    def _download(self, entry: StoredObject) -> bytes | Problem:
        if entry.key is None:
            return entry.foreign()
        if entry.size > MAX_RUN_BYTES:
            return _oversized(entry.name)
        try:
            return self._bucket.get(entry.path)
        except StoreError:
            raise
        except UserError as error:  # it was removed or replaced after the listing
            return Problem(entry.name, "corrupt", error.cause)


class Downloads:
    """Downloads in order, for a reader that stops once it has enough."""

    def __init__(self, store: RunStore, entries: Sequence[StoredObject]) -> None:
        self._store, self._entries = store, entries
        self._ready: deque[tuple[StoredObject, Run | Problem]] = deque()
        self._taken = 0

    def next(self, missing: int) -> tuple[StoredObject, Run | Problem] | None:
        """The next object, where the caller needs `missing` more runs.

        That many are downloaded at once. A long search downloads ahead, by at most an eighth of
        what it has already read.
        """
        if not self._ready:
            size = min(max(missing, self._taken // 8), _PARALLEL)
            self._ready += self._store.read_all(self._entries[self._taken : self._taken + size])
            self._taken += size
        return self._ready.popleft() if self._ready else None


def open_run_store(text: str, access: Access) -> RunStore:
    return RunStore(open_store(text, access), folders(text))


def is_object(text: str) -> bool:
    if not is_url(text):
        return False
    place = parse_store(text)
    name = place.prefix if isinstance(place, Address) else place.name
    return name.lower().endswith(".json")


def is_store(text: str) -> bool:
    """Whether it names a bucket, a folder that holds published runs, or a prefix in either."""
    if is_url(text):
        return not is_object(text)
    if not text or not os.path.isdir(text):  # noqa: PTH112
        return False
    above = folders(text)
    for depth in range(DEPTH):
        start = above[-depth:] if depth else [ROOT]
        if start[:1] != [ROOT]:
            continue
        top = Path(text) if depth else Path(text, ROOT)
        files = top.glob("*/" * (DEPTH - 1 - len(start)) + "*.json")
        if any(parse_key("/".join([*start, *file.relative_to(top).parts])) for file in files):
            return True
    return False


def read_object(url: str, access: Access, record: type[Run] = Run) -> Run | Problem:
    """Read one object as a run, without checking that its key matches."""
    place = parse_store(url)
    folder, _, path = str(place).rpartition("/" if isinstance(place, Address) else os.sep)
    bucket = open_store(folder or os.sep, access)
    try:
        data = bucket.get(path)
    except StoreError:
        raise
    except UserError:
        if any(key == path and size > MAX_RUN_BYTES for key, size in bucket.list()):
            return _oversized(url)
        raise
    try:
        return decode_run(data, url, record)
    except UserError as error:
        return _unreadable(url, data, error)


def folders(text: str) -> list[str]:
    place = parse_store(text) if is_url(text) else Path(text)
    return place.prefix.split("/") if isinstance(place, Address) else list(place.resolve().parts)


def _decoded(entry: StoredObject, data: bytes | Problem, record: type[Run]) -> Run | Problem:
    if isinstance(data, Problem):
        return data
    try:
        run = decode_run(data, entry.name, record)
        proper = key_of(run)
    except UserError as error:
        return _unreadable(entry.name, data, error)
    if parse_key(proper) != entry.key:
        return Problem(entry.name, "misfiled", f"{entry.name} holds the run of {proper}.")
    return run


def _oversized(name: str) -> Problem:
    return Problem(name, "oversized", RUN_LIMIT.refusal(name).cause)


def _is_marker(entry: StoredObject) -> bool:
    """Whether it is the empty object that a cloud's web console makes to represent a folder."""
    return entry.size == 0 and entry.path.count("/") < DEPTH - 1 and "." not in entry.path


def _unreadable(name: str, data: bytes, error: UserError) -> Problem:
    try:
        content = json.loads(data)
    except (ValueError, RecursionError):
        return Problem(name, "corrupt", error.cause)
    version = content.get("schema_version") if isinstance(content, dict) else None
    if version is None:
        return Problem(name, "foreign", f"{name} is JSON, but not a flopwatt run.")
    if isinstance(version, int) and version > SCHEMA_VERSION:
        return Problem(name, "newer", error.cause)
    cause = error.cause if name in error.cause else f"{name}: {error.cause}"
    return Problem(name, "corrupt", cause)
