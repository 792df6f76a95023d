"""Works out from one call how to wait for it, where it ran, and how to profile it."""

import inspect
import sys
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from itertools import starmap
from operator import methodcaller
from typing import Any

from flopwatt.backends import self_registered
from flopwatt.backends.base import Device, Prepared, Profile
from flopwatt.backends.calls.outputs import arrays_in, is_jax, is_torch, jax_leaves, leaves
from flopwatt.backends.calls.sites import CallDevice
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Ran

Wait = Callable[[Any], object]
Profiler = Callable[[Callable[[], Any], int], Profile]


def prepared_call(call: Callable[[], object], site: CallDevice | None = None) -> Prepared:
    """Makes one call. With no `site`, `Ran.device` is in the runtime's own numbering."""
    before = weakref.WeakValueDictionary({id(array): array for array in _live_arrays()})
    first = call()
    _refuse_lazy(first)
    outputs = list(leaves(first))
    busy = _torch_devices(outputs, site)
    hidden = not outputs and any(id(array) not in before for array in _live_arrays())
    jax_wait = _jax_wait(first, outputs, hidden or bool(site and site.backend == "jax"))
    wait = _joined([*map(_torch_wait, busy), *([jax_wait] if jax_wait else [])])
    if wait is not None:
        wait(first)
    ran = _ran(outputs, busy, site)
    return Prepared(
        run=call,
        wait=wait,
        fetch=arrays_in,
        inspect=lambda: ran,
        profile=_profiler(outputs, busy, wait, site),
    )


def finished_reset(reset: Callable[[], object], site: CallDevice) -> Callable[[], None]:
    """`reset`, waiting for what it queues, which would otherwise be timed with the next call."""

    def finish() -> None:
        _refuse_lazy(reset(), "reset")
        for device in _torch_devices((), site):
            _torch_wait(device)(None)
        for array in _live_arrays():
            array.block_until_ready()

    return finish


def _refuse_lazy(value: object, what: str = "timed call") -> None:
    if inspect.iscoroutine(value):
        value.close()
    if inspect.isawaitable(value) or inspect.isgenerator(value) or inspect.isasyncgen(value):
        raise UserError(
            f"The {what} returns {type(value).__name__!r}, whose work is yet to be done.",
            "Do the work inside the call, with list(...) or asyncio.run(...).",
        )


def _torch_devices(outputs: Sequence[Any], site: CallDevice | None) -> list[Any]:
    """The accelerators on which PyTorch may have queued work, whatever the call returns."""
    torch = sys.modules.get("torch")
    if torch is None:
        return []
    found = [leaf.device for leaf in outputs if is_torch(leaf)]
    if site is not None and site.backend == "torch":
        found.append(site.native)
    for kind in ("cuda", "xpu"):
        api = getattr(torch, kind, None)
        if api is not None and api.is_initialized():
            # Waiting for a card that holds nothing would open a context on it.
            used = filter(api.memory_reserved, range(api.device_count()))
            found += [torch.device(kind, index) for index in used]
    if torch.backends.mps.is_available() and torch.mps.current_allocated_memory():
        found.append(torch.device("mps"))
    plugin = self_registered.torch_type(torch)
    if all(device.type != plugin for device in found):
        found += filter(None, [self_registered.open_torch_device(torch)])
    found = [torch.device("mps") if device.type == "mps" else device for device in found]
    return [d for d in dict.fromkeys(found) if d.type in ("cuda", "xpu", "mps", plugin)]


def _torch_wait(device: Any) -> Wait:
    if _plugin_slot("torch", device):
        finish = self_registered.torch_synchronizer(sys.modules["torch"], device)
        return lambda _: finish()
    synchronize, index = getattr(sys.modules["torch"], device.type).synchronize, device.index
    return (lambda _: synchronize()) if index is None else lambda _: synchronize(index)


def _live_arrays() -> list[Any]:
    """JAX's live arrays. Asking before it has a backend would start one."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    started = bridge is not None and bridge.backends_are_initialized()
    return list(sys.modules["jax"].live_arrays()) if started else []


def _jax_wait(first: object, outputs: Sequence[Any], uses_jax: bool) -> Wait | None:
    if is_jax(first):
        return methodcaller("block_until_ready")
    jax = sys.modules.get("jax")
    if jax is None:
        return None
    if count := sum(map(is_jax, outputs)):
        found = jax_leaves(first)
        if count == len(found) and all(map(is_jax, found)):
            whole: Wait = jax.block_until_ready
            return whole
        # JAX does not look inside a dataclass that is not registered with it.
        return lambda value: jax.block_until_ready(list(leaves(value)))
    if uses_jax:
        # JAX can wait only for arrays, and the call returned none.
        return lambda _: jax.block_until_ready(jax.live_arrays())
    return None


def _joined(waits: Sequence[Wait]) -> Wait | None:
    if len(waits) > 1:
        return lambda handle: [wait(handle) for wait in waits]
    return waits[0] if waits else None


def _jax_devices(outputs: Sequence[Any]) -> set[Any]:
    return {device for leaf in outputs if is_jax(leaf) for device in leaf.devices()}


def _ran(outputs: Sequence[Any], busy: Sequence[Any], site: CallDevice | None) -> Ran:
    holders = {("torch", leaf.device) for leaf in outputs if is_torch(leaf)}
    holders |= {("jax", device) for device in _jax_devices(outputs)}
    names = {
        site.name_of(device) if site and site.backend == runtime else _name(runtime, device)
        for runtime, device in holders
    }
    # An output on the host proves nothing: the call may have copied it there.
    shown = ", ".join(sorted(names - {"cpu"}))
    if shown:
        # A plugin may run an op on the CPU, and copy its result back.
        return Ran(device=shown, placement_unproved=any(starmap(_plugin_slot, holders)))
    if site is None:
        if busy and not outputs:
            return Ran(device=_name("torch", busy[0]), placement_unproved=True)
        return Ran(device="cpu", placement_unproved=bool(busy))
    if site.slot == "cpu":
        return Ran(device="cpu", threads=site.threads())
    if names and _untouched(site):
        return Ran(device="cpu")
    return Ran(device=site.slot, placement_unproved=True)


def _plugin_slot(runtime: str, device: Any) -> str | None:
    if runtime == "torch":
        return self_registered.torch_plugin_slot(sys.modules["torch"], device)
    return self_registered.jax_plugin_slot(sys.modules["jax._src.xla_bridge"], device)


def _name(runtime: str, device: Any) -> str:
    if slot := _plugin_slot(runtime, device):
        return slot
    if runtime == "torch":
        kind = "rocm" if device.type == "cuda" and sys.modules["torch"].version.hip else device.type
        return str(kind) if kind == "mps" or device.index is None else f"{kind}:{device.index}"
    return "cpu" if device.platform == "cpu" else str(device).lower().partition("(")[0]


def _untouched(site: CallDevice) -> bool:
    """Whether PyTorch has never put a byte on the device."""
    if site.backend != "torch" or site.native.type not in ("cuda", "xpu"):
        return False
    api = getattr(sys.modules["torch"], site.native.type)
    return not api.max_memory_allocated(site.native.index)


def _profiler(
    outputs: Sequence[Any], busy: Sequence[Any], wait: Wait | None, site: CallDevice | None
) -> Profiler | None:
    """Only for work on one device: the times of several do not add up to a call's."""
    handles = {device for device in _jax_devices(outputs) if device.platform != "cpu"}
    if site is not None and site.backend == "jax" and site.slot != "cpu":
        handles.add(site.native)
    if len(busy) + len(handles) != 1 or wait is None:
        return None
    if handles:
        handle = handles.pop()
        return None if _plugin_slot("jax", handle) else partial(_jax_profile, handle, wait)
    return partial(_torch_profile, busy[0]) if busy[0].type in ("cuda", "xpu") else None


def _torch_profile(device: Any, run: Callable[[], Any], calls: int) -> Profile:
    from flopwatt.backends.torch.place import TorchDevice
    from flopwatt.backends.torch.profiling import profile

    with getattr(sys.modules["torch"], device.type).device(device.index):
        return profile(TorchDevice(Device(slot=str(device)), device), run, calls)


def _jax_profile(device: Any, wait: Wait, run: Callable[[], Any], calls: int) -> Profile:
    from flopwatt.backends.jax import trace

    recorded = trace.record(run, wait, calls)
    return trace.profile_in(recorded, device.platform, device.local_hardware_id, calls)
