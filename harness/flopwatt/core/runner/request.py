"""What the user asked to measure, and how."""

import math
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path

import msgspec

from flopwatt.schema.errors import UserError
from flopwatt.schema.fidelity import FidelityLimits
from flopwatt.schema.run import MAX_ROUNDS, Selection

# Room for a slow compiler and ten calls of a large model.
DEFAULT_TIMEOUT_S = 300.0
# No machine has more cores. A larger count is a typing error that would exhaust the system.
MAX_THREADS = 4096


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
        threads = self.threads
        if threads is not None and not (isinstance(threads, int) and 1 <= threads <= MAX_THREADS):
            raise UserError(
                f"Threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}.",
                "Leave --threads out to use every usable core.",
            )
        if self.timeout_s is not None and not 0 < self.timeout_s < math.inf:
            raise UserError(
                f"The time-out must be a positive number of seconds, not {self.timeout_s}.",
                f"The default is --timeout {DEFAULT_TIMEOUT_S:g}.",
            )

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


def _is_text(command: str) -> bool:
    return "\0" not in command and command.encode(errors="replace").decode() == command
