"""`flopwatt load`."""

from __future__ import annotations

import re
from enum import StrEnum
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
    parse_names,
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
from flopwatt.schema.quantities import parse_duration, parse_rate

if TYPE_CHECKING:
    from flopwatt.features.load.demand import Demand
    from flopwatt.features.load.planning import LoadPlan
    from flopwatt.schema.run import Run


# Every size up to it is prepared, and all are held at once.
MAX_BATCH = 4096
# `30,000` or `1,500` is one rate to its writer, and would be read as two.
_THOUSANDS = re.compile(r"([0-9],0[0-9]{2}|(?<![0-9.])[0-9],[0-9]{3})(?![0-9.])")


class Arrivals(StrEnum):
    POISSON = "poisson"
    FIXED = "fixed"


def load(
    what: Annotated[
        str,
        Argument(metavar="WHAT", help="As for `run`. A request is one call's worth of a case."),
    ],
    rate: Annotated[
        list[str] | None,
        Option(metavar="R", help="Requests a second, such as 300, 30fps or 30k; 100,200 sweeps."),
    ] = None,
    p99: Annotated[
        str | None,
        Option(metavar="TIME", help="Search for the highest rate whose p99 is within this."),
    ] = None,
    arrivals: Annotated[
        Arrivals, Option(case_sensitive=False, help="At random, or evenly as from a camera.")
    ] = Arrivals.POISSON,
    max_batch: Annotated[
        int, Option(metavar="N", help="Serve up to so many waiting requests as one batch.")
    ] = 1,
    max_wait: Annotated[
        str, Option(metavar="TIME", help="How long a request may wait for its batch to fill.")
    ] = "0",
    duration: Annotated[
        str | None,
        Option(metavar="TIME", help="Of each rate. Default: enough for a p99 and for the power."),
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
        Option(metavar="SECONDS", help="How long a batch size may take to prepare."),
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
    """Offer requests at a rate, and measure their latency and power.

    \b
    Examples:
      flopwatt load yolo --rate 30,60,120
      flopwatt load yolo --p99 33ms --precision fp16 --device cuda
      flopwatt load model.onnx --rate 300 --p99 33ms --max-batch 8 --max-wait 2ms
      flopwatt load resnet50 --rate 30fps --arrivals fixed --duration 5m
    """
    from flopwatt.core.runner.request import Request
    from flopwatt.core.runner.signals import stops_as_interrupts
    from flopwatt.features.load.planning import plan_load
    from flopwatt.output.streams import say

    demand = _demand(rate or [], p99, arrivals, max_batch, max_wait, duration)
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
            plan = plan_load(request, demand, folder=RESULTS)
    except KeyboardInterrupt:
        say("Interrupted before anything was measured.")
        raise typer.Exit(130) from None
    say(*plan.notes)
    if dry_run:
        _print_plan(plan, form)
    else:
        raise typer.Exit(_measure(plan, form, destination))


def _demand(
    rates: list[str],
    p99: str | None,
    arrivals: Arrivals,
    max_batch: int,
    max_wait: str,
    duration: str | None,
) -> Demand:
    from flopwatt.analysis.queueing import Policy
    from flopwatt.features.load.demand import Demand

    if any(map(_THOUSANDS.search, rates)):
        raise UserError(
            "A comma in --rate parts two rates.",
            "Write 30,000 as 30000 or 30k, or give --rate twice.",
        )
    if not 1 <= max_batch <= MAX_BATCH:
        raise UserError(
            f"--max-batch must be from 1 to {MAX_BATCH}, not {max_batch}.", "Try --max-batch 8."
        )
    wait_s = parse_duration(max_wait, "--max-wait", "2ms", zero=True)
    if wait_s and max_batch == 1:
        raise UserError(
            "--max-wait is the wait for a batch to fill, and a batch of 1 is full at once.",
            "Add --max-batch, or leave --max-wait out.",
        )
    return Demand(
        rates=tuple(sorted({parse_rate(text, "--rate") for text in parse_names("--rate", rates)})),
        target_p99_s=None if p99 is None else parse_duration(p99, "--p99", "33ms"),
        policy=Policy(arrivals.value, max_batch, wait_s),
        duration_s=None if duration is None else parse_duration(duration, "--duration", "30s"),
    )


def _print_plan(plan: LoadPlan, form: Format) -> None:
    from flopwatt.features.load.progress_view import plan_data, plan_document
    from flopwatt.output.streams import print_document, print_json

    if form is Format.JSON:
        print_json(plan_data(plan))
    else:
        print_document(plan_document(plan), markdown=form is Format.MARKDOWN)


def _measure(plan: LoadPlan, form: Format, destination: Destination | None) -> int:
    from flopwatt.features.load.progress_view import Log, opening
    from flopwatt.features.load.session import execute
    from flopwatt.output.results import run_document
    from flopwatt.output.streams import print_document, print_json, say

    say(opening(plan))
    log = Log(plan)
    run = execute(plan, lambda news: say(*log.lines(news)))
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
        say(f"Interrupted. The rates so far are in {path}")
        return 130
    faults = _faults(run)
    say(f"Saved to {path}", *faults)
    published = path is None or destination is None or publish_measured(path, destination)
    return int(bool(faults) or not published)


def _faults(run: Run) -> list[str]:
    from flopwatt.features.load.view import verdict
    from flopwatt.output.labels import outcome, target_label

    faults = [
        f"Failed: {result.case} on {target_label(result.target, result.options)}: "
        + (verdict(result.load) if result.load else outcome(result))
        for result in run.results
        if result.failed or result.missed
    ]
    if not faults and not any(result.ok for result in run.results):
        return ["Failed: every target refused the work, so nothing was served."]
    return faults
