"""The protocol for language models: forget tokens, and step tokens to logits."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from flopwatt.backends.base import Backend, Device, Profile
from flopwatt.schema.result import Ran

if TYPE_CHECKING:
    from pathlib import Path

    from flopwatt.graph.data import Array


@dataclass(frozen=True, kw_only=True)
class DecoderJob:
    """A causal language model, to be made ready on one device."""

    # The model, in the backend's `decoder_format`: a folder, or for `gguf` a file.
    path: Path
    # Set where `path` holds no weights: they are then random, from this seed.
    seed: int | None = None
    # That of the weights. Activations and cache are floats, and in fp32 must stay fp32.
    precision: str
    batch: int
    # The most tokens that the cache must hold for each sequence.
    capacity: int
    # How many tokens each timed step has. Other steps need not be fast.
    timed_tokens: int
    # How many are in the cache before each timed step.
    timed_depth: int = 0
    device: Device
    threads: int
    options: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """A model with its cache. A timed call is `reset(depth)`, then `wait(step(tokens))`."""

    # Forgets all but the first so many tokens of each sequence.
    reset: Callable[[int], None]
    # Appends token ids of the shape (batch, n), and computes the last position's logits.
    step: Callable[[Array], Any]
    # Blocks until that step has finished. None where `step` returns only then.
    wait: Callable[[Any], object] | None = None
    # That step's logits on the host, as (batch, vocabulary). The next step may overwrite them.
    logits: Callable[[Any], Array]
    # All its weights as they are stored, with scales and the embedding table. Without this, every
    # parameter is taken to have `Ran.bits_per_weight`.
    weight_bytes: int | None = None
    # For each cached value, with its share of any scales. Without this, those of `Ran.cache`.
    cache_bits: float | None = None
    # The rest are as in `Prepared`.
    inspect: Callable[[], Ran]
    profile: Callable[[Callable[[], Any], int], Profile] | None = None
    resume: Callable[[], None] | None = None
    device_bytes: Callable[[], int | None] | None = None
    warnings: tuple[str, ...] = ()
    snippet: tuple[str, ...] = ()


@runtime_checkable
class DecoderBackend(Backend, Protocol):
    """A backend with a device that declares the form `llm`."""

    def prepare_decoder(self, job: DecoderJob) -> Decoder:
        """Load the model and make its cache. Raises `Unsupported`, or `MemoryError`."""
