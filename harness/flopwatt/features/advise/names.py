"""What a piece of work is called, and the results that a typed name stands for."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath, PureWindowsPath
from typing import TypeVar

from msgspec.structs import replace

from flopwatt.analysis.versions import is_variant
from flopwatt.features.advise.models import (
    LENGTHS,
    PHASE,
    hub_names,
    original_params,
    source_name,
)
from flopwatt.features.advise.records import Question
from flopwatt.schema.errors import unknown
from flopwatt.schema.result import Param, Result, batch_among
from flopwatt.schema.run import Run
from flopwatt.series.entries import ResultEntry, entries

Q = TypeVar("Q", bound=Question)

BATCH = "batch"


def work_of(result: Result) -> str:
    """A case's id without its batch and precision. For a variant, its original's.

    Every phase and length of a language model is the same work.
    """
    batch = stated_batch(result)
    params = original_params(result) if is_variant(result) else result.params
    # A model's whole input shape repeats the batch.
    shown = {
        name: re.sub(rf"^{batch}(?=(x[0-9]+)+$)", "N", param_text(value))
        for name, value in lasting_params(result, params).items()
        if not (batch and name.lower() == BATCH)
    }
    listing = ",".join(f"{name}={value}" for name, value in shown.items())
    return f"{source_name(result)}({listing})" if listing else source_name(result)


def lasting_params(result: Result, params: Mapping[str, Param]) -> dict[str, Param]:
    """Without a language model's phase and lengths."""
    varying = (PHASE, *LENGTHS.values()) if result.phase else ()
    return {name: value for name, value in params.items() if name not in varying}


def stated_batch(result: Result) -> int | None:
    return result.batch or batch_among(result.params)


def param_text(value: Param) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def is_language_model(runs: Sequence[Run], workload: str) -> bool:
    if not any(result.phase for run in runs for result in run.results):
        return False
    return any(entry.result.phase for entry in results_named(entries(runs), workload)[0])


def typed_names(workload: str) -> set[str]:
    typed = workload.strip().casefold()
    return {typed} if typed.startswith("hf:") else {typed, PurePath(typed).name}


def results_named(found: Sequence[ResultEntry], workload: str) -> tuple[list[ResultEntry], bool]:
    """The results with this name, and whether it stands for all the versions of a model."""
    typed, wanted = workload.strip().casefold(), typed_names(workload)
    cases = {_naming(e.result): e.result for e in found}

    def called(names: Callable[[Result], set[str]]) -> list[ResultEntry]:
        matching = {
            key
            for key, result in cases.items()
            if wanted & names(result) or typed in hub_names(result)
        }
        return [e for e in found if _naming(e.result) in matching]

    # A variant's own name stands for it alone, and its original's for all versions.
    of_model, own_name = called(_model_names), called(_own_names)
    variants = [e for e in own_name if is_variant(e.result)]
    if of_model and _files(of_model) <= _files(variants):
        # It was also run alone, and only its runs as a variant know its fidelity.
        of_model, own_name = [], variants
    named = of_model or own_name
    if not named:
        raise unknown("workload", workload, sorted({e.result.workload for e in found}))
    return named, bool(of_model)


def _files(found: Sequence[ResultEntry]) -> set[tuple[str, str | None]]:
    return {(e.result.case, e.result.fingerprint) for e in found}


def ran_path(run: Run, path: str) -> bool:
    """Whether one path ends with the other, and they share a folder as well as the file's name."""
    what = run.settings.selection.what if run.settings.selection else ""
    # This splits at either kind of slash.
    ran, asked = PureWindowsPath(what).parts, PureWindowsPath(path).parts
    shared = min(len(ran), len(asked))
    return shared > 1 and ran[-shared:] == asked[-shared:]


def with_precision(need: Q, found: Sequence[ResultEntry]) -> Q:
    """If the workload is given as a case's id, use its precision unless --precision was given."""
    wanted = need.workload.strip().casefold()
    named = {e.result.precision for e in found if e.result.case.casefold() == wanted}
    return need if need.precisions else replace(need, precisions=tuple(named))


def _naming(result: Result) -> tuple[str | None, ...]:
    return result.case, result.label, result.fingerprint, result.original


def _model_names(result: Result) -> set[str]:
    names = (*_spellings(source_name(result)), work_of(result), f"{work_of(result)}()")
    return {name.casefold() for name in names} | (
        set() if is_variant(result) else _own_names(result)
    )


def _own_names(result: Result) -> set[str]:
    label = result.label or result.workload
    names = (*_spellings(result.workload), label, *label.split(", "))
    cases = (result.case, result.case.rpartition("/")[0])
    return {name.casefold() for name in (*names, *cases, result.fingerprint) if name}


def _spellings(workload: str) -> tuple[str, str]:
    return workload, re.sub(r"\.(onnx|pt2|tflite|gguf)$", "", workload, flags=re.IGNORECASE)
