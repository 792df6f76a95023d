import pytest

from flopwatt.schema.result import Energy, Ran, Throughput
from flopwatt.schema.run import Machine
from support.records import bare, timed
from support.saved import measured, saved


def test_the_mean_is_over_shared_cases_and_the_rest_are_explained(cli):
    run = saved(
        "run.json",
        *(timed(case=case, median=1.0) for case in "abcde"),
        timed("jax", 2.0, case="a", ran=Ran(emulated=True, decomposed=("attention",))),
        timed("jax", 8.0, case="b", relative_error=None),
        timed("jax", 0.1, case="c", fingerprint="other"),
        bare("jax", "wrong", case="d"),
        bare("numpy", "unsupported", case="a"),
    )
    assert cli.json("compare", run)[1]["geometric_means"] == [1, pytest.approx(4), None]
    means = cli.json("compare", run, "--baseline", "jax")[1]["geometric_means"]
    assert means == [pytest.approx(0.25), 1, None]
    for form in ("text", "markdown"):
        out = cli("compare", run, "--format", form)[1]
        for said in ("2.00 s ed", "8.00 s u", "4.00× eud", "of 2 of 5 cases", "numpy:cpu has no"):
            assert said in out
        for reason in ("another fingerprint", "wrong", "missing"):
            assert f"{reason} on jax:cpu" in out


def test_more_throughput_is_a_lower_ratio(cli):
    rates = {"torch": 10, "jax": 40}
    run = saved("a.json", *(timed(b, throughput=Throughput(calls_per_s=rates[b])) for b in rates))
    means = cli.json("compare", run, "--metric", "throughput")[1]["geometric_means"]
    assert means == [1, pytest.approx(0.25)]


def test_energy_scopes_are_never_divided(cli):
    scopes = {"torch": "device", "jax": "system"}
    results = (timed(b, energy=Energy(joules_per_call=1, scope=scopes[b])) for b in scopes)
    out = cli("compare", saved("a.json", *results), "--metric", "energy")[1]
    assert "scope: system" in out
    assert "jax:cpu has no ratio or mean: another energy scope" in out


def test_repeats_are_pooled_unless_the_runtime_changed(cli):
    for day, median in enumerate((1.0, 2.0, 9.0), 1):
        saved(f"{day}.json", timed(median=median), day=day, software={"torch": "2.8"})
    saved("4.json", timed(median=4.0), day=4, software={"torch": "2.9"})
    cells = cli.json("compare", ".", "./")[1]["rows"][0]["cells"]
    assert [(c["value"], c["runs"], c["distinct"]) for c in cells] == [(2, 3, None), (4, 1, False)]
    out = cli("compare", ".")[1]
    assert "torch:cpu (version=2.8), median of up to 3 runs" in out
    assert "~2.00×" in out


def test_many_machines_fit_the_page(cli):
    files = [
        saved(
            f"{n}.json",
            *(timed(backend, n * 0.01) for backend in ("torch", "jax", "onnxruntime")),
            machine=Machine(host="node", hardware=f"epyc-{n}"),
        )
        for n in range(1, 11)
    ]
    out = cli("compare", *files, "--baseline", "epyc-2 jax")[1]
    assert max(map(len, out.splitlines())) <= 80
    assert out.startswith("Latency against epyc-2 jax:cpu")
    assert "AD  epyc-10 onnxruntime:cpu" in out
    assert out.count(" ms") == 30
    assert "fits 10 targets" in cli("compare", *files, "--baseline", "jax")[2]


def test_a_run_can_be_the_baseline_and_a_zero_has_no_ratio(cli):
    other = Machine(host="h", hardware="other")
    a = saved("a.json", timed(median=1.0), measured(0.0, case="zero"), complete=False)
    b = saved("b.json", timed(median=2.0), timed(case="zero"), machine=other)
    out = cli("compare", a, b, "--baseline", b)[1]
    for said in ("0.500×", "a figure of zero", "Run a is incomplete"):
        assert said in out


@pytest.mark.parametrize("flags", [("--baseline", "tpu"), ("--metric", "energy")])
def test_nothing_to_divide_by(cli, flags):
    assert cli("compare", saved("a.json", timed()), *flags)[:2] == (2, "")
