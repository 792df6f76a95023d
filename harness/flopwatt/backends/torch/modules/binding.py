"""A user's module as the adapter times it."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from flopwatt.backends.base import ModuleJob, Unsupported
from flopwatt.backends.errors import first_line
from flopwatt.backends.torch.binding import Bound, Compile
from flopwatt.backends.torch.modules.model import FLOATS, Model, tensors_in


class ModuleBinder:
    own_code = True
    train = False

    def __init__(self, job: ModuleJob, device: torch.device) -> None:
        self._job, self._device = job, device
        self._model: Model | None = None

    def bind(self, compile: Compile | None) -> Bound:
        job = self._job
        if self._model is None:
            # tf32 is a switch, and its tensors are fp32.
            cast = job.precision if job.precision in FLOATS else None
            model = self._model = job.model().placed(self._device, cast)
        else:
            model = self._model.copy()
        inputs = model.tensors(job.inputs, self._device)
        args, kwargs = model.arguments(inputs)
        plain = call = partial(model.module, *args, **kwargs)
        if job.options.get("conversion") == "cast":
            _try_cast(plain, job.precision)
        if compile is not None:
            operands = (model.module, args, kwargs)
            call = partial(compile(_apply, operands), *operands)
        weights = [(x.dtype, x.device) for x in model.weights if x.dtype == FLOATS[model.precision]]

        def feed() -> None:
            for held, value in zip(inputs, model.tensors(job.inputs), strict=True):
                held.copy_(value)

        return Bound(
            call=call,
            plain=plain,
            operands=[*inputs, *model.weights],
            inputs=inputs,
            outputs=_outputs,
            feed=feed,
            integer_kernels=model.integer_kernels,
            computes_in=weights[0] if weights else (FLOATS[model.precision], inputs[0].device),
        )


def _apply(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return module(*args, **kwargs)


def _outputs(result: Any) -> list[torch.Tensor]:
    return [tensor for _, tensor in tensors_in(result, "")]


def _try_cast(call: partial[Any], precision: str) -> None:
    try:
        call()
    except RuntimeError as error:
        # Its code makes tensors of a fixed type, which then meet the weights.
        if not any(sign in str(error).lower() for sign in ("type", "overflow")):
            raise
        raise Unsupported(f"the module fails in {precision}: {first_line(error)}") from error
