"""Results that differ only in one parameter, option or precision, and which has a given value."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from flopwatt.analysis.grouping import grouped
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.quantities import parse_size
from flopwatt.schema.result import CONVERSION, Param, Result
from flopwatt.schema.run import Run, Selection

# Names the case whose id leaves the parameter out, or the result without the option.
DEFAULT = "default"
_KINDS = _PARAMETER, _OPTION, _PRECISION = "parameter", "option", "precision"


class Axis:
    """What `name=value` speaks of in a run."""

    def __init__(self, run: Run, name: str, value: Param) -> None:
        self._results = [result for result in run.results if result.is_bench]
        self._selection = run.settings.selection or Selection()
        self._value = value
        # An option may be written as for --option, after its backend's name.
        backend, _, key = name.partition(".")
        self.name = key if key and any(r.backend == backend for r in self._results) else name
        # conv2d has a parameter `kernel`, and a custom kernel is an option of that name.
        kinds = [kind for kind in _KINDS if self._values(kind)]
        fitting = [kind for kind in kinds if any(_same(v, value) for v in self._values(kind))]
        self._kind = fitting[0] if fitting else kinds[-1] if kinds else _PARAMETER
        showing = (r for r in self._results if self.name in _settings(r, self._kind))
        # By workload, for the results that do not record their defaults.
        self._defaults = {
            workload: self._default({_settings(r, self._kind)[self.name] for r in own})
            for workload, own in grouped(showing, lambda result: result.workload).items()
        }

    def value_of(self, result: Result) -> Param | None:
        """None for a workload that has no such parameter."""
        return _known(result, self._kind).get(self.name, self._defaults.get(result.workload))

    def is_reference(self, result: Result) -> bool:
        if (own := self.value_of(result)) is None:
            return False
        omitted = self.name not in _settings(result, self._kind)
        return _same(own, self._value) or (omitted and self._value == DEFAULT)

    def rest(self, result: Result) -> tuple[object, ...]:
        """Equal for the results of one family."""
        # A model's conversion goes with its precision, as do int4's activations and group.
        varied = {(self._kind, self.name)}
        if self._kind == _PRECISION:
            varied.add((_OPTION, CONVERSION))
            if result.precision == "int4" and result.phase is None and result.ran:
                varied.add((_OPTION, "activations"))
                # A workload may have a parameter of its own by that name.
                if result.params.get("group") == result.ran.group_size:
                    varied.add((_PARAMETER, "group"))
        others = frozenset(
            (kind, name, value)
            for kind in _KINDS
            for name, value in _settings(result, kind).items()
            if (kind, name) not in varied
        )
        # The cases of a pytest test differ by their ids alone.
        stem = result.case.partition("(")[0].removesuffix(f"/{result.precision}")
        # More ranks take more devices, and so have another slot.
        by_ranks = self.name == "ranks" and result.ranks
        device = result.ranks[0].device if by_ranks else result.device
        return result.workload, stem, result.kind, result.backend, device, others

    def check(self) -> None:
        """Raises where no result has this name, or this value of it."""
        if not self._values(self._kind):
            names = (name for kind in _KINDS for r in self._results for name in _known(r, kind))
            raise unknown("--relative-to parameter", self.name, names)
        if not any(map(self.is_reference, self._results)):
            values = (self.value_of(result) for result in self._results)
            known = (spelled(value) for value in values if value is not None)
            raise unknown(f"value of {self.name}", str(self._value), known)

    def _values(self, kind: str) -> set[Param]:
        tables = (_known(result, kind) for result in self._results)
        return {table[self.name] for table in tables if self.name in table}

    def _default(self, shown: set[Param]) -> Param:
        """The value of the results that leave it out, as far as the run tells."""
        swept: Sequence[Param] = self._selection.params.get(self.name, ())
        if self._kind == _OPTION:
            sweeps = self._selection.options.items()
            swept = [v for key, own in sweeps if key.partition(".")[2] == self.name for v in own]
            swept = ["warm"] if self.name == "cache" else swept
        elif all(isinstance(each, bool) for each in shown):
            swept = [True, False]
        unseen = {each for each in swept if not any(_same(seen, each) for seen in shown)}
        return unseen.pop() if len(unseen) == 1 else DEFAULT


def families(
    run: Run, results: Sequence[Result], parameter: str, value: Param
) -> Iterator[tuple[int, list[int]]]:
    """For each family among `results`: the place of the one with `value`, and those of all."""
    axis = Axis(run, parameter, value)
    places = (n for n, result in enumerate(results) if axis.value_of(result) is not None)
    for family in grouped(places, lambda n: axis.rest(results[n])).values():
        if found := [n for n in family if axis.is_reference(results[n])]:
            yield found[0], [n for n in family if n not in found[1:]]


def spelled(value: Param) -> str:
    """As in a case's id."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _settings(result: Result, kind: str) -> Mapping[str, Param]:
    if kind == _PRECISION:
        return {_PRECISION: result.precision}
    return result.params if kind == _PARAMETER else result.options


def _known(result: Result, kind: str) -> Mapping[str, Param]:
    """With the parameters that the id leaves out."""
    return result.defaults | result.params if kind == _PARAMETER else _settings(result, kind)


def _same(found: Param, wanted: Param) -> bool:
    """`wanted` may be text from the command line."""
    if isinstance(found, str):
        return found == str(wanted)
    if isinstance(found, bool):
        return str(found).lower() == str(wanted).lower()
    try:
        return found == float(wanted)
    except ValueError:
        with suppress(UserError):
            return found == parse_size(str(wanted), "The value")
    return False
