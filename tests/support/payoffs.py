"""Made-up results of `linear` in several forms, whose rounds took turns."""

from flopwatt.schema.fidelity import Fidelity
from flopwatt.schema.result import Ran, Work
from support import rankings

# Rounds wander by 1%, in another order for a narrow form than for a dense one.
_WANDER = (1.0, 1.01, 0.99)


def linear(precision, m, ms, backend="torch", rounds=3, *, ran=None, params=None, **fields):
    """`ran` and `params` add to the usual ones."""
    params = {"m": m, "n": 4096, "k": 4096, **(params or {})}
    usual, named = {"precision": precision}, {"workload": "linear", "params": params}
    if precision == "int4":
        usual |= {"activations": "bf16", "bits_per_weight": 4.5}
        usual["group_size"] = params.get("group", 32)
        named |= {"defaults": {"group": 32}, "fidelity": Fidelity(cosine=0.9953)}
    group = (usual | (ran or {})).get("group_size")
    work = Work(sparsity=params.get("sparsity"), group_size=group, is_linear=True)
    named |= {"ran": Ran(**usual | (ran or {})), "work": work}
    named |= fields
    shape = ",".join(f"{name}={value}" for name, value in named["params"].items())
    named |= {"case": f"{named['workload']}({shape})/{precision}", "precision": precision}
    turn = int(precision.startswith("int")) + ("sparsity" in params)
    times = [ms / 1000 * _WANDER[(n + turn) % 3] for n in range(rounds)]
    return rankings.result(times, backend, range(10 * m, 10 * m + rounds), **named)


def sweep(precision, ms_by_m, *arguments, **fields):
    return [linear(precision, m, ms, *arguments, **fields) for m, ms in ms_by_m.items()]
