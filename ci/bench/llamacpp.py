"""llama.cpp's tokens a second in flopwatt, beside llama-bench of the same build.

flopwatt's side stays loaded, and is frozen while llama-bench runs.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from llm import FEWEST_PAIRS, PHASES, Side, Slice, ours
from overhead import THREADS
from pairs import ratio, report_ratio

GOAL = 0.95
# For each phase. With loading, both then fit in 100 s.
SECONDS = 36
SLICE_S = 0.5
# llama-bench restores the cache before each repetition, which slows the token that follows.
DECODED, REPETITIONS = 8, {"prefill": 2, "decode": 5}


def our_slice(file: str, phase: str, tokens: int) -> Slice:
    from model import cpu_item, reference_for

    from flopwatt.core.plan.cases import expand
    from flopwatt.schema.run import Selection

    params = {"phase": (phase,), "prompt" if phase == "prefill" else "depth": (str(tokens),)}
    (case,) = expand(Selection(what=file, params=params)).cases
    item = cpu_item(case, "llamacpp")
    return ours(item, reference_for(item), SLICE_S)


def their_rate(asked: argparse.Namespace, phase: str) -> float:
    prompt, decoded, depth = (asked.tokens, 0, 0)
    if phase == "decode":
        prompt, decoded, depth = (0, DECODED, asked.tokens)
    flags = f"-p {prompt} -n {decoded} -d {depth} -t {THREADS} -r {REPETITIONS[phase]}"
    # On the CPU alone, as flopwatt's side is, even in a build for a GPU.
    command = [asked.program, "-m", asked.file, *flags.split(), "-ngl", "0", "-nopo", "1"]
    done = subprocess.run([*command, "-o", "json"], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{asked.program} failed: {done.stderr.strip()}")
    (test,) = json.loads(done.stdout)
    return float(statistics.median(test["samples_ts"]))


def goal(asked: argparse.Namespace, phase: str) -> bool:
    tokens = asked.tokens if phase == "prefill" else 1
    rates: dict[str, list[float]] = {"ours": [], "theirs": []}
    with closing(Side(partial(our_slice, asked.file, phase, asked.tokens))) as side:
        side.wait()

        def rate(whose: str) -> float:
            own = whose == "ours"
            rates[whose].append(tokens * side.calls_per_s() if own else their_rate(asked, phase))
            return rates[whose][-1]

        start = time.perf_counter()
        rate("ours"), rate("theirs")
        pairs = max(FEWEST_PAIRS, 2 * int(asked.seconds / (time.perf_counter() - start) / 2))
        found = ratio(partial(rate, "ours"), partial(rate, "theirs"), pairs)
    note = "; {:,.1f} and {:,.1f} tokens/s".format(*map(statistics.median, rates.values()))
    return report_ratio(f"llamacpp {phase} / llama-bench", found, GOAL, note, least=True)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", default=os.environ.get("GGUF"), help="or set GGUF")
    parser.add_argument(
        "--program", default=os.environ.get("LLAMA_BENCH", "llama-bench"), help="or set LLAMA_BENCH"
    )
    parser.add_argument("--tokens", type=int, default=128, help="the prompt and the depth")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for each phase")
    asked = parser.parse_args()
    if not (asked.file and Path(asked.file).is_file()):
        parser.error("name a .gguf file")
    if not shutil.which(asked.program):
        parser.error("give --program the llama-bench that was built with llama-cpp-python")
    met = [goal(asked, phase) for phase in PHASES]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
