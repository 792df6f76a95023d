import msgspec
import pytest
from msgspec.structs import replace

from flopwatt.backends.base import CPU, Device, Option
from flopwatt.core.plan.records import BackendReport
from flopwatt.core.runner.cards import card_statuses, unused_note, with_build_flags
from flopwatt.features.inventory.view import devices_data, devices_document
from flopwatt.hardware.nvidia import survey
from flopwatt.hardware.obstacles import Host
from flopwatt.hardware.pci import pci_cards
from flopwatt.output.text import to_text
from flopwatt.schema.run import Machine
from support.hardware import H100, h100, nvml_of, plug, write

CUDA = Device(slot="cuda:0", uuid="GPU-aaaa", options={"mode": Option(choices=("eager", "graph"))})
JAX = BackendReport(name="jax", devices=(CPU,), versions={"jax": "0.10.2"})


@pytest.fixture(autouse=True)
def no_plugins(monkeypatch):
    monkeypatch.delenv("FLOPWATT_SYSFS", raising=False)
    monkeypatch.setattr("flopwatt.core.runner.cards.distributions", list)


@pytest.fixture
def card():
    return survey(nvml_of(h100()))[0]


def torch(*devices, build="cu130", **fields):
    versions = {"torch": f"2.13.0+{build}"}
    return BackendReport(name="torch", devices=(CPU, *devices), versions=versions, **fields)


def machine(*cards):
    return Machine(host="node7", hardware="epyc", accelerators=cards)


def advice(card, *reports, **host):
    (found,) = card_statuses(machine(card), reports, Host(**{"variables": {}, **host}))
    assert not found.targets
    return f"{found.reason}. {found.remedy}"


def test_cpu_builds_on_a_gpu_machine(card):
    text = advice(card, torch(build="cpu"), JAX)
    assert "torch 2.13.0+cpu is a CPU build; jax 0.10.2 is a CPU build" in text
    assert "a CUDA build of torch" in text and "jax[cuda13]" in text


@pytest.mark.parametrize(("vendor", "flag"), [("NVIDIA", "CUDA"), ("AMD", "HIP"), ("Apple", None)])
def test_absent_llama_cpp_is_to_be_built_for_the_machines_gpu(card, vendor, flag):
    plain = "pip install gguf llama-cpp-python"
    absent = BackendReport(name="llamacpp", problem="llama_cpp is not installed", remedy=plain)
    assert with_build_flags(machine(), [absent, JAX]) == [absent, JAX]
    (report,) = with_build_flags(machine(replace(card, vendor=vendor)), [absent])
    assert f"CMAKE_ARGS=-DGGML_{flag}=on {plain}" in report.remedy if flag else report == absent
    assert "llama" not in advice(card, torch(build="cpu"), absent)


def test_a_cpu_build_of_llama_cpp_is_to_be_built_again(card):
    built = BackendReport(name="llamacpp", devices=(CPU,))
    again = "CMAKE_ARGS=-DGGML_CUDA=on pip install --force-reinstall"
    assert again in advice(card, built)
    (status,) = card_statuses(machine(card), [torch(CUDA), built])
    assert status.targets and again in status.remedy


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"driver": None}, "no driver is loaded for it. Install NVIDIA's driver"),
        ({"driver": "nouveau"}, "its driver is nouveau"),
        ({"driver": "vfio-pci"}, "virtual machine"),
        ({"withheld": True}, "--gpus"),
        ({"reason": "NVML failed: GPU is lost"}, "GPU is lost. Check that nvidia-smi"),
        ({"mig": True}, "no instance"),
    ],
)
def test_the_driver_comes_before_the_runtimes(card, state, words):
    assert words in advice(replace(card, **state), torch(build="cpu"))


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("", "'' hides it"),
        ("-1", "'-1' hides it"),
        ("GPU-bbbb", "hides it"),
        ("3", "does not see it; CUDA_VISIBLE_DEVICES='3' may hide it"),
        ("GPU-aa", "does not see it. Install"),
    ],
)
def test_a_hidden_card(card, value, words):
    assert words in advice(card, torch(), variables={"CUDA_VISIBLE_DEVICES": value})


@pytest.mark.parametrize(
    ("ids", "driver", "entry", "node"),
    [
        ("1002:744c", "amdgpu", "drm/renderD128", "dev/kfd"),
        ("8086:56a0", "i915", "drm/renderD129", "dev/dri/renderD129"),
        ("8086:7d1d", "intel_vpu", "accel/accel0", "dev/accel/accel0"),
    ],
)
def test_device_files(tmp_path, ids, driver, entry, node):
    plug(tmp_path, "0000:03:00.0", ids, driver, files={f"{entry}/dev": "226:0"})
    (card,) = pci_cards(tmp_path / "sys", tmp_path)
    assert f"--device /{node}" in advice(card, torch(), root=tmp_path)
    write(tmp_path, {node: ""})
    text = advice(card, torch(), root=tmp_path, may_open=lambda _: False)
    assert f"may not open /{node}. Join its group (sudo usermod -aG" in text


def test_a_device_with_no_address_matches_by_kind(tmp_path):
    plug(tmp_path, "0000:00:02.0", "8086:7d55", "i915")
    plug(tmp_path, "0000:00:0b.0", "8086:7d1d", "intel_vpu", "120000")
    report = BackendReport(name="openvino", devices=(CPU, Device(slot="npu", uuid="its own")))
    found = card_statuses(
        machine(*pci_cards(tmp_path / "sys", tmp_path)), [report], Host(root=tmp_path)
    )
    assert [each.targets for each in found] == [(), ("openvino:npu",)]


def test_the_note_names_only_cards_that_a_chosen_backend_could_use(card):
    twins = [replace(card, uuid=f"GPU-{n}", pci=f"0000:0{n}:00.0") for n in (1, 2)]
    host = Host(variables={"CUDA_VISIBLE_DEVICES": "0"})
    assert unused_note(machine(card, *twins), [torch(CUDA)], host) == (
        f"Not used: 2 × {H100} (CUDA_VISIBLE_DEVICES='0' may hide it). "
        "`flopwatt devices` says what to do."
    )
    assert unused_note(machine(card), [torch(CUDA), JAX], host) is None
    assert unused_note(machine(card), [BackendReport(name="numpy", devices=(CPU,))], host) is None


def test_devices_shows_cards_abilities_and_notes(card):
    reports = [torch(CUDA, notes=("sm_61 is too old",)), JAX]
    parts = machine(card), reports, card_statuses(machine(card), reports)
    text = to_text(devices_document(*parts))
    for words in [
        "80.0 GiB, 5120-bit bus, up to 2619 MHz, ECC on",
        "Gen4 x8 now, Gen5 x16 at most",
        "700 W",
        "precisions: fp32, fp16, bf16",
        "options: mode=eager|graph",
        "sm_61 is too old",
        "jax 0.10.2 is a CPU build",
    ]:
        assert words in text
    data = msgspec.json.decode(msgspec.json.encode(devices_data(*parts)))
    assert data["cards"][0]["targets"] == ["torch:cuda:0"]
    assert data["targets"][1]["options"]["mode"]["choices"] == ["eager", "graph"]
    assert data["notes"] == [{"backend": "torch", "note": "sm_61 is too old"}]


@pytest.mark.parametrize(
    ("slot", "vendors", "kind", "credited"),
    [
        ("directml", ["NVIDIA"], "gpu", [True]),
        ("directml", ["NVIDIA", "Intel"], "gpu", [False, False]),
        ("openvino", ["NVIDIA", "Intel"], "gpu", [False, True]),
        ("coreml", ["Apple"], "gpu", [False]),
        ("tpu:0", ["Google", "Google"], "tpu", [True, True]),
    ],
)
def test_a_target_with_no_address_needs_one_card_that_fits(card, slot, vendors, kind, credited):
    cards = [replace(card, vendor=vendor, kind=kind) for vendor in vendors]
    found = card_statuses(machine(*cards), [torch(Device(slot=slot))], Host(variables={}))
    assert [bool(each.targets) for each in found] == credited
