"""Devices that a vendor's package adds to torch or JAX. It imports neither runtime."""

import os
import pkgutil
import re
from collections.abc import Callable
from functools import partial
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

# The entry points that each runtime loads by itself.
TORCH_GROUP, JAX_GROUP = "torch.backends", "jax_plugins"
# The device types and platforms that flopwatt has code for.
TORCH_OWN = ("cpu", "cuda", "xpu", "mps")
JAX_OWN = ("cpu", "cuda", "rocm", "tpu")

# Cards and power sensors are matched to these kinds by name. Ascend's `npu` is not Intel's.
_TAKEN = frozenset({*TORCH_OWN, *JAX_OWN, "gpu", "npu"})
_PREFIX = "plugin-"
_JAX_GPU_PLUGIN = re.compile(r"(?:jax_plugins\.xla_)?(cuda|rocm)\d*")


def kind_of(name: str) -> str:
    """The kind of slot for a plugin's device type or platform."""
    name = name.lower()
    return _PREFIX + name if name in _TAKEN else name


def vendor_name(kind: str) -> str:
    """What a user may call that kind."""
    return kind.removeprefix(_PREFIX)


def installed_for(backend: str) -> bool:
    """Whether that backend's runtime has a plugin, whose devices are unknown until it is loaded."""
    if backend == "torch":
        return bool(entry_points(group=TORCH_GROUP))
    return backend == "jax" and not all(map(jax_gpu_platform, jax_plugins()))


def versions(group: str) -> dict[str, str]:
    return {p.dist.name: p.dist.version for p in entry_points(group=group) if p.dist}


def jax_plugins() -> list[str]:
    """Their modules and names, from the three places where JAX looks."""
    spec = find_spec(JAX_GROUP)
    folders = list(spec.submodule_search_locations or []) if spec else []
    found = [module.name for module in pkgutil.iter_modules(folders, f"{JAX_GROUP}.")]
    found += [point.value for point in entry_points(group=JAX_GROUP)]
    libraries = os.environ.get("PJRT_NAMES_AND_LIBRARY_PATHS", "").split(",")
    return found + [library.partition(os.pathsep)[0] for library in libraries if library]


def jax_gpu_platform(plugin: str) -> str | None:
    """`cuda` or `rocm`, if that is one of JAX's own plugins for them."""
    return match[1] if (match := _JAX_GPU_PLUGIN.fullmatch(plugin)) else None


def jax_plugin_slot(bridge: Any, handle: Any) -> str | None:
    """None for a device of JAX's own. `bridge` is its `xla_bridge` module.

    A handle's `platform` does not tell: a plugin's may be `gpu`, or `cpu`.
    """
    for platform, client in bridge.backends().items():
        if client is handle.client and platform not in JAX_OWN:
            ids = sorted(each.id for each in client.local_devices())
            return f"{kind_of(platform)}:{ids.index(handle.id)}"
    return None


def torch_type(torch: Any) -> str | None:
    """The type of torch's accelerator, if a plugin brought it."""
    try:
        accelerator = torch.accelerator.current_accelerator()
    # Older releases lack the module, or raise where there is no accelerator.
    except (AttributeError, RuntimeError):
        return None
    return None if accelerator is None or accelerator.type in TORCH_OWN else str(accelerator.type)


def torch_plugin_slot(torch: Any, device: Any) -> str | None:
    """None for a device of torch's own."""
    if device.type != torch_type(torch):
        return None
    return f"{kind_of(device.type)}:{device.index or 0}"


def open_torch_device(torch: Any) -> Any | None:
    """The plugin's current device, if this process has started to use the plugin."""
    if (name := torch_type(torch)) is None:
        return None
    api = getattr(torch, name, None)
    if api is None or not hasattr(api, "is_initialized") or not api.is_initialized():
        return None
    return torch.device(name, api.current_device())


def torch_synchronizer(torch: Any, device: Any) -> Callable[[], object]:
    """The plugin's own where it has one: torch's does nothing for a plugin written in Python."""
    synchronize: Callable[..., object] = getattr(
        getattr(torch, device.type), "synchronize", torch.accelerator.synchronize
    )
    try:
        synchronize(device.index)
    # Gaudi's takes no index, since a process has one card.
    except TypeError:
        return synchronize
    return partial(synchronize, device.index)
