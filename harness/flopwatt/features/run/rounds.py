"""Carries out a plan: one worker at a time, a fresh one for each target and round."""

from collections.abc import Callable
from contextlib import closing

from flopwatt.core.plan.records import Item
from flopwatt.core.runner.ledger import Ledger
from flopwatt.core.runner.planning import Plan
from flopwatt.core.runner.runfile import RunFile
from flopwatt.core.runner.signals import stops_as_interrupts
from flopwatt.features.run.bench import Bench
from flopwatt.features.run.forecast import Forecast, Progress, Turn, schedule
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run


def execute(plan: Plan, on_progress: Callable[[Progress], None] = lambda _: None) -> Run:
    """The finished run. However this ends, the run file holds all that was measured."""
    if plan.run.complete:
        return plan.run
    ledger = Ledger(plan.run, plan.items, plan.ratings)
    turns = schedule(plan)
    forecast = Forecast(plan)

    def report(turn: Turn, item: Item, result: Result | None) -> None:
        on_progress(
            Progress(
                done=forecast.done,
                total=forecast.total,
                round=turn.round,
                rounds=plan.rounds,
                seconds_left=forecast.seconds_left,
                item=item,
                result=result,
            )
        )

    complete = False
    with stops_as_interrupts(), closing(Bench(plan, ledger)) as bench:
        file = RunFile(plan.path, ledger.run(complete=False), replace=plan.replace)
        try:
            for turn in turns:
                for item in filter(ledger.is_open, turn.items):
                    report(turn, item, None)
                    outcome, seconds = bench.measure(item)
                    result = ledger.add(item, outcome)
                    forecast.finished(item, seconds, last=not result.ok)
                    if file.due:
                        file.save(ledger.run(complete=False))
                    report(turn, item, result)
                bench.end_turn()
            complete = True
        finally:
            run = ledger.run(complete=complete)
            file.save(run)
    return run
