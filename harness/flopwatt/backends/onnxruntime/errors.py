"""What the runtime's errors mean, and their causes without the C++ that surrounds them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from flopwatt.backends.base import Unsupported
from flopwatt.backends.errors import is_broken_install

_WRAPPER = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : ((FAIL|RUNTIME_EXCEPTION|EP_FAIL|NOT_IMPLEMENTED) : )?"
    r"|(Error in execution|Exception during initialization): "
)
_PARAMETERS = r"\((?:[^()]|\([^()]*\))*\)"
# The source line that an error came from, with its function's signature or else its bare name.
_THROWN_AT = re.compile(
    r"(?<!\S)\S+\.(?:cc|cpp|cu|h):\d+ (?:"
    rf"(?=[^(.]*::)[^(.]*\S{_PARAMETERS}(?:(?: const)?::<lambda{_PARAMETERS}>)*(?: const)?"
    r"(?: \[with .*?\](?= ))?|\S+) "
)
_IN_NODE = re.compile(
    r"Non-zero status code returned while running (\S+) node\. Name:'(.*?)' Status Message: (.*)"
)
# A failed call of CUDA, cuDNN, cuBLAS, HIP or the like. The host's name and a dump follow it.
_LIBRARY_CALL = re.compile(r"\b(\w+ failure -?\d+: .*?) ; GPU=.*? expr=(?:[^(;]*\W)?(\w+)[(;]")

# The cause comes first, and these patterns are slow on a dump of a whole graph.
_READ_CHARACTERS = 8000

_NO_MEMORY = re.compile(
    r"bad_alloc|bad allocation|failed to allocate|out of memory|ALLOC_FAILED", re.IGNORECASE
)
_REFUSAL = re.compile(
    r"NOT_SUPPORTED|STATUS_ARCH_MISMATCH"
    r"|operation not supported|PLAN_CREATION_FAILED, from check_support"
)
# OpenVINO's provider claims some nodes, and refuses them only as it compiles.
_NO_OPS = re.compile(r"OpenVINO does not support the following ONNX operations: .*")
# Beside a GPU's provider, this is how the runtime says that none has a kernel for a node.
_NO_PROVIDER = re.compile(r"Provider type for (\S+) node with name '.*' is not set")
_NO_FALLBACK = "fallback to CPU EP has been explicitly disabled"


def reason_of(error: Exception) -> str:
    """One line that starts with the cause."""
    reason = _WRAPPER.sub("", " ".join(str(error).split())[:_READ_CHARACTERS])
    where = ""
    if node := _IN_NODE.search(reason):
        op, name, reason = node.groups()
        where = f" (in the {op} node '{name}')"
    if call := _LIBRARY_CALL.search(reason):
        return f"{call[1]}, from {call[2]}{where}"
    return _THROWN_AT.sub("", reason) + where


def restated(error: Exception, chosen: Mapping[str, str] | None = None) -> Exception:
    """`MemoryError` or `Unsupported` if that is what `error` means, or else it with its reason.

    A reason that names one of the user's `chosen` options is that option's refusal.
    """
    reason = reason_of(error)
    if _NO_MEMORY.search(reason):
        return MemoryError(reason)
    refused = _REFUSAL.search(reason) and not is_broken_install(reason)
    # A call with bound buffers reports every failure as a RuntimeError.
    if refused or isinstance(error, NoKernel) or "NOT_IMPLEMENTED" in str(error):
        return Unsupported(reason)
    if refusal := _NO_OPS.search(reason):
        return Unsupported(refusal.group())
    if node := _NO_PROVIDER.search(reason):
        return Unsupported(f"no provider has a {node[1]} kernel for this type and opset")
    if _NO_FALLBACK in reason:
        return Unsupported("the provider would leave nodes on the CPU")
    if blamed := [f"{key}={value}" for key, value in (chosen or {}).items() if key in reason]:
        return Unsupported(f"the provider refused {', '.join(blamed)}: {reason}")
    error.args = (reason,)
    return error


@contextmanager
def translated(chosen: Mapping[str, str] | None = None) -> Iterator[None]:
    """Raise what the runtime raises inside as it is `restated`."""
    try:
        yield
    except Exception as error:
        raise restated(error, chosen) from None
