"""How often `diff --history` places a planted step, and how often it finds one in a flat series."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pairs import report

from flopwatt.analysis.steps import fit_levels

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.nights import false_step_rate, noisy, placing_rates

# The tests use another.
SEED = 10_000
TRIALS = 10_000


def goals(trials: int) -> Iterator[bool]:
    note = f"{trials:,} series of 100 runs, noise 3%"
    for name, at in (("anywhere", None), ("after 5 runs", 5), ("5 runs from the end", 95)):
        near, held = placing_rates(trials, at=at, seed=SEED)
        said = f"{note}; {100 * held:.1f}% in the stated range"
        yield report(f"% of 10% steps placed, {name}", 100 * near, 95, said, least=True)
    yield report("% of flat series with a step", 100 * false_step_rate(trials, seed=SEED), 2, note)
    rng = np.random.default_rng(SEED)
    series = [noisy(rng, 1000).tolist() for _ in range(80)]
    start = time.process_time()
    for values in series:
        fit_levels(values)
    yield report("CPU seconds to fit 80 series of 1,000 runs", time.process_time() - start, 1)


def other_conditions(trials: int) -> None:
    """No goal is set for these."""
    for name, plan in (
        ("10 runs", {"runs": 10}),
        ("30 runs", {"runs": 30}),
        ("1,000 runs", {"runs": 1000}),
        ("noise 1%", {"noise": 0.01}),
        ("noise 6%", {"noise": 0.06}),
        ("one night in 20 bad", {"bad": 0.05}),
        ("neighbours correlated by 0.5", {"follows": 0.5}),
    ):
        number = trials // 5 if plan.get("runs") == 1000 else trials
        near, _ = placing_rates(number, seed=SEED, **plan)
        false = false_step_rate(number, seed=SEED, **plan)
        print(f"       {name}: {near:.1%} placed, {false:.2%} false, {number:,} series", flush=True)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else TRIALS
    met = list(goals(count))
    other_conditions(count // 4)
    sys.exit(not all(met))
