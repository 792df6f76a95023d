"""`flopwatt publish`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from flopwatt.commands.publishing import AnonymizeOption, Destination, publish_runs, report_error
from flopwatt.commands.store_options import (
    AnonymousOption,
    InstanceCredentialsOption,
    default_store,
    store_or_default,
)
from flopwatt.schema.errors import UserError

if TYPE_CHECKING:
    from flopwatt.store.originals import Original


def publish(
    arguments: Annotated[
        list[str],
        Argument(
            metavar="RUN... [STORE]",
            help="Run files, pytest-benchmark files or folders, then s3://, gs://, "
            "az:// or a folder. Default store: FLOPWATT_STORE.",
        ),
    ],
    anonymize: AnonymizeOption = False,
    anonymous: AnonymousOption = False,
    instance_credentials: InstanceCredentialsOption = False,
) -> None:
    """Add runs to a shared store. Publishing twice changes nothing.

    \b
    Examples:
      flopwatt publish nightly.json s3://bench/team
      flopwatt publish results/ /mnt/shared/bench --anonymize
      flopwatt publish .benchmarks s3://bench/team
    """
    from flopwatt.features.publish.pytest_files import pytest_originals
    from flopwatt.store.bucket import Access, is_url
    from flopwatt.store.originals import originals

    runs, store = _split(arguments)
    if anonymous and not any(map(is_url, runs)):
        raise UserError(
            "--anonymous reads a public bucket; publishing needs credentials.",
            "To hide host names, serial numbers and UUIDs, write --anonymize.",
        )
    access = Access(anonymous, instance_credentials and not anonymous)
    found: list[Original] = []
    status = 0
    for argument in runs:
        try:
            from_pytest = [] if is_url(argument) else pytest_originals(Path(argument))
            found += from_pytest or originals(argument, access)
        except UserError as error:
            status = max(status, report_error(error))
    status = max(status, publish_runs(found, Destination(store, anonymize, instance_credentials)))
    if status:
        raise typer.Exit(status)


def _split(arguments: Sequence[str]) -> tuple[Sequence[str], str]:
    """The last of several arguments is the store, unless it is clearly a run file or folder."""
    from flopwatt.schema.folders import read_sessions, run_files
    from flopwatt.store.keys import ROOT

    last = arguments[-1]
    is_run = last.lower().endswith(".json") or os.path.isfile(last)  # noqa: PTH113
    if default_store() and os.path.isdir(last) and not Path(last, ROOT).is_dir():  # noqa: PTH112
        is_run = bool(run_files(Path(last)) or read_sessions(Path(last)))
    if len(arguments) == 1 or is_run:
        return arguments, store_or_default(None)
    return arguments[:-1], last
