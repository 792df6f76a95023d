"""The table of power and energy, and why a figure is missing from it."""

from collections.abc import Sequence

from flopwatt.analysis.ranking import by_case
from flopwatt.output import units
from flopwatt.output.caveats import weights_notes
from flopwatt.output.document import Group, Row, Table
from flopwatt.output.labels import case_heading, row_label
from flopwatt.output.legend import Legend
from flopwatt.schema.power import Energy, Scope
from flopwatt.schema.result import Result

_COLUMNS = ("power", "idle", "a call", "efficiency")
SCOPES = {
    Scope.DEVICE: "the device alone",
    Scope.PACKAGE: "the host's processor, with any GPU or NPU in it",
    Scope.SYSTEM: "the whole machine",
}


def energy_table(results: Sequence[Result]) -> Table:
    """A row for each source that gave a figure. With none, the table prints as nothing."""
    groups = [_group(group) for group in by_case(results)]
    groups = [group for group in groups if group.rows]
    return Table("case", "target", _COLUMNS if groups else (), groups)


def energy_legend(results: Sequence[Result]) -> Legend:
    timed = [result for result in results if result.ok]
    if not timed:
        return Legend()
    read = [energy for result in timed for energy in _sources(result) if has_figure(energy)]
    if not read:
        reasons = (energy.reason for result in timed for energy in _sources(result))
        why = "; ".join(dict.fromkeys(reason.rstrip(".") for reason in reasons if reason))
        absent = f"No energy reading: {why or 'none was recorded'}. See `flopwatt devices`."
        return Legend(remarks=[absent])
    lines = ["power, a call, efficiency: over the sustained window, with idle power included."]
    scopes = {energy.scope for energy in read}
    lines += [f"({scope}): covers {what}." for scope, what in SCOPES.items() if scope in scopes]
    remarks = _absences(timed)
    if any(sum(map(has_figure, _sources(result))) > 1 for result in timed):
        remarks.insert(0, "One target's sensors may overlap, so do not add their figures.")
    return Legend(terms=lines, remarks=remarks)


def sensor_note(result: Result, energy: Energy) -> str:
    whose = " of all the ranks" if result.work.ranks > 1 else ""
    return f"{energy.sensor} ({energy.scope}){whose}"


def _sources(result: Result) -> list[Energy]:
    return [result.energy or Energy(), *result.other_energy]


def has_figure(energy: Energy) -> bool:
    return energy.watts is not None or energy.joules_per_call is not None


def _absences(timed: Sequence[Result]) -> list[str]:
    targets: dict[str, dict[str, None]] = {}
    for result in timed:
        for energy in _sources(result):
            if not has_figure(energy):
                reason = (energy.reason or "none was recorded").rstrip(".")
                targets.setdefault(reason, {})[result.target] = None
    return [f"Energy missing for {', '.join(names)}: {why}." for why, names in targets.items()]


def _group(results: Sequence[Result]) -> Group:
    read = [(r, energy) for r in results if r.ok for energy in _sources(r) if has_figure(energy)]
    energies = [energy for _, energy in read]
    per_joule = units.for_precision(units.FLOPS_PER_JOULE, results[0].precision)
    columns = (
        units.column([energy.watts for energy in energies], units.WATTS),
        units.column([energy.idle_watts for energy in energies], units.WATTS),
        units.column([energy.joules_per_call for energy in energies], units.JOULES),
        units.column([energy.flops_per_joule for energy in energies], per_joule)
        if any(energy.flops_per_joule for energy in energies)
        else units.column([energy.items_per_joule for energy in energies], units.ITEMS_PER_JOULE),
    )
    rows = [
        Row(
            row_label(result),
            figures,
            [sensor_note(result, energy)] if energy.sensor else [],
            "" if energy is result.energy else "quiet",
        )
        for (result, energy), *figures in zip(read, *columns, strict=True)
    ]
    return Group(case_heading(results[0]), rows, weights_notes(results))
