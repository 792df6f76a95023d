"""How often rankings and their intervals mislead, and how many real gaps they call."""

import statistics
import sys
import time
import timeit
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from pairs import report

from flopwatt.analysis.ranking import ranked

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.rankings import SOURCES, drift, error_rates, gaps_called, run_from

# The tests use another.
SEED = 10_000
# Simulated cases for each figure. With a budget, a case costs seven times as much.
CASES, CASES_WITH_BUDGET = 2_000, 500
PLANS = {"3 rounds": {}, "5 rounds": {"rounds": 5}, "budget": {"rounds": 12, "budget": True}}


def power() -> Iterator[bool]:
    for rounds, goal in ((3, 55), (5, 80)):
        pairs, to_best = gaps_called(rounds)
        note = f"{100 * to_best:.1f}% of those to the best"
        yield report(f"% of gaps called, {rounds} rounds", 100 * pairs, goal, note, least=True)
    for name, plan in (
        ("with a budget", {"budget_s": 30}),
        ("apart", {"in_turns": False}),
    ):
        pairs, to_best = gaps_called(3, **plan)
        print(f"       3 rounds, {name}: {pairs:.1%} of gaps, {to_best:.1%} of those to the best")


def errors(scale: int, plans: Sequence[str]) -> Iterator[bool]:
    """Each figure is the worst of: 1 and 5 cases, 2 and 5 targets, in turns and apart."""
    for name, source in product(plans, SOURCES):
        plan = PLANS[name]
        count = scale * (CASES_WITH_BUDGET if name == "budget" else CASES)
        found = {
            f"cases {cases}, targets {targets}, {'in turns' if turns else 'apart'}": error_rates(
                source, cases, targets, count // cases, in_turns=turns, seed=SEED, **plan
            )
            for cases, targets, turns in product((1, 5), (2, 5), (True, False))
        }
        title = f"{source.__name__}, {name}"
        rate, where = max((rates["apart"], where) for where, rates in found.items())
        yield report(f"% ranked apart: {title}", 100 * rate, 5, where)
        # The noisy target is the first, and the calm ones must not hide its misses.
        for kind in ("ratios", "own", *["first"] * ("noisy" in title)):
            rate, where = min((rates[kind], where) for where, rates in found.items())
            yield report(f"% covered, {kind}: {title}", 100 * rate, 93, where, least=True)


def cost() -> bool:
    medians, turns, _ = drift(np.random.default_rng(SEED), (400, 5, 3), in_turns=True)
    run = run_from(medians, turns, in_turns=True)
    seconds = timeit.repeat(lambda: ranked(run), "gc.enable()", time.process_time, 5, 1)
    return report("CPU seconds to rank 2,000 results", statistics.median(seconds), 0.25)


if __name__ == "__main__":
    # How many times the usual cases to simulate, and then the plans.
    scale = int(sys.argv[1]) if sys.argv[1:] else 1
    met = [cost(), *power(), *errors(scale, sys.argv[2:] or list(PLANS))]
    sys.exit(not all(met))
