"""Which settings can take turns with each other, and which cannot run at all."""

from collections.abc import Collection, Mapping, Sequence

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.memory import bytes_together
from flopwatt.core.plan.records import Item
from flopwatt.features.run import apart
from flopwatt.features.tune.machine.pool import excludes, places_of
from flopwatt.schema.result import Status
from flopwatt.schema.tune import Setting

# Those of each --setting, in the order of their names.
Values = tuple[str, ...]


class Grouping:
    def __init__(
        self, items: Mapping[Setting, Item], names: Collection[str], memory_bytes: int
    ) -> None:
        """`names` are those of each --setting. `memory_bytes` is what all workers may take."""
        self._items, self._names, self._memory_bytes = items, sorted(names), memory_bytes
        # Those that take no turns with others, since they failed beside them.
        self.apart: set[Setting] = set()

    def refusal(self, setting: Setting) -> Outcome | None:
        item = self._items[setting]
        if item.skip is not None:
            return Outcome(status=item.skip_status, reason=item.skip)
        if setting.instances > 1 and item.target.device.exclusive:
            return Outcome(status=Status.UNSUPPORTED, reason=apart.EXCLUSIVE)
        if setting.instances > 1 and not self._fit([setting]):
            reason = f"memory is too short for {setting.instances} instances"
            return Outcome(status=Status.SKIPPED, reason=reason)
        return None

    def values(self, setting: Setting) -> Values:
        return tuple(setting.options[name] for name in self._names)

    def by_values(self, settings: Sequence[Setting]) -> dict[Values, list[Setting]]:
        groups: dict[Values, list[Setting]] = {}
        for setting in settings:
            groups.setdefault(self.values(setting), []).append(setting)
        return groups

    def next_group(
        self, waiting: Sequence[Setting], in_force: Values, *, fresh: bool
    ) -> list[Setting]:
        """As many as can take turns. The values in force go first, which saves a change."""
        groups = self.by_values(waiting)
        first, *others = groups.get(in_force) or next(iter(groups.values()))
        group = [first]
        for setting in () if first in self.apart else others:
            more = [*group, setting]
            if (
                setting not in self.apart
                and not any(self._clash(setting, each, fresh) for each in group)
                and sum(each.instances for each in more) <= apart.MOST_WORKERS
                and self._fit(more)
            ):
                group = more
        return group

    def _fit(self, settings: Sequence[Setting]) -> bool:
        held = [self._items[s] for s in settings for _ in range(s.instances)]
        return apart.fits(bytes_together(held), self._memory_bytes)

    def _clash(self, a: Setting, b: Setting, fresh: bool) -> bool:
        first, second = self._items[a], self._items[b]
        one_worker = places_of(a, first, fresh=fresh) == places_of(b, second, fresh=fresh)
        return excludes(first, second) and (first.case.own_code or not one_worker)
