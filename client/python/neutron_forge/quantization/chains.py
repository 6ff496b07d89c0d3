"""Functions of one tensor, which may be spelled with several operators."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ..dataflow import static_value
from ..operators import Kind, is_real, kind_of, name_of

_ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "neg", "abs", "square", "exp", "log", "rsqrt", "sigmoid"}
_ARITHMETIC |= {"leaky_relu", "hardswish", "hardsigmoid", "silu", "maximum", "minimum"}


@dataclass
class Chain:
    source: Node
    # In the graph's order. Only the last has readers outside the chain.
    members: list[Node]

    def evaluate(self, model: GraphModule, x: torch.Tensor) -> torch.Tensor:
        values = {self.source: x}
        for node in self.members:
            operands: Any = torch.fx.map_arg(
                (node.args, node.kwargs), lambda n: values[n] if n in values else static_value(model, n).reshape(())
            )
            values[node] = node.target(*operands[0], **operands[1])  # type: ignore[operator]
        return values[self.members[-1]]


def is_pointwise(node: Node, static: Collection[Node]) -> bool:
    """With no constants but single numbers."""
    is_known = kind_of(node) in (Kind.FUNCTION, Kind.CLAMPS, Kind.TANH) or name_of(node) in _ARITHMETIC
    if not is_known or not is_real(node) or node in static or "rounding_mode" in node.kwargs:
        return False
    shape = node.meta["val"].shape
    return all(
        x.meta["val"].numel() == 1 if x in static else is_real(x) and x.meta["val"].shape == shape
        for x in node.all_input_nodes
    )


def _is_foreign(node: Node, static: Collection[Node]) -> bool:
    """The NPU has no operator for it."""
    if name_of(node) == "div":
        return isinstance(node.args[1], Node) and node.args[1] not in static
    return kind_of(node) == Kind.FUNCTION and (name_of(node) != "pow" or node.args[1] not in (2, -0.5))


def find_chains(graph: Graph, static: Collection[Node], skipped: Collection[Node]) -> list[Chain]:
    """Those of several operators that the compiler builds as one function."""
    order = {node: index for index, node in enumerate(graph.nodes)}
    chains, taken = [], set()
    for last in reversed(graph.nodes):
        if last in taken or last in skipped or not is_pointwise(last, static):
            continue
        members, found = [last], None
        pending = {x for x in last.all_input_nodes if x not in static}
        while True:
            if len(pending) == 1 and len(members) > 1 and any(_is_foreign(node, static) for node in members):
                found = Chain(next(iter(pending)), members[::-1])
            node = max(pending, key=order.__getitem__)
            # Without a bound, a long sum of tensors would take quadratic time.
            if (
                len(members) == 32
                or node in skipped
                or not is_pointwise(node, static)
                or set(node.users) - set(members)
            ):
                break
            members.append(node)
            pending = pending - {node} | {x for x in node.all_input_nodes if x not in static}
        if found:
            chains.append(found)
            taken.update(found.members)
    return chains
