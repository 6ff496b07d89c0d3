"""A layer is what a quantized graph computes between its dequantize calls and one quantize."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from typing import Any

from torch.fx import Node

from .operators import Kind, is_dequantize, is_getitem, is_quantize, kind_of, module_of, name_of


def layer_of(quantize: Node) -> Node:
    """The node that people know the layer by, which is not its quantize or its activation."""
    node: Any = quantize
    while node is quantize or kind_of(node) == Kind.CLAMPS or is_getitem(node):
        if is_dequantize(node.args[0]):
            break
        node = node.args[0]
    return node  # type: ignore[no-any-return]


def nodes_of_layer(quantize: Node, known: Collection[str] | None = None) -> list[Node]:
    """From `quantize` back to the quantize calls before it. With `known`, back to those of these names only."""
    found, pending = {quantize: None}, [quantize]
    while pending:
        for operand in pending.pop().all_input_nodes:
            is_start = is_quantize(operand) and (known is None or operand.name in known)
            if operand not in found and not is_start:
                found[operand] = None
                pending.append(operand)
    return list(found)


def sites(nodes: Iterable[Node], by_line: bool = False) -> dict[Node, Hashable]:
    """Names for nodes that are the same in two exports of one model, although the exports number their nodes anew.

    A site is the n-th of so many calls of an operator in a module, or on a line of its source.
    """
    places = {
        node: (node.op, module_of(node), name_of(node) or is_getitem(node), by_line and node.meta.get("stack_trace"))
        for node in nodes
        if node.op == "placeholder" or name_of(node) or is_getitem(node)
    }
    totals, seen = Counter(places.values()), Counter[Hashable]()
    result: dict[Node, Hashable] = {}
    for node, place in places.items():
        seen[place] += 1
        result[node] = (place, seen[place], totals[place])
    return result
