"""The rehearsal's checks. main.py runs each in a process of its own: `checks.py NAME`."""

import ctypes
import os
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

sys.path.append(str(Path(__file__).parents[1] / "gpu"))

import cases
import drivers

from flopwatt.backends.cards import rocm_cards
from flopwatt.core.measure.timing import call_once
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.matrix import combine
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.runner.discovery import discover
from flopwatt.core.runner.machine import describe_host
from flopwatt.schema.result import Ran
from flopwatt.schema.run import Selection

_INT4_PROBE = "flopwatt.backends.onnxruntime.int4.probe"
_PRODUCT_STEP = "gemm(m=1024,n=1024,k=1024,step=train)/fp32"
_PT2_PRECISIONS = ("fp32", "fp16", "bf16")
_LLM_PRECISIONS = (*_PT2_PRECISIONS, "int8", "int4")
_LOG_FATAL_ONLY = 4


def _targets(backend: str, kind: str) -> list[Target]:
    """Found by a worker, so that the device's variables are set before its runtime loads here."""
    (report,) = discover([backend])
    targets = [Target(backend=backend, device=d) for d in report.devices if d.kind == kind]
    if not targets:
        sys.exit(f"{backend} finds no {kind} device: {report.problem or report.notes}")
    os.environ.update(targets[0].device.environment)
    return targets


def torch_cuda() -> list[str]:
    (target,) = _targets("torch", "cuda")
    return _first_training_step(target) + cases.rehearse(target)


def _first_training_step(target: Target) -> list[str]:
    """What a worker allocates once must not be charged to its first case."""
    item = next(item for item in cases.items_for(target) if item.case.id == _PRODUCT_STEP)
    first, second = (cases.prepare(item).device_bytes() for _ in range(2))
    print(f"{item.case.id} holds {first:,} bytes as a worker's first case, and then {second:,}")
    return [] if first == second else [f"{item.case.id} is charged for the worker's own memory"]


def low_bit_cuda() -> list[str]:
    """int4 and 2:4, each of which must name the kernel that it reached."""
    (target,) = _targets("torch", "cuda")

    def read_back(item: Item) -> Ran:
        ran = cases.exercise(item)
        kernel = "_cslt_sparse_mm" if item.case.work.sparsity else "_weight_int4pack_mm"
        assert ran.kernels == (kernel,) and not ran.emulated, f"{kernel} did not run"
        return ran

    items = cases.items_for(target, "low_bit.toml")
    planned = len(expand(Selection(what=str(cases.HERE / "low_bit.toml"))).cases)
    refused = planned - len({item.case.id for item in items})
    faults = [f"planning refused {refused} cases of low_bit.toml"] if refused else []
    return faults + _unprepared(target, items, read_back)


def pt2_cuda() -> list[str]:
    (target,) = _targets("torch", "cuda")
    import encoder

    with TemporaryDirectory() as folder:
        os.environ["FLOPWATT_CACHE"] = folder
        file = encoder.save(Path(folder), layers=1, width=64, batch=2, length=8)
        planned = expand(Selection(what=str(file), precisions=_PT2_PRECISIONS)).cases
        items = combine(planned, [target], describe_host(), {})
        faults = _unprepared(target, items, cases.exercise)
    modes = Counter(item.options.get("mode", "eager") for item in items)
    absent = [mode for mode in ("eager", "graph") if modes[mode] != len(_PT2_PRECISIONS)]
    return faults + [f"{file.name} lacks a case in {mode} mode" for mode in absent]


def llm_cuda() -> list[str]:
    """Both phases in every precision by default, and the other modes in two."""
    (target,) = _targets("torch", "cuda")
    import tiny_decoder

    def items_of(folder: Path, precisions: tuple[str, ...], *modes: str) -> list[Item]:
        planned = expand(Selection(what=str(folder), precisions=precisions)).cases
        return combine(planned, [target], describe_host(), {"torch.mode": modes} if modes else {})

    with TemporaryDirectory() as scratch:
        os.environ["FLOPWATT_CACHE"] = scratch
        folders = [tiny_decoder.save(Path(scratch), kind) for kind in tiny_decoder.KINDS]
        items = [item for folder in folders for item in items_of(folder, _LLM_PRECISIONS)]
        eager = [item.case.id for item in items if item.options.get("mode") != "graph"]
        items += items_of(folders[0], ("bf16", "int4"), "eager", "compile")
        faults = _unprepared(target, items, _decoder_read_back)
    return faults + [f"{name} is not in graph mode by default" for name in eager]


def _decoder_read_back(item: Item) -> Ran:
    """Unless it is eager, the timed step must be one launch of a graph."""
    import torch

    graph = torch.cuda.CUDAGraph
    with patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay:
        call = cases.prepare(item)
    replay.reset_mock()
    call_once(call)
    assert replay.call_count == (item.options["mode"] != "eager"), "the wrong number of replays"
    return cases.exercise(item, call)


def _unprepared(target: Target, items: list[Item], read_back: Callable[[Item], Ran]) -> list[str]:
    outcomes = cases.outcomes(items, read_back)
    lines = [f"{status:<12} {target.name} {name}: {reason}" for name, status, reason in outcomes]
    print(*lines, sep="\n")
    return [line for line in lines if not line.startswith(cases.PREPARED)]


def onnxruntime_cuda() -> list[str]:
    (target,) = _onnxruntime_targets("cuda")
    from flopwatt.backends.onnxruntime.low_bit_probe import probe

    # The driver's zeros are what int8 activations would make of the probe's input.
    with patch(_INT4_PROBE, lambda *asked: probe(*asked)._replace(rounds=False)):
        return cases.rehearse(target)


def onnxruntime_rocm() -> list[str]:
    """MIGraphX itself is absent, so its provider places nodes and cannot be called."""
    targets = _onnxruntime_targets("rocm")
    from flopwatt.backends.onnxruntime.low_bit_probe import Behaviour

    with patch(_INT4_PROBE, return_value=Behaviour(rounds=False, expands=None)):
        placed = cases.rehearse(targets[0], lambda item: cases.prepare(item).inspect())
    return _two_cards(targets) + placed


def _onnxruntime_targets(kind: str) -> list[Target]:
    targets = _targets("onnxruntime", kind)
    import onnxruntime

    onnxruntime.set_default_logger_severity(_LOG_FATAL_ONLY)
    return targets


def _two_cards(targets: list[Target]) -> list[str]:
    """Work must go to the card whose address the result names, though both have one UUID."""
    hip = ctypes.CDLL(str(drivers.HIP_LIBRARY))
    used = ctypes.c_int.in_dll(hip, "rehearsal_card_of_last_allocation")
    faults = [] if len(targets) == 2 else [f"{len(targets)} AMD cards were found, not 2"]
    for target in targets:
        cases.prepare(cases.items_for(target)[0])
        reached = rocm_cards()[used.value].pci
        print(f"{target.name} is {target.device.pci}, and its work went to {reached}")
        if reached != target.device.pci:
            faults.append(f"{target.name} measures another card")
    return faults


def jax_cuda() -> list[str]:
    (target,) = _targets("jax", "cuda")
    return cases.rehearse(target)


CHECKS: dict[str, Callable[[], list[str]]] = {
    check.__name__: check
    for check in (
        *(torch_cuda, low_bit_cuda, pt2_cuda, llm_cuda),
        *(onnxruntime_cuda, onnxruntime_rocm, jax_cuda),
    )
}

if __name__ == "__main__":
    sys.exit("\n".join(f"FAULT {fault}" for fault in CHECKS[sys.argv[1]]()) or None)
