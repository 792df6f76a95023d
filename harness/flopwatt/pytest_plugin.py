"""The `flopwatt` fixture. Every pytest run loads this module, so imports are deferred."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import pytest

if TYPE_CHECKING:
    from flopwatt.core.power.inprocess import CallMeter

P = ParamSpec("P")
T = TypeVar("T")


class Fixture:
    """What a test receives as `flopwatt`. It times a function, and measures its energy."""

    # Set this to the device, such as `cpu` or `cuda:1`, if the outputs do not show which it is.
    device: str | None = None

    def __init__(self, benchmark: Any, meter: Callable[[], CallMeter]) -> None:
        self._benchmark = benchmark
        self._meter = meter

    def __call__(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        benchmark = self._benchmark
        bound = partial(function, *args, **kwargs)
        # Under `flopwatt ab`, `benchmark` itself waits for the device and times the call.
        if benchmark.disabled or getattr(benchmark, "timed_in_turns", False):
            return benchmark(bound)  # type: ignore[no-any-return]

        from flopwatt.backends.calls import ArgumentWatch, prepared_call
        from flopwatt.backends.whereabouts import device_of
        from flopwatt.core.measure.surroundings import watch_surroundings
        from flopwatt.core.measure.timing import call_once, warm_up
        from flopwatt.core.power.inprocess import no_figure
        from flopwatt.core.runner.machine import usable_cores
        from flopwatt.schema.cautions import Caution

        watch = ArgumentWatch(bound)
        call = prepared_call(bound)
        changed = watch.changed(partial(call_once, call), None)
        del watch
        device = device_of((call_once(call), args, kwargs), self.device)
        on_cpu = isinstance(device, str) or device.slot == "cpu"
        look_back = watch_surroundings(usable_cores() if on_cpu else 1)
        # pytest-benchmark sizes its rounds by the first call that it makes.
        warm_up(call)
        result: T = benchmark(call.run if call.wait is None else partial(call_once, call))
        if cautions := [*([Caution.CHANGED_ARGUMENT] if changed else []), *look_back()]:
            benchmark.extra_info["flopwatt_warnings"] = [caution.value for caution in cautions]
        if isinstance(device, str):
            benchmark.extra_info.update(no_figure(device), device=None)
        else:
            energy = self._meter().energy(call, device, benchmark.stats.stats.ops)
            benchmark.extra_info.update(energy, device=device.slot)
        return result


class _WithBenchmark:
    def __init__(self) -> None:
        self._meter: CallMeter | None = None
        # The `extra_info` of each test, by its name.
        self._info: dict[str, dict[str, Any]] = {}
        self._failed: set[str] = set()

    # pytest-benchmark finds its tests by their use of `benchmark`, so it must be an argument.
    @pytest.fixture
    def flopwatt(self, benchmark: Any) -> Fixture:
        """`flopwatt(fn, *args, **kwargs)`: as `benchmark`, with device waits and energy."""
        self._info[benchmark.fullname] = benchmark.extra_info
        return Fixture(benchmark, self._shared_meter)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._failed.add(report.nodeid)

    def pytest_benchmark_update_json(self, output_json: dict[str, Any]) -> None:
        # pytest-benchmark saves the figures of a test that goes on to fail, and does not say so.
        for benchmark in output_json["benchmarks"]:
            if benchmark["fullname"] in self._failed:
                benchmark["extra_info"]["flopwatt_failed"] = True

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        # Not Python warnings, which would fail the tests of a project that makes them errors.
        for name, info in self._info.items():
            for warning in info.get("flopwatt_warnings", ()):
                terminalreporter.write_line(f"{name}: {_for_pytest(warning)}", yellow=True)

    def pytest_unconfigure(self) -> None:
        if self._meter is not None:
            self._meter.close()

    def _shared_meter(self) -> CallMeter:
        from flopwatt.core.power.inprocess import CallMeter

        if self._meter is None:
            self._meter = CallMeter()
        return self._meter


def _for_pytest(warning: str) -> str:
    """The warning without its name, and without a remedy that only a `Timed` offers."""
    sentence = warning.partition(": ")[2]
    return sentence.replace("restore it with Timed(..., reset=...), or ", "") + "."


class _WithoutBenchmark:
    @pytest.fixture
    def flopwatt(self) -> Fixture:
        """Needs pytest-benchmark."""
        pytest.fail(
            "The flopwatt fixture needs pytest-benchmark, which is not installed or is disabled.\n"
            "Run `pip install pytest-benchmark`, or install flopwatt with its `pytest` extra.",
            pytrace=False,
        )


def pytest_configure(config: pytest.Config) -> None:
    loaded = config.getoption("benchmark_disable", None) is not None
    config.pluginmanager.register(_WithBenchmark() if loaded else _WithoutBenchmark())
