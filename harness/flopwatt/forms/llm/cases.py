"""A language model's cases: each phase at its own sizes, in each precision."""

import hashlib
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from msgspec import json
from msgspec.structs import replace

from flopwatt.core.plan.form import ParameterSweep
from flopwatt.core.plan.records import Case
from flopwatt.core.runner.machine import describe_host
from flopwatt.forms.llm import demand, source
from flopwatt.forms.llm.records import (
    DECODE,
    GGUF,
    PREFILL,
    TRANSFORMERS,
    LanguageModel,
    Step,
    Text,
    step_of,
)
from flopwatt.forms.llm.specs import BOTH, SHAPES
from flopwatt.forms.llm.text import text_for
from flopwatt.forms.llm.variants import check_variant
from flopwatt.forms.llm.work import planned_work
from flopwatt.models.hub import HubModel
from flopwatt.schema.errors import UserError
from flopwatt.schema.precision import LANGUAGE_PRECISIONS
from flopwatt.schema.result import Param

# The parameter that only that phase has.
_SIZES = {PREFILL: "prompt", DECODE: "depth"}
# The tokenizer comes with the weights, which are fetched only once the steps are known.
_NO_TEXT = Text(timed=(), chunks=(), made_up=True)
_NOT_SERVED = (
    "a request to a language model is a prompt and many steps, not one call; "
    "`flopwatt advise` works out tokens from a run"
)


def expand(sweep: ParameterSweep) -> Iterator[Case]:
    found = sweep.spec.workload
    if found is not None:
        yield from _cases(sweep, found, {})
        return
    for name in _given(sweep, "model"):
        shape = source.find(SHAPES / str(name))
        yield from _cases(sweep, shape, {"model": name})


def _cases(sweep: ParameterSweep, found: object, named: dict[str, Param]) -> Iterator[Case]:
    if isinstance(found, LanguageModel):
        model = found
    elif isinstance(found, Path):
        model = source.from_onnx(sweep.spec.name, found)
    else:
        assert isinstance(found, HubModel)
        model = source.from_settings(found)
    original = step_of(sweep.original) if sweep.original else None
    planned = [
        (case, step)
        for step in _steps(sweep, model)
        for precision in _precisions(model, sweep.precisions)
        if (case := sweep.case(named | _shown(step), precision, step.batch))
    ]
    if model.absent and isinstance(found, HubModel):
        memory = describe_host().memory_bytes
        least = min((demand.least_host_bytes(s, c.precision) for c, s in planned), default=0)
        if found.source is None or memory is None or least <= memory or found.is_whole():
            model = source.with_weights(model, found)
    if original:
        check_variant(model, original.model)
    if not planned:
        return
    sweep.notes += _notes(model)
    if original and model.format == GGUF:
        text = original.text
    else:
        text = text_for(model, None if model.absent else sweep.samples, sweep.notes)
    for case, step in planned:
        yield _filled(case, replace(step, model=model, text=text), saved=not named)


def _filled(case: Case, step: Step, *, saved: bool) -> Case:
    model, work = step.model, planned_work(step, case.precision)
    return replace(
        case,
        fingerprint=_fingerprint(step, case.precision),
        original=f"{case.id.rpartition('/')[0]}/{model.precision}",
        original_fingerprint=_fingerprint(step, model.precision),
        revision=model.revision,
        work=work,
        memory_bytes=(work.weight_bytes or 0) + (work.cache_bytes or 0),
        source_bytes=work.weight_bytes or 0,
        own_demand=True,
        is_model=True,
        saved_model=saved,
        not_served=_NOT_SERVED,
        magnifies_rounding=case.precision != "fp32",
        exact_work=work.bytes is not None,
        wants_roofs=True,
        decoder_format=model.format,
        details=json.encode(step),
    )


def _fingerprint(step: Step, precision: str) -> str:
    recipe = ["llm", step.model.digest, step.model.seed, _shown(step), precision]
    return hashlib.sha256(json.encode(recipe)).hexdigest()[:16]


def _shown(step: Step) -> dict[str, Param]:
    size = step.tokens if step.phase == PREFILL else step.depth
    return {"phase": step.phase, _SIZES[step.phase]: size, "batch": step.batch}


def _given(sweep: ParameterSweep, name: str) -> tuple[Param, ...]:
    (default,) = (p.default for p in sweep.spec.parameters if p.name == name)
    assert default is not None
    return sweep.values.get(name, (default,))


def _steps(sweep: ParameterSweep, model: LanguageModel) -> Iterator[Step]:
    asked = _given(sweep, "phase")
    for phase, name in _SIZES.items():
        if phase not in asked and BOTH not in asked:
            note = f"{name} is not used: it applies only to phase={phase}."
            if name in sweep.values and note not in sweep.notes:
                sweep.notes.append(note)
            continue
        sizes = dict.fromkeys(_fitted(sweep, model, phase, int(n)) for n in _given(sweep, name))
        for size, batch in product(sizes, _given(sweep, "batch")):
            depth, tokens = (0, size) if phase == PREFILL else (size, 1)
            yield Step(
                model=model,
                text=_NO_TEXT,
                phase=phase,
                batch=int(batch),
                depth=depth,
                tokens=tokens,
            )


def _fitted(sweep: ParameterSweep, model: LanguageModel, phase: str, size: int) -> int:
    """A default shrinks to the model's positions. So does a depth that leaves none for the step."""
    name, positions = _SIZES[phase], model.positions
    if positions is None or size <= (most := positions - (phase == DECODE)):
        return size
    if name in sweep.values:
        if size > positions:
            raise UserError(
                f"{name}={size} is too long for {model.name}, which has {positions:,} positions.",
                f"Give a {name} of at most {most}.",
            )
        sweep.notes.append(
            f"depth={size} runs as depth={most}: the step takes the last of the {positions:,} "
            f"positions of {model.name}."
        )
    return most


def _precisions(model: LanguageModel, asked: tuple[str, ...]) -> tuple[str, ...]:
    for precision in asked:
        if model.format != TRANSFORMERS and precision != model.precision:
            kind = "a GGUF file" if model.format == GGUF else "an ONNX decoder"
            raise UserError(
                f"{model.name} is in {model.precision}, and {kind} is not converted.",
                "Leave the precision out, or name the Hugging Face model that it was made from.",
            )
        if model.format == TRANSFORMERS and precision not in LANGUAGE_PRECISIONS:
            raise UserError(
                f"A language model cannot run in {precision}.",
                f"Choose from {', '.join(LANGUAGE_PRECISIONS)}.",
            )
    return asked or (model.precision,)


def _notes(model: LanguageModel) -> Iterator[str]:
    if model.seed is not None:
        yield (
            f"{model.name} runs with random weights: its speed is that of the trained model, but "
            "its fidelity says little about that one's."
        )
    if model.format == GGUF:
        from flopwatt.forms.llm import gguf_model

        yield from gguf_model.notes(model)
    if model.absent:
        yield f"The weights of {model.name} were not downloaded, since they cannot fit in memory."
    if model.shape is None:
        fit = ", nor is it known beforehand whether it fits" if model.parameters is None else ""
        yield (
            f"flopwatt does not know the architecture of {model.name}, so its FLOPs and the bytes "
            f"that it moves are not counted{fit}."
        )
    elif model.shape.all_logits:
        yield (
            f"{model.name} computes logits for every position of a prompt, which slows prefill "
            "on ONNX Runtime. The builder's option prune_lm_head=true keeps only the last."
        )
