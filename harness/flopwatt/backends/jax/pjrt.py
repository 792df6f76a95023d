"""The platforms that other vendors' PJRT plugins register with JAX."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from jax._src import xla_bridge

from flopwatt.backends import self_registered
from flopwatt.backends.base import Device


def platforms() -> list[str]:
    """Loads the plugins, since only they know their names. It starts none of them."""
    if not self_registered.installed_for("jax"):
        return []
    xla_bridge._discover_and_register_pjrt_plugins()  # type: ignore[no-untyped-call]
    return sorted(set(xla_bridge._backend_factories) - set(self_registered.JAX_OWN))


def devices(platform: str, handles: Sequence[Any]) -> list[Device]:
    return [
        Device(
            slot=f"{self_registered.kind_of(platform)}:{index}",
            name=handle.device_kind,
            locator=f"{platform}:{handle.id}",
            memory_bytes=_memory_bytes(handle),
        )
        for index, handle in enumerate(sorted(handles, key=lambda handle: handle.id))
    ]


def _memory_bytes(handle: Any) -> int | None:
    with suppress(RuntimeError):
        return (handle.memory_stats() or {}).get("bytes_limit") or None
    return None
