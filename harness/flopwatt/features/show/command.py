"""`flopwatt show`."""

from typing import Annotated

import typer

from flopwatt.commands.limits import LimitOptions
from flopwatt.commands.options import (
    ExplainOption,
    Format,
    FormatOption,
    RelativeToOption,
    with_option_groups,
)
from flopwatt.commands.store_options import AnonymousOption, InstanceCredentialsOption


@with_option_groups
def show(
    *,
    source: Annotated[
        str, typer.Argument(metavar="RUN", help="A run file, a folder or a store URL.")
    ],
    form: FormatOption = Format.TEXT,
    relative_to: RelativeToOption = None,
    fidelity: LimitOptions,
    explain: ExplainOption = False,
    anonymous: AnonymousOption = False,
    instance_credentials: InstanceCredentialsOption = False,
) -> None:
    """Print the table of a saved run.

    A folder's runs are shown oldest first; as JSON, they make a list. --relative-to and the limits
    on fidelity take the place of those that the run was given.
    """
    from msgspec.structs import replace

    from flopwatt.analysis.counterparts import check_reference
    from flopwatt.analysis.fidelity import check_limits_apply
    from flopwatt.commands.sources import load
    from flopwatt.features.load.view import LOAD_VIEW
    from flopwatt.features.soak.view import SOAK_VIEW
    from flopwatt.features.tune.view.document import TUNE_VIEW
    from flopwatt.output.run import whole_data, whole_document
    from flopwatt.store.bucket import Access

    limits = fidelity.limits()
    loaded = load(source, Access(anonymous, instance_credentials))
    runs = loaded.runs()
    if relative_to:
        check_reference(runs, relative_to)
    check_limits_apply(limits, (r for run in runs for r in run.results if r.is_bench))
    given = {"relative_to": relative_to, "fidelity_limits": limits}
    changes = {name: value for name, value in given.items() if value}
    asked = [replace(run, settings=replace(run.settings, **changes)) for run in runs]

    def data() -> object:
        each = [
            whole_data(shown) | {"settings": saved.settings}
            for shown, saved in zip(asked, runs, strict=True)
        ]
        return each if loaded.is_collection else each[0]

    views = (SOAK_VIEW, LOAD_VIEW, TUNE_VIEW)
    form.print(
        data, lambda: [part for run in asked for part in whole_document(run, views, explain)]
    )
