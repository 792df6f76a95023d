"""Which build of llama.cpp this is, and whether it suits the CPU."""

from collections.abc import Collection
from importlib import import_module

import llama_cpp

from flopwatt.backends.llamacpp import ggml

# What the quantised kernels are several times slower without, best first, by NumPy's name and
# then ggml's. AVX-512 and i8mm gain far less.
_NEEDED = {"AVX2": "AVX2", "AVX": "AVX", "ASIMDDP": "DOTPROD"}
_REBUILD = "pip install --force-reinstall --no-deps --no-cache-dir llama-cpp-python"


def versions() -> dict[str, str]:
    libraries = dict.fromkeys(name for name in ggml.libraries().values() if name != "CPU")
    return {
        "llama-cpp-python": llama_cpp.__version__,
        "ggml": f"{ggml.call('version')} ({ggml.call('commit')})",
        "ggml-build": " ".join([*ggml.cpu_features(), *libraries]),
    }


def host_features() -> set[str]:
    """NumPy asks the CPU itself, on every system."""
    features = import_module("numpy._core._multiarray_umath").__cpu_features__
    return {name for name, has in features.items() if has}


def warnings(built: Collection[str], host: Collection[str]) -> tuple[str, ...]:
    best = next((theirs for ours, theirs in _NEEDED.items() if ours in host), None)
    if best is None or best in built:
        return ()
    return (
        f"slow-build: this llama.cpp was built without {best}, which the CPU has, so it may be "
        f"several times slower than it could be; build it here with `{_REBUILD}`",
    )
