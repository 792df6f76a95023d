import gc
import os
import signal

import pytest
from hypothesis import settings

from flopwatt.backends.quiet import silence_telemetry
from support.brief import shorten_timings
from support.tools import need_llama_cpp

# Before any test module imports a runtime; workers inherit the variables.
silence_telemetry()
os.environ.update(JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1")
# A background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    """No test reads or fills the user's cache of converted models."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLOPWATT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    # A hook runs before the fixtures of every scope, which may load the runtime.
    if item.get_closest_marker("llama_cpp"):
        need_llama_cpp()


@pytest.fixture(autouse=True, scope="module")
def _freeze_survivors():
    """The product collects garbage in each case, which would search every runtime and test."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _brief(request, monkeypatch):
    if request.node.get_closest_marker("brief"):
        shorten_timings(monkeypatch)


@pytest.fixture(autouse=True)
def _hide_xdist(monkeypatch):
    """pytest-benchmark turns itself off in a pytest that seems to be one of xdist's."""
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
