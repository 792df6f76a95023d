"""Has workers compute the fidelity of a run's results, while nothing is being timed."""

import tempfile
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from flopwatt.core.plan.form import JudgingForm, takes_models
from flopwatt.core.plan.records import Case, Item
from flopwatt.core.plan.workloads import load_form
from flopwatt.core.runner.case_worker import CaseFailed, CaseWorker
from flopwatt.core.runner.planning import Plan
from flopwatt.core.runner.runner import Runner
from flopwatt.models.fidelity_tasks import Evidence, RunByForm, RunOriginal, RunVersion, Verdict
from flopwatt.schema.precision import is_quantised
from flopwatt.schema.privacy import restore
from flopwatt.schema.run import Selection

# The conversion that takes its ranges from the samples.
_CALIBRATED = "static"
_Task = RunOriginal | RunVersion | RunByForm


def judge(
    plan: Plan,
    runner: Runner,
    items: Sequence[Item],
    on_start: Callable[[Item], None] = lambda _: None,
) -> Iterator[tuple[Item, Verdict]]:
    """A verdict for each item that is a user's model. No other worker may be running.

    Its workers time nothing, so no figure of time or memory depends on them.
    """
    forms = {item.case.form for item in items}
    judged = {form for form in forms if takes_models(load_form(form))}
    models = [item for item in items if item.case.form in judged]
    with ExitStack() as stack:
        stack.callback(runner.compute_references)
        session = _Session(plan, runner, stack)
        for item in sorted(models, key=_order):
            yield item, session.verdict(item, on_start)


def _original(item: Item) -> Case:
    return item.case.variant.original if item.case.variant else item.case


def _order(item: Item) -> tuple[bool, str, int]:
    """The first worker runs the original too, so it is one that loads that runtime anyway."""
    return _original(item).form not in item.target.device.forms, item.target.name, item.threads


class _Session:
    def __init__(self, plan: Plan, runner: Runner, stack: ExitStack) -> None:
        self._runner, self._stack = runner, stack
        self._selection = (plan.run.settings.selection or Selection()).with_files(restore)
        self._split = any(
            item.options.get("conversion") == _CALIBRATED and item.skip is None
            for item in plan.items
        )
        self._worker: CaseWorker | None = None
        self._serves: object = None
        # For each original: where its outputs are, or why there are none.
        self._evidence: dict[object, Evidence | Verdict] = {}
        # By the keys of the forms that judge in their own way.
        self._verdicts: dict[Hashable, Verdict] = {}

    def verdict(self, item: Item, on_start: Callable[[Item], None]) -> Verdict:
        form = load_form(item.case.form)
        if not isinstance(form, JudgingForm):
            on_start(item)
            return self._by_outputs(item)
        key = item.case.form, form.fidelity_key(item)
        if key not in self._verdicts:
            on_start(item)
            self._verdicts[key] = self._run_version(item, RunByForm)
        return self._verdicts[key]

    def _by_outputs(self, item: Item) -> Verdict:
        case = _original(item)
        if is_quantised(own := (case.original or "").rpartition("/")[2]):
            # Against itself it would read as lossless, and pass any limit.
            return Verdict(
                reason=f"{case.workload} is already in {own}; run its full-precision "
                "original, and give this file with --variant"
            )
        key = case.original or case.id, case.original_fingerprint
        if key not in self._evidence:
            self._evidence[key] = self._run_original(case, item)
        evidence = self._evidence[key]
        if isinstance(evidence, Verdict):
            return evidence
        return self._run_version(item, partial(RunVersion, evidence))

    def _run_version(self, item: Item, task: Callable[[Item, bytes], _Task]) -> Verdict:
        worker = self._worker_for(item)
        try:
            return _finish(worker, task(item, worker.preparation(item).reference))
        except CaseFailed as failure:
            return Verdict(reason=f"it failed on the judged inputs: {failure.outcome.reason}")

    def _run_original(self, case: Case, item: Item) -> Evidence | Verdict:
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="flopwatt-"))
        evidence = Evidence(
            original=case,
            samples=self._selection.samples,
            inputs=self._selection.inputs,
            values=tuple(self._selection.values),
            samples_file_digest=item.case.samples_file_digest,
            split=self._split,
            folder=folder,
        )
        try:
            # In the item's worker, which saves starting another.
            verdict = _finish(self._worker_for(item), RunOriginal(evidence, item.threads))
        except CaseFailed as failure:
            return Verdict(
                reason=f"no outputs of the original to compare with: {failure.outcome.reason}"
            )
        return verdict if verdict.reason else evidence

    def _worker_for(self, item: Item) -> CaseWorker:
        serves = item.target.name, item.threads
        if self._worker is None or not self._worker.alive or serves != self._serves:
            if self._worker is not None:
                self._worker.close()
            self._worker, self._serves = self._runner.open([item], watch=False)[0], serves
            self._stack.callback(self._worker.close)
        return self._worker


def _finish(worker: CaseWorker, task: _Task) -> Verdict:
    while (verdict := worker.ask(task)) is None:
        pass
    return verdict
