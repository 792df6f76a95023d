"""The caveats that a result can carry. Every view takes their words from this one table."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from flopwatt.schema.accelerator import is_host
from flopwatt.schema.cautions import Caution, disturbances, reworded
from flopwatt.schema.result import Ran, Result

# A label must fit in a table's cell.
_MAX_NAMED = 4


class Caveat(NamedTuple):
    label: str
    meaning: str
    applies: Callable[[Result], bool]
    # Its letter in the table of `compare` and its field in the JSON. Empty if not shown there.
    mark: str = ""
    field: str = ""


def _ran(result: Result) -> Ran:
    return result.ran or Ran()


EMULATED = Caveat(
    "emulated",
    "not computed natively in the precision that was asked for",
    lambda result: result.emulated,
    "e",
    "emulated",
)
DECOMPOSED = Caveat(
    "decomposed",
    "a fused op ran as several simple ones",
    lambda result: bool(_ran(result).decomposed),
    "d",
    "decomposed",
)
UNCHECKED = Caveat(
    "unchecked",
    "there is no repeatable reference to compare with, so the outputs may be wrong",
    lambda result: _ran(result).unchecked,
    "u",
    "unchecked",
)
MADE_UP = Caveat(
    "made-up inputs",
    "their values may decide how much work is done; give real ones with --value or --inputs",
    lambda result: bool(_ran(result).made_up),
    "m",
    "made_up",
)
RANDOM_WEIGHTS = Caveat(
    "random weights",
    "only the model's shape is real, so the speed holds and the fidelity does not",
    lambda result: _ran(result).random_weights,
    "r",
    "random_weights",
)
COPIES = Caveat(
    "forced copies",
    "the runtime copies inputs or outputs inside the timed call",
    lambda result: _ran(result).copies,
    "c",
    "copies",
)
PLACEMENT_UNPROVED = Caveat(
    "placement not proved",
    "the runtime may have used the CPU, and does not say",
    lambda result: _ran(result).placement_unproved,
    "p",
    "placement_unproved",
)
INTEGERS_UNPROVED = Caveat(
    "int8 not proved",
    "the device may have computed in floating point, and does not say",
    lambda result: _ran(result).integers_unproved and result.precision != "int4",
    "i",
    "integers_unproved",
)
INT4_UNPROVED = Caveat(
    "int4 not proved",
    "the device may have expanded the weights to floats, and does not say",
    lambda result: _ran(result).integers_unproved and result.precision == "int4",
    "w",
    "int4_unproved",
)
CHANGES_DATA = Caveat(
    "changes its data",
    "calls after the first may do other work, so the figure may be far too good",
    lambda result: Caution.CHANGED_ARGUMENT in reworded(result.warnings),
    "a",
    "changes_data",
)
NO_LINK = Caveat(
    "no link",
    "the ranks share one process, or there is only one, so the figure is not that of a link",
    lambda result: result.no_link,
    "n",
    "no_link",
)
RESET = Caveat(
    "reset",
    "an untimed reset ran before each call, so there is no throughput or energy",
    lambda result: _ran(result).reset,
)
BLOCKING = Caveat(
    "blocking calls",
    "the device idles between calls, so throughput is lower than with queued calls",
    lambda result: (
        result.throughput is not None
        and result.throughput.method == "blocking calls"
        and not is_host(result.device)
    ),
)
CAVEATS = (
    EMULATED,
    DECOMPOSED,
    UNCHECKED,
    MADE_UP,
    RANDOM_WEIGHTS,
    COPIES,
    PLACEMENT_UNPROVED,
    INTEGERS_UNPROVED,
    INT4_UNPROVED,
    CHANGES_DATA,
    NO_LINK,
    RESET,
    BLOCKING,
)


def caveats_of(result: Result) -> list[Caveat]:
    return [caveat for caveat in CAVEATS if caveat.applies(result)]


def weights_notes(results: Iterable[Result]) -> list[str]:
    """For the heading of results of one model."""
    return [RANDOM_WEIGHTS.label] if any(map(RANDOM_WEIGHTS.applies, results)) else []


def data_notes(base: Result, new: Result) -> list[str]:
    """For a comparison: where a side may have been timed on other data than the other."""
    notes = []
    sides = {"BASE": base, "NEW": new}
    if changing := [name for name, result in sides.items() if CHANGES_DATA.applies(result)]:
        notes.append(
            f"the call changes its data in {' and '.join(changing)}: use Timed(..., reset=...)"
        )
    if RESET.applies(base) != RESET.applies(new):
        notes.append(f"only {'BASE' if RESET.applies(base) else 'NEW'} has an untimed reset")
    labels = dict.fromkeys((*caveats(base), *caveats(new)))
    said = MADE_UP.label, RANDOM_WEIGHTS.label, NO_LINK.label
    return notes + [label for label in labels if label.startswith(said)]


def caveats(result: Result) -> list[str]:
    """The labels to show beside any figure of this result, with their details."""
    if not (found := caveats_of(result)):
        return []
    ran = _ran(result)
    made_up = [f"{name}={value}" for name, value in ran.made_up.items()]
    more = len(made_up) - _MAX_NAMED
    details = {
        EMULATED: "" if ran.precision in (None, result.precision) else f": {ran.precision}",
        DECOMPOSED: f" {' and '.join(ran.decomposed)}",
        MADE_UP: f": {' '.join(made_up[:_MAX_NAMED])}{f' and {more} more' if more > 0 else ''}",
    }
    return [caveat.label + details.get(caveat, "") for caveat in found]


def flags(result: Result) -> list[str]:
    """For a figure that stands away from its footnotes: its caveats, and what disturbed it."""
    return [*caveats(result), *disturbances(result.warnings)]
