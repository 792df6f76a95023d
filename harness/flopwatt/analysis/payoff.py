"""Up to which size each low-bit or sparse form of the weights is faster than dense floats."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple, Protocol

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.ranking import Rank, Standing, standing_of, standings_among
from flopwatt.analysis.ratios import Ratios
from flopwatt.graph.linear_weights import DEFAULT_GROUP
from flopwatt.schema.accelerator import is_host
from flopwatt.schema.payoff import FLOATS, Contender, FormPayoff, Payoff, PayoffStep
from flopwatt.schema.precision import is_quantised
from flopwatt.schema.result import Param, Result, Work

NO_BASELINE = "no baseline"
DENSE_FLOATS = ("fp32", "tf32", "fp16", "bf16")
_GROUP, _SPARSITY, _ACTIVATIONS = "group", "sparsity", "activations"
# The parameters that may count the rows which meet the weights. The first that varies is the axis.
_AXES = ("m", "tokens", "batch")

Labels = Callable[[Result], Sequence[str]]


class GraphCase(Protocol):
    """A planned case of a graph, or its result."""

    @property
    def precision(self) -> str: ...
    @property
    def params(self) -> Mapping[str, Param]: ...
    @property
    def work(self) -> Work: ...


class _Form(NamedTuple):
    precision: str
    sparsity: str | None = None
    group: int | None = None
    activations: str | None = None


class _Sweep(NamedTuple):
    """The results of one shape on one device, in every form and at every size."""

    axis: str | None
    results: list[Result]


class _Match(NamedTuple):
    """A form at one size: its results, those of them and of its baseline that are fastest."""

    size: int | None
    tried: Sequence[Result]
    best: Result | None
    standing: Standing | None
    against_emulation: bool = False


def is_narrow(case: GraphCase) -> bool:
    """Whether it holds constant weights in fewer bits than dense floats do."""
    quantised = case.work.is_linear and is_quantised(case.precision)
    return quantised or case.precision == "int4" or case.work.sparsity is not None


def shape_of(case: GraphCase) -> dict[str, Param]:
    """Its parameters, without those that choose the form of the weights."""
    # A workload with a `group` of its own has the default one for its weights.
    chose_group = case.work.group_size not in (None, DEFAULT_GROUP)
    chooses = {_GROUP: chose_group, _SPARSITY: case.work.sparsity is not None}
    return {name: value for name, value in case.params.items() if not chooses.get(name)}


def has_narrow_weights(result: Result) -> bool:
    return _is_graph(result) and is_narrow(result)


def has_int4_weights(result: Result) -> bool:
    """Whether it is a graph's case in int4. A language model has its own tables and answers."""
    return _is_graph(result) and result.precision == "int4"


def payoffs(results: Iterable[Result], ratios: Ratios, labels: Labels) -> tuple[Payoff, ...]:
    """`ratios` compares the `ok` ones among `results`."""
    judge, answers = _Judge(ratios), []
    for sweep in _sweeps(results):
        first = sweep.results[0]
        shape = shape_of(first)
        floats = grouped(_dense(sweep.results, FLOATS), lambda result: result.precision)
        forms = (
            _form_payoff(form, against, [judge.step(each, labels) for each in matches])
            for form, against, matches in judge.matches(sweep)
        )
        answer = Payoff(
            workload=first.workload,
            params={name: value for name, value in shape.items() if name != sweep.axis},
            axis=sweep.axis,
            device=first.device,
            cache=first.cache,
            threads=first.swept_threads,
            forms=tuple(forms),
            emulated_floats=tuple(name for name, own in floats.items() if not _native(own)),
            untried=_untried(sweep.results),
        )
        answers.append(answer)
    return tuple(answers)


def payoff_standings(results: Iterable[Result], ratios: Ratios) -> Iterator[Standing]:
    """The comparisons that the answers rest on."""
    judge = _Judge(ratios)
    for sweep in _sweeps(results):
        for _, _, matches in judge.matches(sweep):
            yield from (each.standing for each in matches if each.standing)


class _Judge:
    def __init__(self, ratios: Ratios) -> None:
        self._ratios = ratios
        self._places = {id(each.result): n for n, each in enumerate(ratios.series)}

    def matches(self, sweep: _Sweep) -> Iterator[tuple[_Form, str, list[_Match]]]:
        """Each form, what it is held against, and its match at each size that it was tried at."""
        by_size = grouped(sweep.results, lambda result: _size(result, sweep.axis))
        for form, own in _forms(sweep.results).items():
            tried = grouped(own, lambda result: _size(result, sweep.axis))
            sizes = sorted(tried, key=lambda size: size or 0)
            for against in (FLOATS, form.precision) if form.sparsity else (FLOATS,):
                dense = {size: _dense(by_size[size], against) for size in sizes}
                yield form, against, [self._match(n, tried[n], dense[n]) for n in sizes]

    def step(self, match: _Match, labels: Labels) -> PayoffStep:
        def contender(result: Result) -> Contender:
            return Contender(
                case=result.case,
                precision=result.precision,
                target=result.target,
                options=result.options,
                latency_s=self._ratios.series[self._places[id(result)]].stated,
                fidelity=result.fidelity,
                caveats=tuple(labels(result)),
            )

        if match.best is None:
            worst = next((result for result in match.tried if result.failed), match.tried[0])
            return PayoffStep(size=match.size, reason=worst.status)
        if (found := match.standing) is None:
            return PayoffStep(size=match.size, reason=NO_BASELINE, best=contender(match.best))
        return PayoffStep(
            size=match.size,
            verdict=found.verdict.value,
            speedup=1 / found.ratio,
            low=found.high and 1 / found.high,
            high=found.low and 1 / found.low,
            margin=found.margin,
            best=contender(found.result),
            baseline=contender(found.against),
            against_emulation=match.against_emulation,
        )

    def _match(self, size: int | None, tried: Sequence[Result], dense: Sequence[Result]) -> _Match:
        timed = self._timed(tried)
        if not (own := _native(timed) or timed):
            return _Match(size, tried, None, None)
        best = self._fastest(own)
        if not (dense := self._timed(dense)):
            return _Match(size, tried, best, None)
        form, base = (self._places[id(result)] for result in (best, self._fastest(dense)))
        # Each side's best is chosen from the same rounds, and so may be lucky.
        chances = max(len(own), len(dense))
        standing = standing_of(self._ratios, form, base, chances)
        # Emulation may be slow, so alone it may flatter the form. Where it beats the native
        # results, it shows what dense weights can do.
        return _Match(size, tried, best, standing, against_emulation=not _native(dense))

    def _timed(self, results: Iterable[Result]) -> list[Result]:
        return [result for result in results if id(result) in self._places]

    def _fastest(self, results: Sequence[Result]) -> Result:
        return standings_among(self._ratios, [self._places[id(r)] for r in results])[0].result


def _form_payoff(form: _Form, against: str, steps: Sequence[PayoffStep]) -> FormPayoff:
    paying = list(takewhile(lambda s: s.verdict == Rank.FASTER and not s.against_emulation, steps))
    up_to = paying[-1].size if paying else None
    return FormPayoff(**form._asdict(), against=against, pays_up_to=up_to, steps=tuple(steps))


def _untried(results: Sequence[Result]) -> tuple[str, ...]:
    """int8 activations, for each runtime that ran int4 here and may have a kernel for them."""
    int4 = [result for result in results if result.precision == "int4"]
    tried = {result.backend for result in int4 if _activations(result) == "int8"}
    offering = (
        result.backend
        for result in int4
        if result.ok and result.backend not in tried
        if result.backend == "openvino"
        or (result.backend == "onnxruntime" and is_host(result.device))
    )
    return tuple(f"{backend}.{_ACTIVATIONS}=int8" for backend in dict.fromkeys(offering))


def _is_graph(result: Result) -> bool:
    return result.is_bench and result.original is None and result.phase is None


def _sweeps(results: Iterable[Result]) -> Iterator[_Sweep]:
    """Those in which a narrow form ran or failed. One that no target takes asks no question."""

    def key(result: Result, without: Iterable[str | None]) -> object:
        shape = shape_of(result)
        rest = frozenset((name, value) for name, value in shape.items() if name not in without)
        return result.workload, rest, _device(result), result.cache, result.swept_threads

    results = list(filter(_is_graph, results))
    asked = {result.workload for result in results if has_narrow_weights(result)}
    candidates = (result for result in results if result.workload in asked)
    for family in grouped(candidates, lambda result: key(result, _AXES)).values():
        axis = _axis(list(filter(has_narrow_weights, family)))
        for own in grouped(family, lambda result: key(result, [axis])).values():  # noqa: B023
            if any(has_narrow_weights(r) and (r.ok or r.failed) for r in own):
                yield _Sweep(axis, own)


def _device(result: Result) -> str:
    """Equal for every backend on one card, or on one slice of it."""
    sliced = (result.device_uuid or "").startswith("MIG-")
    return (result.device_uuid if sliced else result.device_pci) or result.device


def _axis(results: Sequence[Result]) -> str | None:
    sizes = {name: {_size(result, name) for result in results} for name in _AXES}
    known = [name for name in _AXES if sizes[name] and None not in sizes[name]]
    return next((name for name in known if len(sizes[name]) > 1), known[0] if known else None)


def _size(result: Result, axis: str | None) -> int | None:
    value = (result.defaults | result.params).get(axis or "")
    return value if type(value) is int else None


def _dense(results: Iterable[Result], against: str) -> list[Result]:
    precisions = DENSE_FLOATS if against == FLOATS else (against,)
    return [r for r in results if r.ok and r.precision in precisions and not r.work.sparsity]


def _native(results: Iterable[Result]) -> list[Result]:
    return [result for result in results if not result.emulated]


def _forms(results: Iterable[Result]) -> dict[_Form, list[Result]]:
    """The results of each narrow form.

    One that does not say what its activations were counts as floats, or with none for each kind.
    """
    forms = {}
    for form, own in grouped(filter(has_narrow_weights, results), _form).items():
        kinds = grouped((r for r in own if r.ok or _activations(r)), _activations)
        silent = [r for r in own if not (r.ok or _activations(r))]
        for kind in sorted(kinds, key=str) or [None]:
            others = silent if kind == "float" or "float" not in kinds else []
            forms[form._replace(activations=kind)] = [*kinds.get(kind, ()), *others]
    return forms


def _form(result: Result) -> _Form:
    return _Form(result.precision, result.work.sparsity, result.work.group_size)


def _activations(result: Result) -> str | None:
    """Those that were read back, or those that a result which is not `ok` asked for."""
    kind = result.ran.activations if result.ok and result.ran else result.options.get(_ACTIVATIONS)
    if result.precision != "int4" or not kind:
        return None
    return kind if is_quantised(kind) else "float"
