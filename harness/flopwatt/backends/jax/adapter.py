"""Moves a job's data to its device and back, and reads back how its program ran."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jaxlib.version
import numpy as np

from flopwatt.backends.base import Device, Job, Prepared, Profile, TransferJob
from flopwatt.backends.built_in import declared
from flopwatt.backends.jax import (
    calls,
    collectives,
    cpu,
    data_parallel,
    devices,
    group,
    hlo,
    link,
    readback,
    snippet,
    trace,
)
from flopwatt.backends.jax.program import build, bytes_held, host_operands, translated_errors, width
from flopwatt.backends.ranks import CollectiveJob, Group, Peers
from flopwatt.graph.data import Array, aligned_copy
from flopwatt.graph.program import as_outputs
from flopwatt.schema.result import Ran

# Handing a CPU call to another thread costs about 25 µs. JAX reads this once, when it starts.
jax.config.update("jax_cpu_enable_async_dispatch", False)  # type: ignore[no-untyped-call]


class JaxBackend:
    def devices(self) -> Sequence[Device]:
        return declared("jax", devices.discover())

    def versions(self) -> dict[str, str]:
        own = {"jax": jax.__version__, "jaxlib": jaxlib.version.__version__}
        return own | devices.library_versions()

    def prepare(self, job: Job) -> Prepared:
        if job.parallel:
            with translated_errors():
                return data_parallel.prepare(job, job.parallel)
        executable = _Executable(job)
        operands = host_operands(job, executable.program.orders)
        lines = tuple(snippet.lines(job, executable.place))
        call = replace(executable.bind(operands), snippet=lines)
        if not job.cold:
            return call
        # Copied on the host, since JAX's CPU device shares the memory that it is given.
        return replace(call, replicate=lambda: executable.bind([*map(aligned_copy, operands)]))

    def transfer(self, job: TransferJob) -> Prepared:
        with translated_errors():
            return link.prepare(job)

    def collective(self, job: CollectiveJob) -> Prepared:
        with translated_errors():
            return collectives.prepare(job)

    def join(self, device: Device, peers: Peers) -> Group:
        return group.join(device, peers)


class _Executable:
    """A compiled job, which serves every copy of its data."""

    def __init__(self, job: Job) -> None:
        self.place = devices.locate(job.device)
        with width(job.precision):
            self.program = build(job, self.place)
        self._asked, self._cold = job.precision, job.cold
        self._plain = self.program.output_restorer(job)
        self._on_cpu = self.place.kind == "cpu"
        # The sources, where requests have inputs to send.
        self._served = job.graph.sources if job.serve and not self._on_cpu else None
        shapes = self.program.compiled.out_info
        self._backlog = calls.QueueLimit(
            calls.waiter(several=isinstance(shapes, tuple | list)),
            sum(shape.size * shape.dtype.itemsize for shape in as_outputs(shapes)),
            job.device.memory_bytes,
        )
        # The devices that fetched outputs lay on.
        self._seen: set[Any] = set()

    def bind(self, data: Sequence[Array]) -> Prepared:
        with translated_errors(), width(self._asked):
            operands = [jax.device_put(array, self.place.handle) for array in data]
            calls.wait_for_all(operands)
        run = self._backlog.limit(partial(self.program.compiled, *operands))
        if self.program.recycles:
            run = calls.recycling(self.program.compiled, [operands[0] * 0], operands)
        elif self._cold:
            run = calls.keeping_outputs(run)
        return Prepared(
            run=run,
            wait=self._backlog.wait,
            fetch=self._fetch,
            inspect=partial(self._inspect, run),
            profile=None if self._on_cpu or self.place.is_plugin else self._profile,
            device_bytes=None if self._on_cpu else partial(bytes_held, self.program.compiled),
            serve=self._server(data, operands),
            decode=self._plain,
        )

    def _server(
        self, data: Sequence[Array], operands: Sequence[Any]
    ) -> Callable[[], Sequence[Array]] | None:
        if self._served is None:
            return None
        # JAX sends a NumPy argument on every call, through pinned memory of its own.
        arguments = [
            there if source.weight else np.asarray(here, order="C")
            for source, here, there in zip(self._served, data, operands, strict=True)
        ]
        compiled, asked = self.program.compiled, self._asked

        def serve() -> list[Array]:
            with width(asked):
                outputs = as_outputs(compiled(*arguments))
            for output in outputs:
                output.copy_to_host_async()
            # Each call's outputs are fresh arrays, of which JAX has kept no copy on the host.
            return [np.asarray(output) for output in outputs]

        return serve

    def _fetch(self, result: Any) -> list[Array]:
        self._seen.update(*(output.devices() for output in as_outputs(result)))
        if self.program.recycles:
            # NumPy would share the memory, which JAX then could not write again.
            result = [output.copy() for output in result]
        return self._plain([np.asarray(output) for output in as_outputs(result)])

    def _inspect(self, run: calls.Run) -> Ran:
        if not self._seen:
            self._fetch(run())
        reading = readback.read(self._asked, self.program, self.place)
        return Ran(
            precision=reading.precision,
            device=", ".join(sorted({self.place.name(handle) for handle in self._seen})),
            threads=cpu.threads() if self._on_cpu else None,
            emulated=reading.emulated,
            # Only the plugin knows on what it computes.
            placement_unproved=self.place.is_plugin,
        )

    def _profile(self, run: calls.Run, count: int) -> Profile:
        kind, ordinal = self.place.kind, self.place.handle.local_hardware_id
        launches = 0 if kind == "tpu" else hlo.launches(self.program.text())
        recorded = trace.record(run, self._backlog.wait, count)
        return trace.profile_in(recorded, kind, ordinal, count, launches)
