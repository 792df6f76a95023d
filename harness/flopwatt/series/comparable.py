"""A load test is a curve and a search is rough trials, so no single figure is taken from them."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Run
from flopwatt.schema.tune import TUNE

# By kind: what several such runs are called.
PLURALS = {"load": "load tests", TUNE: "searches for settings"}


def is_comparable(run: Run) -> bool:
    return run.kind not in PLURALS


def without_trials(run: Run) -> Run:
    """For a file that holds results of `tune` among others."""
    kept = tuple(result for result in run.results if not result.is_tune)
    return run if len(kept) == len(run.results) else replace(run, results=kept)


def check_comparable(side: str, run: Run) -> None:
    if not is_comparable(run):
        raise no_single_figure(f"{side} is", [run.kind])


def no_single_figure(subject: str, kinds: Iterable[str]) -> UserError:
    """`subject` is such as `NEW is`."""
    kinds = set(kinds)
    if TUNE not in kinds:
        return UserError(
            f"{subject} a load test, which has a curve and no single figure to compare.",
            "Plot curves together with `flopwatt report`, or rank them with `flopwatt advise`.",
        )
    either = "a load test or " if len(kinds) > 1 else ""
    return UserError(
        f"{subject} {either}a search for settings, whose short trials are no benchmark.",
        "Measure its best settings with `flopwatt run`. `flopwatt show` and `flopwatt report` "
        "read a search.",
    )


def comparable_runs(runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    """The runs that have single figures, and a note for each kind that was left out."""
    kept, kinds = list(filter(is_comparable, runs)), [run.kind for run in runs]
    if runs and not kept:
        raise no_single_figure("Each of these runs is", kinds)
    return kept, [
        f"Left out {kinds.count(kind):,} of {len(runs):,} runs, which are {name}."
        for kind, name in PLURALS.items()
        if kind in kinds
    ]
