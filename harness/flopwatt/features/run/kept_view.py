"""Which kept file belongs to which result."""

from pathlib import Path

from flopwatt.output.labels import target_label
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run


def kept_lines(run: Run, folder: Path) -> list[str]:
    owners: dict[str, list[Result]] = {}
    for result in run.results:
        if result.kept:
            owners.setdefault(result.kept, []).append(result)
    lines = ["Kept:"] if owners else []
    for file, results in owners.items():
        lines += [f"  {folder / file}", *(f"    {_named(result)}" for result in results)]
    return lines


def _named(result: Result) -> str:
    return f"{result.case}  {target_label(result.target, result.options)}"
