"""Named arrays, bound to a session once: in the device's memory where the provider has any."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import onnxruntime as ort

from flopwatt.backends.base import Unsupported
from flopwatt.backends.onnxruntime.errors import restated, translated
from flopwatt.backends.onnxruntime.session import Session, bits, element_type, share
from flopwatt.graph.data import Array, aligned_empty

_NO_ALLOCATOR = "Can't allocate memory on the device"


class Operands:
    """One call's buffers. On the host they are the given C-order arrays themselves.

    `outputs` gives each output's shape and type, in the order that `fetch` returns them.
    """

    # The runtime's options for each call, if it needs any.
    run_options: Any = None

    def __init__(
        self, session: Session, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
    ) -> None:
        self.inputs, self.outputs = inputs, outputs
        arrays = [*inputs.values(), *outputs.values()]
        self._place = _place(session)
        uploaded = None if self._place is None else _upload(arrays, self._place)
        self.on_device = uploaded is not None
        # The runtime borrows these and does not keep them alive.
        self._values = uploaded or [share(array) for array in arrays]
        # The binding of the last `runner`.
        self._latest: Any = None

    def runner(self, session: Session) -> Callable[[], None]:
        """One call of `session` on these buffers, which returns when the device has finished."""
        # Below the Python wrappers, which repeat their checks on every call.
        call, binding = session.native._sess.run_with_iobinding, self._bind(session)

        def run(_keep_alive: object = session) -> None:
            try:
                call(binding, self.run_options)
            except Exception as error:
                raise restated(error) from None

        if session.setup.provider.on_host:
            return run
        # Some providers return as soon as work on device buffers is queued.
        finish = binding.synchronize_outputs

        def run_and_wait() -> None:
            run()
            finish()

        return run_and_wait

    def server(self, session: Session) -> Callable[[], Sequence[Array]] | None:
        """One whole request. None where this build cannot write to the device's buffers again."""
        run, binding = self.runner(session), self._latest
        send, receive = self._sender(session, binding), self._receiver(binding)
        try:
            with translated():
                send()
        except RuntimeError:
            return None

        def serve() -> Sequence[Array]:
            send()
            run()
            return receive()

        return serve

    def feeder(self, session: Session) -> Callable[[], None]:
        """Sends the inputs again to the call of the last `runner`."""
        binding = self._latest
        return lambda: self._sender(session, binding)()

    def _sender(self, session: Session, binding: Any) -> Callable[[], None]:
        held = list(zip(self.inputs.items(), self._values, strict=False))
        if session.setup.provider.on_host:
            return lambda: None
        if self.on_device:
            # In place, since a captured graph reads the addresses that it was captured with.
            steps = [partial(value.update_inplace, bits(array)) for (_, array), value in held]
        else:
            # The runtime copies an input to its device as it is bound, and not as it runs.
            bind = binding.bind_ortvalue_input
            steps = [partial(bind, name, value._ortvalue) for (name, _), value in held]
            steps.append(binding.synchronize_inputs)

        def send() -> None:
            for step in steps:
                step()

        return send

    def _receiver(self, binding: Any) -> Callable[[], Sequence[Array]]:
        arrays = list(self.outputs.values())
        if not self.on_device:
            return lambda: arrays
        pairs = list(zip(self._values[len(self.inputs) :], arrays, strict=True))
        return lambda: [value.numpy().view(like.dtype) for value, like in pairs]

    def fetch(self) -> list[Array]:
        """The last call's outputs, on the host."""
        if not self.on_device:
            return [output.copy() for output in self.outputs.values()]
        pairs = zip(self._values[len(self.inputs) :], self.outputs.values(), strict=True)
        return [value.numpy().view(like.dtype).copy() for value, like in pairs]

    def _bind(self, session: Session) -> Any:
        self._latest = binding = session.native.io_binding()._iobinding
        named = [*self.inputs.items(), *self.outputs.items()]
        with translated():
            for index, ((name, array), value) in enumerate(zip(named, self._values, strict=True)):
                is_input = index < len(self.inputs)
                if self.on_device:
                    # By address, which gives the uploaded bits their real type.
                    bind = binding.bind_input if is_input else binding.bind_output
                    device = ort.OrtDevice.make(*self._place or ())._get_c_device()
                    bind(name, device, element_type(array), array.shape, value.data_ptr())
                else:
                    bind = binding.bind_ortvalue_input if is_input else binding.bind_ortvalue_output
                    bind(name, value._ortvalue)
            binding.synchronize_inputs()
        return binding


class Buffer:
    """Zeros in the provider's memory, which outlive a call and can be bound in any shape."""

    def __init__(self, session: Session, size: int, dtype: Any) -> None:
        array = aligned_empty((size,), dtype)
        array.fill(0)
        self._dtype, self._element = array.dtype, element_type(array)
        place = _place(session)
        self._device = ort.OrtDevice.make(*place or ("cpu", 0))._get_c_device()
        if place is None:
            # It keeps the array alive.
            self._value = ort.OrtValue.ortvalue_from_numpy(bits(array))
        elif uploaded := _upload([array], place):
            self._value = uploaded[0]
        else:
            raise Unsupported("this build gives Python no way to the device's memory")

    def arguments(self, shape: Sequence[int], start: int = 0) -> tuple[Any, ...]:
        """What a binding takes after a name, for the elements from `start` on."""
        address = self._value.data_ptr() + start * self._dtype.itemsize
        return self._device, self._element, shape, address

    def change(self, edit: Callable[[Array], None]) -> None:
        """Has `edit` alter a copy on the host, which then replaces the contents."""
        array = self._value.numpy().copy()
        edit(array)
        self._value.update_inplace(array)


def _place(session: Session) -> tuple[str, int, int] | None:
    """The device's type, number and vendor."""
    memory = session.setup.provider.memory
    if memory is None or not session.has_provider:
        return None
    return memory[0], session.setup.ordinal, memory[1]


def _upload(arrays: list[Array], place: tuple[str, int, int]) -> list[Any] | None:
    """None where this build gives Python no way to the device's memory."""
    try:
        with translated():
            return [ort.OrtValue.ortvalue_from_numpy(bits(array), *place) for array in arrays]
    except RuntimeError as error:
        if _NO_ALLOCATOR in str(error):
            return None
        raise
