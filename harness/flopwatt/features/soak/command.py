"""`flopwatt soak`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from flopwatt.commands.driver import DriverOptions, PlannedCommand, drive
from flopwatt.commands.options import (
    RESULTS,
    RecordingOptions,
    SelectionOptions,
    ThreadsOption,
    with_option_groups,
)
from flopwatt.commands.parsing import parse_max_drop, seconds
from flopwatt.schema.quantities import parse_duration

if TYPE_CHECKING:
    from flopwatt.core.runner.request import Request
    from flopwatt.schema.run import Run


@with_option_groups
def soak(
    *,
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
    select: SelectionOptions,
    threads: ThreadsOption = None,
    timeout: Annotated[
        float | None,
        Option(
            parser=seconds,
            metavar="SECONDS",
            help="How long a device may take to prepare, or be silent.",
        ),
    ] = None,
    record: RecordingOptions,
    options: DriverOptions,
) -> None:
    """Load every device at once, and see whether speed and outputs hold.

    \b
    Examples:
      flopwatt soak
      flopwatt soak --duration 1h --device cuda --max-drop 20%
      flopwatt soak yolo -p batch=32 --precision fp16 --backend torch
      flopwatt soak model.onnx --duration 30s --dry-run
    """
    duration_s, limit = parse_duration(duration, "--duration", "10m"), parse_max_drop(max_drop)
    request = record.request(select.selection(what), threads, timeout)
    drive(partial(_plan, request, duration_s, limit), options)


def _plan(request: Request, duration_s: float, max_drop: float | None) -> PlannedCommand:
    from flopwatt.features.soak.plan_view import plan_data, plan_document, plan_lines
    from flopwatt.features.soak.planning import plan_soak
    from flopwatt.features.soak.progress_view import show_soak
    from flopwatt.features.soak.session import execute
    from flopwatt.features.soak.view import SOAK_VIEW, failures
    from flopwatt.output.streams import say

    plan = plan_soak(request, duration_s, max_drop, folder=RESULTS)

    def measure() -> Run:
        say(*plan_lines(plan))
        with show_soak() as report:
            return execute(plan, report)

    return PlannedCommand(
        notes=plan.notes,
        path=plan.base.path,
        plan_data=partial(plan_data, plan),
        plan_document=partial(plan_document, plan),
        measure=measure,
        views=[SOAK_VIEW],
        failures=failures,
    )
