"""The last lines of a sweep of threads: how many pay."""

from collections import Counter
from collections.abc import Iterator, Sequence

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.ranking import Rank
from flopwatt.output.document import Document, Facts, Heading, Notes
from flopwatt.output.labels import marked, named, target_label, with_caches
from flopwatt.output.standings import gap, margin
from flopwatt.output.units import count
from flopwatt.schema.summary import ThreadAnswer, ThreadStep

# With more answers than this, each target's are counted rather than listed.
_MOST_LISTED = 20


def threads_document(answers: Sequence[ThreadAnswer]) -> Document:
    if not answers:
        return []
    heading = Heading("How many threads pay")
    if len(answers) > _MOST_LISTED:
        tallies = [(name, _tally(own)) for name, own in grouped(answers, _target).items()]
        return [heading, Facts(tallies), Notes(["`--format json` has each case's count."])]
    return [heading, Facts([(_subject(answer), _sentence(answer)) for answer in answers])]


def _target(answer: ThreadAnswer) -> str:
    options = {key: value for key, value in answer.options.items() if key != "cache"}
    return target_label(answer.target, options)


def _subject(answer: ThreadAnswer) -> str:
    return with_caches(f"{named(answer.case, answer.label)} on {_target(answer)}", answer.cache)


def _is_ranked(answer: ThreadAnswer) -> bool:
    return all(step.verdict != Rank.UNRANKED for step in answer.others)


def _sentence(answer: ThreadAnswer) -> str:
    threads = count(answer.threads, "thread")
    if not _is_ranked(answer):
        verdict = f"{threads} may be fastest, but one round cannot tell"
    elif any(step.verdict == Rank.TIED and step.threads > answer.threads for step in answer.others):
        verdict = f"No gain was shown beyond {threads}"
    else:
        verdict = f"Use {threads}"
    return f"{marked(verdict, answer.caveats)}: {'; '.join(map(_step, answer.others))}."


def _step(step: ThreadStep) -> str:
    how = "tied" if step.verdict == Rank.TIED else gap(step.ratio)
    width = "" if step.margin is None else f" ({margin(step.margin)})"
    return f"{step.threads:,} {'is' if step.threads == 1 else 'are'} {how}{width}"


def _tally(answers: Sequence[ThreadAnswer]) -> str:
    def parts() -> Iterator[str]:
        chosen = Counter(answer.threads for answer in answers if _is_ranked(answer))
        for threads, cases in chosen.most_common():
            yield f"no gain beyond {count(threads, 'thread')} in {cases:,}"
        if unranked := len(answers) - chosen.total():
            yield f"{unranked:,} not ranked, with one round"

    # A caveat's details, after its colon, would make each one differ.
    marks = dict.fromkeys(mark.partition(":")[0] for each in answers for mark in each.caveats)
    return marked(f"Of {count(len(answers), 'case')}: {'; '.join(parts())}", list(marks)) + "."
