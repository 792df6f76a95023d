"""The warnings that cast doubt on a figure of a diff."""

from collections import Counter
from collections.abc import Sequence

from flopwatt.schema.cautions import disturbances, reworded
from flopwatt.schema.result import Result


def disturbance_counts(results: Sequence[Result]) -> Counter[str]:
    """How many of the results carry each such warning, by its name."""
    return Counter(name for result in results for name in disturbances(result.warnings))


def disturbance_notes(base: Sequence[Result], new: Result) -> list[str]:
    runs = f"{{}} of {len(base)} baselines" if len(base) > 1 else "BASE"
    return [
        *(f"{name} in NEW" for name in disturbances(new.warnings)),
        *(f"{name} in {runs.format(n)}" for name, n in disturbance_counts(base).items()),
    ]


def explanations(names: Sequence[str]) -> list[str]:
    return [f"{caution}." for caution in reworded(names)]
