"""The parts of ggml's C interface that llama-cpp-python does not bind."""

import ctypes
import sys
from collections.abc import Iterator
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from dataclasses import dataclass
from functools import cache
from itertools import count, takewhile
from typing import Any

import llama_cpp

# From `ggml_backend_dev_type`. The numbers after these differ between releases.
_CPU, _GPU = 0, 1


class Tensor(ctypes.Structure):
    """The start of `ggml_tensor`. No function gives a tensor's buffer or its sources."""

    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("ne", c_int64 * 4),
        ("nb", c_size_t * 4),
        ("op", c_int),
        ("op_params", c_int32 * 16),
        ("flags", c_int32),
        ("src", c_void_p * 10),
    )


class _Properties(ctypes.Structure):
    """`ggml_backend_dev_props`. An old release ends before `device_id`, and leaves it null."""

    _fields_ = (
        ("name", c_char_p),
        ("description", c_char_p),
        ("memory_free", c_size_t),
        ("memory_total", c_size_t),
        ("type", c_int),
        ("device_id", c_char_p),
        ("room_for_more", c_size_t * 32),
    )


class _Feature(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_char_p))


# Each function's result, then its arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "commit": (c_char_p,),
    "type_name": (c_char_p, c_int),
    "type_size": (c_size_t, c_int),
    "blck_size": (c_int64, c_int),
    "op_name": (c_char_p, c_int),
    "get_name": (c_char_p, c_void_p),
    "threadpool_params_init": (None, c_void_p, c_int),
    "backend_dev_count": (c_size_t,),
    "backend_dev_get": (c_void_p, c_size_t),
    "backend_dev_by_type": (c_void_p, c_int),
    "backend_dev_name": (c_char_p, c_void_p),
    "backend_dev_get_props": (None, c_void_p, c_void_p),
    "backend_dev_backend_reg": (c_void_p, c_void_p),
    "backend_dev_buffer_type": (c_void_p, c_void_p),
    "backend_dev_supports_op": (c_bool, c_void_p, c_void_p),
    "backend_reg_name": (c_char_p, c_void_p),
    "backend_reg_get_proc_address": (c_void_p, c_void_p, c_char_p),
    "backend_buft_is_host": (c_bool, c_void_p),
    "backend_buft_get_device": (c_void_p, c_void_p),
    "backend_buffer_get_type": (c_void_p, c_void_p),
    "backend_buffer_get_usage": (c_int, c_void_p),
    "backend_buffer_is_host": (c_bool, c_void_p),
    "backend_buffer_name": (c_char_p, c_void_p),
}


def call(name: str, *arguments: object) -> Any:
    """`ggml_NAME(*arguments)`, with a C string as text."""
    result = _function(f"ggml_{name}", *_SIGNATURES[name])(*arguments)
    return result.decode(errors="replace") if isinstance(result, bytes) else result


@cache
def _function(symbol: str, *signature: Any) -> Any:
    # A lookup reaches the libraries that libllama depends on, except on Windows.
    libraries = [llama_cpp.llama_cpp._lib]
    if sys.platform == "win32":
        libraries = [ctypes.CDLL("ggml.dll"), ctypes.CDLL("ggml-base.dll")]
    library = next((each for each in libraries if hasattr(each, symbol)), libraries[0])
    return ctypes.CFUNCTYPE(*signature)((symbol, library))


def _cpu_registry() -> int:
    return int(call("backend_dev_backend_reg", call("backend_dev_by_type", _CPU)))


def _cpu_function(symbol: str, *signature: Any) -> Any:
    """The CPU's code may be a plugin, whose functions only the registry knows."""
    address = call("backend_reg_get_proc_address", _cpu_registry(), symbol.encode())
    return ctypes.CFUNCTYPE(*signature)(address)


@dataclass(frozen=True, kw_only=True)
class GgmlDevice:
    handle: int
    # Such as `CUDA0`, of the library `CUDA`.
    name: str
    library: str
    description: str
    # The CPU itself, or a library such as BLAS that takes some of its products.
    on_host: bool
    # It has memory of its own.
    discrete: bool = False
    memory_bytes: int = 0
    # For most cards, the PCI address.
    identifier: str | None = None


def devices() -> list[GgmlDevice]:
    """This opens every GPU, to ask for its memory."""
    return [_device(handle, library) for handle, library in libraries().items()]


def libraries() -> dict[int, str]:
    """The library of each device, by its handle."""
    llama_cpp.llama_backend_init()
    handles = (call("backend_dev_get", index) for index in range(call("backend_dev_count")))
    return {h: call("backend_reg_name", call("backend_dev_backend_reg", h)) for h in handles}


def _device(handle: int, library: str) -> GgmlDevice:
    found = _Properties()
    call("backend_dev_get_props", handle, ctypes.byref(found))
    return GgmlDevice(
        handle=handle,
        name=found.name.decode(),
        library=library,
        description=found.description.decode(errors="replace").strip(),
        on_host=call("backend_buft_is_host", call("backend_dev_buffer_type", handle)),
        discrete=found.type == _GPU,
        memory_bytes=found.memory_total,
        identifier=found.device_id and found.device_id.decode(),
    )


def cpu_features() -> tuple[str, ...]:
    """The instruction sets and libraries that the CPU's kernels were compiled with."""
    listed = _cpu_function("ggml_backend_get_features", POINTER(_Feature), c_void_p)
    features = listed(_cpu_registry())
    names: Iterator[bytes] = (features[index].name for index in count())
    return tuple(name.decode() for name in takewhile(bool, names))


def new_thread_pool(threads: int) -> int:
    # Far more room than `ggml_threadpool_params` takes, whose fields keep their defaults.
    parameters = (c_uint32 * 1024)()
    call("threadpool_params_init", parameters, threads)
    return int(_cpu_function("ggml_threadpool_new", c_void_p, c_void_p)(parameters))


def free_thread_pool(pool: int) -> None:
    _cpu_function("ggml_threadpool_free", None, c_void_p)(pool)


def attach_thread_pool(context: Any, pool: int) -> None:
    _function("llama_attach_threadpool", None, c_void_p, c_void_p, c_void_p)(context, pool, None)


def type_named(name: str) -> int:
    """The number of one of `settings.CACHE_TYPES`."""
    return next(number for number in count() if call("type_name", number) == name)


def bits(kind: int) -> float:
    """For each value of that type, with its share of the block's scales."""
    return float(8 * call("type_size", kind) / call("blck_size", kind))
