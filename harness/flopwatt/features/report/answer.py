"""The cards that a report opens with: for each case, what is fastest and what is most efficient."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from flopwatt.analysis.across import MOST_REPEATS, Ranker, Rival
from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.ranking import Rank
from flopwatt.analysis.ranking import Standing as Verdict
from flopwatt.analysis.series import Series
from flopwatt.features.report import figures
from flopwatt.features.report.runs import NAMED, ReportRuns, marks, median_machine, with_conditions
from flopwatt.features.report.standings import (
    MOST_LIKE_MACHINES,
    Standing,
    by_wiring,
    standings,
    typical,
)
from flopwatt.features.report.versions import ModelWeigher, Weighed
from flopwatt.output.shipping import shipping_facts
from flopwatt.output.standings import times, verdict
from flopwatt.output.units import JOULES, SECONDS, abridged, column
from flopwatt.schema.metric import Metric
from flopwatt.series.current import Current
from flopwatt.series.entries import CaseFamily, TargetKey
from flopwatt.series.revisions import revision_of


class Choice(NamedTuple):
    """The filters that decide who competes. Empty is no choice, and for a branch: all that count.

    The filter for targets is not among them, since a target keeps its verdict when it is chosen.
    """

    machine: str = ""
    branch: str = ""


class Place(NamedTuple):
    target: TargetKey
    figure: str
    rank: Rank
    verdict: str
    caveats: str


class CardRanking(NamedTuple):
    heading: str
    # Best first.
    places: list[Place]
    # The machines, runs and commits that the figures come from.
    basis: str


class Card(NamedTuple):
    family: CaseFamily
    title: str
    rankings: list[CardRanking]
    notes: list[str]
    # Those that have a result, even one with no figure.
    targets: list[TargetKey]
    # The card is for these settings of the filters.
    choices: list[Choice]
    # On a model's card, in place of rankings: what to ship, in the terminal's words.
    facts: Sequence[tuple[str, str]] = ()


def cards(view: ReportRuns) -> list[Card]:
    """A card for every case and choice, so that the page only picks and never judges."""
    weigher, writer = ModelWeigher(view), _CardWriter(view)
    made = [
        _model_card(view, weigher.weigh(model, chosen), choices)
        for model in weigher.models
        for chosen, choices in _by_choices(view, model)
    ]
    # A model's card covers all its versions, as its summary in the terminal does.
    covered = {id(state) for model in weigher.models for state in model}
    # Collectives have their answer in their own section.
    covered |= {id(state) for state in view.current if state.latest.result.is_collective}
    timed = (s for s in view.current if s.latest.result.is_bench and id(s) not in covered)
    for states in grouped(timed, lambda state: state.latest.work[:2]).values():
        for chosen, choices in _by_choices(view, states):
            made += writer.cards(chosen, choices)
    return made


def _model_card(view: ReportRuns, model: Weighed, choices: list[Choice]) -> Card:
    lacking = (state.latest for state in model.states if not state.latest.result.ok)
    notes = [
        f"{status.capitalize()}: "
        f"{abridged([f'{e.result.case} on {view.label(e)}' for e in found], NAMED)}."
        for status, found in grouped(lacking, lambda entry: entry.result.status).items()
    ]
    family = CaseFamily(model.workload, "", "bench", model.answer.cache)
    targets = list(dict.fromkeys(state.latest.target for state in model.states))
    facts = shipping_facts(model.answer)
    return Card(family, model.title, [], [*model.warnings, *notes], targets, choices, facts)


def answers(view: ReportRuns, choice: Choice | None = None) -> list[Card]:
    """The cards of one setting of the filters. By default, of none."""
    return [card for card in cards(view) if (choice or Choice()) in card.choices]


def common_notes(found: Sequence[Card]) -> list[str]:
    """What every card says, and the page can say once."""
    ranked = [card for card in found if card.rankings]
    candidates = ranked[0].notes if len(ranked) > 1 else []
    return [note for note in candidates if all(note in card.notes for card in ranked)]


def _by_choices(
    view: ReportRuns, states: Sequence[Current]
) -> list[tuple[list[Current], list[Choice]]]:
    """Each set of states that the filters can leave, and the choices that leave it."""
    chosen = defaultdict(list)
    for alike in grouped(states, lambda state: (state.latest.series, state.branch)).values():
        crowded = sum(state.latest.result.ok for state in alike) > MOST_LIKE_MACHINES
        for state in alike:
            target, run, _ = state.latest
            machine = median_machine(target.hardware) if crowded else view.machine(run)
            for choice in product(["", machine], [""] * view.counts(run) + [view.branch(run)]):
                chosen[Choice(*choice)].append(state)
    same = grouped(chosen, lambda choice: tuple(map(id, chosen[choice])))
    return [(chosen[choices[0]], choices) for choices in same.values()]


class _CardWriter:
    def __init__(self, view: ReportRuns) -> None:
        self._view = view
        self._titles = {found[0].latest.work: title for title, found in view.states()}
        self._several_commits = len(set(map(revision_of, view.runs))) > 1
        self._rankers = {metric: Ranker(metric) for metric in (Metric.LATENCY, Metric.ENERGY)}

    def cards(self, given: Sequence[Current], choices: list[Choice]) -> Iterator[Card]:
        """For one case's name: a card, or several where the targets did different work under it."""
        view, newest = self._view, _newest(given)
        lacking = [state for state in newest if not state.latest.result.ok]
        works = grouped((s for s in newest if s.latest.result.ok), lambda s: s.latest.work)
        notes = [
            f"{status.capitalize()}: {_whose(view, states)}."
            for status, states in grouped(lacking, lambda s: s.latest.result.status).items()
        ]
        earlier = {s.latest.work for s in given if s.latest.result.ok} - works.keys()
        if earlier:
            titles = abridged(sorted(self._titles[work] for work in earlier), NAMED)
            notes.append(f"Not counted, as later work has the same name: {titles}.")
        branches = {view.branch(state.latest.run) for state in given}
        if len(branches) > 1 and not all(view.on_main(state.latest.run) for state in given):
            used = abridged(sorted({view.branch(state.latest.run) for state in newest}), NAMED)
            notes.append(f"Of several branches, each target's newest counts: here from {used}.")
        for states in works.values() or [[]]:
            entry = (states or lacking)[0].latest
            title = self._titles.get(entry.work) or with_conditions(entry.result.case, entry.family)
            scopes = list(dict.fromkeys(s for e in states for s in figures.scopes(e.latest.result)))
            rankings = [
                ranking._replace(heading=ranking.heading + words)
                for scope in (None, *scopes)
                for words, own in by_wiring(states).items()
                for ranking in self._ranking(own, scope)
            ]
            targets = list(dict.fromkeys(state.latest.target for state in (*states, *lacking)))
            said = [*notes, *_energy_notes(view, states, scopes)]
            yield Card(entry.family, title, rankings, said, targets, choices)

    def _ranking(self, states: Sequence[Current], scope: str | None) -> Iterator[CardRanking]:
        """By the energy of a scope, or with none by time. Like machines count by their median."""
        metric, units = (Metric.ENERGY, JOULES) if scope else (Metric.LATENCY, SECONDS)
        found = standings(states, partial(figures.joules, scope) if scope else figures.latency)
        if not found:
            return
        each = map(typical, grouped(found, lambda standing: standing.entry.target).values())
        by_result = {id(standing.entry.result): standing for standing in each}
        ranked = self._rankers[metric].standings([_rival(s, scope) for s in by_result.values()])
        ordered = [by_result[id(own.result)] for own in ranked]
        texts = column([standing.figure.value for standing in ordered], units)
        places = [
            Place(s.entry.target, text, own.verdict, _words(own, metric), marks(s.entries))
            for s, own, text in zip(ordered, ranked, texts, strict=True)
        ]
        cost = "energy" if scope else "time"
        basis = [*_machines(self._view, ordered[0], cost), *_repeats(ordered)]
        basis += _commits(ordered) if self._several_commits else ()
        if len(ranked) > 1 and any(own.low is None for own in ranked[1:]):
            basis.append("A single round gives no verdict.")
        heading = f"Most efficient, {scope} energy" if scope else "Fastest"
        yield CardRanking(heading, places, " ".join(basis))


def _words(own: Verdict, metric: Metric) -> str:
    if metric == Metric.ENERGY and own.verdict == Rank.FASTEST:
        return "most efficient"
    if metric == Metric.ENERGY and own.verdict == Rank.SLOWER:
        return f"{times(own.ratio)} the energy"
    return verdict(own.verdict, own.ratio, own.margin)


def _rival(standing: Standing, scope: str | None) -> Rival:
    method = None if scope == figures.UNKNOWN_SCOPE else scope
    series = Series(standing.entry.result, *standing.figure, [], method)
    return Rival(series, [(entry.run, entry.result) for entry in standing.entries])


def _newest(states: Sequence[Current]) -> list[Current]:
    """One state for each target and machine, whatever its fingerprint or lack of a branch."""
    groups = grouped(states, lambda state: (state.latest.target, state.machine)).values()
    return [max(group, key=lambda state: state.latest.started) for group in groups]


def _energy_notes(view: ReportRuns, ok: Sequence[Current], scopes: Sequence[str]) -> Iterator[str]:
    if len(scopes) > 1:
        yield "Energy of different scopes covers different parts, and is ranked apart."
    read = [(state, figures.scopes(state.latest.result)) for state in ok]
    for scope in scopes:
        if lacking := [state for state, own in read if own and scope not in own]:
            yield f"No {scope} energy for {_whose(view, lacking)}."
    if without := [state for state, own in read if not own]:
        energies = (state.latest.result.energy for state in without)
        reasons = {energy.reason if energy else None for energy in energies}
        why = f": {reason}" if len(reasons) == 1 and (reason := reasons.pop()) else ""
        whose = f" for {_whose(view, without)}" if scopes else ""
        yield f"No energy figure{whose}{why.rstrip('.')}."


def _machines(view: ReportRuns, first: Standing, cost: str) -> Iterator[str]:
    """Which machine the best figure comes from, and how far behind the worst like it is."""
    if first.peers:
        worst, like = first.peers[-1], len(first.peers)
        which = "the better of 2" if like == 2 else f"the median of {like:,}"
        ratio = worst.figure.value / first.figure.value
        yield (
            f"The first is on {first.machine}, {which} like machines; "
            f"{worst.machine} takes {ratio:.2f}× the {cost}."
        )
    elif len(view.machine_names) > 1:
        yield f"The first is on {first.machine}."


def _repeats(ordered: Sequence[Standing]) -> Iterator[str]:
    first, *others = ({id(e.run) for e in each.entries[-MOST_REPEATS:]} for each in ordered)
    if (repeats := max((len(first & runs) for runs in others), default=0)) > 1:
        yield f"A verdict must hold in each of {repeats} repeats."


def _commits(ordered: Sequence[Standing]) -> Iterator[str]:
    revisions = list(dict.fromkeys(filter(None, (revision_of(s.entry.run) for s in ordered))))
    if len(revisions) == 1:
        yield f"Commit {revisions[0]}."
    elif revisions:
        yield f"Measured at different commits: {abridged(revisions, NAMED)}."


def _whose(view: ReportRuns, states: Sequence[Current]) -> str:
    return abridged(list(dict.fromkeys(view.label(state.latest) for state in states)), NAMED)
