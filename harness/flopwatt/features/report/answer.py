"""The words that a report opens with: who is fastest, who is most efficient, and how surely."""

from collections.abc import Sequence
from typing import NamedTuple

from flopwatt.analysis.grouping import grouped
from flopwatt.features.report import figures
from flopwatt.features.report.model import ReportRuns, marks, with_conditions
from flopwatt.features.report.rankings import Ranking, rankings
from flopwatt.output.units import JOULES, SECONDS, Unit, abridged, quantity
from flopwatt.series.entries import CaseFamily, ResultEntry, TargetKey

# How many targets to name in one sentence.
_NAMED = 3


class Winner(NamedTuple):
    heading: str
    target: TargetKey
    figure: str
    caveats: str
    # Whether the first target's interval overlaps none of the others'.
    clear: bool
    margin: str
    basis: str


class WorkloadAnswer(NamedTuple):
    family: CaseFamily
    title: str
    verdicts: list[Winner]
    notes: list[str]


def answers(view: ReportRuns) -> list[WorkloadAnswer]:
    timed = (entry for entry in view.latest if entry.result.is_bench)
    families = grouped(timed, lambda entry: entry.family)
    return [_answer(view, family, found) for family, found in families.items()]


def _answer(view: ReportRuns, family: CaseFamily, found: Sequence[ResultEntry]) -> WorkloadAnswer:
    timed = [entry for entry in found if figures.latency(entry.result)]
    total = len({entry.work for entry in timed})
    verdicts = [
        _verdict(view, "Fastest", ranking, SECONDS, total)
        for ranking in rankings(timed, figures.latency)
    ]
    metered = [entry for entry in found if figures.joules(entry.result)]
    scopes = grouped(metered, lambda entry: figures.scope(entry.result))
    verdicts += [
        _verdict(view, f"Most efficient, {scope} energy", ranking, JOULES, total)
        for scope, group in scopes.items()
        for ranking in rankings(group, figures.joules)
    ]
    notes = [] if timed else ["No target has a figure: see what failed."]
    if len(scopes) > 1:
        notes.append("Energy of different scopes covers different parts, and is ranked apart.")
    with_energy = {entry.target for entry in metered}
    if without := [entry for entry in timed if entry.target not in with_energy]:
        reasons = {entry.result.energy.reason if entry.result.energy else None for entry in without}
        why = f": {reason}" if len(reasons) == 1 and (reason := reasons.pop()) else ""
        whose = f" for {_listed(view, [entry.target for entry in without])}" if metered else ""
        notes.append(f"No energy figure{whose}{why.rstrip('.')}.")
    return WorkloadAnswer(family, with_conditions(family.workload, family), verdicts, notes)


def _verdict(
    view: ReportRuns, heading: str, ranking: Ranking, units: Sequence[Unit], total: int
) -> Winner:
    first, *others = ranking.places
    clear = bool(others) and ranking.bounded and not ranking.close
    if not others:
        margin = "The only target to compare."
    elif ranking.close:
        close = _listed(view, [place.target for place in ranking.close])
        margin = f"Too close to call: its interval overlaps that of {close}."
    elif not ranking.bounded:
        margin = "Not established: a target has no interval, as with one round."
    else:
        second, cost = others[0], "time" if units is SECONDS else "energy"
        ratio = second.figure.value / first.figure.value
        caveats = f" ({words})" if (words := marks(second.entries)) else ""
        margin = f"The next, {view.names[second.target]}{caveats}, takes {ratio:.2f}× the {cost}."
    cases = len(first.entries)
    if cases == 1:
        basis = first.entries[0].result.case + (f", 1 of {total} cases." if total > 1 else "")
    else:
        basis = f"Geometric mean of {cases}{f' of {total}' if total > cases else ''} cases"
        basis += f"; best in {ranking.wins}." if others else "."
    if ranking.absent:
        basis += f" Not ranked here, as they lack these cases: {_listed(view, ranking.absent)}."
    figure = f"{quantity(first.figure.value, units)} a call"
    return Winner(heading, first.target, figure, marks(first.entries), clear, margin, basis)


def _listed(view: ReportRuns, targets: Sequence[TargetKey]) -> str:
    return abridged([view.names[target] for target in dict.fromkeys(targets)], _NAMED)
