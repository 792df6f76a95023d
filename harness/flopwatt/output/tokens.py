"""A language model's figures in words, shared so that every view says the same."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from flopwatt.output import units
from flopwatt.output.labels import marked
from flopwatt.output.roofline import percent
from flopwatt.schema.precision import is_quantised
from flopwatt.schema.result import DECODE, PREFILL
from flopwatt.schema.roofline import COMPUTE, LAUNCH, MEASURED, Roof
from flopwatt.schema.tokens import TokenCase, TokenFigures

FIRST_TOKEN, PER_TOKEN = "first token", "per token"
IN_ALL, PER_USER, ENERGY = "tokens/s", "per user", "energy/token"
WEIGHTS, CACHE, BITS, GROUP = "weights", "KV cache", "bits", "group"
TYPE = "type"
# By the figure's name. Other tools give some of these names to other figures.
DEFINITIONS = {
    FIRST_TOKEN: "the median time of prefill, from the whole prompt to its last position's logits",
    PER_TOKEN: "the median time of one decode step at that depth, without sampling",
    IN_ALL: "the whole batch's mean rate: prompt tokens in prefill, new ones in decode",
    PER_USER: f"{IN_ALL} divided by the batch",
    ENERGY: "a call's joules, with idle power, divided by its tokens",
    WEIGHTS: "all of them as stored, with the embedding table",
    TYPE: "the GGUF file's name for its mix of types",
    BITS: "stored for each weight that is multiplied, with the scales",
    GROUP: "how many weights share a scale",
}
_ROOF = (
    "roof: the share of the device's memory bandwidth or, if compute-bound, of its compute in the "
    "activations' float type."
)
FIDELITY = (
    "KL is the mean divergence in nats, top-1 how often the likeliest token is the same, and "
    "perplexity the ratio of the two models' own."
)

# Formats figures together, so that they share a unit. Empty where there is none.
TokenColumn = Callable[[Sequence[TokenFigures | None]], list[str]]


def _in_units(field: str, scale: Sequence[units.Unit]) -> TokenColumn:
    return lambda every: units.column([getattr(each, field, None) for each in every], scale)


def _numbers(read: Callable[[TokenFigures], float | None], show: Callable[..., str]) -> TokenColumn:
    return lambda every: [show(value) if each and (value := read(each)) else "" for each in every]


def _per_user(figures: TokenFigures) -> float | None:
    """With one user it would only repeat the rate in all."""
    rate = figures.tokens_per_s_per_user
    return None if rate == figures.tokens_per_s else rate


COLUMNS: dict[str, TokenColumn] = {
    FIRST_TOKEN: _in_units("first_token_s", units.SECONDS),
    PER_TOKEN: _in_units("per_token_s", units.SECONDS),
    IN_ALL: _numbers(attrgetter("tokens_per_s"), units.significant),
    PER_USER: _numbers(_per_user, units.significant),
    ENERGY: _in_units("joules_per_token", units.JOULES),
    CACHE: _in_units("cache_bytes", units.MEMORY),
    WEIGHTS: _in_units("weight_bytes", units.MEMORY),
    TYPE: lambda every: [(each and each.weight_type) or "" for each in every],
    BITS: _numbers(attrgetter("bits_per_weight"), units.significant),
    GROUP: _numbers(attrgetter("group_size"), str),
}


def definitions(every: Sequence[TokenFigures | None]) -> list[str]:
    """Of the figures that any of these has."""
    return [f"{name}: {text}." for name, text in DEFINITIONS.items() if any(COLUMNS[name](every))]


def lowered(figures: TokenFigures, precision: str) -> list[str]:
    """What is not kept in fp32, unless the case's float precision says as much."""
    plain = (None, "fp32") if is_quantised(precision) else (None, "fp32", precision)
    parts = {"activations": figures.activations, CACHE: figures.cache}
    return [f"{own} {part}" for part, own in parts.items() if own not in plain]


def sizes_words(case: TokenCase) -> str:
    sizes = {"prompt": case.prompt, "depth": case.depth, "batch": case.batch}
    return ", ".join(f"{name} {size}" for name, size in sizes.items() if size is not None)


def speed_words(figures: TokenFigures, seconds: float) -> str:
    """Such as `12.5 ms a token, 80.0 tokens/s`."""
    what = "a token" if figures.first_token_s is None else "to the first token"
    words = f"{units.quantity(seconds, units.SECONDS)} {what}"
    if figures.tokens_per_s:
        words += f", {units.significant(figures.tokens_per_s)} {IN_ALL}"
    if each := _per_user(figures):
        words += f" in all and {units.significant(each)} {PER_USER}"
    return words


def roof_words(figures: TokenFigures, phase: str, target: str) -> str:
    """The share of the phase's own roof, and of the other where that is the nearer. Or nothing."""
    if (line := figures.roofline) is None:
        return ""
    device = target.partition(":")[2]
    whose, how = f"{device}'s", ""
    if device == "cpu":
        whose = "this machine's"
        how = f" on {units.count(figures.threads, 'thread')}" if figures.threads else ""

    def share(fraction: float, name: str, roof: Roof, scale: Sequence[units.Unit]) -> str:
        basis = f"{roof.basis}{how if roof.basis == MEASURED else ''}"
        rate = marked(f"{units.quantity(roof.per_s, scale)}, {basis}", roof.disturbances)
        return f"{percent(fraction)} of {whose} {name} ({rate})"

    shares: dict[str, str] = {}
    doubts: list[str] = []
    if (used := figures.bandwidth_share) and (phase == DECODE or line.bound != COMPUTE):
        shares[DECODE] = share(used, "memory bandwidth", line.memory, units.BYTE_RATE)
        doubts += _bandwidth_doubts(used, line.in_cache, line.memory)
    computes = phase == PREFILL or line.bound == COMPUTE
    if (used := figures.compute_share) and line.compute and computes:
        shares[PREFILL] = share(used, f"{line.precision} compute", line.compute, units.FLOP_RATE)
        doubts += _compute_doubts(used, figures.activations, line.compute)
    if not shares:
        return ""
    if line.bound == LAUNCH:
        doubts.append("The device waits for the host for over half of each call.")
    own, *other = sorted(shares, key=lambda key: key != phase)
    nearer = "".join(f", and at {shares[key]}" for key in other)
    return " ".join([f"{phase.capitalize()} is at {shares[own]}{nearer}.", *doubts])


def roof_cell(figures: TokenFigures) -> str:
    line = figures.roofline
    return f"{percent(line.share)} {line.bound}" if line else ""


def roof_lines(every: Sequence[TokenFigures | None]) -> list[str]:
    """The legend of a table that has each result's share of the nearer roof."""
    if not any(each and each.roofline for each in every):
        return []
    doubts: list[str] = []
    for figures in filter(None, every):
        if (line := figures.roofline) is None:
            continue
        if line.bound == COMPUTE and line.compute:
            doubts += _compute_doubts(line.share, figures.activations, line.compute)
        else:
            doubts += _bandwidth_doubts(line.share, line.in_cache, line.memory)
    return [" ".join([_ROOF, *dict.fromkeys(doubts)])]


def _bandwidth_doubts(share: float, in_cache: bool, roof: Roof) -> Iterator[str]:
    if in_cache:
        yield "Where weights partly stay in the processor's cache, less bandwidth is really used."
    elif share > 1 and roof.basis == MEASURED:
        yield "A step only reads, and can be faster than the case that measured the bandwidth."


def _compute_doubts(share: float, activations: str | None, roof: Roof) -> Iterator[str]:
    if activations and is_quantised(activations):
        yield f"Products of {activations} activations have a roof well above the float one."
    elif share > 1 and roof.basis == MEASURED:
        yield "A runtime's products can be faster than the `gemm` that measured the roof."
