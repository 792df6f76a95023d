"""A cache of keys and values that stays in place, and can go back to any length.

transformers' own static cache attends over its whole capacity through a mask, and cannot go back
once a sliding window has moved.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils

from flopwatt.backends.base import Unsupported


class InPlaceLayer(cache_utils.DynamicLayer):  # type: ignore[misc]
    """Gives attention a view of just the tokens that it may see."""

    def __init__(self, capacity: int, window: int | None) -> None:
        super().__init__()
        self.length, self.is_sliding = 0, window is not None
        self._capacity, self._window = capacity, window or capacity

    def lazy_initialization(self, keys: Tensor, values: Tensor) -> None:
        self.keys, self.values = (
            torch.zeros(*x.shape[:2], self._capacity, x.shape[3], dtype=x.dtype, device=x.device)
            for x in (keys, values)
        )
        self.is_initialized = True

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
        start, added = self.length, keys.shape[2]
        seen, first = self.get_mask_sizes(added)
        self.keys.narrow(2, start, added).copy_(keys)
        self.values.narrow(2, start, added).copy_(values)
        self.length = start + added
        return self.keys.narrow(2, first, seen), self.values.narrow(2, first, seen)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        """How many tokens the queries see, and the position of the first."""
        first = max(self.length - self._window + 1, 0)
        return self.length + query_length - first, first

    def get_seq_length(self) -> int:
        return self.length


def in_place_cache(config: Any, capacity: int) -> tuple[Any, list[InPlaceLayer]]:
    """The cache to give the model, and those of its layers that hold tokens."""
    kinds, settings = cache_utils.get_layer_types_and_kwargs(config.get_text_config(decoder=True))
    layers = []
    for kind, setting in zip(kinds, settings, strict=True):
        static = cache_utils.STATIC_LAYER_TYPE_MAPPING.get(kind)
        if static in (cache_utils.StaticLayer, cache_utils.StaticSlidingWindowLayer):
            layers.append(InPlaceLayer(capacity, setting.get("sliding_window")))
        elif static is cache_utils.DummyLayer:
            layers.append(static())
        else:
            raise Unsupported(f"its {kind} layers keep a state that cannot go back to a depth")
    return cache_utils.Cache(layers=layers), [x for x in layers if isinstance(x, InPlaceLayer)]
