"""The columns of a comparison: one for each target of each machine, with a short, unique label."""

from collections import defaultdict
from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from msgspec import Struct

from flopwatt.analysis.grouping import grouped
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.folders import started_utc
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run

# A column's results for each case and kind, oldest first.
Results = dict[tuple[str, str], list[Result]]


class TargetColumn(Struct, frozen=True, kw_only=True):
    letter: str
    label: str
    hardware: str
    host: str
    backend: str
    device: str
    device_name: str | None
    options: dict[str, str]
    # The ids of the runs that its results come from.
    runs: tuple[str, ...]


class _ColumnKey(NamedTuple):
    """Runs that differ in any of these are not repeats of one another."""

    hardware: str
    target: str
    options: tuple[tuple[str, str], ...]
    host: str
    version: str
    threads: str


def columns_of(runs: Sequence[Run]) -> list[tuple[TargetColumn, Results]]:
    found: dict[_ColumnKey, list[tuple[Run, Result]]] = defaultdict(list)
    for run in runs:
        for result in run.results:
            found[_key(run, result)].append((run, result))
    columns = []
    for index, (key, entries) in enumerate(found.items()):
        entries.sort(key=lambda entry: started_utc(entry[0]))
        results = grouped((result for _, result in entries), lambda r: (r.case, r.kind))
        first = entries[0][1]
        column = TargetColumn(
            letter=_letter(index),
            label=_label(key, list(found)),
            hardware=key.hardware,
            host=key.host,
            backend=first.backend,
            device=first.device,
            device_name=first.device_name,
            options=first.options,
            runs=tuple(dict.fromkeys(run.id for run, _ in entries)),
        )
        columns.append((column, results))
    return columns


def find_column(columns: Sequence[TargetColumn], name: str) -> int:
    """The index of the one column that `name` selects, by letter, label or descriptive words."""
    words = set(name.split())
    matches = [c for c in columns if name in (c.letter, c.label)] or [
        c for c in columns if words and words <= _names(c)
    ]
    if not matches:
        raise unknown("baseline", name, (column.label for column in columns))
    if len(matches) > 1:
        raise UserError(
            f"The baseline {name!r} fits {len(matches)} targets.",
            f"Give one's letter or label: {'; '.join(f'{c.letter} {c.label}' for c in matches)}.",
        )
    return columns.index(matches[0])


def _names(column: TargetColumn) -> set[str]:
    devices = {column.device, column.device.partition(":")[0]}
    return {
        *(column.hardware, column.host, column.backend, *column.runs, *devices),
        *(f"{column.backend}:{device}" for device in devices),
        *(f"{key}={value}" for key, value in column.options.items()),
    }


def _key(run: Run, result: Result) -> _ColumnKey:
    version, threads = run.software.get(result.backend), run.settings.threads
    return _ColumnKey(
        run.machine.hardware,
        result.target,
        tuple(sorted(result.options.items())),
        run.machine.host,
        f"version={version}" if version else "",
        f"threads={threads}" if threads else "",
    )


def _label(key: _ColumnKey, keys: Sequence[_ColumnKey]) -> str:
    twins = [other for other in keys if other.hardware == key.hardware]
    repeats = [other for other in twins if other[:4] == key[:4]]
    details = [f"{name}={value}" for name, value in key.options]
    details += [key.version] if any(other.version != key.version for other in repeats) else []
    details += [key.threads] if any(other.threads != key.threads for other in repeats) else []
    detail = ", ".join(filter(None, details))
    parts = [
        key.hardware if len(twins) < len(keys) else "",
        key.host if any(other.host != key.host for other in twins) else "",
        key.target,
        f"({detail})" if detail else "",
    ]
    return " ".join(filter(None, parts))


def _letter(index: int) -> str:
    """A to Z, then AA, as in a spreadsheet."""
    rest, last = divmod(index, len(ascii_uppercase))
    return (_letter(rest - 1) if rest else "") + ascii_uppercase[last]
