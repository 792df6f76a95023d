"""Seeded fleets of GPU nodes, as the runs that they would write.

Faults are planted by `(node, card)`, both counted from 0: `fleet(slow={(2, 5): 0.12})`.
"""

from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
from msgspec import Struct

from flopwatt.features.outliers.verdict import find_outliers
from flopwatt.schema.accelerator import Accelerator, Link
from flopwatt.schema.power import Energy
from flopwatt.schema.result import Latency, Ran, Result, Round, Throughput
from flopwatt.schema.run import NODE_TAG, Machine, Run, Selection, Settings
from flopwatt.schema.soak import Fade, Soak

START = datetime(2026, 12, 25, 10, 30, tzinfo=UTC)
SOFTWARE = {"flopwatt": "0.1.0", "python": "3.12.3", "torch": "2.13.0", "torch.cuda": "13.0"}
# What a healthy H200 loses under its power cap.
HEALTHY_DROP = 0.15
_RAN = Ran(precision="bf16", device="cuda")


class Plan(Struct, kw_only=True):
    """The arguments of `fleet`."""

    nodes: int = 8
    cards: int = 8
    cases: int = 20
    seed: int = 0
    # The number of the first node, so that two fleets can be joined.
    first: int = 0
    model: str = "NVIDIA H200"
    cpu: str = "AMD EPYC 9654"
    speed: float = 1.0
    # Standard deviations: of a card in all its cases, of each case alone, of a node's cards.
    spread: float = 0.02
    noise: float = 0.005
    node_spread: float = 0.0
    # Whether each node has a soak run too.
    soak: bool = False
    # For files of a real size.
    rounds: int = 0
    samples: int = 0
    # The share of its rate that a card loses: everywhere, in case 0, and once it is hot.
    slow: dict = {}
    slow_in_one: dict = {}
    fading: dict = {}
    # The share of power that it draws on top.
    hungry: dict = {}
    # The status of its case 0.
    failing: dict = {}
    # Cards that fell off the bus.
    missing: tuple = ()
    # Fields of its `Accelerator`.
    facts: dict = {}


def node_name(node):
    return f"gpu{node:04d}"


def uuid_of(node, card):
    return f"GPU-{node:08x}-0000-4000-8000-{card:012x}"


def pci_of(card):
    return f"0000:{0x18 + 0x10 * card:02x}:00.0"


@cache
def case_name(case):
    size = 1024 + 256 * case
    return f"gemm(m={size},n={size},k={size})/bf16"


def fleet(**arguments):
    """Yields each node's run, then its soak if `soak`. See `Plan`."""
    plan = Plan(**arguments)
    random = np.random.default_rng([plan.seed, plan.first])
    for node in range(plan.first, plan.first + plan.nodes):
        # Speed, power, and the share kept under soak: each varies by node, by card and by case.
        factors = np.exp(
            random.normal(0, plan.node_spread, (3, 1, 1))
            + random.normal(0, plan.spread, (3, plan.cards, 1))
            + random.normal(0, plan.noise, (3, plan.cards, plan.cases + 1))
        ).tolist()
        cards = [card for card in range(plan.cards) if (node, card) not in plan.missing]
        machine = Machine(
            host=node_name(node),
            hardware="-".join([*plan.cpu.lower().split()[1:], "192c"])
            + (f"-{len(cards)}x-{_model(plan)}" if cards else ""),
            cpu=plan.cpu,
            logical_cores=192,
            accelerators=tuple(_card(plan, node, card) for card in cards),
        )
        benches, soaks = [], []
        for slot, card in enumerate(cards):
            speed, power, kept = (factor[card] for factor in factors)
            where = (plan, (node, card), slot)
            benches += [_bench(*where, c, speed[c], power[c]) for c in range(plan.cases)]
            if plan.soak:
                soaks.append(_soak(*where, speed[-1], power[-1], kept[-1]))
        yield _run(node, machine, benches, "standard", 0)
        if plan.soak:
            yield _run(node, machine, soaks, "gemm", 1)


def _model(plan):
    return "-".join(plan.model.lower().split()[1:])


def _card(plan, node, card):
    facts = {
        "uuid": uuid_of(node, card),
        "pci": pci_of(card),
        "driver": "nvidia",
        "driver_version": "580.65.06",
        "memory_bytes": 141 * 2**30,
        "power_limit_watts": 700.0,
        "pcie": Link(generation=1 + 4 * (card % 2), width=16, max_generation=5, max_width=16),
        "ecc": True,
        **plan.facts.get((node, card), {}),
    }
    return Accelerator(vendor="NVIDIA", name=plan.model, model=_model(plan), **facts)


def _run(node, machine, results, suite, hour):
    started = START + timedelta(hours=hour)
    return Run(
        id=f"{started:%Y%m%dT%H%M%SZ}-{node:08x}",
        started=started,
        finished=started + timedelta(minutes=10),
        complete=True,
        suite=suite,
        tags={NODE_TAG: machine.host},
        software=SOFTWARE,
        settings=Settings(selection=Selection(what=suite)),
        machine=machine,
        results=tuple(results),
    )


def _result(plan, at, slot, case, status="ok", **fields):
    return Result(
        case=case_name(case),
        workload="gemm",
        precision="bf16",
        fingerprint=f"{case:016x}",
        backend="torch",
        device=f"cuda:{slot}",
        device_name=plan.model,
        device_uuid=uuid_of(*at),
        device_pci=pci_of(at[1]),
        status=status,
        **fields,
    )


def _figures(plan, at, rate, power):
    watts = 600 * power * (1 + plan.hungry.get(at, 0))
    return {
        "ran": _RAN,
        "throughput": Throughput(calls_per_s=rate, method="queued calls"),
        "energy": Energy(joules_per_call=watts / rate, watts=watts, sensor="nvml", scope="device"),
    }


def _bench(plan, at, slot, case, speed, power):
    if case == 0 and at in plan.failing:
        return _result(plan, at, slot, case, plan.failing[at], reason="planted fault")
    rate = 9000 / (1 + case) * plan.speed * speed * (1 - plan.slow.get(at, 0))
    if case == 0:
        rate *= 1 - plan.slow_in_one.get(at, 0)
    rounds = tuple(
        Round(
            count=plan.samples,
            median_s=1 / rate,
            calls_per_s=rate,
            samples_s=(float(f"{1 / rate:.5g}"),) * plan.samples,
        )
        for _ in range(plan.rounds)
    )
    figures = _figures(plan, at, rate, power)
    return _result(
        plan, at, slot, case, latency_s=Latency(median=1 / rate), rounds=rounds, **figures
    )


def _soak(plan, at, slot, speed, power, kept):
    burst = 700 * plan.speed * speed * (1 - plan.slow.get(at, 0))
    settled = burst * (1 - HEALTHY_DROP) * kept * (1 - plan.fading.get(at, 0))
    fade = Fade(
        burst_calls_per_s=burst,
        settled_calls_per_s=settled,
        drop=1 - settled / burst,
        drop_began_s=1.0,
        cause="thermal" if at in plan.fading else "power cap",
        peak_temperature_c=90.0 if at in plan.fading else 68.0 + at[1] % 4,
    )
    soak = Soak(planned_s=600, duration_s=600, checks=20, fade=fade)
    figures = _figures(plan, at, settled, power)
    return _result(plan, at, slot, 28, kind="soak", soak=soak, **figures)


# The ways in which healthy cards may differ by 2%.
SPREADS = {
    "by card": {"spread": 0.02, "noise": 0.0},
    "by case": {"spread": 0.0, "noise": 0.02},
    "by card and case": {"spread": 0.0142, "noise": 0.0142},
    "by card and node": {"spread": 0.0142, "noise": 0.0, "node_spread": 0.0142},
}


def alarm_rate(seeds, **plan):
    """The share of healthy fleets that give any finding."""
    verdicts = (find_outliers(fleet(seed=seed, soak=True, **plan)) for seed in seeds)
    return float(np.mean([bool(verdict.findings) for verdict in verdicts]))


def detection_rates(seeds, slow=0.12, fade=0.2, nodes=8, **plan):
    """How often the slow, the fading and the missing card are each named."""
    planted = {"slow": (1 % nodes, 2), "fading": (4 % nodes, 7), "absent": (6 % nodes, 3)}
    faults = {"slow": {planted["slow"]: slow}, "fading": {planted["fading"]: fade}}
    if nodes > 1:
        faults["missing"] = (planted["absent"],)
    else:
        del planted["absent"]
    hits = dict.fromkeys(planted, 0)
    for seed in seeds:
        verdict = find_outliers(fleet(seed=seed, nodes=nodes, soak=True, **faults, **plan))
        named = {(f.kind, f.node, f.pci) for f in verdict.findings}
        for kind, (node, card) in planted.items():
            hits[kind] += (kind, node_name(node), pci_of(card)) in named
    return {kind: count / len(seeds) for kind, count in hits.items()}
