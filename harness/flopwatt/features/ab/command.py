"""`flopwatt ab`."""

from __future__ import annotations

import math
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from flopwatt.commands import gate as gating
from flopwatt.commands import options as shared
from flopwatt.commands import parsing
from flopwatt.commands.options import RESULTS
from flopwatt.schema.errors import UserError
from flopwatt.schema.metric import Metric

if TYPE_CHECKING:
    from flopwatt.analysis.gate import Gate
    from flopwatt.analysis.verdicts import Comparison
    from flopwatt.core.runner.request import Request
    from flopwatt.features.ab.sides import SideOptions

_Python = Annotated[str | None, Option(metavar="PATH", help="That side's interpreter.")]
_Variables = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="An environment variable for that side.")
]
_Settings = Annotated[
    list[str] | None, Option(metavar="B.KEY=VALUE", help="A backend's setting for that side.")
]


@shared.with_option_groups
def ab(
    *,
    what: Annotated[
        str,
        Argument(
            metavar="WHAT", help="Anything that `flopwatt run` takes, or pytest's benchmarks."
        ),
    ],
    new_what: Annotated[
        str | None, Argument(metavar="[NEW_WHAT]", help="What NEW runs. Default: WHAT.")
    ] = None,
    base_ref: Annotated[
        str | None, Option(metavar="REF", help="Compare the working tree with this git ref.")
    ] = None,
    base_python: _Python = None,
    new_python: _Python = None,
    base_env: _Variables = None,
    new_env: _Variables = None,
    base_option: _Settings = None,
    new_option: _Settings = None,
    budget: Annotated[
        float,
        Option(
            parser=parsing.seconds,
            metavar="SECONDS",
            help="Start nothing more after this long. Default: 60.",
        ),
    ] = 60.0,
    threshold: gating.ThresholdOption = None,
    metric: gating.MetricOption = Metric.LATENCY,
    strict: gating.StrictOption = False,
    allow_missing: gating.AllowMissingOption = False,
    select: shared.SelectionOptions,
    threads: shared.ThreadsOption = None,
    timeout: shared.TimeoutOption = None,
    tag: Annotated[
        list[str] | None, Option("--tag", metavar="KEY=VALUE", help="A label for both runs.")
    ] = None,
    output: Annotated[
        Path,
        Option("-o", "--output", metavar="FOLDER", readable=False, help="Where both runs go."),
    ] = RESULTS,
    junit: gating.JunitOption = None,
    form: shared.FormatOption = shared.Format.TEXT,
) -> None:
    """Compare two sides on this machine, in processes that take turns.

    With no difference given, it measures the machine's noise.

    \b
    Examples:
      flopwatt ab bench.py --base-ref main
      flopwatt ab tests/test_perf.py --base-ref main
      flopwatt ab old.onnx new.onnx
      flopwatt ab quick --base-python old/bin/python --backend torch
      flopwatt ab attention --backend torch --new-option torch.attention=math
    """
    from flopwatt.analysis.gate import Gate
    from flopwatt.core.runner.request import Request

    deadline = time.monotonic() + budget
    if not 0 < budget < math.inf:
        raise UserError(f"--budget cannot be {budget:g}.", "Give it in seconds, such as 60.")
    if metric is not Metric.LATENCY:
        raise UserError(
            f"`ab` cannot compare {metric}: its short slices give only latency.",
            f"Make two runs with `flopwatt run`, then use `flopwatt diff --metric {metric}`.",
        )
    if select.variant:
        raise UserError(
            "`ab` compares the same work on two sides, so it takes no --variant.",
            "Compare a model with its variants by `flopwatt run MODEL --variant FILE`.",
        )
    limit = None if threshold is None else gating.parse_threshold(threshold)
    gating.check_junit(junit)
    request = Request(
        selection=select.selection(what),
        threads=threads,
        timeout_s=timeout,
        tags=parsing.parse_tags(tag),
        energy=False,
    )
    base = _side_options("base", what, base_python, base_env, base_option)
    new = _side_options(
        "new", what if new_what is None else new_what, new_python, new_env, new_option
    )
    gate = Gate(threshold=limit, strict=strict, allow_missing=allow_missing)
    gating.conclude(_compare(request, base, new, base_ref, gate, output, deadline), form, junit)


def _side_options(
    side: str, what: str, python: str | None, env: list[str] | None, option: list[str] | None
) -> SideOptions:
    from flopwatt.features.ab.sides import SideOptions

    variables = {}
    for text in env or ():
        name, equals, value = text.partition("=")
        if not equals or not name:
            raise UserError(f"Cannot read --{side}-env.", "Write NAME=VALUE, with the equals sign.")
        variables[name] = value
    sweeps = parsing.parse_options(option)
    for key, values in sweeps.items():
        if len(values) > 1:
            raise UserError(f"--{side}-option {key} has several values.", "Give each side one.")
    options = {key: values[0] for key, values in sweeps.items()}
    return SideOptions(what=what, python=python, variables=variables, options=options)


def _compare(
    request: Request,
    base: SideOptions,
    new: SideOptions,
    ref: str | None,
    gate: Gate,
    folder: Path,
    deadline: float,
) -> Comparison:
    import tempfile

    from flopwatt.core.runner.signals import stops_as_interrupts
    from flopwatt.features.ab.matches import match_items
    from flopwatt.features.ab.session import AbSession
    from flopwatt.features.ab.sides import plan_sides
    from flopwatt.features.ab.verdict import comparison_of
    from flopwatt.output.streams import say
    from flopwatt.schema.files import probe_folder

    try:
        probe_folder(folder)
    except OSError as error:
        raise UserError(
            f"Cannot save the runs in {folder}: {error.strerror}.",
            "Give -o a folder that you can write to.",
        ) from None
    session, paths = None, []
    scratch = tempfile.TemporaryDirectory(prefix="flopwatt-ab-", ignore_cleanup_errors=True)
    try:
        with stops_as_interrupts(), scratch:
            sides = plan_sides(request, base, new, ref, Path(scratch.name))
            say(*dict.fromkeys(note for side in sides for note in side.plan.notes))
            varied = {*base.options, *new.options}
            matches = match_items(sides[0].plan.items, sides[1].plan.items, varied)
            paths = [folder / f"{s.plan.run.id}-{s.name.lower()}.json" for s in sides]
            session = AbSession(sides, matches, gate, paths)
            session.measure(deadline, lambda n, left: say(f"Pair {n}: {left} undecided."))
    except KeyboardInterrupt:
        say("Interrupted.")
        raise typer.Exit(130) from None
    finally:
        if session is not None and session.saved:
            say(f"Saved BASE to {paths[0]}", f"Saved NEW to {paths[1]}")
    return comparison_of(session, alike=base == new and ref is None)
