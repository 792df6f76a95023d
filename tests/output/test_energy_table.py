import csv
import io

from flopwatt.features.export.csv import to_csv
from flopwatt.output.markdown import to_markdown
from flopwatt.output.results import run_document
from flopwatt.output.text import to_text
from flopwatt.schema.power import Energy
from support.records import run_of, timed

CARD = Energy(
    joules_per_call=1.168,
    watts=692.7,
    idle_watts=124,
    flops_per_joule=9.41e11,
    items_per_joule=0.856,
    source="nvml:0000:3b:00.0",
    sensor="nvml",
    scope="device",
)
HOST = Energy(joules_per_call=0.2, watts=118.0, source="rapl", sensor="rapl", scope="package")
BOTH = timed(device="cuda:0", energy=CARD, other_energy=(HOST,))


def lines_of(*results):
    text = to_text(run_document(run_of(*results)))
    assert max(map(len, text.splitlines())) <= 80
    return [" ".join(line.split()) for line in text.splitlines()]


def test_host_and_accelerator_stand_side_by_side():
    lines = lines_of(BOTH)
    at = lines.index("torch:cuda:0 693 W 124 W 1.17 J 941 GFLOP/J nvml (device)")
    assert lines[at + 1] == "torch:cuda:0 118 W 0.200 J rapl (package)"
    assert "One target's sensors may overlap, so do not add their figures." in lines
    assert not any("No energy" in line or "missing" in line for line in lines)
    assert "| 693 W | 124 W | 1.17 J |" in to_markdown(run_document(run_of(BOTH)))


def test_work_without_arithmetic_is_counted_in_items():
    copy = Energy(joules_per_call=0.334, watts=649.4, items_per_joule=2.99)
    assert "torch:cpu 649 W 334 mJ 2.99 items/J" in lines_of(timed(energy=copy))


def test_a_figure_that_only_some_lack_is_explained():
    frozen = timed("jax", device="cuda:0", energy=Energy(reason="frozen"), other_energy=(HOST,))
    lines = lines_of(BOTH, frozen, timed("numpy"))
    assert "Energy missing for jax:cuda:0: frozen." in lines
    assert "Energy missing for numpy:cpu: no power sensor." in lines


def test_no_readings_give_one_line_and_no_table():
    lines = lines_of(timed(), timed("jax"), timed("x", status="wrong", energy=CARD))
    about = [line for line in lines if "energy" in line.lower() or "power" in line]
    assert about == ["No energy reading: no power sensor. See `flopwatt devices`."]


def test_csv_has_each_source():
    (row,) = csv.DictReader(io.StringIO(to_csv([run_of(BOTH)]).decode()))
    assert (row["watts"], row["idle_watts"], row["energy_scope"]) == ("692.7", "124", "device")
    assert float(row["flops_per_joule"]) == 9.41e11
    assert (row["energy.rapl.watts"], row["energy.rapl.scope"]) == ("118.0", "package")
