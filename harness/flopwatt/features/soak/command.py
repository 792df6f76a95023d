"""`flopwatt soak`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from flopwatt.commands.options import (
    RESULTS,
    BackendOption,
    CacheOption,
    DeviceOption,
    DryRunOption,
    Format,
    FormatOption,
    InputsOption,
    KeywordOption,
    MeterOption,
    NoEnergyOption,
    OutputOption,
    OverwriteOption,
    ParamOption,
    PrecisionOption,
    PublishOption,
    PublishStoreOption,
    SettingOption,
    ShapeOption,
    SlowOption,
    TagOption,
    ThreadsOption,
    parse_max_drop,
    parse_output,
    parse_selection,
    parse_tags,
)
from flopwatt.commands.publishing import (
    AnonymizeOption,
    Destination,
    destination_of,
    publish_measured,
)
from flopwatt.commands.store_options import InstanceCredentialsOption
from flopwatt.schema.quantities import parse_duration

if TYPE_CHECKING:
    from flopwatt.features.soak.planning import SoakPlan
    from flopwatt.schema.run import Run


def soak(
    what: Annotated[
        str,
        Argument(
            metavar="WHAT",
            help="As for `run`. Each device gets one case of it: the one with the most FLOPs.",
        ),
    ] = "soak",
    duration: Annotated[
        str, Option(metavar="TIME", help="How long the load lasts, such as 30s, 10m or 24h.")
    ] = "10m",
    max_drop: Annotated[
        str | None,
        Option(metavar="PERCENT", help="Fail if a device settles this far below its burst rate."),
    ] = None,
    param: ParamOption = None,
    shape: ShapeOption = None,
    inputs: InputsOption = None,
    precision: PrecisionOption = None,
    backend: BackendOption = None,
    device: DeviceOption = None,
    option: SettingOption = None,
    cache: CacheOption = None,
    keyword: KeywordOption = None,
    slow: SlowOption = False,
    threads: ThreadsOption = None,
    timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="How long a device may take to prepare, or be silent."),
    ] = None,
    meter: MeterOption = None,
    no_energy: NoEnergyOption = False,
    tag: TagOption = None,
    output: OutputOption = None,
    overwrite: OverwriteOption = False,
    dry_run: DryRunOption = False,
    publish: PublishOption = False,
    store: PublishStoreOption = None,
    anonymize: AnonymizeOption = False,
    instance_credentials: InstanceCredentialsOption = False,
    form: FormatOption = Format.TEXT,
) -> None:
    """Load every device at once, and see whether speed and outputs hold.

    \b
    Examples:
      flopwatt soak
      flopwatt soak --duration 1h --device cuda --max-drop 20%
      flopwatt soak yolo -p batch=32 --precision fp16 --backend torch
      flopwatt soak model.onnx --duration 30s --dry-run
    """
    from flopwatt.core.runner.request import Request
    from flopwatt.core.runner.signals import stops_as_interrupts
    from flopwatt.features.soak.planning import plan_soak
    from flopwatt.output.streams import say

    duration_s, limit = parse_duration(duration, "--duration", "10m"), parse_max_drop(max_drop)
    request = Request(
        selection=parse_selection(
            what, param, precision, backend, device, option, cache, keyword, shape, inputs, slow
        ),
        threads=threads,
        timeout_s=timeout,
        tags=parse_tags(tag),
        output=parse_output(output),
        overwrite=overwrite,
        energy=not no_energy,
        meter=meter,
    )
    destination = destination_of(publish, store, anonymize, instance_credentials)
    try:
        with stops_as_interrupts():
            if destination and not dry_run:
                destination.check()
            plan = plan_soak(request, duration_s, limit, folder=RESULTS)
    except KeyboardInterrupt:
        say("Interrupted before anything was measured.")
        raise typer.Exit(130) from None
    say(*plan.notes)
    if dry_run:
        _print_plan(plan, form)
    else:
        raise typer.Exit(_measure(plan, form, destination))


def _print_plan(plan: SoakPlan, form: Format) -> None:
    from flopwatt.features.soak.plan_view import plan_data, plan_document
    from flopwatt.output.streams import print_document, print_json

    if form is Format.JSON:
        print_json(plan_data(plan))
    else:
        print_document(plan_document(plan), markdown=form is Format.MARKDOWN)


def _measure(plan: SoakPlan, form: Format, destination: Destination | None) -> int:
    from flopwatt.features.soak.plan_view import plan_lines
    from flopwatt.features.soak.progress_view import show_soak
    from flopwatt.features.soak.session import execute
    from flopwatt.output.results import run_document
    from flopwatt.output.streams import print_document, print_json, say

    say(*plan_lines(plan))
    with show_soak() as report:
        run = execute(plan, report)
    say("")
    if not run.results:
        say("Interrupted before anything was measured.")
        return 130
    if form is Format.JSON:
        print_json(run)
    else:
        print_document(run_document(run), markdown=form is Format.MARKDOWN)
    path = plan.base.path
    if not run.complete:
        say(f"Interrupted. The soak so far is in {path}")
        return 130
    faults = _faults(run)
    say(f"Saved to {path}", *faults)
    published = path is None or destination is None or publish_measured(path, destination)
    return int(bool(faults) or not published)


def _faults(run: Run) -> list[str]:
    from flopwatt.output.labels import outcome
    from flopwatt.schema.result import over_limit

    faults = [
        f"Failed: {result.target}: {why}"
        for result in run.results
        if (why := outcome(result) if result.failed else over_limit(result))
    ]
    if not faults and not any(result.ok for result in run.results):
        return ["Failed: every device refused the work, so nothing was soaked."]
    return faults
