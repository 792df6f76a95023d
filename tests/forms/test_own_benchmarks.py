"""Users' own benchmarks, from a file to a judged call, in this process."""

import sys

import pytest

from flopwatt.backends.base import CPU
from flopwatt.core.measure.outcome import from_exception
from flopwatt.core.measure.timing import call_once
from flopwatt.core.plan import matrix
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.runner.machine import describe_host
from flopwatt.core.runner.setup import ready
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Selection

NUMPY = Target(backend="numpy", device=CPU)
HEAD = "import numpy as np\nfrom flopwatt import Timed, benchmark, workload\n"
WORKLOAD = "@workload\ndef act(g, n=4):\n    return g.relu(g.input('x', (n,)))\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(body="return list", settings="", name="bench.py", more=""):
        file = tmp_path / name
        file.write_text(f"{HEAD}@benchmark({settings})\ndef mine(device, n=4):\n    {body}\n{more}")
        return file

    return write


def cases(file, **selection):
    return expand(Selection(what=str(file), **selection)).cases


def called(file):
    case = ready(Item(case=cases(file)[0], target=NUMPY), 1, b"")
    with case.located():
        call = next(case.prepare())
        handle = call_once(call)
    return case.proof.check(call, handle), call.fetch(handle)


def test_a_case_is_known_by_name_and_parameters_and_not_by_source(write):
    small, large = cases(write(), params={"n": (4, 8)})
    [edited] = cases(write("return dict", name="edited.py"))
    assert (small.id, large.id) == ("mine(n=4)", "mine(n=8)")
    assert edited.fingerprint == small.fingerprint != large.fingerprint


@pytest.mark.parametrize(
    ("timed", "status"),
    [
        ("lambda: {'b': 2, 'a': [np.ones(n)]}, expected={'a': [np.ones(n)], 'b': 2}", "ok"),
        ("lambda: np.ones(n) * 1j, expected=np.ones(n) * 1j", "ok"),
        ("lambda: np.ones(n) * 1j, expected=np.ones(n) * -1j", "wrong"),
        ("np.ones, n, expected=np.ones(n) * 1.001", "wrong"),
        ("np.ones, n, expected=np.ones(n + 1)", "wrong"),
        ("lambda: np.nan, expected=1", "wrong"),
        ("lambda: None, expected=1", "wrong"),
    ],
)
def test_outputs_are_held_to_the_reference(write, timed, status):
    outcome, _ = called(write(f"return Timed({timed})"))
    assert (outcome.status, outcome.ran.unchecked) == (status, False)


def test_each_set_up_draws_the_same_data(write):
    file = write("x = np.random.rand(n); return x.copy")
    (outcome, [first]), (_, [second]) = called(file), called(file)
    assert outcome.ran.unchecked
    assert first.tolist() == second.tolist()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return np.ones(n)", r"bench.py, line 3\) returned 'ndarray', not a call"),
        ("return lambda: (i for i in 'a')", "returns 'generator'"),
        ("yield list", "cannot be async or yield"),
        ("return Timed(list, expected='text')", "must hold arrays or numbers"),
    ],
)
def test_what_cannot_be_timed_is_explained(write, body, message):
    with pytest.raises(UserError, match=message):
        called(write(body))


def test_an_error_names_the_line_in_a_module_beside_the_file(write, tmp_path):
    (tmp_path / "beside_the_bench.py").write_text("def divide():\n    return 1 / 0\n")
    with pytest.raises(ZeroDivisionError) as caught:
        called(write("import beside_the_bench as b; return lambda: b.divide()"))
    reason = from_exception(caught.value).reason
    assert "bench.py, line 5; " in reason
    assert "beside_the_bench.py, line 2" in reason


def test_what_cannot_apply_is_never_ignored(write):
    file = write()
    with pytest.raises(UserError, match="precision cannot be chosen for mine"):
        cases(file, precisions=("bf16",))
    items = matrix.combine(cases(file, caches=("warm", "cold")), [NUMPY], describe_host(), {})
    assert [item.skip and item.skip_status for item in items] == [None, "unsupported"]
    mixed = expand(Selection(what=str(write(name="m.py", more=WORKLOAD)), precisions=("bf16",)))
    assert [case.id for case in mixed.cases] == ["mine(n=4)", "act(n=4)/bf16"]
    assert "precision cannot be chosen for mine" in mixed.notes[0]


def test_a_benchmark_runs_only_on_its_backend(write):
    found = cases(write(settings="backend='torch'"))
    assert matrix.backends_for(found, ["numpy", "torch"]) == ["torch"]
    assert matrix.left_out(found, [NUMPY]) == ["mine is left out: the run has no torch target."]
    with pytest.raises(UserError, match="only on torch"):
        matrix.combine(found, [NUMPY], describe_host(), {})
    with pytest.raises(UserError, match="Unknown backend 'troch'"):
        cases(write(settings="backend='troch'", name="typo.py"))


def test_the_nearest_threshold_counts(write, tmp_path):
    write(settings="threshold='20%'", more=WORKLOAD)
    suite = tmp_path / "suite.toml"
    entry = '[[case]]\nworkload = "bench.py"\n'
    suite.write_text(f'threshold = "10%"\n{entry}{entry}threshold = 0.3\nparams.n = 8\n')
    assert [case.threshold for case in cases(suite)] == [0.2, 0.1, 0.3, 0.3]
    suite.write_text(f"{entry}threshold = 5\n")
    with pytest.raises(UserError, match=r"\[\[case\]\] 1: `threshold` cannot be '5'"):
        cases(suite)


PRODUCT = """import ml_dtypes
@benchmark({settings})
def product(device, {name}="fp32", factor=1.0):
    x = np.random.randn(32, 32)
    low = x.astype(ml_dtypes.bfloat16 if {name} == "bf16" else np.float32)
    return Timed(lambda: low @ low * factor, expected=x @ x, {timed})
"""


@pytest.mark.parametrize(
    ("name", "settings", "timed", "tolerance"),
    [
        ("precision", "", "", 0.1),
        ("dtype", "tolerance={'bfloat16': 0.02}", "", 0.02),
        ("kind", "", "tolerance=0.03 if kind == 'bf16' else None", 0.03),
    ],
)
def test_the_tolerance_can_follow_a_parameter(write, name, settings, timed, tolerance):
    file = write(more=PRODUCT.format(name=name, settings=settings, timed=timed))
    params = {name: ("fp32", "bf16"), "factor": (1, 1.001, 1.2)}
    outcomes = []
    for case in cases(file, params=params, keyword="product"):
        item = Item(case=case, target=NUMPY)
        made = ready(item, 1, b"")
        call = next(made.prepare())
        outcomes.append(made.proof.check(call, call_once(call)))
    assert [o.status for o in outcomes] == ["ok", "wrong", "wrong", "ok", "ok", "wrong"]
    assert [o.tolerance for o in outcomes] == [5e-5] * 3 + [tolerance] * 3
    assert case.id == f"product({name}=bf16,factor=1.2)"
    assert case.precision == ("unstated" if name == "kind" else "bf16")
    assert matrix.combine([case], [NUMPY], describe_host(), {})[0].skip is None


def test_numpys_short_names_are_not_taken_for_eight_bits(write):
    file = write(more=PRODUCT.format(name="dtype", settings="", timed=""))
    found = cases(file, params={"dtype": ("f8", "i8", "float", "float64")}, keyword="product")
    assert [case.precision for case in found] == ["unstated"] * 3 + ["fp64"]
