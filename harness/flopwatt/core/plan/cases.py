"""Turns what the user asked for into cases. Runs in a worker, since it loads workloads."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from flopwatt.core.plan.cold import parse_caches
from flopwatt.core.plan.form import MAX_CASES, ParameterSweep, WorkloadSpec, takes_models
from flopwatt.core.plan.hub_names import pointing_to_folder
from flopwatt.core.plan.records import Case, CaseSet, Fault
from flopwatt.core.plan.roofs import roof_cases
from flopwatt.core.plan.rules import Rule
from flopwatt.core.plan.scaling import without_weightless
from flopwatt.core.plan.sources import LoadedWorkload, load_suite
from flopwatt.core.plan.suites import located, parse_precisions
from flopwatt.core.plan.values import convert, show
from flopwatt.core.plan.variants import variant_cases
from flopwatt.core.plan.workloads import file_digest, load_form
from flopwatt.graph.workload import Parameter
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.result import Param
from flopwatt.schema.run import Selection

# The values that each parameter is to take.
Values = Mapping[str, tuple[Param, ...]]


def expand(selection: Selection) -> CaseSet:
    """The cases that `selection` names, in order and each once."""
    with pointing_to_folder(selection.what):
        return _expand(selection)


def _expand(selection: Selection) -> CaseSet:
    precisions = parse_precisions(selection.precisions)
    caches = parse_caches(selection.caches)
    overrides = _overrides(selection.params)
    if selection.batches:
        overrides = {**overrides, "batch": tuple(map(str, selection.batches))}
    suite, loaded, notes = load_suite(selection.what, precisions, overrides)
    specs = [each.spec for each in loaded]
    overrides = {**overrides, **_shapes(selection, specs)}
    known = {name: None for spec in specs for name in _parameters(spec)}
    for name in overrides:
        if name not in known:
            raise unknown("parameter", name, known)
    own = {parameter.name.lower() for spec in specs for parameter in spec.parameters}
    sweeps = [
        ParameterSweep(
            spec=each.spec,
            file=each.file,
            values=_values(each, overrides, own),
            precisions=precisions or each.entry.asked,
            inputs=selection.inputs,
            samples=selection.samples,
            rebatched=bool(selection.batches),
            input_values={name.lower(): text for name, text in selection.values.items()},
            keyword=(selection.keyword or "").strip().lower(),
        )
        for each in loaded
    ]
    _check_overrides_apply(overrides, sweeps)
    notes += _precision_notes(sweeps)
    models = _models(selection, sweeps)
    if (total := sum(sweep.size for sweep in sweeps)) > MAX_CASES:
        raise UserError(
            f"The sweep of {selection.what} has {total:,} cases; the limit is {MAX_CASES:,}.",
            "Every combination of the lists is a case: shorten them, or split the run.",
        )
    cases: dict[str, Case] = {}
    faults = []
    for entry, sweep in zip((each.entry for each in loaded), sweeps, strict=True):
        use = replace(entry.use, caches=caches or entry.use.caches)
        if not overrides.keys().isdisjoint(entry.params):
            # Sizes that the user names are all measured.
            use = replace(use, out_of_cache=False)
        try:
            with located(use.place):
                found: Iterable[Case] = load_form(sweep.spec.form).expand(sweep)
                if any(sweep is model for model in models):
                    found = _versions(selection, sweep, list(found))
                for case in found:
                    if case.ranks is not None and selection.backends:
                        # A backend that the user names says why it cannot run the case.
                        case = replace(case, declared_only=False)
                    threshold = entry.threshold or case.threshold or suite.threshold or None
                    _add(
                        cases, replace(case, uses=(use,), labels=entry.labels, threshold=threshold)
                    )
        except UserError as error:
            if not overrides or use.where == Rule():
                raise
            cause, remedy = error.cause, error.remedy
            faults.append(Fault(where=use.where, entry=use.entry, cause=cause, remedy=remedy))
        notes += sweep.notes
    if not cases and faults:
        raise UserError(faults[0].cause, faults[0].remedy)
    if not cases:
        raise UserError(
            f"No case id of {selection.what} contains {selection.keyword!r}.",
            f"Change -k or leave it out. The first id is {sweeps[0].first_id}.",
        )
    kept, weightless = without_weightless(list(cases.values()))
    return CaseSet(
        suite=suite.name,
        rounds=suite.rounds,
        budget_s=suite.budget_s,
        shipped=suite.shipped,
        cases=tuple(kept),
        notes=(*suite.notes, *notes, *weightless),
        faults=tuple(faults),
        roof_cases=roof_cases(expand) if any(c.wants_roofs for c in kept) else (),
    )


def _models(selection: Selection, sweeps: Sequence[ParameterSweep]) -> list[ParameterSweep]:
    """Those of users' models, to which --samples and --variant apply."""
    models = [sweep for sweep in sweeps if takes_models(load_form(sweep.spec.form))]
    if not models and (selection.samples is not None or selection.variants):
        raise UserError(
            f"--samples and --variant apply only to models, and {selection.what} has none.",
            "Leave them out, or name a model's file.",
        )
    if selection.variants and len(names := {sweep.spec.name for sweep in models}) > 1:
        raise UserError(
            f"--variant needs one original, and {selection.what} has {len(names)} models.",
            "Run that model by itself.",
        )
    return models


def _versions(selection: Selection, sweep: ParameterSweep, cases: list[Case]) -> list[Case]:
    """A model's cases and those of its variants."""
    digest = None
    if selection.samples is not None:
        try:
            digest = file_digest(str(Path(selection.samples).expanduser()))
        except OSError as error:
            cause = f"Cannot read {selection.samples}: {error.strerror}."
            raise UserError(cause, "Check the path.") from None
    if selection.variants:
        cases = [*cases, *variant_cases(selection.variants, sweep, cases)]
    return [replace(case, samples_file_digest=digest) for case in cases]


def _overrides(params: Values) -> Values:
    merged: dict[str, tuple[Param, ...]] = {}
    for name, values in params.items():
        if not values:
            raise UserError(f"Parameter {name} has no value.", f"Write `-p {name}=VALUE`.")
        key = name.strip().lower()
        merged[key] = (*merged.get(key, ()), *values)
    return merged


def _shapes(selection: Selection, specs: Sequence[WorkloadSpec]) -> Values:
    """--shape as parameters: a model has one for each of its inputs."""
    inputs = [spec.inputs for spec in specs if spec.inputs is not None]
    if not inputs and (selection.shapes or selection.values or selection.inputs is not None):
        raise UserError(
            "--value, --shape and --inputs apply only to ONNX, PyTorch and LiteRT models, "
            f"and {selection.what} has none.",
            "Leave them out, and set sizes with -p.",
        )
    known = {name.lower(): name for names in inputs for name in names}
    for name in (*selection.shapes, *selection.values):
        if not known:
            raise UserError(
                f"--value and --shape cannot set {name}: the code of {selection.what} makes it.",
                "Give the function a parameter and use -p, or give the whole input with --inputs.",
            )
        if name.lower() not in known:
            raise unknown("input", name, known.values())
    return {name.lower(): values for name, values in selection.shapes.items()}


def _parameters(spec: WorkloadSpec) -> dict[str, Parameter]:
    return {p.name.lower(): p for p in (*spec.parameters, *spec.implied)}


def _values(loaded: LoadedWorkload, overrides: Values, own: set[str]) -> Values:
    """What -p gives, or else the suite's entry, in each parameter's own type.

    `own` names the parameters that any workload of the run declares itself.
    """
    entry, parameters = loaded.entry, _parameters(loaded.spec)
    taken = own & {name for name, parameter in parameters.items() if parameter.gives_way}
    overrides = {name: values for name, values in overrides.items() if name not in taken}
    with located(entry.place):
        for name in entry.params:
            if name not in parameters:
                raise unknown(f"{loaded.spec.name} parameter", name, parameters)
    found: dict[str, tuple[Param, ...]] = {}
    for key, parameter in parameters.items():
        if values := overrides.get(key) or entry.params.get(key):
            with located(None if key in overrides else entry.place):
                found[parameter.name] = tuple(dict.fromkeys(convert(parameter, v) for v in values))
    for key in entry.params:
        needs = parameters[key].needs
        # Where -p sets the other parameter, the entry is not at fault.
        if needs and needs[0] not in overrides and needs[1] not in found.get(needs[0], ()):
            with located(entry.place):
                raise UserError(
                    f"Parameter {key} applies only with {'='.join(map(show, needs))}.",
                    f'Add `{needs[0]} = "{needs[1]}"` to its params, or leave out `{key}`.',
                )
    return found


def _check_overrides_apply(overrides: Values, sweeps: Sequence[ParameterSweep]) -> None:
    """Raises `UserError` for a parameter that none of the chosen cases has."""
    for name in overrides:
        having = [(s, p) for s in sweeps if (p := _parameters(s.spec).get(name))]
        if not any(sweep.uses(parameter) for sweep, parameter in having):
            if needs := having[0][1].needs:
                setting = "=".join(map(show, needs))
                raise UserError(
                    f"Parameter {name} applies only with {setting}, and no case has that.",
                    f"Add `-p {setting}`, or leave out `-p {name}`.",
                )
            needed = having[0][1].precisions
            raise UserError(
                f"Parameter {name} applies only to {' and '.join(needed)}, and no case has that.",
                f"Add {needed[0]} to --precision, or leave out `-p {name}`.",
            )


def _precision_notes(sweeps: Sequence[ParameterSweep]) -> list[str]:
    """A note if a precision is asked of code that sets its own; an error if all the code does."""
    names = dict.fromkeys(
        sweep.spec.name
        for sweep in sweeps
        if sweep.spec.precision and sweep.precisions not in ((), (sweep.spec.precision,))
    )
    if not names:
        return []
    cause = f"A precision cannot be chosen for {', '.join(names)}, whose own code sets it."
    if all(sweep.spec.precision for sweep in sweeps):
        raise UserError(
            cause,
            "Leave it out, or give the function a parameter named `precision`, in place of any in "
            "its decorator, and use `-p precision=fp32,bf16`. The tolerance follows it.",
        )
    return [cause]


def _add(cases: dict[str, Case], case: Case) -> None:
    earlier = cases.setdefault(case.id, case)
    if earlier is case:
        return
    # The fingerprint does not cover a user's own code.
    elsewhere = case.own_code and earlier.file != case.file
    if earlier.fingerprint != case.fingerprint or elsewhere:
        raise UserError(
            f"Two different workloads both give the case {case.id}.", "Rename one of them."
        )
    # A file may add kernels to an installed workload, and workers find them only by loading it.
    kept = case if earlier.file is None else earlier
    threshold = min(filter(None, (earlier.threshold, case.threshold)), default=None)
    kept = replace(kept, labels=(*earlier.labels, *case.labels))
    cases[case.id] = replace(kept, uses=(*earlier.uses, *case.uses), threshold=threshold)
