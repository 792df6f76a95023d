"""`linear` in int4 and in 2:4: right, on its own kernel, as fast as by hand, and against dense."""

from collections.abc import Callable
from functools import partial

import internals
import torch
from context import context, on_card, sized
from goals import at_least, attempt, conclude, holds
from loops import DEVICE, REST_S, Loop, compare, counts, normal, rate_by_hand
from pairs import ratio

from flopwatt import NoProfile

# The int4 weight is over twice an H100's cache, so neither it nor the dense one stays there.
DECODE = sized({"m": 1, "n": 8192, "k": 28672}, {"m": 1, "n": 64, "k": 128})
PREFILL = sized({"m": 8192, "n": 4096, "k": 4096}, {"m": 64, "n": 64, "k": 128})
# Its rows are no whole tile, so they must be padded.
SMALL = {"m": 3, "n": 256, "k": 512}
BLOCK = {"tokens": 3, "width": 256, "heads": 4, "kv_heads": 2, "mlp": 512}
SPARSE = {"sparsity": "2:4"}
GROUP = 32
PAIRS = 3
LEAST = 0.97


def int4_loop(m: int, n: int, k: int) -> Loop:
    if on_card():
        pairs = torch.randint(0, 256, (n, k // 2), dtype=torch.uint8, device=DEVICE)
        kernel, weight = torch._weight_int4pack_mm, torch._convert_weight_to_int4pack(pairs, 8)
    else:
        codes = torch.randint(0, 16, (n, k), dtype=torch.int32)
        kernel = torch._weight_int4pack_mm_for_cpu
        weight = torch._convert_weight_to_int4pack_for_cpu(codes, 1)
    return partial(kernel, normal(m, k), weight, GROUP, normal(k // GROUP, n, 2))


def sparse_loop(m: int, n: int, k: int) -> Loop:
    """As PyTorch's documentation has it, which also shows whether the op is called well."""
    weight = normal(n, k)
    weight[:, ::2] = 0
    sparse = torch.sparse.to_sparse_semi_structured(weight)
    return partial(torch.nn.functional.linear, normal(m, k), sparse)


def prepare(workload: str, params: internals.Params, precision: str) -> internals.Ready:
    # A network's layers must also survive a capture.
    options = {"mode": "graph"} if on_card() and workload != "linear" else {}
    return internals.prepare("torch", context().device, workload, params, precision, options)


def device_s(name: str, ready: internals.Ready, kernel: str = "") -> float | None:
    """One call's time on the card. The profiler must see a kernel with `kernel` in its name."""
    try:
        profile = ready.call.profile(ready.call.run, 10) if ready.call.profile else None
    except NoProfile as absence:
        profile = None
        print(f"{name} has no device time: {absence}")
    if kernel:
        seen = [each for each in (profile.kernels if profile else ()) if kernel in each.lower()]
        holds(f"{name}: the card ran its kernel", bool(seen), "".join(seen[:1])[:100])
    return profile.seconds if profile else None


def contest(
    name: str,
    sizes: dict[str, int],
    form: internals.Params,
    precision: str,
    kernel: str,
    loop: Callable[..., Loop],
) -> None:
    ready = prepare("linear", {**sizes, **form}, precision)
    if not counts(name, ready):
        return
    compare(name, ready, loop(**sizes), "burst", PAIRS, LEAST)
    dense = prepare("linear", sizes, "bf16")
    if not counts(f"dense beside {name}", dense):
        return
    ours, theirs = (
        partial(internals.burst_rate, each.call, rate_by_hand(each.call.run, 3, 5))
        for each in (ready, dense)
    )
    gain = ratio(ours, theirs, sized(PAIRS, 2), rest_s=REST_S)
    # Any speed-up is a finding, even one below 1. Only its absence is a miss.
    at_least(f"{name}: speed-up over dense bf16", gain.median, 0, gain.note)
    ours_s, dense_s = device_s(name, ready, kernel), device_s(f"dense beside {name}", dense)
    if ours_s and dense_s:
        print(f"{name}: {dense_s / ours_s:.2f}× dense by device time, {ours_s * 1e6:.1f} us")


def is_right(name: str, workload: str, params: internals.Params, precision: str) -> None:
    counts(name, prepare(workload, params, precision))


def main() -> None:
    steps = {
        "int4": partial(contest, "int4", DECODE, {}, "int4", "tinygemm", int4_loop),
        "2:4": partial(contest, "2:4", PREFILL, SPARSE, "bf16", "sparse", sparse_loop),
    }
    cases = [("linear", SMALL | SPARSE, precision) for precision in ("fp16", "int8", "fp8")]
    for case in (*cases, ("transformer", BLOCK | SPARSE, "bf16"), ("transformer", BLOCK, "int4")):
        name = f"{case[0]} {case[2]} {case[1].get('sparsity', '')}".strip()
        steps[name] = partial(is_right, name, *case)
    for name, step in steps.items():
        with attempt(name):
            try:
                step()
            except internals.Lacking as reason:
                # A card may well lack fp8. To lack any other of these is a miss.
                if on_card() and "fp8" not in name:
                    raise
                print(f"{name} is left out: {reason}")


if __name__ == "__main__":
    conclude(main)
