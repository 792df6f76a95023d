"""Hand-written torch loops, and flopwatt's rate beside theirs."""

import time
from collections.abc import Callable
from functools import partial

import internals
import torch
from context import context, on_card, sized
from goals import at_least, figure, holds
from pairs import ratio

Loop = Callable[[], object]

DEVICE = context().device.kind
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# The lengths of flopwatt's own windows.
BURST_S, REST_S, RAMP_S, WINDOW_S = sized((0.025, 0.2, 0.3, 0.5), (0.005, 0, 0.01, 0.01))

synchronize = torch.get_device_module(DEVICE).synchronize


def normal(*shape: int, precision: str = "bf16") -> torch.Tensor:
    return torch.randn(shape, device=DEVICE).to(DTYPES[precision])


def gemm_loop(size: int, precision: str = "bf16") -> Loop:
    a, b, out = (normal(size, size, precision=precision) for _ in range(3))
    return partial(torch.mm, a, b, out=out)


def repeat(call: Loop, calls: int) -> None:
    for _ in range(calls):
        call()


def rate_by_hand(call: Loop, untimed: int, timed: int) -> float:
    """Calls a second: on a card, between two events."""
    repeat(call, untimed)
    if not on_card():
        began = time.perf_counter()
        repeat(call, timed)
        return timed / (time.perf_counter() - began)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    repeat(call, timed)
    end.record()
    end.synchronize()
    return timed / start.elapsed_time(end) * 1e3


def _burst_by_hand(call: Loop, rate: float) -> float:
    time.sleep(REST_S)
    return rate_by_hand(call, 1, max(1, round(BURST_S * rate)))


def _sustained_by_hand(call: Loop, rate: float) -> float:
    return rate_by_hand(call, round(RAMP_S * rate), max(3, round(WINDOW_S * rate)))


_KINDS = {
    "burst": (internals.burst_rate, _burst_by_hand),
    "sustained": (internals.sustained_rate, _sustained_by_hand),
}


def counts(name: str, ready: internals.Ready) -> bool:
    """Whether to time it. A trial does so whatever its outputs, in order to run that code."""
    holds(f"{name}: is ok", not ready.fault, ready.fault or f"error {figure(ready.error):.1e}")
    return not ready.fault or context().trial


def compare(
    name: str, ready: internals.Ready, hand: Loop, kind: str, pairs: int, least: float
) -> None:
    """A `burst` or `sustained` rate, in alternation."""
    by_flopwatt, by_hand = _KINDS[kind]
    guess, seen = rate_by_hand(hand, 3, 5), []

    def ours() -> float:
        seen.append(by_flopwatt(ready.call, guess))
        return seen[-1]

    found = ratio(ours, partial(by_hand, hand, guess), sized(pairs, 2), rest_s=REST_S)
    amount, unit = (ready.flops / 1e12, "TOP/s") if ready.flops else (ready.bytes / 1e9, "GB/s")
    note = f"{found.note}, {amount * sum(seen) / len(seen):.1f} {unit}"
    at_least(f"{name}, {kind} / hand-written loop", found.median, least, note)
