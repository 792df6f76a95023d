"""Stand-ins for OpenVINO's GPU and NPU plugins. The arithmetic is the real CPU plugin's.

A request computes only when it is waited for, so a missing wait leaves its outputs unwritten.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from types import SimpleNamespace

from flopwatt.backends.openvino.adapter import ov  # with telemetry silenced

PCIInfo, Type = ov._pyopenvino.properties.device.PCIInfo, ov._pyopenvino.properties.device.Type
REAL = ov.Core()
DYNAMIC_GROUP = "DYNAMIC_QUANTIZATION_GROUP_SIZE"
SETTABLE = ("PERFORMANCE_HINT", "NUM_STREAMS", "PERF_COUNT", "INFERENCE_PRECISION_HINT")


def gpu(uuid, bus, discrete=True):
    return {
        "FULL_DEVICE_NAME": f"Intel(R) Graphics {bus}",
        "DEVICE_ARCHITECTURE": "GPU: vendor=0x8086 arch=v12.70.4",
        "DEVICE_UUID": uuid * 32,
        "DEVICE_PCI_INFO": PCIInfo(0, bus, 0, 0),
        "DEVICE_TYPE": Type.DISCRETE if discrete else Type.INTEGRATED,
        "GPU_DEVICE_TOTAL_MEM_SIZE": 2**34,
        "OPTIMIZATION_CAPABILITIES": ["FP32", "BIN", "FP16", "INT8", "EXPORT_IMPORT"],
        "SUPPORTED_PROPERTIES": dict.fromkeys((*SETTABLE, "GPU_QUEUE_THROTTLE"), "RW"),
        "GPU_MEMORY_STATISTICS": {"cl_mem": 1000, "usm_host": 0},
    }


def npu(bus=0):
    return {
        "FULL_DEVICE_NAME": "Intel(R) AI Boost",
        "DEVICE_UUID": "8" * 32,
        "DEVICE_PCI_INFO": PCIInfo(0, bus, 11, 0),
        "DEVICE_TYPE": Type.INTEGRATED,
        "OPTIMIZATION_CAPABILITIES": ["FP16", "INT8", "EXPORT_IMPORT"],
        "SUPPORTED_PROPERTIES": dict.fromkeys(SETTABLE, "RW"),
    }


def layer(kind, microseconds, status="EXECUTED"):
    info = ov.ProfilingInfo()
    info.node_type, info.exec_type = kind, "jit"
    info.status = getattr(ov.ProfilingInfo.Status, status)
    info.real_time, info.cpu_time = timedelta(microseconds=microseconds), timedelta(seconds=1)
    return info


def _lookup(table, key):
    if key not in table:
        raise RuntimeError(f"Exception from core.cpp:268:\nUnsupported property {key}\n")
    return table[key]


@dataclass
class Core:
    # Properties by OpenVINO's name for the device.
    devices: dict
    layers: list = field(default_factory=list)
    # What compiled models say, in place of the truth.
    claims: dict = field(default_factory=dict)
    remote: bool = True
    # From a model's properties: how many activations share an int8 scale, or 0 for floats.
    rounds: Callable = lambda config: config.get(DYNAMIC_GROUP, 0)
    compiled: list = field(default_factory=list)
    read_model = REAL.read_model

    def get_property(self, device_name, property):
        if device_name == "CPU":
            return REAL.get_property(device_name, property)
        names = [name for name in self.devices if name.startswith(device_name)]
        if property == "AVAILABLE_DEVICES":
            return [name.partition(".")[2] for name in names]
        return _lookup(self.devices[names[0]], property)

    def compile_model(self, model, device_name, config):
        for key in config.keys() - {"ALLOW_AUTO_BATCHING"}:
            _lookup(self.get_property(device_name, "SUPPORTED_PROPERTIES"), key)
        self.compiled.append(CompiledModel(self, model, device_name, config))
        return self.compiled[-1]

    def get_default_context(self, device_name):
        if not self.remote:
            raise RuntimeError("Not Implemented")

        def create_tensor(type, shape, properties):
            tensor = ov.Tensor(type, shape)
            tensor.data.fill(0)
            pools = self.devices[device_name]["GPU_MEMORY_STATISTICS"]
            pools["cl_mem"] += tensor.byte_size
            pools["usm_host"] += 64
            # Like a RemoteTensor, it has no `data`.
            return SimpleNamespace(
                memory=tensor,
                copy_from=lambda source_tensor: source_tensor.copy_to(tensor),
                copy_to=tensor.copy_to,
            )

        return SimpleNamespace(create_tensor=create_tensor)


def _with_int8_activations(model, group):
    ops, model = ov.opset13, model.clone()
    levels, least = (ops.constant(value, ov.Type.f32) for value in (127.0, 1e-30))
    for node in model.get_ops():
        if node.get_type_name() == "MatMul":
            x = node.input_value(0)
            groups = ops.reshape(ops.convert(x, "f32"), [-1, group], False)
            step = ops.maximum(ops.reduce_max(ops.abs(groups), 1, True) / levels, least)
            rounded = ops.reshape(ops.round(groups / step) * step, list(x.shape), False)
            node.input(0).replace_source_output(ops.convert(rounded, x.element_type).output(0))
    return model


class CompiledModel:
    def __init__(self, core, model, name, config):
        self.core, self.name, self.config = core, name, config
        self.requests = []
        if group := core.rounds(config):
            model = _with_int8_activations(model, group)
        exact = {"INFERENCE_PRECISION_HINT": "f32", DYNAMIC_GROUP: 0}
        self.real = REAL.compile_model(model, "CPU", exact)
        self.inputs, self.outputs = self.real.inputs, self.real.outputs
        self.input = self.real.input
        self.properties = {
            "EXECUTION_DEVICES": "NPU" if name.startswith("NPU") else [name],
            "DEVICE_ID": name.partition(".")[2],
            "INFERENCE_PRECISION_HINT": config.get("INFERENCE_PRECISION_HINT", ov.Type.f16),
            "OPTIMAL_NUMBER_OF_INFER_REQUESTS": 1 if config["PERFORMANCE_HINT"] == "LATENCY" else 4,
        } | core.claims

    def get_property(self, property):
        return _lookup(self.properties, property)

    def get_runtime_model(self):
        if self.name.startswith("NPU"):
            raise RuntimeError("Not Implemented")
        model = self.real.get_runtime_model()
        precision = self.properties["INFERENCE_PRECISION_HINT"].get_type_name()
        for op in model.get_ordered_ops():
            op.get_rt_info()["runtimePrecision"] = precision
        return model

    def create_infer_request(self):
        self.requests.append(InferRequest(self))
        return self.requests[-1]


class _RequestBinding:
    def __init__(self, compiled):
        self.compiled, self.real, self.busy = compiled, compiled.real.create_infer_request(), False
        self.input_tensors, self.output_tensors = self.real.input_tensors, self.real.output_tensors
        self.get_tensor, self.get_output_tensor = self.real.get_tensor, self.real.get_output_tensor
        for tensor in self.output_tensors:
            tensor.data.fill(0)

    def set_tensor(self, name, tensor):
        self.real.set_tensor(name, tensor.memory)

    def infer(self, inputs, share_outputs, decode_strings):
        raise RuntimeError("Not Implemented: a remote tensor has no data")

    def start_async(self, inputs, userdata):
        if self.busy:
            raise RuntimeError("Infer Request is busy")
        self.busy = True

    def wait(self):
        if self.busy:
            self.real.infer()
        self.busy = False

    def get_profiling_info(self):
        return self.compiled.core.layers if self.compiled.config.get("PERF_COUNT") else []


class _QueueBinding:
    def __init__(self, model, jobs=0):
        self.requests = [model.create_infer_request() for _ in range(jobs)]
        self.order = deque(range(jobs))

    def __getitem__(self, index):
        return self.requests[index]

    def get_idle_request_id(self):
        self.requests[self.order[0]].wait()
        return self.order[0]

    def start_async(self, inputs, userdata):
        self.requests[self.get_idle_request_id()].start_async(inputs, userdata)
        self.order.rotate(-1)

    def wait_all(self):
        for request in self.requests:
            request.wait()


# As in the library, a Python class stands over each binding.
class InferRequest(_RequestBinding):
    pass


class AsyncInferQueue(_QueueBinding):
    pass
