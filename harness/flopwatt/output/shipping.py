"""Which runtime and precision to ship: the answer for each of a user's models."""

from collections.abc import Iterator, Sequence

from flopwatt.analysis.fidelity import FIGURES
from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.ranking import Rank
from flopwatt.output import units
from flopwatt.output.document import Block, Document, Facts, Heading, Notes
from flopwatt.output.fidelity import (
    HINT,
    fidelity_words,
    limit_words,
    model_name,
    shortfall_words,
)
from flopwatt.output.labels import marked, named, target_label, with_caches
from flopwatt.output.standings import margin, times
from flopwatt.schema.result import CONVERSION
from flopwatt.schema.summary import Candidate, Choice, ModelAnswer

_MOST_NAMED = 5


def version_name(candidate: Candidate) -> str:
    """Such as `int8 (dynamic) on onnxruntime:cpu`."""
    options = dict(candidate.options)
    conversion = options.pop(CONVERSION, None)
    options.pop("cache", None)
    details = [candidate.precision if candidate.variant else None, conversion]
    how = f" ({', '.join(filter(None, details))})" if any(details) else ""
    target = candidate.where or target_label(candidate.target, options)
    return f"{candidate.variant or candidate.precision}{how} on {target}"


def shipping_document(answers: Sequence[ModelAnswer]) -> Document:
    blocks: list[Block] = []
    if any(answer.made_up for answer in answers):
        blocks.append(Notes([HINT], "warning"))
    for answer in answers:
        model = with_caches(named(model_name(answer.original), answer.label), answer.cache)
        blocks += [Heading(f"What to ship: {model}"), Facts(shipping_facts(answer))]
    return blocks


def shipping_facts(answer: ModelAnswer) -> list[tuple[str, str]]:
    if not (answer.fastest or answer.excluded):
        return [("nothing", "No version has a result that is ok.")]
    facts = []
    if answer.limits:
        hint = ", judged on made-up inputs" if answer.made_up else _few_samples(answer)
        none_out = "" if answer.excluded else ". It excludes nothing"
        facts.append(("limit", f"{limit_words(answer.limits)}{hint}{none_out}."))
        facts += [("excluded", text) for text in _exclusions(answer.excluded)]
    if not answer.fastest:
        return [*facts, ("nothing", _nothing_passes(answer))]
    facts.append(("fastest", _choice(answer.fastest, answer.original)))
    timed = len(answer.fastest.rivals) + 1
    facts += [("most efficient", _choice(c, answer.original, timed)) for c in answer.most_efficient]
    return facts if answer.limits else [*facts, *_trade_offs(answer.unbeaten)]


def _few_samples(answer: ModelAnswer) -> str:
    """Where the limit on top-1 allows less than one miss, passing it shows little."""
    bound = answer.limits.min_top1 if answer.limits else None
    fidelity = answer.fastest.best.fidelity if answer.fastest else None
    if bound and fidelity and fidelity.samples and round(fidelity.samples * (1 - bound), 9) < 1:
        return f", judged on only {units.count(fidelity.samples, 'sample')}"
    return ""


def _flagged(candidate: Candidate) -> str:
    return marked(version_name(candidate), candidate.caveats)


def _exclusions(excluded: Sequence[Candidate]) -> Iterator[str]:
    for why, alike in grouped(excluded, lambda each: shortfall_words(each.shortfalls)).items():
        yield f"{units.abridged(list(map(version_name, alike)), _MOST_NAMED)}: {why}."


def _nothing_passes(answer: ModelAnswer) -> str:
    missed = (each for candidate in answer.excluded for each in candidate.shortfalls)
    if all(each.value is None for each in missed):
        return "No version can be shown to pass. Limit a figure that is known, or none."
    if answer.original in answer.cases:
        return "No version passes. Lower the limit."
    return "No version passes. Lower the limit, or add a higher --precision."


def _choice(choice: Choice, original: str, timed: int = 0) -> str:
    best = choice.best
    figure = _latency(best)
    if best.joules_per_call is not None:
        read = len(choice.rivals) + 1
        among = f", read for {read} of {timed}" if read < timed else ""
        joules = units.quantity(best.joules_per_call, units.JOULES)
        figure = f"{joules} a call ({choice.scope} power{among})"
    fidelity = fidelity_words(best.fidelity, best.fidelity_reason)
    first = f"{_flagged(best)}: {figure}, {fidelity}."
    return " ".join([first, *_gain(choice), _certainty(choice), *_kept(best, original)])


def _kept(best: Candidate, original: str) -> Iterator[str]:
    if not best.kept:
        return
    # Its runtime has a switch for that precision, so no other file was made.
    if best.case != original and not best.variant and CONVERSION not in best.options:
        yield f"The runtime must be set to {best.precision}."
    yield f"Kept as {best.kept}"


def _latency(candidate: Candidate) -> str:
    return units.quantity(candidate.latency_s or 0, units.SECONDS)


def _gain(choice: Choice) -> Iterator[str]:
    if not (full := choice.full_precision):
        return
    other = f"the best at full precision, {_flagged(full)}"
    within = "" if full.margin is None else f" ({margin(full.margin)})"
    if full.verdict == Rank.TIED:
        yield f"No sure gain over {other}{within}."
    else:
        better, worse = ("less energy", "more energy") if choice.scope else ("faster", "slower")
        ratio, word = (full.ratio, better) if full.ratio >= 1 else (1 / full.ratio, worse)
        yield f"{times(ratio)} {word}{within} than {other}."


def _certainty(choice: Choice) -> str:
    if not choice.rivals:
        return "It has no rival."
    if tied := [rival for rival in choice.rivals if rival.verdict == Rank.TIED]:
        names = [f"{_flagged(each)} ({margin(each.margin or 0)})" for each in tied]
        return f"Not sure: tied with {units.abridged(names, _MOST_NAMED)}."
    if not choice.sure:
        return "Not sure: one round cannot tell."
    closest = choice.rivals[0]
    if closest == choice.full_precision:
        return "The lead is sure."
    verb, worse = ("takes", "the energy") if choice.scope else ("is", "slower")
    behind = f"{verb} {times(closest.ratio)} {worse} ({margin(closest.margin or 0)})"
    return f"The lead is sure: {_flagged(closest)} {behind}."


def _trade_offs(unbeaten: Sequence[Candidate]) -> Iterator[tuple[str, str]]:
    if len(unbeaten) < 2:
        yield (
            "unbeaten",
            f"Only {version_name(unbeaten[0])}: none is known to be closer to the original.",
        )
        return
    for each in unbeaten:
        fidelity = fidelity_words(each.fidelity, each.fidelity_reason)
        yield "unbeaten", f"{_flagged(each)}: {_latency(each)}, {fidelity}."
    usable = (f for f in FIGURES if f.limit and any(f.of(c.fidelity) is not None for c in unbeaten))
    flags = " or ".join(figure.flag for figure in usable)
    remedy = f" For one answer, give {flags}." if flags else ""
    yield "to choose", f"Nothing beats those on both speed and fidelity.{remedy}"
