"""Burst and sustained rates beside hand-written loops, in alternation."""

from collections.abc import Callable
from functools import partial

import internals
import torch
from context import context, sized
from goals import attempt, conclude
from loops import Loop, compare, counts, gemm_loop, normal

SIZE = sized(8192, 64)
BATCH, HEADS, LENGTH, HEAD_DIM = sized((4, 32, 4096, 128), (1, 2, 32, 64))
PAIRS = 4
LEAST = 0.97


def attention_loop() -> Loop:
    qkv = [normal(BATCH, HEADS, LENGTH, HEAD_DIM) for _ in range(3)]
    return partial(torch.nn.functional.scaled_dot_product_attention, *qkv, is_causal=True)


def contest(name: str, workload: str, params: internals.Params, loop: Callable[[], Loop]) -> None:
    with attempt(name):
        ready = internals.prepare("torch", context().device, workload, params, "bf16")
        if counts(name, ready):
            hand = loop()
            for kind in ("burst", "sustained"):
                compare(name, ready, hand, kind, PAIRS, LEAST)


def main() -> None:
    contest(f"gemm {SIZE}", "gemm", dict.fromkeys("mnk", SIZE), partial(gemm_loop, SIZE))
    shape = {"batch": BATCH, "heads": HEADS, "q_len": LENGTH, "head_dim": HEAD_DIM, "causal": True}
    contest("causal attention", "attention", shape, attention_loop)


if __name__ == "__main__":
    conclude(main)
