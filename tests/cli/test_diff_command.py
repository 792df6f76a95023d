import csv
import io
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from flopwatt.analysis.verdicts import Change, Comparison, Difference, Metric, Verdict
from flopwatt.output.changes import changes_json, changes_markdown
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Ran
from support.records import bare
from support.saved import measured, saved

HOSTILE = "=1+1|<b>`x` @team #12 GH-3"


@pytest.fixture
def base(cli):
    return saved("base.json", measured(), software={"torch": "2.8"})


def verdicts(cli, *arguments):
    status, report = cli.json("diff", *arguments)
    return status, report["verdict"], [row["verdict"] for row in report["rows"]]


def test_text_leads_with_the_verdict_and_the_worst_row(cli, base):
    new = saved("new.json", measured(case="added"), measured(0.0075), software={"torch": "2.9"})
    status, out, _ = cli("diff", base, new)
    assert (status, out.splitlines()[0]) == (1, "FAIL: 1 slower, 1 new")
    assert out.index("2.8 -> 2.9") < out.index("gemm(") < out.index("added")
    assert re.search(r"slower +5.00 ms +7.50 ms +1.500 +1.4\d\d–1.5\d\d", out)
    assert max(map(len, out.splitlines())) <= 80


def test_the_headline_says_why_an_inconclusive_row_fails(cli):
    base, same = saved("a.json", measured(rounds=1)), saved("b.json", measured(rounds=1))
    slow = saved("c.json", measured(0.05, rounds=1))
    assert cli("diff", base, same)[1].startswith("INCONCLUSIVE: 1 inconclusive\n")
    strict, gross = cli("diff", base, same, "--strict")[1], cli("diff", base, slow)[1]
    assert strict.startswith("FAIL: 1 inconclusive; 1 fails because of --strict\n")
    assert gross.startswith("FAIL: 1 inconclusive; 1 fails for looking more than twice as bad\n")


def test_a_call_that_changes_its_data_is_marked_in_comparisons(cli):
    base = saved("a.json", measured(warnings=(Caution.CHANGED_ARGUMENT,)))
    new = saved("b.json", measured(ran=Ran(reset=True)))
    (row,) = cli.json("diff", base, new)[1]["rows"]
    assert row["notes"][:2] == [
        "the call changes its data in BASE: use Timed(..., reset=...)",
        "only NEW has an untimed reset",
    ]
    assert "5.00 ms a" in cli("compare", base)[1]


def test_json_has_the_documented_fields(cli, base):
    status, report = cli.json("diff", base, saved("new.json", measured(0.0025)))
    (row,) = report["rows"]
    assert (status, report["verdict"], row["verdict"]) == (0, "pass", "faster")
    assert (row["backend"], row["device"], row["options"]) == ("torch", "cpu", {})
    assert row["low"] < row["ratio"] == pytest.approx(0.5)
    assert row["ratio"] < row["high"]


@pytest.mark.parametrize(("text", "status"), [("5%", 1), ("0.05", 1), ("60%", 0), ("0.6", 0)])
def test_threshold(cli, base, text, status):
    assert cli("diff", base, saved("new.json", measured(0.0075)), "--threshold", text)[0] == status


@pytest.mark.parametrize(
    ("flag", "value", "said"),
    [
        ("--threshold", "5", "`--threshold 5%`"),
        *(("--threshold", text, "Write 5% or 0.05") for text in ("", "nan", "-1%", "5%%")),
        ("--junit", ".", "it is a folder"),
        ("--junit", "base.json/a.xml", "is not a folder"),
        ("--junit", "base.json", "not XML"),
    ],
)
def test_bad_flags_are_refused_before_any_output(cli, base, flag, value, said):
    status, out, err = cli("diff", base, base, flag, value)
    assert (status, out) == (2, "")
    assert said in err


def test_a_missing_baseline_never_passes(cli, base):
    Path("empty").mkdir()
    Path("copy").mkdir()
    shutil.copy(base, "copy/renamed.json")
    for name in ("absent.json", "", "empty", "copy", "."):
        assert cli("diff", name, base)[:2] == (2, "")


def test_a_history_leaves_out_the_new_run_and_later_ones(cli):
    saved("runs/first.json", measured(), day=1)
    new = saved("runs/second.json", measured(0.01), day=2)
    saved("runs/third.json", measured(0.01), day=3)
    assert verdicts(cli, "runs", new) == (1, "fail", ["slower"])
    assert "NEW is the latest of the 3 runs" in cli("diff", new, "runs")[1]


def test_targets_and_missing_cases(cli):
    base = saved("base.json", measured(), measured(case="gone"))
    new = saved("new.json", measured(backend="jax"))
    targets = ("--base-target", "torch:cpu", "--new-target", "jax:cpu")
    assert cli("diff", base, new)[0] == 2
    assert verdicts(cli, base, new, *targets) == (1, "fail", ["missing", "same"])
    assert cli("diff", base, new, *targets, "--allow-missing")[0] == 0


def test_one_round_a_side_decides_nothing(cli):
    sides = saved("a.json", measured(rounds=1)), saved("b.json", measured(0.006, rounds=1))
    assert verdicts(cli, *sides) == (0, "inconclusive", ["inconclusive"])
    assert cli("diff", *sides, "--strict")[0] == 1


def test_a_zero_time_is_never_faster(cli, base):
    zero = saved("zero.json", measured(0.0))
    for sides in ((base, zero), (zero, base), (zero, zero)):
        assert verdicts(cli, *sides)[2] in (["incomparable"], ["inconclusive"])
        assert cli("diff", *sides, "--junit", "a.xml")[2] == ""


def test_an_incomplete_run_fails_for_what_it_lacks(cli):
    base = saved("base.json", measured(), measured(case="later"))
    new = saved("new.json", measured(), complete=False)
    assert verdicts(cli, base, new, "--allow-missing") == (1, "fail", ["missing", "same"])
    assert "NEW is incomplete" in cli("diff", base, new)[1]


def test_names_stay_text_when_a_case_goes_wrong(cli):
    name = HOSTILE + "\x00\x1b\uffff"
    base = saved("base.json", measured(case=name), tags={"who": HOSTILE})
    new = saved("new.json", bare(case=name, status="wrong", reason=HOSTILE))
    assert verdicts(cli, base, new) == (1, "fail", ["broken"])
    out = cli("diff", base, new, "--format", "markdown", "--junit", "reports/a.xml")[1]
    html = MarkdownIt().enable("table").render(out)
    assert f"<td>{HOSTILE.replace('<b>', '&lt;b&gt;')}" in html.replace("\u2060", "")
    assert not re.search(r"@team|#12|GH-3|<b>", html)
    suite = ElementTree.parse("reports/a.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("1", "1")
    assert suite.find("testcase").get("name") == HOSTILE + r"\x00\x1b\uffff"
    assert HOSTILE in suite.find("testcase/failure").get("message")
    (row,) = csv.DictReader(io.StringIO(cli("export", base)[1]))
    assert row["tag.who"] == f"'{HOSTILE}"
    assert row["case"].startswith(f"'{HOSTILE}")


def comparison(verdicts, **fields):
    common = {"backend": "b", "device": "d", "threshold": 0.05, "high": float("inf")}
    rows = tuple(Change(case=f"µ{i}" * 9, verdict=v, **common) for i, v in enumerate(verdicts))
    return Comparison(verdict="fail", metric=Metric.LATENCY, base="a", new="b", rows=rows, **fields)


def test_a_long_comment_keeps_the_worst_rows_and_counts_the_rest():
    text = changes_markdown(comparison([Verdict.SLOWER] + [Verdict.SAME] * 1499))
    assert 60_000 < len(text.encode()) < 65_536
    assert "| slower |" in text
    assert f"{1499 - text.count('| same |'):,} rows left out" in text


def test_a_comment_fits_even_if_its_heading_does_not():
    huge = (Difference(name="cpu", base="x" * 70_000, new=None),)
    assert len(changes_markdown(comparison([Verdict.SAME], differences=huge))) < 65_536


def test_an_unbounded_interval_is_null():
    assert changes_json(comparison([Verdict.INCONCLUSIVE]))["rows"][0]["high"] is None


@pytest.mark.parametrize(("median", "why"), [(0.006, "of --strict"), (0.02, "it looks more")])
def test_an_inconclusive_row_says_once_why_it_fails(cli, median, why):
    sides = saved("a.json", measured(rounds=1)), saved("b.json", measured(median, rounds=1))
    out = " ".join(cli("diff", *sides, "--strict", "--junit", "a.xml")[1].split())
    message = ElementTree.parse("a.xml").find("testsuite/testcase/failure").get("message")
    for text in (out, message):
        row = text.rpartition("inconclusive")[2]
        assert row.count("fails") == row.count(f"fails because {why}") == 1
        assert "about 5 rounds would decide" in text
