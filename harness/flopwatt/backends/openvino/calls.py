"""From any OpenVINO model and its inputs to a call, with its pipeline, replicas and profile."""

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import openvino as ov

from flopwatt.backends.base import NoProfile, Prepared, Profile, Unsupported
from flopwatt.backends.openvino import properties, snippet
from flopwatt.backends.openvino.devices import OpenVinoDevice, optional
from flopwatt.backends.openvino.errors import cause, raise_if_no_memory, translate, translated
from flopwatt.backends.openvino.profiler import profile_layers
from flopwatt.backends.openvino.readback import read_back
from flopwatt.backends.openvino.requests import BoundRequest, bind, blocking, dtype_of, server
from flopwatt.graph.data import Array, aligned_copy
from flopwatt.schema.result import Ran


@dataclass(frozen=True, kw_only=True)
class _Work:
    site: OpenVinoDevice
    model: Any
    # In the model's order.
    inputs: Sequence[Array]
    precision: str
    threads: int
    user: Mapping[str, str]
    serve: bool
    # As in `ModelJob.mixed`.
    mixed: bool
    overrides: Mapping[str, Any]
    describe: Callable[[Ran, Any], Ran] | None

    def for_latency(self) -> dict[str, Any]:
        config = properties.for_latency(self.site, self.precision, self.threads, self.user)
        return {**config, **self.overrides}

    def for_throughput(self) -> dict[str, Any]:
        config = properties.for_throughput(self.site, self.precision, self.threads, self.user)
        return {**config, **self.overrides}

    def inspect(self, compiled: Any, bound: BoundRequest, *, all_streams: bool = False) -> Ran:
        ran = read_back(
            self.site,
            compiled,
            self.precision,
            copies=bound.copies(),
            all_streams=all_streams,
            mixed=self.mixed,
        )
        return self.describe(ran, compiled) if self.describe else ran


def prepare_model(
    site: OpenVinoDevice,
    model: Any | Path,
    inputs: Mapping[str, Array],
    *,
    precision: str,
    threads: int,
    options: Mapping[str, str],
    has_weights: bool = True,
    serve: bool = False,
    mixed: bool = False,
    overrides: Mapping[str, Any] | None = None,
    describe: Callable[[Ran, Any], Ran] | None = None,
) -> Prepared:
    """`model` is an `ov.Model` or a file. Its free dimensions are fixed to those of `inputs`.

    `overrides` replace flopwatt's own properties. `describe` adds to what is read back from a
    compiled model.
    """
    if precision not in site.device.precisions:
        raise Unsupported(f"{site.device.name or site.name} has no {precision}")
    user = properties.chosen(site, options)
    with translated():
        if isinstance(model, Path):
            model = site.core.read_model(model)
        is_free = any(port.partial_shape.is_dynamic for port in model.inputs)
        arrays = _in_order(model, inputs)
        shapes = [array.shape for array in arrays] if is_free else []
        if shapes:
            model.reshape({index: ov.PartialShape(list(s)) for index, s in enumerate(shapes)})
        work = _Work(
            site=site,
            model=model,
            inputs=arrays,
            precision=precision,
            threads=threads,
            user=user,
            serve=serve and site.kind != "cpu",
            mixed=mixed,
            overrides=overrides or {},
            describe=describe,
        )
        device_bytes = memory_meter(site)
        compiled = _compile(work, work.for_latency())
        call = _call(work, compiled)
    on_cpu = site.kind == "cpu"
    one_lane = on_cpu and properties.has_one_stream(threads, user)
    return replace(
        call,
        pipeline=None if one_lane else partial(_pipeline, work),
        profile=None if on_cpu else partial(_profile, work, call.run),
        replicate=partial(_replica, work, None if has_weights else compiled),
        device_bytes=device_bytes,
        snippet=tuple(snippet.lines(site.name, work.for_latency(), shapes)),
    )


def _in_order(model: Any, inputs: Mapping[str, Array]) -> list[Array]:
    arrays = []
    for port in model.inputs:
        array = next((inputs[name] for name in port.names if name in inputs), None)
        if array is None:
            raise ValueError(f"no value is given for the input {port.any_name}")
        # The runtime is handed bare bytes, and would read them as its own type.
        if array.dtype != (dtype := dtype_of(port.element_type)):
            raise ValueError(f"the input {port.any_name} takes {dtype}, not {array.dtype}")
        arrays.append(array if array.flags.c_contiguous else aligned_copy(array))
    return arrays


def _compile(work: _Work, config: Mapping[str, Any]) -> Any:
    return compile_for(work.site, work.model, config, work.user)


def compile_for(
    site: OpenVinoDevice, model: Any, config: Mapping[str, Any], user: Mapping[str, str]
) -> Any:
    """`user` is the part of `config` that the user gave."""
    try:
        return site.core.compile_model(model, site.name, dict(config))
    except RuntimeError as error:
        raise_if_no_memory(error)
        # The message need not name the property. It is to blame if the plainest model fails too.
        if user and not _accepts(site, config):
            given = ", ".join(f"{key}={value}" for key, value in user.items())
            raise Unsupported(f"OpenVINO rejects {given}: {cause(error)}") from error
        raise


def _accepts(site: OpenVinoDevice, config: Mapping[str, Any]) -> bool:
    x = ov.op.Parameter(ov.Type.f16, ov.Shape([1, 16]))
    try:
        site.core.compile_model(ov.Model([ov.opset13.relu(x)], [x]), site.name, dict(config))
    except RuntimeError:
        return False
    return True


def _call(work: _Work, compiled: Any) -> Prepared:
    bound = bind(work.site, compiled, compiled.create_infer_request(), work.inputs)
    return Prepared(
        run=blocking(work.site, bound),
        feed=bound.feed,
        fetch=lambda _: bound.fetch(),
        inspect=partial(work.inspect, compiled, bound),
        serve=server(work.site, compiled, work.inputs) if work.serve else None,
    )


@translated()
def _pipeline(work: _Work) -> Prepared:
    site = work.site
    compiled = _compile(work, work.for_throughput())
    depth = max(1, compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS"))
    queue = ov.AsyncInferQueue(compiled, depth)
    requests = [bind(site, compiled, queue[index], work.inputs) for index in range(depth)]
    idle, start = queue.get_idle_request_id, super(ov.AsyncInferQueue, queue).start_async
    no_inputs: dict[int, Array] = {}

    def run(_keep_alive: object = requests) -> int:
        try:
            # Blocks until a request is free, and names the one that `start` will take.
            number: int = idle()
            start(no_inputs, None)
        except Exception as error:
            translate(error)
            raise
        return number

    def wait(_: int) -> None:
        with translated():
            queue.wait_all()

    return Prepared(
        run=run,
        wait=wait,
        fetch=lambda number: requests[number].fetch(),
        inspect=partial(work.inspect, compiled, requests[0], all_streams=True),
        depth=depth,
    )


@translated()
def _replica(work: _Work, shared: Any | None) -> Prepared:
    work = replace(work, inputs=[aligned_copy(array) for array in work.inputs])
    if shared is not None:
        return _call(work, shared)
    # The requests of one compiled model share its weights, and so would a plain clone.
    model = work.model.clone()
    for node in model.get_ops():
        if node.get_type_name() == "Constant":
            copy = ov.op.Constant(node.get_tensor_view(), shared_memory=False)
            node.output(0).replace(copy.output(0))
    # From a cache, each copy would map the same file.
    user = {key: value for key, value in work.user.items() if key != "CACHE_DIR"}
    work = replace(work, model=model, user=user)
    return _call(work, _compile(work, work.for_latency()))


def _profile(work: _Work, timed: object, run: object, calls: int) -> Profile:
    if run is not timed:
        raise NoProfile("OpenVINO profiles a model of its own, whose caches would not be cold")
    try:
        compiled = _compile(work, work.for_latency() | {"PERF_COUNT": True})
        bound = bind(work.site, compiled, compiled.create_infer_request(), work.inputs)
        return profile_layers(bound.request, blocking(work.site, bound), calls)
    except (RuntimeError, Unsupported, MemoryError) as error:
        raise NoProfile(f"OpenVINO cannot profile this model: {cause(error)}") from error


def memory_meter(site: OpenVinoDevice) -> Callable[[], int | None] | None:
    """What the GPU plugin allocates from now on, which for static shapes it then keeps."""
    if site.kind != "gpu":
        return None
    # An earlier case's memory must not be freed between the two readings.
    gc.collect()

    def allocated() -> int | None:
        pools = optional(site.core, site.name, "GPU_MEMORY_STATISTICS")
        if pools is None:
            return None
        discrete = site.device.memory_bytes is not None
        return sum(size for pool, size in pools.items() if not (discrete and pool == "usm_host"))

    before = allocated()

    def grown() -> int | None:
        now = allocated()
        return None if before is None or now is None or now <= before else now - before

    return grown
