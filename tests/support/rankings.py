"""Runs made of recorded and simulated noise, and how often their rankings mislead.

A source takes a generator and a shape, cases by targets by rounds. It gives logarithms of times
for equal targets: each round's median, and what its ratios are taken from. Then it gives the
machine's state in each round, whose mean is the truth that a result's own interval should hold.
"""

import csv
import gzip
from collections import Counter
from functools import cache, partial
from itertools import combinations

import numpy as np

from flopwatt.analysis.ranking import Rank, among_pairs, case_rankings, ranked
from flopwatt.analysis.ratios import ratios_in
from flopwatt.analysis.undecided import undecided
from flopwatt.schema.result import Latency, Round
from flopwatt.schema.run import Settings
from support import noise
from support.records import bare, run_of

RECORDING = noise.RECORDING.with_name("five_runtimes.csv.gz")
# On the recording, a round's time varies by about this much for all who take turns in it.
SHARED = 0.2


def result(times, backend="torch", groups=None, turns=None, **fields):
    """An ok result with these rounds' medians. With `groups`, the rounds took turns."""
    rounds = tuple(
        Round(count=100, median_s=time, group=group, turns_s=None if group is None else turn)
        for time, group, turn in zip(
            times, groups or [None] * len(times), turns or times, strict=False
        )
    )
    ordered = sorted(times)
    median = (ordered[len(times) // 2] + ordered[(len(times) - 1) // 2]) / 2
    return bare(backend, **{"rounds": rounds, "latency_s": Latency(median=median), **fields})


def run_from(medians, turns, in_turns, counts=None, **settings):
    """`counts` gives how many of its rounds each result has, by case and target."""
    medians, turns = np.exp(medians).tolist(), np.exp(turns).tolist()
    results = [
        result(
            times[: None if counts is None else counts[case, target]],
            str(target),
            range(1000 * case, 1000 * (case + 1)) if in_turns else None,
            turns[case][target],
            case=str(case),
        )
        for case, row in enumerate(medians)
        for target, times in enumerate(row)
    ]
    return run_of(*results, settings=Settings(**settings))


@cache
def recorded(column):
    """By case, target and round."""
    with gzip.open(RECORDING, "rt") as file:
        return np.log([float(row[column]) for row in csv.DictReader(file)]).reshape(3, 5, 12)


def recording(rng, shape, in_turns):
    """Up to 12 rounds in any order, less each result's mean. A case may be drawn twice.

    Each round gets a random sign. Without that, many rounds would average to exactly nothing.
    """
    cases, targets, rounds = shape
    chosen, signs = rng.permutation(5)[:targets], rng.choice([-1, 1], (cases, 1, rounds))
    draws = [(case % 3, rng.permutation(12)[:rounds]) for case in rng.permutation(6)[:cases]]
    columns = ("median_ns", "turns_ns") if in_turns else ("apart_ns", "apart_ns")
    centred = (recorded(name) - recorded(name).mean(-1, keepdims=True) for name in columns)
    drawn = [signs * [logs[case][chosen][:, at] for case, at in draws] for logs in centred]
    return *drawn, np.zeros(rounds)


def _simulated(draw, wander=0.0):
    def source(rng, shape, in_turns):
        state = rng.normal(0, wander, shape[2]).cumsum()
        logs = draw(rng, shape) + state
        if in_turns:
            logs = logs + rng.normal(0, SHARED, (shape[0], 1, shape[2]))
        return logs, logs, state

    source.__name__ = draw.__name__
    return source


@_simulated
def heavy_tails(rng, shape):
    return noise.heavy_tails(rng, shape)


@_simulated
def two_modes(rng, shape):
    return noise.two_modes(rng, shape) - np.log(1.3) / 2


@partial(_simulated, wander=0.02)
def drift(rng, shape):
    return rng.normal(0, 0.05, shape)


@_simulated
def one_noisy_target(rng, shape):
    """The first varies four times as much as the others."""
    return rng.normal(0, 0.05, shape) * np.array([4] + [1] * (shape[1] - 1))[:, None]


SOURCES = (recording, heavy_tails, two_modes, drift, one_noisy_target)


def with_budget(medians, turns, in_turns):
    """The run as it ends, if each undecided result has further rounds while there are any."""
    counts, most = np.full(medians.shape[:2], 3), medians.shape[2]
    for extra in range(3, most + 1):
        run = run_from(medians, turns, in_turns, counts, rounds=3, budget_s=30.0)
        wanted = [(int(r.case), int(r.backend)) for r in undecided(run)] if extra < most else []
        # One that sat out a round would come back to other groups than those of its places.
        wanted = [at for at in wanted if counts[at] == extra]
        if not wanted:
            return run
        for at in wanted:
            counts[at] += 1
    raise AssertionError


def error_rates(source, cases, targets, trials, *, in_turns=True, rounds=3, budget=False, seed=0):
    """For equal targets, the shares of: cases ranked apart, and intervals that hold the truth."""
    rng, counts = np.random.default_rng(seed), Counter()
    for _ in range(trials):
        *logs, state = source(rng, (cases, targets, rounds), in_turns)
        run = ranked(with_budget(*logs, in_turns) if budget else run_from(*logs, in_turns))
        counts["apart"] += len({r.case for r in run.results if r.vs_best.low > 1})
        for each in run.results:
            truth = np.exp(state[: len(each.rounds)].mean())
            held = each.latency_s.low <= truth <= each.latency_s.high
            counts["own"] += held
            counts["first"] += held and each.backend == "0"
            counts["ratios"] += each.vs_best.low <= 1 <= each.vs_best.high
    total = trials * cases
    return {
        "apart": counts["apart"] / total,
        # The best has no ratio to miss.
        "ratios": (counts["ratios"] - total) / (total * (targets - 1)),
        "own": counts["own"] / (total * targets),
        "first": counts["first"] / total,
    }


def gaps_called(rounds, *, in_turns=True, every=1, **settings):
    """Over each choice of the recording's rounds, judged by the mean of all twelve.

    The shares of gaps over 15% that are called: between any two targets, and to the best.
    """
    columns = ("median_ns", "turns_ns") if in_turns else ("apart_ns", "apart_ns")
    truth, gap = recorded("turns_ns").mean(-1).ravel(), np.log(1.15)
    pairs, to_best = [], []
    for chosen in list(combinations(range(12), rounds))[::every]:
        run = run_from(*(recorded(name)[..., chosen] for name in columns), in_turns, **settings)
        ratios = ratios_in(run)
        for a, b in np.argwhere(truth[:, None] - truth > gap).tolist():
            if a // 5 == b // 5:
                pairs.append(ratios.of(a, b, among_pairs(4)).low > 1)
        for ranking, true in zip(case_rankings(run), truth.reshape(3, 5), strict=True):
            behind = [s for s in ranking.standings if true[int(s.result.backend)] - min(true) > gap]
            to_best += [standing.verdict == Rank.SLOWER for standing in behind]
    return float(np.mean(pairs)), float(np.mean(to_best))
