"""A session of any ONNX model on one provider."""

import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from flopwatt.backends.base import Unsupported
from flopwatt.backends.onnxruntime.errors import translated
from flopwatt.backends.onnxruntime.providers import CPU, CUDA_PROVIDER, Provider
from flopwatt.graph.data import Array

# Errors arrive as exceptions, so the runtime need not print them too.
_LOG_FATAL_ONLY = 4
# These run before a provider picks its nodes, and would bring back the op that it lacks.
_FUSIONS = {"layernorm": "LayerNormFusionL1", "gelu": "GeluFusionL1"}
_CAPTURES = re.compile(r"(cuda|hip)_?graph|graph_?capture", re.IGNORECASE)


@dataclass(frozen=True)
class SerialisedModel:
    """A serialised model or its file, and any external weights that are in memory, by name."""

    source: bytes | Path
    detached: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Setup:
    """Where and how a model runs."""

    # With the case's options: see `configured`.
    provider: Provider = CPU
    ordinal: int = 0
    threads: int = 1
    # The user's own among the provider's options.
    chosen: Mapping[str, str] = field(default_factory=dict)
    # One of many sessions, which share their threads and scratch memory.
    pooled: bool = False
    # The ops that the model has decomposed, and that the runtime must not fuse again.
    decomposed: Collection[str] = ()
    # As in `ModelJob.mixed`.
    mixed: bool = False

    @property
    def session_threads(self) -> int:
        """A device, or a provider's own pool, leaves the runtime's threads nothing but to spin."""
        return self.threads if self.provider.on_host and self.provider.threads_key is None else 1

    @property
    def may_capture(self) -> bool:
        """A captured graph replays on the buffers that it was captured with."""
        return any(map(_CAPTURES.search, self.chosen))


class _Pool:
    """The runtime's process-wide threads. Once they exist, every session must use them."""

    threads: int | None = None

    def join(self, options: Any, threads: int, wanted: bool) -> bool:
        if self.threads is None:
            if not wanted or threads == 1:
                return False
            ort.set_global_thread_pool_sizes(threads, 1)
            self.threads = threads
        if threads != self.threads:
            raise Unsupported(f"this process's sessions share {self.threads} threads")
        options.use_per_session_threads = False
        return True


_POOL = _Pool()


class Session:
    """A model, loaded. Threads of its own end with it."""

    def __init__(
        self, model: SerialisedModel, setup: Setup, profile_in: Path | None = None
    ) -> None:
        self.model, self.setup = model, setup
        options = _options(setup)
        # The runtime borrows these and does not keep them alive.
        self._weights = [share(weight) for weight in model.detached.values()]
        if self._weights:
            options.add_external_initializers(list(model.detached), self._weights)
        if profile_in is not None:
            options.enable_profiling = True
            options.profile_file_prefix = str(profile_in / "profile")
        with translated(setup.chosen), warnings.catch_warnings():
            chain = _chain(setup, options)
            # `has_provider` tells.
            warnings.filterwarnings("ignore", "Specified provider")
            # With fallback, a provider that fails is replaced by another in silence.
            self.native = ort.InferenceSession(model.source, options, chain, enable_fallback=0)
        self.has_provider = setup.provider.name in self.native.get_providers()
        self.snippet = tuple(_snippet(setup, chain))


def _snippet(setup: Setup, chain: list[tuple[str, dict[str, str]]] | None) -> Iterator[str]:
    """What `_options` and `_chain` set that bears on speed, as lines that a user can paste."""
    provider = setup.provider
    yield "import onnxruntime as ort"
    if chain and any(name == CUDA_PROVIDER for name, _ in chain):
        yield "ort.preload_dlls()"
    yield "options = ort.SessionOptions()"
    yield f"options.intra_op_num_threads = {setup.session_threads}"
    yield "options.inter_op_num_threads = 1"
    if provider.kind == "directml":
        yield "options.enable_mem_pattern = False"
    for key, value in provider.session_config.items():
        yield f"options.add_session_config_entry({key!r}, {value!r})"
    if chain is None:
        yield from _plugin_snippet(provider)
        yield "session = ort.InferenceSession(path, options)"
    else:
        yield f"providers = {chain!r}"
        yield "session = ort.InferenceSession(path, options, providers)"
    if not provider.on_host:
        yield "# The calls were timed with session.io_binding(), on buffers bound once."


def _plugin_snippet(provider: Provider) -> Iterator[str]:
    handle = provider.plugin_device
    yield f"import {provider.package} as plugin"
    yield "ort.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())"
    yield f"found = [d for d in ort.get_ep_devices() if d.ep_name == {handle.ep_name!r}]"
    yield f"found = [d for d in found if d.device.type.name == {handle.device.type.name!r}]"
    if pci := handle.device.metadata.get("pci_bus_id"):
        yield f"found = [d for d in found if d.device.metadata.get('pci_bus_id') == {pci!r}]"
    yield f"options.add_provider_for_devices(found[:1], {dict(provider.options)!r})"


def _chain(setup: Setup, options: Any) -> list[tuple[str, dict[str, str]]] | None:
    """The providers to ask for, in order. None for a plugin, which is added to `options`."""
    provider = setup.provider
    if provider.plugin_device is not None:
        options.add_provider_for_devices([provider.plugin_device], dict(provider.options))
        return None
    chain = [(provider.name, dict(provider.options))]
    if provider.cards == "cuda" and CUDA_PROVIDER in ort.get_available_providers():
        _load_cuda()
        if provider.name != CUDA_PROVIDER:
            chain.append((CUDA_PROVIDER, {"device_id": str(setup.ordinal), "use_tf32": "0"}))
    return chain


def _options(setup: Setup) -> Any:
    provider = setup.provider
    options = ort.SessionOptions()
    options.log_severity_level = _LOG_FATAL_ONLY
    on_cpu = provider.kind == "cpu"
    threads = setup.session_threads
    if not _POOL.join(options, threads, setup.pooled):
        options.intra_op_num_threads = threads
        options.inter_op_num_threads = 1
    if not on_cpu:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    elif setup.pooled:
        _share_arena()
        options.add_session_config_entry("session.use_env_allocators", "1")
    if provider.kind == "directml":
        options.enable_mem_pattern = False  # it has none
    if unwanted := [_FUSIONS[op] for op in setup.decomposed if op in _FUSIONS]:
        options.add_session_config_entry(
            "optimization.disable_specified_optimizers", ";".join(unwanted)
        )
    for key, value in provider.session_config.items():
        options.add_session_config_entry(key, value)
    return options


@cache
def _share_arena() -> None:
    arena = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = ort.OrtMemoryInfo("Cpu", arena, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({}))


@cache
def _load_cuda() -> None:
    """Find CUDA and cuDNN where pip puts them, which the loader does not search."""
    ort.preload_dlls()


def element_type(array: Array) -> int:
    from onnx.helper import np_dtype_to_tensor_dtype

    return int(np_dtype_to_tensor_dtype(array.dtype))


def bits(array: Array) -> Array:
    """As plain integers, since the runtime does not know NumPy's bfloat16."""
    return array.view(np.dtype(f"u{array.itemsize}"))


def share(array: Array) -> Any:
    """The runtime's view of a C-order array."""
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits(array), element_type(array))
