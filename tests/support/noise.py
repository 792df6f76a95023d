"""Recorded and simulated noise, and how often `diff` and `ab` are misled by it.

A source takes a generator and a shape, cases by rounds or pairs, and gives logarithms of times.
"""

import csv
import gzip
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np

from flopwatt.analysis.gate import DEFAULT_THRESHOLD, Gate
from flopwatt.analysis.verdicts import Verdict
from flopwatt.features.ab.paired import judge, pair_ratio
from flopwatt.schema.result import Round
from support.gates import diff
from support.records import bare, run_of

RECORDING = Path(__file__).parents[1] / "fixtures" / "noise" / "identical_code.csv.gz"


# Ways for nights to differ by 1%, as arguments of `diff_rate`.
NIGHTS = {"whole runs": {"between": 0.01}, "each case": {"each": 0.01}}


def gpu(rng, shape):
    return rng.normal(0, 0.01, shape)


def heavy_tails(rng, shape):
    return 0.08 * rng.standard_t(3, shape)


def two_modes(rng, shape):
    """Half of all processes are 30% slower, as on a core whose sibling is busy."""
    return gpu(rng, shape) + np.log(1.3) * rng.integers(0, 2, shape)


def drift(rng, shape):
    """The whole machine wanders by 2% a round, under each process's own 5%."""
    return rng.normal(0, 0.05, shape) + rng.normal(0, 0.02, shape[1]).cumsum()


SIMULATED = (heavy_tails, two_modes, drift)


@cache
def _slices():
    """By case, pair, side and slice."""
    found = defaultdict(lambda: defaultdict(lambda: {"a": [], "b": []}))
    with gzip.open(RECORDING, "rt") as file:
        for row in csv.DictReader(file):
            found[row["case"]][row["pair"]][row["side"]].append(float(row["median_ns"]))
    return np.array([[[p["a"], p["b"]] for p in case.values()] for case in found.values()])


def _stretch(rng, count):
    """Consecutive pairs, forward or backward from anywhere, with the ends joined."""
    pairs = _slices().shape[1]
    return (rng.integers(pairs) + rng.choice([-1, 1]) * np.arange(count)) % pairs


def recording(rng, shape):
    """One process after another."""
    return np.log(np.median(_slices()[: shape[0], _stretch(rng, shape[1]), rng.integers(2)], -1))


@cache
def _recorded_ratios():
    return np.array([[pair_ratio(a, b) for a, b in case] for case in _slices()])


def pair_ratios(source, rng, cases, pairs):
    if source is recording:
        return _recorded_ratios()[:cases, _stretch(rng, pairs)] ** rng.choice([-1, 1])
    # Harsher than taking turns: the sides run one after the other, in alternating order.
    logs = source(rng, (cases, 2 * pairs))
    return np.exp((logs[:, 1::2] - logs[:, ::2]) * (-1) ** np.arange(pairs))


def measured(values, **fields):
    """An ok, checked result with these rounds' medians."""
    rounds = tuple(Round(count=100, median_s=value) for value in values)
    return bare(**{"rounds": rounds, "relative_error": 3e-7, **fields})


def _run(logs, name):
    times = np.exp(logs).tolist()
    return run_of(*(measured(row, case=str(n)) for n, row in enumerate(times)), id=name)


def diff_rate(
    source,
    cases,
    rounds,
    trials,
    *,
    slowdown=1.0,
    baselines=1,
    between=0.0,
    each=0.0,
    bad_night=1.0,
    everywhere=False,
    seed=0,
):
    """The share of suites that fail; with a slowdown in one case, of those that call it slower.

    `between` is the spread of a shift that falls on a whole run, and `each` that of a shift of each
    case's own: one figure, or one a case. One baseline is `bad_night` times as slow. With
    `everywhere`, all cases have the slowdown.
    """
    rng, hits = np.random.default_rng(seed), 0
    for _ in range(trials):
        logs = np.split(source(rng, (cases, rounds * (baselines + 1))), baselines + 1, axis=1)
        logs = [part + rng.normal(0, between) for part in logs]
        planted = rng.integers(cases)
        logs[-1][slice(None) if everywhere else planted] += np.log(slowdown)
        if np.any(each):
            logs = [part + rng.normal(0, each, cases)[:, None] for part in logs]
        if bad_night != 1:
            logs[rng.integers(baselines)] += np.log(bad_night)
        *base, new = (_run(part, str(n)) for n, part in enumerate(logs))
        rows = diff(base, new, Gate(), baselines).rows
        if slowdown == 1:
            hits += any(row.fails for row in rows)
        else:
            hits += any(r.case == str(planted) and r.verdict == Verdict.SLOWER for r in rows)
    return hits / trials


def stopped(ratios, cases, threshold=DEFAULT_THRESHOLD):
    """The verdict at which `ab` stops, asking after every pair."""
    for count in range(1, len(ratios) + 1):
        judgement = judge(ratios[:count], threshold, cases)
        if judgement.decided:
            break
    return judgement.verdict


def ab_rate(source, cases, pairs, trials, *, slowdown=1.0, threshold=DEFAULT_THRESHOLD, seed=0):
    """As `diff_rate`, within a budget of `pairs`."""
    rng, hits = np.random.default_rng(seed), 0
    for _ in range(trials):
        ratios = pair_ratios(source, rng, cases, pairs)
        if slowdown != 1:
            ratios = ratios[[rng.integers(cases)]] * slowdown
        hits += any(stopped(row, cases, threshold) == Verdict.SLOWER for row in ratios.tolist())
    return hits / trials
