"""Which runtime and precision to ship: the answer for each of a user's models."""

from collections.abc import Iterator, Sequence

from flopwatt.analysis.fidelity import FIGURES
from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.ranking import Rank
from flopwatt.analysis.tokens import by_language_model
from flopwatt.output import units
from flopwatt.output.document import Block, Document, Facts, Heading, Notes
from flopwatt.output.fidelity import (
    fidelity_words,
    hint_for,
    limit_words,
    model_name,
    shortfall_words,
)
from flopwatt.output.labels import flagged_version, named, version_name, with_caches
from flopwatt.output.phases import phases_document
from flopwatt.output.standings import margin, times
from flopwatt.output.tokens import roof_words, speed_words
from flopwatt.schema.result import CONVERSION
from flopwatt.schema.summary import Candidate, Choice, ModelAnswer

_MOST_NAMED = 5


def shipping_document(answers: Sequence[ModelAnswer]) -> Document:
    hints = dict.fromkeys(hint_for(bool(each.tokens)) for each in answers if each.made_up)
    blocks: list[Block] = [Notes(list(hints), "warning")] if hints else []
    for answer in answers:
        model = with_caches(named(model_name(answer.original), answer.label), answer.cache)
        blocks += [Heading(f"What to ship: {model}"), Facts(shipping_facts(answer))]
    for own in by_language_model(answers):
        blocks += phases_document(own)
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
    facts.append(("fastest", _choice(answer.fastest, answer)))
    best, timed = answer.fastest.best, len(answer.fastest.rivals) + 1
    if answer.tokens and best.tokens:
        roof = roof_words(best.tokens, answer.tokens.phase, best.target)
        facts += [("roof", roof)] if roof else []
    facts += [("most efficient", _choice(c, answer, timed)) for c in answer.most_efficient]
    return facts if answer.limits else [*facts, *_trade_offs(answer.unbeaten)]


def _few_samples(answer: ModelAnswer) -> str:
    """Where the limit on top-1 allows less than one miss, passing it shows little."""
    bound = answer.limits.min_top1 if answer.limits else None
    fidelity = answer.fastest.best.fidelity if answer.fastest else None
    noun = "position" if answer.tokens else "sample"
    if bound and fidelity and fidelity.samples and round(fidelity.samples * (1 - bound), 9) < 1:
        return f", judged on only {units.count(fidelity.samples, noun)}"
    return ""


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


def _choice(choice: Choice, answer: ModelAnswer, timed: int = 0) -> str:
    best, case = choice.best, answer.tokens
    figure = _speed(best)
    if best.joules_per_call is not None:
        read = len(choice.rivals) + 1
        among = f", read for {read} of {timed}" if read < timed else ""
        joules = units.quantity(best.joules_per_call / (case.tokens if case else 1), units.JOULES)
        figure = f"{joules} a {'token' if case else 'call'} ({choice.scope} power{among})"
    fidelity = fidelity_words(best.fidelity, best.fidelity_reason)
    first = f"{flagged_version(best)}: {figure}, {fidelity}."
    return " ".join([first, *_gain(choice), _certainty(choice), *_kept(best, answer.original)])


def _kept(best: Candidate, original: str) -> Iterator[str]:
    if not best.kept:
        return
    # Its runtime has a switch for that precision, so no other file was made.
    if best.case != original and not best.variant and CONVERSION not in best.options:
        yield f"The runtime must be set to {best.precision}."
    yield f"Kept as {best.kept}"


def _latency(candidate: Candidate) -> str:
    return units.quantity(candidate.latency_s or 0, units.SECONDS)


def _speed(candidate: Candidate) -> str:
    if candidate.tokens:
        return speed_words(candidate.tokens, candidate.latency_s or 0)
    return _latency(candidate)


def _gain(choice: Choice) -> Iterator[str]:
    if not (full := choice.full_precision):
        return
    other = f"the best at full precision, {flagged_version(full)}"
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
        names = [f"{flagged_version(each)} ({margin(each.margin or 0)})" for each in tied]
        return f"Not sure: tied with {units.abridged(names, _MOST_NAMED)}."
    if not choice.sure:
        return "Not sure: one round cannot tell."
    closest = choice.rivals[0]
    if closest == choice.full_precision:
        return "The lead is sure."
    verb, worse = ("takes", "the energy") if choice.scope else ("is", "slower")
    behind = f"{verb} {times(closest.ratio)} {worse} ({margin(closest.margin or 0)})"
    return f"The lead is sure: {flagged_version(closest)} {behind}."


def _trade_offs(unbeaten: Sequence[Candidate]) -> Iterator[tuple[str, str]]:
    if len(unbeaten) < 2:
        yield (
            "unbeaten",
            f"Only {version_name(unbeaten[0])}: none is known to be closer to the original.",
        )
        return
    for each in unbeaten:
        fidelity = fidelity_words(each.fidelity, each.fidelity_reason)
        yield "unbeaten", f"{flagged_version(each)}: {_latency(each)}, {fidelity}."
    usable = (f for f in FIGURES if f.limit and any(f.of(c.fidelity) is not None for c in unbeaten))
    flags = " or ".join(figure.flag for figure in usable)
    remedy = f" For one answer, give {flags}." if flags else ""
    yield "to choose", f"Nothing beats those on both speed and fidelity.{remedy}"
