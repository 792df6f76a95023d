"""A run's answer. It is worked out whenever the run is shown, and is never saved."""

from msgspec import Struct

from flopwatt.schema.collectives import PairMatrix, SweepAnswer
from flopwatt.schema.fidelity import Fidelity, FidelityLimits, Shortfall
from flopwatt.schema.health import Health
from flopwatt.schema.payoff import Payoff
from flopwatt.schema.roofline import DeviceRoof
from flopwatt.schema.scaling import Scaling
from flopwatt.schema.tokens import TokenCase, TokenFigures


class Entrant(Struct, frozen=True, kw_only=True):
    """One result in a ranking."""

    case: str
    target: str
    options: dict[str, str] = {}
    # A `Rank`.
    verdict: str
    # Its figure over that of the best, with the 95% interval.
    ratio: float = 1.0
    low: float | None = None
    high: float | None = None
    # How far the farther bound is from the ratio, as a fraction.
    margin: float | None = None
    # Such as `emulated`, `unchecked` or `other-load`.
    caveats: tuple[str, ...] = ()


class CaseAnswer(Struct, frozen=True, kw_only=True):
    """One case's best result, by latency or by energy."""

    case: str
    # `cold` where the caches were. A case has one answer for warm caches and one for cold.
    cache: str | None = None
    label: str | None = None
    # By energy: what the sensors cover. A case has one answer for each scope.
    scope: str | None = None
    # Whether it has rivals, and all are surely worse.
    sure: bool
    best: Entrant
    # The closest first.
    rivals: tuple[Entrant, ...] = ()


class Candidate(Entrant, frozen=True, kw_only=True):
    """A version of a user's model on a target. Its ratio is to the best within the limits."""

    precision: str
    # The name of its file, where the user made it.
    variant: str | None = None
    # In `compare`: the label of its column.
    where: str | None = None
    latency_s: float | None = None
    # Only in a choice by energy.
    joules_per_call: float | None = None
    fidelity: Fidelity | None = None
    fidelity_reason: str | None = None
    # Only for a language model.
    tokens: TokenFigures | None = None
    # As in `Result.kept`.
    kept: str | None = None
    # The limits that it does not pass.
    shortfalls: tuple[Shortfall, ...] = ()


class Choice(Struct, frozen=True, kw_only=True):
    """The best of a model's versions within the limits, by latency or by energy."""

    # By energy: what the sensors cover.
    scope: str | None = None
    # Whether it has rivals, and all are surely worse.
    sure: bool
    best: Candidate
    # The closest first.
    rivals: tuple[Candidate, ...] = ()
    # The best full-precision result, whose ratio is the gain. Null if `best` is one, or none ran.
    full_precision: Candidate | None = None


class ModelAnswer(Struct, frozen=True, kw_only=True):
    """What to ship, for one model and shape."""

    # The id of its full-precision case, and those of its versions in the run.
    original: str
    cases: tuple[str, ...] = ()
    cache: str | None = None
    label: str | None = None
    revision: str | None = None
    # Only for a language model.
    tokens: TokenCase | None = None
    limits: FidelityLimits | None = None
    # Fidelity was judged on made-up inputs, and is only a hint.
    made_up: bool = False
    # Null where nothing passes.
    fastest: Choice | None = None
    # One for each scope.
    most_efficient: tuple[Choice, ...] = ()
    excluded: tuple[Candidate, ...] = ()
    # Those within the limits that nothing beats on both speed and fidelity, the fastest first.
    unbeaten: tuple[Candidate, ...] = ()


class LanguageAnswer(Struct, frozen=True, kw_only=True):
    """Whether one version of a language model is the fastest in all its phases and sizes."""

    model: str
    label: str | None = None
    cache: str | None = None
    # The `original` of each of its `ModelAnswer`s.
    originals: tuple[str, ...]
    phases: tuple[str, ...]
    # It is the best or tied in each of them, and has the figures of the first.
    winner: Candidate | None = None
    # Whether it has rivals in each, and all are surely slower.
    sure: bool = False


class ThreadStep(Struct, frozen=True, kw_only=True):
    """Another count of a sweep. Its ratio is its latency over that of the count that pays."""

    threads: int
    # A `Rank`.
    verdict: str
    ratio: float
    low: float | None = None
    high: float | None = None
    margin: float | None = None


class ThreadAnswer(Struct, frozen=True, kw_only=True):
    """How many threads pay, for one case on one target."""

    case: str
    cache: str | None = None
    label: str | None = None
    target: str
    options: dict[str, str] = {}
    # The fewest that are the fastest, or tied with it.
    threads: int
    # The fewest first.
    others: tuple[ThreadStep, ...]
    # Those of any of its results.
    caveats: tuple[str, ...] = ()


class Summary(Struct, frozen=True, kw_only=True):
    fastest: tuple[CaseAnswer, ...] = ()
    most_efficient: tuple[CaseAnswer, ...] = ()
    models: tuple[ModelAnswer, ...] = ()
    language_models: tuple[LanguageAnswer, ...] = ()
    threads: tuple[ThreadAnswer, ...] = ()
    pays: tuple[Payoff, ...] = ()
    scaling: tuple[Scaling, ...] = ()
    collectives: tuple[SweepAnswer, ...] = ()
    pairs: tuple[PairMatrix, ...] = ()
    # How many cases more rounds could still decide.
    undecided: int = 0
    roofs: tuple[DeviceRoof, ...] = ()
    machine: Health = Health()
