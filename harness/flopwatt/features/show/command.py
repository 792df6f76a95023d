"""`flopwatt show`."""

from typing import Annotated

import typer

from flopwatt.commands.options import ExplainOption, Format, FormatOption
from flopwatt.commands.store_options import AnonymousOption, InstanceCredentialsOption


def show(
    source: Annotated[
        str, typer.Argument(metavar="RUN", help="A run file, a folder or a store URL.")
    ],
    form: FormatOption = Format.TEXT,
    explain: ExplainOption = False,
    anonymous: AnonymousOption = False,
    instance_credentials: InstanceCredentialsOption = False,
) -> None:
    """Print the table of a saved run.

    A folder's runs are shown oldest first; as JSON, they make a list.
    """
    from flopwatt.commands.sources import load
    from flopwatt.features.load.view import LOAD_VIEW
    from flopwatt.features.soak.view import SOAK_VIEW
    from flopwatt.output.results import run_document
    from flopwatt.output.summary import summary_document, with_summary
    from flopwatt.store.bucket import Access

    loaded = load(source, Access(anonymous, instance_credentials))
    runs = loaded.runs()
    form.print(
        lambda: list(map(with_summary, runs)) if loaded.is_collection else with_summary(runs[0]),
        lambda: [
            block
            for run in runs
            for block in (
                *run_document(run, [SOAK_VIEW, LOAD_VIEW], explain),
                *summary_document(run),
            )
        ],
    )
