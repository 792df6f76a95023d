"""Two runs of `quick` give the same device times. One round each is the harder test."""

from context import sized
from goals import at_most, conclude, gap
from quick import none_lacks
from runs import device_s, flags, no_device_time, results_of, run, title, trouble

from flopwatt import Result


def quick(name: str) -> tuple[Result, ...]:
    options = sized("", f"-k gemm {flags(dict.fromkeys('mnk', 64))}")
    results = results_of(run(name, "quick", f"--rounds 1 --no-energy {options}"))
    none_lacks(f"{name}, results that are not ok", results, trouble)
    return results


def main() -> None:
    first, second = quick("repeat-1"), {result.identity: result for result in quick("repeat-2")}
    for a in first:
        b = second.get(a.identity)
        note = no_device_time(a) or no_device_time(b) or f"{device_s(a) * 1e6:.1f} us"
        at_most(f"{title(a)}: gap between runs", gap(device_s(b), device_s(a)), 0.02, note)


if __name__ == "__main__":
    conclude(main)
