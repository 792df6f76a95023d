"""What makes one setting better than another."""

import math
from dataclasses import dataclass

from flopwatt.schema.tune import Figures, Objective


@dataclass(frozen=True)
class Goal:
    objective: Objective
    p99_s: float | None = None

    def value(self, figures: Figures) -> float | None:
        """The objective's figure. None if there is none, or the setting misses the p99."""
        if self.p99_s is not None and not figures.served_per_s:
            return None
        return {
            Objective.LATENCY: figures.latency_s,
            Objective.THROUGHPUT: figures.served_per_s if self.p99_s else figures.items_per_s,
            Objective.ENERGY: figures.joules_per_item,
            Objective.COST: figures.cost_per_million,
        }[self.objective]

    def score(self, figures: Figures) -> float | None:
        """The logarithm of the value, signed so that more is better."""
        value = self.value(figures)
        if value is None or not 0 < value < math.inf:
            return None
        return math.log(value) if self.objective == Objective.THROUGHPUT else -math.log(value)
