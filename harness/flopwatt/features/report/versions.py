"""Each model's answer, and its charts of speed against fidelity."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from flopwatt.analysis.fidelity import COSINE, KL, TOP1, Figure, limited
from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.ranking import Rank
from flopwatt.features.report import figures
from flopwatt.features.report.comparisons import provenance, scaled
from flopwatt.features.report.content import Chart, ChartSeries, Content, Guide, Origin, ReportTable
from flopwatt.features.report.runs import ReportRuns, marks
from flopwatt.features.report.standings import Standing, standings, typical
from flopwatt.features.report.tables import row
from flopwatt.output.caveats import caveats
from flopwatt.output.escape import plain
from flopwatt.output.fidelity import cosines, divergence, fidelity_words, hint_for, model_name
from flopwatt.output.labels import named, version_name, with_caches
from flopwatt.output.standings import verdict
from flopwatt.output.units import SECONDS, common_unit
from flopwatt.schema.result import DECODE, PREFILL
from flopwatt.schema.summary import Candidate, ModelAnswer
from flopwatt.series.current import Current
from flopwatt.series.fidelity import samples_notes
from flopwatt.series.versions import Contender, VersionJudge, model_labels, newest_files, weighed

_TIMES = {PREFILL: "time to the first token", DECODE: "time per token"}


class Weighed(NamedTuple):
    title: str
    answer: ModelAnswer
    # Each result that was judged, with its figure.
    judged: list[tuple[Candidate, Standing]]
    # Every version's state, even one that failed.
    states: list[Current]
    warnings: list[str]

    @property
    def workload(self) -> str:
        return self.answer.original.rpartition("(")[0]


class ModelWeigher:
    def __init__(self, view: ReportRuns) -> None:
        self._view, self._judge = view, VersionJudge(view.limits, caveats)
        self.models = weighed(view.current, view.limits)
        self._labels = dict(zip(map(id, self.models), model_labels(self.models), strict=True))

    def weigh(self, model: list[Current], chosen: Sequence[Current]) -> Weighed:
        """Among the `chosen` states of one of `models`. Like machines count by their median."""
        view, states = self._view, newest_files(chosen)
        by_entry = {id(state.latest): state for state in states}
        alike = grouped(standings(states, figures.latency), lambda each: each.entry.series)
        middle = {id(by_entry[id(s.entry)]): s for s in map(typical, alike.values())}
        taking_part = [s for s in states if id(s) in middle or not s.latest.result.ok]
        versions = [Contender(s, view.label(s.latest, unconverted=True)) for s in taking_part]
        answer = self._judge.answer(versions)
        places = {
            (where, state.latest.result.case, state.latest.result.conversion): middle.get(id(state))
            for state, where in versions
        }
        ranked = (answer.fastest.best, *answer.fastest.rivals) if answer.fastest else ()
        judged = [
            (each, place)
            for each in (*ranked, *answer.excluded)
            if (place := places[each.where or "", each.case, each.options.get("conversion")])
        ]
        name = named(model_name(answer.original), self._labels[id(model)])
        warnings = [hint_for(bool(answer.tokens))] * answer.made_up
        warnings += samples_notes(s.latest for s in taking_part)
        return Weighed(with_caches(name, answer.cache), answer, judged, states, warnings)


def fidelity(view: ReportRuns) -> Content:
    weigher = ModelWeigher(view)
    counted = ((own, [s for s in own if view.counts(s.latest.run)]) for own in weigher.models)
    found = [weigher.weigh(own, chosen) for own, chosen in counted if chosen]
    unknown = [
        row(view, place.entry, fidelity_words(None, each.fidelity_reason))
        for model in found
        for each, place in model.judged
        if not each.fidelity
    ]
    return Content(
        [
            chart
            for model in found
            for each in _drawn(model.answer)
            for chart in _chart(view, model, each)
        ],
        [ReportTable(unknown, ("Case", "Target", "Why"), "Results that cannot be drawn")],
    )


def _drawn(answer: ModelAnswer) -> tuple[Figure, ...]:
    if not answer.tokens:
        return COSINE, TOP1
    return (KL, TOP1) if answer.limits and answer.limits.min_top1 else (KL,)


def _chart(view: ReportRuns, model: Weighed, figure: Figure) -> Iterator[Chart]:
    points = [pair for pair in model.judged if figure.of(pair[0].fidelity) is not None]
    if not points:
        return
    # As the terminal has them: never rounded for the better, and perfect only if lossless.
    exact = [figure.of(each.fidelity) or 0.0 for each, _ in points]
    lossy = (divergence(value) if KL.loss(value) else "0" for value in exact)
    values = map(float, lossy if figure is KL else cosines(exact))
    phase = model.answer.tokens.phase if model.answer.tokens else ""
    unit = common_unit((place.figure.value for _, place in points), SECONDS)
    best = model.answer.fastest.best if model.answer.fastest else None
    series = [
        ChartSeries(
            **_origin(view, each, place),
            x=[scaled(place.figure.value, unit) or 0.0],
            y=[value],
            text=plain(each.variant or each.precision),
            caveats=marks(place.entries),
            hints=[f"{plain(_standing(each, model.answer))}; {provenance(place)}"],
            marked=[each is best],
            excluded=bool(each.shortfalls),
            like=view.index.get(place.entry.target.unconverted),
        )
        for (each, place), value in zip(points, values, strict=True)
    ]
    doubts = ["on made-up inputs: only a hint"] * model.answer.made_up
    doubts += ["on different samples"] * bool(samples_notes(place.entry for _, place in points))
    yield Chart(
        kind="fidelity",
        title=plain(", ".join([model.title, figure.title, *doubts])),
        workload=model.workload,
        precision="",
        series=series,
        unit=figure.title,
        x_title=f"{_TIMES.get(phase, 'latency')}, {unit.name}",
        perfect=figure.perfect,
        x_scale="log",
        guides=[
            Guide(x=(0, 1), y=(bound, bound), text=f"{figure.flag} {bound:.12g}")
            for each, bound in limited(model.answer.limits)
            if each is figure
        ],
    )


def _origin(view: ReportRuns, each: Candidate, place: Standing) -> Origin:
    origin = view.origin(place)
    origin["name"] = plain(version_name(each))
    return origin


def _standing(each: Candidate, answer: ModelAnswer) -> str:
    words = [
        "excluded" if each.shortfalls else verdict(Rank(each.verdict), each.ratio, each.margin),
        "unbeaten" if each in answer.unbeaten and not answer.limits else "",
        fidelity_words(each.fidelity),
    ]
    return "; ".join(filter(None, words))
