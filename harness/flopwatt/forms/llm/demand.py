"""About how much memory a language model takes, before any of it is loaded."""

from flopwatt.backends.base import Device
from flopwatt.core.plan.records import Demand
from flopwatt.forms.llm.records import GGUF, TRANSFORMERS, Step
from flopwatt.forms.llm.work import cache_values, flops, planned_work
from flopwatt.schema.precision import BITS, is_quantised

# A runtime that reads ONNX holds the file's weights beside its own packed ones while it loads.
_PACKED_COPIES = 2
# The builder holds the model in fp32, or in 16 bits beside what it quantises that to.
_BUILDER_BYTES_PER_PARAMETER = 5
# The values that are alive for each token in an MLP, in units of the hidden size.
_ACTIVATIONS = 16
# For a runtime's context and workspaces.
_DEVICE_SPARE_BYTES = 2**30


def demand_of(step: Step, precision: str, device: Device) -> Demand:
    model, work = step.model, planned_work(step, precision, on_cpu=device.kind == "cpu")
    weights, cache = work.weight_bytes or 0, 0
    if shape := model.shape:
        float_bytes = (work.cache_bytes or 0) // cache_values(step)
        # A layer with a window reads only that, but stores every token.
        cache = 2 * len(shape.windows) * shape.kv_heads * shape.head_size * float_bytes
        cache *= step.batch * step.length
        if is_quantised(precision) and model.stored_bytes is None:
            # Scales add up to a bit a weight, and the embedding table stays in floats.
            weights += (model.parameters or 0) // 8 + shape.head_weights * float_bytes
    loading, running = least_host_bytes(step, precision), weights + cache + _passing_bytes(step)
    converting = 0
    if model.format == GGUF:
        # The file is mapped, and passes through the host a piece at a time.
        loading = 0
    elif device.decoder_format != TRANSFORMERS:
        loading = _PACKED_COPIES * weights
        converting = _BUILDER_BYTES_PER_PARAMETER
    own_memory = device.memory_bytes is not None
    return Demand(
        host_bytes=loading if own_memory else max(loading, running),
        device_bytes=running + _DEVICE_SPARE_BYTES if own_memory else 0,
        converting_bytes=converting * (model.parameters or 0),
        # The cache is filled, and the check runs as many tokens again.
        setup_flops=2 * flops(model.shape, step.batch, 0, step.depth) if model.shape else 0,
    )


def least_host_bytes(step: Step, precision: str) -> int:
    """On whatever target: weights are read as floats before they are quantised."""
    return (step.model.parameters or 0) * max(BITS.get(precision, 0), 16) // 8


def _passing_bytes(step: Step) -> int:
    """The activations and the logits, in fp32 at worst."""
    if (shape := step.model.shape) is None:
        return 0
    logits = step.model.vocabulary * (step.tokens if shape.all_logits else 1)
    return 4 * step.batch * (step.tokens * _ACTIVATIONS * shape.hidden + logits)
