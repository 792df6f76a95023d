"""Turns a graph into one straight-line Python function, so no call traverses the graph."""

from collections.abc import Callable
from typing import Any

from flopwatt.graph.ir import Graph, Node, Tensor

Step = Callable[..., Any]


def straight_line(graph: Graph, lower: Callable[[Node], Step]) -> Step:
    """A function from the sources' values, in order, to the outputs.

    `lower` gives each node's callable, which takes that node's inputs. One output is returned
    bare and several as a tuple. Intermediate values are freed after their last use.
    """
    steps = [lower(node) for node in graph.nodes]
    sources = tuple(source.tensor for source in graph.sources)
    if len(steps) == 1 and graph.nodes[0].inputs == sources:
        return steps[0]

    def names(tensors: tuple[Tensor, ...]) -> str:
        return ", ".join(f"v{tensor.id:d}" for tensor in tensors)

    last_use = {tensor: node.output for node in graph.nodes for tensor in node.inputs}
    kept = {*sources, *graph.outputs}
    lines = [f"def bind({', '.join(f'f{i}' for i in range(len(steps)))}):"]
    lines.append(f"  def program({names(sources)}):")
    for index, node in enumerate(graph.nodes):
        lines.append(f"    v{node.output.id:d} = f{index}({names(node.inputs)})")
        done = {t: None for t in node.inputs if last_use[t] == node.output and t not in kept}
        if done:
            lines.append(f"    del {names(tuple(done))}")
    lines += [f"    return {names(graph.outputs)}", "  return program"]
    scope: dict[str, Any] = {}
    # The generated code holds only our own numbers, never a name that a user chose.
    exec(compile("\n".join(lines), "<flopwatt graph>", "exec"), scope)
    program: Step = scope["bind"](*steps)
    return program


def as_outputs(value: Any) -> tuple[Any, ...]:
    """What a program or a custom kernel returned, as a tuple of outputs."""
    return tuple(value) if isinstance(value, tuple | list) else (value,)
