"""A language model's figures. They are worked out whenever a run is shown, and never saved."""

from msgspec import Struct

from flopwatt.schema.roofline import Roofline


class TokenCase(Struct, frozen=True, kw_only=True):
    # Its id without the phase, the sizes and the precision.
    model: str
    phase: str
    prompt: int | None = None
    depth: int | None = None
    batch: int | None = None
    # How many a call takes in, over the whole batch.
    tokens: int = 1


class TokenFigures(Struct, frozen=True, kw_only=True):
    # The median latency: of prefill, or of decode.
    first_token_s: float | None = None
    per_token_s: float | None = None
    # Sustained: in all, and in decode for each sequence of the batch.
    tokens_per_s: float | None = None
    tokens_per_s_per_user: float | None = None
    # From the sensor nearest to the device.
    joules_per_token: float | None = None
    energy_scope: str | None = None
    # As in `Work` and `Ran`.
    weight_bytes: int | None = None
    cache_bytes: int | None = None
    bits_per_weight: float | None = None
    group_size: int | None = None
    weight_type: str | None = None
    activations: str | None = None
    cache: str | None = None
    random_weights: bool = False
    threads: int | None = None
    # The fraction reached of each of the two roofs in `roofline`. Either may be above 1.
    bandwidth_share: float | None = None
    compute_share: float | None = None
    roofline: Roofline | None = None
