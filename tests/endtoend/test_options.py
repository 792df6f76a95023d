import json

import pytest

import flopwatt

pytestmark = pytest.mark.brief

# NumPy, with a small cache and keys of any name. It notes what each job asked for.
TUNABLE = """
import json
from flopwatt.backends.base import ANY_KEY, Device, Option
from flopwatt.backends.numpy import NumpyBackend

class Tunable(NumpyBackend):
    def devices(self):
        return [Device(slot="cpu", cache_bytes=2**20, options={ANY_KEY: Option()})]

    def prepare(self, job):
        with open("jobs", "a") as log:
            print(json.dumps([job.options, job.cold]), file=log)
        return super().prepare(job)

backend = Tunable()
"""
COLD = "run gemm -p m=1 -p n=512 -p k=512 --cache cold --rounds 1 --threads 1 --backend tunable"


def test_options_and_cold_caches_reach_the_backend_and_survive_resuming(shell):
    (shell.site / "tunable.py").write_text(TUNABLE)
    shell.register("backends", tunable="tunable:backend")
    shell(f"{COLD} --option tunable.Hint=a=1,b --option tunable.Hint=c -o run.json")
    file = shell.folder / "run.json"
    run = json.loads(file.read_text())
    expected = [("ok", {"Hint": hint, "cache": "cold"}) for hint in ("a=1,b", "c")]
    assert [(r["status"], r["options"]) for r in run["results"]] == expected

    file.write_text(json.dumps({**run, "complete": False, "results": run["results"][:1]}))
    assert "only --timeout" in shell("run --resume run.json --cache warm", status=2).stderr
    shell("run --resume run.json")
    results = json.loads(file.read_text())["results"]
    assert [(r["status"], r["options"]) for r in results] == expected
    jobs = list(map(json.loads, (shell.folder / "jobs").read_text().splitlines()))
    assert jobs == [[{"Hint": hint}, True] for hint in ("a=1,b", "c", "c")]


def test_a_dry_run_shows_options_and_what_will_not_be_measured(shell):
    shown = shell("run gemm --backend numpy --precision fp32,tf32 --cache cold --dry-run").stdout
    assert shown.count("numpy:cpu (cache=cold)") == 2
    assert "unsupported: numpy:cpu has no tf32" in shown


def test_a_mistaken_option_exits_2(shell):
    assert "Did you mean 'torch'" in shell("run --option troch.mode=eager", status=2).stderr


def test_a_run_with_nothing_to_measure_still_gives_its_reasons():
    tiny = dict.fromkeys("mnk", 2)
    run = flopwatt.run(
        "gemm", params=tiny, precision=["fp32", "tf32"], backend="numpy", cache="cold"
    )
    assert [(r.status, r.options) for r in run.results] == [
        ("skipped", {"cache": "cold"}),
        ("unsupported", {"cache": "cold"}),
    ]
    assert run.complete
    assert not run.failed
