"""Makes a model's version in another precision, once, in the cache. Only workers import this."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from msgspec import json
from msgspec.structs import replace
from onnx import TensorProto, inliner

from flopwatt import __version__
from flopwatt.backends.base import (
    Backend,
    Quantised,
    QuantiseJob,
    QuantisingBackend,
    Unsupported,
)
from flopwatt.backends.onnx_opset import upgraded
from flopwatt.core.plan.records import Item
from flopwatt.forms.onnx.cast import cast
from flopwatt.forms.onnx.records import ModelCase, model_of
from flopwatt.forms.onnx.share import share_in
from flopwatt.graph.data import Array
from flopwatt.graph.onnx_reading import read_model, tensors_of
from flopwatt.models.cache import cached
from flopwatt.models.digests import digest_of
from flopwatt.models.inputs import inputs_of
from flopwatt.models.samples import read_samples
from flopwatt.schema.errors import UserError

# Converters pass a model as one message, which holds 2 GiB. They add to it as they work.
MAX_BYTES = 2 * 10**9
# With less than this share of its products in 8 bits, a model is not called int8.
_MIN_SHARE = 0.5
# Every converter writes at least this opset, or a format of its own.
_LOWEST_OPSET = 11
# Each type, and the first opset in which the usual layers take it.
_CASTS = {"fp16": (TensorProto.FLOAT16, _LOWEST_OPSET), "bf16": (TensorProto.BFLOAT16, 22)}
_BYTES = (TensorProto.INT8, TensorProto.UINT8)
_RECORD = "converted.json"

_Batches = Callable[[], Iterator[Mapping[str, Array]]]


def convert(item: Item, backend: Backend) -> ModelCase:
    """The item's model, with the files of its conversion in place of its own."""
    case, method = item.case, item.options["conversion"]
    model = model_of(case)
    if (size := sum(Path(file).stat().st_size for file in model.files)) > MAX_BYTES:
        raise Unsupported(
            f"flopwatt converts models of up to {MAX_BYTES / 1e9:g} GB, and this one has "
            f"{size / 1e9:.1f} GB; convert it yourself, and give that file with --variant"
        )
    label = f"{case.workload} to {case.precision} ({method})"
    recipe: list[object] = [digest_of(model.files), case.precision, method, __version__]
    if method == "cast":
        recipe.append(onnx.__version__)
        write = partial(_cast, model, case.precision)
    else:
        kind = item.target.device.kind
        if not isinstance(backend, QuantisingBackend):
            raise Unsupported(f"{item.target.backend} declares a quantiser, but has none")
        label += f" for {item.target.backend}:{kind}"
        recipe += [item.target.backend, backend.quantiser(), kind]
        batches = None
        if method == "static":
            batches, calibrated = _calibration(model)
            recipe.append(calibrated)
        write = partial(_quantise, model, backend, method, batches, kind)

    def make(folder: Path) -> None:
        (folder / _RECORD).write_bytes(json.encode(write(folder)))

    folder = cached(recipe, label, make)
    made = json.decode((folder / _RECORD).read_bytes(), type=Quantised)
    _check_share(made.share or 0, case.precision, method)
    files = tuple(str(folder / name) for name in (made.file, *made.weights))
    # Whatever opset it had, no runtime needs to convert it again.
    model = replace(model, files=files, opset=max(model.opset, _LOWEST_OPSET))
    if method == "cast":
        return replace(model, arithmetic=case.precision)
    arithmetic = model.arithmetic if method == "weights" else "int8"
    return replace(model, arithmetic=arithmetic, quantised=True, mixed=True)


def _check_share(share: float, precision: str, method: str) -> None:
    if share < _MIN_SHARE:
        advice = "; convolutions need --samples to calibrate them" if method == "dynamic" else ""
        raise Unsupported(
            f"the conversion ({method}) puts only {math.floor(share * 100)}% of the model's "
            f"products in {precision}{advice}"
        )


def _cast(model: ModelCase, precision: str, folder: Path) -> Quantised:
    element, opset = _CASTS[precision]
    proto = _whole(model, opset)
    cast(proto, element)
    onnx.save(proto, file := folder / "model.onnx")
    return Quantised(file=file.name, share=share_in([element], file, model))


def _quantise(
    model: ModelCase,
    backend: QuantisingBackend,
    method: str,
    batches: _Batches | None,
    kind: str,
    folder: Path,
) -> Quantised:
    job = QuantiseJob(
        model=_whole(model).SerializeToString(),
        method=method,
        calibration=batches,
        device_kind=kind,
        folder=folder,
    )
    made = backend.quantise(job)
    if made.share is None:
        return replace(made, share=share_in(_BYTES, folder / made.file, model))
    return made


def _whole(model: ModelCase, opset: int = 0) -> Any:
    """With its weights inside, its functions inlined, and in at least that opset."""
    file = Path(model.files[0])
    proto = onnx.load(file, load_external_data=False)
    # onnx's own reader refuses weights behind a link, as in a hub's cache.
    for tensor in tensors_of(proto.graph):
        if tensor.data_location == TensorProto.EXTERNAL:
            entry = {each.key: each.value for each in tensor.external_data}
            with (file.parent / entry["location"]).open("rb") as stream:
                stream.seek(int(entry.get("offset", 0)))
                tensor.raw_data = stream.read(int(entry.get("length", -1)))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    if proto.functions:
        proto = inliner.inline_local_functions(proto)
    # Old exporters list weights as inputs too, and a runtime then may not treat them as constant.
    names = {port.name for port in model.inputs}
    for port in [port for port in proto.graph.input if port.name not in names]:
        proto.graph.input.remove(port)
    proto.ir_version = max(proto.ir_version, 4)
    return upgraded(proto, opset)


def _calibration(model: ModelCase) -> tuple[_Batches, object]:
    """The batches that calibrate, and all that decides their values."""
    assert model.calibration is not None
    file, digest = model.calibration
    samples, _ = read_samples(file, [port.name for port in model.inputs]).split()
    if samples.digest != digest:
        raise UserError(f"{file} changed during the run.", "Start a new run.")
    timed = inputs_of(model)
    if set(samples.arrays) != set(timed):
        # The other inputs keep the case's values, and so its batch.
        return partial(samples.feeds, timed), [digest, model.inputs, digest_of([model.given])]

    def singly() -> Iterator[Mapping[str, Array]]:
        ports = read_model(Path(model.files[0])).inputs
        fixed = any(isinstance(dim, int) for port in ports for dim in (port.dims or ())[:1])
        # One at a time needs the least memory, and gives one model for every batch size.
        return samples.feeds(timed if fixed else {name: a[:1] for name, a in timed.items()})

    return singly, digest
