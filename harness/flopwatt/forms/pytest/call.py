"""Times a test's call from inside the test, so that its fixtures and `with` blocks still hold.

The test then goes on, and its assertions decide whether the figures are kept.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace
from pytest_benchmark.fixture import BenchmarkFixture

from flopwatt.backends.calls import CallDevice
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.setup import Ready
from flopwatt.forms.callable.benchmark import Timed
from flopwatt.forms.callable.call import OwnCall, OwnProof, seed
from flopwatt.forms.pytest.sessions import Session, failure_of, name_of
from flopwatt.graph.data import Array
from flopwatt.schema.result import Ran, Status

Function = Callable[..., Any]


def ready(item: Item) -> Ready:
    case = item.case
    assert case.file is not None
    test = _OneTest(Path(case.file), case.details.decode())
    site = CallDevice(backend=item.target.backend, slot="cpu", native=None)
    own = OwnCall(lambda: test.timed, site, case.id)
    proof = _AnyDevice(
        device="cpu", precision=case.precision, error=own.error, tolerance=0, own=own
    )
    return Ready(own.prepare, proof, file=case.file, enclose=test.enclose)


@dataclass(frozen=True, kw_only=True)
class _AnyDevice(OwnProof):
    """A test chooses its own device, which is recorded and never wrong."""

    def judge(self, ran: Ran, outputs: Sequence[Array]) -> Outcome:
        seen = super().judge(replace(ran, device=self.device), outputs)
        return replace(seen, ran=seen.ran and replace(seen.ran, device=ran.device))


class _OneTest(Session):
    def __init__(self, file: Path, name: str) -> None:
        super().__init__()
        self._file, self._name = file, name
        # What the test gave its fixture.
        self.timed: Timed | None = None
        self._measured: Outcome | None = None
        self._raised: Exception | None = None
        # Set where pytest does not call the test passed.
        self._verdict: Outcome | None = None
        self._ran = False

    def enclose(self, measure: Callable[[], Outcome]) -> Outcome:
        """Run the test, with `measure` in place of pytest-benchmark's timing."""
        self._measure = measure
        _, said = self.run(self._file, [str(self._file)])
        if self._raised is not None:
            raise self._raised
        if not self._ran:
            why = "; ".join(self.errors) or said or "its id must be the same in every process"
            return Outcome(status=Status.ERROR, reason=f"pytest did not run the test: {why}")
        unused = Outcome(status=Status.SKIPPED, reason="the test does not call its fixture")
        return self._verdict or self._measured or unused

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        items[:] = [item for item in items if name_of(item, session.startpath) == self._name]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        seed()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self) -> Generator[None, Any, Any]:
        fixture = yield
        if isinstance(fixture, BenchmarkFixture):
            self._take_over(fixture)
        return fixture

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._ran = True
        if report.failed and not (self._verdict and self._verdict.status != Status.SKIPPED):
            checks = (AssertionError, pytest.fail.Exception)
            wrong = call.when == "call" and call.excinfo and call.excinfo.errisinstance(checks)
            status = Status.WRONG if wrong else Status.ERROR
            stage = "" if call.when == "call" else f" in its {call.when}"
            reason = f"the test failed{stage}: {failure_of(report)}"
            self._verdict = Outcome(status=status, reason=reason)
        elif report.skipped:
            marked = isinstance(report.longrepr, tuple) and report.longrepr[2]
            reason = marked.removeprefix("Skipped: ") if marked else "it is expected to fail"
            self._verdict = Outcome(status=Status.SKIPPED, reason=reason)
        return report

    def _take_over(self, fixture: Any) -> None:
        """The plugin insists on its own class, so the instance's two timing methods are wrapped.

        Each then runs for a single round, which gives the test its result and `benchmark.stats`.
        """
        plain, pedantic = fixture._raw, fixture._raw_pedantic

        def time_plain(function: Function, /, *args: Any, **kwargs: Any) -> Any:
            self._time(Timed(partial(function, *args, **kwargs)))
            return plain(function, *args, **kwargs)

        def time_pedantic(target: Function, **options: Any) -> Any:
            rounds = _Rounds(target, **options)
            self._time(rounds.timed())
            rounds.finish()
            return pedantic(target, **{**options, "rounds": 1, "warmup_rounds": 0, "iterations": 1})

        fixture._raw, fixture._raw_pedantic = time_plain, time_pedantic
        fixture._min_rounds, fixture._max_time, fixture._warmup = 1, 0.0, False
        # Tells the fixture `flopwatt` to pass its call straight on.
        fixture.timed_in_turns = True

    def _time(self, timed: Timed) -> None:
        self.timed = timed
        try:
            self._measured = self._measure()
        except Exception as error:
            # It goes through the test first, so that fixtures are torn down.
            self._raised = error
            raise
        finally:
            self.timed = None


class _Rounds:
    """The calls of `benchmark.pedantic`, each between its `setup` and `teardown`."""

    def __init__(
        self,
        target: Function,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Function | None = None,
        teardown: Function | None = None,
        **_counts: int,
    ) -> None:
        self._target, self._setup, self._teardown = target, setup, teardown
        self._args, self._kwargs = args, kwargs or {}
        self._begun = False

    def timed(self) -> Timed:
        if self._setup is None and self._teardown is None:
            return Timed(partial(self._target, *self._args, **self._kwargs))
        return Timed(lambda: self._target(*self._args, **self._kwargs), reset=self._begin)

    def finish(self) -> None:
        if self._begun and self._teardown is not None:
            self._teardown(*self._args, **self._kwargs)

    def _begin(self) -> None:
        self.finish()
        self._begun = True
        if self._setup is not None and (made := self._setup()):
            self._args, self._kwargs = made
