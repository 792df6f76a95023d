import re
from pathlib import Path

import msgspec
import pytest

from flopwatt.backends.base import CPU
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import CaseSet
from flopwatt.forms.graph.form import build
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Selection

DOCS = (Path(__file__).parents[3] / "docs/suites.md").read_text(encoding="utf-8")
QUICK = [
    "gemm(m=1024,n=1024,k=1024)/fp32",
    "attention(heads=8,q_len=512,head_dim=64,kv_heads=2,causal=true)/fp32",
    "conv2d(in_channels=64,out_channels=64,size=56,kernel=3)/fp32",
    "yolo(size=640)/fp32",
]
QUICK_16_BIT = [
    *(case.replace("fp32", "fp16") for case in QUICK),
    "gemm(m=4096,n=4096,k=4096)/fp16",
    "gemm(m=8192,n=8192,k=8192)/bf16",
    "attention(heads=32,q_len=4096,head_dim=128,batch=4,causal=true)/bf16",
    "conv2d(in_channels=256,out_channels=256,size=56,kernel=3,batch=32)/fp16",
]
COPIES = [f"copy(n={2**power})/fp32" for power in range(24, 30)]
GEMM = '[[case]]\nworkload = "gemm"\n'


def ids(what="quick", **selection):
    """The cases that a CPU takes."""
    cases = expand(Selection(what=str(what), **selection)).cases
    return [case.id for case in cases if any(use.where.admits(CPU) for use in case.uses)]


def refusal(what="quick", **selection):
    with pytest.raises(UserError) as caught:
        ids(what, **selection)
    assert caught.value.cause and caught.value.remedy
    return str(caught.value)


def test_quick_is_pinned_and_documented():
    quick = expand(Selection(what="Quick"))
    assert (quick.suite, quick.rounds) == ("quick", 3)
    assert [case.id for case in quick.cases if case.workload != "copy"] == QUICK + QUICK_16_BIT
    assert ids() == QUICK + COPIES
    assert all(f"`{case}`" in DOCS for case in QUICK + QUICK_16_BIT)


def test_cases_rebuild_after_crossing_as_json():
    sent = msgspec.json.encode(expand(Selection()))
    for case in msgspec.json.decode(sent, type=CaseSet).cases:
        workload, graph = build(case)
        assert workload.name == case.workload
        assert graph.fingerprint(case.precision) == case.fingerprint


def test_a_workload_alone_has_five_rounds_at_its_defaults():
    alone = expand(Selection(what="GEMM"))
    assert (alone.suite, alone.rounds, [c.id for c in alone.cases]) == ("gemm", 5, QUICK[:1])


def test_ids_follow_declared_order_and_leave_out_optional_defaults():
    params = {"KV_heads": ("4", "2"), "causal": ("No",), "batch": (1,), "heads": ("4",)}
    assert ids("attention", params=params) == [
        "attention(heads=4,q_len=512,head_dim=64)/fp32",
        "attention(heads=4,q_len=512,head_dim=64,kv_heads=2)/fp32",
    ]


def test_spellings_of_one_value_make_one_case():
    found = ids("gemm", params={"m": ("1e3", " 1000.0", 1000)}, precisions=("Half", "float16"))
    assert found == ["gemm(m=1000,n=1024,k=1024)/fp16"]


def test_an_override_reaches_only_workloads_with_that_parameter():
    assert ids(params={"size": ("64",)}) == [
        *QUICK[:2],
        "conv2d(in_channels=64,out_channels=64,size=64,kernel=3)/fp32",
        "yolo(size=64)/fp32",
        *COPIES,
    ]


def test_the_filter_sees_the_whole_id():
    assert ids(precisions=("fp32", "bf16"), keyword="640)/BF16") == ["yolo(size=640)/bf16"]


@pytest.mark.parametrize("value", ["0", "-1", "1.5", "", "x", "nan", "snan", "1e999999999", True])
def test_bad_sizes_are_refused(value):
    assert "Parameter m cannot be" in refusal("gemm", params={"m": (value,)})


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({"what": "gem"}, "Did you mean 'gemm'"),
        ({"what": ""}, "Unknown suite or workload"),
        ({"what": "shapes.CSV"}, "shapes.CSV: Cannot read it"),
        ({"what": "model.onnx"}, "model.onnx: No such file"),
        ({"what": "absent.toml"}, "absent.toml: Cannot read"),
        ({"what": "absent.py"}, "Cannot read"),
        ({"params": {"head": ("1",)}}, "Did you mean 'heads'"),
        ({"params": {"m": ()}}, "has no value"),
        ({"params": {"causal": ("maybe",)}}, "true or false"),
        ({"params": {"kv_heads": ("3",)}}, "must be a multiple of kv_heads"),
        ({"precisions": ("fp13",)}, "Unknown precision"),
        ({"caches": ("warm", "hot")}, "Choose from: warm, cold."),
        ({"keyword": "resnet"}, "No case id of quick contains 'resnet'"),
        (
            {"what": "gemm", "params": dict.fromkeys("mnk", tuple(range(1, 1001)))},
            "1,000,000,000 cases",
        ),
    ],
)
def test_bad_selections_name_their_cause(selection, expected):
    assert expected in refusal(**selection)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "no [[case]]"),
        ('[case]\nworkload = "gemm"', "double brackets"),
        ("case = [1]", "not a table"),
        ("[[case]]\nworkload = gemm", "line 2"),
        ("rounds = 0\n" + GEMM, "`rounds` cannot be 0"),
        ("rounds = true\n" + GEMM, "`rounds` cannot be"),
        ("round = 3\n" + GEMM, "Did you mean 'rounds'"),
        ("description = 3\n" + GEMM, "not text"),
        (GEMM + "rounds = 3", "above the first [[case]]"),
        (GEMM + "m = 3", "Parameters go in `params"),
        (GEMM + "Workload = 'yolo'", "spelled in two ways"),
        (GEMM + "cache = true", "Unknown cache"),
        (GEMM + "options = 'fast'", "`options` is not a table"),
        (GEMM + "options = { mode = 'eager' }", "BACKEND.KEY"),
        (GEMM + "options = { torch.mode = [] }", "`torch.mode` is neither"),
        (GEMM + "options = { torch.cache = 'cold' }", "reserved"),
        (GEMM + "where = 'cpu'", "not a table"),
        (GEMM + "where = { memory = 3 }", "Choose from: device, min_memory_gib, lacks."),
        (GEMM + "where = { device = 'cuda' }", "Choose from: accelerator, cpu."),
        (GEMM + "where = { min_memory_gib = nan }", "positive number"),
        (GEMM + "where = { min_memory_gib = true }", "positive number"),
        (GEMM + "where = { lacks = ['fp32'] }", "one precision"),
        ("where = {}\n" + GEMM, "goes in a [[case]]"),
        (GEMM + "precision = []", "`precision` is neither"),
        (GEMM + "params = { m = [[1]] }", "`m` is neither"),
        (GEMM + "params = { m = 2026-01-01 }", "`m` is neither"),
        (GEMM + "params = { size = 3 }", "Unknown gemm parameter 'size'"),
        (GEMM + GEMM + "params = { m = 0 }", "[[case]] 2: Parameter m cannot be 0"),
        (GEMM + "[[case]]", "[[case]] 2: The entry needs"),
        (GEMM + "[[case]]\nworkload = 'yol'", "[[case]] 2: Unknown workload"),
    ],
)
def test_bad_suites_name_the_file_and_the_cause(tmp_path, text, expected):
    file = tmp_path / "bad.toml"
    file.write_text(text)
    message = refusal(file)
    assert message.startswith(str(file))
    assert expected in message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_suite_saved_on_windows(tmp_path, encoding):
    file = tmp_path / "Mine.TOML"
    text = 'Precision = "Half"\r\n[[Case]]\r\nWorkload = "GEMM"\r\nParams = { M = 8.0 }\r\n'
    file.write_bytes(text.encode(encoding))
    assert ids(file) == ["gemm(m=8,n=1024,k=1024)/fp16"]


@pytest.mark.parametrize("rounds", ["7", "7.0", '"7"'])
def test_rounds_read_like_any_integer(tmp_path, rounds):
    file = tmp_path / "suite.toml"
    file.write_text(f"rounds = {rounds}\n{GEMM}")
    assert expand(Selection(what=str(file))).rounds == 7


def test_precision_comes_from_the_command_then_the_entry_then_the_suite(tmp_path):
    file = tmp_path / "suite.toml"
    file.write_text(f'precision = "bf16"\n{GEMM}{GEMM}precision = "fp16"')
    assert [case[-4:] for case in ids(file)] == ["bf16", "fp16"]
    assert ids(file, precisions=("fp32",)) == QUICK[:1]


def test_the_documented_examples_load(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", DOCS, re.DOTALL)
    (tmp_path / "layers.py").write_text(code)
    found = []
    for text in re.findall(r"```toml\n(.*?)```", DOCS, re.DOTALL):
        (tmp_path / "example.toml").write_text(text)
        found.append(ids(tmp_path / "example.toml"))
    sweep, own, tuned, ruled, sized = found
    assert (len(tuned), len(ruled), len(sized)) == (2, 1, 3)
    assert len(sweep) == 8
    assert own == ["projection(tokens=1,width=512)/fp32", "projection(tokens=128,width=512)/fp32"]
