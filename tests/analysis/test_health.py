import pytest
from msgspec.structs import replace

from flopwatt.analysis.energy import cautions_of
from flopwatt.analysis.health import machine_health
from flopwatt.analysis.trace import trace_of
from flopwatt.backends.base import CPU, Device
from flopwatt.core.plan.records import BackendReport
from flopwatt.core.runner.cards import unused_cards
from flopwatt.core.runner.machine import describe_machine
from flopwatt.hardware.nvidia import survey
from flopwatt.hardware.obstacles import Host
from flopwatt.schema.cautions import Caution
from flopwatt.schema.power import Energy, Reading, Trace
from flopwatt.schema.result import Round
from flopwatt.schema.run import Machine, Selection, Settings
from flopwatt.schema.soak import Fade, Soak
from support import replay
from support.hardware import h100, nvml_of, plug, write
from support.records import bare, run_of, timed

WELL = {"CurrPcieLinkWidth": 16, "PowerManagementDefaultLimit": 700_000}
NVML = Energy(watts=690.0, source="nvml:0", sensor="nvml")
CUDA = Device(slot="cuda:0", name="H100", uuid="GPU-aaaa")


def machine(*cards, **fields):
    found = tuple(survey(nvml_of(*cards)))
    return Machine(host="n", hardware="h", governor="performance", accelerators=found, **fields)


def on_card(**fields):
    return timed(device="cuda:0", energy=NVML, **fields)


def seen(*results, **fields):
    defaults = {"machine": machine(), "settings": Settings(selection=Selection())}
    run = run_of(*(results or [on_card()]), **{"unused_cards": (), **defaults, **fields})
    health = machine_health(run)
    return [each.name for each in health.findings], [each.name for each in health.unchecked]


def test_the_h200_at_its_power_cap_is_well():
    start, end = replay.span(replay.GEMM)
    card = replay.Replay(start)
    samples = card.poll_until(start + 5)
    warnings = tuple(cautions_of(card.channel.source, samples, start, end))
    rounds = (Round(count=1, median_s=1, trace=trace_of(samples, [], start, end)),)
    assert warnings == (Caution.POWER_CAPPED,)
    assert seen(on_card(warnings=warnings, rounds=rounds), machine=machine(h100(**WELL))) == (
        [],
        [],
    )


@pytest.mark.parametrize(
    ("reasons", "found"),
    [
        (("thermal",), ["thermal"]),
        (("hardware slowdown", "thermal"), ["thermal"]),
        (("hardware slowdown", "power brake"), ["power-brake"]),
        (("hardware slowdown",), ["power-brake"]),
        (("application clocks", "power cap"), []),
    ],
)
def test_throttle_reasons(reasons, found):
    samples = [(float(n), Reading(throttle=reasons)) for n in range(10)]
    warnings = tuple(cautions_of(replay.Replay().channel.source, samples, 0, 10))
    assert seen(on_card(warnings=warnings)) == (found, [])


@pytest.mark.parametrize(("points", "found"), [(1, []), (5, ["power-brake"])])
def test_a_lasting_brake_is_found_in_a_file_without_the_warning(points, found):
    trace = Trace(throttle=("power brake, power cap",) * points + ("",) * 19)
    assert seen(on_card(rounds=(Round(count=1, median_s=1, trace=trace),)))[0] == found


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ({"CurrPcieLinkGeneration": 1}, ([], [])),
        ({"CurrPcieLinkWidth": 4}, (["narrow-link"], [])),
        ({"EnforcedPowerLimit": 400_000}, (["power-limit"], [])),
        ({"CurrPcieLinkWidth": 0, "EnforcedPowerLimit": 0}, ([], ["power limit", "PCIe link"])),
    ],
)
def test_a_cards_link_and_limit(answers, expected):
    assert seen(machine=machine(h100(**WELL | answers))) == expected


def test_the_remedy_for_a_lowered_limit_touches_only_that_card():
    box = machine(h100(**WELL | {"EnforcedPowerLimit": 400_000}))
    (finding,) = machine_health(run_of(machine=box, unused_cards=())).findings
    assert finding.remedy.endswith("sudo nvidia-smi -i 0000:3b:00.0 -pl 700")


def test_a_narrow_slot_is_found_though_nvml_calls_it_the_maximum(tmp_path):
    widths = {"current_link_width": 8, "max_link_width": 16}
    plug(tmp_path, "0000:3b:00.0", "10de:2330", "nvidia", files=widths)
    nvml = nvml_of(h100(MaxPcieLinkWidth=8))
    assert seen(machine=describe_machine(tmp_path, lambda: survey(nvml)))[0] == ["narrow-link"]


@pytest.mark.parametrize(
    ("governor", "driver", "preference", "expected"),
    [
        ("powersave", "intel_pstate", "balance_performance", ([], [])),
        ("powersave", "amd-pstate-epp", "performance", ([], [])),
        ("powersave", "intel_pstate", "power", (["governor"], [])),
        ("powersave", "intel_cpufreq", "", (["governor"], [])),
        ("powersave", "amd-pstate", "", (["governor"], [])),
        ("schedutil", "acpi-cpufreq", "", ([], [])),
        ("powersave", "", "", ([], ["CPU governor"])),
        ("", "", "", ([], ["CPU governor"])),
    ],
)
def test_governors(tmp_path, governor, driver, preference, expected):
    names = ("scaling_governor", "scaling_driver", "energy_performance_preference")
    files = dict(zip(names, (governor, driver, preference), strict=True))
    write(tmp_path / "sys/devices/system/cpu/cpu0/cpufreq", files)
    assert seen(machine=describe_machine(tmp_path)) == expected


def test_a_card_that_no_runtime_can_use():
    reports = [BackendReport(name="torch", devices=(CPU,), versions={"torch": "2.9+cpu"})]
    box = machine(h100(**WELL))
    unused = unused_cards(box, reports, Host(variables={}))
    (finding,) = machine_health(run_of(machine=box, unused_cards=unused)).findings
    assert finding.problem.endswith("HBM3: torch 2.9+cpu is a CPU build")
    assert finding.remedy.startswith("Install a CUDA build of torch")
    assert seen(machine=box, unused_cards=None) == ([], ["unused cards"])


def test_a_job_that_was_given_one_card_of_two_is_well():
    box = machine(h100(), h100(0x5E, "GPU-bbbb"))
    given = Host(variables={"CUDA_VISIBLE_DEVICES": "GPU-aaaa"})
    assert unused_cards(box, [BackendReport(name="torch", devices=(CPU, CUDA))], given) == ()
    hidden = Host(variables={"CUDA_VISIBLE_DEVICES": "GPU-cccc12"})
    unused = unused_cards(box, [BackendReport(name="torch", devices=(CPU,))], hidden)
    assert [card.reason for card in unused] == ["CUDA_VISIBLE_DEVICES='GPU-...' hides it"] * 2


@pytest.mark.parametrize("name", ["other-load", "on-battery", "shared-device", "noisy"])
def test_a_warning_is_known_by_its_name(name):
    assert seen(on_card(warnings=(f"{name}: in any words",)))[0] == [name]


def test_one_noisy_result_is_not_the_machines_fault():
    assert seen(on_card(warnings=(Caution.NOISY,)), *[on_card()] * 7)[0] == []


def test_what_nothing_watched_is_not_called_well():
    assert seen(timed()) == ([], ["throttling"])
    assert seen(bare(status="error")) == ([], ["throttling, other load and battery"])
    assert seen(settings=Settings()) == ([], ["other load and battery"])


@pytest.mark.parametrize(
    ("cause", "found"), [("power cap", []), ("power cap, thermal", ["thermal"]), (None, ["fade"])]
)
def test_a_soaks_drop(cause, found):
    soak = Soak(planned_s=60, duration_s=60, fade=Fade(drop=0.2, drop_began_s=9, cause=cause))
    assert seen(on_card(kind="soak", soak=soak))[0] == found
    failed = bare(status="wrong", kind="soak", soak=replace(soak, fade=None))
    assert seen(failed)[0] == ["unstable"]
