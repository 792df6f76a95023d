"""Made-up results of collectives, on links with a fixed cost and a cost for each byte."""

from itertools import combinations

from flopwatt.analysis.summary import summarize
from flopwatt.schema.result import NODES, Energy, Ran, Rank, Round, Work
from support.records import bare

KIB, MIB, GIB = 2**10, 2**20, 2**30
SIZES = (KIB, 64 * KIB, MIB, 16 * MIB, 256 * MIB, GIB)
# Each round's time, as a share of the true one.
_ROUNDS = (1.0, 0.99, 1.01)


def _slot(cards):
    if len(cards) > 1 and cards[-1] - cards[0] == len(cards) - 1:
        return f"cuda:{cards[0]}-{cards[-1]}"
    return "cuda:" + "+".join(map(str, cards))


def exchange(
    size=MIB,
    workload="all_reduce",
    cards=(0, 1),
    *,
    backend="torch",
    fixed_s=10e-6,
    bytes_per_s=100e9,
    library="NCCL 2.27.5",
    link="NVLink",
    nodes=1,
    rounds=3,
    slow_rank=None,
    watts=None,
    status="ok",
    **fields,
):
    """A call takes `fixed_s + size / bytes_per_s`. With `slow_rank`, the others take half of it."""
    count, seconds = len(cards) * nodes, fixed_s + size / bytes_per_s
    factor = 2 * (count - 1) / count if workload == "all_reduce" else float(count > 1)
    own = [seconds if slow_rank in (None, rank) else seconds / 2 for rank in range(count)]
    places = [(f"n{n}" if nodes > 1 else None, f"cuda:{c}") for n in range(nodes) for c in cards]
    case = f"{workload}(bytes={size},ranks={count})/fp32"
    defaults = {
        "case": case,
        "fingerprint": case,
        "workload": workload,
        "params": {"bytes": size, "ranks": count},
        "device": _slot(cards),
        "device_name": "NVIDIA H100",
        "options": {NODES: str(nodes)} if nodes > 1 else {},
        "work": Work(bytes=size, ranks=count, bus_bytes=size * factor),
        "ranks": tuple(
            Rank(node=node, device=device, latency_s=time if status == "ok" else None)
            for (node, device), time in zip(places, own, strict=True)
        ),
    }
    if status != "ok":
        return bare(backend, status, **defaults | fields)

    def one_round(share):
        read = {"source": "nvml", "sensor": "nvml", "scope": "device", "watts": watts}
        return Round(
            count=100,
            median_s=seconds * share,
            rank_medians_s=tuple(time * share for time in own),
            calls_per_s=1 / (seconds * share),
            energy=Energy(joules_per_call=watts * seconds * share, **read) if watts else None,
        )

    measured = {
        "ran": Ran(precision="fp32", library=library, link=link),
        "relative_error": 3e-8,
        "rounds": tuple(map(one_round, _ROUNDS[:rounds])),
    }
    return summarize(bare(backend, **defaults | measured | fields))


def sweep(sizes=SIZES, *args, **fields):
    return [exchange(size, *args, **fields) for size in sizes]


def pairs(cards=8, size=256 * MIB, each=lambda pair: {}, **fields):
    """`send_recv` on every pair of cards. `each` gives a pair's own fields."""
    return [
        exchange(size, "send_recv", pair, **fields | each(pair))
        for pair in combinations(range(cards), 2)
    ]


def step(cards=(0, 1), nodes=1, **fields):
    """A data-parallel training step, which has several ranks and is no collective."""
    count = len(cards) * nodes
    case = f"mlp(ranks={count},step=train)/fp32"
    own = {
        "workload": "mlp",
        "case": case,
        "fingerprint": case,
        "params": {"ranks": count, "step": "train"},
        "work": Work(flops=10**9 * count, bytes=MIB * count, ranks=count),
    }
    return exchange(cards=cards, nodes=nodes, **own | fields)
