import sys
from importlib.metadata import EntryPoint

import pytest

from flopwatt import plugins
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.catalogue import catalogue
from flopwatt.core.plan.workloads import load_spec
from flopwatt.forms.graph.form import build
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Selection

HEAD = "from flopwatt import Workload, workload\n"


def definition(name="act", parameters="n=4", body="g.relu(g.input('x', (n,)))"):
    return f"@workload\ndef {name}(g, {parameters}):\n    return {body}\n"


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def plan(text, name="mine.py", **selection):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return expand(Selection(what=str(tmp_path / name), **selection))

    return plan


@pytest.fixture
def broken_plugin(monkeypatch):
    point = EntryPoint("broken", "flopwatt_absent:broken", plugins.WORKLOADS)
    monkeypatch.setitem(plugins.registered(plugins.WORKLOADS), "broken", point)


def test_a_file_gives_what_it_defines_and_not_what_it_imports(plan, tmp_path):
    (tmp_path / "flopwatt_test_sizes.py").write_text("N = 7")
    imports = "from flopwatt_kernels.gemm import gemm\nfrom flopwatt_test_sizes import N\n"
    found = plan(f"\ufeff{HEAD}{imports}{definition()}{definition('Other', 'n=N')}", "Mine.PY")
    assert [case.id for case in found.cases] == ["act(n=4)/fp32", "other(n=7)/fp32"]
    assert build(found.cases[1])[1].outputs[0].shape == (7,)


def test_a_file_is_run_once(plan, capsys):
    (case,) = plan(f"{HEAD}print('loaded')\n{definition()}").cases
    assert build(case)[0] is load_spec("ACT", case.file).workload
    assert capsys.readouterr().out == "loaded\n"


def test_kernels_are_listed_and_one_for_no_backend_is_noted(plan):
    kernels = "@act.kernel('numpy')\ndef a(x): ...\n@act.kernel('troch')\ndef b(x): ...\n"
    found = plan(HEAD + definition() + kernels)
    assert found.cases[0].kernels == (("numpy", "a"), ("troch", "b"))
    assert ["'troch'" in note for note in found.notes] == [True]


def test_every_type_of_parameter(plan):
    text = HEAD + definition(parameters="n=4, pad=0, scale=1.0, mode='a'")
    (case,) = plan(text, params={"pad": ("0",), "scale": ("5e-1",), "mode": ("A,b=)",)}).cases
    assert case.id == 'act(n=4,pad=0,scale=0.5,mode="A,b=)")/fp32'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x = 1", "defines no workload"),
        ("x = 1\ndef (", r"mine.py, line 2\): SyntaxError"),
        ("\n\nimport flopwatt_absent", r"line 3\): ModuleNotFoundError"),
        ("raise SystemExit(3)", r"line 1\): SystemExit"),
        (HEAD + definition(body="g.nothing()"), r"line 4\): AttributeError"),
        (HEAD + definition(body="g.input('x', (0,))"), r"line 4\): 'x' would have the shape"),
        (HEAD + definition(parameters="n: int"), "no default for n"),
        (HEAD + definition() + "@act.kernel('numpy')\ndef a(x): ...\n" * 2, "two numpy kernels"),
    ],
)
def test_a_mistake_in_a_file_is_the_users_to_mend(plan, text, expected):
    with pytest.raises(UserError, match=expected):
        plan(text)


def test_one_id_cannot_stand_for_two_computations(plan, tmp_path):
    (tmp_path / "a.py").write_text(HEAD + definition())
    (tmp_path / "b.py").write_text(HEAD + definition(body="g.silu(g.input('x', (n,)))"))
    with pytest.raises(UserError, match="Two different workloads"):
        plan("case = [{ workload = 'a.py' }, { workload = 'b.py' }]", "suite.toml")


def test_a_graph_that_changed_since_planning_is_refused(plan):
    body = "g.relu(g.input('x', (next(sizes),)))"
    (case,) = plan(f"{HEAD}sizes = iter([1, 2])\n{definition(body=body)}").cases
    with pytest.raises(UserError, match="does not build"):
        build(case)


def test_a_broken_plugin_stops_only_itself(plan, broken_plugin):
    assert expand(Selection(what="gemm")).notes == ()
    found = plan("case = [{ workload = 'broken' }, { workload = 'gemm' }]", "suite.toml")
    assert [case.workload for case in found.cases] == ["gemm"]
    assert "flopwatt_absent" in found.notes[0]
    with pytest.raises(UserError, match="broken failed to load"):
        expand(Selection(what="broken"))


def test_the_catalogue_has_defaults_and_problems(broken_plugin):
    found = catalogue()
    workloads = {listing.name: listing for listing in found.workloads}
    assert [name for name, listing in workloads.items() if listing.problem] == ["broken"]
    defaults = workloads["attention"].parameters
    assert (defaults["heads"], defaults["kv_heads"], defaults["causal"]) == ("8", "heads", "false")
    assert "quick" in [suite.name for suite in found.suites]
    assert all(suite.summary and not suite.problem for suite in found.suites)
