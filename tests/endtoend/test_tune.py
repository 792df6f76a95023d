"""`flopwatt tune`, through the real command."""

import json

import pytest

from flopwatt.schema.files import read_run

# A call takes as long at any batch, and needs no idle core.
BENCH = """
import time
import flopwatt

@flopwatt.benchmark
def nap(device, batch=1):
    if batch == 16:
        raise MemoryError
    return flopwatt.Timed(lambda: time.sleep(0.01) or 1.0, expected=1.0)
"""


@pytest.mark.brief
def test_a_benchmarks_best_batch_is_the_largest_that_runs(shell):
    (shell.folder / "bench.py").write_text(BENCH)
    flags = "-p batch=1,8,16 --threads 1 --instances 1 --no-energy -o run.json --format json"
    done = shell(f"tune bench.py {flags}")
    printed, run = json.loads(done.stdout), read_run(shell.folder / "run.json")
    assert printed["best"] == {
        "backend": "numpy",
        "device": "cpu",
        "precision": "unstated",
        "threads": 1,
        "batch": 8,
        "instances": 1,
        "options": {},
        "case": "nap(batch=8)",
    }
    assert (run.complete, run.kind, run.tuning.defaults.batch) == (True, "tune", 1)
    assert run.tuning.gain.ratio > 3
    found = {result.batch: (result.status, result.work.items) for result in run.results}
    assert (found[8], found[16][0]) == (("ok", 8), "out_of_memory")
    assert "best so far: numpy:cpu, 1 thread, batch 8" in done.stderr
