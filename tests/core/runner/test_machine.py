import os
from pathlib import Path

import msgspec
import psutil
import pytest

from flopwatt.core.runner.machine import available_memory, describe_machine, usable_cores

GIB = 2**30


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)

    def tree(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return tmp_path

    return tree


def x86(name):
    return "\n".join(
        f"processor\t: {n}\ncpu family\t: 25\nmodel\t\t: 17\nmodel name\t: {name}\n"
        f"physical id\t: 0\ncore id\t\t: {n // 2}\nflags\t\t: fpu fma avx2 aes\n"
        for n in range(4)
    )


def test_this_machine():
    machine = describe_machine()
    assert 1 <= machine.usable_cores <= machine.logical_cores
    assert 0 < machine.memory_bytes <= psutil.virtual_memory().total
    assert str(Path.home()) not in msgspec.json.encode(machine).decode()


def test_an_x86_server(tree):
    machine = describe_machine(
        tree(
            {
                "proc/cpuinfo": x86("AMD EPYC 7763 64-Core Processor"),
                "proc/meminfo": "MemTotal:  1024 kB\nMemFree: 5 kB",
                "etc/os-release": 'NAME=Debian\nPRETTY_NAME="Debian 12"',
                "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor": "powersave",
            }
        )
    )
    assert (machine.logical_cores, machine.physical_cores) == (4, 2)
    assert machine.instruction_sets == ("avx2", "fma")
    assert (machine.memory_bytes, machine.governor) == (2**20, "powersave")
    assert machine.os.startswith(("Debian 12, ", "macOS"))


@pytest.mark.parametrize(
    ("name", "slug"),
    [
        ("AMD EPYC 7763 64-Core Processor", "epyc-7763-4c"),
        ("AMD EPYC", "epyc-f25m17-4c"),
        ("AMD Ryzen 7 7840U w/ Radeon 780M Graphics", "ryzen-7-7840u-4c"),
        ("Intel(R) Xeon(R) CPU E5-2690 v4 @ 2.60GHz", "xeon-e5-2690-v4-4c"),
        ("Intel(R) Xeon(R) CPU @ 2.20GHz", "xeon-f25m17-4c"),
        ("13th Gen Intel(R) Core(TM) i7-13700K", "core-i7-13700k-4c"),
    ],
)
def test_hardware_slugs(tree, name, slug):
    assert describe_machine(tree({"proc/cpuinfo": x86(name)})).hardware == slug


def test_an_arm_server(tree):
    core = "processor : {}\nFeatures : fp asimd sve bf16\n"
    core += "CPU implementer : 0x41\nCPU part : 0xd40\n"
    files = {f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": n for n in (0, 1)}
    machine = describe_machine(tree({"proc/cpuinfo": "\n".join(map(core.format, "01")), **files}))
    assert (machine.hardware, machine.physical_cores) == ("neoverse-v1-2c", 2)
    assert machine.instruction_sets == ("asimd", "bf16", "sve")


def test_what_cannot_be_read_is_null(tree):
    machine = describe_machine(tree({"proc/cpuinfo": "processor : 0"}))
    assert (machine.cpu, machine.physical_cores, machine.governor) == (None, None, None)


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ("0::/a", {"other/cpu.max": "100000 100000"}, 8),
        ("2:cpu,cpuacct:/docker/hidden", v1("cpu,cpuacct", 300000), 3),
        ("2:cpu,cpuacct:/job\n0::/", v1("cpu", -1) | v1("cpu/job", 400000), 4),
    ],
)
def test_the_tightest_of_affinity_and_quotas_holds(tree, membership, files, cores):
    groups = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    assert usable_cores(tree({"proc/self/cgroup": membership, **groups})) == cores


@pytest.mark.parametrize(
    ("membership", "files", "gib"),
    [
        ("0::/a/b", {"a/memory.max": 2 * GIB, "a/b/memory.max": "max"}, 2),
        ("4:memory:/a", {"memory/a/memory.limit_in_bytes": 3 * GIB}, 3),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, 16),
    ],
)
def test_the_tightest_memory_limit_holds(tree, membership, files, gib):
    groups = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    proc = {"proc/self/cgroup": membership, "proc/meminfo": f"MemTotal: {16 * 2**20} kB"}
    assert describe_machine(tree(proc | groups)).memory_bytes == gib * GIB


@pytest.mark.parametrize(
    ("membership", "files", "gib"),
    [
        ("0::/a", {"a/memory.max": "max", "a/memory.current": GIB}, 8),
        ("0::/a/b", {"a/memory.max": 4 * GIB, "a/memory.current": 3 * GIB}, 1),
        (
            "4:memory:/",
            {
                "memory/memory.limit_in_bytes": 4 * GIB,
                "memory/memory.usage_in_bytes": 3 * GIB,
                "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GIB}",
            },
            2,
        ),
    ],
)
def test_available_memory_is_what_the_tightest_limit_leaves(tree, membership, files, gib):
    groups = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    proc = {"proc/self/cgroup": membership, "proc/meminfo": f"MemAvailable: {8 * 2**20} kB"}
    assert available_memory(tree(proc | groups)) == gib * GIB


def test_each_last_level_cache_of_the_usable_cores_counts_once(tree):
    files = {}
    for core in range(12):
        group = f"{core // 4 * 4}-{core // 4 * 4 + 3}"
        for index, (level, size, sharers) in enumerate([(2, "1024K", core), (3, "32768K", group)]):
            facts = {"level": level, "type": "Unified", "size": size, "shared_cpu_list": sharers}
            folder = f"sys/devices/system/cpu/cpu{core}/cache/index{index}"
            files |= {f"{folder}/{name}": text for name, text in facts.items()}
    assert describe_machine(tree({})).cache_bytes is None
    assert describe_machine(tree(files)).cache_bytes == 2 * 32 * 2**20
