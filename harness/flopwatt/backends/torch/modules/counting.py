"""What one call of a module does: its FLOPs, its outputs and the memory that it needs."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from flopwatt.backends.torch.modules.model import Model
from flopwatt.graph.data import Array

aten = torch.ops.aten
# Ops that multiply matrices. With one that has no formula, a count would be too low.
_PRODUCT = re.compile(
    r"mm(_|$)|mv_?$|dot$|conv(?!ert)|linear(?!\dd)|attention|transformer|rnn|lstm|gru"
)
_OTHER_WORK = re.compile(r"fft|cdist|euclidean|linalg_(?!vector_norm|cross)")


@dataclass(frozen=True, kw_only=True)
class Counts:
    # Of the products alone. None where one has no formula.
    flops: int | None
    outputs: Mapping[str, tuple[int, ...]]
    output_bytes: int
    # The operands and results of the op with the most.
    step_bytes: int
    # The rows of its tables that it does not look up.
    unread_bytes: int
    # The inputs that the call overwrites.
    changed: Sequence[str]
    # Whether it draws random numbers or changes its own weights, so that calls may differ.
    may_vary: bool


def count(model: Model, inputs: Mapping[str, Array]) -> Counts:
    """Raises whatever the module raises for those inputs."""
    tensors = model.tensors(inputs)
    # Tensors with no data make any size quick. A copy, since a module may keep what it computes.
    with suppress(Exception):
        spare = model.copy()
        with FakeTensorMode(allow_non_fake_inputs=True) as mode:
            return _counted(spare, [mode.from_tensor(tensor) for tensor in tensors])
    return _counted(model, tensors)


def _counted(model: Model, tensors: Sequence[torch.Tensor]) -> Counts:
    before = [tensor._version for tensor in tensors]
    with torch.no_grad(), _unfused(), _Counter(model.weights) as counter:
        outputs = model(tensors)
    versions = zip(model.examples, tensors, before, strict=True)
    return Counts(
        flops=counter.flops or None if counter.complete else None,
        outputs={name: tuple(map(int, output.shape)) for name, output in outputs.items()},
        output_bytes=sum(map(_bytes, outputs.values())),
        step_bytes=counter.step_bytes,
        unread_bytes=sum(max(size, 0) for size in counter.unread.values()),
        changed=[name for name, tensor, version in versions if tensor._version != version],
        may_vary=counter.may_vary,
    )


@contextmanager
def _unfused() -> Iterator[None]:
    """Whole transformer and LSTM layers otherwise run as single ops, which have no formula."""
    backends: Any = torch.backends
    fast, onednn = backends.mha.get_fastpath_enabled(), backends.mkldnn.enabled
    backends.mha.set_fastpath_enabled(False)
    backends.mkldnn.enabled = False
    try:
        yield
    finally:
        backends.mha.set_fastpath_enabled(fast)
        backends.mkldnn.enabled = onednn


class _Counter(TorchDispatchMode):
    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._weights = set(map(id, weights))
        self.flops = self.step_bytes = 0
        self.unread: dict[int, int] = {}
        self.complete, self.may_vary = True, False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        name, family = op.overloadpacket.__name__, op.overloadpacket
        if family is aten._scaled_dot_product_flash_attention_for_cpu:
            self.flops += _attention(*args, **kwargs)
        elif family in flop_registry:
            self.flops += int(flop_registry[family](*args, **kwargs, out_val=result))
        elif op.namespace not in ("aten", "prim", "prims", "profiler"):
            self.complete = False
        else:
            self.complete &= not (_PRODUCT.search(name) or _OTHER_WORK.search(name))
            self.may_vary |= torch.Tag.nondeterministic_seeded in op.tags
            self.may_vary |= op._schema.is_mutable and id(args[0]) in self._weights
        if family is aten.embedding and (table := id(args[0])) in self._weights:
            self.unread[table] = self.unread.get(table, _bytes(args[0])) - _bytes(result)
        elif op.namespace == "aten":
            # A table that a layer multiplies by, too, is read whole.
            self.unread |= {id(x): 0 for x in args if id(x) in self._weights}
        if not op.is_view:
            held = [x for x in tree_leaves((args, result)) if id(x) not in self._weights]
            self.step_bytes = max(self.step_bytes, sum(map(_bytes, held)))
        return result


def _attention(
    q: Any, k: Any, v: Any, dropout_p: float = 0.0, is_causal: bool = False, **_: Any
) -> int:
    """As the built-in workloads count it: a causal mask leaves out the pairs that it hides."""
    queries, keys = q.shape[-2], k.shape[-2]
    seen = min(queries, keys)
    twice_pairs = seen**2 + 2 * (queries - seen) * keys if is_causal else 2 * queries * keys
    return int(math.prod(q.shape[:-2]) * twice_pairs * (q.shape[-1] + v.shape[-1]))


def _bytes(value: object) -> int:
    return int(value.numel()) * value.element_size() if isinstance(value, torch.Tensor) else 0
