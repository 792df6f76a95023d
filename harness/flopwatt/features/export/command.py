"""`flopwatt export`."""

import os
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from flopwatt.commands.output_file import save
from flopwatt.commands.store_options import AnonymousOption, InstanceCredentialsOption
from flopwatt.schema.errors import UserError


class ExportFormat(StrEnum):
    CSV = "csv"
    PYTEST_BENCHMARK = "pytest-benchmark"


def export(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="RUN...", help="Run files, folders or store URLs."),
    ],
    form: Annotated[
        ExportFormat, typer.Option("--format", case_sensitive=False, help="What to write.")
    ] = ExportFormat.CSV,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FILE", readable=False, help="Write here, not to stdout."
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the file if it exists.")
    ] = False,
    anonymous: AnonymousOption = False,
    instance_credentials: InstanceCredentialsOption = False,
) -> None:
    """Write saved runs as CSV, one row a result, or one run as pytest-benchmark's JSON."""
    from flopwatt.commands.sources import load_runs
    from flopwatt.features.export.csv import csv_pieces
    from flopwatt.features.export.pytest_benchmark import exportable, to_pytest_benchmark
    from flopwatt.output.labels import incomplete_notes
    from flopwatt.output.streams import print_data, say
    from flopwatt.output.units import count
    from flopwatt.store.bucket import Access

    runs = load_runs(sources, Access(anonymous, instance_credentials))
    written = sum(len(run.results) for run in runs)
    pieces: Iterable[bytes]
    if form is ExportFormat.CSV:
        pieces = csv_pieces(runs)
    else:
        pieces = [to_pytest_benchmark(runs)]
        left_out = sum(not exportable(result) for result in runs[0].results)
        if left_out:
            say(f"Left out {count(left_out, 'result')} with no time: the format has no status.")
        written -= left_out
    say(*incomplete_notes(runs))
    if output is None or output == Path("-"):
        for piece in pieces:
            print_data(piece)
    elif os.path.isfile(output) and not overwrite:  # noqa: PTH113 (it never raises)
        raise UserError(f"{output} already exists.", "Choose another name, or add --overwrite.")
    else:
        save(output, pieces)
        say(f"Wrote {count(written, 'result')} to {output}")
