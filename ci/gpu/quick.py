"""`quick` passes in time, with device time and energy. Its file is the reference run."""

import time
from collections.abc import Callable, Sequence

from context import context, sized
from goals import at_most, conclude, holds
from runs import flags, no_device_time, no_energy, results_of, run, title, trouble

from flopwatt import Result

MOST_S = 360
TINY = flags({**dict.fromkeys("mnk", 64), "batch": 1, "q_len": 32, "size": 32})


def none_lacks(name: str, results: Sequence[Result], reason: Callable[[Result], str]) -> None:
    lacking = [result for result in results if reason(result)]
    at_most(name, len(lacking) if results else None, 0, f"of {len(results)}")
    for result in lacking:
        print(f"         {title(result)}: {reason(result)}")


def main() -> None:
    name, backends = context().name, context().backends
    # ONNX Runtime has a run of its own, of one round, which leaves the reference run its time.
    reference = "onnxruntime" not in backends
    start = time.perf_counter()
    made = run(name, "quick", sized(f"--rounds {3 if reference else 1}", f"--rounds 1 {TINY}"))
    at_most(f"{name}, seconds", time.perf_counter() - start, MOST_S)
    holds(f"{name}, ran to its end", bool(made and made.complete))
    for backend in backends:
        results = [result for result in results_of(made) if result.backend == backend]
        passed = [result for result in results if result.ok]
        none_lacks(f"{backend}, results that are not ok", results, trouble)
        # Only ONNX Runtime's profiling builds give device time.
        if reference:
            none_lacks(f"{backend}, results with no device time", passed, no_device_time)
        none_lacks(f"{backend}, results with no energy", passed, no_energy)


if __name__ == "__main__":
    conclude(main)
