import csv
import io

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from flopwatt.analysis.undecided import undecided
from flopwatt.features.export.csv import to_csv
from flopwatt.features.report.payoff import payoff
from flopwatt.features.report.runs import ReportRuns
from flopwatt.output.markdown import to_markdown
from flopwatt.output.run import whole_data, whole_document
from flopwatt.output.text import to_text
from flopwatt.schema.result import Work
from support.payoffs import linear, sweep
from support.records import run_of

DENSE = sweep("bf16", dict.fromkeys((1, 16, 64, 512), 4))
INT4 = sweep("int4", {1: 1, 16: 2, 64: 4, 512: 8})
SPARSE = {"params": {"sparsity": "2:4"}, "device": "cuda:0"}


def shown(*results):
    return " ".join(to_text(whole_document(run_of(*results), [], False)).split())


def answer(*results):
    return shown(*results).partition("What pays: ")[2]


def pays(*results):
    return to_builtins(whole_data(run_of(*results))["summary"])["pays"]


def test_the_output_ends_with_the_sizes_at_which_a_form_pays():
    assert answer(*DENSE, *INT4) == (
        "linear(n=4096,k=4096) on cpu "
        "baseline The fastest dense floats at each size: bf16 on torch:cpu. "
        "int4, group 32, float activations Pays up to m=16 (4.00× to 2.00×, ±3%) on torch:cpu; "
        "level at 64 (1.00×, ±3%); slower at 512 (0.500×, ±3%). "
        "Cosine 0.9953 to the original weights' outputs."
    )
    run = run_of(*DENSE, *INT4)
    assert "Pays up to m=16" in to_markdown(whole_document(run, [], False))
    facts, steps = payoff(ReportRuns({"run": [run]})).tables
    assert facts.rows[1].cells[1].startswith("Pays up to m=16")
    assert [row.cells[4] for row in steps.rows] == ["4.00×", "2.00×", "1.00×", "0.500×"]


def test_the_json_has_each_speed_up_inside_its_interval():
    ((form,),) = (each["forms"] for each in pays(*DENSE, *INT4))
    assert (form["pays_up_to"], form["group"], form["activations"]) == (16, 32, "float")
    assert [step["speedup"] for step in form["steps"]] == pytest.approx([4, 2, 1, 0.5])
    assert all(step["low"] < step["speedup"] < step["high"] for step in form["steps"])


@pytest.mark.parametrize(
    ("ms_by_m", "up_to", "words"),
    [
        ({1: 1, 16: 4, 64: 2}, 1, ["Pays at m=1 (", "; level at 16 (", "; pays at 64 ("]),
        ({1: 8, 16: 8, 64: 2, 512: 2}, None, ["Slower up to m=16 (", "; pays from 64 to 512 ("]),
        ({16: 1, 64: 1}, 64, ["Pays from m=16 to 64 (", "Nothing larger was measured."]),
    ],
)
def test_no_claim_crosses_a_tie_or_leaves_the_measured_sizes(ms_by_m, up_to, words):
    results = [*DENSE, *sweep("int8", ms_by_m)]
    assert pays(*results)[0]["forms"][0]["pays_up_to"] == up_to
    assert [each for each in words if each not in answer(*results)] == []
    assert "the cost of quantising them is left out" in shown(*results)


def test_a_size_that_failed_ends_the_claim():
    failed = replace(INT4[1], status="wrong", ran=None, latency_s=None, rounds=())
    results = [*DENSE, INT4[0], failed, linear("int4", 64, 1)]
    assert pays(*results)[0]["forms"][0]["pays_up_to"] == 1
    assert "; wrong at 16; pays at 64" in answer(*results)


def test_one_round_gives_no_verdict():
    said = answer(linear("fp32", 1, 4, rounds=1), linear("int8", 1, 1, rounds=1))
    assert said.endswith("Not ranked at m=1 (3.96×). One round cannot tell.")


def test_the_baseline_is_the_fastest_float_of_any_backend_on_that_device_and_cache():
    others = [
        linear("fp32", 1, 2, "openvino"),
        linear("fp16", 1, 0.1, device="cuda:0"),
        linear("fp32", 1, 0.1, options={"cache": "cold"}),
        linear("fp32", 1, 0.1, params={"k": 64}),
    ]
    said = answer(*DENSE, *others, INT4[0])
    assert "fp32 on openvino:cpu." in said
    assert "Pays at m=1 (2.00×" in said


def test_emulation_alone_gives_labelled_ratios_and_no_claim_that_a_form_pays():
    slow, quick = (linear("bf16", 1, ms, "jax", ran={"emulated": True}) for ms in (40, 2))
    said = answer(slow, INT4[0])
    assert "bf16 on jax:cpu [emulated]. Emulation is no fair baseline" in said
    assert "add fp32 to `--precision`." in said
    assert "Faster than emulated floats at m=1 (40.0×" in said
    (form,) = pays(slow, INT4[0])[0]["forms"]
    assert (form["pays_up_to"], form["steps"][0]["against_emulation"]) == (None, True)
    assert "; pays at 16 (" in answer(slow, DENSE[1], *INT4[:2])
    assert "Pays at m=1 (4.00×" in answer(slow, DENSE[0], INT4[0])
    assert "Pays at m=1 (2.00×" in answer(quick, DENSE[0], INT4[0])
    assert "No dense float ran. To learn what pays, add fp32" in answer(*INT4)


def test_an_emulated_form_is_labelled_and_never_stands_for_a_real_kernel():
    emulated = linear("int4", 1, 0.5, "openvino", ran={"emulated": True})
    assert ") on openvino:cpu [emulated]." in answer(*DENSE, emulated)
    assert "Pays at m=1 (4.00×" in answer(*DENSE, emulated, INT4[0])


def test_each_group_and_kind_of_activations_is_a_form():
    results = [
        linear("int4", 1, 2, "onnxruntime", ran={"activations": "fp32"}),
        linear("int4", 1, 0.5, "openvino", ran={"activations": "int8"}),
        linear("int4", 1, 0.8, params={"group": 128}),
    ]
    (found,) = pays(*DENSE, INT4[0], *results)
    gains = {(f["group"], f["activations"]): f["steps"][0]["speedup"] for f in found["forms"]}
    assert gains == pytest.approx({(32, "float"): 4, (32, "int8"): 8, (128, "float"): 5})


def test_the_answer_names_int8_activations_until_they_are_tried():
    ort, ov = (linear("int4", 1, 8, backend) for backend in ("onnxruntime", "openvino"))
    assert answer(*DENSE, ort).endswith("activations: `--option onnxruntime.activations=int8`.")
    refused = replace(ov, status="unsupported", options={"activations": "int8"}, rounds=())
    assert pays(*DENSE, ort, ov, refused)[0]["untried"] == ("onnxruntime.activations=int8",)
    on_card = linear("int4", 1, 8, "onnxruntime", device="cuda:0")
    assert not any(each["untried"] for each in pays(*DENSE, *INT4, on_card))


def test_a_failure_counts_for_the_activations_that_it_asked_for():
    def wrong(m, **options):
        return replace(linear("int4", m, 1, "openvino", options=options), status="wrong", rounds=())

    assert "int8 activations Wrong at m=1." in answer(*DENSE, INT4[0], wrong(1, activations="int8"))
    rounded = linear("int4", 1, 1, "onnxruntime", ran={"activations": "int8"})
    forms = pays(*DENSE, INT4[0], rounded, wrong(16))[0]["forms"]
    assert [[step["size"] for step in form["steps"]] for form in forms] == [[1, 16], [1]]


@pytest.mark.parametrize(("axis", "rest"), [("tokens", "batch=2"), ("batch", "tokens=2")])
def test_a_block_is_swept_by_its_tokens_or_its_batch(axis, rest):
    def block(result):
        params = {"tokens": 2, "batch": 2, axis: result.params["m"]}
        return replace(result, workload="transformer", params=params)

    said = answer(*map(block, [*DENSE, *INT4]))
    assert said.startswith(f"transformer({rest}) on cpu")
    assert f"Pays up to {axis}=16" in said


def test_sparse_weights_are_held_against_their_own_precision_even_when_slower():
    dense, sparse = linear("bf16", 8192, 1.5, device="cuda:0"), linear("bf16", 8192, 1.71, **SPARSE)
    said = answer(dense, sparse)
    assert "2:4 bf16 against dense bf16 Slower at m=8192 (0.877×" in said
    assert "against dense floats" not in said
    assert said.endswith("The FLOPs of 2:4 are counted dense, with the zeros that it skips.")
    faster = linear("fp16", 8192, 1, device="cuda:0")
    assert "against dense floats Slower at m=8192 (0.585×" in answer(dense, sparse, faster)
    assert "add `-p sparsity=none,2:4`" in answer(sparse)


def test_other_runs_get_no_such_answer():
    # A user's own workload may have the name `linear`, and no constant weight.
    other = [replace(r, work=Work()) for r in (DENSE[0], linear("int8", 1, 1))]
    model = [replace(r, original=DENSE[0].case) for r in (DENSE[0], INT4[0])]
    refused = replace(INT4[0], status="unsupported", latency_s=None, rounds=())
    assert not any(pays(*each) for each in (DENSE, other, model, [*DENSE, refused]))


def test_a_budget_goes_to_a_form_that_is_level_with_its_baseline():
    assert undecided(run_of(*DENSE, *INT4)) == [DENSE[2], INT4[2]]


@pytest.mark.parametrize("form", [{"options": {"activations": "int8"}}, {"params": {"group": 128}}])
def test_a_row_in_int4_is_held_against_fp32_whatever_its_form(form):
    assert "4.00× faster than fp32" in shown(linear("fp32", 1, 4), linear("int4", 1, 1, **form))


def test_the_table_and_the_csv_say_how_the_weights_are_held():
    other = linear("int4", 1, 2, "openvino", ran={"activations": "int8", "emulated": True})
    table = shown(INT4[0], other).partition("Summary")[0]
    assert "/int4 4.5 bits, group 32" in table
    assert "0.9953 bf16 activations" in table
    assert "0.9953 emulated, int8 activations" in table
    (row,) = csv.DictReader(io.StringIO(to_csv([run_of(INT4[0])]).decode()))
    names = ("activations", "bits_per_weight", "group_size", "fidelity_cosine")
    assert [row[name] for name in names] == ["bf16", "4.5", "32", "0.9953"]


def test_a_workloads_own_group_is_part_of_its_shape():
    own = {"params": {"group": 8}}
    narrow = linear("int4", 1, 1, ran={"group_size": 32}, **own)
    text = answer(linear("bf16", 1, 4, **own), narrow)
    assert text.startswith("linear(n=4096,k=4096,group=8) on cpu")
    assert "int4, group 32, float activations Pays at m=1 (4.00×" in text
