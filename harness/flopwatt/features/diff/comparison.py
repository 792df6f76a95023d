"""Compares saved runs, with intervals that hold for the whole suite at once."""

import math
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from flopwatt.analysis.gate import Gate, by_status, new_row, overall, status_of, worst_first
from flopwatt.analysis.verdicts import Change, Comparison, Verdict
from flopwatt.features.diff.changes import PendingRow, by_rounds, decided
from flopwatt.features.diff.disturbances import explanations
from flopwatt.features.diff.matching import Match, across_targets, by_identity, changed_ranks
from flopwatt.features.diff.ratios import estimates
from flopwatt.features.diff.round_values import round_values
from flopwatt.features.soak.comparing import gate_notes, length_notes, metric_for
from flopwatt.output.units import count
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run
from flopwatt.series.baselines import Baseline
from flopwatt.series.comparable import check_comparable, without_trials
from flopwatt.series.differences import differences, link_differences
from flopwatt.series.pytest_runs import missing_from


def diff(baseline: Baseline, new: Run, gate: Gate) -> Comparison:
    """Each result of NEW against its baselines, whose spread shows the drift between runs.

    Raises `UserError` where nothing can be compared, so that an empty comparison never passes.
    """
    if gate.threshold is not None and not 0 <= gate.threshold < math.inf:
        raise UserError(f"The threshold is {100 * gate.threshold:g}%.", "Give one such as 5%.")
    runs, histories = baseline.runs, baseline.histories
    for side, run in (("NEW", new), ("BASE", runs[0])):
        check_comparable(side, run)
    new = without_trials(new)
    metric, swapped = metric_for([*runs, new], gate.metric)
    gate = replace(gate, metric=metric)
    matches = _matches([history[0].result for history in histories.values()], new, gate)
    nothing_measured = not any(after and after.ok for _, after in matches)
    rows: list[Change] = []
    measured: list[PendingRow] = []
    not_run = no_metric = 0
    for before, after in matches:
        row: Change | PendingRow | None = _lost(before, after, gate, nothing_measured)
        if not row and before and after and before.ok and after.ok:
            row = by_rounds(histories[before.identity], after, gate)
            no_metric += row is None
        elif not row:
            row = by_status(before, after, gate)
            not_run += row is None
            if row and before and (failure := baseline.failing.get(before.identity)):
                row = replace(row, notes=(*row.notes, f"the latest baseline is {failure}"))
        if isinstance(row, PendingRow):
            measured.append(row)
        elif row:
            rows.append(row if new.complete else _cut_short(row))
    # A missing case alone shows nothing, unless it is a test that some of NEW's files have.
    telling = any(row.verdict in (Verdict.BROKEN, Verdict.INCOMPARABLE) for row in rows)
    if not measured and not telling and not any(map(missing_from, new.results)):
        raise _nothing_to_compare(matches, gate)
    timed, outlying = _decide(measured, gate)
    rows += timed
    notes = [*baseline.notes, *outlying, *_few_baselines(runs, measured), *swapped]
    notes += [*length_notes([*runs[:1], new]), *gate_notes(new)]
    notes += filter(None, [changed_ranks(matches)])
    notes += [
        f"{side} is a {run.noun} that was cut short."
        if not run.is_bench
        else f"{side} is incomplete: `flopwatt run --resume FILE` finishes it."
        for side, run in (("BASE", runs[0]), ("NEW", new))
        if not run.complete
    ]
    left_out = {"unsupported or skipped": not_run, f"no {gate.metric} on either side": no_metric}
    notes += [f"Left out {n} of {len(matches)} cases: {why}." for why, n in left_out.items() if n]
    notes += explanations([name for row in rows for name in row.new_warnings + row.base_warnings])
    across = bool(gate.base_target or gate.new_target)
    pair = next((before, after) for before, after in matches if before and after)
    links = (
        d for before, after in matches if before and after for d in link_differences(before, after)
    )
    return Comparison(
        verdict=overall(rows),
        metric=gate.metric,
        nothing_measured=nothing_measured,
        base=_label(runs, pair[0] if across else None),
        new=_label([new], pair[1] if across else None),
        differences=(*differences(runs[0], new), *dict.fromkeys(links)),
        rows=worst_first(rows),
        notes=tuple(notes),
    )


def _lost(
    base: Result | None, new: Result | None, gate: Gate, nothing_measured: bool
) -> Change | None:
    """The row of a case that fails whatever BASE has."""
    if new and nothing_measured:
        return new_row(base, new, gate, Verdict.BROKEN, f"NEW is {status_of(new)}")
    if new and not gate.allow_missing and (files := missing_from(new)):
        return new_row(base, new, gate, Verdict.MISSING, f"NEW has it {files}")
    return None


def _few_baselines(runs: Sequence[Run], measured: Sequence[PendingRow]) -> list[str]:
    if len(runs) == 1:
        return [
            "With a single baseline, drift between runs is not covered. "
            "Name a folder of earlier runs as BASE, or use `flopwatt ab`."
        ]
    lone = sum(len(row.base) == 1 for row in measured)
    which = f"{lone:,} of {len(measured):,} timed cases"
    drift = "Only other cases of the same target can show their drift between runs."
    return [f"For {which} there is a single baseline. {drift}"] if lone else []


def _matches(base: Sequence[Result], new: Run, gate: Gate) -> list[Match]:
    for side, results in (("BASE", base), ("NEW", new.results)):
        if not results:
            raise UserError(
                f"{side} measured nothing, so the runs have nothing in common.",
                "Repeat that run, or finish it with `flopwatt run --resume FILE`.",
            )
    if gate.base_target or gate.new_target:
        matches = across_targets(base, new.results, gate.base_target, gate.new_target)
    else:
        matches = by_identity(base, new.results)
    if any(before and after for before, after in matches):
        return matches
    if not any(result.ok for result in new.results):
        raise UserError(
            "NEW measured nothing, and has nothing in common with BASE.",
            "See why with `flopwatt show NEW`.",
        )
    if all(result.is_soak for result in base) != new.is_soak:
        raise UserError(
            "One of BASE and NEW is a soak and the other is not, so they have nothing in common.",
            "Name two benchmark runs, or two soaks.",
        )
    if ranks := changed_ranks(matches):
        remedy = f"{ranks} `flopwatt compare` shows them side by side."
        raise UserError("BASE and NEW have nothing in common.", remedy)
    remedy = "Name two runs of the same suite, with the same options."
    if new.settings.thread_sweep or any(result.swept_threads for result in base):
        remedy += " A sweep of --threads is compared only at the counts that both runs have."
    if {result.target for result in base}.isdisjoint(result.target for result in new.results):
        remedy += (
            " To compare one target with another, add "
            f"--base-target {base[0].target} --new-target {new.results[0].target}."
        )
    raise UserError("BASE and NEW have nothing in common.", remedy)


def _cut_short(row: Change) -> Change:
    """Fail a case that an incomplete NEW lacks. `--allow-missing` is only for a changed suite."""
    if row.verdict != Verdict.MISSING:
        return row
    return replace(row, fails=True, notes=("NEW is incomplete, and may have stopped before it",))


def _decide(measured: Sequence[PendingRow], gate: Gate) -> tuple[list[Change], list[str]]:
    """The rows with their intervals, and a note that names the outlying baselines."""
    rows, outlying = [], Counter[str]()
    found = estimates([pending.samples for pending in measured])
    for pending, estimate in zip(measured, found, strict=True):
        rows.append(decided(pending, estimate, gate))
        outlying.update(e.run.id for n, e in enumerate(pending.base) if n not in estimate.kept)
    which = ", ".join(f"{run} for {count(cases, 'case')}" for run, cases in outlying.most_common())
    return rows, [f"Left out as far from the other baselines: {which}."] if which else []


def _nothing_to_compare(matches: Sequence[Match], gate: Gate) -> UserError:
    timed = [after for before, after in matches if before and after and before.ok and after.ok]
    if not timed:
        return UserError(
            "Of the cases in both runs, none is ok in BASE.",
            "See why with `flopwatt show BASE`, and make another baseline.",
        )
    reason = round_values(timed[0], gate.metric).reason
    return UserError(
        f"No case in both runs has {gate.metric}" + (f": {reason}." if reason else "."),
        "Choose another --metric, or make the runs where this one can be measured.",
    )


def _label(runs: Sequence[Run], result: Result | None) -> str:
    earlier = f" and {len(runs) - 1} earlier" if len(runs) > 1 else ""
    target = f"{result.target} in " if result else ""
    return f"{target}{runs[0].id}{earlier} on {runs[0].machine.hardware}"
