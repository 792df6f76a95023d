"""The table of one model's versions. They share their units, and one verdict runs across them."""

from collections.abc import Iterator, Mapping, Sequence

from flopwatt.analysis.fidelity import COSINE, KL, TOP1
from flopwatt.analysis.ranking import Rank
from flopwatt.analysis.versions import (
    VersionRanking,
    is_full_precision,
    version_rankings,
    weighed_models,
)
from flopwatt.output import tokens, units
from flopwatt.output.benchmarks import Column, measured_columns, result_groups, verdict_cell
from flopwatt.output.document import Table
from flopwatt.output.fidelity import cosines, reason_line, scale_notes, share
from flopwatt.output.language_models import language_columns, language_legend, weights_tables
from flopwatt.output.legend import Legend
from flopwatt.schema.precision import is_quantised
from flopwatt.schema.result import CONVERSION, Result
from flopwatt.schema.run import Run

# Plain `error`, beside an int8 row, would be read as its accuracy.
OWN_ERROR = "error vs itself"
_FOLDED = (OWN_ERROR, "roof", "throughput", "device", "95%", "accuracy", "energy")
_LANGUAGE_FOLDED = (OWN_ERROR, tokens.CACHE, "device", "95%", KL.title, "roof", tokens.ENERGY)


def version_tables(run: Run, marks: Mapping[str, str]) -> Iterator[Table]:
    """A table for each model where fidelity bears on the choice."""
    models = weighed_models(run)
    rankings = {each.model: each for each in version_rankings(run)} if models else {}
    for model, results in models.items():
        yield _table(results, rankings.get(model), marks, run.settings.rounds)
    yield from weights_tables([result for own in models.values() for result in own])


def _table(
    results: Sequence[Result],
    ranking: VersionRanking | None,
    marks: Mapping[str, str],
    planned: int | None,
) -> Table:
    standings = ranking.standings if ranking else ()
    verdicts = {id(each.result): verdict_cell(each) for each in standings}
    verdicts |= {id(result): "excluded" for result in (ranking.excluded if ranking else ())}
    measured = measured_columns(lambda timed: [verdicts.get(id(r), "") for r in timed])
    language = any(result.phase for result in results)
    columns = language_columns(measured) if language else _columns(measured)
    columns[OWN_ERROR] = columns.pop("error")
    scopes = {r.energy.scope for r in results if r.energy and _joules(r)}

    def notes(result: Result) -> list[str]:
        found = scale_notes(result.fidelity) if result.fidelity else ["fidelity unknown"]
        if len(scopes) > 1 and result.energy and _joules(result):
            found.append(f"{result.energy.scope} energy")
        return found

    winners = [each.result for each in standings if each.verdict == Rank.FASTEST]
    groups = result_groups(results, columns, marks, planned, winners, notes)
    return Table("case", "target", list(columns), groups, _LANGUAGE_FOLDED if language else _FOLDED)


def _columns(measured: dict[str, Column]) -> dict[str, Column]:
    return {
        "via": lambda timed: [result.options.get(CONVERSION, "") for result in timed],
        **{title: measured.pop(title) for title in ("latency", "95%", "verdict")},
        "energy": lambda timed: units.column(list(map(_joules, timed)), units.JOULES),
        COSINE.title: lambda timed: cosines([COSINE.of(r.fidelity) for r in timed]),
        TOP1.title: lambda timed: [share(TOP1.of(r.fidelity)) for r in timed],
        "accuracy": lambda timed: [share(_accuracy(r)) for r in timed],
        **measured,
    }


def _accuracy(result: Result) -> float | None:
    return result.fidelity.accuracy if result.fidelity else None


def _joules(result: Result) -> float | None:
    return result.energy.joules_per_call if result.energy else None


def versions_legend(run: Run) -> Legend:
    timed = [result for own in weighed_models(run).values() for result in own if result.ok]
    if not timed:
        return Legend(remarks=_alone_remarks(run))
    language = language_legend([result for result in timed if result.phase])
    others = _fidelity_legend([result for result in timed if not result.phase])
    reasons = (
        reason_line(result.fidelity, result.fidelity_reason or "it was not measured")
        for result in timed
        if result.fidelity_reason or not result.fidelity
    )
    remarks = [
        "A model's versions are ranked together: a verdict is against the best of them.",
        *language.remarks,
        *others.remarks,
        f"`{OWN_ERROR}` only checks that a runtime computed the version that it was given, and "
        "says nothing of accuracy.",
        *dict.fromkeys(reasons),
    ]
    terms = [*language.terms, *others.terms]
    if run.settings.fidelity_limits:
        terms.append("excluded: it does not pass the limit on fidelity, and so is not ranked.")
    return Legend(terms=terms, remarks=remarks)


def _fidelity_legend(timed: Sequence[Result]) -> Legend:
    if not timed:
        return Legend()
    known = [result.fidelity for result in timed if result.fidelity]
    counts = sorted({each.samples for each in known if each.samples and not each.made_up})
    judged = f", on {' or '.join(f'{n:,}' for n in counts)} samples" if counts else ""
    judged = ", on one sample" if counts == [1] else judged
    terms = ["cosine: how alike the outputs are to the original's. 1 is the same, up to rounding."]
    if any(each.top1 is not None for each in known):
        terms.append("top-1: how often it picks the class that the original picks.")
    if any(each.accuracy is not None for each in known):
        terms.append("accuracy: how often it picks the class that the samples' labels give.")
    if any(map(_joules, timed)):
        terms.append("energy: joules a call, from the sensor nearest to the device.")
    if any(CONVERSION in result.options for result in timed):
        terms.append("via: the conversion that took the model to that precision.")
    against = f"Fidelity (cosine, top-1) is against the full-precision original{judged}."
    return Legend(terms=terms, remarks=[against])


def _alone_remarks(run: Run) -> list[str]:
    """A quantised file's small `error` would be read as its accuracy."""
    if not any(r.ok and is_full_precision(r) and is_quantised(r.precision) for r in run.results):
        return []
    return [
        "A quantised file's error is against that file, and says nothing of accuracy. To see what "
        "it loses, run its full-precision original with `--variant FILE`."
    ]
