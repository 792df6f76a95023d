"""What the words in the table of benchmarks mean. Each function takes `ok` results."""

from collections.abc import Iterator, Sequence

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.payoff import has_int4_weights
from flopwatt.analysis.ranking import BASELINE, contest_of
from flopwatt.analysis.rate_gap import rate_gap
from flopwatt.output.benchmarks import APART, COSINE, burst_notes, weights_cosine
from flopwatt.output.caveats import CAVEATS
from flopwatt.output.legend import Legend
from flopwatt.schema.precision import UNSTATED, multiplies_integers
from flopwatt.schema.result import Result

_VERDICTS = (
    "verdict: latency against the case's best, from ratios within rounds. These cancel the "
    "machine's drift, so a gap can be sure where two intervals overlap.",
    "fastest: every rival is surely slower. tied (±N%): not told apart from the best, and the "
    "ratio is known to within N%. A case's verdicts hold together at 95%.",
)


def benchmark_legend(timed: Sequence[Result], plain: Sequence[Result]) -> Legend:
    """`plain` leaves out those in a model's table of versions."""
    if not timed:
        return Legend()
    terms, brief = ["latency: the median time from a call until the device has finished."], ""
    if any(result.latency_s and result.latency_s.low is not None for result in timed):
        terms.append("95%: the median's 95% interval, as ±%, or as -down/+up where it is lopsided.")
        brief = "95%: the latency's interval."
        if any(len(rivals) > 1 for rivals in grouped(timed, contest_of).values()):
            terms += _VERDICTS
            brief += " tied: too close to tell."
    terms += [*_rounds(timed), *_rates(timed)]
    if _mixes_precisions(plain):
        terms.append("than fp32: latency against the same case and target in fp32.")
    return Legend(brief, [*terms, *_errors(timed, plain)], list(_remarks(timed, plain)))


def caveat_legend(timed: Sequence[Result]) -> Legend:
    """For results of any kind."""
    lines = [f"{c.label}: {c.meaning}." for c in CAVEATS if any(map(c.applies, timed))]
    # A model's folder may have that name too.
    if any(r.workload == "transformer" and not (r.is_load or r.original) for r in timed):
        whose = " of `transformer`" if any(result.phase for result in timed) else ""
        lines.append(f"tokens/s{whose}: through one block. Divide by a model's number of blocks.")
    return Legend(remarks=lines)


def _remarks(timed: Sequence[Result], plain: Sequence[Result]) -> Iterator[str]:
    if any(result.latency_s and result.latency_s.low is None for result in timed):
        yield "One round gives no interval, and so no ranking."
    absences = (result.device_time_reason for result in timed if result.device_time_reason)
    yield from (f"No device time: {reason.rstrip('.')}." for reason in dict.fromkeys(absences))
    if _mixes_precisions(plain) or any(map(_is_quantised, plain)):
        yield "The error is numerical: it is not task accuracy, such as top-1 or mAP."
    if any(weights_cosine(result) is not None for result in plain):
        yield f"{COSINE}: fidelity to the original weights. The error is against the stored ones."


def _rounds(timed: Sequence[Result]) -> Iterator[str]:
    if len({len(result.rounds) for result in timed}) > 1:
        yield "rounds: fresh processes. With a budget, an undecided case gets more of them."
    cases: dict[str, dict[str, None]] = {}
    for result in (result for result in timed if not result.is_collective):
        for reason in filter(None, (r.apart_reason for r in result.rounds)):
            cases.setdefault(reason, {})[result.case] = None
    for reason, names in cases.items():
        yield f"{APART}, not in turns, because {reason}: {', '.join(names)}."


def _rates(timed: Sequence[Result]) -> Iterator[str]:
    if methods := {result.device_time_s.method for result in timed if result.device_time_s}:
        how = " or ".join(sorted(filter(None, methods))) or "profiler"
        yield f"device: time that the device is busy for one call (method: {how})."
    timed = [result for result in timed if not result.is_collective]
    if any(result.throughput for result in timed):
        yield "throughput: work done a second while the device is kept full."
    if any(map(rate_gap, timed)):
        yield "1/latency: the rate of calls made one after another, each taking the median."
    if any(map(burst_notes, timed)):
        yield "burst: the rate just after a rest, above the sustained throughput."


def _errors(timed: Sequence[Result], plain: Sequence[Result]) -> Iterator[str]:
    checked = {r.ran and r.ran.reference: None for r in timed if r.relative_error is not None}
    for source in filter(None, checked):
        yield f"error of a model: relative L2 distance from {source}."
    if None in checked:
        own = any(r.ran and r.ran.precision is None and r.tolerance is not None for r in timed)
        source = "the case's reference" if own else "a float64 reference"
        yield f"error: relative L2 distance from {source}."
    if any(r.params.get("step") == "train" and r.tolerance is not None for r in timed):
        yield "error of a training step: that of its worst gradient."
    if any(map(_is_quantised, plain)):
        yield "int8: one op is compared on its quantised operands, a network with floats."
    if any(map(has_int4_weights, plain)):
        yield "bits: stored for each weight, with the scales. group: how many share a scale."


def _is_quantised(result: Result) -> bool:
    return multiplies_integers(result.precision) and not (result.ran and result.ran.reference)


def _mixes_precisions(timed: Sequence[Result]) -> bool:
    return {result.precision for result in timed} - {UNSTATED} > {BASELINE}
