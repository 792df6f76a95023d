"""What one step of a language model computes and moves."""

from flopwatt.forms.llm.records import Step
from flopwatt.forms.llm.shape import Shape
from flopwatt.schema.precision import BITS, is_quantised
from flopwatt.schema.result import Ran, Work

UNIT = "tokens"


def planned_work(step: Step, precision: str, *, on_cpu: bool = True) -> Work:
    """Before a runtime has said how it stores the weights and the cache."""
    model = step.model
    # Beside quantised weights, floats are fp32 on a CPU and have 16 bits elsewhere.
    usual = ("fp32" if on_cpu else "fp16") if is_quantised(precision) else precision
    bits = model.weight_bits or BITS.get(precision)
    return work_of(step, bits, BITS.get(model.floats or usual), model.stored_bytes)


def work_as_ran(
    step: Step,
    precision: str,
    ran: Ran,
    stored_bytes: int | None = None,
    cache_bits: float | None = None,
) -> Work:
    """Bytes are null where the runtime does not say how it holds quantised weights or the cache."""
    held = None if is_quantised(precision) else BITS.get(ran.precision or precision)
    bits = ran.bits_per_weight or held
    cache = ran.cache or (precision if precision == "fp32" else "")
    return work_of(
        step, bits, cache_bits or BITS.get(cache), stored_bytes or step.model.stored_bytes
    )


def work_of(
    step: Step, weight_bits: float | None, cache_bits: float | None, stored_bytes: int | None = None
) -> Work:
    """`weight_bits` is for each weight that is multiplied, and `stored_bytes` is for them all."""
    shape, parameters = step.model.shape, step.model.parameters
    if stored_bytes is None and parameters and weight_bits:
        stored_bytes = round(parameters * weight_bits / 8)
    cache = round(cache_values(step) * cache_bits / 8) if shape and cache_bits else None
    moved = None
    if shape and weight_bits and cache is not None:
        moved = round(_weights_read(step, shape) * weight_bits / 8) + cache
    return Work(
        flops=flops(shape, step.batch, step.depth, step.tokens) if shape else None,
        bytes=moved,
        items=step.batch * step.tokens,
        parameters=parameters,
        unit=UNIT,
        weight_bytes=stored_bytes,
        cache_bytes=cache,
    )


def flops(shape: Shape, batch: int, depth: int, tokens: int) -> int:
    """Those of the matrix products and of attention, for `tokens` more after `depth`.

    The head counts once a sequence, even in a file that asks for more: OpenVINO drops the rest.
    """
    layers = tokens * (shape.layer_weights + shape.active_experts * shape.expert_weights)
    pairs = sum(_pairs(depth + tokens, w) - _pairs(depth, w) for w in shape.windows)
    return 2 * batch * (layers + shape.head_weights + 2 * shape.heads * shape.head_size * pairs)


def cache_values(step: Step) -> int:
    """The keys and values that the step reads or writes. Zero where the shape is not known."""
    if (shape := step.model.shape) is None:
        return 0
    held = sum(min(step.length, window or step.length) for window in shape.windows)
    return 2 * step.batch * shape.kv_heads * shape.head_size * held


def _pairs(length: int, window: int | None) -> int:
    """How many pairs of a query and a key a causal mask leaves in a sequence."""
    reach = min(length, window or length)
    return reach * (reach + 1) // 2 + (length - reach) * reach


def _weights_read(step: Step, shape: Shape) -> float:
    """Of the embedding table, only the tokens' rows are read. A tied head reads it all, once."""
    tokens = step.batch * step.tokens
    # The experts that some token chooses, if all are equally likely.
    idle = (1 - shape.active_experts / shape.experts) ** tokens if shape.experts else 1
    experts = shape.experts * (1 - idle) * shape.expert_weights
    return shape.layer_weights + experts + shape.head_weights + tokens * shape.hidden
