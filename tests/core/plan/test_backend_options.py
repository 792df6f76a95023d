import pytest

from flopwatt.backends import activations
from flopwatt.backends.base import Device
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.options import check_flags, combinations
from flopwatt.core.plan.records import Target
from flopwatt.features.run.plan_view import plan_data
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Selection
from support.shell import ROOT

GEMM = '[[case]]\nworkload = "gemm"\n'
CUDA = {"devices": ("cuda",)}


def options(made):
    return [item.options for item in made.items]


def test_a_model_runs_in_each_default_mode_and_a_chosen_one_keeps_its_identity(plan):
    default = plan("yolo", **CUDA)
    assert options(default) == [{"mode": "eager"}, {"mode": "graph"}]
    (chosen,) = plan("yolo", options={"Torch.MODE": ("Eager", "eager")}, **CUDA).items
    assert chosen.identity == default.items[0].identity
    assert options(plan("gemm", **CUDA)) == [{}]


def test_an_option_reaches_only_devices_that_declare_it_and_graphs_with_its_op(plan):
    made = plan(options={"torch.attention": ("flash", "math")})
    reached = {(i.case.workload, i.target.name) for i in made.items if "attention" in i.options}
    assert reached == {("attention", "torch:cuda:0")}
    assert len(made.items) == len(plan().items) + 2


def test_an_option_reaches_only_cases_in_its_precision():
    device = Device(slot="cpu", options={"activations": activations.OPTION})
    target, chosen = Target(backend="b", device=device), {"b.activations": ("int8",)}
    floats, int4 = expand(Selection(what="linear", precisions=("fp32", "int4"))).cases
    assert list(combinations(floats, target, chosen)) == [({}, None)]
    assert list(combinations(int4, target, chosen)) == [({"activations": "int8"}, None)]
    with pytest.raises(UserError, match="no case has linear in int4"):
        check_flags(chosen, [(floats, target)])


def test_a_value_that_only_another_device_has_is_unsupported(plan):
    made = plan("gemm", backends=("torch",), options={"torch.mode": ("graph",)})
    cpu, cuda = plan_data(made)["items"]
    assert (cpu["skip_status"], cuda["skip_status"]) == ("unsupported", None)
    assert cpu["skip"] == "torch:cpu has no mode=graph, only eager, compile"
    assert cpu["options"] == cuda["options"] == {"mode": "graph"}


def test_free_keys_keep_their_text_and_sweeps_multiply(plan):
    flags = {"openvino.A.b": ("X=1,Y", "z"), "openvino.C": ("1",), "openvino.c": ("2",)}
    assert options(plan("gemm", devices=("npu",), options=flags)) == [
        {"A.b": first, "C": second} for first in ("X=1,Y", "z") for second in "12"
    ]


@pytest.mark.parametrize(
    ("flags", "selection", "expected"),
    [
        ({"pytorch.mode": ("eager",)}, {}, "Did you mean 'torch'"),
        ({"mode": ("eager",)}, {}, "BACKEND.KEY"),
        ({"openvino.*": ("1",)}, {}, "BACKEND.KEY"),
        ({"torch.mod": ("eager",)}, {}, "Choose from: mode, attention."),
        ({"torch.mode": ("fast",)}, {}, "Choose from: eager, compile, graph."),
        ({"torch.mode": ("graph",)}, {"devices": ("cpu",)}, "Choose from: eager, compile."),
        ({"torch.mode": (" ",)}, {}, "has no value"),
        ({"torch.mode": ()}, {}, "has no value"),
        ({"numpy.mode": ("eager",)}, {}, "there are none"),
        ({"openvino.Cache": ("cold",)}, {}, "--cache cold"),
        ({"openvino.kernel": ("k",)}, {}, "reserved"),
        ({"torch.attention": ("math",)}, {}, "no case has attention"),
        ({"jax.attention": ("xla",)}, {}, "no jax target"),
        ({"torch.mode": ("eager",)}, {"backends": ("numpy",)}, "Its backends are: numpy."),
        ({f"openvino.k{n}": ("1", "2") for n in range(40)}, {}, "combinations"),
    ],
)
def test_bad_flags_are_refused_with_the_choices(plan, flags, selection, expected):
    with pytest.raises(UserError) as caught:
        plan("gemm", options=flags, **selection)
    assert expected in str(caught.value)


def test_a_flag_overrides_the_entry_which_overrides_the_suite(plan):
    suite = (
        'options = { openvino.A = true, "openvino.x.y" = 1 }\n'
        f"{GEMM}{GEMM}options = {{ OpenVINO.x.y = [2, 3] }}"
    )
    assert options(plan(suite, devices=("npu",))) == [{"A": "true", "x.y": n} for n in "123"]
    flagged = plan(suite, devices=("npu",), options={"openvino.X.Y": ("4",)})
    assert options(flagged) == [{"A": "true", "X.Y": "4"}]


def test_a_suites_options_for_other_backends_and_devices_are_passed_over(plan):
    suite = GEMM + 'options = { torch.attention = "flash", jax.any = 1, abacus.beads = 9 }'
    made = plan(suite, devices=("cpu",))
    assert options(made) == [{}, {}]
    assert any("no backend named 'abacus'" in note for note in made.notes)


def test_a_suites_mistaken_option_names_its_entry(plan):
    suite = GEMM + GEMM + 'options = { torch.mode = "fast" }'
    with pytest.raises(UserError, match=r"\[\[case\]\] 2: torch.mode cannot be 'fast'"):
        plan(suite)
    assert options(plan(suite, options={"torch.mode": ("graph",)}, **CUDA)) == [{"mode": "graph"}]


def test_a_custom_kernel_is_not_labelled_with_a_lowering_that_it_replaces(plan, tmp_path):
    (tmp_path / "own.py").write_text(
        "from flopwatt import workload\n"
        "@workload\n"
        "def own(g):\n"
        "    x = g.reshape(g.input('x', (8, 8)), (1, 1, 8, 8))\n"
        "    return g.attention(x, x, x)\n"
        "@own.kernel('torch')\n"
        "def mine(x): ...\n"
    )
    made = plan(tmp_path / "own.py", options={"torch.attention": ("flash", "math")}, **CUDA)
    assert options(made) == [{"attention": "flash"}, {"attention": "math"}, {"kernel": "mine"}]


def test_the_gpu_checks_suite_is_planned_in_full(plan):
    # Its file would add kernels to the installed workloads for the tests that follow.
    text = (ROOT / "ci/gpu/features.toml").read_text().replace("forced_tf32.py", "conv2d")
    found = options(plan(text, **CUDA))
    assert {"cache": "cold"} in found
    assert len({each["attention"] for each in found if "attention" in each}) == 4
