import json
import re
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from flopwatt.analysis.roofline import DeviceLimits, device_roofs, roofs_of
from flopwatt.hardware.nvidia import survey
from flopwatt.output.markdown import to_markdown
from flopwatt.output.summary import summary_document, with_summary
from flopwatt.output.text import to_text
from flopwatt.schema.accelerator import UnusedCard
from flopwatt.schema.cautions import Caution
from flopwatt.schema.files import decode_run, read_run
from flopwatt.schema.power import Energy
from flopwatt.schema.result import Ran, Round
from flopwatt.schema.roofline import Roof
from flopwatt.schema.run import Machine, Settings
from flopwatt.store.publishing import prepare
from support.hardware import h100, nvml_of
from support.records import bare, run_of, timed
from support.roofs import COPY, CPU, LARGE, did, placed

RELEASED = sorted(Path(__file__).parents[1].glob("schema/released/*.json"))


def measured(backend, seconds, scatter=(0.99, 1, 1.01), joules=None, scope="package", **fields):
    def energy(factor):
        return joules and Energy(joules_per_call=joules * factor, source=scope, scope=scope)

    rounds = tuple(Round(count=9, median_s=seconds * f, energy=energy(f)) for f in scatter)
    spread = 0.02 if len(scatter) > 1 else None
    return timed(backend, seconds, spread, rounds=rounds, energy=energy(1), **fields)


def said(*results, **fields):
    return " ".join(to_text(summary_document(run_of(*results, **fields))).split())


def test_the_fastest_and_the_most_efficient_may_differ():
    text = said(measured("torch", 1, joules=6), measured("jax", 1.5, joules=3))
    assert "torch:cpu is fastest; jax:cpu is 1.50× slower (±" in text
    assert "jax:cpu is most efficient (package power); torch:cpu takes 2.00× the energy" in text
    assert "--budget" not in text


def test_a_tie_names_who_is_tied_and_what_would_settle_it():
    wide = (0.9, 1, 1.1)
    results = measured("torch", 1, wide), measured("jax", 1.02), measured("numpy", 9, wide)
    text = said(*results, bare("openvino", "wrong"), settings=Settings(budget_s=100))
    assert "Tied for fastest: torch:cpu, jax:cpu (±" in text
    assert "%). Slower: numpy:cpu 9.00×." in text
    assert "To settle 1 undecided case, run again with `--budget 400`." in text
    assert "1 result failed" in text
    assert text.count("efficient") == 1


def test_one_round_or_one_target_names_no_winner():
    assert "torch:cpu may be fastest" in said(measured("torch", 1, [1]), measured("jax", 2, [1]))
    assert "fastest" not in said(measured("torch", 1))


def test_the_rival_that_leaves_a_case_open_is_named():
    text = said(measured("torch", 1), measured("jax", 2), measured("numpy", 3, [1]), complete=False)
    assert "one round cannot tell; numpy:cpu is 3.0" in text
    assert "--budget" not in text


def test_a_tie_gives_its_narrowest_and_its_widest_interval():
    rivals = measured("jax", 1.001), measured("numpy", 1.1, (0.9, 1, 1.1))
    assert re.search(r"numpy:cpu \(±\d+% to ±\d+%\)\.", said(measured("torch", 1), *rivals))


def test_a_run_whose_results_all_failed_says_so():
    assert "Nothing to rank: no result is ok." in said(bare("torch", "wrong"))


def test_sensors_of_different_scopes_are_not_ranked():
    card = measured("jax", 2, joules=1, scope="device", device="cuda:0")
    assert "Most efficient: unknown, since no two" in said(measured("torch", 1, joules=6), card)


def test_a_doubtful_winner_says_so():
    best = measured("torch", 1, ran=Ran(emulated=True, unchecked=True), warnings=(Caution.THERMAL,))
    assert "torch:cpu [emulated, unchecked, thermal] is fastest" in said(best, measured("jax", 2))


def test_each_case_of_a_large_suite_has_its_answer_under_its_name():
    cases = ["launch()", *(f"{'long' * 9}{n}" for n in range(34))]
    results = (measured(b, s, case=case) for case in cases for b, s in (("torch", 1), ("jax", 2)))
    assert to_text(summary_document(run_of(*results))).count("\n    torch:cpu is fastest") == 35


def test_many_cases_are_counted():
    results = [
        each
        for n in range(2000)
        for each in (
            measured("torch", 1, case=f"c{n}", ran=Ran(emulated=n == 0)),
            measured("jax", (2, 3, 0.5, 1)[n % 4], case=f"c{n}"),
        )
    ]
    text = said(*results)
    assert (
        "torch:cpu in 1,000 (by 2.00× to 3.00×; 1 emulated), jax:cpu in 500 (by 2.00×); 500 tied."
        in text
    )
    assert len(text) < 800


def test_a_cases_name_stays_text_in_markdown():
    run = run_of(*(measured(b, s, case="<img src=x>") for b, s in (("torch", 1), ("jax", 2))))
    assert " <img" not in to_markdown(summary_document(run)).replace("**", " ")


def roofs(*results, site=CPU, machine=None):
    known = {result.identity: site for result in results}
    return device_roofs(results, known, machine or run_of().machine)


def test_roofs_are_measured_and_set_against_the_rated_peak():
    rated = CPU._replace(rated_compute={"fp32": Roof(per_s=4e11, basis="rated", source="X")})
    text = said(COPY, LARGE, roofs=roofs(COPY, LARGE, site=rated))
    assert "fp32 100 GFLOP/s (25% of the rated 400 GFLOP/s), memory 20.0 GB/s." in text


def test_a_disturbed_roof_says_so():
    loaded = replace(COPY, warnings=(Caution.OTHER_LOAD,))
    assert "memory 20.0 GB/s [other-load]" in said(loaded, roofs=roofs(loaded))


def test_cached_data_and_emulated_precisions_set_no_roof():
    cached = did("copy small", 0, 10**7, 1e-4)
    emulated = replace(LARGE, case="gemm half", precision="fp16", ran=Ran(precision="fp32"))
    assert roofs(cached, emulated) == ()
    assert "memory needs a `copy` larger" in said(LARGE, roofs=roofs(cached, LARGE))


@pytest.mark.parametrize(("uuid", "rated"), [("GPU-aaaa", 3352.32e9), ("MIG-bbbb", None)])
def test_the_driver_gives_a_whole_cards_bandwidth(uuid, rated):
    machine = Machine(host="n", hardware="h", accelerators=tuple(survey(nvml_of(h100()))))
    copy = replace(COPY, device="cuda:0", device_uuid=uuid, device_pci="0000:3b:00.0")
    (roof,) = roofs(copy, site=DeviceLimits("card", cache_bytes=5 * 10**7), machine=machine)
    assert (roof.rated and roof.rated.per_s) == rated


def test_a_file_without_roofs_gives_those_of_its_own_workloads():
    ours = [replace(each, ran=Ran(precision="fp32")) for each in (COPY, LARGE)]
    users = did("copy mine", 0, 10**9, 1e-3)
    machine = Machine(host="n", hardware="h", cache_bytes=CPU.cache_bytes)
    found = roofs_of(run_of(*placed(*ours), users, machine=machine))
    assert [(roof.kind, roof.per_s) for roof in found] == [("compute", 1e11), ("memory", 2e10)]


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.stem)
def test_a_released_file_gains_a_summary_and_stays_a_run(file):
    run = read_run(file)
    shown = msgspec.json.encode(with_summary(run))
    assert decode_run(shown, "shown") == run
    assert bool(json.loads(shown)["summary"]["fastest"]) == run.is_bench
    assert "Machine: " in to_text(summary_document(run))


def test_no_host_name_leaks_through_the_summary():
    card = UnusedCard(name="H100", reason="torch: no driver on node7", remedy="Restart node7.")
    shown = msgspec.json.encode(with_summary(run_of(timed(), unused_cards=(card,))))
    assert b"node7" not in prepare("shown", shown, b"k" * 16).data
