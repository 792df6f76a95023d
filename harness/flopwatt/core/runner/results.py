"""Makes results from outcomes, one round at a time."""

from collections.abc import Sequence

from msgspec.structs import replace

from flopwatt.analysis.ranking import ranked
from flopwatt.analysis.roofline import place
from flopwatt.analysis.summary import summarize
from flopwatt.backends.base import Profile
from flopwatt.core.measure.outcome import Outcome, after_running
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.sites import site_of
from flopwatt.hardware.ratings import Ratings
from flopwatt.schema.cautions import Caution, reworded
from flopwatt.schema.fidelity import Fidelity
from flopwatt.schema.privacy import scrub
from flopwatt.schema.result import Energy, Rank, Result, Status
from flopwatt.schema.run import Run

# Some runtimes put a whole graph into their error.
_REASON_LIMIT = 600


class RoundResults:
    """The results so far, in the plan's order."""

    def __init__(self, run: Run, items: Sequence[Item], ratings: Ratings | None = None) -> None:
        ratings = ratings or Ratings()
        self._run = run
        self._sites = {item.identity: site_of(item, run.machine, ratings) for item in items}
        self._for_roofs = {item.identity for item in items if item.for_roof}
        self._results = {result.identity: result for result in (*run.results, *run.roof_results)}
        for item in items:
            if item.skip is not None:
                self.add(item, Outcome(status=item.skip_status, reason=item.skip))

    def is_open(self, item: Item) -> bool:
        """Whether `item` may have more rounds, which it may until one fails."""
        result = self._results.get(item.identity)
        return result is None or result.ok

    def deserves_retry(self, item: Item, outcome: Outcome) -> bool:
        """Whether the round's failure may be none of the case's doing.

        Running out of memory is the case's doing, unless it has had enough before.
        """
        starved = outcome.status == Status.OUT_OF_MEMORY and item.identity not in self._results
        return outcome.killed and not starved

    def add(self, item: Item, outcome: Outcome) -> Result:
        earlier = self._results.get(item.identity)
        result = blank(item, after_running(outcome) if earlier and earlier.ok else outcome)
        if outcome.round is not None:
            before = earlier or result
            errors = [e for e in (before.relative_error, result.relative_error) if e is not None]
            result = replace(
                result,
                # An earlier round's `ran` may also list the kernels that the profiler saw.
                ran=before.ran if before.ran and before.ran.kernels else result.ran,
                relative_error=max(errors, default=None),
                fidelity=before.fidelity,
                fidelity_reason=before.fidelity_reason,
                rounds=(*before.rounds, outcome.round),
                warnings=reworded((*before.warnings, *outcome.warnings)),
            )
            result = summarize(result)
        self._results[item.identity] = result
        return result

    def add_profile(self, item: Item, profile: Profile | str) -> None:
        """Give the item's latest round its device time, or the reason why it has none."""
        result = self._results[item.identity]
        *earlier, latest = result.rounds
        if isinstance(profile, str):
            latest = replace(latest, device_time_reason=_tidy(profile))
        else:
            latest = replace(
                latest,
                device_time_s=profile.seconds,
                device_time_method=profile.method,
                device_time_reason=None,
            )
            if result.ran is not None and profile.kernels:
                result = replace(result, ran=replace(result.ran, kernels=profile.kernels))
        self._results[item.identity] = summarize(replace(result, rounds=(*earlier, latest)))

    def add_fidelity(self, item: Item, fidelity: Fidelity | None, reason: str | None) -> None:
        self._results[item.identity] = with_fidelity(self._results[item.identity], fidelity, reason)

    def add_kept(self, item: Item, file: str) -> None:
        self._results[item.identity] = replace(self._results[item.identity], kept=file)

    def add_caution(self, item: Item, caution: Caution) -> None:
        """Add a warning that was found only after the item's worker had ended."""
        result = self._results[item.identity]
        if result.ok:
            warnings = reworded((*result.warnings, caution))
            self._results[item.identity] = replace(result, warnings=warnings)

    def of(self, item: Item) -> Result | None:
        return self._results.get(item.identity)

    def all(self) -> tuple[Result, ...]:
        """With the figures that depend on other results: rooflines, intervals and ratios."""
        keys = [key for key in self._sites if key in self._results]
        # Placed on the roofline only now, since a later result may raise a measured roof.
        placed = place([self._results[key] for key in keys], [self._sites[key] for key in keys])
        asked = tuple(result for result in placed if result.identity not in self._for_roofs)
        return ranked(replace(self._run, results=asked)).results

    def for_roofs(self) -> tuple[Result, ...]:
        """Those that only measure roofs, which `all` leaves out."""
        return tuple(result for key, result in self._results.items() if key in self._for_roofs)


def retried(outcome: Outcome) -> Outcome:
    """The outcome of a round's second try, marked as such."""
    if outcome.killed:
        return replace(outcome, reason=f"the round was tried twice; {outcome.reason}")
    return replace(outcome, warnings=(*outcome.warnings, Caution.RETRIED))


def with_fidelity(result: Result, fidelity: Fidelity | None, reason: str | None) -> Result:
    return replace(result, fidelity=fidelity, fidelity_reason=reason and _tidy(reason))


def _tidy(reason: str) -> str:
    return " ".join(scrub(reason).split())[:_REASON_LIMIT]


def blank(item: Item, outcome: Outcome) -> Result:
    """A result with no figures. One that is not `ok` never gets any."""
    case, device = item.case, item.target.device
    return Result(
        case=case.id,
        label=case.label,
        workload=case.workload,
        params=case.params,
        defaults=case.omitted,
        batch=case.batch,
        precision=case.precision,
        fingerprint=case.fingerprint,
        original=case.original,
        original_fingerprint=case.original_fingerprint,
        revision=case.revision,
        backend=item.target.backend,
        device=device.slot,
        device_name=device.name,
        device_uuid=device.uuid,
        device_pci=device.pci,
        ranks=outcome.ranks
        or tuple(Rank(device=m.slot, device_uuid=m.uuid) for m in device.members),
        options=item.result_options,
        status=outcome.status.value,
        reason=outcome.reason and _tidy(outcome.reason),
        ran=outcome.ran,
        relative_error=outcome.relative_error,
        tolerance=outcome.tolerance,
        fidelity=outcome.fidelity,
        work=outcome.work or case.work,
        threshold=case.threshold,
        energy=Energy(reason="the case was not timed"),
    )
