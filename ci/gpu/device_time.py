"""Device time beside the profiler run by hand, triton's do_bench and torch's Timer."""

import statistics
import time
from pathlib import Path

from context import context, kept, on_card, sized
from goals import at_most, attempt, conclude, gap
from loops import DEVICE, Loop, gemm_loop, repeat, synchronize
from runs import device_s, no_device_time, results_of, run
from torch.profiler import ProfilerActivity, profile
from torch.utils.benchmark import Timer

# From launch-bound to compute-bound. JAX's kernels are as fast as torch's only from `LARGE` on.
SIZES, LARGE = sized(((128, 512, 1024, 4096), 1024), ((32, 64), 64))
CALLS, PROFILES = 50, 3


def suite() -> Path:
    entries = (f'[[case]]\nworkload = "gemm"\nparams = {{m={n}, n={n}, k={n}}}\n' for n in SIZES)
    file = kept("squares.toml")
    file.write_text('rounds = 1\nprecision = "bf16"\n' + "".join(entries))
    return file


def other_tools(call: Loop) -> str:
    timer = Timer("call()", globals={"call": call})
    note = f"Timer {timer.blocked_autorange(min_run_time=sized(0.2, 0.01)).median * 1e6:.2f} us"
    if on_card():
        from triton.testing import do_bench

        note += f", do_bench {do_bench(call, return_mode='median') * 1e3:.2f} us"
    return note


def profiled(call: Loop, recording: Path) -> float:
    time.sleep(0.2)
    with profile(activities=[getattr(ProfilerActivity, DEVICE.upper())]) as trace:
        repeat(call, CALLS)
        synchronize()
    trace.export_chrome_trace(str(recording))
    return sum(row.self_device_time_total for row in trace.key_averages()) / CALLS / 1e6


def main() -> None:
    results = results_of(run("device-time", suite(), "--no-energy"))
    found = {(result.backend, result.params["m"]): result for result in results}
    calls, others = {size: gemm_loop(size) for size in SIZES}, {}
    # First, since a profiler stays attached and slows the launches that follow.
    for size, call in calls.items():
        with attempt(f"gemm {size} in other tools"):
            others[size] = other_tools(call)
    for size, call in calls.items():
        ours, jax = found.get(("torch", size)), found.get(("jax", size))
        if size >= LARGE and "jax" in context().backends:
            apart = gap(device_s(jax), device_s(ours))
            note = no_device_time(ours) or no_device_time(jax) or f"{device_s(jax) * 1e6:.2f} us"
            at_most(f"gemm {size}: gap from torch to JAX", apart, 0.15, note)
        with attempt(f"gemm {size} in the profiler"):
            recording = kept(f"torch-gemm-{size}-{CALLS}-calls.trace.json.gz")
            by_hand = statistics.median(profiled(call, recording) for _ in range(PROFILES))
            notes = [
                no_device_time(ours) or f"flopwatt {device_s(ours) * 1e6:.2f} us",
                f"by hand {by_hand * 1e6:.2f} us" if by_hand else "the profiler saw no kernel",
                others.get(size),
            ]
            note = ", ".join(filter(None, notes))
            at_most(f"gemm {size}: gap to the profiler", gap(device_s(ours), by_hand), 0.05, note)


if __name__ == "__main__":
    conclude(main)
