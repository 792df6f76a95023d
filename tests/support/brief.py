"""Short sampling for tests marked `brief`. Preparing, warming up and verifying are as ever."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

SAMPLE_S = 0.05
SHORTENED = {
    "flopwatt.core.measure.timing": (
        "CPU_SAMPLE_S",
        "ACCELERATOR_SAMPLE_S",
        "RIVAL_SAMPLE_S",
        "_LEAST_TURNS_S",
    ),
    "flopwatt.core.measure.sustain": ("REST_S", "RAMP_S", "WINDOW_S"),
}


def shorten_timings(monkeypatch):
    """In runs that this process leads, and in every process that it starts."""
    monkeypatch.setattr("flopwatt.features.run.stage.CPU_SAMPLE_S", SAMPLE_S)
    monkeypatch.setattr("flopwatt.core.runner.turns.turns_seconds", lambda n, _: n * SAMPLE_S)
    monkeypatch.setenv("BRIEF_TIMINGS", "1")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)


def shorten_on_import():
    """Imports nothing of the product's, which thus starts as it does for a user."""
    sys.meta_path.insert(0, _Shortener)


class _Shortener:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in SHORTENED:
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_shorten(module):
            execute(module)
            for constant in SHORTENED[name]:
                setattr(module, constant, min(getattr(module, constant), SAMPLE_S))

        spec.loader.exec_module = execute_and_shorten
        return spec
