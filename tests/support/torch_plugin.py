"""A real out-of-tree device for PyTorch, which computes on the CPU. It cannot be unloaded.

Like a card, it is slow only for those who wait: `synchronize` takes BUSY_S after any work.
"""

import time

BUSY_S = 0.005


def autoload():
    import torch
    from torch.utils._pytree import tree_map
    from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

    # As Ascend calls its own.
    name = "npu"

    class Api:
        current, busy, used = 0, False, False

        def is_available(self):
            return True

        def is_initialized(self):
            return self.used

        def device_count(self):
            return 2

        def current_device(self):
            return self.current

        def set_device(self, index):
            self.current = index

        def get_device_name(self, index):
            return f"Abacus {index}"

        def synchronize(self):
            """With no index, like Gaudi's."""
            if self.busy:
                time.sleep(BUSY_S)
            self.busy = False

        def _is_in_bad_fork(self):
            return False

        def manual_seed_all(self, seed):
            pass

    api = Api()

    class Held(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        def __new__(cls, host, device):
            index = api.current if device.index is None else device.index
            held = cls._make_wrapper_subclass(
                cls, host.shape, host.stride(), dtype=host.dtype, device=torch.device(name, index)
            )
            held.host, api.used = host, True
            return held

        @classmethod
        def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
            operands = {}

            def unwrap(value):
                if isinstance(value, Held):
                    operands[id(value.host)] = value
                    return value.host
                return value

            args, kwargs = tree_map(unwrap, (args, dict(kwargs or {})))
            if kwargs.get("memory_format") == torch.channels_last:
                raise RuntimeError("only the contiguous format, like Ascend")
            device = kwargs.pop("device", None) or next(iter(operands.values())).device
            result = op(*args, **kwargs)
            if device.type == "cpu":
                return result
            api.busy = True

            def wrap(value):
                if not isinstance(value, torch.Tensor):
                    return value
                if op._schema.is_mutable:
                    return operands.get(id(value), value)
                return Held(value, device)

            return tree_map(wrap, result)

    _setup_privateuseone_for_python_backend(name, api)

    @torch.library.impl("aten::empty.memory_format", "PrivateUse1")
    def empty(size, dtype=None, device=None, **_):
        return Held(torch.empty(size, dtype=dtype), device)

    @torch.library.impl("aten::empty_strided", "PrivateUse1")
    def empty_strided(size, stride, dtype=None, device=None, **_):
        return Held(torch.empty_strided(size, stride, dtype=dtype), device)
