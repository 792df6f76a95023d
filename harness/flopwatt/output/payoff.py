"""The last lines of a run with low-bit or sparse weights: up to which size each form pays."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.payoff import NO_BASELINE
from flopwatt.analysis.ranking import Rank
from flopwatt.output import units
from flopwatt.output.document import Block, Document, Facts, Group, Heading, Notes, Row, Table
from flopwatt.output.fidelity import cosines
from flopwatt.output.labels import marked, target_label, with_caches
from flopwatt.output.standings import margin, times
from flopwatt.schema.payoff import FLOATS, Contender, FormPayoff, Payoff, PayoffStep
from flopwatt.schema.result import THREADS

DENSE_FLOPS = "The FLOPs of 2:4 are counted dense, with the zeros that it skips."
_WITHIN_ROUNDS = "A speed-up is taken within rounds, so it may differ from the ratio of medians."
_INPUTS_GIVEN = "int8 and fp8 get inputs in 8 bits: the cost of quantising them is left out."
COLUMNS = ("latency", "dense", "speed-up", "95%")
_VERDICTS: dict[str | None, str] = {Rank.FASTER: "pays", Rank.TIED: "level", Rank.SLOWER: "slower"}
# To beat an emulation does not show that a form pays.
_OF_EMULATION: dict[str | None, str] = {
    Rank.FASTER: "faster than",
    Rank.TIED: "level with",
    Rank.SLOWER: "slower than",
}


def payoff_document(answers: Sequence[Payoff]) -> Document:
    """The speed-ups of every shape, and then the answers."""
    groups = [
        Group(f"{subject(answer)}: {form_name(form)}", rows)
        for answer in answers
        for form in shown_forms(answer)
        if (rows := step_rows(answer, form))
    ]
    blocks: list[Block] = []
    if groups:
        blocks += [Heading("Speed-ups over dense weights"), Table("form", "size", COLUMNS, groups)]
        precisions = {form.precision for answer in answers for form in answer.forms}
        in_8_bits = [_INPUTS_GIVEN] * bool(precisions & {"int8", "fp8"})
        blocks.append(Notes([_WITHIN_ROUNDS, *in_8_bits], "quiet"))
    for answer in answers:
        blocks += [Heading(f"What pays: {subject(answer)}"), Facts(payoff_facts(answer))]
    if any(form.sparsity for answer in answers for form in answer.forms):
        blocks.append(Notes([DENSE_FLOPS], "quiet"))
    return blocks


def subject(answer: Payoff) -> str:
    shape = ",".join(f"{name}={value}" for name, value in answer.params.items())
    threads = f" with {units.count(answer.threads, 'thread')}" if answer.threads else ""
    where = f"{answer.workload}{f'({shape})' if shape else ''} on {answer.device}{threads}"
    return with_caches(where, answer.cache)


def shown_forms(answer: Payoff) -> list[FormPayoff]:
    """A sparse form is shown against floats only where that adds to its own precision's answer."""
    same = [form.steps for form in answer.forms if form.against != FLOATS]
    return [
        form
        for form in answer.forms
        if form.against != FLOATS
        or not form.sparsity
        or (form.steps not in same and any(step.baseline for step in form.steps))
    ]


def form_name(form: FormPayoff) -> str:
    """Such as `int4, group 32, int8 activations`, or `2:4 bf16 against dense bf16`."""
    if form.sparsity:
        return f"{form.sparsity} {form.precision} against dense {form.against}"
    group = f"group {form.group}" if form.group else None
    activations = f"{form.activations} activations" if form.activations else None
    return ", ".join(filter(None, [form.precision, group, activations]))


def step_rows(answer: Payoff, form: FormPayoff) -> list[Row]:
    """One for each size that has a speed-up, with the figures of `COLUMNS`."""
    rows = []
    for step in form.steps:
        if step.best and step.baseline and step.speedup:
            latencies = units.column([step.best.latency_s, step.baseline.latency_s], units.SECONDS)
            width = "" if step.margin is None else margin(step.margin)
            sides = f"{_flagged(step.best)} over {step.baseline.precision} on "
            label = "" if step.size is None else f"{answer.axis}={step.size}"
            figures = [*latencies, times(step.speedup), width]
            rows.append(Row(label, figures, [sides + _flagged(step.baseline)]))
    return rows


def payoff_facts(answer: Payoff) -> list[tuple[str, str]]:
    """What the forms were held against, and a sentence for each."""
    forms = shown_forms(answer)
    facts = [(form_name(form), _sentences(answer, form)) for form in forms]
    of_floats = [form for form in forms if form.against == FLOATS]
    baseline = " ".join(_baseline(answer, of_floats))
    if answer.untried:
        flags = " ".join(f"--option {option}" for option in answer.untried)
        runtimes = " and ".join(option.partition(".")[0] for option in answer.untried)
        advice = f"On {runtimes}, int4 may be much faster with int8 activations: `{flags}`."
        facts.append(("not tried", advice))
    return [("baseline", baseline), *facts] if baseline else facts


def _target(side: Contender) -> str:
    """The heading has the state of the caches and the threads."""
    options = {key: value for key, value in side.options.items() if key not in ("cache", THREADS)}
    return target_label(side.target, options)


def _flagged(side: Contender) -> str:
    return marked(_target(side), side.caveats)


def _caveats(sides: Sequence[Contender]) -> list[str]:
    return list(dict.fromkeys(mark for side in sides for mark in side.caveats))


def _baseline(answer: Payoff, forms: Sequence[FormPayoff]) -> Iterator[str]:
    steps = [step for form in forms for step in form.steps]
    used = [step.baseline for step in steps if step.baseline]
    by_name = grouped(used, lambda side: f"{side.precision} on {_target(side)}")
    if names := [marked(name, _caveats(own)) for name, own in by_name.items()]:
        yield f"The fastest dense floats at each size: {', '.join(names)}."
    flattered = any(step.against_emulation for step in steps)
    if flattered:
        yield "Emulation is no fair baseline, and may flatter every form."
    if missing := any(step.reason == NO_BASELINE for step in steps):
        yield "No dense float ran at some sizes." if used else "No dense float ran."
    if flattered or missing:
        yield "To learn what pays, add fp32 to `--precision`."


def _sentences(answer: Payoff, form: FormPayoff) -> str:
    alike = groupby(form.steps, lambda step: (step.verdict, step.reason, step.against_emulation))
    runs = [list(own) for _, own in alike]
    text = "; ".join(_clause(answer.axis, own, n == 0) for n, own in enumerate(runs))
    said = [text[0].upper() + text[1:]]
    if len(form.steps) > 1 and all(step.verdict == Rank.FASTER for step in form.steps):
        said.append("Nothing larger was measured")
    if any(step.verdict == Rank.UNRANKED for step in form.steps):
        said.append("One round cannot tell")
    if form.against != FLOATS and any(step.reason == NO_BASELINE for step in form.steps):
        said.append("To get one, add `-p sparsity=none,2:4`")
    sides = [step.best for step in form.steps if step.best]
    if kept := [s.fidelity.cosine for s in sides if s.fidelity and s.fidelity.cosine is not None]:
        said.append(f"Cosine {cosines([min(kept)])[0]} to the original weights' outputs")
    said[0] = marked(said[0], _caveats(sides))
    return f"{'. '.join(said)}."


def _clause(axis: str | None, steps: Sequence[PayoffStep], opens: bool) -> str:
    """For neighbouring sizes with one verdict, such as `pays up to m=16 (3.90× to 2.10×)`."""
    first, last = steps[0], steps[-1]
    name = f"{axis}=" if opens else ""
    if first.size is None:
        span = ""
    elif first is last:
        span = f" at {name}{first.size}"
    elif first.size == 1:
        span = f" up to {name}{last.size}"
    else:
        span = f" from {name}{first.size} to {last.size}"
    gains = [step.speedup for step in steps if step.speedup]
    if not gains:
        reason = "unknown" if first.reason == NO_BASELINE else first.reason or ""
        why = f" ({NO_BASELINE})" if first.reason == NO_BASELINE else ""
        return f"{reason.replace('_', ' ')}{span}{why}"
    extremes = sorted((min(gains), max(gains)), key=gains.index)
    figures = " to ".join(dict.fromkeys(map(times, extremes)))
    if widths := [step.margin for step in steps if step.margin is not None]:
        figures += f", {margin(max(widths))}"
    if first.against_emulation:
        verdict = f"{_OF_EMULATION.get(first.verdict, 'not ranked against')} emulated floats"
    else:
        verdict = _VERDICTS.get(first.verdict, "not ranked")
    targets = dict.fromkeys(step.best.target for step in steps if step.best)
    where = f" on {' and '.join(targets)}" if first.verdict == Rank.FASTER else ""
    return f"{verdict}{span} ({figures}){where}"
