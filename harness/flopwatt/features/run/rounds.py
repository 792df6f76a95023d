"""Carries out a run: its rounds, each in fresh workers, and then any further rounds."""

from collections.abc import Callable, Iterator
from functools import partial

from flopwatt.core.plan.records import Item
from flopwatt.core.runner.planning import Plan
from flopwatt.core.runner.results import RoundResults
from flopwatt.core.runner.runner import NewRunner, Runner
from flopwatt.features.run.extra_rounds import ExtraRounds
from flopwatt.features.run.forecast import Forecast, RunProgress
from flopwatt.features.run.keeping import keep
from flopwatt.features.run.schedule import Stage, one_round, schedule
from flopwatt.features.run.stage import StageMeasurer
from flopwatt.models.judging import judge
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run


def execute(
    plan: Plan,
    on_progress: Callable[[RunProgress], None] = lambda _: None,
    new_runner: NewRunner = Runner,
) -> Run:
    """The finished run. However this ends, the run file holds all that was measured."""
    if plan.run.complete:
        return plan.run
    results, forecast = RoundResults(plan.run, plan.items, plan.ratings), Forecast(plan)
    extra = ExtraRounds(plan, forecast.round_seconds)

    def stages() -> Iterator[Stage]:
        yield from schedule(plan)
        # Before any further rounds, which go to the versions that are faithful enough.
        add_fidelity()
        number = max([plan.rounds, *(len(result.rounds) for result in plan.run.results)])
        while groups := extra.next_round(results.all()):
            number += 1
            further = one_round(number, [tuple(filter(results.is_open, g)) for g in groups])
            forecast.expect(further)
            yield from further

    def add_fidelity() -> None:
        waiting = [
            item
            for item in plan.items
            if (result := results.of(item)) and result.ok
            if not (result.fidelity or result.fidelity_reason)
        ]
        starting = partial(report, plan.rounds, result=None, judging=True)
        for item, verdict in judge(plan, runner, waiting, starting):
            results.add_fidelity(item, verdict.fidelity, verdict.reason)
            runner.save_if_due()

    def report(round: int, item: Item, result: Result | None, *, judging: bool = False) -> None:
        runner.run = extra.charged(runner.run)
        on_progress(
            RunProgress(
                done=forecast.done,
                total=forecast.total,
                round=round,
                rounds=plan.rounds,
                seconds_left=forecast.seconds_left,
                budget_left_s=extra.seconds_left,
                item=item,
                result=result,
                judging=judging,
            )
        )

    with new_runner(plan, results.all, results.for_roofs) as runner:
        measurer = StageMeasurer(plan, runner, results, forecast, report)
        for stage in stages():
            measurer.measure(stage)
        if plan.keep is not None:
            models = [i for i in plan.items if (r := results.of(i)) and r.ok and r.original]
            for item, file in keep(plan, runner, models):
                results.add_kept(item, file)
    return runner.run
