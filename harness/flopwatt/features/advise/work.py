"""Selects the results that did the same work, at any batch size and precision, in any version."""

from collections.abc import Sequence

from msgspec.structs import replace

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.versions import is_variant
from flopwatt.features.advise.models import (
    LENGTHS,
    PHASE,
    length_of,
    source_name,
)
from flopwatt.features.advise.names import (
    BATCH,
    lasting_params,
    param_text,
    ran_path,
    results_named,
    stated_batch,
    typed_names,
    work_of,
)
from flopwatt.features.advise.records import Question
from flopwatt.features.advise.tuned import with_trials_split
from flopwatt.output.units import abridged
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.result import Param, Result
from flopwatt.schema.run import Run
from flopwatt.schema.tune import TUNE
from flopwatt.series.entries import ResultEntry, entries
from flopwatt.series.namesakes import networks, same_network, told_apart

_LISTED = 12
_SPELLINGS = {"yes": "true", "no": "false"}
_POLICY = ("arrivals", "max_batch", "max_wait")


def batch_of(result: Result) -> int:
    """Inferences in one call. Not `work.items`, which may be tokens."""
    return stated_batch(result) or 1


def groups_requests(result: Result) -> bool:
    """Whether it is a load test with `-p batch`, whose requests are of several inferences."""
    return result.is_load and not result.tune and batch_of(result) > 1


def policy_options(result: Result) -> dict[str, str]:
    """Those of a load test's options that say how its requests came and were batched."""
    names = _POLICY if result.is_load else ()
    return {name: result.options[name] for name in names if name in result.options}


def runtime_options(result: Result) -> dict[str, str]:
    """The options that a benchmark of the same settings would have."""
    policy = policy_options(result)
    return {name: value for name, value in result.options.items() if name not in policy}


def shape_of(result: Result) -> tuple[int, str | None, int | None]:
    """What tells apart the results of one version of a piece of work."""
    return batch_of(result), result.phase, length_of(result)


def batch_allowed(need: Question, batch: int) -> bool:
    return _value_allowed(need, BATCH, batch)


def phase_allowed(need: Question, phase: str) -> bool:
    return _value_allowed(need, PHASE, phase)


def length_allowed(need: Question, result: Result) -> bool:
    """Whether a language model's result has a phase and a length that are wanted."""
    phase, length = result.phase, length_of(result)
    if phase is None or length is None:
        return True
    return phase_allowed(need, phase) and _value_allowed(need, LENGTHS[phase], length)


def _value_allowed(need: Question, parameter: str, held: Param) -> bool:
    chosen = [values for name, values in need.params.items() if name.strip().lower() == parameter]
    return all(any(_same(held, value) for value in values) for values in chosen)


def precision_allowed(need: Question, result: Result) -> bool:
    return not need.precisions or result.precision in need.precisions


def like_work(runs: Sequence[Run], need: Question) -> list[ResultEntry]:
    """Oldest first. An error unless `need` picks out exactly one piece of work."""
    found = with_trials_split(entries(runs))
    named, of_model = results_named(found, need.workload)
    if all(e.result.is_joint for e in named):
        raise UserError(
            f"`advise` sizes inference on one device, and leaves out {need.workload}, "
            "which is work of several ranks.",
            "See its figures with `flopwatt show`, or compare machines with `flopwatt compare`.",
        )
    named = [e for e in named if _is_inference(e.result)]
    if not named:
        raise UserError(
            f"These runs have only soaks or training steps of {need.workload}.",
            "Measure its inference with `flopwatt run` or `flopwatt load`.",
        )
    for name, values in need.params.items():
        named = _filtered(named, name.strip().lower(), values, need)
    # Ignore sizes that failed everywhere, unless all did.
    works = grouped([e for e in named if e.result.ok] or named, lambda e: work_of(e.result))
    if len(works) > 1:
        raise _ambiguous(need, [group[0].result for group in works.values()])
    ((work, (first, *_)),) = works.items()
    model = source_name(first.result)
    alike = [
        e
        for e in found
        if source_name(e.result) == model
        and (of_model or e.result.workload == first.result.workload)
        and _is_inference(e.result)
        and work_of(e.result) == work
    ]

    def usable(among: Sequence[ResultEntry]) -> list[ResultEntry]:
        return [e for e in among if e.result.ok and precision_allowed(need, e.result)]

    if first.result.fingerprint in typed_names(need.workload):
        alike = _of_version(alike, first.result)
    elif at_path := [e for e in usable(alike) if ran_path(e.run, need.workload)]:
        _check_one_work(at_path)
        own = [e for e in at_path if not is_variant(e.result)] or at_path
        alike = _of_version(alike, own[-1].result)
    _check_one_work(usable(alike))
    return _with_lone_variants(alike, found)


def _with_lone_variants(
    alike: Sequence[ResultEntry], found: Sequence[ResultEntry]
) -> list[ResultEntry]:
    """Adds the results of a variant's file that was given as a model of its own, as to `load`."""
    variants = {(r.case, r.fingerprint): r for _, _, r in alike if is_variant(r)}
    chosen, kept = set(map(id, alike)), []
    for entry in found:
        result = entry.result
        if id(entry) in chosen:
            kept.append(entry)
        elif _is_inference(result) and (known := variants.get((result.case, result.fingerprint))):
            # Its own fidelity is to another original.
            original = {name: getattr(known, name) for name in ("original", "original_fingerprint")}
            unjudged = replace(result, **original, fidelity=None, fidelity_reason=None)
            kept.append(entry._replace(result=unjudged))
    return kept


def _is_inference(result: Result) -> bool:
    other = result.params.get("step") == "train" or result.is_joint
    return result.kind in ("bench", "load", TUNE) and not other


def _same(value: Param, given: object) -> bool:
    text = str(given).strip().casefold()
    if isinstance(value, bool):
        return _SPELLINGS.get(text, text) in (param_text(value), str(int(value)))
    try:
        return value.casefold() == text if isinstance(value, str) else float(text) == value
    except ValueError:
        return False


def _filtered(
    found: list[ResultEntry], name: str, values: Sequence[str], need: Question
) -> list[ResultEntry]:
    def held(result: Result) -> Param | None:
        if name == BATCH:
            return result.load.max_batch if result.load else batch_of(result)
        return next((value for key, value in result.params.items() if key.lower() == name), None)

    seen = [held(e.result) for e in found]
    if all(value is None for value in seen):
        known = sorted({key.lower() for e in found for key in e.result.params} | {BATCH})
        raise unknown(f"{need.workload} parameter", name, known)
    # An id omits a parameter at its default. For a switch, the default is the value that no id
    # shows.
    switches = {value for value in seen if isinstance(value, bool)}
    if len(switches) == 1:
        seen = [(True not in switches) if value is None else value for value in seen]
    kept = [
        entry
        for entry, value in zip(found, seen, strict=True)
        if value is not None and any(_same(value, given) for given in values)
    ]
    if not kept:
        choices = dict.fromkeys(param_text(value) for value in seen if value is not None)
        raise UserError(
            f"These runs have no {need.workload} with {name}={','.join(map(str, values))[:80]}.",
            f"Choose from: {_listing(list(choices))}. Or give a case's id as the workload.",
        )
    # A depth says nothing of prefill, nor a prompt of decode.
    other = [
        phase for phase, length in LENGTHS.items() if name in LENGTHS.values() and name != length
    ]
    return kept + [entry for entry in found if entry.result.phase in other]


def _listing(names: Sequence[str]) -> str:
    return abridged(names, _LISTED)


def _ambiguous(need: Question, results: Sequence[Result]) -> UserError:
    fixed = [lasting_params(result, result.params) for result in results]
    flags = [
        f"-p {name}={param_text(value)}"
        for name, value in max(fixed, key=len).items()
        if name.lower() != BATCH and any(params.get(name) != value for params in fixed)
    ]
    example = f", such as `{' '.join(flags)}`" if flags else ""
    return UserError(
        f"These runs have {len(results)} sizes of {need.workload}, which are not the same work: "
        f"{_listing([work_of(result) for result in results])}.",
        f"Choose one with -p{example}, or give one of these as the workload.",
    )


def _of_version(found: Sequence[ResultEntry], chosen: Result) -> list[ResultEntry]:
    """Without other networks, and without the runs of other versions of the chosen case."""
    rivals = {
        id(run)
        for _, run, result in found
        if (result.case == chosen.case and result.fingerprint not in (None, chosen.fingerprint))
        or (
            result.original == chosen.original
            and result.original_fingerprint != chosen.original_fingerprint
        )
    }

    def fits(entry: ResultEntry) -> bool:
        _, run, result = entry
        alike = id(run) not in rivals and same_network(chosen, result)
        return result.fingerprint == chosen.fingerprint or alike

    own = [e for e in found if e.result.workload == chosen.workload and fits(e)]
    # A variant may be of any size, so it goes with its original.
    kept, originals = set(map(id, own)), {e.result.original_fingerprint for e in own}
    return [
        e
        for e in found
        if id(e) in kept
        or (e.result.workload != chosen.workload and e.result.original_fingerprint in originals)
    ]


def _check_one_work(found: Sequence[ResultEntry]) -> None:
    versions = list({e.result.fingerprint: e for e in found if e.result.fingerprint}.values())
    for name, own in grouped(versions, lambda e: e.result.workload).items():
        if len(unlike := networks(own)) > 1:
            cause = f"These runs have {len(unlike)} different networks named {name}"
            raise _not_one(cause, unlike)
    by_case = grouped(versions, lambda e: (e.result.case, e.result.conversion))
    for (case, _), group in by_case.items():
        if len(group) > 1:
            raise _not_one(f"{case} is not the same work in all these runs", group)
    # Runs may hold different precisions of a model that was changed between them.
    originals = {e.result.original_fingerprint: e for e in found if e.result.original_fingerprint}
    for original, group in grouped(originals.values(), lambda e: e.result.original).items():
        if len(group) > 1:
            raise _not_one(f"{original} is not the same original in all these runs", group)


def _not_one(cause: str, works: Sequence[ResultEntry]) -> UserError:
    described = zip(works, told_apart(works), strict=True)
    listing = _listing([f"{e.result.fingerprint} ({words})" for e, words in described])
    return UserError(
        f"{cause}. By fingerprint: {listing}.",
        f"Choose one, as in `--workload {works[-1].result.fingerprint}`, or by its file's path, "
        "or give only its runs.",
    )
