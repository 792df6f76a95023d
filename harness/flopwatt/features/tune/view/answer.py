"""A search's answer in words. The terminal and the HTML report both give these."""

from collections.abc import Iterator

from flopwatt.analysis.queueing.rates import rate_range
from flopwatt.features.load.view import per_second, seconds
from flopwatt.features.tune.view.ranking import Measured, can_win, ranked
from flopwatt.output import units
from flopwatt.output.caveats import caveats
from flopwatt.output.fidelity import fidelity_words, hint_for
from flopwatt.output.labels import marked, outcome, pairs
from flopwatt.output.standings import times
from flopwatt.schema.cautions import disturbances, name_of
from flopwatt.schema.load import Miss
from flopwatt.schema.precision import UNSTATED
from flopwatt.schema.result import CONVERSION, Result, batch_among
from flopwatt.schema.run import Run
from flopwatt.schema.tune import Gain, Objective, Setting, Tuning

_AIMS: dict[str, str] = {
    Objective.LATENCY: "least latency",
    Objective.THROUGHPUT: "most throughput",
    Objective.ENERGY: "least energy",
    Objective.COST: "least cost",
}
_BETTER: dict[str, str] = {
    Objective.LATENCY: "as fast as",
    Objective.THROUGHPUT: "the throughput of",
    Objective.ENERGY: "the work per joule of",
    Objective.COST: "the work for the money of",
}
_MOST_TIED = 4


class Findings:
    """What a run of `tune` says, for its views."""

    def __init__(self, run: Run, tuning: Tuning) -> None:
        self.run, self.tuning = run, tuning
        self.tried = ranked(run, tuning)
        self._by_setting = {each.setting: each for each in self.tried}
        self.results = {r.tune.setting: r for r in run.results if r.tune}
        self.best = self.of(run.best)
        self.unit = next((r.work.unit for r in run.results if r.work.unit), "items")
        described = [_described(result) for result in self.results.values()]
        self._shared = set.intersection(*map(set, described)) if described else set()

    def of(self, setting: Setting | None) -> Measured | None:
        return self._by_setting.get(setting) if setting else None

    def label(self, setting: Setting) -> str:
        """All but its threads, batch and instances, as in `torch:cpu bf16 (mode=compile)`."""
        result = self.results.get(setting)
        differing = [w for w in _described(result) if w not in self._shared] if result else []
        options = dict(setting.options)
        details = [options.pop(CONVERSION, ""), *differing, pairs(options)]
        precision = "" if setting.precision == UNSTATED else f" {setting.precision}"
        said = ", ".join(filter(None, details))
        return f"{setting.backend}:{setting.device}{precision}{f' ({said})' if said else ''}"

    def name(self, setting: Setting) -> str:
        return f"{self.label(setting)}, {self.counts(setting)}"

    @staticmethod
    def counts(setting: Setting) -> str:
        threads = units.count(setting.threads, "thread")
        if setting.instances > 1:
            threads = f"{setting.instances} instances of {threads}"
        return f"{threads}, batch {setting.batch}"

    def flagged(self, setting: Setting) -> str:
        result = self.results.get(setting)
        return marked(self.name(setting), flags(result) if result else ())

    def roles(self, setting: Setting) -> list[str]:
        tuning = self.tuning
        held = {
            "best": setting == self.run.best,
            "tied": setting in tuning.tied and setting != self.run.best,
            "nearest": setting == tuning.nearest,
            "defaults": setting == tuning.defaults,
        }
        return [role for role, holds in held.items() if holds]

    def served(self, each: Measured) -> str:
        """A range, since load tests have not borne the queue model out more closely."""
        found, load = each.figures, each.result.load
        if not found.served_per_s:
            return ""
        met = self.tuning.confirmed_per_s if each.setting == self.run.best else None
        points = load.points if load else ()
        limit, failing = self.tuning.target_p99_s, (Miss.LATE, Miss.OVERLOADED)
        missed = [point.offered_per_s for point in points if point.miss(limit) in failing]
        if missed and not met:
            return f"under {per_second(min(missed))}"
        most = max(min([found.items_per_s, *missed]), met or 0)
        ends = [min(end, most) for end in rate_range(found.served_per_s, met=met or 0)]
        *low, high = dict.fromkeys(map(per_second, ends))
        return "-".join([*(end.removesuffix("/s") for end in low), high])

    def figures(self, each: Measured) -> str:
        found, limit = each.figures, self.tuning.target_p99_s
        parts = [
            f"{seconds(found.latency_s)} a call",
            units.quantity(found.items_per_s, units.rate_of(self.unit)),
        ]
        if found.served_per_s and limit:
            parts.append(f"{self.served(each)} within the p99 (modelled)")
        if found.joules_per_item:
            watts = f" at {units.quantity(found.watts, units.WATTS)}" if found.watts else ""
            energy = f"{units.quantity(found.joules_per_item, units.JOULES)} an item{watts}"
            parts.append(f"{energy} (at full load)" if limit else energy)
        if found.cost_per_million:
            parts.append(f"a cost of {units.significant(found.cost_per_million)} a million")
        return ", ".join(parts)


def flags(result: Result) -> list[str]:
    """Its caveats and the names of its warnings, for a figure that has no footnotes."""
    return list(dict.fromkeys([*caveats(result), *map(name_of, result.warnings)]))


def _described(result: Result) -> list[str]:
    """The words of its case that may tell it from another setting's."""
    params = {**result.defaults, **result.params}.items()
    return [result.workload, *(f"{k}={v}" for k, v in params if not batch_among({k: v}))]


def headline(found: Findings) -> str:
    tuning = found.tuning
    within = f" within a p99 of {seconds(tuning.target_p99_s)}" if tuning.target_p99_s else ""
    aim = _AIMS.get(tuning.objective, tuning.objective) + within
    so_far = "" if found.run.complete else " so far"
    if found.run.best is None:
        return f"No setting was found{so_far} for the {aim}"
    unconfirmed = " (not confirmed)" if within and tuning.confirmed_per_s is None else ""
    return f"Best settings{so_far} for the {aim}{unconfirmed}"


def answer_facts(found: Findings) -> list[tuple[str, str]]:
    facts = _choice(found, found.best) if found.best else _no_choice(found)
    return [(name, text) for name, text in (*facts, ("searched", _searched(found))) if text]


def _choice(found: Findings, best: Measured) -> Iterator[tuple[str, str]]:
    tuning = found.tuning
    yield "best", found.flagged(best.setting)
    rough = "" if best.trial.finalist else "; rough, as it was not measured again"
    yield "gives", found.figures(best) + rough
    if fidelity := best.result.fidelity:
        hint = f". {hint_for(best.result.phase is not None)}" if fidelity.made_up else ""
        yield "fidelity", fidelity_words(fidelity) + hint
    yield "gain", _gain(found) if tuning.defaults != best.setting else _no_gain(found, best)
    if tuning.defaults and tuning.defaults != best.setting:
        own = found.of(tuning.defaults)
        yield (
            "defaults",
            found.flagged(tuning.defaults) + (f": {found.figures(own)}" if own else ""),
        )
    tied = [found.flagged(setting) for setting in tuning.tied if setting != best.setting]
    more = f"; and {len(tied) - _MOST_TIED} more" if len(tied) > _MOST_TIED else ""
    yield "tied", "; ".join(tied[:_MOST_TIED]) + more
    yield "load test", _load_test(tuning, best.result)


def _no_gain(found: Findings, defaults: Measured) -> str:
    """Where the defaults won, what they won against."""
    rivals = [each for each in found.tried if each is not defaults]
    if found.tuning.settings == 1:
        return "not known: there is no other setting to try"
    if len(found.results) == 1:
        remedy = ", so give a larger --budget" if found.run.complete else ""
        return f"not known: only the defaults were tried{remedy}"
    if not rivals:
        return "not known: no other setting that was tried gave figures"
    if not any(can_win(each, found.tuning) for each in rivals):
        return "none: no other setting that was tried was shown to meet the limits"
    if not (defaults.trial.finalist and any(each.trial.finalist for each in rivals)):
        return "not known: the defaults lead, but no rival was measured again beside them"
    return "none: the defaults are the best that was found"


def _gain(found: Findings) -> str:
    tuning = found.tuning
    gain, why = tuning.gain, (tuning.gain_reason or "").rstrip(".")
    if gain is None:
        return f"not known{f': {why}' if why else ''}"
    said = f"{times(gain.ratio)} {_BETTER.get(tuning.objective, 'as good as')} the defaults"
    if tuning.target_p99_s and tuning.objective in (Objective.THROUGHPUT, Objective.COST):
        said += ", as modelled"
    if gain.low is None or gain.high is None:
        return f"about {said}, with no interval{f': {why}' if why else ''}"
    said += f" (95% interval: {times(gain.low)} to {times(gain.high)})"
    return said if _is_shown(gain) else f"none was shown, so the defaults may be as good: {said}"


def _is_shown(gain: Gain) -> bool:
    return gain.low is not None and gain.low > 1


def _load_test(tuning: Tuning, best: Result) -> str:
    if tuning.target_p99_s is None:
        return ""
    if (confirmed := tuning.confirmed_per_s) is None:
        why = (best.load and best.load.reason) or tuning.reason
        because = f" ({why.rstrip('.')})" if why else ""
        return f"none confirmed it{because}, so the p99 rests on the queue model alone"
    points = best.load.points if best.load else ()
    seen = next((p.p99_s for p in points if p.offered_per_s == confirmed and p.p99_s), None)
    p99 = f", with a p99 of {seconds(seen)}" if seen else ""
    higher = [point.offered_per_s for point in points if point.offered_per_s > confirmed]
    above = f"it missed at {per_second(min(higher))}" if higher else "no higher rate was tested"
    return f"met the limit at {per_second(confirmed)}{p99}; {above}"


def _no_choice(found: Findings) -> Iterator[tuple[str, str]]:
    tuning = found.tuning
    nearest = found.of(tuning.nearest)
    failed = next((r for r in found.run.results if not r.ok), None)
    yield "why", tuning.reason or (outcome(failed) if failed and not found.tried else "")
    if nearest is not None:
        yield "nearest", found.flagged(nearest.setting)
        yield "gives", found.figures(nearest)
        if (excluded := nearest.trial.excluded) and excluded not in (tuning.reason or ""):
            yield "excluded", excluded
    yield "try", _remedy(found, nearest)


def _remedy(found: Findings, nearest: Measured | None) -> str:
    limit, results = found.tuning.target_p99_s, found.run.results
    if not found.run.complete:
        return "letting the search finish"
    spent = found.tuning.spent_s > found.tuning.budget_s / 2
    unfinished = spent and len(results) < found.tuning.settings
    disturbed = ", ".join(disturbances(nearest.result.warnings)) if nearest else ""
    first = [f"a quiet machine ({disturbed})"] * bool(disturbed) + [
        "a larger --budget"
    ] * unfinished
    if nearest is None:
        remedies = ["`flopwatt run` on the same work, to see why it fails"] if results else []
    elif nearest.result.ran and nearest.result.ran.unchecked:
        return "giving the work a reference, since only checked results compete"
    elif nearest.trial.excluded and not nearest.result.missed and nearest.result.fidelity:
        remedies = ["a looser limit on fidelity", "a higher --precision"]
    elif limit is not None and can_win(nearest, found.tuning):
        return "a larger --budget, to give the nearest its load test"
    elif limit is not None:
        call = nearest.figures.latency_s
        floor = f", well above the {seconds(call)} of one call" if call > limit / 2 else ""
        remedies = [f"a higher --p99{floor}", "a lower --precision", "a faster --device"]
    else:
        remedies = ["a wider choice of --backend, --device or --precision"]
    return "; or ".join([*first, *remedies])


def _searched(found: Findings) -> str:
    tuning, results = found.tuning, found.run.results
    failed = sum(result.failed for result in results)
    refused = sum(not (result.ok or result.failed) for result in results)
    lost = [f"{failed:,} failed"] * bool(failed) + [f"{refused:,} could not run"] * bool(refused)
    said = f"{len(results):,} of {units.count(tuning.settings, 'setting')}"
    said += f" ({', '.join(lost)})" if lost else ""
    said += f" in {tuning.spent_s:,.0f} s of a budget of {tuning.budget_s:,g} s"
    return said if found.run.complete else f"{said}; the search was cut short"
