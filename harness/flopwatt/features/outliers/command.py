"""`flopwatt outliers`."""

from pathlib import Path
from typing import Annotated

import typer

from flopwatt.commands.options import Format, FormatOption
from flopwatt.commands.store_options import AnonymousOption, InstanceCredentialsOption
from flopwatt.schema.errors import UserError


def outliers(
    sources: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Run files, folders or store URLs.")
    ],
    form: FormatOption = Format.TEXT,
    anonymous: AnonymousOption = False,
    instance_credentials: InstanceCredentialsOption = False,
) -> None:
    """Name the devices that are slow, fading, power-hungry, wrong or absent among their peers.

    From runs on pairs of nodes, it names the node that is slow or fails with every partner.
    Exits 1 on a finding, a failed case, a damaged file, or a `fleet` node without a result.
    """
    from flopwatt.features.outliers.stream import Stream, nodes_without_results
    from flopwatt.features.outliers.verdict import find_outliers
    from flopwatt.features.outliers.view import FleetOutcome, outliers_document, outliers_json
    from flopwatt.output.streams import print_document, print_json
    from flopwatt.schema.folders import json_files
    from flopwatt.series.comparable import PLURALS, no_single_figure
    from flopwatt.store.bucket import Access

    lacking, problems = nodes_without_results(sources)
    # A `fleet` folder with no runs is not an error: its nodes are reported as having no result.
    bare = {name for name in {each.folder for each in lacking} if not json_files(Path(name))}
    named = [source for source in sources if source not in bare]
    runs = Stream(named, Access(anonymous, instance_credentials))
    verdict = find_outliers(runs.by_source())
    problems += runs.problems
    if not (verdict.runs or lacking):
        if not problems:
            omitted = {each.what for each in verdict.left_out}
            kinds = (kind for kind, name in PLURALS.items() if name in omitted)
            raise no_single_figure("Each of these runs is", kinds)
        first, *others = problems
        rest = f" {len(others)} more cannot be used either." if others else ""
        raise UserError(first.cause + rest, first.remedy)
    outcome = FleetOutcome(verdict, lacking, list(dict.fromkeys(p.cause for p in problems)))
    if form is Format.JSON:
        print_json(outliers_json(outcome))
    else:
        markdown = form is Format.MARKDOWN
        print_document(outliers_document(outcome), markdown=markdown)
    raise typer.Exit(int(outcome.failed))
