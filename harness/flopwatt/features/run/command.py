"""`flopwatt run`."""

from __future__ import annotations

import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from flopwatt.commands.driver import INTERRUPTED, DriverOptions, PlannedCommand, drive
from flopwatt.commands.limits import LimitOptions
from flopwatt.commands.options import (
    RESULTS,
    RecordingOptions,
    RelativeToOption,
    RoundsOption,
    SelectionOptions,
    ThreadSweepOption,
    TimeoutOption,
    with_option_groups,
)
from flopwatt.commands.parsing import seconds
from flopwatt.commands.publishing import Destination
from flopwatt.schema.errors import UserError

if TYPE_CHECKING:
    from flopwatt.core.job.leader import Alone
    from flopwatt.core.runner.planning import Plan
    from flopwatt.core.runner.request import Request
    from flopwatt.schema.run import Run


@with_option_groups
def run(
    *,
    what: Annotated[
        str,
        Argument(
            metavar="WHAT",
            help="A suite or workload (see `flopwatt list`), a .toml, .csv, .onnx, .pt2, .tflite, "
            ".gguf or .py file, a Hugging Face model's folder, or hf:ORG/NAME.",
        ),
    ] = "quick",
    select: SelectionOptions,
    rounds: RoundsOption = None,
    budget: Annotated[
        float | None,
        Option(
            parser=seconds,
            metavar="SECONDS",
            help="Time for more rounds of undecided cases. Default: 30 for quick without --rounds.",
        ),
    ] = None,
    relative_to: RelativeToOption = None,
    fidelity: LimitOptions,
    threads: ThreadSweepOption = None,
    timeout: TimeoutOption = None,
    record: RecordingOptions,
    keep: Annotated[
        Path | None,
        Option(metavar="DIR", readable=False, help="Save the model files that were measured."),
    ] = None,
    resume: Annotated[
        Path | None, Option(metavar="FILE", readable=False, help="Finish an interrupted run.")
    ] = None,
    options: DriverOptions,
) -> None:
    """Measure a suite or a workload, and save the run.

    -p, --precision, --backend, --device and --cache may be repeated or comma-separated.

    \b
    Examples:
      flopwatt run
      flopwatt run gemm -p m=256,1024 --precision fp32,bf16 --backend torch
      flopwatt run attention --option torch.attention=math --cache cold
      flopwatt run bench.py -p impl=lib,mine --relative-to impl=lib --budget 60
      flopwatt run model.onnx -p batch=1,8 --threads 1,2,4
      flopwatt run model.onnx --precision fp32,int8 --samples real.npz --min-cosine 0.99
      flopwatt run model.pt2 --variant model_int8.tflite --samples real.npz
      flopwatt run ./smollm2 --variant q4_0.gguf -p depth=0,2048
      flopwatt run shapes.csv --dry-run
      flopwatt run my_suite.toml --rounds 7 --tag rack=7 -o nightly.json
    """
    request = record.request(select.selection(what), threads, timeout, rounds, resume)
    request = replace(
        request,
        budget_s=budget,
        relative_to=relative_to,
        fidelity_limits=fidelity.limits(),
        keep=keep and keep.expanduser(),
    )
    _take_part(request, options)


def _take_part(request: Request, options: DriverOptions) -> None:
    from flopwatt.core.runner.signals import stops_as_interrupts

    # This is the start of planning: it loads the core, and under a launcher expands the cases.
    with stops_as_interrupts():
        from flopwatt.core.job.follower import FinishedFollower
        from flopwatt.core.job.roles import take_role

        role = take_role(request)
    if isinstance(role, FinishedFollower):
        raise typer.Exit(role.exit_status())
    with role:
        try:
            drive(partial(_plan, role, options), options)
        except typer.Exit as end:
            # The role takes any exception for a failure.
            if end.exit_code:
                raise


def _plan(role: Alone, options: DriverOptions) -> PlannedCommand:
    from flopwatt.features.run.kept_view import kept_lines
    from flopwatt.features.run.plan_view import plan_data, plan_document, plan_summary, plan_time
    from flopwatt.features.run.progress_view import show_progress
    from flopwatt.features.run.rounds import execute
    from flopwatt.features.run.weight_forms import baseline_notes
    from flopwatt.output.streams import say

    plan = role.plan(RESULTS)

    def measure() -> Run:
        try:
            say(f"Running {plan.run.suite}: {plan_summary(plan)}, {plan_time(plan)}.")
            with show_progress() as report:
                return execute(plan, report, role.runner)
        except KeyboardInterrupt:
            say(*_interruption(plan, options.destination(), role.launcher))
            raise typer.Exit(INTERRUPTED) from None

    return PlannedCommand(
        notes=[*plan.notes, *baseline_notes(plan.items)],
        path=plan.path,
        plan_data=partial(plan_data, plan),
        plan_document=partial(plan_document, plan),
        measure=measure,
        saved=lambda run: kept_lines(run, plan.keep) if plan.keep else [],
    )


def _interruption(plan: Plan, destination: Destination | None, launcher: str | None) -> list[str]:
    from flopwatt.schema.files import read_run

    try:
        # Under --overwrite, the file may still be the earlier run.
        saved = plan.path is not None and read_run(plan.path).id == plan.run.id
    except UserError:
        saved = False
    if not saved:
        return ["Interrupted before anything was saved."]
    more = "" if plan.meter is None else " --meter COMMAND"
    if plan.keep is not None:
        more += " " + shlex.join(["--keep", str(plan.keep)])
    if destination:
        more += " " + shlex.join(["--publish", "--store", destination.store, *destination.flags])
    how = f", with the same {launcher} options" if launcher else ""
    return [
        f"Interrupted. The results so far are in {plan.path}",
        f"To finish the run{how}: flopwatt run --resume {shlex.quote(str(plan.path))}{more}",
    ]
