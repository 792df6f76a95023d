"""Turns the pairs that were measured into the comparison that `ab` prints."""

import math
import statistics

from msgspec.structs import replace

from flopwatt.analysis.gate import GROSS_RATIO, by_status, overall, worst_first
from flopwatt.analysis.verdicts import Change, Comparison, Metric, Verdict
from flopwatt.features.ab.matches import Match
from flopwatt.features.ab.paired import FEWEST_PAIRS, detectable
from flopwatt.features.ab.session import AbSession
from flopwatt.forms.pytest.form import TARGET as TESTS
from flopwatt.output.caveats import data_notes
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Result
from flopwatt.series.differences import differences


def comparison_of(session: AbSession, *, alike: bool) -> Comparison:
    """`alike` says that no difference was given. Raises `UserError` if nothing was compared."""
    rows = []
    for match in session.matches:
        if session.timed(match):
            rows.append(_timed_row(session, match, alike))
        elif row := by_status(*session.results(match), session.gate):
            rows.append(_as_test(_cut_short(row, session, match), session, match))
    if not any(map(session.timed, session.matches)) and all(
        row.verdict != Verdict.BROKEN for row in rows
    ):
        results = [result for match in session.matches for result in session.results(match)]
        why = next(
            (f": {r.case} is {r.status} ({r.reason})" for r in results if r and not r.ok), ""
        )
        raise UserError(
            f"No case ran on both sides{why}.",
            "Mend it, or choose cases that both can run; `flopwatt show` reads the saved runs.",
        )
    notes = []
    if alike:
        notes.append("No difference was given, so this measures the machine's own noise.")
    timed = [item for m in session.matches if session.timed(m) for item in m.runnable.values()]
    if exclusive := dict.fromkeys(i.target.name for i in timed if i.target.device.exclusive):
        notes.append(
            f"Only one process at a time can use {', '.join(exclusive)}, so whole processes took "
            "turns there. That cancels less drift, and may need more pairs."
        )
    if session.sides[0].prove is not None:
        notes.append(_proof(session, rows))
    if session.sides[0].plan.targets == (TESTS,):
        # What BASE could not collect was not compared, which a reader of the table must learn.
        notes += session.sides[0].plan.notes
    if left_out := len(session.matches) - len(rows):
        notes.append(
            f"Left out {left_out} of {len(session.matches)} cases: unsupported or skipped."
        )
    if any(row.verdict == Verdict.INCONCLUSIVE and row.new for row in rows):
        notes.append(f"The budget ended in pair {session.pairs}; a larger --budget decides more.")
    return Comparison(
        verdict=overall(rows),
        metric=Metric.LATENCY,
        paired=True,
        base=session.sides[0].label,
        new=session.sides[1].label,
        differences=differences(*session.runs()),
        rows=worst_first(rows),
        notes=tuple(notes),
    )


def _proof(session: AbSession, rows: list[Change]) -> str:
    base, new = session.proved
    if not (base and new) and all(row.verdict != Verdict.BROKEN for row in rows):
        raise UserError(
            "A side imported nothing from the repository, so the ref's code was not compared.",
            "Name a .py file that is in the repository, or that imports its code.",
        )
    return f"Modules proved to come from the side's own tree: {base} in BASE, {new} in NEW."


def _cut_short(row: Change, session: AbSession, match: Match) -> Change:
    """If BASE failed only after some pairs, the case is not new, and those pairs still count."""
    if row.verdict != Verdict.NEW or not match.ratios:
        return row
    ratio = session.judgement(match).ratio
    return replace(
        row,
        verdict=Verdict.INCONCLUSIVE,
        ratio=ratio,
        fails=session.gate.fails(Verdict.INCONCLUSIVE, ratio),
        notes=(*_gross(ratio), *row.notes),
    )


def _as_test(row: Change, session: AbSession, match: Match) -> Change:
    """A test that fails in NEW fails the gate, as it fails pytest. A skipped one is missing."""
    base, new = session.results(match)
    if new is None or new.backend != TESTS.backend:
        return row
    if new.failed:
        return replace(row, verdict=Verdict.BROKEN, fails=True)
    if not new.ok and base is not None and base.ok:
        return replace(row, verdict=Verdict.MISSING, fails=session.gate.fails(Verdict.MISSING))
    return row


def _gross(ratio: float | None) -> list[str]:
    return ["fails because it looks more than twice as slow"] if (ratio or 0) > GROSS_RATIO else []


def _timed_row(session: AbSession, match: Match, alike: bool) -> Change:
    base, new = session.results(match)
    assert base and new and base.latency_s and new.latency_s
    judged = session.judgement(match)
    difference = match.outputs.difference
    notes = [difference] if difference else []
    if not match.outputs.repeatable:
        notes.append("the outputs were not compared, since BASE's own vary between processes")
    # Different work has different outputs, and here each side's have matched their own reference.
    proved = base.relative_error is not None and new.relative_error is not None
    differ = bool(difference) and not (proved and base.fingerprint != new.fingerprint)
    if judged.verdict == Verdict.INCONCLUSIVE:
        notes += _gross(judged.ratio)
    if alike:
        notes.append(_noise(match.ratios, session.cases))
    return Change(
        case=new.case,
        backend=new.backend,
        device=new.device,
        options=new.options,
        verdict=judged.verdict,
        ratio=judged.ratio,
        low=judged.low,
        high=judged.high,
        base=base.latency_s.median,
        new=new.latency_s.median,
        threshold=session.gate.threshold_for(base, new),
        fails=session.gate.fails(judged.verdict, judged.ratio) or (differ and session.gate.strict),
        outputs_differ=differ,
        rounds_needed=judged.pairs_needed,
        notes=(*notes, *_remarks(base, new)),
    )


def _noise(ratios: list[float], cases: int) -> str:
    size = detectable(ratios, cases)
    if size is None:
        return f"the noise is unknown below {FEWEST_PAIRS} pairs"
    spread = statistics.stdev(map(math.log, ratios))
    return (
        f"noise between pairs is {spread:.1%}; "
        f"{len(ratios)} pairs detect a change of about {size:.1%}"
    )


def _remarks(base: Result, new: Result) -> list[str]:
    notes = data_notes(base, new)
    if base.case != new.case:
        notes.append(f"BASE is {base.case}")
    elif base.fingerprint != new.fingerprint:
        notes.append("the fingerprints differ, so the sides do different work")
    if base.target != new.target:
        notes.append(f"BASE ran on {base.target}")
    if base.options != new.options:
        options = ", ".join(f"{key}={value}" for key, value in base.options.items())
        notes.append(f"BASE ran with {options or 'no options'}")
    if new.backend == TESTS.backend:
        # A test's assertions stand for a reference, and pytest-benchmark has a reset of its own.
        notes = [
            note.replace("Timed(..., reset=...)", "benchmark.pedantic(..., setup=...)")
            for note in notes
        ]
    elif base.relative_error is None or new.relative_error is None:
        notes.append("unchecked: the output was not compared with a reference")
    if emulated := [name for name, result in (("BASE", base), ("NEW", new)) if result.emulated]:
        notes.append(f"emulated in {' and '.join(emulated)}")
    return notes
