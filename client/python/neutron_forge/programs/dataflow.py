"""Which nodes of a graph share memory, and which are constants."""

import functools
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from .nodes import is_getitem, name_of


def returns_alias(node: Node) -> bool:
    """Whether the result may be its first operand's memory."""
    if is_getitem(node):
        return returns_alias(node.all_input_nodes[0])
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    # These return their operand or a view of it, although their schemas do not say so.
    is_undeclared = name_of(node).endswith(("dropout", "type_as")) or name_of(node).startswith(("unsafe_", "_unsafe_"))
    return is_undeclared or any(result.alias_info for result in node.target._schema.returns)


def is_in_place(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def writes_in_place(node: Node) -> bool:
    """Outside of training a dropout changes nothing."""
    return is_in_place(node) and not (name_of(node).endswith("dropout") and not node.args[2])


def memory_owners(graph: Graph) -> dict[Node, Node]:
    """For each node, the one that allocated its memory."""
    owners: dict[Node, Node] = {}
    for node in graph.nodes:
        first = node.args[0] if node.args else None
        owners[node] = owners[first] if isinstance(first, Node) and returns_alias(node) else node
    return owners


def written_nodes(graph: Graph) -> set[Node]:
    """All nodes whose memory an in-place operator writes to."""
    owners = memory_owners(graph)
    written = {owners[node] for node in graph.nodes if writes_in_place(node)}
    return {node for node in graph.nodes if owners[node] in written}


def static_nodes(graph: Graph, constants: Collection[str] = ()) -> set[Node]:
    """The nodes that have the same value in every call. `constants` names the placeholders that are no inputs."""
    written = written_nodes(graph)
    static: set[Node] = set()
    for node in graph.nodes:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        is_pure = node.op in ("get_attr", "call_function") and not is_random
        if (is_pure or node.name in constants) and node not in written and static.issuperset(node.all_input_nodes):
            static.add(node)
    return static


def attribute(model: GraphModule, node: Node) -> Any:
    return functools.reduce(getattr, str(node.target).split("."), model)
