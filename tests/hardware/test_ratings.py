from types import SimpleNamespace

import pytest

from flopwatt.backends.base import Device
from flopwatt.core.runner.planning import make_plan
from flopwatt.core.runner.request import Request
from flopwatt.core.runner.sites import site_of
from flopwatt.hardware.ratings import VARIABLE, built_in, load_ratings
from flopwatt.schema.accelerator import Accelerator
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Machine, Selection

RATINGS = load_ratings({})
ENTRY = '[[device]]\nname = "X"\n'


def own(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    return load_ratings({VARIABLE: str(tmp_path / "mine.toml")})


def test_every_entry_has_a_source():
    assert all(rating.sources for rating in built_in())


@pytest.mark.parametrize(
    ("reported", "entry"),
    [
        ("NVIDIA L4", "NVIDIA L4"),
        ("NVIDIA L40S", "NVIDIA L40S"),
        ("NVIDIA H100 80GB HBM3", "NVIDIA H100 SXM"),
        ("NVIDIA H100 PCIe", "NVIDIA H100 PCIe"),
        ("Intel(R) Arc(TM) B580 Graphics (dGPU)", "Intel Arc B580"),
        ("TPU v5 lite", "TPU v5e"),
        ("NVIDIA H200 NVL", None),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", None),
        ("AMD Instinct MI250X/MI250", None),
        ("Orin", None),
        (None, None),
    ],
)
def test_names_match_whole(reported, entry):
    assert getattr(RATINGS.find(reported), "name", None) == entry


def test_a_part_is_not_the_whole():
    assert RATINGS.find("AMD Instinct MI300X", memory_bytes=191 * 2**30)
    assert not RATINGS.find("AMD Instinct MI300X", memory_bytes=24 * 2**30)
    assert not RATINGS.find("Apple M2", cpu=True)


@pytest.mark.parametrize("mig", [False, True])
def test_a_slice_under_its_cards_name_is_not_rated(mig):
    name, pci = "NVIDIA H200", "0000:3b:00.0"
    card = Accelerator(vendor="nvidia", name=name, model="h200", pci=pci, mig=mig)
    target = SimpleNamespace(device=Device(slot="cuda:0", name=name, pci=pci))
    item = SimpleNamespace(target=target, case=SimpleNamespace(exact_work=True))
    site = site_of(item, Machine(host="h", hardware="h", accelerators=(card,)), RATINGS)
    roofs = [roof.per_s for roof in (site.rated_memory, site.rated_compute.get("bf16")) if roof]
    assert roofs == pytest.approx([] if mig else [4.8e12, 989.4e12])


def test_a_users_file_extends_overrides_and_chooses(tmp_path):
    ratings = own(
        tmp_path,
        '[same_as]\nOrin = "Jetson Orin Nano Super 8 GB"\n'
        f"{ENTRY}tflops = {{ half = 2 }}\n"
        '[[device]]\nname = "NVIDIA T4"\ngb_per_s = 300\n'
        '[[device]]\nname = "capped"\nreported_as = ["NVIDIA L4"]\ngb_per_s = 1\n',
    )
    assert ratings.find("x").tflops == {"fp16": 2}
    names = ("Orin", "Tesla T4", "NVIDIA L4", "NVIDIA L40")
    assert [ratings.find(name).gb_per_s for name in names] == [102, 300, 1, 864]


def test_the_default_place(tmp_path):
    assert load_ratings({"HOME": str(tmp_path)}) == RATINGS
    folder = tmp_path / ".config/flopwatt"
    folder.mkdir(parents=True)
    (folder / "catalogue.toml").write_text(ENTRY + "gb_per_s = 5")
    assert load_ratings({"HOME": str(tmp_path)}).find("X")
    assert load_ratings({"XDG_CONFIG_HOME": str(folder.parent)}).find("X")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[device]\n", "line 1"),
        (ENTRY, "no peak and no bandwidth"),
        (ENTRY + "bandwidth = 5", "unknown field `bandwidth`"),
        (ENTRY + "gb_per_s = nan", "gb_per_s = nan"),
        (ENTRY + "tflops = { fp16 = 989e12 }", "tflops.fp16 = 9.89e"),
        (ENTRY + "tflops = { fp61 = 1 }", "Unknown precision 'fp61'"),
        (ENTRY + 'gb_per_s = 1\nreported_as = [""]', "empty name"),
        ((ENTRY + "gb_per_s = 1\n") * 2, "two entries"),
        ('[same_as]\nOrin = "Jetson"', "Unknown entry 'Jetson'"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, cause):
    with pytest.raises(UserError, match=rf"mine\.toml.*{cause}"):
        own(tmp_path, text)


def test_a_missing_file_stops_the_plan(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(tmp_path / "absent.toml"))
    with pytest.raises(UserError, match="Cannot read the catalogue"):
        make_plan(Request(selection=Selection()))
