"""The settings that a search may try: every item at each count of threads and instances."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from msgspec.structs import replace

from flopwatt.core.plan.memory import bytes_together, too_large
from flopwatt.core.plan.options import Options, tuned
from flopwatt.core.plan.records import Item
from flopwatt.core.plan.workloads import load_form
from flopwatt.core.runner.batches import batch_of
from flopwatt.features.tune.question import Question
from flopwatt.features.tune.trials import Space
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Machine
from flopwatt.schema.tune import Objective, Setting

# The search weighs every setting at each step, and no budget reaches a hundredth of these.
MAX_SETTINGS = 20_000


def doubling(top: int) -> list[int]:
    """1, 2, 4 and so on, ending in `top`."""
    return sorted({2**power for power in range(top.bit_length())} | {top})


def with_tuned_options(items: Sequence[Item], flags: Options) -> list[Item]:
    """The items, then each with the options that its device says are worth trying."""
    found = {item.identity: item for item in items}
    for item in items:
        suite = {name: values for use in item.case.uses for name, values in use.options.items()}
        for options in tuned(item, {**suite, **flags}):
            other = replace(item, options=options)
            if other.identity not in found and not load_form(item.case.form).refusal(other):
                found[other.identity] = other
    return list(found.values())


def settings_of(items: Sequence[Item], question: Question, machine: Machine) -> dict[Setting, Item]:
    """Each setting with the item that an instance of it runs. Raises `UserError`."""
    found: dict[Setting, Item] = {}
    names = [axis.name for axis in question.axes]
    for item, values in product(items, product(*(axis.values for axis in question.axes))):
        for threads, instances in layouts(item, question, machine):
            setting = Setting(
                backend=item.target.backend,
                device=item.target.device.slot,
                precision=item.case.precision,
                threads=threads,
                batch=batch_of(item.case),
                instances=instances,
                options=item.options | dict(zip(names, values, strict=True)),
                case=item.case.id,
            )
            found[setting] = replace(item, threads=threads)
        if len(found) > MAX_SETTINGS:
            raise UserError(
                f"There are over {MAX_SETTINGS:,} settings to choose from, which is the limit.",
                "Narrow them with --backend, --device, --threads, --instances or -p batch=.",
            )
    if not found:
        raise UserError(
            "No setting fits this machine: each instance needs cores and memory of its own, and "
            f"{machine.usable_cores} cores are usable.",
            "Give fewer --threads or --instances.",
        )
    return found


def layouts(item: Item, question: Question, machine: Machine) -> Iterator[tuple[int, int]]:
    """Each count of threads and of instances that fits the machine."""
    cores, on_cpu = machine.usable_cores or 1, item.target.device.kind == "cpu"
    # With two threads a core, one thread on each is often the fastest.
    whole = min(machine.physical_cores or cores, cores)
    ladder = sorted({*doubling(cores), whole})
    if on_cpu:
        several = question.objective is not Objective.LATENCY
        pairs = {
            (threads, instances)
            for threads in question.threads or ladder
            for instances in question.instances
            or (doubling(max(cores // threads, 1)) if several else [1])
        }
        # A count that the user chose need not divide the cores by a power of two.
        shares = () if question.threads else question.instances
        pairs |= {(max(cores // instances, 1), instances) for instances in shares}
    else:
        pairs = {
            (threads, instances)
            for instances in question.instances or [1]
            for threads in question.threads or [max(cores // instances, 1)]
        }
    for threads, instances in sorted(pairs):
        if threads * instances <= cores and _fits(item, instances, machine):
            yield threads, instances


def _fits(item: Item, instances: int, machine: Machine) -> bool:
    if instances == 1:
        return True
    device, host = item.target.device, machine.memory_bytes
    if item.demand is None:
        on_device = too_large(item.case, device, None, instances * item.copies) is None
    else:
        room = device.memory_bytes
        on_device = room is None or instances * item.demand.device_bytes <= room
    on_host = host is None or instances * bytes_together([item]) <= host
    return on_device and on_host and not device.exclusive


def space_of(items: Mapping[Setting, Item], question: Question, batch: int) -> Space:
    """`batch` is the one that the work has with no tuning."""
    ladders = {axis.name: axis.values for axis in question.axes}
    order = {item.identity: place for place, item in reversed(list(enumerate(items.values())))}
    precisions = list(dict.fromkeys(item.case.precision for item in items.values()))

    def unusual(setting: Setting) -> tuple[object, ...]:
        item = items[setting]
        case, device = item.case, item.target.device
        return (
            case.variant is not None,
            case.id != case.original,
            precisions.index(case.precision),
            any(setting.options[axis.name] != axis.default for axis in question.axes),
            abs(setting.batch - batch),
            setting.instances,
            -setting.threads,
            device.kind == "cpu",
            # A model's own runtime comes before those that it is exported to.
            case.form not in device.forms,
            # Nobody deploys on NumPy, except code that is written for it.
            setting.backend == "numpy",
            order[item.identity],
        )

    defaults: dict[str, Setting] = {}
    for setting in sorted(items, key=unusual):
        defaults.setdefault(items[setting].target.name, setting)
    return Space(settings=tuple(items), ladders=ladders, defaults=tuple(defaults.values()))
