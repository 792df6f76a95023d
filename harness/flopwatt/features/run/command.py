"""`flopwatt run`."""

from __future__ import annotations

import shlex
from pathlib import Path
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
    TimeoutOption,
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
from flopwatt.schema.errors import UserError

if TYPE_CHECKING:
    from flopwatt.core.runner.planning import Plan


def run(
    what: Annotated[
        str,
        Argument(
            metavar="WHAT",
            help="A suite or workload (see `flopwatt list`), or a .toml, .csv, .onnx or .py file.",
        ),
    ] = "quick",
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
    rounds: Annotated[
        int | None,
        Option(metavar="N", help="Fresh processes for each result. Default: the suite's, or 5."),
    ] = None,
    threads: ThreadsOption = None,
    timeout: TimeoutOption = None,
    meter: MeterOption = None,
    no_energy: NoEnergyOption = False,
    tag: TagOption = None,
    output: OutputOption = None,
    overwrite: OverwriteOption = False,
    resume: Annotated[
        Path | None, Option(metavar="FILE", readable=False, help="Finish an interrupted run.")
    ] = None,
    dry_run: DryRunOption = False,
    publish: PublishOption = False,
    store: PublishStoreOption = None,
    anonymize: AnonymizeOption = False,
    instance_credentials: InstanceCredentialsOption = False,
    form: FormatOption = Format.TEXT,
) -> None:
    """Measure a suite or a workload, and save the run.

    -p, --precision, --backend, --device and --cache may be repeated or comma-separated.

    \b
    Examples:
      flopwatt run
      flopwatt run gemm -p m=256,1024 --precision fp32,bf16 --backend torch
      flopwatt run attention --option torch.attention=math --cache cold
      flopwatt run model.onnx -p batch=1,8
      flopwatt run shapes.csv --dry-run
      flopwatt run my_suite.toml --rounds 7 --tag rack=7 -o nightly.json
    """
    from flopwatt.core.runner.planning import make_plan
    from flopwatt.core.runner.request import Request
    from flopwatt.output.streams import say

    request = Request(
        selection=parse_selection(
            what, param, precision, backend, device, option, cache, keyword, shape, inputs, slow
        ),
        rounds=rounds,
        threads=threads,
        timeout_s=timeout,
        tags=parse_tags(tag),
        output=parse_output(output),
        overwrite=overwrite,
        resume=resume,
        energy=not no_energy,
        meter=meter,
    )
    destination = destination_of(publish, store, anonymize, instance_credentials)
    try:
        if destination and not dry_run:
            destination.check()
        plan = make_plan(request, folder=RESULTS)
    except KeyboardInterrupt:
        say("Interrupted before anything was measured.")
        raise typer.Exit(130) from None
    say(*plan.notes)
    if dry_run:
        _print_plan(plan, form)
    else:
        _measure(plan, form, destination)


def _print_plan(plan: Plan, form: Format) -> None:
    from flopwatt.features.run.plan_view import plan_data, plan_document
    from flopwatt.output.streams import print_document, print_json

    if form is Format.JSON:
        print_json(plan_data(plan))
    else:
        print_document(plan_document(plan), markdown=form is Format.MARKDOWN)


def _measure(plan: Plan, form: Format, destination: Destination | None) -> None:
    from flopwatt.features.run.forecast import estimated_seconds
    from flopwatt.features.run.plan_view import plan_summary
    from flopwatt.features.run.progress_view import show_progress
    from flopwatt.features.run.rounds import execute
    from flopwatt.output.results import run_document
    from flopwatt.output.streams import print_document, print_json, say
    from flopwatt.output.units import duration

    try:
        wait = duration(estimated_seconds(plan))
        say(f"Running {plan.run.suite}: {plan_summary(plan)}, about {wait}.")
        with show_progress() as report:
            finished = execute(plan, report)
    except KeyboardInterrupt:
        say(*_interruption(plan, destination))
        raise typer.Exit(130) from None
    say("")
    if form is Format.JSON:
        print_json(finished)
    else:
        print_document(run_document(finished), markdown=form is Format.MARKDOWN)
    if plan.path is not None:
        say(f"Saved to {plan.path}")
        if destination and not publish_measured(plan.path, destination):
            raise typer.Exit(1)
    if finished.failed:
        raise typer.Exit(1)


def _interruption(plan: Plan, destination: Destination | None) -> list[str]:
    from flopwatt.schema.files import read_run

    try:
        # Under --overwrite, the file may still be the earlier run.
        saved = plan.path is not None and read_run(plan.path).id == plan.run.id
    except UserError:
        saved = False
    if not saved:
        return ["Interrupted before anything was saved."]
    more = "" if plan.meter is None else " --meter COMMAND"
    if destination:
        more += " " + shlex.join(["--publish", "--store", destination.store, *destination.flags])
    return [
        f"Interrupted. The results so far are in {plan.path}",
        f"To finish the run: flopwatt run --resume {shlex.quote(str(plan.path))}{more}",
    ]
