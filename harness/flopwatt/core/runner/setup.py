"""Makes a case of any form ready to measure. Only workers import this."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from flopwatt import plugins
from flopwatt.backends.base import Backend, Prepared, Unsupported
from flopwatt.core.measure.memory import HostPeak
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.proof import Proof
from flopwatt.core.plan.records import Case, Item
from flopwatt.core.plan.workloads import load_form, place_in
from flopwatt.core.ranks.joined import together


@dataclass(frozen=True)
class Ready:
    """What a form hands back: how to make the call, and how to judge it."""

    # Yields the call, then any replicas for cold caches.
    prepare: Callable[[], Iterator[Prepared]]
    proof: Proof
    # Started after the runtime has loaded and before the case has any data.
    peak: HostPeak = field(default_factory=HostPeak)
    # The user's file, where its code runs in the call.
    file: str | None = None
    # For a call that is valid only inside the user's code, such as a test. It is given a function
    # that prepares and times the call, and its own outcome takes the place of that one's.
    enclose: Callable[[Callable[[], Outcome]], Outcome] | None = None

    @contextmanager
    def located(self) -> Iterator[None]:
        """Adds the user's file and line to an error raised inside."""
        try:
            yield
        except Exception as error:
            if self.file is not None:
                error.add_note(place_in(error, self.file))
            raise


def backend_of(item: Item) -> Backend:
    name = item.case.backend or item.target.backend
    backend: Backend = plugins.registered(plugins.BACKENDS)[name].load()
    return backend


def ready(item: Item, threads: int, reference: bytes, *, serve: bool = False) -> Ready:
    """`reference` is what `evaluate` gave for the case. `serve` asks for `Prepared.serve`."""
    backend = backend_of(item)
    made = load_form(item.case.form).ready(item, backend, threads, reference, serve)
    if item.peers is not None:
        alone = made.prepare
        made = replace(made, prepare=lambda: map(together, alone()))
    return replace(made, prepare=partial(_every_copy, made, item)) if item.copies > 1 else made


def _every_copy(made: Ready, item: Item) -> Iterator[Prepared]:
    """With too few copies of the data, a result would be labelled cold and be warm."""
    count = 0
    for call in made.prepare():
        count += 1
        yield call
    if count < item.copies:
        raise Unsupported(
            f"cold caches need {item.copies:,} copies of the data, "
            f"and the form {item.case.form} made {count:,}"
        )


def evaluate(case: Case, threads: int) -> bytes:
    """The case's reference. Empty where the case brings its own, or has none."""
    return load_form(case.form).reference(case, threads)
