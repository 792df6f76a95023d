"""`flopwatt load`."""

from __future__ import annotations

import math
import re
import time
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from flopwatt.commands.driver import DriverOptions, PlannedCommand, drive
from flopwatt.commands.options import (
    RESULTS,
    RecordingOptions,
    SelectionOptions,
    ThreadSweepOption,
    with_option_groups,
)
from flopwatt.commands.parsing import parse_names, seconds, whole_number
from flopwatt.schema.errors import UserError
from flopwatt.schema.quantities import parse_duration, parse_rate

if TYPE_CHECKING:
    from flopwatt.core.runner.request import Request
    from flopwatt.features.load.demand import Demand
    from flopwatt.schema.run import Run


# Batches of several sizes up to --max-batch are all held in memory at once.
MAX_BATCH = 4096
# Someone who writes `30,000` or `1,500` means one rate, but it would be read as two.
_THOUSANDS = re.compile(r"([0-9],0[0-9]{2}|(?<![0-9.])[0-9],[0-9]{3})(?![0-9.])")


class ArrivalPattern(StrEnum):
    POISSON = "poisson"
    FIXED = "fixed"


@with_option_groups
def load(
    *,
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
        ArrivalPattern, Option(case_sensitive=False, help="At random, or evenly as from a camera.")
    ] = ArrivalPattern.POISSON,
    max_batch: Annotated[
        int,
        Option(
            parser=whole_number,
            metavar="N",
            help="Serve up to so many waiting requests as one batch.",
        ),
    ] = 1,
    max_wait: Annotated[
        str, Option(metavar="TIME", help="How long a request may wait for its batch to fill.")
    ] = "0",
    duration: Annotated[
        str | None,
        Option(metavar="TIME", help="Of each rate. Default: enough for a p99 and for the power."),
    ] = None,
    budget: Annotated[
        float | None,
        Option(parser=seconds, metavar="SECONDS", help="End within this, shared among the tests."),
    ] = None,
    select: SelectionOptions,
    threads: ThreadSweepOption = None,
    timeout: Annotated[
        float | None,
        Option(
            parser=seconds, metavar="SECONDS", help="How long a batch size may take to prepare."
        ),
    ] = None,
    record: RecordingOptions,
    options: DriverOptions,
) -> None:
    """Offer requests at a rate, and measure their latency and power.

    \b
    Examples:
      flopwatt load yolo --rate 30,60,120
      flopwatt load yolo --p99 33ms --precision fp16 --device cuda
      flopwatt load model.onnx --rate 300 --p99 33ms --max-batch 8 --max-wait 2ms
      flopwatt load resnet50 --rate 30fps --arrivals fixed --duration 5m
      flopwatt load model.onnx --p99 50ms --budget 120
    """
    began_s = time.monotonic()
    if budget is not None and not 0 < budget < math.inf:
        raise UserError(f"--budget must be above 0 seconds, not {budget:g}.", "Try --budget 120.")
    demand = _demand(rate or [], p99, arrivals, max_batch, max_wait, duration)
    request = record.request(select.selection(what), threads, timeout)
    drive(partial(_plan, request, demand, budget or math.inf, began_s), options)


def _demand(
    rates: list[str],
    p99: str | None,
    arrivals: ArrivalPattern,
    max_batch: int,
    max_wait: str,
    duration: str | None,
) -> Demand:
    from flopwatt.analysis.queueing import Policy
    from flopwatt.features.load.demand import Demand

    if any(map(_THOUSANDS.search, rates)):
        raise UserError(
            "Commas in --rate separate values.",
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


def _plan(request: Request, demand: Demand, budget_s: float, began_s: float) -> PlannedCommand:
    from flopwatt.features.load.budget import Budget
    from flopwatt.features.load.planning import plan_load
    from flopwatt.features.load.progress_view import LoadLog, opening, plan_data, plan_document
    from flopwatt.features.load.session import execute
    from flopwatt.features.load.view import LOAD_VIEW, failures
    from flopwatt.output.streams import say

    plan = plan_load(request, demand, folder=RESULTS, budget=Budget(budget_s, began_s))

    def measure() -> Run:
        say(opening(plan))
        log = LoadLog(plan)
        return execute(plan, lambda news: say(*log.lines(news)))

    return PlannedCommand(
        notes=plan.notes,
        path=plan.base.path,
        plan_data=partial(plan_data, plan),
        plan_document=partial(plan_document, plan),
        measure=measure,
        views=[LOAD_VIEW],
        failures=failures,
    )
