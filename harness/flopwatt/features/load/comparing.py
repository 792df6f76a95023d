"""A load test is a curve, so the commands that compare single figures leave it out."""

from collections.abc import Sequence

from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Run


def no_single_figure(what: str) -> UserError:
    return UserError(
        f"{what}, which has a curve and no single figure to compare.",
        "Plot curves together with `flopwatt report`, or rank them with `flopwatt advise`.",
    )


def without_loads(runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    """The other runs, and a note if any was left out."""
    kept = [run for run in runs if run.kind != "load"]
    if runs and not kept:
        raise no_single_figure("Each of these runs is a load test")
    note = f"Left out {len(runs) - len(kept):,} of {len(runs):,} runs, which are load tests."
    return kept, [note] if len(kept) < len(runs) else []
