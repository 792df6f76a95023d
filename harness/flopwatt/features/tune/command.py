"""`flopwatt tune`."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from flopwatt.commands.driver import DriverOptions, PlannedCommand, drive
from flopwatt.commands.limits import LimitOptions
from flopwatt.commands.options import (
    RESULTS,
    RecordingOptions,
    SelectionOptions,
    with_option_groups,
)
from flopwatt.commands.parsing import ThreadCounts, seconds, thread_counts
from flopwatt.features.tune.applied.options import SettingOptions
from flopwatt.schema.errors import UserError
from flopwatt.schema.objective import Objective
from flopwatt.schema.quantities import parse_duration

if TYPE_CHECKING:
    from flopwatt.core.runner.request import Request
    from flopwatt.features.tune.question import Question
    from flopwatt.schema.run import Run

DEFAULT_BUDGET_S = 120


@with_option_groups
def tune(
    *,
    what: Annotated[
        str,
        Argument(metavar="WHAT", help="One workload, model or benchmark, named as for `run`."),
    ],
    by: Annotated[
        Objective,
        Option(case_sensitive=False, help="Latency is that of one call. The rest are per item."),
    ] = Objective.THROUGHPUT,
    p99: Annotated[
        str | None,
        Option(metavar="TIME", help="Serve requests within this p99, as a load test confirms."),
    ] = None,
    budget: Annotated[
        float,
        Option(parser=seconds, metavar="SECONDS", help="The time for the whole command."),
    ] = DEFAULT_BUDGET_S,
    costs: Annotated[
        str | None, Option(metavar="FILE", help="Your prices in TOML, as for `advise`.")
    ] = None,
    threads: Annotated[
        ThreadCounts | None,
        Option(
            parser=thread_counts,
            metavar="N",
            help="Of each instance, such as 1,2,4. Default: doubling up to the usable cores.",
        ),
    ] = None,
    instances: Annotated[
        ThreadCounts | None,
        Option(
            parser=thread_counts,
            metavar="N",
            help="Processes side by side, such as 1,2. Default: as many as a CPU has cores for.",
        ),
    ] = None,
    select: SelectionOptions,
    fidelity: LimitOptions,
    machine: SettingOptions,
    timeout: Annotated[
        float | None,
        Option(parser=seconds, metavar="SECONDS", help="How long a setting may take to prepare."),
    ] = None,
    record: RecordingOptions,
    options: DriverOptions,
) -> None:
    """Find the settings that give the most, per second or per joule.

    It searches runtime, device, precision, batch, threads, instances and the runtime's own
    options. Any flag that names some of these narrows the search to them.

    \b
    Examples:
      flopwatt tune model.onnx --p99 50ms
      flopwatt tune model.onnx --samples real.npz --min-cosine 0.99
      flopwatt tune bench.py -p batch=1,2,4,8,16 --budget 60 --format json
      flopwatt tune yolo --by energy --device cuda --setting watts=300,500,700 \\
          --apply 'sudo nvidia-smi -i 0 -pl {}' --undo 'sudo nvidia-smi -i 0 -pl 700'
    """
    started_s = time.monotonic()
    from flopwatt.features.tune.question import Question
    from flopwatt.schema.costs_file import read_costs

    if not 0 < budget < math.inf:
        raise UserError(
            f"The budget must be a positive number of seconds, not {budget:g}.",
            f"The default is --budget {DEFAULT_BUDGET_S:g}.",
        )
    if costs is not None and not costs.strip():
        raise UserError("--costs has no value.", "Give it a file, or leave it out.")
    question = Question(
        objective=by,
        p99_s=None if p99 is None else parse_duration(p99, "--p99", "50ms"),
        budget_s=float(budget),
        threads=_counts("--threads", threads),
        instances=_counts("--instances", instances),
        costs=None if costs is None else read_costs(Path(costs)),
        axes=machine.axes(),
    )
    request = record.request(select.selection(what), None, timeout)
    request = replace(request, fidelity_limits=fidelity.limits())
    drive(partial(_plan, request, question, started_s), options)


def _counts(flag: str, given: ThreadCounts | None) -> tuple[int, ...]:
    if given and min(given) < 1:
        raise UserError(f"{flag} cannot be {min(given)}.", f"Write 1 or more, as in {flag} 1,2,4.")
    return tuple(sorted(set(given or ())))


def _plan(request: Request, question: Question, started_s: float) -> PlannedCommand:
    from flopwatt.features.tune.applied.switching import SettingFailed
    from flopwatt.features.tune.planning import plan_tune
    from flopwatt.features.tune.session import execute
    from flopwatt.features.tune.view import progress
    from flopwatt.features.tune.view.document import TUNE_VIEW
    from flopwatt.output.streams import say

    plan = plan_tune(request, question, folder=RESULTS)

    def measure() -> Run:
        say(progress.opening(plan))
        try:
            with progress.show_progress(plan, started_s) as report:
                return execute(plan, started_s, report)
        except SettingFailed:
            say(f"The trials so far are in {plan.base.path}, which `flopwatt show` prints.")
            raise

    return PlannedCommand(
        notes=plan.base.notes,
        path=plan.base.path,
        plan_data=partial(progress.plan_data, plan),
        plan_document=partial(progress.plan_document, plan),
        measure=measure,
        views=[TUNE_VIEW],
        failures=_failures,
    )


def _failures(run: Run) -> list[str]:
    return [f"No best setting: {run.tuning.reason}."] if run.tuning and run.best is None else []
