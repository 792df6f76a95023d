"""Carries out a run: its rounds, each in fresh workers, and then any further rounds."""

from collections.abc import Callable, Iterator, Sequence

from flopwatt.core.plan.records import Item
from flopwatt.core.runner.planning import Plan
from flopwatt.core.runner.results import RoundResults
from flopwatt.core.runner.runner import Runner
from flopwatt.features.run.forecast import Forecast, RunProgress
from flopwatt.features.run.rivals import Rivals
from flopwatt.features.run.schedule import Stage, one_round, schedule
from flopwatt.features.run.stage import StageMeasurer
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run

# Asked once the plan's rounds are done, and after each further round: the groups to measure once
# more. The run ends when there are none.
MoreRounds = Callable[[Sequence[Result], Forecast], Sequence[Rivals]]


def execute(
    plan: Plan,
    on_progress: Callable[[RunProgress], None] = lambda _: None,
    more: MoreRounds = lambda *_: (),
) -> Run:
    """The finished run. However this ends, the run file holds all that was measured."""
    if plan.run.complete:
        return plan.run
    results, forecast = RoundResults(plan.run, plan.items, plan.ratings), Forecast(plan)

    def stages() -> Iterator[Stage]:
        yield from schedule(plan)
        number = max([plan.rounds, *(len(result.rounds) for result in plan.run.results)])
        while groups := more(results.all(), forecast):
            number += 1
            further = one_round(number, [tuple(filter(results.is_open, g)) for g in groups])
            forecast.expect(further)
            yield from further

    def report(stage: Stage, item: Item, result: Result | None) -> None:
        on_progress(
            RunProgress(
                done=forecast.done,
                total=forecast.total,
                round=stage.round,
                rounds=max(plan.rounds, stage.round),
                seconds_left=forecast.seconds_left,
                item=item,
                result=result,
            )
        )

    with Runner(plan, results.all) as runner:
        measurer = StageMeasurer(plan, runner, results, forecast, report)
        for stage in stages():
            measurer.measure(stage)
    return runner.run
