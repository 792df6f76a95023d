"""`flopwatt diff`."""

from typing import Annotated

import typer

from flopwatt.commands import gate
from flopwatt.commands.options import Format, FormatOption
from flopwatt.commands.parsing import parse_tags, positive_count
from flopwatt.commands.store_options import AnonymousOption, InstanceCredentialsOption
from flopwatt.schema.errors import UserError
from flopwatt.schema.metric import Metric


def diff(
    base: Annotated[
        str,
        typer.Argument(metavar="BASE", help="A run file, a folder of earlier runs, or a store."),
    ],
    new: Annotated[
        str | None, typer.Argument(metavar="NEW", help="The run to judge. Not with --history.")
    ] = None,
    history: Annotated[
        bool,
        typer.Option("--history", help="Find the commits where BASE's runs stepped or failed."),
    ] = False,
    threshold: gate.ThresholdOption = None,
    metric: gate.MetricOption = Metric.LATENCY,
    strict: gate.StrictOption = False,
    allow_missing: gate.AllowMissingOption = False,
    base_target: Annotated[
        str | None,
        typer.Option(metavar="TARGET", help="Only this target of BASE, as in torch:cuda."),
    ] = None,
    new_target: Annotated[
        str | None,
        typer.Option(metavar="TARGET", help="The target of NEW to compare with it."),
    ] = None,
    base_tag: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Only BASE's runs with this tag, branch or commit."),
    ] = None,
    base_runs: Annotated[
        int | None,
        typer.Option(
            parser=positive_count,
            metavar="N",
            help="How many baselines for each result. Default: 5.",
        ),
    ] = None,
    form: FormatOption = Format.TEXT,
    junit: gate.JunitOption = None,
    anonymous: AnonymousOption = False,
    instance_credentials: InstanceCredentialsOption = False,
) -> None:
    """Judge a saved run against a baseline, and exit 1 if it is worse.

    From a folder or a store, each result's baselines are its latest earlier ones on main.
    Either side may be pytest-benchmark's JSON: each file is one round, and a folder is one run.
    """
    from msgspec.structs import replace

    from flopwatt.analysis.gate import Gate
    from flopwatt.features.diff.base_side import load_baseline
    from flopwatt.features.diff.comparison import diff as compare_runs
    from flopwatt.features.diff.new_side import load_new
    from flopwatt.store.bucket import Access

    rules = Gate(
        metric=metric,
        threshold=None if threshold is None else gate.parse_threshold(threshold),
        strict=strict,
        allow_missing=allow_missing,
        base_target=base_target,
        new_target=new_target,
    )
    tags, access = parse_tags(base_tag, "--base-tag"), Access(anonymous, instance_credentials)
    if history:
        from flopwatt.features.diff.history_command import refuse_gate_options, show_history

        refuse_gate_options(new, rules, junit)
        show_history(base, access, rules, tags, base_runs, form)
        return
    if new is None:
        raise UserError("Missing argument NEW.", "Name the run to judge, or add --history.")
    gate.check_junit(junit)
    judged, chosen = load_new(new, access)
    baseline = load_baseline(base, judged, access, tags, base_runs)
    comparison = compare_runs(baseline, judged.runs()[0], rules)
    gate.conclude(replace(comparison, notes=(*chosen, *comparison.notes)), form, junit)
