"""`flopwatt report`."""

from pathlib import Path
from typing import Annotated

import typer

from flopwatt.commands.limits import LimitOptions
from flopwatt.commands.options import with_option_groups
from flopwatt.commands.output_file import is_stream, save, unwritable
from flopwatt.commands.store_options import AnonymousOption, InstanceCredentialsOption
from flopwatt.schema.errors import UserError


@with_option_groups
def report(
    *,
    sources: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Run files, folders of them, or stores.")
    ],
    output: Annotated[
        Path,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            readable=False,
            help="Where to write, or - for stdout. Default: report.html.",
            show_default=False,
        ),
    ] = Path("report.html"),
    fidelity: LimitOptions,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the file even if it is not a report.")
    ] = False,
    anonymous: AnonymousOption = False,
    instance_credentials: InstanceCredentialsOption = False,
) -> None:
    """Draw runs as one HTML page that works offline."""
    from flopwatt.analysis.fidelity import check_limits_apply
    from flopwatt.commands.sources import load_each_leniently
    from flopwatt.features.outliers.stream import nodes_without_results, wrong_attempts
    from flopwatt.features.outliers.view import noun
    from flopwatt.features.report.page import to_html
    from flopwatt.features.report.runs import SourceFacts
    from flopwatt.output.labels import incomplete_notes
    from flopwatt.output.streams import print_data, say
    from flopwatt.output.units import count
    from flopwatt.schema.folders import distinct
    from flopwatt.store.bucket import Access

    limits = fidelity.limits()
    to_stdout = output == Path("-")
    if not to_stdout:
        # Fail early, before a store is downloaded.
        _check(output, overwrite)
    access = Access(anonymous=anonymous, instance_credentials=instance_credentials)
    named, problems = load_each_leniently(sources, access)
    runs = distinct(run for own in named.values() for run in own)
    lacking, damaged = nodes_without_results(sources)
    problems += [f"{noun(e).capitalize()} {e.node} has no result: {e.state}" for e in lacking]
    problems += [error.cause for error in damaged]
    say(*(f"Skipped: {problem}" for problem in problems))
    if not any(run.results for run in runs):
        raise UserError("There are no results to report.", "Name a run that measured something.")
    check_limits_apply(limits, (r for run in runs for r in run.results if r.is_bench))
    say(*incomplete_notes(runs))
    attempts = {t: list(wrong_attempts(Path(t))) for t in sources if Path(t).is_dir()}
    page = to_html(named, problems, SourceFacts(lacking, attempts), limits)
    if to_stdout:
        print_data(page)
    else:
        save(output, page)
        say(f"Wrote the report of {count(len(runs), 'run')} to {output}")


def _check(path: Path, overwrite: bool) -> None:
    from flopwatt.features.report.page import SIGNATURE
    from flopwatt.schema.files import probe_folder

    try:
        if path.is_dir():
            raise unwritable(path, "it is a folder")
        if path.is_file() and not overwrite:
            with path.open("rb") as file:
                start = file.read(len(SIGNATURE))
            if start and start != SIGNATURE.encode():
                raise UserError(
                    f"{path} already exists and is not a flopwatt report.",
                    "Choose another -o, or replace it with --overwrite.",
                )
        if not is_stream(path):
            probe_folder(path.resolve().parent)
    except OSError as error:
        raise unwritable(path, error.strerror) from None
