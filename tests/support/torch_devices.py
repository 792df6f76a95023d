"""Accelerators for a CPU build of PyTorch. The CPU does the work, under the device's name."""

import json
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec

import torch
from torch.overrides import TorchFunctionMode
from torch.profiler import ProfilerActivity

from flopwatt.backends import cards
from flopwatt.backends.cards import Card

# The runtime's order is the reverse of the PCI order.
NVIDIA = [
    Card(
        ordinal=ordinal,
        name=name,
        uuid=f"GPU-{name}",
        pci=f"0000:{bus}:00.0",
        memory_bytes=80 << 30,
        cache_bytes=50 << 20,
        capability=capability,
    )
    for ordinal, name, bus, capability in [(0, "T4", "5e", (7, 5)), (1, "H100", "3b", (9, 0))]
]


def amd(name, architecture, bus, uuid):
    return SimpleNamespace(
        name=name,
        gcnArchName=architecture,
        uuid=uuid,
        pci_domain_id=0,
        pci_bus_id=bus,
        pci_device_id=0,
        is_integrated=0,
        total_memory=192 << 30,
        L2_cache_size=4 << 20,
    )


def intel(name, uuid, matrices):
    return SimpleNamespace(
        name=name,
        uuid=uuid,
        total_memory=12 << 30,
        last_level_cache_size=18 << 20,
        is_integrated_gpu=not matrices,
        has_fp16=True,
        has_fp64=matrices,
        has_subgroup_matrix_multiply_accumulate=matrices,
        has_subgroup_matrix_multiply_accumulate_tensor_float32=matrices,
    )


def trace_of(*events):
    """A Chrome trace from rows of category, name, start and duration."""
    rows = [dict(zip(("cat", "name", "ts", "dur"), event, strict=True), ph="X") for event in events]
    return {"traceEvents": [{"ph": "M", "name": "process_name"}, *rows]}


class Accelerator(TorchFunctionMode):
    """One family of devices. Work stays `pending` until the family's `synchronize` is called."""

    def __init__(self, kind, monkeypatch):
        super().__init__()
        self.patch, self.originals = monkeypatch, {}
        self.type = "cuda" if kind == "rocm" else kind
        self.api = getattr(torch, self.type)
        self.holder = torch.device(self.type, 0)
        self.uploads, self.pending, self.recording = [], 0, None
        self.pinned, self.arriving = [], []
        self.trace, self.allocated, self.peak = trace_of(), 0, 0
        self.stand_in(self.api, "synchronize", self._synchronize)
        getattr(self, f"_as_{kind}")()
        if kind != "mps":
            self.stand_in(self.api, "set_device", self._select)
            self.stand_in(self.api, "memory_allocated", lambda: self.allocated)
            self.stand_in(self.api, "max_memory_allocated", lambda: self.peak)
            self.stand_in(self.api, "reset_peak_memory_stats", self._reset_peak)
            self._with_profiler()
        if self.type == "cuda":
            self._with_graphs()

    def stand_in(self, owner, name, effect=None):
        mock = create_autospec(self.originals.setdefault((owner, name), getattr(owner, name)))
        mock.side_effect = effect
        self.patch.setattr(owner, name, mock)
        return mock

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function == torch.Tensor.device.__get__:
            return self.holder
        if function is torch.Tensor.to and isinstance(args[1], torch.device):
            self.uploads.append(args[1])
            self.allocated += args[0].nbytes
            return args[0].clone()
        if function is torch.Tensor.pin_memory:
            self.pinned.append(args[0].clone())
            return self.pinned[-1]
        if function is torch.Tensor.copy_ and kwargs.get("non_blocking") and self._pins(args[0]):
            # What a download brings is not there until the device has been waited for.
            self.arriving.append((args[0], args[1].clone()))
            return args[0]
        kwargs.pop("device", None)
        result = function(*args, **kwargs)
        if isinstance(result, torch.Tensor):
            self.pending += 1
            self.peak = max(self.peak, self.allocated + result.nbytes)
            if self.recording is not None:
                self.recording.append(lambda: result.copy_(function(*args, **kwargs)))
        return result

    def _synchronize(self, device=None):
        if device in (None, self.holder.index):
            while self.arriving:
                torch.Tensor.copy_(*self.arriving.pop(0))
            self.pending = 0

    def _pins(self, tensor):
        return any(tensor is buffer for buffer in self.pinned)

    def _select(self, index):
        self.holder = torch.device(self.type, index)

    def _reset_peak(self):
        self.peak = self.allocated

    def _as_cuda(self):
        self.patch.setattr(torch.version, "cuda", "13.0")
        self.stand_in(cards, "cuda_cards", lambda: NVIDIA)
        self.stand_in(torch.cuda, "is_available", lambda: True)
        self.stand_in(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])

    def _as_rocm(self):
        self.patch.setattr(torch.version, "hip", "7.0")
        self._with_cards(amd("MI50", "gfx906", 0x5E, "a"), amd("MI300X", "gfx942:xnack-", 3, "b"))
        self.stand_in(torch.cuda, "get_arch_list", lambda: ["gfx906", "gfx942"])

    def _as_xpu(self):
        self._with_cards(intel("Iris", "b", matrices=False), intel("B580", "a", matrices=True))

    def _as_mps(self):
        for name in ("is_available", "is_built", "is_macos_or_newer"):
            self.stand_in(torch.backends.mps, name, lambda *_: True)
        self.stand_in(torch.backends.mps, "get_name", lambda: "Apple M3")

    def _with_cards(self, *facts):
        self.facts = facts
        self.stand_in(self.api, "device_count", lambda: len(facts))
        self.stand_in(self.api, "get_device_properties", lambda index: facts[index])

    def _with_profiler(self):
        activity = getattr(ProfilerActivity, self.type.upper())
        self.stand_in(torch.profiler, "supported_activities", lambda: {activity})
        session = self.stand_in(torch.profiler, "profile").return_value
        session.__enter__.return_value, session.__exit__.return_value = session, False
        session.export_chrome_trace.side_effect = lambda path: Path(path).write_text(
            json.dumps(self.trace)
        )

    def _with_graphs(self):
        accelerator, clock = self, SimpleNamespace(launches=0)

        class Graph:
            def replay(self):
                assert accelerator.recording is None, "a replay cannot be captured"
                clock.launches += len(self.launches)
                for launch in self.launches:
                    launch()

        class Capture:
            def __init__(self, graph, stream):
                self.graph = graph

            def __enter__(self):
                accelerator.recording = self.graph.launches = []

            def __exit__(self, *_):
                accelerator.recording = None

        class Event:
            """Each replayed launch takes 2 µs."""

            def __init__(self, enable_timing):
                assert enable_timing

            def record(self):
                self.at = clock.launches

            def synchronize(self):
                self.done = True

            def elapsed_time(self, end):
                assert end.done
                return (end.at - self.at) * 0.002

        self.patch.setattr(torch.cuda, "CUDAGraph", Graph)
        self.patch.setattr(torch.cuda, "Event", Event)
        self.patch.setattr(torch.cuda, "Stream", lambda device: None)
        self.stand_in(torch.cuda, "graph", Capture)
        self.stand_in(torch.cuda, "stream", nullcontext)
