"""The form protocol. A form is a kind of work, such as a graph, an ONNX file or a callable."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from msgspec.structs import replace

from flopwatt.backends.base import Unsupported
from flopwatt.backends.built_in import traits_of
from flopwatt.core.plan.records import Case, Demand, Item, Target
from flopwatt.core.plan.values import show
from flopwatt.core.plan.workloads import default_of, file_digest, load_spec, with_defaults
from flopwatt.graph.workload import Kernel, Parameter
from flopwatt.schema.errors import UserError
from flopwatt.schema.precision import UNSTATED
from flopwatt.schema.result import Param, Work, batch_among

if TYPE_CHECKING:
    from pathlib import Path

    from flopwatt.backends.base import Backend, Inference
    from flopwatt.core.runner.setup import Ready
    from flopwatt.graph.data import Array
    from flopwatt.schema.fidelity import Fidelity

DEFAULT_PRECISION = "fp32"
MAX_CASES = 100_000


class Form(Protocol):
    """Found through the `flopwatt.forms` entry points. Subclass it to inherit the defaults.

    `refusal`, `conversion`, `demand` and `version` run in the main process, so a form's module must
    import no runtime at the top. The other methods run only in workers, and may import anything.
    """

    def recognise(self, what: object) -> WorkloadSpec | None:
        """Describe `what`, or return None if it belongs to another form.

        It is the `Path` of a file or folder that the user named, a `HubName`, or an object from a
        `flopwatt.workloads` entry point or from a user's `.py` file.
        """
        return None

    def expand(self, sweep: ParameterSweep) -> Iterator[Case]:
        """Give each of the sweep's cases its fingerprint, its work and whatever else it needs."""
        return iter(())

    def refusal(self, item: Item) -> str | None:
        """Why the item's target cannot run its case. The result is then `unsupported`."""
        if item.case.form not in item.target.device.forms:
            return f"{item.target.name} does not take {item.case.form} cases"
        return missing_precision(item.case.precision, item.target)

    def conversion(self, case: Case, target: Target) -> str | None:
        """How a model gets to the case's precision there, if it must: `options.conversion`."""
        return None

    def demand(self, item: Item) -> Demand | None:
        """What the item needs. Asked only where `Case.own_demand` is set."""
        return None

    def reference(self, case: Case, threads: int) -> bytes:
        """What the outputs should be, in any encoding. It is computed once a run."""
        return b""

    def version(self, item: Item) -> str:
        """A name for the converted model that the item runs. Empty where it runs the case's own."""
        return ""

    def convert(self, item: Item, threads: int) -> bytes:
        """Make the item's `version`, and give what `ready` then gets in place of the reference.

        It is called once a run for each case and version, while nothing is being timed.
        `Unsupported` gives that status to the results that need it.
        """
        return self.reference(item.case, threads)

    def ready(
        self, item: Item, backend: Backend, threads: int, reference: bytes, serve: bool
    ) -> Ready:
        """The call and its proof. `serve` asks for `Prepared.serve`."""

    def files(self, item: Item, reference: bytes) -> Sequence[Path]:
        """For --keep: the model file that the item runs, then those that it needs beside it."""
        raise Unsupported("its form has no file for it")

    def load(self, case: Case) -> tuple[Any, dict[str, Param]]:
        """In a worker: the case's Python object again, and the value of each of its parameters."""
        spec = load_spec(case.workload, case.file)
        if file_digest(case.file) != case.file_digest:
            changed = case.file or case.workload
            raise UserError(f"{changed} changed during the run.", "Start a new run.")
        return spec.workload, with_defaults(spec, case.params)


@runtime_checkable
class ModelForm(Form, Protocol):
    """A form of users' models, whose versions are compared with their original."""

    def timed_inputs(self, case: Case) -> Mapping[str, Array]:
        """The value of each input in the timed call, by name and in the model's order."""

    def exact(self, case: Case, threads: int) -> Inference:
        """The model as the user gave it, at the highest precision that it allows."""

    def inference(
        self, item: Item, backend: Backend, reference: bytes, like: Mapping[str, Array]
    ) -> Inference:
        """What the item times, on its target, for inputs of the shapes of `like`."""


@runtime_checkable
class JudgingForm(Form, Protocol):
    """A form of users' models with its own way to compare a version with the original."""

    def fidelity_key(self, item: Item) -> Hashable:
        """In the main process. Items with equal keys share one fidelity."""

    def fidelity(
        self, item: Item, backend: Backend, reference: bytes
    ) -> Generator[None, None, Fidelity]:
        """Yields after each short piece of work. Raises `NotComparable` with the reason."""


class RanksForm(Form, Protocol):
    """A form that gives cases with `ALL_RANKS`."""

    def with_ranks(self, case: Case, ranks: int) -> Case:
        """In the main process: the case that giving that count would have made."""


def takes_models(form: Form) -> bool:
    """Whether its results have a fidelity, so that --samples and --variant apply to them."""
    return isinstance(form, ModelForm | JudgingForm)


@dataclass(frozen=True, kw_only=True)
class WorkloadSpec:
    """A workload as its form describes it: one case for each choice of parameters."""

    name: str
    # The form's own object, which the core only hands back.
    workload: Any
    summary: str = ""
    parameters: Sequence[Parameter] = ()
    # Optional parameters that the form adds. They are not listed, nor given to the workload.
    implied: Sequence[Parameter] = ()
    kernels: Sequence[Kernel] = ()
    # Set where its own code fixes the precision, so that the user cannot choose one.
    precision: str | None = None
    # The names that --shape can set, each a parameter too. None where --shape and --inputs do not
    # apply.
    inputs: Sequence[str] | None = None
    # As a variant, where the order of its inputs means nothing: given the shapes of the original's
    # inputs, which of those each of its own stands for.
    match_inputs: Callable[[Mapping[str, tuple[int, ...]]], dict[str, str]] | None = None
    # Where it is named alone: its rounds, and the seconds for more of them, if not the usual ones.
    rounds: tuple[int, float] | None = None
    # The entry point of the form that recognised it. The core fills this in.
    form: str = ""


@dataclass(kw_only=True)
class ParameterSweep:
    """A workload with every value that the user wants it to take."""

    spec: WorkloadSpec
    # The user's `.py` file that defines it, if no plugin does.
    file: str | None
    # Only the parameters that were given, each in its own type.
    values: Mapping[str, tuple[Param, ...]]
    # The precisions that were asked for. Empty where none was.
    precisions: tuple[str, ...]
    # The file that --inputs names.
    inputs: str | None
    # What --value gives, by the input's name in lower case.
    input_values: Mapping[str, str] = field(default_factory=dict)
    # For a variant: the original's name of each input, which is the one that --inputs uses.
    input_sources: Mapping[str, str] = field(default_factory=dict)
    # For a variant: the case of the original that it stands beside.
    original: Case | None = None
    # The file that --samples names.
    samples: str | None = None
    # Its `batch`, or a variant's original's, also replaces that of --shape and --inputs.
    rebatched: bool = False
    # What -k wants in a case's id, in lower case.
    keyword: str
    # A form adds sentences here for the user to read.
    notes: list[str] = field(default_factory=list)
    # For the error where -k matches nothing.
    first_id: str | None = None

    @property
    def size(self) -> int:
        return math.prod(map(len, self.values.values())) * len(self._precisions)

    def cases(self, precisions: Sequence[str] = ()) -> Iterator[tuple[Case, dict[str, Param]]]:
        """Each case, still without fingerprint and work, and the values of all its parameters."""
        spec = self.spec
        for given in self.combinations():
            values = with_defaults(spec, given)
            for precision in precisions or self._precisions:
                absent = [p.name for p in spec.implied if not p.bears_on(precision, given)]
                # The values of a parameter that the case lacks would all give the same case.
                if any(given[name] != self.values[name][0] for name in absent if name in given):
                    continue
                implied = [p for p in spec.implied if p.name not in absent]
                defaults = {p.name: p.default for p in implied if p.default is not None}
                every = {name: v for name, v in (given | values).items() if name not in absent}
                shown = {
                    p.name: every[p.name]
                    for p in (*spec.parameters, *implied)
                    if p.name in every
                    and not (p.optional and every[p.name] == default_of(p, values))
                }
                omitted = {name: v for name, v in (defaults | every).items() if name not in shown}
                if case := self.case(shown, precision, batch_among(values)):
                    yield replace(case, omitted=omitted), values

    def uses(self, parameter: Parameter) -> bool:
        """Whether any of its cases has that parameter."""
        other = parameter.needs[0] if parameter.needs else ""
        cases = product(self._precisions, [{other: v} for v in self.values.get(other, ())] or [{}])
        return any(parameter.bears_on(precision, given) for precision, given in cases)

    def combinations(self) -> Iterator[dict[str, Param]]:
        for combination in product(*self.values.values()):
            yield dict(zip(self.values, combination, strict=True))

    def case(self, shown: dict[str, Param], precision: str, batch: int | None) -> Case | None:
        """The case whose id shows those parameters, or None if -k leaves it out."""
        # A form's own choices, such as 2:4, need no quotes.
        plain = {p.name for p in self.spec.implied if p.choices}
        listing = ",".join(f"{name}={v if name in plain else show(v)}" for name, v in shown.items())
        case_id = f"{self.spec.name}({listing})"
        if precision != UNSTATED:
            case_id += f"/{precision}"
        self.first_id = self.first_id or case_id
        if self.keyword not in case_id.lower():
            return None
        return Case(
            id=case_id,
            workload=self.spec.name,
            params=shown,
            batch=batch,
            precision=precision,
            fingerprint="",
            work=Work(),
            memory_bytes=0,
            file=self.file,
            file_digest=file_digest(self.file),
            form=self.spec.form,
        )

    @property
    def _precisions(self) -> tuple[str, ...]:
        fixed = self.spec.precision
        return (fixed,) if fixed else self.precisions or (DEFAULT_PRECISION,)


def missing_precision(precision: str, target: Target) -> str | None:
    """Why the target cannot compute in that precision, if it cannot."""
    has = target.device.precisions
    if precision == UNSTATED or precision in has:
        return None
    reason = f"{target.name} has no {precision}, only {', '.join(has)}"
    if precision == "tf32":
        reason += "; tf32 is a mode of some GPUs' matrix units"
    return traits_of(target.backend).lacks.get(precision, reason)


def options_text(item: Item) -> str:
    return ", ".join(f"{key}={value}" for key, value in item.options.items())
