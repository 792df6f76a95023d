"""What each execution provider needs to use its device, in the precision that was asked for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from flopwatt.backends.base import Unsupported

SUFFIX = "ExecutionProvider"
CPU_PROVIDER = f"CPU{SUFFIX}"
CUDA_PROVIDER = f"CUDA{SUFFIX}"

_AMD = 0x1002
# Options that choose a device or a number format, in any provider's spelling.
_LABELLED = re.compile(
    r"device|backend_(type|path)|computeunits|modelformat|load_config|^context$|_dla_"
    r"|precision|tf32|[bf][fp]16|float16|fp8|int8|quantiz",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class Provider:
    """An execution provider, set up for one kind of device."""

    # The runtime's name for it, without `SUFFIX`.
    short: str
    kind: str
    title: str | None = None
    precisions: tuple[str, ...] = ("fp32", "fp16")
    # Whose cards it runs on, `cuda` or `rocm`. None where it picks its device itself.
    cards: str | None = None
    # The runtime's device type and vendor for its memory. None where it takes host buffers.
    memory: tuple[str, int] | None = None
    # It computes on the host's cores, and so copies nothing.
    on_host: bool = False
    # It may hand work to the CPU without telling the runtime.
    hides_placement: bool = False
    # The ops to decompose without trying them fused. Any other is decomposed once it is refused.
    lacks: tuple[str, ...] = ()
    options: Mapping[str, str] = field(default_factory=dict)
    by_precision: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # The option that sizes a thread pool of its own.
    threads_key: str | None = None
    session_config: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    # For a plugin, the runtime's handle of the device, and the package that brings it.
    plugin_device: Any = None
    package: str | None = None

    @property
    def name(self) -> str:
        return self.short + SUFFIX

    @property
    def has_low_bit_ops(self) -> bool:
        """Whether it has kernels of its own for Microsoft's ops, such as MatMulNBits."""
        return self.kind in ("cpu", "cuda")

    @property
    def takes_int4(self) -> bool:
        """Off the CPU, the activations of int4 weights are fp16."""
        return self.kind == "cpu" or "fp16" in self.precisions

    @property
    def conversions(self) -> dict[str, tuple[str, ...]]:
        """As in `Device.conversions`. A provider with a switch, or with no fp32, needs no cast."""
        casts = {"fp16", "bf16"} - set(self.by_precision) if "fp32" in self.precisions else ()
        found: dict[str, tuple[str, ...]] = dict.fromkeys(sorted(casts), ("cast",))
        # Only the CPU provider has the kernels of dynamic quantisation.
        return found | {"int8": ("static", "dynamic") if self.kind == "cpu" else ("static",)}


_ALL = ("fp32", "tf32", "fp16", "bf16")
_NO_TF32 = ("fp32", "fp16", "bf16")

CPU = Provider(short="CPU", kind="cpu", precisions=(*_NO_TF32, "fp64", "int8"), on_host=True)

_KNOWN = (
    CPU,
    Provider(
        short="CUDA",
        kind="cuda",
        precisions=_ALL,
        cards="cuda",
        memory=("cuda", -1),
        options={"use_tf32": "0"},
        by_precision={"tf32": {"use_tf32": "1"}},
    ),
    Provider(
        short="Tensorrt",
        kind="tensorrt",
        # Its one switch for TF32 is the variable, read once a process, and fp32 needs it off.
        precisions=(*_NO_TF32, "int8"),
        environment={"NVIDIA_TF32_OVERRIDE": "0"},
        cards="cuda",
        memory=("cuda", -1),
        by_precision={name: {f"trt_{name}_enable": "True"} for name in ("fp16", "bf16", "int8")},
    ),
    Provider(
        short="MIGraphX",
        kind="rocm",
        precisions=_NO_TF32,
        cards="rocm",
        memory=("gpu", _AMD),
        # It claims Attention, but reads it as Microsoft's op of that name. It would decline
        # RMSNormalization only after minutes spent compiling the rest of the model.
        lacks=("attention", "rmsnorm"),
        # These would convert an fp32 model. A 16-bit model needs none of them.
        environment={f"ORT_MIGRAPHX_{to}_ENABLE": "0" for to in ("FP16", "BF16", "FP8", "INT8")},
    ),
    Provider(
        short="Dml",
        kind="directml",
        title="DirectML, on the fastest GPU",
        memory=("dml", -1),
        options={"performance_preference": "high_performance", "device_filter": "gpu"},
    ),
    Provider(
        short="CoreML",
        kind="coreml",
        title="Core ML, on its choice of CPU, GPU and Neural Engine",
        hides_placement=True,
        # The other format computes in fp16 whatever the model says.
        options={"ModelFormat": "MLProgram", "MLComputeUnits": "ALL"},
    ),
    Provider(
        short="OpenVINO",
        kind="openvino",
        title="OpenVINO, on the GPU",
        precisions=("fp32", "fp16", "int8"),
        options={"device_type": "GPU", "precision": "FP32"},
        by_precision={"fp16": {"precision": "FP16"}, "int8": {"precision": "FP16"}},
    ),
    Provider(
        short="OpenVINO",
        kind="openvino-npu",
        title="OpenVINO, on the NPU",
        precisions=("fp16", "int8"),
        options={"device_type": "NPU", "precision": "FP16"},
        # Without it, what the NPU refuses runs on OpenVINO's CPU plugin, under the same name.
        session_config={"session.disable_cpu_ep_fallback": "1"},
    ),
    Provider(
        short="QNN",
        kind="qnn",
        title="QNN, on the Hexagon NPU",
        precisions=("fp16", "int8"),
        options={"backend_type": "htp", "htp_performance_mode": "burst"},
    ),
    # Ryzen AI's only floating-point format.
    Provider(short="VitisAI", kind="vitisai", precisions=("bf16", "int8")),
    Provider(short="CANN", kind="cann", precisions=("fp16",), memory=("cann", -1)),
    # These compute an fp32 model in fewer bits.
    *(
        Provider(short=short, kind=short.lower(), precisions=("fp16",))
        for short in ("NvTensorRTRTX", "Nnapi", "Rknpu", "SNPE", "VSINPU")
    ),
    # These may widen fp16 without showing it.
    *(
        Provider(
            short=short, kind=short.lower(), precisions=("fp32",), on_host=True, threads_key=key
        )
        for short, key in (
            ("Dnnl", "num_of_threads"),
            ("Xnnpack", "intra_op_num_threads"),
            ("ACL", None),
            ("ArmNN", None),
        )
    ),
)


def named(name: str) -> list[Provider]:
    """The ways to use the provider that the runtime calls `name`, known or not."""
    short = name.removesuffix(SUFFIX)
    unknown = Provider(short=short, kind=re.sub(r"[^a-z0-9]", "", short.lower()))
    return [provider for provider in _KNOWN if provider.short == short] or [unknown]


def of_kind(kind: str, offered: list[str]) -> Provider | None:
    """A known provider even if it is not offered, since a result then shows where it ran."""
    candidates = (*_KNOWN, *(provider for name in offered for provider in named(name)))
    return next((provider for provider in candidates if provider.kind == kind), None)


def configured(
    provider: Provider, precision: str, ordinal: int, threads: int, chosen: Mapping[str, str]
) -> Provider:
    """`provider` with the options of one case, the user's `chosen` among them."""
    for key in chosen:
        if _LABELLED.search(key) or key == provider.threads_key:
            raise Unsupported(
                f"the option {key} could change the device, precision or threads that the result "
                "is labelled with; flopwatt sets those from the target and the case"
            )
    options = {**provider.options, **provider.by_precision.get(precision, {}), **chosen}
    if provider.cards is not None:
        options["device_id"] = str(ordinal)
    if provider.threads_key is not None:
        options[provider.threads_key] = str(threads)
    return replace(provider, options=options)
