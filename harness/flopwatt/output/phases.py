"""A language model's last lines: the best at prefill, the best at decode, and who wins both."""

from collections.abc import Iterator, Sequence
from itertools import permutations

from flopwatt.analysis.ranking import Rank
from flopwatt.analysis.tokens import language_answer, version_of
from flopwatt.output import units
from flopwatt.output.document import Document, Facts, Heading
from flopwatt.output.fidelity import PERPLEXITY, fidelity_words, perplexity
from flopwatt.output.labels import flagged_version, marked, named, with_caches
from flopwatt.output.standings import times
from flopwatt.output.tokens import lowered, sizes_words, speed_words
from flopwatt.schema.result import DECODE, PREFILL
from flopwatt.schema.summary import Candidate, Choice, LanguageAnswer, ModelAnswer


def phases_document(answers: Sequence[ModelAnswer]) -> Document:
    """From the answers of one language model."""
    whole, choices = language_answer(answers), [a.fastest for a in answers if a.fastest]
    # In a sweep, the last line names it once.
    unnamed = whole.winner if len(answers) > len(whole.phases) else None
    facts = [_phase(answer, unnamed) for answer in answers]
    if len(choices) == len(answers) > 1:
        facts.append(("overall", _overall(whole, answers, choices)))
    model = with_caches(named(whole.model, whole.label), whole.cache)
    return [Heading(f"In short: {model}"), Facts(facts)]


def _phase(answer: ModelAnswer, unnamed: Candidate | None) -> tuple[str, str]:
    assert answer.tokens is not None
    phase, sizes = answer.tokens.phase, sizes_words(answer.tokens).capitalize()
    if not (answer.fastest and (figures := answer.fastest.best.tokens)):
        return phase, f"{sizes}: no version {'passes' if answer.excluded else 'is ok'}."
    best = answer.fastest.best
    speed = speed_words(figures, best.latency_s or 0)
    if unnamed and version_of(best) == version_of(unnamed):
        return phase, f"{sizes}: {marked(speed, best.caveats)}."
    tied = sum(rival.verdict == Rank.TIED for rival in answer.fastest.rivals)
    ties = f", tied with {units.count(tied, 'other')}" if tied else ""
    return phase, f"{sizes}: {speed}, by {flagged_version(best)}{ties}."


def _overall(
    whole: LanguageAnswer, answers: Sequence[ModelAnswer], choices: Sequence[Choice]
) -> str:
    every = "both prefill and decode" if set(whole.phases) == {PREFILL, DECODE} else whole.phases[0]
    swept = len(answers) > len(whole.phases)
    every += " at every size" if swept else ""
    verdicts = {rival.verdict for choice in choices for rival in choice.rivals}
    if not (winner := whole.winner):
        if Rank.UNRANKED in verdicts:
            return f"No one version leads in {every}, but one round cannot tell."
        costs = () if swept else _costs(dict(zip(whole.phases, choices, strict=True)))
        return " ".join([f"No one version wins {every}.", *costs])
    if not verdicts:
        verdict = f"is the only one that {'passes' if answers[0].excluded else 'is ok'}"
    elif Rank.UNRANKED in verdicts:
        verdict = f"leads in {every}, but one round cannot tell"
    else:
        verdict = f"is fastest or tied in {every}" if Rank.TIED in verdicts else f"wins {every}"
    return f"{flagged_version(winner)} {verdict}: {', '.join(_quality(winner))}."


def _costs(choices: dict[str, Choice]) -> Iterator[str]:
    """What the winner of each phase loses in the other."""
    for (won, choice), (lost, other) in permutations(choices.items()):
        for rival in other.rivals:
            if version_of(rival) == version_of(choice.best):
                yield f"The best at {won} is {times(rival.ratio)} slower at {lost}."


def _quality(winner: Candidate) -> Iterator[str]:
    yield fidelity_words(winner.fidelity)
    if ratio := perplexity(winner.fidelity):
        yield f"{PERPLEXITY} {ratio}"
    if winner.tokens:
        yield from lowered(winner.tokens, winner.precision)
