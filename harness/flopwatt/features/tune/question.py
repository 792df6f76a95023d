"""What the user asks of a search, and the work of which that cannot be asked."""

from collections.abc import Sequence
from dataclasses import dataclass

from flopwatt.analysis.grouping import grouped
from flopwatt.core.plan.cold import parse_caches
from flopwatt.core.plan.records import Case, CaseSet
from flopwatt.core.plan.values import show
from flopwatt.core.runner.request import Request
from flopwatt.features.load.sizes import COLD
from flopwatt.features.tune.applied.options import Axis
from flopwatt.output.units import abridged
from flopwatt.schema.costs import Costs
from flopwatt.schema.errors import UserError
from flopwatt.schema.tune import Objective

_ONE_AT_A_TIME = "`tune` compares ways to do one piece of work"
# A user's benchmark may take its precision as a parameter.
_PRECISION_PARAMETERS = ("precision", "dtype")
_NAMES_SHOWN = 4


@dataclass(frozen=True, kw_only=True)
class Question:
    objective: Objective
    p99_s: float | None = None
    budget_s: float
    # Empty where the machine is to decide the range.
    threads: tuple[int, ...] = ()
    instances: tuple[int, ...] = ()
    costs: Costs | None = None
    axes: tuple[Axis, ...] = ()

    def check_request(self, request: Request) -> None:
        """Raises `UserError` for flags that cannot go together."""
        selection, caches = request.selection, parse_caches(request.selection.caches)
        if self.objective is Objective.ENERGY and not request.energy:
            raise UserError("--by energy needs a power sensor.", "Leave out --no-energy.")
        if self.objective is Objective.COST and self.costs is None:
            raise UserError(
                "--by cost needs your prices.",
                "Add --costs FILE. `flopwatt advise --example-costs` prints one to start from.",
            )
        if self.p99_s is not None and "cold" in caches:
            raise UserError(f"--cache cold cannot go with --p99: {COLD}.", "Leave one of them out.")
        if any(len(set(shapes)) > 1 for shapes in selection.shapes.values()):
            raise UserError(
                f"{_ONE_AT_A_TIME}, and --shape sweeps.",
                "Give each input one shape. To choose the batches, add -p batch=1,8.",
            )

    def check_cases(self, found: CaseSet) -> None:
        """Raises `UserError` unless they are one piece of work, of which this can be asked."""
        originals = [case.variant.original if case.variant else case for case in found.cases]
        _check_one_workload(originals, found.suite)
        _check_one_size(originals)
        if len({cache for case in found.cases for use in case.uses for cache in use.caches}) > 1:
            raise UserError(
                f"{_ONE_AT_A_TIME}, and warm and cold caches are two.",
                "Give --cache warm or --cache cold.",
            )
        if self.p99_s is not None and (reason := originals[0].not_served):
            raise UserError(
                f"--p99 cannot apply to {originals[0].workload}: {reason}.", "Leave --p99 out."
            )


def _check_one_workload(cases: Sequence[Case], suite: str) -> None:
    names = list(dict.fromkeys(case.workload for case in cases))
    if len(names) > 1:
        raise UserError(
            f"{_ONE_AT_A_TIME}, and {suite} has {len(names)}: {abridged(names, _NAMES_SHOWN)}.",
            f"Name one of them as WHAT, or choose it with -k {names[0]}.",
        )


def _check_one_size(cases: Sequence[Case]) -> None:
    sizes = [_sizes(case) for case in cases]
    if len({size.get("phase") for size in sizes}) > 1 and cases[0].decoder_format:
        raise UserError(
            f"{_ONE_AT_A_TIME}, and a language model has two phases, whose best settings differ.",
            "Add -p phase=decode for writing tokens, or -p phase=prefill for the prompt.",
        )
    for name in dict.fromkeys(name for size in sizes for name in size):
        # Only int4 cases have a group, which does not make them another size than the floats.
        having = [case for case in cases if name != "group" or name in _sizes(case)]
        # A model's shape holds its batch, so that may differ between batches.
        alike = grouped(having, lambda case: case.batch if case.saved_model else None).values()
        swept = (list(dict.fromkeys(_sizes(case).get(name) for case in own)) for own in alike)
        if values := next((each for each in swept if len(each) > 1), None):
            example = next(value for value in values if value is not None)
            raise UserError(
                f"{_ONE_AT_A_TIME}, and {cases[0].workload} has {len(values)} values of {name}.",
                f"Tune once for each, as with -p {name}={example}. Only `batch` may be swept.",
            )


def _sizes(case: Case) -> dict[str, str]:
    searched = ("batch", *(_PRECISION_PARAMETERS if case.own_code else ()))
    every = case.omitted | case.params
    return {name: show(value) for name, value in every.items() if name.lower() not in searched}
