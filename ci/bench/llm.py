"""A language model's tokens a second and memory, beside hand-written loops and onnxruntime-genai.

Each side stays loaded in a process of its own, which is frozen while the other is timed.
"""

import argparse
import ctypes
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import product
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from pairs import by_hand, ratio, report, report_ratio

MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
BACKENDS, PRECISIONS = ("torch", "onnxruntime", "openvino"), ("fp32", "int4")
PHASES = ("prefill", "decode")
PARTS = (*BACKENDS, "genai", "parent")
LOOP_GOAL, GENAI_GOAL, MEMORY_GOAL, PARENT_MB = 0.97, 0.95, 1.3, 200
# A slice has at least one call, which is all that a prefill gets.
SLICE_S = 0.06
# For each ratio. With loading, all 16 then fit in six minutes.
SECONDS = 9
FEWEST_PAIRS = 6
PR_SET_PDEATHSIG = 1
SPAWN = multiprocessing.get_context("spawn")

# Gives the median seconds of a call in one slice.
Slice = Callable[[], float]


def ours(item: Any, version: bytes, slice_s: float = SLICE_S) -> Slice:
    """The call that `flopwatt run` times, once it has passed its check."""
    from model import verified

    from flopwatt.core.measure.timing import NANO, sample

    call = verified(item, version)
    return lambda: statistics.median(sample(call, slice_s).nanoseconds) * NANO


def theirs(name: str, folder: str, precision: str, depth: int, count: int, threads: int) -> Slice:
    import hand_llm

    ids = np.random.default_rng(0).integers(100, 200, (1, depth + count))
    held, tokens = ids[:, :depth].copy(), ids[:, depth:].copy()
    loop = getattr(hand_llm, name)(Path(folder), precision, held, tokens, threads)
    return partial(by_hand, loop, SLICE_S, warm_up=False)


def serve(pipe: Connection, load: Callable[[], Slice]) -> None:
    from flopwatt.backends.quiet import silence_telemetry

    # A frozen process would never notice that its parent has gone.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    silence_telemetry()
    one_slice = load()
    one_slice()
    while True:
        pipe.send(one_slice())
        pipe.recv()


class Side:
    def __init__(self, load: Callable[[], Slice]) -> None:
        self._pipe, other_end = SPAWN.Pipe()
        self._child = SPAWN.Process(target=serve, args=(other_end, load), daemon=True)
        self._child.start()
        other_end.close()
        self._process = psutil.Process(self._child.pid)
        self.times: list[float] = []

    def wait(self) -> float:
        """Until its slice has ended. Its threads would then spin, so it is frozen."""
        seconds: float = self._pipe.recv()
        self._process.suspend()
        return seconds

    def calls_per_s(self) -> float:
        self._process.resume()
        self._pipe.send(None)
        self.times.append(self.wait())
        return 1 / self.times[-1]

    def peak_mb(self) -> float:
        """Of its whole life, with loading and checking, and with the files that it has mapped."""
        status = Path(f"/proc/{self._child.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def close(self) -> None:
        self._child.kill()
        self._child.join()


def planned(asked: argparse.Namespace, backend: str, precision: str, phase: str) -> tuple[Any, ...]:
    """The item, its converted version, and that version's folder, depth and tokens."""
    from model import cpu_item, reference_for
    from msgspec import msgpack

    from flopwatt.backends.quiet import silence_telemetry
    from flopwatt.core.plan.cases import expand
    from flopwatt.forms.llm.records import Version, step_of
    from flopwatt.schema.privacy import restore
    from flopwatt.schema.run import Selection

    silence_telemetry()
    length = "prompt" if phase == "prefill" else "depth"
    params = {"phase": (phase,), length: (str(asked.tokens),)}
    (case,) = expand(Selection(what=asked.model, params=params, precisions=(precision,))).cases
    item, step = cpu_item(case, backend), step_of(case)
    version = reference_for(item)
    folder = restore(msgpack.decode(version, type=Version).folder)
    return item, version, folder, step.depth, step.tokens


def goals(
    asked: argparse.Namespace, name: str, rivals: list[str], plan: tuple[Any, ...]
) -> Iterator[bool]:
    item, version, folder, depth, count = plan
    with ExitStack() as stack:
        loads = [partial(ours, item, version)]
        loads += [
            partial(theirs, rival, folder, item.case.precision, depth, count, asked.threads)
            for rival in rivals
        ]
        own, *others = sides = [stack.enter_context(closing(Side(load))) for load in loads]
        for side in sides:
            side.wait()
        for rival, other in zip(rivals, others, strict=True):
            pair_s = sum(max(SLICE_S, 1 / side.calls_per_s()) for side in (own, other))
            pairs = max(FEWEST_PAIRS, 2 * round(asked.seconds / pair_s / 2))
            found = ratio(own.calls_per_s, other.calls_per_s, pairs)
            rates = (count / statistics.median(side.times) for side in (own, other))
            note = "; {:,.1f} and {:,.1f} tokens/s".format(*rates)
            if rival == "genai":
                yield report_ratio(
                    f"{name} / onnxruntime-genai", found, GENAI_GOAL, note, least=True
                )
                continue
            yield report_ratio(f"{name} / hand-written loop", found, LOOP_GOAL, note, least=True)
            peaks = own.peak_mb(), other.peak_mb()
            note = "{:,.0f} and {:,.0f} MB".format(*peaks)
            yield report(f"{name}, peak memory", peaks[0] / peaks[1], MEMORY_GOAL, note)


def parent(model: str) -> Iterator[bool]:
    """The main process of a real run, whose fp32 weights would take it far past the goal."""
    with tempfile.TemporaryDirectory() as folder:
        flags = "--backend onnxruntime --device cpu --precision fp32 -p phase=decode --rounds 1"
        command = [sys.executable, "-m", "flopwatt", "run", model, *flags.split()]
        command += ["-o", str(Path(folder, "run.json"))]
        peak = 0
        with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            while run.poll() is None:
                peak = max(peak, run.memory_info().rss)
                time.sleep(0.02)
    yield report("a run, its exit status", abs(run.returncode), 0)
    yield report("a run, the parent's MB", peak / 1e6, PARENT_MB)


def main() -> bool:
    from overhead import THREADS

    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    choices = (*PARTS, *PRECISIONS, *PHASES)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"any of: {' '.join(choices)}")
    parser.add_argument("--model", default=MODEL, help="one with weights, and no biases")
    parser.add_argument("--tokens", type=int, default=128, help="the prompt and the depth")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for each ratio")
    asked = parser.parse_args(namespace=argparse.Namespace(threads=THREADS))
    if not set(asked.only) <= set(choices):
        parser.error(f"choose from: {' '.join(choices)}")
    parts, precisions, phases = (
        [each for each in kind if each in asked.only] or kind
        for kind in (PARTS, PRECISIONS, PHASES)
    )
    rivals = {name: [name] * (name in parts) for name in BACKENDS}
    rivals["onnxruntime"] += ["genai"] * ("genai" in parts)
    wanted = list(product(filter(rivals.get, BACKENDS), precisions, phases))
    # Converting takes memory that is no part of either side.
    with ProcessPoolExecutor(1, SPAWN) as converter:
        plans = [converter.submit(planned, asked, *each).result() for each in wanted]
    met: list[bool] = []
    for each, plan in zip(wanted, plans, strict=True):
        met += goals(asked, " ".join(each), rivals[each[0]], plan)
    return all([*met, *(parent(asked.model) if "parent" in parts else ())])


if __name__ == "__main__":
    sys.exit(not main())
