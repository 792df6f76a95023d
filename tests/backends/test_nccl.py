"""The log's lines are made up in NCCL's formats. NVML and sysfs are stand-ins."""

from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest

from flopwatt.backends import nccl, wires

START = "node7:41:52 [1] NCCL INFO "


def links(*lines, wire=lambda *cards: {("2", "3"): "NVLink", ("2", "4"): "PCIe"}.get(cards)):
    return nccl.links_in("".join(f"{START}{line}\n" for line in lines), wire)


@pytest.mark.parametrize(
    ("line", "link"),
    [
        ("Channel 00/0 : 0[2] -> 1[3] via P2P/CUMEM/read", "NVLink"),
        ("Channel 00/0 : 0[2] -> 1[4] via P2P/direct pointer", "PCIe"),
        ("Channel 00/0 : 0[2] -> 1[5] via P2P/IPC", "P2P"),
        ("Channel 00/0 : 0[2] -> 1[4] via P2P/indirect/2[3]", "P2P"),
        ("Channel 00/0 : 0[2] -> 9[4] via P2P/MNNVL", "NVLink"),
        ("Channel 01 : 0[2] -> 1[3] via SHM/direct/direct", "shared memory"),
        ("Channel 00/0 : 0[2] -> 9[3] [send] via NET/Socket/0", "TCP"),
        ("Channel 00/0 : 0[2] -> 9[3] [send] via NET/IB/3(1)/GDRDMA", "IB with GPUDirect"),
        ("Channel 00/0 : 0[2] -> 9[3] [send] via NET/AWS Libfabric/0", "AWS Libfabric"),
    ],
)
def test_the_link_is_the_one_that_the_library_chose(line, link):
    assert links("Using network IB", line, line, "Connected all rings") == {link}


def test_a_network_that_is_loaded_and_carries_nothing_is_no_link():
    assert links("Using network IB", "Channel 00/02 : 0 1", "Trees [0] 1/-1/-1->0->-1") == set()


def test_a_group_names_all_its_links_or_none():
    assert nccl.link_of([{"NVLink"}, {"NVLink", "IB"}]) == "IB + NVLink"
    assert nccl.link_of([{"NVLink"}, set()]) is None


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="NCCL runs only on Linux")
def test_the_log_is_read_from_the_path_that_the_library_is_given():
    variables = {"NCCL_DEBUG": "WARN", "NCCL_DEBUG_SUBSYS": "COLL"}
    log = nccl.Log(variables)
    Path(variables["NCCL_DEBUG_FILE"]).write_text("0[0] -> 1[1] via SHM/direct/direct\n")
    assert log.links("cuda") == {"shared memory"}
    # COLL would write a line in each timed call.
    assert (variables["NCCL_DEBUG"], variables["NCCL_DEBUG_SUBSYS"]) == ("INFO", "INIT")


def test_a_log_that_the_user_keeps_is_left_alone():
    variables = {"NCCL_DEBUG": "TRACE", "NCCL_DEBUG_FILE": "mine.%p"}
    assert nccl.Log(variables).links("cuda") == set()
    assert variables == {"NCCL_DEBUG": "TRACE", "NCCL_DEBUG_FILE": "mine.%p"}


def test_only_variables_that_change_the_speed_are_shown_and_no_path_is():
    quiet = {"NCCL_DEBUG": "INFO", "NCCL_COMM_ID": "node7:1", "NCCL_PROTO": "", "TOKEN": "x"}
    nccl.keep_on_loopback(local := dict(quiet))
    assert nccl.tuning_warnings(quiet) == nccl.tuning_warnings(local) == ()
    tuned = {"NCCL_P2P_DISABLE": "1", "NCCL_ALGO": "Tree", "NCCL_TOPO_FILE": "/home/ada/t.xml"}
    (warning,) = nccl.tuning_warnings(quiet | tuned)
    assert " sets NCCL_ALGO=Tree NCCL_P2P_DISABLE=1 NCCL_TOPO_FILE, " in warning


@pytest.mark.parametrize(
    ("second", "wire"), [("1", "NVLink"), ("2", "PCIe"), ("3", None), ("4", None), ("3b000", None)]
)
def test_nvml_says_what_joins_two_cards(second, wire):
    def status(first, other, capability):
        assert (first, capability) == (0, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
        if other == 4:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        name = {1: "OK", 2: "NOT_SUPPORTED", 3: "UNKNOWN"}[other]
        return getattr(pynvml, f"NVML_P2P_STATUS_{name}")

    calls = {"nvmlInit": tuple, "nvmlDeviceGetHandleByIndex": int, "nvmlDeviceGetP2PStatus": status}
    assert wires.between_nvidia("0", second, SimpleNamespace(**vars(pynvml) | calls)) == wire


def test_amd_cards_of_one_hive_are_joined_by_xgmi(tmp_path):
    hives = {"0000:0c:00.0": 7, "0001:22:00.0": 7, "0000:38:00.0": 9}
    for address, hive in hives.items():
        (folder := tmp_path / "bus/pci/devices" / address / "xgmi_hive_info").mkdir(parents=True)
        (folder / "xgmi_hive_id").write_text(f"{hive}\n")
    found = [wires.between_amd("c000", other, tmp_path) for other in ("122000", "38000", "1")]
    assert found == ["XGMI", None, None]
