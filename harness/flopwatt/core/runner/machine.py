"""Describes the machine, and what of it this process may use."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil
from msgspec.structs import replace

from flopwatt.core.runner.drivers import survey_nvidia
from flopwatt.hardware.census import Survey, accelerators, make_up
from flopwatt.hardware.sysfs import read
from flopwatt.schema.run import Machine

# The instruction sets that decide which kernels a runtime picks, by their Linux names.
_INSTRUCTION_SETS = (
    *("sse4_2", "avx", "avx2", "fma", "f16c", "avx_vnni"),
    *("avx512f", "avx512_vnni", "avx512_bf16", "avx512_fp16"),
    *("amx_bf16", "amx_fp16", "amx_int8"),
    *("asimd", "asimdhp", "asimddp", "bf16", "i8mm", "sve", "sve2", "sme", "sme2"),
)
_MAC_FEATURES = {
    "sse4_2": "sse4_2",
    "avx1_0": "avx",
    "avx2_0": "avx2",
    "fma": "fma",
    "f16c": "f16c",
    "avx512f": "avx512f",
    "neon": "asimd",
    "arm.FEAT_FP16": "asimdhp",
    "arm.FEAT_DotProd": "asimddp",
    "arm.FEAT_BF16": "bf16",
    "arm.FEAT_I8MM": "i8mm",
    "arm.FEAT_SME": "sme",
    "arm.FEAT_SME2": "sme2",
}
# Linux on Arm gives no model name, only each core's implementer and part number.
_ARM_CORES = {
    ("0x41", "0xd03"): "Cortex-A53",
    ("0x41", "0xd05"): "Cortex-A55",
    ("0x41", "0xd08"): "Cortex-A72",
    ("0x41", "0xd0b"): "Cortex-A76",
    ("0x41", "0xd0c"): "Neoverse-N1",
    ("0x41", "0xd40"): "Neoverse-V1",
    ("0x41", "0xd42"): "Cortex-A78AE",
    ("0x41", "0xd49"): "Neoverse-N2",
    ("0x41", "0xd4f"): "Neoverse-V2",
}
# The words in a processor's name that do not identify its model.
_BOILERPLATE = re.compile(
    r"\((r|tm)\)|@.*|\b(with|w/) .*|\b(\d+|dual|quad|six|eight)-cores?\b|\b\d+th gen\b"
    r"|\b(amd|intel|genuine|cpu|processor)\b"
)
_CPUS = "sys/devices/system/cpu"

_Fields = dict[str, str]


def describe_machine(root: Path = Path("/"), survey: Survey = survey_nvidia) -> Machine:
    """The machine record. `root` is where /proc, /sys, /dev and /etc are found."""
    host = describe_host(root)
    cards = accelerators(root, host.cpu, survey)
    return replace(host, hardware="-".join([host.hardware, *make_up(cards)]), accelerators=cards)


def describe_host(root: Path = Path("/")) -> Machine:
    """The record without its accelerators, whose drivers can take seconds to wake."""
    cpuinfo = read(root / "proc/cpuinfo")
    processors = [f for block in cpuinfo.split("\n\n") if "processor" in (f := _fields(block))]
    if processors:
        first = processors[0]
        cpu = _arm_name(processors) or first.get("model name") or first.get("cpu")
        features = set((first.get("flags") or first.get("Features") or "").split())
        logical, physical = len(processors), _physical_cores(root, processors)
    else:
        first = {}
        cpu, features = _cpu_without_proc()
        logical, physical = os.cpu_count() or 0, psutil.cpu_count(logical=False)
    cpu = " ".join(cpu.split()) if cpu else None
    cpufreq = root / _CPUS / "cpu0/cpufreq"
    return Machine(
        host=platform.node() or "unknown",
        hardware=_hardware(cpu, first, logical),
        cpu=cpu,
        architecture=platform.machine() or None,
        instruction_sets=tuple(name for name in _INSTRUCTION_SETS if name in features),
        logical_cores=logical or None,
        physical_cores=physical,
        usable_cores=usable_cores(root),
        cache_bytes=_cache(root),
        memory_bytes=_memory(root),
        os=_system(root),
        governor=read(cpufreq / "scaling_governor") or None,
        governor_driver=read(cpufreq / "scaling_driver") or None,
        energy_preference=read(cpufreq / "energy_performance_preference") or None,
    )


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that CPU affinity and the tightest cgroup quota leave to this process."""
    limits = [_affinity()]
    for group in _cgroups(root, "cpu"):
        quota, _, period = read(group / "cpu.max").partition(" ")
        if not quota:
            quota, period = read(group / "cpu.cfs_quota_us"), read(group / "cpu.cfs_period_us")
        if quota.isdecimal() and period.isdecimal() and int(period):
            # Rounded down: a thread on part of a core would have the whole group throttled.
            limits.append(int(quota) // int(period))
    return max(1, min(limits))


def _affinity() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    if hasattr(psutil.Process, "cpu_affinity"):
        return len(psutil.Process().cpu_affinity() or ())
    return os.cpu_count() or 1


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors, whose limits all apply.

    A container mounts its own group at the top, and the deeper folders then do not exist.
    """
    for line in read(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        parts = PurePosixPath(path).parts[1:]
        for mount in {controllers, controller} if controllers else {""}:
            for depth in range(len(parts) + 1):
                yield root.joinpath("sys/fs/cgroup", mount, *parts[:depth])


def _memory(root: Path) -> int:
    total = re.search(r"^MemTotal:\s*(\d+) kB", read(root / "proc/meminfo"), re.MULTILINE)
    installed = int(total[1]) * 1024 if total else int(psutil.virtual_memory().total)
    limits = [
        read(group / name)
        for group in _cgroups(root, "memory")
        for name in ("memory.max", "memory.limit_in_bytes")
    ]
    return min([installed, *(int(limit) for limit in limits if limit.isdecimal())])


def available_memory(root: Path = Path("/")) -> int:
    """The bytes that can still be had without swapping, within the limits of the cgroups."""
    free = re.search(r"^MemAvailable:\s*(\d+) kB", read(root / "proc/meminfo"), re.MULTILINE)
    left = [int(free[1]) * 1024 if free else int(psutil.virtual_memory().available)]
    for group in _cgroups(root, "memory"):
        limit = read(group / "memory.max") or read(group / "memory.limit_in_bytes")
        used = read(group / "memory.current") or read(group / "memory.usage_in_bytes")
        if limit.isdecimal() and used.isdecimal():
            # Cached files that nothing is using are given up on demand.
            cached = re.findall(r"inactive_file (\d+)", read(group / "memory.stat"))
            left.append(int(limit) - int(used) + max(map(int, cached), default=0))
    return max(0, min(left))


def _cache(root: Path) -> int | None:
    """The total last-level cache of the cores that affinity allows. A quota excludes no core."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
    sizes = {}
    for core in cores:
        caches = [
            (read(index / "level"), read(index / "shared_cpu_list"), read(index / "size"))
            for index in (root / _CPUS / f"cpu{core}/cache").glob("index*")
            if read(index / "type") != "Instruction"
        ]
        level, sharers, size = max(caches, default=("", "", ""))
        if not sharers or not (kib := re.fullmatch(r"([1-9]\d*)K", size)):
            return None
        sizes[level, sharers] = int(kib[1]) * 1024
    return sum(sizes.values()) or None


def _physical_cores(root: Path, processors: list[_Fields]) -> int | None:
    if all("core id" in fields for fields in processors):
        return len({(fields.get("physical id"), fields["core id"]) for fields in processors})
    cores = {
        read(root / _CPUS / f"cpu{fields['processor']}/topology/thread_siblings_list")
        for fields in processors
    }
    return None if "" in cores else len(cores)


def _arm_name(processors: list[_Fields]) -> str:
    cores = {(f.get("CPU implementer", ""), f["CPU part"]) for f in processors if "CPU part" in f}
    return " + ".join(_ARM_CORES.get(core, f"Arm {core[0]} {core[1]}") for core in sorted(cores))


def _cpu_without_proc() -> tuple[str | None, set[str]]:
    name, features = None, set[str]()
    if sys.platform == "darwin":
        with suppress(OSError, subprocess.SubprocessError):
            command = ["/usr/sbin/sysctl", "machdep.cpu.brand_string", "hw.optional"]
            found = _fields(
                subprocess.run(command, capture_output=True, text=True, timeout=2).stdout
            )
            name = found.get("machdep.cpu.brand_string")
            features = {v for k, v in _MAC_FEATURES.items() if found.get(f"hw.optional.{k}") == "1"}
    elif sys.platform == "win32":
        import winreg

        path = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
            name = str(winreg.QueryValueEx(key, "ProcessorNameString")[0])
    return name, features


def _hardware(cpu: str | None, processor: _Fields, cores: int) -> str:
    """The model and its logical cores. Affinity and quotas vary by job, so they are left out."""
    words = re.findall(r"[a-z0-9]+", _BOILERPLATE.sub(" ", (cpu or "").lower()))
    words = words or [platform.machine().lower() or "unknown"]
    # A hypervisor may give every generation one name, such as "AMD EPYC".
    if not re.search(r"\d", "".join(words)) and processor.keys() >= {"cpu family", "model"}:
        words.append(f"f{processor['cpu family']}m{processor['model']}")
    return "-".join([*words, f"{cores}c"] if cores else words)


def _system(root: Path) -> str | None:
    if sys.platform == "darwin":
        return f"macOS {platform.mac_ver()[0]}"
    kernel = f"{platform.system()} {platform.release()}".strip()
    release = read(root / "etc/os-release") or read(root / "usr/lib/os-release")
    name = re.search(r"^PRETTY_NAME=[\"']?([^\"'\n]+)", release, re.MULTILINE)
    return f"{name[1]}, {kernel}" if name else kernel or None


def _fields(text: str) -> _Fields:
    pairs = (line.partition(":") for line in text.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}
