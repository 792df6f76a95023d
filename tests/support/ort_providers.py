"""ONNX Runtime with providers that it lacks: the real CPU session, dressed as another."""

import inspect
import json
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import create_autospec

from flopwatt.backends.quiet import silence_telemetry

silence_telemetry()

import onnxruntime as ort  # noqa: E402

CPU = "CPUExecutionProvider"
_Session, _upload, _make = (
    ort.InferenceSession,
    ort.OrtValue.ortvalue_from_numpy,
    ort.OrtDevice.make,
)


class Runtime:
    """Offers `shorts`. A call on device buffers does its work only when it is waited for."""

    def __init__(self, monkeypatch, *shorts):
        self.offered = [f"{short}ExecutionProvider" for short in (*shorts, "Azure", "CPU")]
        # Listed, but their libraries do not load.
        self.broken = set()
        # Op types that go to another provider than the first.
        self.handed = {}
        self.assignment_info = True
        self.allocator = self.updates = True
        # Microseconds of each node's kernel, or None in a build without GPU profiling.
        self.kernel_us = None
        self.sessions, self.uploads = [], []
        monkeypatch.setattr(ort, "get_available_providers", lambda: self.offered)
        monkeypatch.setattr(ort, "preload_dlls", create_autospec(ort.preload_dlls))
        monkeypatch.setattr(ort, "InferenceSession", self._session)
        monkeypatch.setattr(ort.OrtValue, "ortvalue_from_numpy", self._upload)
        monkeypatch.setattr(ort.OrtDevice, "make", self._device)

    def _session(self, *args, **kwargs):
        given = inspect.signature(_Session).bind(*args, **kwargs).arguments
        self.sessions.append(Session(self, **given))
        return self.sessions[-1]

    def _device(self, *place):
        _make(*place)
        return _make("cpu", 0)

    def _upload(self, array, *place):
        if not self.allocator:
            native = ort.capi.onnxruntime_pybind11_state.OrtValue
            return native.ortvalue_from_numpy(array, _make(*place)._get_c_device())
        inspect.signature(_upload).bind(array, *place)
        self.uploads.append(place)
        copy = array.copy()

        def update_inplace(data):
            if not self.updates:
                raise RuntimeError("Unsupported device: Cannot update the OrtValue on this device")
            assert (data.dtype, data.shape) == (copy.dtype, copy.shape)
            copy[...] = data

        return SimpleNamespace(
            data_ptr=lambda: copy.ctypes.data, numpy=copy.copy, update_inplace=update_inplace
        )


class Session:
    def __init__(self, runtime, path_or_bytes, sess_options, providers, kwargs):
        assert kwargs == {"enable_fallback": 0}
        self.runtime, self.chain, self.options = runtime, dict(providers), sess_options
        # Keeps the nodes as they are, which the CPU's optimiser would fuse.
        sess_options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        sess_options.add_session_config_entry("session.disable_cpu_ep_fallback", "0")
        self.real = _Session(path_or_bytes, sess_options, [CPU])
        self._sess, self.get_outputs, self.run = self, self.real.get_outputs, self.real.run
        self.used, self.run_options = [], []
        if runtime.assignment_info and hasattr(self.real, "get_provider_graph_assignment_info"):
            self.get_provider_graph_assignment_info = self._assigned

    def get_providers(self):
        return [*(name for name in self.chain if name not in self.runtime.broken), CPU]

    def get_provider_options(self):
        return self.chain

    def _provider(self, op):
        return self.runtime.handed.get(op, self.get_providers()[0])

    def _assigned(self):
        return [
            SimpleNamespace(ep_name=self._provider(node.op_type), get_nodes=lambda n=node: [n])
            for part in self.real.get_provider_graph_assignment_info()
            for node in part.get_nodes()
        ]

    def io_binding(self):
        return SimpleNamespace(_iobinding=Binding(self.real, not self.runtime.allocator))

    def run_with_iobinding(self, binding, run_options):
        self.used.append(binding)
        self.run_options.append(run_options)
        binding.queued += 1

    def end_profiling(self):
        path = Path(self.real.end_profiling())
        events, first_call = [], True
        for event in json.loads(path.read_text()):
            events.append(event)
            first_call &= event["name"] != "model_run"
            if "provider" in event["args"]:
                op = event["args"]["op_name"]
                event["args"]["provider"] = self._provider(op)
                if self.runtime.kernel_us is not None:
                    kernel = {"cat": "Kernel", "ts": 1000 * len(events), "args": {"op_name": op}}
                    name = "tuning" if first_call else f"{op}_kernel"
                    events.append({**kernel, "name": name, "dur": self.runtime.kernel_us})
        path.write_text(json.dumps(events))
        return str(path)


class Binding:
    def __init__(self, session, copies):
        self.copies, self.copied = copies, {}
        self.session, self.real, self.queued = session, session.io_binding()._iobinding, 0

    def __getattr__(self, name):
        return getattr(self.real, name)

    def bind_ortvalue_input(self, name, value):
        """Where the provider has memory, the runtime copies an input there as it is bound."""
        if self.copies:
            self.copied[name] = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
                value.numpy().copy(), value.element_type()
            )
            value = self.copied[name]._ortvalue
        self.real.bind_ortvalue_input(name, value)

    def synchronize_outputs(self):
        for _ in range(self.queued):
            self.session._sess.run_with_iobinding(self.real, None)
        self.queued = 0
