"""How far a version of a user's model is from its full-precision original."""

from msgspec import Struct


class Fidelity(Struct, frozen=True, kw_only=True):
    """A result's outputs against the original's, on the same inputs."""

    # Of several outputs, the largest distance and the lowest cosine.
    relative_l2: float | None = None
    cosine: float | None = None
    # The share of rows whose highest class score is the original's. Null without class scores.
    top1: float | None = None
    # For a language model: the mean divergence from the original in nats, and its perplexity over
    # the original's.
    kl: float | None = None
    perplexity_ratio: float | None = None
    # Where the samples have labels: the share that it gets right, and that the original does.
    accuracy: float | None = None
    original_accuracy: float | None = None
    # How many samples were judged, and a digest of their values.
    samples: int | None = None
    samples_digest: str | None = None
    # The inputs were not the user's own, so the figures are only a hint.
    made_up: bool = False


class FidelityLimits(Struct, frozen=True, kw_only=True):
    """What a result must keep to be recommended."""

    min_cosine: float | None = None
    min_top1: float | None = None
    max_kl: float | None = None


class Shortfall(Struct, frozen=True, kw_only=True):
    """A limit that a result does not pass. It is worked out when the run is shown."""

    # A field of `Fidelity`.
    figure: str
    limit: float
    # Null where the figure is unknown, and `reason` says why.
    value: float | None = None
    reason: str | None = None
