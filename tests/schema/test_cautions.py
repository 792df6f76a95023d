"""Run files keep their warnings when the sentences change."""

from pathlib import Path

from msgspec.structs import replace

from flopwatt.analysis.summary import summarize
from flopwatt.features.advise.choice import advise
from flopwatt.features.advise.records import Need
from flopwatt.schema.cautions import Caution, disturbances, name_of, reworded
from flopwatt.schema.result import Round
from support.advice import bench, run_on
from support.records import bare

# Word for word as the first release wrote them.
SENTENCES = Path(__file__).with_name("released-warnings.txt").read_text().splitlines()
RELEASED = {name_of(sentence): sentence for sentence in SENTENCES}


def test_every_released_warning_is_recognised_by_its_name():
    now = reworded(SENTENCES)
    assert all(isinstance(each, Caution) for each in now)
    assert [name_of(each) for each in now] == list(RELEASED)
    assert reworded([*SENTENCES, *now]) == now
    assert len({name_of(each) for each in Caution}) == len(Caution)


def test_unknown_warnings_are_kept_as_they_are():
    others = ("partial: in 1 of 3 files", "partial: in 2 of 3 files", "noisy-fan: loud", "")
    assert reworded(others) == others


def test_a_released_warning_goes_when_the_rounds_no_longer_support_it():
    stored = tuple(RELEASED[name] for name in ("noisy", "launch-bound", "thermal"))
    result = replace(bare(), rounds=(Round(count=1, median_s=1.0),), warnings=stored)
    assert summarize(result).warnings == (Caution.THERMAL,)


def test_advice_repeats_a_released_warning():
    result = replace(bench(0.001), warnings=(RELEASED["thermal"], RELEASED["power-capped"]))
    advice = advise([run_on(result)], Need(workload="yolo", rate_per_s=30, p99_s=0.033), None)
    marked = [each for each in advice.options[0].cautions if "is marked" in each]
    assert marked == [f"A result is marked {Caution.THERMAL}."]


def test_a_slow_build_keeps_its_backends_words_and_stands_beside_the_figure():
    own = "slow-build: it lacks AVX2; build it again"
    assert (reworded([own]), disturbances([own])) == ((own,), ("slow-build",))
    assert reworded(["slow-build"])[0].startswith("slow-build: the runtime was built without")
