"""A run of `tune` as a document: the trials that matter, the trade-off, and the answer."""

from collections.abc import Iterator, Mapping, Sequence

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.health import machine_health
from flopwatt.features.load.view import verdict
from flopwatt.features.tune.view.answer import Findings, answer_facts, headline
from flopwatt.features.tune.view.ranking import Measured, can_win, costs, misses_p99, unbeaten
from flopwatt.features.tune.view.read_back import read_back_notes
from flopwatt.features.tune.view.snippets import snippet_document
from flopwatt.output import units
from flopwatt.output.benchmarks import footnotes
from flopwatt.output.caveats import caveats
from flopwatt.output.document import Document, Facts, Group, Heading, Notes, Row, Table, Tone
from flopwatt.output.energy import SCOPES
from flopwatt.output.labels import outcome
from flopwatt.output.legend import Legend, legend_lines
from flopwatt.output.results import RunView, footnote_marks, run_document, run_heading
from flopwatt.output.summary import health_notes
from flopwatt.output.terms import caveat_legend
from flopwatt.schema.run import Run
from flopwatt.schema.tune import TUNE

# Without --explain: how many rough trials, unbeaten settings and causes of failure are listed.
_MOST_ROUGH, _MOST_UNBEATEN, _MOST_FAILURES = 5, 5, 4


def columns(found: Findings, shown: Sequence[Measured]) -> dict[str, list[str]]:
    """Each column's title, and its figure for each setting."""
    figures = [each.figures for each in shown]

    def numbers(values: Sequence[float | None]) -> list[str]:
        return ["" if value is None else units.significant(value) for value in values]

    return {
        "threads": [str(each.setting.threads) for each in shown],
        "batch": [str(each.setting.batch) for each in shown],
        "inst": [str(each.setting.instances) for each in shown],
        "latency": units.column([f.latency_s for f in figures], units.SECONDS),
        f"{found.unit}/s": numbers([f.items_per_s for f in figures]),
        "served": list(map(found.served, shown)),
        "energy": units.column([f.joules_per_item for f in figures], units.JOULES),
        "power": units.column([f.watts for f in figures], units.WATTS),
        "cost": numbers([f.cost_per_million for f in figures]),
    }


def remarks(found: Findings, each: Measured) -> list[str]:
    """Its part in the answer, why it could not win, and what the sensor read back."""
    said, load = found.roles(each.setting), each.result.load
    if each.trial.excluded:
        said.append(f"excluded: {each.trial.excluded}")
    elif load and each.result.missed:
        said.append(f"load test: {verdict(load)}")
    elif misses_p99(each, found.tuning):
        said.append("misses the p99")
    if limit := each.trial.power_limit_watts:
        said.append(f"power limit {units.quantity(limit, units.WATTS)}")
    return said


def _document(run: Run, explain: bool) -> Document:
    if run.tuning is None:
        return run_document(run, (), explain)
    found = Findings(run, run.tuning)
    finalists = [each for each in found.tried if each.trial.finalist]
    rough = [each for each in found.tried if not each.trial.finalist]
    listed = [
        e for i, e in enumerate(rough) if explain or i < _MOST_ROUGH or found.roles(e.setting)
    ]
    some = f"the best {len(listed)} of {len(rough):,}" if len(listed) < len(rough) else ""
    trade_off = unbeaten(found.tried, found.tuning)
    front = trade_off if explain else _spread(found, trade_off)
    shown = [*finalists, *listed, *front]
    results = [each.result for each in shown]
    marks = footnote_marks(results)
    trials = {"Finalists": finalists, f"Rough trials{some and ', '}{some}": listed}
    legends = [_legend(found, shown), caveat_legend(results)]
    return [
        *run_heading(run),
        _table(found, trials, marks),
        *_trade_off(found, front, len(trade_off), marks),
        Notes(list(_failures(found, explain)), "warning"),
        Notes([f"{mark} {warning}" for warning, mark in marks.items()], "warning"),
        Notes(read_back_notes(each.trial for each in found.tried), "warning"),
        Notes(legend_lines(legends, explain), "quiet"),
        *health_notes(machine_health(run)),
        Heading(headline(found)),
        Facts(answer_facts(found)),
        *(snippet_document(run, found.best) if found.best else ()),
    ]


def _spread(found: Findings, front: Sequence[Measured]) -> list[Measured]:
    """The best at each thing, the answer, and then others at even steps."""
    if len(front) <= _MOST_UNBEATEN:
        return list(front)
    scores = [costs(each, found.tuning) for each in front]
    ends = [column.index(min(column)) for column in zip(*scores, strict=True)]
    best = [i for i, each in enumerate(front) if each.setting == found.run.best]
    steps = [len(front) * quarter // 4 for quarter in (2, 1, 3)]
    return [front[i] for i in sorted(list(dict.fromkeys([*ends, *best, *steps]))[:_MOST_UNBEATEN])]


def _trade_off(
    found: Findings, front: Sequence[Measured], count: int, marks: Mapping[str, str]
) -> Document:
    if not front or len(found.tried) < 2:
        return []
    metered = any(each.figures.joules_per_item for each in front)
    among = "latency, throughput and energy" if metered else "latency and throughput"
    if count == 1:
        (only,) = front
        rough = "" if only.trial.finalist else ", by a rough trial"
        return [Notes([f"No trade-off: {found.flagged(only.setting)} leads in {among}{rough}."])]
    some = f", {len(front)} of {count:,}" if len(front) < count else ""
    return [_table(found, {f"Trade-off: unbeaten in {among}{some}": front}, marks, mixed=True)]


def _table(
    found: Findings,
    groups: Mapping[str, Sequence[Measured]],
    marks: Mapping[str, str],
    mixed: bool = False,
) -> Table:
    """In a `mixed` table, no heading says which figures are rough."""
    every = [each for group in groups.values() for each in group]
    filled = columns(found, every)
    cells = dict(zip(map(id, every), zip(*filled.values(), strict=True), strict=True))

    def row(each: Measured) -> Row:
        notes = [
            *remarks(found, each),
            *["rough"] * (mixed and not each.trial.finalist),
            *footnotes(each.result, marks),
            *caveats(each.result),
        ]
        return Row(found.label(each.setting), cells[id(each)], notes, _tone(found, each))

    parts = [Group(heading, list(map(row, group))) for heading, group in groups.items() if group]
    return Table("trials", "setting", list(filled) if every else (), parts, foldable=("power",))


def _tone(found: Findings, each: Measured) -> Tone:
    if each.setting == found.run.best:
        return "good"
    return "" if can_win(each, found.tuning) else "quiet"


def _failures(found: Findings, explain: bool) -> Iterator[str]:
    """A line for each cause, or with `explain` for each setting."""
    lost = [(s, r) for s, r in found.results.items() if found.of(s) is None]
    lost.sort(key=lambda pair: not pair[1].failed)
    causes = list(grouped(lost, lambda pair: pair[0] if explain else outcome(pair[1])).values())
    listed = causes if explain else causes[:_MOST_FAILURES]
    for (setting, result), *others in listed:
        more = f", and {units.count(len(others), 'other')}" if others else ""
        excluded = result.tune and result.tune.excluded
        why = f"excluded: {excluded}" if result.ok and excluded else outcome(result)
        yield f"No figures for {found.name(setting)}{more}: {why}"
    if rest := sum(map(len, causes[len(listed) :])):
        yield f"No figures for {units.count(rest, 'more setting')}."


def _legend(found: Findings, shown: Sequence[Measured]) -> Legend:
    if not shown:
        return Legend()
    figures = [each.figures for each in shown]
    terms = [
        "threads: of each instance. inst: processes side by side, each on its own cores.",
        f"latency: the median of one call, which is a whole batch. {found.unit}/s: of all "
        "instances together, at full load.",
        "Finalists were measured again, in fresh processes and in turns. A rough trial is short "
        "and has no interval, so it may be luckier than a finalist.",
        "tied: not shown to be worse than the best. defaults: what you get with no tuning.",
        "unbeaten: no other setting was better in one figure and as good in the rest.",
    ]
    brief = "inst: instances. Rough trials are short, and may be lucky."
    if any(f.served_per_s for f in figures):
        terms.append(
            "served: the most requests a second that meet --p99, from a queue model. The range is "
            "that in which load tests have found the model's rates."
        )
        brief += " served: requests within the p99, as modelled."
    if any(f.cost_per_million for f in figures):
        terms.append("cost: of a million items, in the currency of the costs file.")
    return Legend(brief, terms, _power(shown))


def _power(shown: Sequence[Measured]) -> list[str]:
    """What the energy figures cover, or why there are none."""
    energies = [energy for each in shown if (energy := each.result.energy)]
    if not any(each.figures.joules_per_item for each in shown):
        reason = next((energy.reason for energy in energies if energy.reason), None)
        return [f"No energy figure: {reason.rstrip('.')}."] if reason else []
    scopes = {energy.scope for energy in energies}
    covered = "; or ".join(what for scope, what in SCOPES.items() if scope in scopes)
    return [f"energy: for each item{f'; it covers {covered}' if covered else ''}."]


TUNE_VIEW = RunView(kind=TUNE, document=_document)
