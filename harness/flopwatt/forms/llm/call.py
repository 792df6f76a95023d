"""A language model's timed call, made from a backend's `Decoder`. Only workers import this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from flopwatt.backends.base import Backend, Prepared, Unsupported
from flopwatt.backends.decoder import Decoder, DecoderBackend, DecoderJob
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.setup import Ready
from flopwatt.forms.llm.proof import DecoderCheck, DecoderProof
from flopwatt.forms.llm.records import GGUF, LanguageModel, Step, step_of
from flopwatt.forms.llm.source import check_unchanged
from flopwatt.forms.llm.versions import version_of
from flopwatt.forms.llm.work import work_as_ran
from flopwatt.graph.data import Array
from flopwatt.schema.privacy import restore
from flopwatt.schema.result import CONVERSION, Ran


def ready(item: Item, backend: Backend, reference: bytes) -> Ready:
    step, version = step_of(item.case), version_of(reference)
    check_unchanged(step.model)
    check = DecoderCheck(item, version.reference)
    proof = _Counting(**vars(check.proof), step=step)

    def prepare() -> Iterator[Prepared]:
        decoder = open_decoder(
            item,
            backend,
            reference,
            batch=step.batch,
            capacity=check.capacity,
            timed_tokens=step.tokens,
            timed_depth=step.depth,
        )
        proof.stored.update(stored_bytes=decoder.weight_bytes, cache_bits=decoder.cache_bits)
        yield prepared(decoder, step, check.start(decoder))

    return Ready(prepare, proof)


def open_decoder(
    item: Item,
    backend: Backend,
    reference: bytes,
    *,
    batch: int,
    capacity: int,
    timed_tokens: int,
    timed_depth: int = 0,
) -> Decoder:
    """The item's version on its target, with an empty cache. `reference` is from `convert`."""
    if not isinstance(backend, DecoderBackend):
        raise Unsupported(f"{item.target.backend} has no `prepare_decoder` method")
    version = version_of(reference)
    job = DecoderJob(
        path=Path(version.folder),
        seed=version.seed,
        precision=item.case.precision,
        batch=batch,
        capacity=capacity,
        timed_tokens=timed_tokens,
        timed_depth=timed_depth,
        device=item.target.device,
        threads=item.threads,
        options={key: restore(value) for key, value in item.options.items() if key != CONVERSION},
    )
    return backend.prepare_decoder(job)


def prepared(decoder: Decoder, step: Step, tokens: Array) -> Prepared:
    """Each call forgets what the last one added, so none finds its tokens in the cache."""
    reset, advance, depth = decoder.reset, decoder.step, step.depth

    def run() -> Any:
        reset(depth)
        return advance(tokens)

    return Prepared(
        run=run,
        wait=decoder.wait,
        fetch=lambda handle: [decoder.logits(handle)],
        inspect=lambda: _with_weights(decoder.inspect(), step.model),
        profile=decoder.profile,
        resume=decoder.resume,
        device_bytes=decoder.device_bytes,
        warnings=decoder.warnings,
        snippet=decoder.snippet,
    )


def _with_weights(ran: Ran, model: LanguageModel) -> Ran:
    if model.format != GGUF:
        return replace(ran, random_weights=model.seed is not None)
    # Such weights are run as they are stored.
    return replace(
        ran,
        weight_type=model.weight_type,
        bits_per_weight=model.weight_bits,
        group_size=model.group_size,
    )


@dataclass(frozen=True, kw_only=True)
class _Counting(DecoderProof):
    """Adds the work, with the bytes that the runtime really keeps for weights and cache."""

    step: Step
    # What the decoder says, once there is one.
    stored: dict[str, Any] = field(default_factory=dict)

    def judge(self, ran: Ran, outputs: Sequence[Array]) -> Outcome:
        work = work_as_ran(self.step, self.precision, ran, **self.stored)
        return replace(super().judge(ran, outputs), work=work)
