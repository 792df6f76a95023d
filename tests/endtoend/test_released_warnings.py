"""Resuming a run file whose warnings are in the first release's words."""

import json

import pytest

from flopwatt import read_run
from flopwatt.schema.cautions import Caution, reworded
from support.shell import ROOT

SENTENCES = (ROOT / "tests/schema/released-warnings.txt").read_text().splitlines()


@pytest.mark.brief
def test_resuming_leaves_one_wording_of_each_warning(shell):
    shell("run gemm -p m=2,4 -p n=2 -p k=2 --precision fp32 --backend numpy --rounds 2 -o run.json")
    file = shell.folder / "run.json"
    run = json.loads(file.read_text())
    for result in run["results"]:
        result["warnings"] = SENTENCES
    # The first result is finished. The second lacks a round, and is sure to be noisy again.
    run["results"][1]["rounds"] = [{**run["results"][1]["rounds"][0], "median_s": 1.0}]
    file.write_text(json.dumps({**run, "complete": False}))

    shown = shell("run --resume run.json").stdout
    finished, resumed = read_run(file).results
    assert set(finished.warnings) == set(reworded(SENTENCES)) - {Caution.ABOVE_PEAK}
    assert sorted(resumed.warnings) == sorted(set(finished.warnings) - {Caution.LAUNCH_BOUND})
    assert shown.count("noisy:") == shown.count("thermal:") == 1
