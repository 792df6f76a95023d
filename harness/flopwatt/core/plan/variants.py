"""The cases of `--variant`: a user's own versions of a model, at that model's shapes."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from flopwatt.core.plan.form import ModelForm, ParameterSweep, WorkloadSpec, takes_models
from flopwatt.core.plan.records import Case, Variant
from flopwatt.core.plan.suites import located
from flopwatt.core.plan.workloads import file_workloads, load_form, recognise
from flopwatt.schema.errors import UserError


class _Loaded(NamedTuple):
    spec: WorkloadSpec
    # The `.py` file that defines it.
    file: str | None


def variant_cases(
    files: Sequence[str], original: ParameterSweep, cases: Sequence[Case]
) -> Iterator[Case]:
    """`cases` are those of `original`, whose notes gain the shapes that a variant lacks."""
    if original.keyword:
        # -k may choose a variant and leave its original out.
        whole = dataclasses.replace(original, keyword="", notes=[])
        cases = list(load_form(original.spec.form).expand(whole))
    one_of_each = {(case.original, case.original_fingerprint): case for case in cases}
    names = {original.spec.name.lower(): "the original"}
    for file in files:
        with located(f"--variant {file}"):
            variant = _load(file)
            if other := names.get(variant.spec.name.lower()):
                raise UserError(
                    f"It has the same name as {other}, so their results could not be told apart.",
                    "Give each version once, under a name of its own. A link will do.",
                )
            names[variant.spec.name.lower()] = "another variant"
            yield from _at_each_shape(variant, original, list(one_of_each.values()))


def _load(file: str) -> _Loaded:
    path = Path(file).expanduser()
    found: list[tuple[WorkloadSpec, str | None]]
    if path.suffix.lower() == ".py":
        found = [(spec, str(path.resolve())) for spec in file_workloads(path).values()]
    else:
        found = [(spec, None) for spec in filter(None, [recognise(path)])]
    if len(found) != 1 or not takes_models(load_form(found[0][0].form)):
        raise UserError(
            "It is not the file or the folder of one model.",
            "Check the path, and name a model on this machine, such as model_int8.onnx.",
        )
    return _Loaded(*found[0])


def _at_each_shape(
    variant: _Loaded, original: ParameterSweep, cases: Sequence[Case]
) -> Iterator[Case]:
    refusals, seen = [], set()
    for case in cases:
        try:
            for made in _like(case, variant, original):
                if made.id in seen:
                    raise UserError(
                        f"It has the shapes of several cases of {original.spec.name}.",
                        "Choose the one that it was made from, with -p.",
                    )
                seen.add(made.id)
                yield made
        except UserError as error:
            refusals.append((case, error))
    if len(refusals) == len(cases) > 0:
        raise refusals[0][1]
    for case, refusal in refusals:
        left_out = f"{variant.spec.name} is left out beside {case.original}: {refusal.cause}"
        original.notes.append(left_out)


def _like(case: Case, variant: _Loaded, original: ParameterSweep) -> Iterator[Case]:
    if original.spec.inputs is None or variant.spec.inputs is None:
        sweep = _at_parameters(case, variant, original)
    else:
        sweep = _at_shapes(case, variant, original)
    for made in load_form(variant.spec.form).expand(sweep):
        yield replace(
            made,
            # Its own id shows no batch where its shapes are fixed.
            batch=case.batch,
            work=replace(made.work, items=case.work.items),
            original=case.original,
            original_fingerprint=case.original_fingerprint,
            variant=Variant(original=case, inputs=dict(sweep.input_sources)),
        )
    original.notes += [note for note in sweep.notes if note not in original.notes]


def _at_parameters(case: Case, variant: _Loaded, original: ParameterSweep) -> ParameterSweep:
    """For a model that has no named inputs, such as a language model."""
    spec = variant.spec
    if spec.form != case.form:
        raise UserError(
            f"It is not the same kind of model as {original.spec.name}.",
            "Give a language model's folder beside a language model, and a file beside any other.",
        )
    return ParameterSweep(
        spec=spec,
        file=variant.file,
        values={p.name: (case.params[p.name],) for p in spec.parameters if p.name in case.params},
        precisions=(),
        inputs=None,
        original=case,
        keyword=original.keyword,
    )


def _at_shapes(case: Case, variant: _Loaded, original: ParameterSweep) -> ParameterSweep:
    form, spec = load_form(case.form), variant.spec
    assert isinstance(form, ModelForm)
    timed = form.timed_inputs(case)
    if spec.match_inputs is not None:
        sources = spec.match_inputs({name: array.shape for name, array in timed.items()})
    else:
        sources = _matched(list(spec.inputs or timed), list(timed), ordered=not case.reordered)
    settable = {parameter.name for parameter in spec.parameters}
    return ParameterSweep(
        spec=spec,
        file=variant.file,
        values={
            name: ("x".join(map(str, timed[source].shape)),)
            for name, source in sources.items()
            if name in settable and timed[source].shape
        },
        precisions=(),
        inputs=original.inputs,
        input_values={
            name.lower(): original.input_values[source.lower()]
            for name, source in sources.items()
            if source.lower() in original.input_values
        },
        input_sources=sources,
        rebatched=original.rebatched,
        original=case,
        keyword=original.keyword,
    )


def _matched(names: list[str], theirs: list[str], *, ordered: bool) -> dict[str, str]:
    """The original's input for each of a variant's: by name, or else by position."""
    if set(names) <= set(theirs):
        return {name: name for name in names}
    pairs = dict(zip(names, theirs, strict=False))
    in_order = all(name == other or name not in theirs for name, other in pairs.items())
    if len(names) == len(theirs) and in_order and (ordered or len(set(names) - set(theirs)) == 1):
        return pairs
    raise UserError(
        f"Its inputs ({', '.join(names)}) cannot be matched with the original's "
        f"({', '.join(theirs)}).",
        f"Export it with the same names{', or with as many inputs in the same order' * ordered}.",
    )
