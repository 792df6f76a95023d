import csv
import io

import pytest

from flopwatt.features.export.csv import COLUMNS, to_csv
from flopwatt.schema.result import Ran, VsBest
from flopwatt.schema.run import Git
from support.records import CASE, bare, run_of, timed


def rows(*runs):
    return list(csv.DictReader(io.StringIO(to_csv(runs).decode())))


def test_figures_are_exact_and_null_is_empty():
    result = timed(median=1 / 300, precision="fp16", ran=Ran(precision="fp32"), params={"x": -1})
    first, second = rows(run_of(result, tags={"rack": "é"}), run_of(timed(status="wrong")))
    assert float(first["latency_median_s"]) == 1 / 300
    assert (first["case"], first["emulated"], first["ran_precision"]) == (CASE, "true", "fp32")
    assert (first["param.x"], first["tag.rack"], first["watts"]) == ("-1", "é", "")
    assert second["latency_median_s"] == second["flops_per_s"] == second["tag.rack"] == ""


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", " =1"])
def test_text_is_never_a_formula(text):
    result = bare(reason=text, params={"p": text}, options={text: "x"}, warnings=(text,))
    (row,) = rows(run_of(result, tags={"t": text}, suite=text))
    names = ["reason", "param.p", "options", "warnings", "tag.t", "suite"]
    assert {row[name][0] for name in names} == {"'"}


def test_commit_and_branch_follow_the_released_columns():
    git = Git(commit="ab" * 20, branch="=fix", dirty=True)
    own, tagged = rows(run_of(bare(), git=git), run_of(bare(), git=git, tags={"commit": "v2"}))
    assert list(own)[len(COLUMNS) - 1] == "decomposed"
    assert list(own)[-7:-3] == ["tag.commit", "commit", "branch", "dirty"]
    assert list(own.values())[-6:-3] == [git.commit, "'=fix", "true"]
    assert list(tagged.values())[-6:-3] == ["v2", "'=fix", "false"]


def test_a_run_without_results_still_has_a_header():
    last = ("commit", "branch", "dirty", "vs_best", "vs_best_low", "vs_best_high")
    assert to_csv([run_of()]).decode() == ",".join((*COLUMNS, *last)) + "\n"


def test_the_ratio_to_the_best_ends_each_row():
    slower, failed = rows(run_of(bare(vs_best=VsBest(ratio=1.5, low=1.25, high=2)), bare("jax")))
    assert list(slower.values())[-3:] == ["1.5", "1.25", "2"]
    assert list(failed.values())[-3:] == ["", "", ""]
