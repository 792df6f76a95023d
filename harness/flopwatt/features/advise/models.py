"""Which of a user's models a result is a version of, and what that model may be called."""

from flopwatt.analysis.versions import is_variant
from flopwatt.schema.result import DECODE, PREFILL, Result

PHASE = "phase"
# The parameter that gives the length of each phase of a language model.
LENGTHS = {PREFILL: "prompt", DECODE: "depth"}


def length_of(result: Result) -> int | None:
    """The tokens in a language model's prompt, or in its cache."""
    return int(result.params[LENGTHS[result.phase]]) if result.phase else None


def source_name(result: Result) -> str:
    """The name of its workload, or for a variant that of its original's."""
    return (result.original or "").rpartition("(")[0] if is_variant(result) else result.workload


def original_params(result: Result) -> dict[str, str]:
    """Read from the original's id, since the original need not be in the runs."""
    listing = (result.original or "").rpartition("(")[2].rpartition(")")[0]
    return {name: value for name, _, value in (p.partition("=") for p in listing.split(",") if p)}


def hub_names(result: Result) -> set[str]:
    """The shorter names of `hf:ORG/NAME`, in lower case."""
    scheme, _, name = source_name(result).casefold().partition(":")
    return {name, name.rpartition("/")[2]} if scheme == "hf" else set()
