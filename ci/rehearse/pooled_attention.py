"""Attention needs opset 23, and the CUDA provider has MaxPool only up to opset 21."""

from flopwatt import Builder, Tensor, workload


@workload
def pooled_attention(g: Builder) -> Tensor:
    x = g.max_pool(g.input("x", (1, 2, 32, 128)), kernel=2, stride=2)
    return g.gelu(g.attention(x, x, x))
