"""Simulated machines for `tune`'s search, on which the true best is known."""

import math
import random
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from flopwatt.features.tune.search.goal import Goal
from flopwatt.features.tune.search.loop import Search
from flopwatt.features.tune.trials import Space
from flopwatt.schema.tune import Figures, Objective, Setting

SHAPES = ("plateau", "cliff", "peak")
BACKENDS = ("onnxruntime", "openvino", "torch")
THREADS = (1, 2, 4, 8)
BATCHES = (1, 2, 4, 8, 16, 32, 64, 128)
TRIAL_S = 0.3
THROUGHPUT = Goal(Objective.THROUGHPUT)


def setting(backend="onnxruntime", threads=8, batch=1, instances=1, precision="fp32", **options):
    return Setting(
        backend=backend,
        device="cpu",
        precision=precision,
        threads=threads,
        batch=batch,
        instances=instances,
        options=options,
        case=f"model[batch={batch},{precision}]",
    )


def surface(shape, rng):
    """The true items a second of 96 settings. Each runtime has its own level and bends."""
    rates = {}
    bend, rise = rng.uniform(2, 5.5), rng.uniform(0.12, 0.35)
    for backend in BACKENDS:
        level, own_bend = rng.gauss(0, 0.2), bend + rng.uniform(-1, 1)
        scaling, best_threads = rng.uniform(0.15, 0.55), rng.uniform(1, 3)
        fall = rng.uniform(0.5, 1.5)
        for (t, threads), (b, batch) in product(enumerate(THREADS), enumerate(BATCHES)):
            past = b - own_bend - 0.3 * (t - 1.5)
            if shape == "plateau":
                log = rise * min(past, 0) + scaling * min(t, best_threads)
            elif shape == "cliff":
                log = (rise * past if past <= 0 else -fall) + scaling * min(t, best_threads)
            else:
                log = -rise * (math.hypot(past, 1) - 1) + scaling * (
                    1 - abs(t - best_threads + 0.5)
                )
            rates[setting(backend, threads, batch)] = 100 * math.exp(
                level + log + rng.gauss(0, 0.02)
            )
    return rates


@dataclass
class Machine:
    """`Trials` on a clock of its own. A trial that has begun runs to its end, however late."""

    rates: dict
    rng: random.Random = field(default_factory=lambda: random.Random(0))
    noise: float = 0.12
    # The share of the noise's variance that stays with a setting until it gets a new process.
    of_process: float = 1 / 3
    drift: float = 0.0
    p99_s: float | None = None
    failing: frozenset = frozenset()
    # Seconds: to start a backend's process at some threads, to prepare a setting in it, to convert
    # for a backend (once), and to change the option `watts`.
    start_s: dict = field(default_factory=dict)
    prepare_s: dict = field(default_factory=dict)
    convert_s: dict = field(default_factory=dict)
    switch_s: float = 0.0
    # What `cost_s` says, as a multiple of the truth, by backend.
    misjudged: dict = field(default_factory=dict)

    def __post_init__(self):
        self.clock, self.watts = 0.0, None
        self.held, self.converted, self.luck, self.taken = set(), set(), {}, []

    def now(self):
        return self.clock

    def cost_s(self, settings, *, fresh):
        return sum(c * self.misjudged.get(s.backend, 1) for s, c in self.costs(settings, fresh))

    def costs(self, settings, fresh):
        held = () if fresh else self.held
        started = {(s.backend, s.threads) for s in held} if self.start_s else set()
        converted, watts = set(self.converted), self.watts
        for s in settings:
            cost = TRIAL_S + (self.prepare_s.get(s, 0) if self.prepare_s and s not in held else 0)
            cost += 0 if (s.backend, s.threads) in started else self.start_s.get(s.backend, 0)
            cost += 0 if s.backend in converted else self.convert_s.get(s.backend, 0)
            cost += 0 if s.options.get("watts") == watts else self.switch_s
            started.add((s.backend, s.threads))
            converted.add(s.backend)
            watts = s.options.get("watts")
            yield s, cost

    def take(self, settings, *, fresh, until_s):
        self.taken.append((tuple(settings), fresh))
        level, found = self.rng.gauss(0, self.drift), {}
        for s, cost in list(self.costs(settings, fresh)):
            if self.clock >= until_s:
                break
            self.clock += cost
            self.held.add(s)
            self.converted.add(s.backend)
            self.watts = s.options.get("watts")
            if fresh or s not in self.luck:
                self.luck[s] = self.rng.gauss(0, self.noise * math.sqrt(self.of_process))
            own = self.rng.gauss(0, self.noise * math.sqrt(1 - self.of_process))
            rate = self.rates[s] * math.exp(level + self.luck[s] + own)
            if self.clock <= until_s:
                found[s] = None if s in self.failing else self.figures(s, rate)
        return found

    def drop(self, settings):
        self.held -= set(settings)

    def figures(self, s, rate):
        latency_s = s.batch * s.instances / rate
        served = None
        if self.p99_s and latency_s < self.p99_s:
            served = rate * (1 - latency_s / self.p99_s)
        return Figures(
            latency_s=latency_s, items_per_s=rate, served_per_s=served, joules_per_item=50 / rate
        )

    def search(self, budget_s, goal=THROUGHPUT, defaults=None, ladders=None, **more):
        defaults = (setting(),) if defaults is None else defaults
        space = Space(settings=tuple(self.rates), ladders=ladders or {}, defaults=defaults)
        return Search(space, self, goal, until_s=budget_s, **more)


def drawn(shape, seed, *, uneven=False, converting=False, misjudged=False, failures=False, **more):
    rng = random.Random(f"{shape} {seed}")
    rates = surface(shape, rng)
    if uneven:
        more["start_s"] = {backend: rng.uniform(1, 8) for backend in BACKENDS}
        usual = {backend: rng.uniform(1, 4) for backend in BACKENDS}
        more["prepare_s"] = {s: usual[s.backend] * rng.uniform(1, 1.25) for s in rates}
    if converting:
        more["convert_s"] = {BACKENDS[-1]: rng.uniform(30, 60)}
    if misjudged:
        more["misjudged"] = {backend: rng.choice((0.5, 2)) for backend in BACKENDS}
    if failures:
        too_large, broken = rng.choice(BATCHES[-3:]), rng.choice((*BACKENDS[1:], None))
        fails = [
            s for s in rates if s.batch >= too_large or s.backend == broken or rng.random() < 0.05
        ]
        more["failing"] = frozenset(fails) - {setting()}
    return Machine(rates, rng, **more)


class Rates(NamedTuple):
    # The share of searches whose choice was within 5% of the true best, and the mean shortfall.
    near: float
    shortfall: float
    # The share that gave the gain an interval, the share of those that held it, and its mean error.
    stated: float
    covered: float
    bias: float
    # Shares of the budget.
    mean_time: float
    longest_time: float
    tried: float


def rates_of(shapes, seeds, budget_s=None, **conditions):
    """With no budget, each search gets a third of the time of a grid of ten rounds."""
    shares, covered, errors, times, tried = [], [], [], [], []
    for shape, seed in product(shapes, seeds):
        machine = drawn(shape, seed, **conditions)
        allowed_s = budget_s or 10 * len(machine.rates) * TRIAL_S / 3
        standing = machine.search(allowed_s, Goal(Objective.THROUGHPUT, machine.p99_s)).run()
        goal = Goal(Objective.THROUGHPUT, machine.p99_s)
        truth = {
            s: goal.value(machine.figures(s, rate)) or 1e-9
            for s, rate in machine.rates.items()
            if s not in machine.failing
        }
        shares.append(truth.get(standing.best, 0) / max(truth.values()))
        if (gain := standing.gain) and gain.low:
            true_gain = truth[standing.best] / truth[standing.defaults]
            covered.append(gain.low <= true_gain <= gain.high)
            errors.append(math.log(gain.ratio / true_gain))
        times.append(machine.clock / allowed_s)
        tried.append(len(standing.figures))
    return Rates(
        near=_mean([share >= 0.95 for share in shares]),
        shortfall=1 - _mean(shares),
        stated=len(covered) / len(shares),
        covered=_mean(covered),
        bias=_mean(errors),
        mean_time=_mean(times),
        longest_time=max(times),
        tried=_mean(tried),
    )


def _mean(values):
    return sum(values) / len(values) if values else math.nan
