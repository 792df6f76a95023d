"""The lines under a table: a short key, or with `--explain` the full one."""

from collections.abc import Sequence
from typing import NamedTuple

_MORE = "--explain says more."


class Legend(NamedTuple):
    # The one thing that a reader must know to read the table.
    brief: str = ""
    # What `--explain` shows in its place.
    terms: Sequence[str] = ()
    # Always shown: why a figure is missing, and how one could mislead.
    remarks: Sequence[str] = ()


def legend_lines(legends: Sequence[Legend], explain: bool) -> list[str]:
    terms = [line for legend in legends for line in legend.terms]
    if terms and not explain:
        terms = [" ".join(filter(None, [*(legend.brief for legend in legends), _MORE]))]
    return [*(line for legend in legends for line in legend.remarks), *terms]
