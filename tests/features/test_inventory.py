import msgspec
import pytest

from flopwatt.backends.base import Device
from flopwatt.core.plan.records import BackendReport, Catalogue, Listing
from flopwatt.features.inventory.view import catalogue_document, devices_data, devices_document
from flopwatt.output.markdown import to_markdown
from flopwatt.output.text import to_text
from flopwatt.schema.run import Machine

MACHINE = Machine(host="node7", hardware="epyc", usable_cores=2, memory_bytes=8 * 2**30)
REPORTS = [
    BackendReport(name="torch", devices=(Device(slot="cpu"),), versions={"torch": "2.13"}),
    BackendReport(name="jax", problem="not installed", remedy="pip install jax"),
]


@pytest.mark.parametrize("render", [to_text, to_markdown])
def test_devices_name_versions_and_remedies(render):
    text = render(devices_document(MACHINE, REPORTS))
    for part in ["2 usable", "8.00 GiB", "torch:cpu", "torch 2.13", "not installed", "pip install"]:
        assert part in text
    assert "None" not in text


def test_devices_as_data():
    data = msgspec.to_builtins(devices_data(MACHINE, REPORTS))
    assert [target["target"] for target in data["targets"]] == ["torch:cpu"]
    assert data["absent"] == [
        {"backend": "jax", "reason": "not installed", "remedy": "pip install jax"}
    ]


def test_the_catalogue_shows_defaults_and_broken_plugins():
    gemm = Listing(name="gemm", summary="A product.", parameters={"m": "512", "n": "m"})
    broken = Listing(name="mine", summary="", problem="no module x")
    text = to_text(catalogue_document(Catalogue(workloads=(gemm, broken), suites=())))
    assert "  gemm  A product.\n        m=512, n=m\n  mine  failed to load: no module x\n" in text
