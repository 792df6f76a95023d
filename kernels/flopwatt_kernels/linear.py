"""A linear layer: the product that language models spend most of their time in."""

from flopwatt import Builder, Tensor, workload
from flopwatt_kernels.checks import at_least_one


@workload
def linear(g: Builder, m: int = 1, n: int = 4096, k: int = 4096) -> Tensor:
    """An m × k input times a constant n × k weight, which a runtime may pack."""
    at_least_one(m=m, n=n, k=k)
    g.items = m
    # The product has unit variance at any k, so fp16 cannot overflow.
    std = k**-0.25
    return g.linear(g.input("x", (m, k), std=std), g.weight("weight", (n, k), std=std))
