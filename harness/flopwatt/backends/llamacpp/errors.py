"""llama.cpp returns null and logs why. This keeps its log quiet, and makes an error of it.

The log is also the only place where its C interface tells the sizes of its buffers.
"""

import ctypes
import re
from collections import Counter, deque
from collections.abc import Sequence

import llama_cpp

from flopwatt import Unsupported, UserError

# `GGML_LOG_LEVEL_ERROR`.
_ERROR = 4
# The function that logged a line, and what its callers put before the cause.
_PREFIX = re.compile(
    r"^(?:\w+_\w+: |error loading model[ \w]*: |failed to initialize the context: )+"
)
_MEMORY = re.compile(
    r"(?:failed|unable) to allocate|out of memory|insufficient memory|bad_alloc"
    r"|cannot allocate memory|OutOfDeviceMemory",
    re.IGNORECASE,
)
_TOO_NEW = re.compile(r"unknown (?:model architecture|pre-tokenizer|tokenizer)|invalid ggml type")
_REFUSED = re.compile(r"requires|must be|does not divide|not supported|unsupported")
_BUFFER = re.compile(rb"(\S+) +(?:model|KV|RS|output|compute) buffer size = +([\d.]+) MiB")

_logged: deque[str] = deque(maxlen=64)
_buffers = Counter[str]()


def _keep(level: int, text: bytes, _: object) -> None:
    if level == _ERROR:
        _logged.append(text.decode(errors="replace"))
    elif found := _BUFFER.search(text):
        _buffers[found[1].decode(errors="replace")] += round(float(found[2]) * 2**20)


# Kept here for as long as llama.cpp may call it.
_CALLBACK = llama_cpp.llama_log_callback(_keep)


def listen() -> Sequence[str]:
    """The errors that are logged from here on."""
    _logged.clear()
    _buffers.clear()
    llama_cpp.llama_log_set(_CALLBACK, ctypes.c_void_p())
    return _logged


def buffers() -> Counter[str]:
    """The bytes allocated since `listen`, by the kind of buffer, such as `CUDA0` or `CUDA_Host`."""
    return _buffers.copy()


def load_failure(name: str, logged: Sequence[str]) -> Exception:
    cause = _cause(logged)
    if _MEMORY.search(cause):
        return MemoryError(f"llama.cpp has no room for the weights of {name}: {cause}")
    if _TOO_NEW.search(cause):
        return Unsupported(
            f"llama-cpp-python {llama_cpp.__version__} cannot load {name} ({cause}); "
            "try a newer release"
        )
    return UserError(
        f"llama.cpp cannot load {name}, which may be damaged: {cause}.",
        "Download or convert it again.",
    )


def context_failure(logged: Sequence[str]) -> Exception:
    cause = _cause(logged)
    if _MEMORY.search(cause):
        return MemoryError(f"llama.cpp has no room for the cache and the activations: {cause}")
    kind = Unsupported if _REFUSED.search(cause) else RuntimeError
    return kind(f"llama.cpp: {cause}")


def step_failure(status: int, logged: Sequence[str]) -> Exception:
    cause = "the cache is full" if status == 1 else _cause(logged)
    kind = MemoryError if _MEMORY.search(cause) else RuntimeError
    return kind(f"llama_decode returned {status}: {cause}")


def _cause(logged: Sequence[str]) -> str:
    """The first error is the cause, and the rest are its callers giving up."""
    lines = [_PREFIX.sub("", " ".join(line.split())) for line in logged if line.strip()]
    return next(filter(_MEMORY.search, lines), lines[0] if lines else "it gave no reason")
