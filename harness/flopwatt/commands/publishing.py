"""Sending runs to a store, for `publish` and for the `--publish` option of other commands."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from flopwatt.commands.store_options import (
    store_or_default,
)
from flopwatt.schema.errors import UserError

if TYPE_CHECKING:
    from flopwatt.store.bucket import Bucket
    from flopwatt.store.originals import Original

AnonymizeOption = Annotated[
    bool, Option("--anonymize", help="Publish without host names, serial numbers and UUIDs.")
]


@dataclass(frozen=True)
class Destination:
    store: str
    anonymize: bool = False
    instance_credentials: bool = False

    @property
    def flags(self) -> list[str]:
        chosen = {
            "--anonymize": self.anonymize,
            "--instance-credentials": self.instance_credentials,
        }
        return [flag for flag, given in chosen.items() if given]

    def open(self) -> Bucket:
        from flopwatt.store.bucket import Access, open_store

        access = Access(instance_credentials=self.instance_credentials)
        return open_store(self.store, access, writing=True)

    def pseudonym_key(self) -> bytes | None:
        from flopwatt.store.publishing import pseudonym_key

        return pseudonym_key(os.environ) if self.anonymize else None

    def check(self) -> None:
        from flopwatt.store.publishing import check_store

        self.pseudonym_key()
        check_store(self.open())


def destination_of(
    publish: bool, store: str | None, anonymize: bool, instance_credentials: bool
) -> Destination | None:
    """The store that a measuring command publishes to, or None without --publish."""
    if publish:
        return Destination(store_or_default(store), anonymize, instance_credentials)
    if store is not None or anonymize or instance_credentials:
        raise UserError(
            "--store, --anonymize and --instance-credentials apply only to publishing.",
            "Add --publish, or leave them out.",
        )
    return None


def publish_measured(path: Path, destination: Destination) -> bool:
    """Publish a run that has just been saved. On failure, say how to try again."""
    from flopwatt.output.streams import say
    from flopwatt.schema.files import read_run_bytes

    command = shlex.join(["flopwatt", "publish", str(path), destination.store, *destination.flags])
    failed = True
    try:
        failed = publish_runs([(str(path), lambda: read_run_bytes(path))], destination) != 0
    finally:
        if failed:
            say(f"The run is kept in {path}", f"To try again: {command}")
    return not failed


def publish_files(paths: Sequence[Path], destination: Destination) -> bool:
    """Publish many saved runs over one connection. Returns whether all are in the store."""
    from flopwatt.schema.files import read_run_bytes

    return (
        publish_runs([(str(path), partial(read_run_bytes, path)) for path in paths], destination)
        == 0
    )


def publish_runs(found: Sequence[Original], destination: Destination) -> int:
    """Publish each run and print what happened to it. Returns the exit status."""
    from flopwatt.output.streams import say
    from flopwatt.store.bucket import StoreError
    from flopwatt.store.publishing import ConflictError, Publisher, prepare

    publisher = None
    status = stored = 0
    for index, (name, read) in enumerate(found):
        reached_store = False
        try:
            data = read()
            upload = prepare(name, data, destination.pseudonym_key())
            reached_store = True
            publisher = publisher or Publisher(destination.open())
            added = publisher.publish(upload)
        except UserError as error:
            status = max(status, report_error(error))
            broken = isinstance(error, StoreError) or (reached_store and publisher is None)
            # Every remaining run would wait as long and fail the same way.
            if broken and not isinstance(error, ConflictError):
                say(*(f"Not published: {left}" for left, _ in found[index:]))
                break
        else:
            stored += 1
            url = f"{publisher.bucket.url}/{upload.key}"
            say(f"Published {name} as {url}" if added else f"{name} is already published as {url}")
    if len(found) > 1:
        say(f"{stored} of {len(found)} runs are in the store.")
    return status


def report_error(error: UserError) -> int:
    """Print an error without stopping. Returns its exit status."""
    from flopwatt.output.streams import say

    say(*f"Error: {error}".split("\n"))
    return error.status
