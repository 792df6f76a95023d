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
# Only many cases average the second 2% away: in one alone, the spread would be 2.8%.
TWICE = {"by card, and again by case": {"spread": 0.02, "noise": 0.02}}
# Nodes, cards in each, and fleets to simulate.
SIZES = ((5, 1, 2000), (1, 8, 2000), (2, 8, 2000), (4, 8, 2000), (16, 1, 2000), (1000, 8, 200))


def goals(share: float) -> Iterator[bool]:
    def seeds(count: int) -> range:
        return range(FIRST_SEED, FIRST_SEED + max(1, round(count * share)))

    for cases, trials, more in ((1, seeds(2000), {}), (20, seeds(500), TWICE)):
        for name, spread in (SPREADS | more).items():
            note = f"{len(trials)} fleets of 64, {cases} cases"
            for kind, rate in detection_rates(trials, cases=cases, **spread).items():
                yield report(
                    f"% {kind} named, 2% {name}", 100 * rate, GOALS[kind], note, least=True
                )
            rate = alarm_rate(trials, cases=cases, **spread)
            yield report(f"% false alarms, 2% {name}", 100 * rate, 1, note)
    # No goal is set for these: a milder fade, and the small deliveries.
    for name, nodes, plan in (
        ("a fade of 10%", 8, {"fade": 0.1}),
        *(("12% slow, a fade of 20%", nodes, {}) for nodes in (4, 2, 1)),
        *(("20% slow, a fade of 30%", nodes, {"slow": 0.2, "fade": 0.3}) for nodes in (2, 1)),
    ):
        rates = detection_rates(trials := seeds(1000), nodes=nodes, cases=3, **plan)
        named = ", ".join(f"{kind} {rate:.1%}" for kind, rate in rates.items())
        print(f"       {nodes} nodes of 8, {name}: {named}; {len(trials)} fleets", flush=True)
    for nodes, cards, count in SIZES:
        rate = alarm_rate(trials := seeds(count), nodes=nodes, cards=cards, cases=3)
        name = f"% false alarms, {nodes} nodes of {cards}"
        yield report(name, 100 * rate, 1, f"{len(trials)} fleets, 3 cases")


if __name__ == "__main__":
    # An argument scales the number of fleets. A list, so that a miss hides no later goal.
    sys.exit(not all(list(goals(float(sys.argv[1]) if sys.argv[1:] else 1))))
