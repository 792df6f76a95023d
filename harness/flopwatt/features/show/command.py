"""`flopwatt show`."""

from typing import Annotated

import typer

from flopwatt.commands.options import ExplainOption, Format, FormatOption, RelativeToOption
from flopwatt.commands.store_options import AnonymousOption, InstanceCredentialsOption


def show(
    source: Annotated[
        str, typer.Argument(metavar="RUN", help="A run file, a folder or a store URL.")
    ],
    form: FormatOption = Format.TEXT,
    relative_to: RelativeToOption = None,
    explain: ExplainOption = False,
    anonymous: AnonymousOption = False,
    instance_credentials: InstanceCredentialsOption = False,
) -> None:
    """Print the table of a saved run.

    A folder's runs are shown oldest first; as JSON, they make a list.
    """
    from flopwatt.analysis.counterparts import check_reference
    from flopwatt.commands.sources import load
    from flopwatt.features.load.view import LOAD_VIEW
    from flopwatt.features.soak.view import SOAK_VIEW
    from flopwatt.output.run import whole_data, whole_document
    from flopwatt.store.bucket import Access

    loaded = load(source, Access(anonymous, instance_credentials))
    runs = loaded.runs()
    if relative_to:
        check_reference(runs, relative_to)

    def data() -> object:
        each = [whole_data(run, relative_to) for run in runs]
        return each if loaded.is_collection else each[0]

    views = [SOAK_VIEW, LOAD_VIEW]
    form.print(
        data,
        lambda: [part for run in runs for part in whole_document(run, views, explain, relative_to)],
    )
