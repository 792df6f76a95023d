"""The warnings that cast doubt on a figure of a diff."""

from collections import Counter
from collections.abc import Sequence

from flopwatt.schema.cautions import Caution, name_of
from flopwatt.schema.result import Result

# These tell of the machine at the time, and not of the code.
_DISTURBANCES = {
    name_of(caution): caution
    for caution in (
        Caution.OTHER_LOAD,
        Caution.NOISY,
        Caution.SHARED_DEVICE,
        Caution.THERMAL,
        Caution.ON_BATTERY,
        Caution.UNSETTLED,
        Caution.RETRIED,
    )
}


def disturbances(results: Sequence[Result]) -> Counter[str]:
    """How many of the results carry each such warning, by its name."""
    names = (name for result in results for name in dict.fromkeys(map(name_of, result.warnings)))
    return Counter(name for name in names if name in _DISTURBANCES)


def disturbance_notes(base: Sequence[Result], new: Result) -> list[str]:
    runs = f"{{}} of {len(base)} baselines" if len(base) > 1 else "BASE"
    return [
        *(f"{name} in NEW" for name in disturbances([new])),
        *(f"{name} in {runs.format(number)}" for name, number in disturbances(base).items()),
    ]


def explanations(names: Sequence[str]) -> list[str]:
    return [f"{_DISTURBANCES[name]}." for name in dict.fromkeys(names)]
