"""Makes a job ready to time: eagerly, as a graph, or compiled."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from msgspec import structs

from flopwatt.backends import self_registered
from flopwatt.backends.base import (
    Device,
    Job,
    ModuleJob,
    NoProfile,
    Prepared,
    Profile,
    TransferJob,
    Unsupported,
)
from flopwatt.backends.built_in import declared
from flopwatt.backends.decoder import Decoder, DecoderJob
from flopwatt.backends.ranks import CollectiveJob, Group, Peers
from flopwatt.backends.torch import (
    collectives,
    cpu,
    discovery,
    graphs,
    group,
    link,
    profiling,
    readback,
    serving,
    snippet,
)
from flopwatt.backends.torch.binding import Binder, Bound, GraphBinder
from flopwatt.backends.torch.compiling import compiled
from flopwatt.backends.torch.decoder.binding import DecoderBinder, with_decoders
from flopwatt.backends.torch.graphs import Call
from flopwatt.backends.torch.memory import MemoryMeter, counts_peaks
from flopwatt.backends.torch.modules.binding import ModuleBinder
from flopwatt.backends.torch.place import TorchDevice, select
from flopwatt.backends.torch.refusals import translated
from flopwatt.backends.torch.settings import TorchSwitches
from flopwatt.backends.torch.transfer import download
from flopwatt.graph.data import Array
from flopwatt.graph.program import Step
from flopwatt.schema.result import Ran

_Outputs = Callable[[Any], Sequence[torch.Tensor]]


class TorchBackend:
    def devices(self) -> Sequence[Device]:
        found = declared("torch", map(with_decoders, discovery.devices()))
        return [group.with_obstacle(device) for device in found]

    def versions(self) -> dict[str, str]:
        found = {"torch": str(torch.__version__), **cpu.libraries()}
        for name in ("cuda", "hip", "xpu"):
            if version := getattr(torch.version, name, None):
                found[f"torch.{name}"] = str(version)
        if torch.backends.cudnn.is_available():  # type: ignore[no-untyped-call]
            # The public call opens every card, and raises if a build and a library differ.
            version = ".".join(map(str, torch._C._cudnn.getRuntimeVersion()))
            found["torch.miopen" if torch.version.hip else "torch.cudnn"] = version
        return self_registered.versions(self_registered.TORCH_GROUP) | found

    def prepare(self, job: Job) -> Prepared:
        with translated():
            place = select(job.device)
            if job.parallel and job.options.get("mode") == "graph":
                raise Unsupported("a step on several ranks is not captured; use eager or compile")
            prepared = _Case(job, place, GraphBinder(job, place.native)).first()
            return _on_ranks(prepared) if job.parallel else prepared

    def prepare_module(self, job: ModuleJob) -> Prepared:
        with translated():
            place = select(job.device)
            return _Case(job, place, ModuleBinder(job, place.native)).first()

    def prepare_decoder(self, job: DecoderJob) -> Decoder:
        with translated():
            place = select(job.device)
            binder = DecoderBinder(job, place)
            return binder.decoder(_Case(job, place, binder).first())

    def transfer(self, job: TransferJob) -> Prepared:
        with translated():
            return link.prepare(job)

    def join(self, device: Device, peers: Peers) -> Group:
        with translated():
            return group.join(device, peers)

    def collective(self, job: CollectiveJob) -> Prepared:
        with translated():
            return collectives.prepare(job)


def _on_ranks(step: Prepared) -> Prepared:
    connection = group.connection()

    def inspect() -> Ran:
        return structs.replace(step.inspect(), library=connection.library, link=connection.link)

    return replace(step, inspect=inspect, snippet=(), warnings=connection.warnings)


class _Case:
    """What a job's call shares with its replicas."""

    def __init__(
        self, job: Job | ModuleJob | DecoderJob, place: TorchDevice, binder: Binder
    ) -> None:
        self._place, self._binder = place, binder
        self._kind = self._place.native.type
        self._mode = job.options.get("mode", "eager")
        modes = ("eager", "graph", "compile") if self._kind == "cuda" else ("eager", "compile")
        if self._mode not in modes:
            raise Unsupported(f"torch has no {self._mode} mode on {job.device.slot}")
        self._settings = TorchSwitches(
            kind=self._kind,
            threads=job.threads,
            tf32=job.precision == "tf32" and self._kind in ("cuda", "xpu"),
            attention=job.options.get("attention"),
            conv_search=job.options.get("conv_search") == "on",
        )
        self._precision, self._captures = job.precision, self._mode == "graph"
        if isinstance(job, DecoderJob):
            self._cold = self._serve = False
            # Even compiled, a step's hundreds of short kernels take longer to launch than to run.
            self._captures |= self._mode == "compile" and "graph" in modes
        else:
            self._cold, self._serve = job.cold, job.serve
        self._compiled: Step | None = None
        # Each copy's call as its launches, which also keeps a graph's operands alive.
        self._copies: list[Call] = []

    def first(self) -> Prepared:
        self._settings.apply()
        counts = counts_peaks(self._place)
        footprint = MemoryMeter(self._place, train=self._binder.train) if counts else None
        prepared = self._prepare(footprint)
        replicate = self._replicate if self._cold else None
        return replace(prepared, replicate=replicate, snippet=self._snippet())

    def _snippet(self) -> tuple[str, ...]:
        device, train = self._place.native, self._binder.train
        lines = snippet.lines(self._settings, device, self._precision, self._mode, train=train)
        return (*lines, *(snippet.capture() if self._captures else ()))

    def _replicate(self) -> Prepared:
        with translated():
            return self._prepare(None)

    def _compile(self, program: Step, operands: Sequence[Any]) -> Step:
        if self._compiled is None:
            if self._settings.attention is not None:
                # The compiler's error would hide why a kernel refused.
                program(*operands)
            self._compiled = compiled(program, operands, whole=not self._binder.own_code)
            # The compiler's garbage holds tensors.
            gc.collect()
        return self._compiled

    def _prepare(self, footprint: MemoryMeter | None) -> Prepared:
        bound = self._binder.bind(self._compile if self._mode == "compile" else None)
        call = bound.call
        self._copies.append(call)
        wait = self._place.waiter()
        if self._captures:
            graphs.warm(call, self._place.native.index)
        elif wait is not None:
            # A device refuses, or runs out of memory, only when it is called.
            wait(call())
        elif self._settings.attention is not None:
            call()
        if footprint is not None:
            footprint.settle()
        if self._captures:
            return self._captured(bound, footprint)
        prepared = self._prepared(call, bound.outputs, bound)
        if footprint is None:
            return prepared
        return replace(prepared, device_bytes=lambda: self._peak(footprint, call))

    def _peak(self, footprint: MemoryMeter, call: Call) -> int:
        peak, _ = footprint.during(call)
        self._place.api.synchronize()
        return peak

    def _captured(self, bound: Bound, footprint: MemoryMeter | None) -> Prepared:
        capture = partial(graphs.capture, bound.call, self._place.native.index)
        peak, (graph, result) = footprint.during(capture) if footprint else (None, capture())
        outputs = bound.outputs(result)
        # If the capture missed some work, stale outputs must not pass the check.
        operands = {operand.untyped_storage().data_ptr() for operand in bound.operands}
        for output in outputs:
            if output.untyped_storage().data_ptr() not in operands:
                output.fill_(torch.nan if output.is_floating_point() else 0)
        prepared = self._prepared(graph.replay, lambda _: outputs, bound)
        return replace(prepared, device_bytes=lambda: peak)

    def _prepared(self, run: Call, outputs_of: _Outputs, bound: Bound) -> Prepared:
        seen: set[tuple[torch.dtype, torch.device]] = set()

        def fetch(handle: Any) -> list[Array]:
            outputs = outputs_of(handle)
            seen.update((output.dtype, output.device) for output in outputs)
            return [download(output) for output in outputs]

        def inspect() -> Ran:
            if not seen:
                fetch(run())
            with translated():
                tf32 = readback.uses_tf32(bound, self._place, self._settings)
            return readback.ran(self._precision, self._place, bound, seen, tf32)

        return Prepared(
            run=run,
            wait=self._place.waiter(),
            fetch=fetch,
            inspect=inspect,
            profile=self._profile if self._kind in ("cuda", "xpu") else None,
            resume=self._settings.apply,
            feed=bound.feed,
            serve=self._server(run, outputs_of, bound),
        )

    def _server(
        self, run: Call, outputs_of: _Outputs, bound: Bound
    ) -> Callable[[], Sequence[Array]] | None:
        if not self._serve or self._kind == "cpu":
            return None
        return serving.server(
            self._place, bound.inputs, lambda: outputs_of(run()), own_streams=bound.custom
        )

    def _profile(self, run: Call, calls: int) -> Profile:
        self._settings.apply()
        try:
            return profiling.profile(self._place, run, calls)
        except NoProfile as absence:
            if self._kind != "cuda":
                raise
            try:
                # From the launches and not from `run`, since a replay cannot be captured.
                return graphs.time_replay(self._copies, calls, self._place.native.index)
            except NoProfile as failure:
                raise NoProfile(f"{absence}, and {failure}") from failure
