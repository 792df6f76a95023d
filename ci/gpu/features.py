"""fp32 is IEEE, TF32 is caught, and cold caches and options change what they should."""

from pathlib import Path

from context import context, on_card, sized
from goals import at_least, at_most, conclude, holds, quotient
from runs import device_s, flags, no_device_time, results_of, run, title, trouble

from flopwatt import Result

# A smaller product would need too many copies to run cold.
TINY = flags({"n": 512, "k": 512, "size": 8, "heads": 2, "q_len": 32})
# The suite names kernels that only a card has.
ON_CPU = "--option torch.attention=flash --option torch.attention=math --option jax.attention=xla"


def judge(result: Result) -> None:
    name, note = title(result), trouble(result)
    if "kernel" in result.options:
        holds(f"{name}: is wrong", result.status == "wrong", note)
    elif result.precision == "fp32":
        at_most(f"{name}: error", result.relative_error if result.ok else None, 5e-5, note)
    else:
        last = "".join(result.ran.kernels[-1:])[:50] if result.ran else ""
        note = no_device_time(result) or f"{device_s(result) * 1e6:.1f} us {last}"
        holds(f"{name}: is ok", result.ok and not result.emulated, note)


def main() -> None:
    options = f"--no-energy {sized('', TINY)} {'' if on_card() else ON_CPU}"
    results = results_of(run("features", Path(__file__).with_suffix(".toml"), options))
    # The forced kernels join every case of their workload, but are wrong only in fp32.
    results = [r for r in results if r.precision == "fp32" or "kernel" not in r.options]
    for result in results:
        judge(result)
    for backend in context().backends:
        ours = [r for r in results if r.backend == backend]
        decoding = {r.options.get("cache"): r for r in ours if r.params.get("m") == 1}
        warm, cold = decoding.get(None), decoding.get("cold")
        slower = quotient(device_s(cold), device_s(warm))
        note = no_device_time(warm) or no_device_time(cold)
        at_least(f"{backend} decoding, cold / warm", slower, 1.15, note)
        pinned = [r.ran.kernels for r in ours if r.ok and "attention" in r.options]
        alike = len(pinned) - len(set(pinned)) if pinned else None
        note = f"{len(pinned)} are ok"
        at_most(f"{backend} attention options with the same kernels", alike, 0, note)


if __name__ == "__main__":
    conclude(main)
