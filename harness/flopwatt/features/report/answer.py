"""The words that a report opens with: who is fastest, who is most efficient, and how surely."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from flopwatt.analysis.grouping import grouped
from flopwatt.features.report import figures
from flopwatt.features.report.model import NAMED, ReportRuns, marks, median_machine, with_conditions
from flopwatt.features.report.rankings import RankedTarget, Ranking, rankings
from flopwatt.features.report.standings import MOST_LIKE_MACHINES, standings
from flopwatt.output.units import JOULES, SECONDS, Unit, abridged, count, quantity
from flopwatt.series.current import Current
from flopwatt.series.entries import CaseFamily, TargetKey
from flopwatt.series.revisions import revision_of


class Choice(NamedTuple):
    """The values of the page's filters. Empty is no choice, and for a branch: all that count."""

    # An index into the report's targets.
    target: str = ""
    machine: str = ""
    branch: str = ""


class Winner(NamedTuple):
    heading: str
    target: TargetKey
    figure: str
    caveats: str
    # Whether the first target's interval overlaps none of the others'.
    clear: bool
    margin: str
    # The cases, machines and commits that the figure comes from.
    basis: str


class WorkloadAnswer(NamedTuple):
    family: CaseFamily
    title: str
    verdicts: list[Winner]
    notes: list[str]
    # The card is for these settings of the filters. Of a family's cards, at most one has each.
    choices: list[Choice]


def cards(view: ReportRuns) -> list[WorkloadAnswer]:
    """A card for every setting of the filters, so that the page only picks and never judges."""
    timed = (state for state in view.current if state.latest.result.is_bench)
    made = []
    for family, states in grouped(timed, lambda state: state.latest.family).items():
        chosen = _by_choice(view, states)
        for choices in grouped(chosen, lambda choice: tuple(map(id, chosen[choice]))).values():  # noqa: B023
            made.append(_answer(view, family, chosen[choices[0]], choices))
    return made


def answers(view: ReportRuns, choice: Choice | None = None) -> list[WorkloadAnswer]:
    """The cards of one setting of the filters. By default, of none."""
    return [card for card in cards(view) if (choice or Choice()) in card.choices]


def _by_choice(view: ReportRuns, states: Sequence[Current]) -> dict[Choice, list[Current]]:
    chosen = defaultdict(list)
    for alike in grouped(states, lambda state: (state.latest.series, state.branch)).values():
        crowded = sum(state.latest.result.ok for state in alike) > MOST_LIKE_MACHINES
        for state in alike:
            target, run, _ = state.latest
            machine = median_machine(target.hardware) if crowded else view.machine(run)
            branches = [""] * view.counts(run) + [view.branch(run)]
            for choice in product(["", str(view.index[target])], ["", machine], branches):
                chosen[Choice(*choice)].append(state)
    return chosen


def _answer(
    view: ReportRuns, family: CaseFamily, given: Sequence[Current], choices: list[Choice]
) -> WorkloadAnswer:
    works = {state.latest.work for state in given}
    branches = {view.branch(state.latest.run) for state in given}
    states = _newest(given)
    timed = standings(states, figures.latency)
    total = len({each.entry.work for each in timed})
    verdicts = [_verdict(view, "Fastest", ranking, SECONDS, total) for ranking in rankings(timed)]
    scopes = dict.fromkeys(s for state in states for s in figures.scopes(state.latest.result))
    verdicts += [
        _verdict(view, f"Most efficient, {scope} energy", ranking, JOULES, total)
        for scope in scopes
        for ranking in rankings(standings(states, partial(figures.joules, scope)))
    ]
    notes = [] if timed else ["No target has a figure: see what failed."]
    if timed and (failed := [state for state in states if state.latest.result.failed]):
        notes.append(f"Not counted: {count(len(failed), 'failure')}, on {_whose(view, failed)}.")
    if earlier := works - {state.latest.work for state in states}:
        charted = view.cases(state.latest for state in given)
        titles = [title for title, found in charted if found[0].work in earlier]
        cases = abridged(titles or sorted({case for _, case, _ in earlier}), NAMED)
        notes.append(f"Not counted, as later work has the same name: {cases}.")
    if len(branches) > 1 and not all(view.on_main(state.latest.run) for state in given):
        used = abridged(sorted({view.branch(state.latest.run) for state in states}), NAMED)
        notes.append(f"Of several branches, each target's newest result counts: here from {used}.")
    notes += _energy_notes(view, [s for s in states if s.latest.result.ok], list(scopes))
    title = with_conditions(family.workload, family)
    return WorkloadAnswer(family, title, verdicts, notes, choices)


def _newest(states: Sequence[Current]) -> list[Current]:
    """One state for each case, target and machine, whatever its fingerprint or lack of a branch."""
    groups = grouped(states, lambda s: (s.latest.target, s.latest.result.case, s.machine)).values()
    return [max(group, key=lambda state: state.latest.started) for group in groups]


def _energy_notes(view: ReportRuns, ok: Sequence[Current], scopes: Sequence[str]) -> Iterator[str]:
    if len(scopes) > 1:
        yield "Energy of different scopes covers different parts, and is ranked apart."
    metered = [state for state in ok if figures.scopes(state.latest.result)]
    for scope in scopes:
        if lacking := [s for s in metered if scope not in figures.scopes(s.latest.result)]:
            yield f"No {scope} energy for {_whose(view, lacking)}."
    if without := [state for state in ok if not figures.scopes(state.latest.result)]:
        energies = (state.latest.result.energy for state in without)
        reasons = {energy.reason if energy else None for energy in energies}
        why = f": {reason}" if len(reasons) == 1 and (reason := reasons.pop()) else ""
        whose = f" for {_whose(view, without)}" if metered else ""
        yield f"No energy figure{whose}{why.rstrip('.')}."


def _verdict(
    view: ReportRuns, heading: str, ranking: Ranking, units: Sequence[Unit], total: int
) -> Winner:
    first, *others = ranking.places
    cost = "time" if units is SECONDS else "energy"
    clear = bool(others) and ranking.bounded and not ranking.close
    if not others:
        margin = "The only target to compare."
    elif ranking.close:
        close = abridged([_name(view, place) for place in ranking.close], NAMED)
        margin = f"Too close to call: its interval overlaps that of {close}."
    elif not ranking.bounded:
        margin = "Not established: a target has no interval, as with one round."
    else:
        ratio = others[0].figure.value / first.figure.value
        margin = f"The next, {_name(view, others[0])}, takes {ratio:.2f}× the {cost}."
    cases = len(first.standings)
    if cases == 1:
        basis = first.standings[0].entry.result.case
        basis += f", 1 of {total} cases." if total > 1 else "."
    else:
        basis = f"Geometric mean of {cases}{f' of {total}' if total > cases else ''} cases"
        basis += f"; best in {ranking.wins}." if others else "."
    basis = " ".join([basis, *_machines(view, first, cost), *_commits(ranking)])
    if ranking.absent:
        absent = abridged([view.names[target] for target in ranking.absent], NAMED)
        basis += f" Not ranked here, as they lack these cases: {absent}."
    figure = f"{quantity(first.figure.value, units)} a call"
    return Winner(heading, first.target, figure, _marks(first), clear, margin, basis)


def _machines(view: ReportRuns, place: RankedTarget, cost: str) -> Iterator[str]:
    """Which machine the figure comes from, and how far behind the worst like it is."""
    names = list(dict.fromkeys(each.machine for each in place.standings))
    among = [each for each in place.standings if each.peers]
    if not among:
        if len(view.machine_names) > 1:
            yield f"On {abridged(names, NAMED)}."
        return
    most = max(len(each.peers) for each in among)
    which = "the better of 2" if most == 2 else f"the median of {most:,}"
    where = f"On {names[0]}," if len(names) == 1 else "Each case on"
    ratio, worst = max(
        (e.peers[-1].figure.value / e.figure.value, e.peers[-1].machine) for e in among
    )
    up_to = "up to " if len(place.standings) > 1 else ""
    yield f"{where} {which} like machines; {worst} takes {up_to}{ratio:.2f}× the {cost}."


def _commits(ranking: Ranking) -> Iterator[str]:
    runs = (each.entry.run for place in ranking.places for each in place.standings)
    revisions = list(dict.fromkeys(filter(None, map(revision_of, runs))))
    if len(revisions) == 1:
        yield f"Commit {revisions[0]}."
    elif revisions:
        yield f"Measured at different commits: {abridged(revisions, NAMED)}."


def _name(view: ReportRuns, place: RankedTarget) -> str:
    """A runner-up, with its machine and caveats."""
    one = len({each.machine for each in place.standings}) == 1
    name = view.label(place.standings[0].entry) if one else view.names[place.target]
    return f"{name} ({words})" if (words := _marks(place)) else name


def _marks(place: RankedTarget) -> str:
    return marks(entry for each in place.standings for entry in each.entries)


def _whose(view: ReportRuns, states: Sequence[Current]) -> str:
    return abridged(list(dict.fromkeys(view.label(state.latest) for state in states)), NAMED)
