"""What the user asked to measure, and how."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Self

import msgspec

from flopwatt.schema.errors import UserError
from flopwatt.schema.fidelity import FidelityLimits
from flopwatt.schema.run import MAX_ROUNDS, Selection

# Room for a slow compiler and ten calls of a large model.
DEFAULT_TIMEOUT_S = 300.0
# No machine has more cores. A larger count is a typing error that would exhaust the system.
MAX_THREADS = 4096
# Each count of a sweep takes a process of its own on every target.
MAX_SWEPT = 64
_ALL_CORES = "Leave --threads out to use every usable core."


@dataclass(frozen=True, kw_only=True)
class Request:
    """None stands for the default, or on resuming for what the run file says."""

    selection: Selection
    rounds: int | None = None
    budget_s: float | None = None
    # `NAME=VALUE`: the reference for ratios across a parameter.
    relative_to: str | None = None
    fidelity_limits: FidelityLimits | None = None
    threads: int | None = None
    # Two or more counts, in place of `threads`. `with_threads` sets whichever applies.
    thread_sweep: tuple[int, ...] = ()
    timeout_s: float | None = None
    tags: dict[str, str] = field(default_factory=dict)
    output: Path | None = None
    overwrite: bool = False
    resume: Path | None = None
    # The folder in which the measured files of the user's models are saved.
    keep: Path | None = None
    energy: bool = True
    # A command, which may hold a password.
    meter: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        try:
            msgspec.json.encode((self.selection, self.tags))
        except UnicodeEncodeError as error:
            raise UserError(f"{error.object!r} is not valid text.", "Write it in UTF-8.") from None
        self._check_meter()
        rounds = self.rounds
        if rounds is not None and not (isinstance(rounds, int) and 1 <= rounds <= MAX_ROUNDS):
            raise UserError(
                f"Rounds must be a whole number from 1 to {MAX_ROUNDS}, not {rounds!r}.",
                "Try --rounds 5; an interval needs at least 2.",
            )
        budget_s = self.budget_s
        if budget_s is not None and not (isinstance(budget_s, Real) and 0 <= budget_s < math.inf):
            raise UserError(
                f"The budget must be a number of seconds, not {budget_s!r}.",
                "Try --budget 60, or --budget 0 for no extra rounds.",
            )
        _check_threads(self.thread_counts)
        if self.timeout_s is not None and not 0 < self.timeout_s < math.inf:
            raise UserError(
                f"The time-out must be a positive number of seconds, not {self.timeout_s}.",
                f"The default is --timeout {DEFAULT_TIMEOUT_S:g}.",
            )

    @property
    def thread_counts(self) -> tuple[int, ...]:
        """Those that the user gave, if any."""
        return self.thread_sweep or (() if self.threads is None else (self.threads,))

    def with_threads(self, given: int | Iterable[int] | None) -> Self:
        """Several different counts are a sweep."""
        if isinstance(given, str) or not isinstance(given, Iterable):
            return replace(self, threads=given, thread_sweep=())
        if not (listed := tuple(given)):
            raise UserError("The list of threads is empty.", _ALL_CORES)
        _check_threads(listed)
        if len(counts := tuple(sorted(set(map(int, listed))))) == 1:
            return self.with_threads(counts[0])
        return replace(self, threads=None, thread_sweep=counts)

    def _check_meter(self) -> None:
        if self.meter is None:
            return
        if not self.energy:
            raise UserError("--no-energy turns off the meter too.", "Leave out one of the two.")
        meter = self.meter
        if not (isinstance(meter, str) and meter.strip() and _is_text(meter)):
            raise UserError(
                "The meter's command is empty, or is not text.",
                "Give --meter a command that prints watts, one reading a line.",
            )


def _check_threads(counts: Sequence[object]) -> None:
    for count in counts:
        if not (isinstance(count, int) and 1 <= count <= MAX_THREADS):
            cause = f"Threads must be a whole number from 1 to {MAX_THREADS}, not {count!r}."
            raise UserError(cause, _ALL_CORES)
    if len(set(counts)) > MAX_SWEPT:
        raise UserError(
            f"--threads has {len(set(counts)):,} counts, and the limit is {MAX_SWEPT}.",
            "Double the count at each step, as in --threads 1,2,4,8.",
        )


def _is_text(command: str) -> bool:
    return "\0" not in command and command.encode(errors="replace").decode() == command
