"""Seeded runs of `fleet --pairs`, on its real schedule. Nodes are counted from 0."""

from datetime import timedelta
from functools import cache

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from flopwatt.features.fleet.schedule import round_robin
from flopwatt.features.outliers.verdict import find_outliers
from flopwatt.schema.result import Latency, Rank, Throughput
from flopwatt.schema.run import NODE_TAG
from support.collective_runs import GIB, exchange
from support.fleets import fleet, node_name


class Plan(Struct, kw_only=True):
    """The arguments of `paired`."""

    nodes: int = 16
    partners: int = 3
    # In place of the schedule's.
    pairs: tuple = ()
    sizes: tuple = (GIB,)
    seed: int = 0
    # Standard deviations: of each result, and of a node in all its pairs.
    noise: float = 0.03
    node_spread: float = 0.0
    # The share of its rate that a node or a pair loses: at every size, and at the first.
    slow: dict = {}
    slow_in_one: dict = {}
    # The status of a node's or a pair's first size.
    failing: dict = {}
    # How many nodes share a switch, and the share of its rate that a pair loses across switches.
    switch: int = 1
    across: float = 0.0
    hour: int = 0


@cache
def schedule(nodes, partners=3):
    numbers = {node_name(node): node for node in range(nodes)}
    return [(numbers[a], numbers[b]) for each in round_robin(numbers, partners) for a, b in each]


def partners_of(node, nodes):
    return sorted(sum(pair) - node for pair in schedule(nodes) if node in pair)


@cache
def _node_run(node):
    return next(fleet(nodes=1, cards=2, cases=0, first=node))


@cache
def _template(size, status):
    reason = None if status == "ok" else "planted fault"
    return exchange(size, nodes=2, link="InfiniBand", rounds=1, status=status, reason=reason)


def paired(**arguments):
    """Yields each pair's run. A pair is as fast as its slower node."""
    plan = Plan(**arguments)
    random = np.random.default_rng(plan.seed)
    speeds = np.exp(random.normal(0, plan.node_spread, plan.nodes))
    for pair in plan.pairs or schedule(plan.nodes, plan.partners):
        speed = min(speeds[node] * (1 - plan.slow.get(node, 0)) for node in pair)
        speed *= 1 - plan.slow.get(pair, 0)
        speed *= 1 - plan.across * (pair[0] // plan.switch != pair[1] // plan.switch)
        ranks = tuple(Rank(node=node_name(n), device=f"cuda:{c}") for n in pair for c in (0, 1))
        results = []
        for index, size in enumerate(plan.sizes):
            faults = [] if index else [*pair, pair]
            status = next(filter(None, map(plan.failing.get, faults)), "ok")
            result = replace(_template(size, status), ranks=ranks)
            if status == "ok":
                lost = max((plan.slow_in_one.get(each, 0) for each in faults), default=0)
                rate = float(40e9 / size * speed * (1 - lost) * random.lognormal(0, plan.noise))
                figures = Throughput(calls_per_s=rate, method="queued calls")
                result = replace(result, throughput=figures, latency_s=Latency(median=1 / rate))
            results.append(result)
        run = _node_run(pair[0])
        yield replace(
            run,
            id=f"{run.id}-{pair[1]}-{plan.hour}",
            started=run.started + timedelta(hours=plan.hour),
            finished=run.finished + timedelta(hours=plan.hour),
            suite="link",
            tags={NODE_TAG: node_name(pair[0])},
            results=tuple(results),
        )


def pair_alarm_rate(seeds, **plan):
    """The share of healthy fleets that give any finding."""
    return float(np.mean([bool(find_outliers(paired(seed=s, **plan)).findings) for s in seeds]))


def pair_detection_rates(seeds, nodes, faulty, gap, **plan):
    """The share of slow nodes that are named, and of fleets in which a partner of one is."""
    found = blamed = 0
    for seed in seeds:
        slow = np.random.default_rng([seed, 1]).choice(nodes, faulty, replace=False).tolist()
        runs = paired(seed=seed, nodes=nodes, slow=dict.fromkeys(slow, gap), **plan)
        named = {each.node for each in find_outliers(runs).findings if not each.pair}
        found += len(named & set(map(node_name, slow)))
        partners = {other for node in slow for other in partners_of(node, nodes)} - set(slow)
        blamed += bool(named & set(map(node_name, partners)))
    return found / faulty / len(seeds), blamed / len(seeds)
