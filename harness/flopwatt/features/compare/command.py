"""`flopwatt compare`."""

from typing import Annotated

import typer

from flopwatt.commands.gate import MetricOption
from flopwatt.commands.limits import LimitOptions
from flopwatt.commands.options import Format, FormatOption, RelativeToOption, with_option_groups
from flopwatt.commands.store_options import AnonymousOption, InstanceCredentialsOption
from flopwatt.schema.errors import UserError
from flopwatt.schema.metric import Metric


@with_option_groups
def compare(
    *,
    sources: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Run files, folders or store URLs.")
    ],
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="TARGET",
            help="The column to compare with: a target, backend, hardware, host, commit, "
            "branch, letter or one RUN. Default: the target with the most figures.",
        ),
    ] = None,
    relative_to: RelativeToOption = None,
    fidelity: LimitOptions,
    metric: MetricOption = Metric.LATENCY,
    form: FormatOption = Format.TEXT,
    anonymous: AnonymousOption = False,
    instance_credentials: InstanceCredentialsOption = False,
) -> None:
    """Compare hardware and runtimes in a table of cases and targets."""
    from flopwatt.commands.sources import load_each
    from flopwatt.features.compare.matrix import compare as tabulate
    from flopwatt.features.compare.view import matrix_document, matrix_markdown
    from flopwatt.output.streams import print_data, print_document, print_json
    from flopwatt.store.bucket import Access

    if baseline is not None and relative_to:
        raise UserError(
            "--baseline and --relative-to both say what to divide by.", "Give only one of them."
        )
    limits = fidelity.limits()
    given = load_each(sources, Access(anonymous, instance_credentials))
    matrix = tabulate(given, metric, baseline, relative_to, limits)
    if form is Format.JSON:
        print_json(matrix)
    elif form is Format.MARKDOWN:
        print_data(matrix_markdown(matrix).encode())
    else:
        print_document(matrix_document(matrix))
