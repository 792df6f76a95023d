"""A store as flopwatt uses it: create, get and list. Nothing is ever replaced or deleted."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from obstore.exceptions import AlreadyExistsError, BaseError, GenericError
from obstore.store import LocalStore

from flopwatt.schema.errors import UserError
from flopwatt.schema.files import MAX_RUN_BYTES, RUN_LIMIT, probe_folder
from flopwatt.store.address import is_url as is_url
from flopwatt.store.address import parse_store
from flopwatt.store.connect import connect, log_in
from flopwatt.store.credentials.login import Access as Access
from flopwatt.store.failures import StoreError as StoreError
from flopwatt.store.failures import explain, explain_folder, is_missing_bucket

if TYPE_CHECKING:
    from obstore.store import ObjectStore

_FAILURES = (BaseError, OSError, ValueError)
# A create that fails faster than this lost its connection, and obstore has not retried it.
_CUT_OFF_S = 1.0


class BucketObject(NamedTuple):
    key: str
    size: int


class Bucket:
    """Keys are relative to `url`, which holds no secret.

    A failing store raises `StoreError`. A missing or oversized object raises a plain `UserError`.
    """

    def __init__(
        self,
        url: str,
        client: Callable[[int], ObjectStore],
        failure: Callable[[Exception, str], StoreError],
    ) -> None:
        self.url = url
        self._client_for_upload = client
        self._client = client(0)
        self._failure = failure

    def create(self, key: str, data: bytes) -> bool:
        """Write a whole object. False if the key is taken, perhaps by this call's first try."""
        if {"", ".", ".."} & set(key.split("/")):
            raise ValueError(f"{key!r} would leave the store's prefix")
        client = self._client_for_upload(len(data))
        started = time.monotonic()
        try:
            try:
                client.put(key, data, mode="create")
            except GenericError:
                # When two clients create one key, MinIO may reset the loser's connection. obstore
                # does not retry that.
                if time.monotonic() - started > _CUT_OFF_S:
                    raise
                client.put(key, data, mode="create")
        except AlreadyExistsError:
            return False
        except _FAILURES as error:
            raise self._failure(error, "write to") from None
        return True

    def get(self, key: str) -> bytes:
        try:
            response = self._client.get(key)
            if response.meta["size"] > MAX_RUN_BYTES:
                limit = RUN_LIMIT._replace(remedy="Move it out of the store.")
                raise limit.refusal(f"{self.url}/{key}")
            return bytes(response.bytes())
        except _FAILURES as error:
            if isinstance(error, FileNotFoundError) and not is_missing_bucket(error):
                raise UserError(
                    f"There is no object {self.url}/{key}.", "`flopwatt ls` lists a store's runs."
                ) from None
            raise self._failure(error, "read") from None

    def list(self, prefix: str = "") -> Iterator[BucketObject]:
        """The objects under a prefix of whole segments, in no set order."""
        try:
            for chunk in self._client.list(prefix.strip("/") or None, chunk_size=1000):
                for meta in chunk:
                    yield BucketObject(meta["path"], meta["size"])
        except _FAILURES as error:
            raise self._failure(error, "list") from None


def open_store(
    store: str | os.PathLike[str], access: Access | None = None, *, writing: bool = False
) -> Bucket:
    """Decide the credentials, without contacting the store. `writing` makes a missing folder."""
    address = parse_store(os.fspath(store))
    if isinstance(address, Path):
        return _open_folder(address, writing)
    url = str(address)
    login = log_in(address, access or Access(), os.environ)
    return Bucket(
        url,
        lambda size: connect(address, login, size),
        lambda error, action: explain(error, url, action, login),
    )


def _open_folder(folder: Path, writing: bool) -> Bucket:
    url = str(folder)
    try:
        if not folder.is_dir():
            if folder.exists() or not writing:
                raise UserError(f"{url} is not a folder.", "Name a folder or a bucket's URL.")
            folder.mkdir(parents=True, exist_ok=True)
        if writing and not os.access(folder, os.W_OK | os.X_OK):
            probe_folder(folder)  # raises the real cause
        client = LocalStore(folder.resolve())
    except _FAILURES as error:
        raise explain_folder(error, url, "open") from None
    return Bucket(url, lambda _: client, lambda error, action: explain_folder(error, url, action))
