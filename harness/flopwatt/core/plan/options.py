"""Backends' options: which of them apply to a case and a target, and which are mistakes."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import product
from operator import or_

from flopwatt.backends.base import ANY_KEY, Device, Option
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.privacy import scrub

# The values of each `backend.KEY`. A key keeps its letter case, which some runtimes insist on.
Options = Mapping[str, tuple[str, ...]]

# For one case on one target. Far above any sweep that could finish.
MAX_COMBINATIONS = 1000

# flopwatt itself puts these keys in a result's options, so no backend may use them.
_RESERVED = {
    "cache": "Use --cache cold, or `cache` in a suite.",
    "kernel": "A workload's custom kernels always run, each as a result of its own.",
}


def parse_options(pairs: Iterable[tuple[str, Iterable[str]]]) -> dict[str, tuple[str, ...]]:
    """Check each name's form. A name that comes again, in any letter case, extends its sweep."""
    spellings: dict[str, str] = {}
    options: dict[str, tuple[str, ...]] = {}
    for written, values in pairs:
        backend, _, key = (part.strip() for part in written.partition("."))
        if not backend or key in ("", ANY_KEY):
            raise UserError(
                f"The option {written!r} does not name a backend and a key.",
                "Write BACKEND.KEY, as in `torch.mode`.",
            )
        if key.lower() in _RESERVED:
            raise UserError(f"The option key {key!r} is reserved.", _RESERVED[key.lower()])
        name = f"{backend.lower()}.{key}"
        name = spellings.setdefault(name.lower(), name)
        # A value may be a path, and ends up in the run file. The worker restores it.
        texts = [scrub(value.strip()) for value in values]
        if not texts or not all(texts):
            raise UserError(f"The option {name} has no value.", "Give it one, or leave it out.")
        options[name] = tuple(dict.fromkeys((*options.get(name, ()), *texts)))
    return options


def overridden(options: Options, by: Options) -> dict[str, tuple[str, ...]]:
    replaced = {name.lower() for name in by}
    return {**{n: values for n, values in options.items() if n.lower() not in replaced}, **by}


def backend_of(name: str) -> str:
    return name.partition(".")[0]


def check_known(
    name: str, values: Sequence[str], devices: Sequence[Device], choosers: Sequence[str] = ()
) -> None:
    """Raise `UserError` for a key or a value that none of its backend's `devices` has.

    `choosers` are the keys that would bring in another of its devices.
    """
    backend, _, key = name.partition(".")
    slots = ", ".join(device.slot for device in devices)
    declared = [found[1] for device in devices if (found := _declared(device, key))]
    if not declared:
        keys = [*(k for d in devices for k in d.options), *choosers]
        more = (f" Other keys need --option {backend}.{k}=VALUE." for k in choosers)
        remedy = unknown(f"{backend} option", key, keys).remedy + "".join(more)
        raise UserError(f"Unknown {backend} option {key!r} on {slots}.", remedy)
    for value in values:
        if all(_choice(option, value) is None for option in declared):
            error = unknown("value", value, (c for option in declared for c in option.choices))
            raise UserError(f"{name} cannot be {value!r} on {slots}.", error.remedy)


def check_flags(
    flags: Options, pairs: Sequence[tuple[Case, Target]], unused: Sequence[Target] = ()
) -> None:
    """Raise `UserError` for a flag that would change none of the planned `pairs`."""
    for name, values in flags.items():
        backend, _, key = name.partition(".")
        ours = [(case, target.device) for case, target in pairs if target.backend == backend]
        if not ours:
            planned = ", ".join(dict.fromkeys(target.backend for _, target in pairs))
            raise UserError(
                f"The option {name} applies to nothing: the run has no {backend} target.",
                f"Its backends are: {planned}. `flopwatt devices` says why others are absent.",
            )
        choosers = [
            t.device.chosen_by for t in unused if t.backend == backend and t.device.chosen_by
        ]
        check_known(name, values, list({d.slot: d for _, d in ours}.values()), choosers)
        declared = [(case, found[1]) for case, device in ours if (found := _declared(device, key))]
        if not any(_bears_on(option, case) for case, option in declared):
            ops = " or ".join(dict.fromkeys(op for _, option in declared for op in option.ops))
            precisions = " or ".join(dict.fromkeys(p for _, o in declared for p in o.precisions))
            needs = " in ".join(filter(None, (ops, precisions)))
            raise UserError(
                f"The option {name} applies to nothing: no case has {needs}.",
                f"Leave it out, or run a workload that has {needs}.",
            )


def is_in_use(target: Target, targets: Sequence[Target], chosen: Options, named: bool) -> bool:
    """A device that an option chooses runs only with it, and displaces its backend's others.

    `named` says that the user asked for each of the `targets`, so that none is displaced.
    """
    given = {name.lower() for name in chosen}
    picked = [
        each
        for each in targets
        if each.backend == target.backend
        and each.device.chosen_by
        and f"{each.backend}.{each.device.chosen_by}".lower() in given
    ]
    return target in picked if target.device.chosen_by else named or not picked


def combinations(
    case: Case, target: Target, chosen: Options, *, custom: bool = False
) -> Iterator[tuple[dict[str, str], str | None]]:
    """Each set of options that `case` takes on `target`, and why the device refuses it, if so."""
    device = target.device
    sweeps = dict(device.form_options.get(case.form, device.model_options if case.is_model else {}))
    if case.ranks:
        # The first is the plainest. A later one, such as a captured graph, may not span ranks.
        sweeps = {key: values[:1] for key, values in sweeps.items()}
    refusals: dict[tuple[str, str], str] = {}
    for name, values in chosen.items():
        backend, _, key = name.partition(".")
        if backend != target.backend or (found := _declared(device, key)) is None:
            continue
        key, option = found
        # A `custom` kernel replaces the ops whose lowering such an option would choose.
        if not _bears_on(option, case) or (custom and option.ops):
            continue
        sweeps[key] = tuple(_choice(option, value) or value.lower() for value in values)
        for value in values:
            if _choice(option, value) is None:
                refusals[key, value.lower()] = (
                    f"{target.name} has no {key}={value.lower()}, only {', '.join(option.choices)}"
                )
    if (total := math.prod(map(len, sweeps.values()))) > MAX_COMBINATIONS:
        raise UserError(
            f"The options of {target.backend} make {total:,} combinations; "
            f"the limit is {MAX_COMBINATIONS:,}.",
            "Every combination of their values is a result: sweep fewer at a time.",
        )
    for combination in product(*sweeps.values()):
        options = dict(zip(sweeps, combination, strict=True))
        yield options, next((refusals[p] for p in options.items() if p in refusals), None)


def tuned(item: Item, chosen: Options) -> Iterator[dict[str, str]]:
    """The item's options, then each other set that its device says is worth trying.

    A key among the `chosen` keeps its value.
    """
    fixed = {name.lower() for name in chosen}
    changes = [
        [{}, *({key: value} for value in option.tuned)]
        for key, option in item.target.device.options.items()
        if f"{item.target.backend}.{key}".lower() not in fixed
        if _bears_on(option, item.case) and not (option.ops and "kernel" in item.options)
    ]
    for combination in product(*changes):
        yield reduce(or_, combination, item.options)


def _declared(device: Device, key: str) -> tuple[str, Option] | None:
    """The key as the device spells it, with its declaration."""
    for name, option in device.options.items():
        if name.lower() == key.lower():
            return name, option
    return (key, device.options[ANY_KEY]) if ANY_KEY in device.options else None


def _choice(option: Option, value: str) -> str | None:
    """The value as the device spells it, if it has it."""
    if not option.choices:
        return value
    return next((choice for choice in option.choices if choice.lower() == value.lower()), None)


def _bears_on(option: Option, case: Case) -> bool:
    if option.precisions and case.precision not in option.precisions:
        return False
    return not option.ops or not set(option.ops).isdisjoint(case.ops)
