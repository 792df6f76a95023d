"""Builds drivers that compute nothing, on which the real GPU builds of the runtimes run."""

import re
import subprocess
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

HERE = Path(__file__).parent
FOLDER = Path(sys.prefix) / "drivers"
NVIDIA = Path(sysconfig.get_path("purelib")) / "nvidia"
MIGRAPHX = Path(sys.prefix) / "migraphx"
HIP_LIBRARY = FOLDER / "hip/libamdhip64.so.7"

# A call with such a name returns a new handle through its first argument.
_CREATES = re.compile(r"Create|Instantiate|Module(Load|GetFunction$)|GraphAdd\w+Node|_create")
_NVML_NOT_SUPPORTED = 3


def cuda() -> dict[str, str]:
    """The variables that put a process on one H100."""
    folder, toolkit = FOLDER / "cuda", NVIDIA / "cu13"
    header = (toolkit / "include/cuda.h").read_text()
    calls = {*re.findall(r"CUDAAPI (cu\w+)", header), *re.findall(r"\bcu\w+_v\d\b", header)}
    calls |= _defined(toolkit / "lib/libcudart.so.13", "")
    for name in ("cublas", "cublasLt"):
        calls |= _defined(toolkit / f"lib/lib{name}.so.13", "cublas")
    cudnn = _defined(NVIDIA / "cudnn/lib/libcudnn.so.9", "cudnn")
    driver = _build(folder / "libcuda.so.1", "cuda.c", calls)
    loaded = [driver, _build(folder / "libcudnn.so.9", "cudnn.c", cudnn, {"libcudnn.so.9": cudnn})]
    sparse = _defined(NVIDIA / "cusparselt/lib/libcusparseLt.so.0", "cusparseLt")
    loaded.append(_build(folder / "libcusparseLt.so.0", "cusparselt.c", sparse))
    # Its calls are weak aliases of these, for profilers.
    nccl = {name.removeprefix("p") for name in _defined(NVIDIA / "nccl/lib/libnccl.so.2", "pnccl")}
    nccl |= _defined(NVIDIA / "nccl/lib/libnccl.so.2", "nccl")
    loaded.append(_build(folder / "libnccl.so.2", "nccl.c", nccl))
    # XLA opens these by name, so each needs a library of that name that leads to the driver.
    for name in (f"lib{part}.so.13" for part in ("cudart", "cublas", "cublasLt")):
        loaded.append(_build(folder / name, None, (), {name: {"none"}}, needs=driver))
    binding = (NVIDIA.parent / "pynvml.py").read_text()
    queries = re.findall(r'_nvmlGetFunctionPointer\("(\w+)"', binding)
    _build(folder / "libnvidia-ml.so.1", "nvml.c", set(queries), status=_NVML_NOT_SUPPORTED)
    return {
        "LD_PRELOAD": ":".join(map(str, loaded)),
        "LD_LIBRARY_PATH": str(folder),
        # Tuning compares the outputs of kernels, and command buffers read a captured graph back.
        "XLA_FLAGS": "--xla_gpu_autotune_level=0 --xla_gpu_enable_command_buffer=",
    }


def rocm() -> dict[str, str]:
    """The variables that give a process ONNX Runtime's MIGraphX build, and two AMD cards."""
    versions: dict[str, set[str]] = defaultdict(set)
    for library in (MIGRAPHX / "onnxruntime/capi").glob("*.so*"):
        for symbol in _symbols(library, "--undefined-only"):
            name, _, version = symbol.partition("@")
            if re.match(r"_*hip|migraphx_", name):
                versions[version].add(name)
    calls = {"hipInit"}.union(*versions.values())
    _build(HIP_LIBRARY, "hip.c", calls, {v: names for v, names in versions.items() if v})
    _build(HIP_LIBRARY.with_name("libmigraphx_c.so.3"), None, ())
    return {"LD_LIBRARY_PATH": str(HIP_LIBRARY.parent), "PYTHONPATH": str(MIGRAPHX)}


def _symbols(library: Path, which: str) -> list[str]:
    listed = subprocess.check_output(["nm", "-D", "-P", which, library], text=True)
    return [row[0] for row in map(str.split, listed.splitlines()) if row[1] in "TU"]


def _defined(library: Path, prefix: str) -> set[str]:
    names = (symbol.partition("@")[0] for symbol in _symbols(library, "--defined-only"))
    return {name for name in names if name.startswith(prefix)}


def _build(
    library: Path,
    source: str | None,
    calls: Iterable[str],
    versions: Mapping[str, set[str]] | None = None,
    *,
    needs: Path | None = None,
    status: int = 0,
) -> Path:
    """`source`, with a weak definition of each of `calls` that only returns `status`."""
    sources = [HERE / source] if source else []
    newest = max(path.stat().st_mtime for path in (*sources, Path(__file__), HERE / "cuda.txt"))
    if library.exists() and library.stat().st_mtime > newest:
        return library
    library.parent.mkdir(parents=True, exist_ok=True)
    lines = ["static long handles = 1 << 24;"]
    for name in sorted(calls):
        body = "*first = handles += 16;" if _CREATES.search(name) else ""
        lines.append(f"__attribute__((weak)) int {name}(long *first) {{ {body} return {status}; }}")
    includes = [f"-I{NVIDIA / name / 'include'}" for name in ("cu13", "cudnn", "nccl")]
    command = ["gcc", "-shared", "-fPIC", *includes, f"-Wl,-soname,{library.name}", "-o", library]
    if versions:
        script = library.with_suffix(".map")
        nodes = (f"{v} {{ global: {'; '.join(names)}; }};" for v, names in versions.items())
        script.write_text("\n".join(nodes))
        command.append(f"-Wl,--version-script,{script}")
    if needs:
        command += ["-Wl,--no-as-needed", needs]
    subprocess.run([*command, *sources, "-xc", "-"], input="\n".join(lines), text=True, check=True)
    return library
