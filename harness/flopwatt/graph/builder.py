"""The op vocabulary: each method checks its operands' shapes and adds one node."""

from collections.abc import Sequence
from itertools import zip_longest

from flopwatt.graph.ir import Graph, GraphSource, Node, Shape, Tensor


def _need(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


def _axis(x: Tensor, axis: int) -> int:
    _need(-len(x.shape) <= axis < len(x.shape), f"shape {x.shape} has no axis {axis}")
    return axis % len(x.shape)


def _resized(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _image(op: str, x: Tensor) -> Shape:
    _need(len(x.shape) == 4, f"{op} takes (batch, channels, height, width), not {x.shape}")
    return x.shape


def _windows(sizes: Shape, kernel: Shape, stride: int, padding: int) -> Shape:
    _need(stride >= 1 and padding >= 0, "stride must be at least 1, and padding at least 0")
    return tuple((s + 2 * padding - k) // stride + 1 for s, k in zip(sizes, kernel, strict=True))


class Builder:
    """Builds one graph. A shape that does not fit raises `ValueError`.

    Set `items` to what one call completes (the batch size, usually), and `unit` to their name, such
    as "tokens", for tables to show their rate.
    """

    def __init__(self) -> None:
        self.items = 1
        self.unit: str | None = None
        self._sources: list[GraphSource] = []
        self._nodes: list[Node] = []

    def input(
        self, name: str, shape: Sequence[int], *, mean: float = 0.0, std: float = 1.0
    ) -> Tensor:
        """An activation: fed on every call."""
        return self._source(name, shape, False, mean, std)

    def weight(
        self, name: str, shape: Sequence[int], *, mean: float = 0.0, std: float = 1.0
    ) -> Tensor:
        """A constant, which a runtime may pre-pack."""
        return self._source(name, shape, True, mean, std)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """(..., m, k) times (..., k, n), with equal leading dimensions."""
        fits = len(a.shape) == len(b.shape) >= 2 and a.shape[:-2] == b.shape[:-2]
        _need(fits and a.shape[-1] == b.shape[-2], f"matmul cannot take {a.shape} by {b.shape}")
        return self._node("matmul", (a, b), (*a.shape[:-1], b.shape[-1]))

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """(..., in) times the transpose of `weight` (out, in), plus `bias` (out)."""
        fits = len(weight.shape) == 2 and x.shape[-1] == weight.shape[1]
        _need(fits, f"linear cannot take {x.shape} with a weight of {weight.shape} (out, in)")
        return self._node("linear", _biased(x, weight, bias), (*x.shape[:-1], weight.shape[0]))

    def attention(self, q: Tensor, k: Tensor, v: Tensor, *, causal: bool = False) -> Tensor:
        """Scaled dot-product attention on (batch, heads, length, dim).

        Consecutive query heads share a key head. The causal mask aligns bottom-right: the last
        query sees every key.
        """
        fits = len(q.shape) == len(k.shape) == 4 and k.shape == v.shape
        fits = fits and (q.shape[0], q.shape[3]) == (k.shape[0], k.shape[3])
        _need(fits, f"attention cannot take q {q.shape}, k {k.shape} and v {v.shape}")
        heads, kv_heads, q_len, kv_len = q.shape[1], k.shape[1], q.shape[2], k.shape[2]
        _need(heads % kv_heads == 0, f"heads ({heads}) must be a multiple of kv_heads ({kv_heads})")
        _need(
            not causal or q_len <= kv_len,
            f"causal attention needs q_len ({q_len}) to be at most kv_len ({kv_len})",
        )
        return self._node("attention", (q, k, v), q.shape, causal=bool(causal))

    def conv2d(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        stride: int = 1,
        padding: int = 0,
        groups: int = 1,
    ) -> Tensor:
        """Convolution of an NCHW image with `weight` (out, in / groups, height, width)."""
        batch, channels, *sizes = _image("conv2d", x)
        fits = len(weight.shape) == 4 and weight.shape[1] * groups == channels
        _need(
            fits and weight.shape[0] % groups == 0,
            f"conv2d cannot take {x.shape} with a weight of {weight.shape} in {groups} groups",
        )
        shape = (batch, weight.shape[0], *_windows(tuple(sizes), weight.shape[2:], stride, padding))
        inputs = _biased(x, weight, bias)
        return self._node("conv2d", inputs, shape, stride=stride, padding=padding, groups=groups)

    def max_pool(self, x: Tensor, *, kernel: int, stride: int = 1, padding: int = 0) -> Tensor:
        """The maximum of each square window; padding never wins."""
        shape = _image("max_pool", x)
        _need(kernel >= 1 and 2 * padding <= kernel, "padding must be at most half of kernel")
        shape = (*shape[:2], *_windows(shape[2:], (kernel, kernel), stride, padding))
        return self._node("max_pool", (x,), shape, kernel=kernel, stride=stride, padding=padding)

    def global_avg_pool(self, x: Tensor) -> Tensor:
        """The mean over height and width: (batch, channels)."""
        return self._node("global_avg_pool", (x,), _image("global_avg_pool", x)[:2])

    def upsample(self, x: Tensor, *, scale: int = 2) -> Tensor:
        """Nearest-neighbour enlargement of height and width."""
        n, c, h, w = _image("upsample", x)
        return self._node("upsample", (x,), (n, c, h * scale, w * scale), scale=scale)

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        """Elementwise, with NumPy's broadcasting."""
        return self._node("add", (a, b), _broadcast(a, b))

    def mul(self, a: Tensor, b: Tensor) -> Tensor:
        """Elementwise, with NumPy's broadcasting."""
        return self._node("mul", (a, b), _broadcast(a, b))

    def add_scaled(self, a: Tensor, b: Tensor, *, scale: float) -> Tensor:
        """a + scale × b, in one pass where the runtime can."""
        _need(a.shape == b.shape, f"add_scaled cannot take {a.shape} and {b.shape}")
        return self._node("add_scaled", (a, b), a.shape, scale=float(scale))

    def copy(self, x: Tensor) -> Tensor:
        """The same values in other memory. Return it: a compiler drops any other copy."""
        return self._node("copy", (x,), x.shape)

    def relu(self, x: Tensor) -> Tensor:
        return self._node("relu", (x,), x.shape)

    def sigmoid(self, x: Tensor) -> Tensor:
        return self._node("sigmoid", (x,), x.shape)

    def silu(self, x: Tensor) -> Tensor:
        return self._node("silu", (x,), x.shape)

    def gelu(self, x: Tensor) -> Tensor:
        """The exact form, with the error function."""
        return self._node("gelu", (x,), x.shape)

    def softmax(self, x: Tensor) -> Tensor:
        """Over the last axis."""
        return self._node("softmax", (x,), x.shape)

    def layernorm(self, x: Tensor, weight: Tensor, bias: Tensor, *, eps: float = 1e-5) -> Tensor:
        """Over the last axis."""
        fits = weight.shape == bias.shape == x.shape[-1:]
        _need(fits, f"layernorm of {x.shape} needs a weight and a bias of {x.shape[-1:]}")
        return self._node("layernorm", (x, weight, bias), x.shape, eps=eps)

    def rmsnorm(self, x: Tensor, weight: Tensor, *, eps: float = 1e-5) -> Tensor:
        """Over the last axis."""
        _need(weight.shape == x.shape[-1:], f"rmsnorm of {x.shape} needs a {x.shape[-1:]} weight")
        return self._node("rmsnorm", (x, weight), x.shape, eps=eps)

    def concat(self, parts: Sequence[Tensor], *, axis: int) -> Tensor:
        _need(len(parts) > 0, "concat needs at least one tensor")
        axis = _axis(parts[0], axis)
        fits = len({(len(p.shape), _resized(p.shape, axis, 0)) for p in parts}) == 1
        _need(fits, f"concat cannot join {[p.shape for p in parts]} along axis {axis}")
        shape = _resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        return self._node("concat", tuple(parts), shape, axis=axis)

    def slice(self, x: Tensor, *, axis: int, start: int, stop: int) -> Tensor:
        axis = _axis(x, axis)
        _need(0 <= start < stop <= x.shape[axis], f"{start}:{stop} is not within {x.shape[axis]}")
        shape = _resized(x.shape, axis, stop - start)
        return self._node("slice", (x,), shape, axis=axis, start=start, stop=stop)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        new = tuple(int(length) for length in shape)
        _need(Tensor(0, new).size == x.size, f"cannot reshape {x.shape} to {new}")
        return self._node("reshape", (x,), new, shape=new)

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        order = tuple(_axis(x, axis) for axis in axes)
        _need(sorted(order) == list(range(len(x.shape))), f"{axes} does not reorder {x.shape}")
        return self._node("transpose", (x,), tuple(x.shape[axis] for axis in order), axes=order)

    def finish(self, outputs: Tensor | Sequence[Tensor]) -> Graph:
        """The graph. It refuses work that a compiler would drop, since that would be counted."""
        results = tuple(outputs) if isinstance(outputs, Sequence) else (outputs,)
        computed = {node.output for node in self._nodes}
        fits = bool(results) and all(isinstance(t, Tensor) and t in computed for t in results)
        _need(fits, "a workload must return the result of an op, or a list of them")
        _need(len(set(results)) == len(results), "a workload must return each output once")
        _need(isinstance(self.items, int) and self.items >= 1, "items must be at least 1")
        _need(isinstance(self.unit, str | None), 'unit must be text, such as "tokens"')
        used = {*results, *(tensor for node in self._nodes for tensor in node.inputs)}
        constants = {source.tensor for source in self._sources if source.weight}
        for source in self._sources:
            _need(source.tensor in used, f"{source.name!r} feeds no output")
        seen = set()
        for node in self._nodes:
            _need(node.output in used, f"the result of a {node.op} feeds no output")
            if constants.issuperset(node.inputs):
                constants.add(node.output)
            if node.op in COUNTED_OPS:
                _need(node.output not in constants, f"a {node.op} of weights alone is precomputed")
                key = (node.op, node.inputs, *node.attrs.items())
                _need(key not in seen, f"a repeated {node.op} of the same operands runs only once")
                seen.add(key)
        _need(constants.isdisjoint(results), "every output must depend on an input")
        return Graph(tuple(self._sources), tuple(self._nodes), results, self.items, self.unit)

    def _tensor(self, what: str, shape: Sequence[int]) -> Tensor:
        fits = len(shape) > 0 and all(length >= 1 and length == int(length) for length in shape)
        _need(fits, f"{what} would have the shape {tuple(shape)}; sizes must be at least 1")
        return Tensor(len(self._sources) + len(self._nodes), tuple(int(n) for n in shape))

    def _source(
        self, name: str, shape: Sequence[int], weight: bool, mean: float, std: float
    ) -> Tensor:
        _need(std > 0, f"{name!r} needs a std above 0: constant data flatters hardware")
        tensor = self._tensor(repr(name), shape)
        self._sources.append(GraphSource(tensor, name, weight, float(mean), float(std)))
        return tensor

    def _node(
        self, op: str, inputs: tuple[Tensor, ...], shape: Shape, /, **attrs: object
    ) -> Tensor:
        tensor = self._tensor(f"the result of {op}", shape)
        self._nodes.append(Node(op, inputs, tensor, attrs))
        return tensor


# The ops whose FLOPs are counted.
COUNTED_OPS = frozenset({"matmul", "linear", "attention", "conv2d"})


def _biased(x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, ...]:
    if bias is None:
        return (x, weight)
    _need(bias.shape == weight.shape[:1], f"the bias must be {weight.shape[:1]}, not {bias.shape}")
    return (x, weight, bias)


def _broadcast(a: Tensor, b: Tensor) -> Shape:
    pairs = list(zip_longest(reversed(a.shape), reversed(b.shape), fillvalue=1))
    _need(all(x == y or 1 in (x, y) for x, y in pairs), f"{a.shape} and {b.shape} do not broadcast")
    return tuple(max(pair) for pair in reversed(pairs))
