"""Reads back where and in what precision each node ran."""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from flopwatt.backends.integer_kernels import ran_in_integers
from flopwatt.backends.onnxruntime.binding import Operands
from flopwatt.backends.onnxruntime.placement import Placed, judge, shape_nodes
from flopwatt.backends.onnxruntime.profiling import nodes_in, record
from flopwatt.backends.onnxruntime.providers import CPU_PROVIDER, CUDA_PROVIDER, named
from flopwatt.backends.onnxruntime.session import Session
from flopwatt.backends.spans import MAX_KERNELS
from flopwatt.schema.precision import is_coarser, multiplies_integers
from flopwatt.schema.result import Ran

# Coarsest first.
_PRECISIONS = {"bfloat16": "bf16", "float16": "fp16", "float": "fp32", "double": "fp64"}
# These move or convert values and do no arithmetic.
_MOVES = frozenset(
    {"Cast", "Concat", "Flatten", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
    | {"Gather", "Identity"}
)
# The kernels of the ops whose FLOPs count, and those among them that multiply integers.
_PRODUCT = re.compile(r"Conv|Gemm|MatMul|Attention|^DynamicQuantizeLSTM")
_INTEGER = re.compile(r"^Q(Linear|Gemm|Attention)|Integer|^DynamicQuantize(MatMul|LSTM)")
# The CPU provider has fp16 arithmetic only for Arm. On x86 even the kernels that take fp16
# tensors, such as Attention, widen them inside, which the profile does not show.
CPU_WIDENS_FP16 = platform.machine().lower() in ("x86_64", "amd64")


def read_back(session: Session, operands: Operands, slot: str, asked: str) -> Ran:
    """`asked` is the precision of the case, which the model's tensors have."""
    provider, threads = session.setup.provider, session.setup.threads
    if provider.name == CPU_PROVIDER:
        profiled = nodes_in(record(session, [operands], 1))
        return summarise(profiled, asked, threads, mixed=session.setup.mixed)
    nodes = _placed(session, operands)
    placement = judge(nodes, provider.name, slot, partial(shape_nodes, session.model))
    precision = _arithmetic(session, asked)
    return Ran(
        precision=precision,
        device=placement.device,
        threads=threads if provider.threads_key else None,
        emulated=is_coarser(asked, precision),
        copies=not provider.on_host and (placement.copies or not operands.on_device),
        cpu_nodes=placement.cpu_nodes,
        placement_unproved=provider.hides_placement,
        integers_unproved=multiplies_integers(asked),
    )


def declined(session: Session) -> tuple[str, ...]:
    """The ops that a loaded provider leaves to another, as far as is known before a run."""
    provider = session.setup.provider
    if provider.name == CPU_PROVIDER or not session.has_provider:
        return ()
    nodes = _assigned(session) or []
    return judge(nodes, provider.name, provider.kind, partial(shape_nodes, session.model)).strays


def _assigned(session: Session) -> list[Placed] | None:
    """None before ONNX Runtime 1.24."""
    parts = getattr(session.native, "get_provider_graph_assignment_info", None)
    if parts is None:
        return None
    return [Placed(n.name, n.op_type, part.ep_name) for part in parts() for n in part.get_nodes()]


def _placed(session: Session, operands: Operands) -> list[Placed]:
    """From the timed session if it can tell: a second one must compile and be profiled."""
    if (assigned := _assigned(session)) is not None:
        return assigned
    return [
        Placed(event["name"].removesuffix("_kernel_time"), args["op_name"], args["provider"])
        for event in record(session, [operands], 1)
        for args in nodes_in([event])
    ]


def _arithmetic(session: Session, asked: str) -> str:
    """Other providers keep the model's types, but NVIDIA's may multiply fp32 tensors in TF32."""
    provider = session.setup.provider
    if asked not in ("fp32", "tf32"):
        return asked
    if provider.cards != "cuda" or os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return "fp32"
    if provider.name != CUDA_PROVIDER:
        return "tf32"
    in_effect = session.native.get_provider_options().get(CUDA_PROVIDER, {})
    return "fp32" if {**provider.options, **in_effect}["use_tf32"] == "0" else "tf32"


def summarise(
    nodes: Sequence[Mapping[str, Any]], asked: str, threads: int, *, mixed: bool = False
) -> Ran:
    """What the profile's node events say of a session on the CPU."""
    if not nodes:
        return Ran(threads=threads)
    computing = [node for node in nodes if node["op_name"] not in _MOVES]
    used = {precision for node in computing for precision in _precisions(node)}
    # A graph that only moves values keeps their precision.
    precision = next((name for name in _PRECISIONS.values() if name in used), asked)
    if multiplies_integers(asked):
        precision = _of_products(computing, mixed) or precision
    devices = {named(node["provider"])[0].kind for node in computing or nodes}
    return Ran(
        precision=precision,
        device="+".join(sorted(devices)),
        threads=threads,
        kernels=tuple(dict.fromkeys(node["op_name"] for node in nodes))[:MAX_KERNELS],
        emulated=is_coarser(asked, precision),
        copies=any(node["op_name"].startswith("Memcpy") for node in nodes),
    )


def _of_products(nodes: Sequence[Mapping[str, Any]], mixed: bool) -> str | None:
    products = [node["op_name"] for node in nodes if _PRODUCT.search(node["op_name"])]
    if not products:
        return None
    integer = sum(bool(_INTEGER.search(product)) for product in products)
    return "int8" if ran_in_integers(integer, len(products), mixed) else "fp32"


def _precisions(node: Mapping[str, Any]) -> set[str]:
    types = {name for tensor in node["output_type_shape"] for name in tensor}
    found = {_PRECISIONS[name] for name in types if name in _PRECISIONS}
    if CPU_WIDENS_FP16 and node["provider"] == CPU_PROVIDER:
        return {"fp32" if precision == "fp16" else precision for precision in found}
    return found
