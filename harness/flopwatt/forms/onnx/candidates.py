"""Finds a model's nearly tied candidates, by running what follows a selection on each of them."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from onnx import helper, inliner

from flopwatt.backends.base import PlainRun, Unsupported
from flopwatt.forms.onnx.flow import names_read
from flopwatt.graph.data import Array
from flopwatt.models.ties import Ties, axes_of

SELECTIONS = ("TopK", "ArgMax", "ArgMin")
# Past these, the remaining candidates are left out, and choosing one of them counts as an error.
_MAX_NODES, _MAX_BYTES, _BUDGET_S = 8, 2**26, 10.0
# Parts of the model are written out again with their weights.
_MAX_MODEL_BYTES = 2**30
# Models mask a score out with a number at least this large.
_MASKED = 1e4

Load = Callable[[Path], PlainRun]


def find_ties(
    files: Sequence[str],
    load: Load,
    inputs: Mapping[str, Array],
    outputs: Sequence[Array],
    tolerance: float,
) -> tuple[Ties, ...]:
    """`outputs` are the reference's, and `load` is how it loads a file."""
    if sum(Path(file).stat().st_size for file in files) > _MAX_MODEL_BYTES:
        return ()
    try:
        model = onnx.load(files[0])
    except (onnx.checker.ValidationError, ValueError):  # it refuses weights behind a link
        return ()
    if model.functions:
        model = inliner.inline_local_functions(model)
    if len(outputs) != len(model.graph.output):
        return ()
    nodes = [node for node in model.graph.node if node.op_type in SELECTIONS]
    search = _Search(model, load, inputs, outputs, tolerance)
    found = []
    for node in reversed(nodes[-_MAX_NODES:]):
        try:
            found.append(search.ties_of(node))
        except (Unsupported, ValueError):
            # The runtime takes the whole model but not this part. Its outputs must match exactly.
            continue
    return tuple(filter(None, found))


class _Search:
    def __init__(
        self,
        model: Any,
        load: Load,
        inputs: Mapping[str, Array],
        outputs: Sequence[Array],
        tolerance: float,
    ) -> None:
        self._model, self._load, self._inputs = model, load, inputs
        self._outputs, self._tolerance = outputs, tolerance
        self._names = [port.name for port in model.graph.output]
        self._spent_s = 0.0

    def ties_of(self, node: Any) -> Ties | None:
        after, reached = self._downstream(node)
        if self._spent_s > _BUDGET_S or reached.isdisjoint(self._names):
            return None
        began = time.monotonic()
        try:
            return self._replay(node, after, reached)
        finally:
            self._spent_s += time.monotonic() - began

    def _replay(self, node: Any, after: list[Any], reached: set[str]) -> Ties | None:
        read = {name for each in after for name in names_read(each)} - reached
        known = self._values({node.input[0], node.output[-1], *read})
        if node.input[0] not in known:
            return None
        scores, indices = known[node.input[0]], known[node.output[-1]]
        ties, order = _ranked(node, scores, indices, self._tolerance)
        positions = [
            position
            for position, output in enumerate(self._outputs)
            if self._names[position] in reached and output.size
            if axes_of(ties.shape, output.shape) is not None
        ]
        if not positions:
            return None

        def feed(ranks: Array) -> dict[str, Array]:
            lanes = np.moveaxis(np.empty(ties.shape, bool), ties.axis, -1).shape
            chosen = np.moveaxis(order[:, ranks].reshape(lanes), -1, ties.axis)
            made = np.take_along_axis(scores, chosen, ties.axis), chosen.reshape(indices.shape)
            fed = zip(node.output[::-1], made[::-1], strict=False)
            return {name: known[name] for name in read if name in known} | {
                f"{name}/chosen": array.copy(order="C") for name, array in fed
            }

        places, count = ties.slack.shape[1], ties.scores.shape[1]
        entries = [helper.make_node("Identity", [f"{name}/chosen"], [name]) for name in node.output]
        wanted = [self._names[position] for position in positions]
        rest = self._part([*entries, *after], feed(np.arange(places)), wanted)
        each_bytes = sum(self._outputs[position].nbytes for position in positions)
        chunks: list[list[Array]] = []
        deadline = time.monotonic() + _BUDGET_S
        for start in range(0, count, places):
            results = rest.run(feed(np.arange(start, start + places) % order.shape[1]))
            if [r.shape for r in results] != [self._outputs[p].shape for p in positions]:
                break
            chunks.append([ties.rows_of(result) for result in results])
            if len(chunks) * each_bytes > _MAX_BYTES or time.monotonic() > deadline:
                break
        if not chunks:
            return None
        rows = {
            position: np.concatenate(parts, axis=1)[:, :count].astype(self._outputs[position].dtype)
            for position, parts in zip(positions, zip(*chunks, strict=True), strict=True)
        }
        return replace(ties, scores=ties.scores[:, : len(chunks) * places], rows=rows)

    def _downstream(self, node: Any) -> tuple[list[Any], set[str]]:
        """The nodes that depend on this one, and all that it and they make."""
        after, reached = [], set(node.output)
        for each in self._model.graph.node:
            if not reached.isdisjoint(names_read(each)):
                after.append(each)
                reached.update(each.output)
        return after, reached

    def _values(self, names: set[str]) -> dict[str, Array]:
        """Those of the names that are inputs or are computed."""
        nodes = self._model.graph.node
        wanted = sorted(names.intersection(name for node in nodes for name in node.output))
        values = self._part(nodes, self._inputs, wanted).run(self._inputs)
        return {**self._inputs, **dict(zip(wanted, values, strict=True))}

    def _part(self, nodes: Iterable[Any], feed: Mapping[str, Array], wanted: list[str]) -> PlainRun:
        whole, nodes = self._model, list(nodes)
        read = {name for node in nodes for name in names_read(node)} - set(feed)
        graph = helper.make_graph(
            nodes,
            "part",
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
                for n, a in feed.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in wanted],
            [tensor for tensor in whole.graph.initializer if tensor.name in read],
        )
        # Before version 4, every weight had to be listed as an input too.
        version = max(whole.ir_version, 4)
        part = helper.make_model(graph, opset_imports=whole.opset_import, ir_version=version)
        with TemporaryDirectory(prefix="flopwatt-") as folder:
            onnx.save(part, file := Path(folder, "part.onnx"))
            return self._load(file)


def _ranked(node: Any, scores: Array, indices: Array, tolerance: float) -> tuple[Ties, Array]:
    """The candidates, still without their rows, and each lane's indices from best to worst."""
    if not indices.size:
        raise ValueError("nothing is selected")
    attributes, top = {a.name: a.i for a in node.attribute}, node.op_type == "TopK"
    axis = attributes.get("axis", -1 if top else 0) % scores.ndim
    places = indices.shape[axis] if top else 1
    largest = attributes.get("largest", node.op_type != "ArgMin")
    lanes = np.moveaxis(scores, axis, -1).reshape(-1, scores.shape[axis]).astype(np.float64)
    lanes = np.nan_to_num(-lanes if largest else lanes, nan=1e300, posinf=1e300, neginf=-1e300)
    order = np.argsort(lanes, axis=1, kind="stable")
    lanes = np.take_along_axis(lanes, order, 1)
    # A score near zero is the difference of larger terms, and has their rounding.
    sizes = np.abs(lanes[:, :places])
    typical = np.median(sizes[sizes < _MASKED]) if (sizes < _MASKED).any() else 0
    slack = np.maximum(sizes, typical) * (0 if scores.dtype.kind in "iu" else tolerance)
    count = (lanes <= (lanes[:, :places] + slack)[:, -1:]).sum(axis=1).max()
    shape = (*scores.shape[:axis], places, *scores.shape[axis + 1 :])
    ordered = bool(attributes.get("sorted", 1))
    return Ties(shape, axis, ordered, lanes[:, :count], slack, {}), order
