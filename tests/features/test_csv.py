import csv
import io

import pytest

from flopwatt.features.export.csv import COLUMNS, to_csv
from flopwatt.schema.result import Ran, VsBest
from flopwatt.schema.run import Git
from support.model_runs import fidelity, version
from support.records import CASE, bare, run_of, timed

OF_RANKS = {"ranks": "1", "nodes": "1", "library": "", "link": "", "bus_bytes_per_s": ""}
OF_A_MODEL = {
    "original": "hf:org/net(batch=1)/fp32",
    "original_fingerprint": "hf:org/net-1-fp32",
    "revision": "c9745ed1",
    "fidelity_relative_l2": "0.5",
    "fidelity_cosine": "0.875",
    "fidelity_top1": "0.75",
    "fidelity_accuracy": "",
    "fidelity_original_accuracy": "",
    "fidelity_samples": "64",
    "fidelity_samples_digest": "real",
    "fidelity_made_up": "false",
    "fidelity_reason": "",
    "fidelity_kl": "",
    "fidelity_perplexity_ratio": "",
    "activations": "",
    "bits_per_weight": "",
    "group_size": "",
}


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
    at = len(COLUMNS)
    assert list(own)[at : at + 4] == ["tag.commit", "commit", "branch", "dirty"]
    assert list(own.values())[at + 1 : at + 4] == [git.commit, "'=fix", "true"]
    assert list(tagged.values())[at + 1 : at + 4] == ["v2", "'=fix", "false"]


def test_a_run_without_results_still_has_a_header():
    last = ("commit", "branch", "dirty", "vs_best", "vs_best_low", "vs_best_high")
    assert to_csv([run_of()]).decode() == ",".join((*COLUMNS, *last, *OF_A_MODEL, *OF_RANKS)) + "\n"


def test_the_ratio_to_the_best_follows_the_revision():
    slower, failed = rows(run_of(bare(vs_best=VsBest(ratio=1.5, low=1.25, high=2)), bare("jax")))
    assert list(slower.values())[len(COLUMNS) + 3 :][:3] == ["1.5", "1.25", "2"]
    assert list(failed.values())[len(COLUMNS) + 3 :][:3] == ["", "", ""]


def test_a_models_original_and_fidelity_end_each_row():
    judged = fidelity(0.875, top1=0.75)
    result = version("torch", "int8", 0.01, judged, model="hf:org/net", revision="c9745ed1")
    (row,) = rows(run_of(result))
    last = [*OF_A_MODEL.items(), *OF_RANKS.items()]
    assert list(row.items())[-len(last) :] == last
