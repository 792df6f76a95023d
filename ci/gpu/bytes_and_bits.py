"""fp8 and int8 gemm, `copy` and `transfer` beside hand-written loops, in alternation."""

from collections.abc import Callable, Iterator
from functools import partial

import internals
import torch
from context import context, on_card, sized
from goals import attempt, conclude
from loops import DEVICE, Loop, compare, counts

SIZE, ELEMENTS, MIB = sized((8192, 2**27, 256), (64, 2**12, 1))
PAIRS = 2
LEAST = 0.95


def int8_loop() -> Loop:
    a, b = torch.randint(-128, 128, (2, SIZE, SIZE), dtype=torch.int8, device=DEVICE)
    out = torch.empty(SIZE, SIZE, dtype=torch.int32, device=DEVICE)
    return partial(torch._int_mm, a, b.t(), out=out)


def fp8_loop() -> Loop:
    a, b = (torch.randn(2, SIZE, SIZE, device=DEVICE) * SIZE**-0.25).to(torch.float8_e4m3fn)
    one = torch.ones((), device=DEVICE)
    out = torch.empty(SIZE, SIZE, dtype=torch.bfloat16, device=DEVICE)
    return partial(torch._scaled_mm, a, b.t(), one, one, out_dtype=torch.bfloat16, out=out)


def copy_loop() -> Loop:
    a, b = (torch.randn(ELEMENTS, device=DEVICE) for _ in range(2))
    return partial(b.copy_, a)


def transfer_loop(direction: str, pinned: bool) -> Loop:
    there = torch.randint(0, 256, (MIB << 20,), dtype=torch.uint8, device=DEVICE)
    host = there.cpu().pin_memory() if pinned else there.cpu()
    source, destination = (host, there) if direction == "to_device" else (there, host)
    return partial(destination.copy_, source, non_blocking=True)


def contests() -> Iterator[tuple[str, str, str, internals.Params, Callable[[], Loop]]]:
    yield "int8 gemm", "gemm", "int8", dict.fromkeys("mnk", SIZE), int8_loop
    yield "fp8 gemm", "gemm", "fp8", dict.fromkeys("mnk", SIZE), fp8_loop
    yield "copy", "copy", "fp32", {"n": ELEMENTS}, copy_loop
    for direction in ("to_device", "to_host") if on_card() else ():
        for pinned in (True, False):
            name = f"{'pinned' if pinned else 'pageable'} {direction}"
            params = {"mib": MIB, "direction": direction, "pinned": pinned}
            yield name, "transfer", "fp32", params, partial(transfer_loop, direction, pinned)


def main() -> None:
    for name, workload, precision, params, loop in contests():
        with attempt(name):
            try:
                ready = internals.prepare("torch", context().device, workload, params, precision)
            except internals.Lacking as reason:
                print(f"{name} is left out: {reason}")
                continue
            if counts(name, ready):
                compare(name, ready, loop(), "sustained", PAIRS, LEAST)


if __name__ == "__main__":
    conclude(main)
