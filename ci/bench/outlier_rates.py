"""How often `outliers` names a planted fault, and how often it blames a healthy fleet."""

import sys
from collections.abc import Iterator
from pathlib import Path

from pairs import report

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.fleets import SPREADS, alarm_rate, detection_rates

# The tests use those below it.
FIRST_SEED = 10_000
GOALS = {"slow": 75, "fading": 99, "absent": 99}
# Nodes, cards in each, and fleets to simulate.
SIZES = ((5, 1, 2000), (1, 8, 2000), (2, 8, 2000), (16, 1, 2000), (1000, 8, 200))


def goals(share: float) -> Iterator[bool]:
    def seeds(count: int) -> range:
        return range(FIRST_SEED, FIRST_SEED + max(1, round(count * share)))

    for cases, trials in ((1, seeds(2000)), (20, seeds(500))):
        for name, spread in SPREADS.items():
            note = f"{len(trials)} fleets of 64, {cases} cases"
            for kind, rate in detection_rates(trials, cases=cases, **spread).items():
                yield report(
                    f"% {kind} named, 2% {name}", 100 * rate, GOALS[kind], note, least=True
                )
            rate = alarm_rate(trials, cases=cases, **spread)
            yield report(f"% false alarms, 2% {name}", 100 * rate, 1, note)
    for nodes, cards, count in SIZES:
        rate = alarm_rate(trials := seeds(count), nodes=nodes, cards=cards, cases=3)
        name = f"% false alarms, {nodes} nodes of {cards}"
        yield report(name, 100 * rate, 1, f"{len(trials)} fleets, 3 cases")


if __name__ == "__main__":
    # An argument scales the number of fleets. A list, so that a miss hides no later goal.
    sys.exit(not all(list(goals(float(sys.argv[1]) if sys.argv[1:] else 1))))
