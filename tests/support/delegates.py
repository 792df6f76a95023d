"""A real LiteRT delegate, compiled from delegate.c, and models for it."""

import subprocess
from pathlib import Path

import numpy as np
from ai_edge_litert.schema_py_generated import BuiltinOperator

from support.tflite_files import Writer
from support.tools import tool

TAKES_NEG = {"takes": str(BuiltinOperator.NEG), "negates": "1"}
TAKES_CUSTOM = {"takes": str(BuiltinOperator.CUSTOM)}


def compiled(folder):
    source, library = Path(__file__).with_name("delegate.c"), folder / "libtest.so"
    subprocess.run([tool("cc"), "-shared", "-fPIC", "-o", library, source], check=True)
    return str(library)


def chain(path, *ops, batch=1):
    """Those ops in a row, on 32 floats. A RESHAPE keeps the shape, which it measures."""
    writer = Writer()
    first = value = writer.tensor("x", (batch, 32))
    for number, op in enumerate(ops):
        operands = [value]
        if op == "RESHAPE":
            operands.append(writer.tensor(f"shape{number}", (2,), np.int32))
            writer.op("SHAPE", [value], operands[1:], "ShapeOptions", outType=2)
        value = writer.tensor(f"y{number}", (batch, 32))
        writer.op(op, operands, [value])
    return writer.save(path, [first], [value])
