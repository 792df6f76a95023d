"""How often `diff` and `ab` raise a false alarm, and how often they find a 10% slowdown."""

import sys
from collections.abc import Iterator
from pathlib import Path

from pairs import report

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.noise import NIGHTS, SIMULATED, ab_rate, diff_rate, gpu, recording

# The tests use another.
SEED = 1
# Suites to simulate, by the number of cases in each.
DIFF_TRIALS = {4: 1500, 100: 300}
AB_TRIALS = {4: 1000, 100: 150}
HISTORY_TRIALS = 2000
SUITES = [(recording, 4), *((source, cases) for source in SIMULATED for cases in (4, 100))]


def history_goals() -> Iterator[bool]:
    """20 cases of 5 rounds, with nights that differ by 1%."""
    note = f"{HISTORY_TRIALS} suites"

    def percent(**how: object) -> float:
        return 100 * diff_rate(gpu, 20, 5, HISTORY_TRIALS, seed=SEED, **how)

    bad = {"baselines": 5, "bad_night": 1.3}
    for name, nights in NIGHTS.items():
        for what, how, limit in (
            ("false alarms, 2 baselines", {"baselines": 2}, 1),
            ("false alarms, 5 with a bad night", bad, 1),
            ("found, +20%, 2 baselines", {"baselines": 2, "slowdown": 1.2}, 99),
            ("found, +10%, 5 baselines", {"baselines": 5, "slowdown": 1.1}, 75),
            ("found, +10%, 5 with a bad night", {**bad, "slowdown": 1.1}, 75),
        ):
            rate = percent(**nights, **how)
            yield report(f"diff, {name}, % {what}", rate, limit, note, least="slowdown" in how)
    rate = percent(baselines=5, each=[0.1] + [0.01] * 19)
    yield report("diff, % false alarms, one case 10 times as noisy", rate, 2, note)
    rate = diff_rate(gpu, 20, 5, 500, baselines=2, each=[0.1] + [0.01] * 19, seed=SEED)
    yield report("diff, the same from 2 baselines", 100 * rate, 10, "500 suites")
    rate = diff_rate(
        gpu, 20, 5, 300, baselines=5, between=0.01, slowdown=1.1, everywhere=True, seed=SEED
    )
    yield report("diff, % found, +10% in every case", 100 * rate, 60, "300 suites", least=True)


def goals() -> Iterator[bool]:
    yield from history_goals()
    for source, cases in SUITES:
        name = f"% false alarms, {source.__name__.replace('_', ' ')}, {cases} cases"
        rate = diff_rate(source, cases, 5, trials := DIFF_TRIALS[cases], seed=SEED)
        yield report(f"diff, {name}", 100 * rate, 5, f"{trials} suites of 5 rounds")
        rate = ab_rate(source, cases, 20, trials := AB_TRIALS[cases], seed=SEED)
        yield report(f"ab, {name}", 100 * rate, 1, f"{trials} suites of up to 20 pairs")
    for runs in (2, 5):
        rate = diff_rate(gpu, 4, 5, 1000, baselines=runs, between=0.1, seed=SEED)
        name = f"diff, % false alarms, {runs} baselines 10% apart"
        yield report(name, 100 * rate, 5, "1000 suites of 5 rounds")
    rate = ab_rate(recording, 4, 20, 2000, slowdown=1.1, seed=SEED)
    yield report("ab, % found, recording, 20 pairs", 100 * rate, 90, "2000 suites", least=True)
    for cases, trials in DIFF_TRIALS.items():
        rate = diff_rate(gpu, cases, 7, trials, slowdown=1.1, seed=SEED)
        name = f"diff, % found, 1% noise, 7 rounds, {cases} cases"
        yield report(name, 100 * rate, 99, f"{trials} suites", least=True)


if __name__ == "__main__":
    sys.exit(not all(list(goals())))  # a list, so that a miss hides no later goal
