"""The last lines of a run: what won, the devices' roofs, and the state of the machine."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence

from msgspec.structs import asdict, replace

from flopwatt.analysis.answer import summary_of
from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.ranking import Rank
from flopwatt.output import units
from flopwatt.output.caveats import caveats
from flopwatt.output.collectives.answer import collectives_document
from flopwatt.output.document import Block, Document, Facts, Heading, Notes
from flopwatt.output.labels import marked, named, outcome, target_label, with_caches
from flopwatt.output.payoff import payoff_document
from flopwatt.output.roofline import percent
from flopwatt.output.scaling import scaling_document
from flopwatt.output.shipping import shipping_document
from flopwatt.output.standings import margin, times
from flopwatt.output.threads import threads_document
from flopwatt.schema.health import Health, Unchecked
from flopwatt.schema.result import without_nodes
from flopwatt.schema.roofline import COMPUTE, MEMORY, DeviceRoof
from flopwatt.schema.run import Run
from flopwatt.schema.summary import CaseAnswer, Entrant, Summary

# With more cases than this, wins are counted rather than listed. `standard` has fewer.
_MOST_LISTED = 40
_MOST_NAMED = 5
# Halving an interval takes four times the rounds.
_BUDGET_GROWTH = 4
_LEAST_BUDGET_S = 120
_ROOF_NEEDS = {COMPUTE: "a large `gemm`", MEMORY: "a `copy` larger than the cache"}


def with_summary(run: Run) -> dict[str, object]:
    """The run's fields and its summary, for JSON."""
    return {**asdict(run), "summary": summary_of(run, caveats)}


def summary_document(run: Run) -> Document:
    whole = summary_of(run, caveats)
    models = [m for m in whole.models if m.limits or m.tokens or m.cases != (m.original,)]
    # Their answer covers all their versions, and each precision's own winner would only distract.
    versions = {(case, model.cache) for model in models for case in model.cases}
    # A collective's winners are counted, and its own answer covers all its sizes.
    exchanges = {(result.case, result.cache) for result in run.results if result.is_collective}
    apart = versions | exchanges
    summary = replace(
        whole,
        fastest=tuple(a for a in whole.fastest if (a.case, a.cache) not in apart),
        most_efficient=tuple(a for a in whole.most_efficient if (a.case, a.cache) not in apart),
        models=tuple(models),
    )
    winners = [*_winners(summary), *_collective_winners(whole, exchanges)]
    blocks: list[Block] = [Heading("Summary" if run.complete else "Summary so far")]
    if whole.fastest:
        roofs = _roofs(summary.roofs) if summary.roofs or summary.fastest else ()
        blocks += [Facts(winners), Notes([*_open_questions(summary, run), *roofs])]
    elif run.is_bench:
        blocks.append(Notes(["Nothing to rank: no result is ok."]))
    blocks.append(Notes(list(_roof_failures(run)), "warning"))
    answers = [
        *shipping_document(models),
        *threads_document(summary.threads),
        *collectives_document(summary.collectives, summary.pairs, complete=run.complete),
        *scaling_document(summary.scaling),
    ]
    return [*blocks, *health_notes(summary.machine), *answers, *payoff_document(summary.pays)]


def health_notes(health: Health) -> Document:
    """The machine's findings, each with its remedy, and what was not checked."""
    unchecked = "; ".join(map(_unchecked, health.unchecked))
    rest = [f"Not checked: {unchecked}."] if unchecked else []
    if not health.findings:
        return [Notes([" ".join(["Machine: nothing wrong was found.", *rest])])]
    found = [f"Machine: {each.problem}. {each.remedy}" for each in health.findings]
    return [Notes(found, "warning"), Notes(rest, "quiet")]


def _unchecked(each: Unchecked) -> str:
    where = f" of {units.abridged(each.devices, _MOST_NAMED)}" if each.devices else ""
    return f"{each.name}{where} ({each.reason})"


def _name(entrant: Entrant) -> str:
    return target_label(entrant.target, entrant.options)


def _flagged(entrant: Entrant) -> str:
    return marked(_name(entrant), entrant.caveats)


def _contested(answers: Sequence[CaseAnswer]) -> list[CaseAnswer]:
    return [answer for answer in answers if answer.rivals]


def _tied(answer: CaseAnswer) -> list[Entrant]:
    return [rival for rival in answer.rivals if rival.verdict == Rank.TIED]


def _unlike(summary: Summary) -> set[tuple[str, str | None]]:
    """The cases that have several rankings, since their results' ranks are wired differently."""
    counts = Counter((answer.case, answer.cache) for answer in summary.fastest)
    return {case for case, rankings in counts.items() if rankings > 1}


def _winners(summary: Summary) -> Iterator[tuple[str, str]]:
    efficient = _contested(summary.most_efficient)
    if not _contested(summary.fastest):
        return
    if len(summary.fastest) > _MOST_LISTED:
        yield "fastest", _wins(summary.fastest)
        for scope, answers in grouped(efficient, lambda answer: answer.scope).items():
            yield f"most efficient ({scope})", _wins(answers)
        return
    by_case = grouped(efficient, lambda answer: (answer.case, answer.cache))
    unlike = _unlike(summary)
    for answer in summary.fastest:
        key, own = (answer.case, answer.cache), list(map(_name, (answer.best, *answer.rivals)))
        sentences = [_verdict(answer, "fastest", "slower")]
        if key in unlike and not answer.rivals:
            sentences = [f"{_flagged(answer.best)} has no rival with its kind of link."]
        for each in (each for each in by_case.get(key, ()) if _name(each.best) in own):
            read, timed = len(each.rivals) + 1, len(answer.rivals) + 1
            among = f", {read} of {timed} targets" if read < timed else ""
            title = f"most efficient ({each.scope} power{among})"
            sentences.append(_verdict(each, title, "the energy"))
        yield with_caches(named(answer.case, answer.label), answer.cache), " ".join(sentences)


def _collective_winners(
    summary: Summary, cases: Container[tuple[str, str | None]]
) -> Iterator[tuple[str, str]]:
    rankings = {"fastest": summary.fastest, "most efficient": summary.most_efficient}
    for title, answers in rankings.items():
        contested = (each for each in _contested(answers) if (each.case, each.cache) in cases)
        for scope, own in grouped(contested, lambda answer: answer.scope).items():
            yield f"{title} at collectives{f' ({scope})' if scope else ''}", _wins(own, _backend)


def _backend(entrant: Entrant) -> str:
    """Rivals at a collective have the same devices and nodes."""
    return target_label(entrant.target.partition(":")[0], without_nodes(entrant.options))


def _verdict(answer: CaseAnswer, title: str, worse: str) -> str:
    best = _flagged(answer.best)
    if not answer.rivals:
        return f"Only {best} ran it."
    if tied := _tied(answer):
        names = units.abridged([best, *map(_flagged, tied)], _MOST_NAMED)
        widths = sorted(each.margin or 0 for each in tied)
        span = " to ".join(dict.fromkeys(map(margin, (widths[0], widths[-1]))))
        slower = (rival for rival in answer.rivals if rival.verdict == Rank.SLOWER)
        beaten = [f"{_flagged(rival)} {times(rival.ratio)}" for rival in slower]
        rest = "Slower" if worse == "slower" else "More energy"
        behind = f" {rest}: {units.abridged(beaten, _MOST_NAMED)}." if beaten else ""
        return f"Tied for {title}: {names} ({span}).{behind}"
    # The rival that leaves the answer open, if one does.
    closest = min(answer.rivals, key=lambda rival: rival.verdict == Rank.SLOWER)
    verb = "is" if worse == "slower" else "takes"
    behind = f"{_flagged(closest)} {verb} {times(closest.ratio)} {worse}"
    if answer.sure:
        return f"{best} is {title}; {behind} ({margin(closest.margin or 0)})."
    return f"{best} may be {title}, but one round cannot tell; {behind}."


def _wins(answers: Sequence[CaseAnswer], name_of: Callable[[Entrant], str] = _name) -> str:
    sure = grouped((answer for answer in answers if answer.sure), lambda each: name_of(each.best))
    wins = []
    for name, won in sorted(sure.items(), key=lambda entry: -len(entry[1])):
        leads = [answer.rivals[0].ratio for answer in won]
        span = " to ".join(dict.fromkeys((times(min(leads)), times(max(leads)))))
        # A caveat's details, after its colon, would make each one differ.
        marks = Counter(mark.partition(":")[0] for each in won for mark in each.best.caveats)
        flags = "".join(f"; {number:,} {mark}" for mark, number in marks.items())
        wins.append(f"{name} in {len(won):,} (by {span}{flags})")
    others = Counter(
        "tied" if _tied(answer) else "not ranked" if answer.rivals else "with no rival"
        for answer in answers
        if not answer.sure
    )
    parts = [units.abridged(wins, 2 * _MOST_NAMED), *(f"{n:,} {k}" for k, n in others.items())]
    return f"Of {units.count(len(answers), 'case')}: {'; '.join(filter(None, parts))}."


def _open_questions(summary: Summary, run: Run) -> Iterator[str]:
    if failed := sum(result.failed for result in run.results):
        yield f"{units.count(failed, 'result')} failed, and took no part."
    contested, efficient = _contested(summary.fastest), _contested(summary.most_efficient)
    choices = [choice for model in summary.models for choice in model.most_efficient]
    answered = summary.models or summary.pays or summary.collectives or summary.scaling
    if not (contested or answered or run.settings.relative_to):
        how = " with the same kind of link" if _unlike(summary) else ""
        yield f"Nothing to rank: no case ran on two targets{how}."
    if not run.complete:
        yield "The verdicts may change once the run is finished."
    elif summary.undecided:
        budget_s = max(_LEAST_BUDGET_S, _BUDGET_GROWTH * (run.settings.budget_s or 0))
        cases = units.count(summary.undecided, "undecided case")
        yield f"To settle {cases}, run again with `--budget {budget_s:.0f}`."
    elif any(not a.sure for a in efficient) or any(c.rivals and not c.sure for c in choices):
        yield "To settle the most efficient, run again with more `--rounds`."
    chosen = any(model.fastest for model in summary.models)
    if (contested or chosen) and not (summary.most_efficient or choices):
        yield "Most efficient: unknown, since no power was read."
    elif contested and not efficient:
        yield "Most efficient: unknown, since no two targets have sensors of the same scope."
    if contested and len(summary.fastest) > _MOST_LISTED:
        yield "`--format json` has each case's answer."


def _roofs(roofs: Sequence[DeviceRoof]) -> Iterator[str]:
    if not roofs:
        yield f"No roof was measured: that needs {' or '.join(_ROOF_NEEDS.values())}."
    devices = grouped(roofs, lambda roof: (roof.device, roof.device_name, roof.threads))
    for (device, name, threads), found in devices.items():
        line = f"Roofs of {device}{f' ({name})' if name and device != 'cpu' else ''}"
        line += f" on {units.count(threads, 'thread')}: " if threads else ": "
        line += ", ".join(map(_roof, found))
        for kind in _ROOF_NEEDS.keys() - {roof.kind for roof in found}:
            line += f"; {kind} needs {_ROOF_NEEDS[kind]}"
        yield f"{line}."


def _roof_failures(run: Run) -> Iterator[str]:
    for result in run.roof_results:
        if not result.ok:
            target = target_label(result.target, result.options)
            yield f"No roof from {result.case} on {target}: {outcome(result).rstrip('.')}."


def _roof(roof: DeviceRoof) -> str:
    scale = (
        units.for_precision(units.FLOP_RATE, roof.precision) if roof.precision else units.BYTE_RATE
    )
    text = f"{roof.precision or MEMORY} {units.quantity(roof.per_s, scale)}"
    text = marked(text, roof.disturbances)
    if roof.rated is None or roof.share is None:
        return text
    return f"{text} ({percent(roof.share)} of the rated {units.quantity(roof.rated.per_s, scale)})"
