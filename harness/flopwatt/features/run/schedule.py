"""The order of a run's measurements. It varies, so that a drift in speed affects all alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from flopwatt.core.plan.records import Item
from flopwatt.core.runner.planning import Plan
from flopwatt.features.run.rivals import Rivals, rivals


@dataclass(frozen=True)
class Stage:
    """The part of a round that runs on the shared CPU, or else on one target."""

    # From 1.
    round: int
    groups: tuple[Rivals, ...]

    @property
    def items(self) -> list[Item]:
        return [item for group in self.groups for item in group]

    @property
    def backwards(self) -> bool:
        """Every other round is, so that no target is always first or last."""
        return self.round % 2 == 0


def schedule(plan: Plan) -> list[Stage]:
    """The stages that remain of the plan's rounds. An item whose result is not `ok` gets none."""
    results = (*plan.run.results, *plan.run.roof_results)
    had = {r.identity: len(r.rounds) if r.ok else plan.rounds for r in results}
    groups, stages = rivals(plan), []
    for number in range(1, plan.rounds + 1):
        owed = [tuple(i for i in group if had.get(i.identity, 0) < number) for group in groups]
        stages += one_round(number, owed)
    return stages


def one_round(number: int, groups: Sequence[Rivals]) -> list[Stage]:
    by_place: dict[str | None, list[Rivals]] = {}
    for group in groups:
        for place in dict.fromkeys(map(_place, group)):
            by_place.setdefault(place, []).append(tuple(i for i in group if _place(i) == place))
    stages = [Stage(number, tuple(each)) for each in by_place.values()]
    return stages[::-1] if stages and stages[0].backwards else stages


def shares_cpu(item: Item) -> bool:
    """Whether it could take turns. A frozen process would still hold any other device."""
    device = item.target.device
    return device.kind == "cpu" and not device.exclusive and not item.case.ranks


def _place(item: Item) -> str | None:
    return None if shares_cpu(item) else item.target.name
