"""Made-up nightly runs, and how well steps are found in them."""

from datetime import UTC, datetime, timedelta

import numpy as np

from flopwatt.analysis.gate import DEFAULT_THRESHOLD
from flopwatt.analysis.steps import fit_levels
from flopwatt.schema.run import Git, Machine
from flopwatt.series.history import steps_between
from support.records import bare, run_of, timed


def commit(number):
    return f"c{number:03d}".ljust(40, "0")


def night(number, *results, branch="main", host=None, **fields):
    """Each night has a commit and a host name of its own."""
    started = datetime(2026, 1, 1, 2, tzinfo=UTC) + timedelta(days=number)
    defaults = {
        "id": f"{started:%Y%m%dT%H%M%SZ}-{int(100 * number):08x}",
        "started": started,
        "machine": Machine(host=host or f"runner-{number}", hardware="epyc"),
        "git": Git(commit=commit(int(number)), branch=branch),
    }
    return run_of(*results, **(defaults | fields))


def nights(milliseconds, **fields):
    """A run for each figure. A status in place of a figure makes that night fail."""
    return [
        night(n, bare(status=ms) if isinstance(ms, str) else timed(median=ms / 1000), **fields)
        for n, ms in enumerate(milliseconds)
    ]


def noisy(rng, runs, noise=0.03, bad=0.0, follows=0.0):
    """A share `bad` of nights is up to 3 times as slow. `follows` correlates neighbours."""
    errors = rng.normal(0, noise, runs)
    for run in range(1, runs if follows else 0):
        errors[run] = follows * errors[run - 1] + np.sqrt(1 - follows**2) * errors[run]
    return (1 + errors) * np.where(rng.random(runs) < bad, rng.uniform(1.2, 3, runs), 1)


def found(values, threshold=DEFAULT_THRESHOLD):
    """The level after each step."""
    return [step.after for step in steps_between(fit_levels(values).levels, threshold)]


def false_step_rate(trials, runs=100, threshold=DEFAULT_THRESHOLD, seed=0, **noise):
    rng = np.random.default_rng(seed)
    return np.mean([bool(found(noisy(rng, runs, **noise), threshold)) for _ in range(trials)])


def placing_rates(trials, runs=100, size=0.1, at=None, seed=0, **noise):
    """How often the one step is found alone and within one run, and within its stated range."""
    rng, near, held = np.random.default_rng(seed), 0, 0
    for _ in range(trials):
        values, start = noisy(rng, runs, **noise), at or int(rng.integers(5, runs - 4))
        values[start:] *= 1 + size
        if len(levels := found(values)) == 1:
            near += abs(levels[0].start - start) <= 1
            held += levels[0].earliest <= start <= levels[0].latest
    return near / trials, held / trials
