"""From any ONNX model and its named arrays to a call that is ready to time."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from flopwatt.backends.base import NoProfile, Prepared, Profile, Unsupported
from flopwatt.backends.onnxruntime.binding import Operands
from flopwatt.backends.onnxruntime.profiling import WARM_CALLS, device_time, record
from flopwatt.backends.onnxruntime.readback import declined, read_back
from flopwatt.backends.onnxruntime.session import SerialisedModel, Session, Setup
from flopwatt.graph.data import Array, aligned_copy, aligned_empty

# Off the CPU, each session compiles the model again and holds library handles of its own.
MAX_DEVICE_SESSIONS = 256


class Calls:
    """A model's call on `inputs`, and its replicas. `outputs` are buffers for its results."""

    def __init__(
        self,
        model: SerialisedModel,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
        setup: Setup,
        *,
        slot: str,
        precision: str,
        cold: bool = False,
        serve: bool = False,
        has_weights: bool = True,
    ) -> None:
        self._slot, self._precision = slot, precision
        self._serves = serve and slot != "cpu"
        # A session packs its weights into memory of its own, so a replica needs a new session.
        self._one_session = not has_weights and not setup.may_capture
        self._session = Session(model, replace(setup, pooled=cold and not self._one_session))
        self._operands = [Operands(self._session, inputs, outputs)]

    def declined(self) -> tuple[str, ...]:
        return declined(self._session)

    def first(self) -> Prepared:
        on_cpu = self._session.setup.provider.kind == "cpu"
        call = self._prepared(self._session, self._operands[0])
        return replace(call, replicate=self._replicate, profile=None if on_cpu else self._profile)

    def _prepared(self, session: Session, operands: Operands) -> Prepared:
        return Prepared(
            run=operands.runner(session),
            feed=operands.feeder(session),
            fetch=lambda _: operands.fetch(),
            inspect=lambda: read_back(session, operands, self._slot, self._precision),
            serve=operands.server(session) if self._serves else None,
            snippet=session.snippet,
        )

    def _replicate(self) -> Prepared:
        session, first = self._session, self._operands[0]
        if not self._one_session:
            if session.setup.provider.kind != "cpu" and len(self._operands) >= MAX_DEVICE_SESSIONS:
                raise Unsupported(
                    f"too small for cold caches: each copy of its weights needs a session, "
                    f"and {MAX_DEVICE_SESSIONS} do not fill the cache"
                )
            model = replace(session.model, detached=_copied(session.model.detached))
            session = Session(model, session.setup)
        outputs = {name: aligned_empty(a.shape, a.dtype) for name, a in first.outputs.items()}
        # An upload is a copy already.
        inputs = first.inputs if first.on_device else _copied(first.inputs)
        self._operands.append(Operands(session, inputs, outputs))
        return self._prepared(session, self._operands[-1])

    def _profile(self, _run: Callable[[], Any], calls: int) -> Profile:
        """`_run` belongs to the timed session, so a second session uses the same buffers."""
        if self._session.setup.provider.cards is None:
            raise NoProfile("ONNX Runtime's profile has no device kernels for this provider")
        if len(self._operands) > 1 and not self._one_session:
            raise NoProfile("each cold copy has its own session, and a profile covers only one")
        # A whole turn first, so that every buffer has been evicted by the others.
        warm = max(WARM_CALLS, len(self._operands))
        return device_time(record(self._session, self._operands, warm + calls), calls)


def _copied(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: aligned_copy(array) for name, array in arrays.items()}
