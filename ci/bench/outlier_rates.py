"""How often `outliers` names a planted fault, and how often it blames a healthy fleet."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from pairs import report

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.fleets import SPREADS, alarm_rate, detection_rates
from support.paired_fleets import pair_alarm_rate, pair_detection_rates

# The tests use those below it.
FIRST_SEED = 10_000
GOALS = {"slow": 75, "fading": 99, "absent": 99}
# Only many cases average the second 2% away: in one alone, the spread would be 2.8%.
TWICE = {"by card, and again by case": {"spread": 0.02, "noise": 0.02}}
# Nodes, cards in each, and fleets to simulate.
SIZES = ((5, 1, 2000), (1, 8, 2000), (2, 8, 2000), (4, 8, 2000), (16, 1, 2000), (1000, 8, 200))
# For `fleet --pairs`: nodes, how many of them are slow, and fleets to simulate.
PAIRED = ((256, 3, 200), (16, 1, 500), (8, 1, 500), (4, 1, 500))
PAIR_NOISE = {"by pair": {"noise": 0.03}, "by node": {"noise": 0.005, "node_spread": 0.03}}
Seeds = Callable[[int], range]


def goals(share: float) -> Iterator[bool]:
    def seeds(count: int) -> range:
        return range(FIRST_SEED, FIRST_SEED + max(1, round(count * share)))

    yield from card_goals(seeds)
    yield from pair_goals(seeds)


def pair_goals(seeds: Seeds) -> Iterator[bool]:
    for nodes, faulty, count in PAIRED:
        for name, noise in PAIR_NOISE.items():
            title, note = f"{nodes} nodes in pairs, 3% {name}", f"{len(seeds(count))} fleets"
            for gap in (0.2, 0.1):
                found, blamed = pair_detection_rates(seeds(count), nodes, faulty, gap, **noise)
                if (nodes, gap) == (256, 0.2):
                    yield report(f"% of 20% slow named, {title}", 100 * found, 99, note, least=True)
                    yield report(f"% with a partner named, {title}", 100 * blamed, 1, note)
                else:
                    rates = f"named {found:.1%}, a partner in {blamed:.1%}"
                    print(f"       {title}, {gap:.0%} slow: {rates}; {note}", flush=True)
            rate = pair_alarm_rate(trials := seeds(2 * count), nodes=nodes, **noise)
            yield report(f"% false alarms, {title}", 100 * rate, 1, f"{len(trials)} fleets")
    for nodes, switch, faulty, count in ((256, 16, 3, 100), (16, 8, 1, 500)):
        plan, title = {"switch": switch, "across": 0.3}, f"{nodes} nodes, {switch} to a switch"
        found, _ = pair_detection_rates(trials := seeds(count), nodes, faulty, 0.2, **plan)
        note = f"{len(trials)} fleets; 20% slow is named in {found:.1%}"
        rate = pair_alarm_rate(trials, nodes=nodes, **plan)
        yield report(f"% false alarms, {title}", 100 * rate, 1, note)


def card_goals(seeds: Seeds) -> Iterator[bool]:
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
