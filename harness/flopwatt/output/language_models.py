"""What a language model has in its tables of versions: its columns, its weights and its legend."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from flopwatt.analysis.fidelity import KL, TOP1
from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.tokens import token_case, token_figures
from flopwatt.output import tokens
from flopwatt.output.benchmarks import Column
from flopwatt.output.caveats import weights_notes
from flopwatt.output.document import Group, Row, Table
from flopwatt.output.fidelity import PERPLEXITY, divergence, perplexity, share
from flopwatt.output.labels import named, row_label
from flopwatt.output.legend import Legend
from flopwatt.schema.result import Result


def _of_tokens(*names: str) -> dict[str, Column]:
    def column(name: str) -> Column:
        return lambda timed: tokens.COLUMNS[name](list(map(token_figures, timed)))

    return {name: column(name) for name in names}


def _each(cell: Callable[[Result], str]) -> Column:
    return lambda timed: list(map(cell, timed))


_KL = {KL.title: _each(lambda result: divergence(KL.of(result.fidelity)))}
# These hardly depend on the phase or the sizes, so they have one table for the whole model.
_OF_WEIGHTS = {
    **_of_tokens(tokens.WEIGHTS, tokens.TYPE, tokens.BITS, tokens.GROUP),
    **_KL,
    TOP1.title: _each(lambda result: share(TOP1.of(result.fidelity))),
    PERPLEXITY: _each(lambda result: perplexity(result.fidelity)),
}


def language_columns(measured: Mapping[str, Column]) -> dict[str, Column]:
    """For one phase and size. `measured` has the columns of any other result."""
    return {
        **_of_tokens(tokens.FIRST_TOKEN, tokens.PER_TOKEN),
        **{title: measured[title] for title in ("95%", "verdict")},
        **_of_tokens(tokens.IN_ALL, tokens.PER_USER, tokens.ENERGY),
        **{title: measured[title] for title in ("device", "roof")},
        **_KL,
        **_of_tokens(tokens.CACHE),
        "error": measured["error"],
    }


def weights_tables(results: Sequence[Result]) -> Iterator[Table]:
    """For each language model: what each version stores, and what it loses."""
    timed = (result for result in results if result.ok and result.phase)
    for own in grouped(timed, _model).values():
        cells = zip(*(column(own) for column in _OF_WEIGHTS.values()), strict=True)
        figures = dict(zip(map(id, own), cells, strict=True))
        groups = [
            Group(heading, list(_rows(alike, figures)), weights_notes(alike))
            for heading, alike in grouped(own, _heading).items()
        ]
        yield Table("version", "target", list(_OF_WEIGHTS), groups, (PERPLEXITY, tokens.GROUP))


def _model(result: Result) -> str:
    case = token_case(result)
    return case.model if case else result.workload


def _heading(result: Result) -> str:
    model = _model(result)
    name = model if model.startswith(result.workload) else result.workload
    return named(f"{name}/{result.precision}", result.label)


def _rows(results: Sequence[Result], figures: Mapping[int, Sequence[str]]) -> Iterator[Row]:
    """One for each target, or several where its phases or sizes differ in these figures."""
    for label, own in grouped(results, row_label).items():
        unlike = grouped(own, lambda result: (figures[id(result)], _lowered(result)))
        for (cells, notes), alike in unlike.items():
            cases = filter(None, map(token_case, alike if len(unlike) > 1 else ()))
            where = "; ".join(f"{case.phase} at {tokens.sizes_words(case)}" for case in cases)
            yield Row(label, cells, [*notes, *filter(None, [where])])


def _lowered(result: Result) -> tuple[str, ...]:
    figures = token_figures(result)
    return tuple(tokens.lowered(figures, result.precision)) if figures else ()


def language_legend(timed: Sequence[Result]) -> Legend:
    """The definitions are always shown, since other tools give the same names to other figures."""
    if not timed:
        return Legend()
    every = list(map(token_figures, timed))
    remarks = [*tokens.definitions(every), *tokens.roof_lines(every)]
    if known := [result.fidelity for result in timed if result.fidelity]:
        counts = sorted({each.samples for each in known if each.samples})
        judged = f", on {' or '.join(f'{n:,}' for n in counts)} positions" if counts else ""
        remarks.append(f"Against the original{judged}: {tokens.FIDELITY}")
    terms = [f"{tokens.CACHE}: the keys and values that a call uses."]
    return Legend(terms=terms, remarks=remarks)
