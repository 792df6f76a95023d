"""How often `tune`'s search finds the best setting of a simulated machine, and bounds its gain."""

import sys
from collections.abc import Iterator
from pathlib import Path

from pairs import report

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.surfaces import SHAPES, rates_of

# The search's constants were chosen on seeds from 1,000, and the tests use those from 0.
SEED = 10_000
SEARCHES = 100


def goals(count: int) -> Iterator[bool]:
    for shape in SHAPES:
        rates = rates_of([shape], range(SEED, SEED + count))
        note = f"{count} searches, {rates.tried:.0f} of 96 settings tried"
        yield report(f"% within 5% of the best, {shape}", 100 * rates.near, 90, note, least=True)
        note = f"{rates.stated:.0%} had an interval; the gain is {rates.bias:+.1%} off on average"
        yield report(f"% of gains covered, {shape}", 100 * rates.covered, 90, note, least=True)
        note = f"the longest; {rates.mean_time / 3:.0%} on average"
        yield report(
            f"% of a ten-round grid's time, {shape}", 100 * rates.longest_time / 3, 100 / 3, note
        )


def other_conditions(count: int) -> None:
    """No goal is set for these."""
    real = {"drift": 0.2, "uneven": True, "budget_s": 120}
    for name, conditions in (
        ("noise 2%", {"noise": 0.02}),
        ("drift 20%", {"drift": 0.2}),
        ("failures", {"failures": True}),
        ("a p99 of 100 ms", {"p99_s": 0.1}),
        ("drift and uneven costs, 120 s", real),
        ("the same with a slow conversion", real | {"converting": True}),
        ("the same with costs misjudged 2x", real | {"converting": True, "misjudged": True}),
        ("drift and uneven costs, 600 s", real | {"converting": True, "budget_s": 600}),
    ):
        rates = rates_of(SHAPES, range(SEED, SEED + count), **conditions)
        print(
            f"       {name}: {rates.near:.0%} within 5%, {rates.shortfall:.1%} short on average, "
            f"{rates.covered:.0%} of gains covered ({rates.stated:.0%} had an interval), "
            f"{rates.tried:.0f} tried, {rates.mean_time:.0%} of the budget "
            f"(at most {rates.longest_time:.0%}), {len(SHAPES) * count} searches",
            flush=True,
        )


if __name__ == "__main__":
    searches = int(sys.argv[1]) if sys.argv[1:] else SEARCHES
    met = list(goals(searches))
    other_conditions(max(1, searches // 5))
    sys.exit(not all(met))
