"""The outcome of one round of one case."""

import re

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.backends.base import Unsupported
from flopwatt.core.measure.sustain import Window
from flopwatt.schema.result import Ran, Round, Status, Work
from flopwatt.schema.run import UserModule

# Runtimes raise their own types, or a bare RuntimeError, when memory runs out.
_NO_MEMORY = re.compile(
    r"out of memory|can(no|')t allocate memory|failed to allocate|bad_alloc|RESOURCE_EXHAUSTED"
    r"|STATUS_ALLOC_FAILED",
    re.IGNORECASE,
)


class Outcome(Struct, frozen=True, kw_only=True):
    status: Status
    reason: str | None = None
    ran: Ran | None = None
    relative_error: float | None = None
    tolerance: float | None = None
    # Set where the work is known only once the case has been prepared.
    work: Work | None = None
    round: Round | None = None
    # The calls that gave the sustained rate, where they were not the latency samples.
    window: Window | None = None
    warnings: tuple[str, ...] = ()
    # The worker keeps the call, to profile it when asked.
    held: bool = False
    # The user's files that were loaded to prepare the case.
    modules: tuple[UserModule, ...] = ()
    # The worker was ended by a signal that other processes send, so the case may not be at fault.
    killed: bool = False


def from_exception(error: BaseException) -> Outcome:
    if isinstance(error, Unsupported):
        return Outcome(status=Status.UNSUPPORTED, reason=str(error))
    reason = f"{type(error).__name__}: {error}".removesuffix(": ")
    reason += "".join(getattr(error, "__notes__", ()))
    starved = isinstance(error, MemoryError) or _NO_MEMORY.search(reason)
    return Outcome(status=Status.OUT_OF_MEMORY if starved else Status.ERROR, reason=reason)


def after_running(outcome: Outcome) -> Outcome:
    """A case that has already run is supported, so a later refusal of it is an error."""
    refused = outcome.status == Status.UNSUPPORTED
    return replace(outcome, status=Status.ERROR) if refused else outcome
