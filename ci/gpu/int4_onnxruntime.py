"""ONNX Runtime's int4 is right, and is `emulated` at just the sizes where it expands the weight."""

import internals
from context import context, on_card, sized
from goals import attempt, conclude, figure, holds

WEIGHT = sized({"n": 4096, "k": 4096}, {"n": 64, "k": 128})
# Above so many rows, the CUDA provider writes the weight out in floats and calls cuBLAS.
KERNEL_ROWS = 16


def main() -> None:
    for m in (1, KERNEL_ROWS + 1):
        name, expands = f"int4 onnxruntime m={m}", on_card() and m > KERNEL_ROWS
        with attempt(name):
            sizes = {"m": m, **WEIGHT}
            ready = internals.prepare("onnxruntime", context().device, "linear", sizes, "int4")
            holds(
                f"{name}: is ok, and {'emulated' if expands else 'on its own kernel'}",
                ready.fault == (internals.EMULATED if expands else None),
                f"{ready.fault or 'it is not emulated'}; error {figure(ready.error):.1e}",
            )


if __name__ == "__main__":
    conclude(main)
