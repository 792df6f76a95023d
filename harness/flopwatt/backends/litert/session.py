"""A file in LiteRT's interpreter, at the shapes of its inputs."""

import re
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from flopwatt import Unsupported
from flopwatt.backends.litert.scales import Array, meant, stored

_UNRESOLVED = re.compile(r"unresolved custom op: (\S+?)\.?$", re.MULTILINE)
_NO_MEMORY = re.compile(r"out of memory|bad_alloc|failed to allocate \d", re.IGNORECASE)
# These keep their state in variable tensors, so a call would begin where the last one ended.
_RECURRENT = re.compile("LSTM|RNN|SVDF")


class Session:
    """The interpreter lists the file's nodes, and then one for each part that a delegate took."""

    def __init__(self, file: Path, kernels: OpResolverType, threads: int, *, copy: bool) -> None:
        """With `copy`, it shares no weights with other sessions, as it does by mapping the file."""
        source = {"model_content": file.read_bytes()} if copy else {"model_path": str(file)}
        self.interpreter = Interpreter(
            **source, num_threads=threads, experimental_op_resolver_type=kernels
        )
        # Only this tells of nodes, and takes a delegate after the inputs have been resized.
        self.native: Any = self.interpreter._interpreter
        self.inputs = self.interpreter.get_input_details()
        self.outputs = self.interpreter.get_output_details()
        self.own_nodes = range(self.native.NumNodes())
        self.delegate_nodes = range(0)
        self.recurrent = any(_RECURRENT.search(self.native.NodeName(n)) for n in self.own_nodes)

    def check_kernels(self) -> None:
        """Raises `RuntimeError` for a custom op, which LiteRT looks for only as it allocates."""
        try:
            self.native.AllocateTensors()
        except RuntimeError as error:
            # Any other fault may lie in the file's shapes, which the inputs will replace.
            if _UNRESOLVED.search(str(error)):
                raise

    def allocate(self, inputs: Sequence[Array], delegate: Any = None) -> None:
        """The delegate chooses its ops at these shapes, and XNNPACK then from the rest."""
        if len(inputs) != len(self.inputs):
            raise ValueError(f"the model has {len(self.inputs)} input(s), not {len(inputs)}")
        for tensor, values in zip(self.inputs, inputs, strict=True):
            if tuple(self.native.TensorSize(tensor["index"], 0)) != values.shape:
                self.native.ResizeInputTensor(tensor["index"], _sizes(values), False, 0)
        if delegate is not None:
            # A delegate must outlive its kernels, which end with the native interpreter.
            weakref.finalize(self.native, lambda _: None, delegate).atexit = False
            self.native.ModifyGraphWithDelegate(delegate._get_native_delegate_pointer())
            self.delegate_nodes = range(len(self.own_nodes), self.native.NumNodes())
        self.native.AllocateTensors()

    def as_stored(self, inputs: Sequence[Array]) -> dict[int, Array]:
        """By each tensor's index."""
        return {t["index"]: stored(v, t) for t, v in zip(self.inputs, inputs, strict=True)}

    def write(self, tensors: dict[int, Array]) -> None:
        for index, values in tensors.items():
            self.native.SetTensor(index, values)

    def read(self) -> list[Array]:
        """Copies of the outputs, as they are stored."""
        return [self.native.GetTensor(tensor["index"]) for tensor in self.outputs]

    def as_meant(self, outputs: Sequence[Array]) -> list[Array]:
        return [meant(v, t) for t, v in zip(self.outputs, outputs, strict=True)]


def _sizes(values: Array) -> Array:
    return np.array(values.shape, np.int32)


@contextmanager
def refusals(advice: str = "") -> Iterator[None]:
    """Turns what LiteRT says of a model that it cannot run into `Unsupported`.

    `advice` follows the news of a custom op, with `{library}` for the delegate that runs it.
    """
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if _NO_MEMORY.search(str(error)):
            raise MemoryError(reason_of(error)) from error
        if (found := _UNRESOLVED.search(str(error))) is None:
            raise Unsupported(reason_of(error)) from error
        lack, library = f"LiteRT has no kernel for the custom op {found[1]}", "LIBRARY"
        if found[1] == "edgetpu-custom-op":
            lack, library = "it is compiled for an Edge TPU", "libedgetpu.so.1"
        raise Unsupported(lack + advice.format(library=library)) from error


def reason_of(error: Exception) -> str:
    return " ".join(str(error).split()) or "LiteRT gives no reason"
