"""Matches each item of NEW with the item of BASE that it is compared with."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from flopwatt.core.plan.records import Case, Item
from flopwatt.features.ab.outputs import OutputCheck
from flopwatt.forms.pytest.form import FORM as PYTEST
from flopwatt.schema.errors import UserError


@dataclass
class Match:
    # BASE's, then NEW's.
    items: tuple[Item | None, Item | None]
    # Each pair's new/base.
    ratios: list[float] = field(default_factory=list)
    outputs: OutputCheck = field(default_factory=OutputCheck)

    @property
    def runnable(self) -> dict[int, Item]:
        return {n: item for n, item in enumerate(self.items) if item and item.skip is None}

    @property
    def outputs_agree(self) -> bool:
        """Whether the two sides' outputs should be equal, apart from rounding."""
        base, new = (item.case for item in self.runnable.values())
        # Gradients and quantised networks magnify rounding, and a model may have been retrained.
        loose = new.magnifies_rounding and base.fingerprint == new.fingerprint
        return not (new.saved_model or loose)

    @property
    def group(self) -> tuple[str, str]:
        """Equal for cases that share processes. The user's code may change a backend's settings."""
        return next((item.target.name, item.case.form) for item in self.items if item)


def match_items(base: Sequence[Item], new: Sequence[Item], varied: Collection[str]) -> list[Match]:
    """Match by name, or match each side's only case. `varied` are options, as `BACKEND.KEY`."""
    if len(base) == len(new) == 1:
        return [Match((base[0], new[0]))]
    alone = all(len({item.case.id for item in side}) == 1 for side in (base, new))
    ignored = {name.lower() for name in varied}
    cases = [[item.case for item in side] for side in (base, new)]
    models = all(c.saved_model and c.workload == side[0].workload for side in cases for c in side)
    one_precision = all(c.precision == side[0].precision for side in cases for c in side)
    test_files = all(c.form == PYTEST and c.file == side[0].file for side in cases for c in side)

    def name_of(case: Case) -> object:
        """Two test files differ in name. So do two models, and in precision if one is quantised."""
        if models:
            return frozenset(case.params.items()), None if one_precision else case.precision
        return case.id.partition("::")[2] if test_files else case.id

    def keyed(items: Sequence[Item]) -> dict[object, Item]:
        found: dict[object, Item] = {}
        for item in items:
            backend = item.target.backend
            kept = [o for o in item.options.items() if f"{backend}.{o[0]}".lower() not in ignored]
            key = (None if alone else name_of(item.case), item.target.name, tuple(sorted(kept)))
            # Where a side runs several values of a varied option, the first is its default.
            found.setdefault(key, item)
        return found

    before, after = keyed(base), keyed(new)
    if before.keys().isdisjoint(after):
        raise UserError(
            "BASE and NEW have nothing in common.",
            "Cases pair by name on the same target. Give them the same names, or leave one case "
            "on each side with -k.",
        )
    return [Match((before.get(key), after.get(key))) for key in before | after]
