"""LiteRT's latency beside a hand-written loop's: `litert.py [FILE.tflite ...]`."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from model import cpu_item, reference_for, verified
from overhead import LIMIT, SLICE_S, THREADS, by_flopwatt
from pairs import Ratio, by_hand, in_turns, report_ratio

from flopwatt.analysis.stats import median_with_bounds
from flopwatt.core.plan.cases import expand
from flopwatt.schema.run import Selection

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support.tflite_files import convolutions, perceptron

# Two loads of one file differ by where their memory lies, so each side is loaded several times.
LOADS, PAIRS = 10, 16


def hand_written(file: Path) -> Callable[[], object]:
    """The inputs are written once, and no output is read."""
    interpreter = Interpreter(str(file), num_threads=THREADS)
    interpreter.allocate_tensors()
    random = np.random.default_rng(0)
    for tensor in interpreter.get_input_details():
        values = random.standard_normal(tensor["shape"]).astype(tensor["dtype"])
        interpreter.set_tensor(tensor["index"], values)
    return interpreter.invoke


def goal(file: Path) -> bool:
    (case,) = expand(Selection(what=str(file))).cases
    item = cpu_item(case, "litert")
    reference, ratios = reference_for(item), []
    for _ in range(LOADS):
        ours = partial(by_flopwatt, verified(item, reference), SLICE_S)
        theirs = partial(by_hand, hand_written(file), SLICE_S)
        ratios += [a / b for a, b in in_turns(ours, theirs, PAIRS)]
    found = Ratio(*median_with_bounds(ratios), len(ratios))
    return report_ratio(f"litert / hand-written loop, {file.stem}", found, LIMIT)


def generated(folder: Path) -> Iterator[Path]:
    yield convolutions(folder / "convolutions.tflite", size=56, channels=64, layers=4)
    yield perceptron(folder / "dense_int8.tflite", "int8", batch=32, sizes=(512, 1024, 1024, 10))
    # A call of about a microsecond shows whatever flopwatt adds to it.
    yield perceptron(folder / "tiny.tflite")


def main(files: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        met = [goal(file) for file in [*map(Path, files)] or generated(Path(folder))]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
