"""The question about a language model, and its answer. Every record can be written as JSON."""

from typing import NamedTuple

from msgspec import Struct

from flopwatt.analysis.costs.bills import Bill
from flopwatt.features.advise.records import ExcludedVersion, Power, Question
from flopwatt.schema.fidelity import Fidelity
from flopwatt.schema.result import DECODE, PREFILL

# What is ranked by where no bill has a figure.
SPEED = "speed"
# The tokens that each phase is paid by, and what its time is called.
TOKENS = {PREFILL: "input", DECODE: "output"}
TIMES = {PREFILL: "the first token", DECODE: "a token"}


class TokenNeed(Question, frozen=True, kw_only=True):
    # The limits on the median time of a decode step, and of a prefill.
    token_s: float | None = None
    first_token_s: float | None = None

    def limit_s(self, phase: str) -> float | None:
        return self.token_s if phase == DECODE else self.first_token_s


class TokenFigures(Struct, frozen=True, kw_only=True):
    """One phase at one batch, on one device that does nothing else and never rests."""

    batch: int
    # The median of a call: the time to the first token, or that of each later one.
    time_s: float
    # Over the whole batch.
    tokens_per_s: float
    joules_per_token: float | None
    power: Power
    # For a million tokens.
    bill: Bill
    # The slot, host and run of the typical result, and how many devices it is typical of.
    device: str
    host: str
    run: str
    twins: int
    # Those of the result's caveats and warnings, such as `forced copies` and `noisy`.
    labels: tuple[str, ...]
    # Sentences on why these figures may be unreliable, and on how the batch was chosen.
    cautions: tuple[str, ...]
    steps: tuple[str, ...]


class TokenOption(Struct, frozen=True, kw_only=True):
    """A version of the model on a target, with each phase at its best batch."""

    # Unique in a `TokenAdvice`, such as `NVIDIA H200, torch in bf16`.
    name: str
    target: str
    backend: str
    precision: str
    options: dict[str, str]
    variant: str | None
    fidelity: Fidelity | None
    fidelity_reason: str | None
    random_weights: bool
    # Prefill and decode. Each is null only with a reason.
    input: TokenFigures | None
    input_reason: str | None
    output: TokenFigures | None
    output_reason: str | None

    def figures(self, phase: str) -> TokenFigures | None:
        return self.output if phase == DECODE else self.input

    def reason(self, phase: str) -> str | None:
        return self.output_reason if phase == DECODE else self.input_reason


class NamedBill(NamedTuple):
    target: str
    bill: Bill


class RejectedOption(Struct, frozen=True, kw_only=True):
    """A version, or a whole target, that was not shown to meet the limits."""

    name: str
    reason: str
    # At the batches that come closest, where it has figures.
    option: TokenOption | None = None


class TokenAdvice(Struct, frozen=True, kw_only=True):
    need: TokenNeed
    # The model, such as `causal_lm(model=llama-3-8b)`.
    work: str
    # The lengths that every figure is for. Null where that phase was not measured.
    prompt: int | None
    depth: int | None
    # The phase that is ranked: `decode`, unless only `prefill` was measured.
    phase: str
    # What is ranked by (`cost`, `energy`, `carbon` or `speed`), and a sentence that says so.
    by: str
    order: str
    # Those that meet the limits, best first.
    options: tuple[TokenOption, ...]
    # The first one's `name`. Null where it lacks the figure that is ranked by.
    winner: str | None
    others: tuple[RejectedOption, ...]
    # The closest of `others`, where there are no `options`.
    nearest: RejectedOption | None
    notes: tuple[str, ...]
    excluded: tuple[ExcludedVersion, ...]

    def length(self, phase: str) -> int | None:
        return self.depth if phase == DECODE else self.prompt
