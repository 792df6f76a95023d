"""A setting's figures, from one trial."""

from collections.abc import Hashable, Mapping

from flopwatt.analysis.costs import cost_per_million, hardware_of
from flopwatt.analysis.queueing.rates import modelled_rate
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.results import blank
from flopwatt.features.tune.machine.tried import Tried, work_of
from flopwatt.features.tune.search.goal import Goal
from flopwatt.schema.costs import Costs
from flopwatt.schema.result import Status
from flopwatt.schema.run import Run
from flopwatt.schema.tune import Figures, Objective, Setting


class FigureMaker:
    def __init__(
        self,
        run: Run,
        items: Mapping[Setting, Item],
        goal: Goal,
        costs: Costs | None,
        log: Mapping[Setting, Tried],
    ) -> None:
        self._run, self._items, self._goal, self._costs, self._log = run, items, goal, costs, log
        self._priced_by_power: dict[str, bool] = {}

    def needs_power(self, setting: Setting) -> bool:
        """Whether the objective depends on the watts."""
        if self._goal.objective != Objective.COST:
            return self._goal.objective == Objective.ENERGY
        if setting.device not in self._priced_by_power:
            differs = self._cost(setting, 1.0, None) != self._cost(setting, 1.0, 1000.0)
            self._priced_by_power[setting.device] = differs
        return self._priced_by_power[setting.device]

    def sizes(self, setting: Setting) -> list[Setting]:
        """Those with times that differ from it only by a smaller batch, and then itself."""
        family = self._family(setting)
        smaller = (
            s for s, tried in self._log.items() if s.batch < setting.batch and tried.service_s
        )
        return [*sorted((s for s in smaller if self._family(s) == family), key=_batch), setting]

    def figures(self, setting: Setting, outcome: Outcome) -> Figures:
        """The log must hold this trial's service times."""
        measured = outcome.round
        assert measured is not None and measured.calls_per_s is not None
        items = work_of(setting, outcome.work or self._items[setting].case.work).items
        watts = measured.energy.watts if measured.energy else None
        joules = measured.energy.joules_per_call if measured.energy else None
        served_per_s = self._served_per_s(setting, measured.calls_per_s)
        items_per_s = measured.calls_per_s * items
        return Figures(
            latency_s=measured.median_s,
            items_per_s=items_per_s,
            served_per_s=served_per_s,
            watts=watts,
            joules_per_item=joules and joules / items,
            cost_per_million=self._cost(
                setting, self._paid_rate(setting, items, items_per_s, served_per_s), watts
            ),
        )

    def _paid_rate(
        self, setting: Setting, items: int, full: float, served: float | None
    ) -> float | None:
        """Within a p99 the hardware is paid for while it waits, too."""
        if self._goal.p99_s is None:
            return full
        return served and served * items / setting.batch

    def _served_per_s(self, setting: Setting, calls_per_s: float) -> float | None:
        """Each instance is dealt the same share, so the slowest sets the rate of all.

        The model knows nothing of the time between calls, so it can exceed the full load's rate.
        """
        if self._goal.p99_s is None:
            return None
        service = {each.batch: self._log[each].service_s for each in self.sizes(setting)}
        rate = modelled_rate(service, self._goal.p99_s)
        return rate and min(rate * setting.instances, calls_per_s * setting.batch)

    def _cost(
        self, setting: Setting, items_per_s: float | None, watts: float | None
    ) -> float | None:
        if self._costs is None or not items_per_s:
            return None
        hardware = hardware_of(self._run, blank(self._items[setting], Outcome(status=Status.OK)))
        return cost_per_million(self._costs, hardware, items_per_s, watts)

    def _family(self, setting: Setting) -> Hashable:
        case = self._items[setting].case
        params = frozenset((k, str(v)) for k, v in case.params.items() if k.lower() != "batch")
        where = setting.backend, setting.device, setting.threads, setting.instances
        return *where, case.workload, case.precision, params, frozenset(setting.options.items())


def _batch(setting: Setting) -> int:
    return setting.batch
