"""In-place operators. Once a quantize stands between a tensor and a write to it, the write reaches only a copy."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from .dataflow import is_in_place, memory_owners, returns_alias, writes_in_place
from .nodes import is_real, name_of

aten = torch.ops.aten


def _plain_form(node: Node) -> Any:
    _, name, overload = str(node.target).split(".")
    return getattr(getattr(aten, name[:-1], None), overload, None) if name.endswith("_") else None


def remove_private_mutation(model: GraphModule) -> None:
    """Makes an in-place operator a plain one where nothing else can see its write."""
    for node in model.graph.nodes:
        if not is_in_place(node) or not isinstance(written := node.args[0], Node) or not (plain := _plain_form(node)):
            continue
        is_own = bool(name_of(written)) and not returns_alias(written)
        is_private = all(user is node or (user < node and not returns_alias(user)) for user in written.users)
        # A plain form takes its type from all operands, and an in-place one from the first.
        keeps_type = not any(getattr(x.meta.get("val"), "dtype", None) == torch.float64 for x in node.all_input_nodes)
        if (is_own and is_private and keeps_type) or not writes_in_place(node):
            node.target = plain
    model.recompile()


def isolate_visible_mutation(model: GraphModule) -> None:
    """Makes the remaining writes safe for PT2E, which quantizes a tensor where it is defined, not where it is read."""
    owners = memory_owners(model.graph)
    last_write = {owners[node]: node for node in model.graph.nodes if writes_in_place(node)}
    changed: set[Node] = set()
    for node in list(model.graph.nodes):
        if writes_in_place(node):
            changed.add(owners[node])
            if owners[node].op == "get_attr" and is_real(node) and name_of(node) != "copy" and _plain_form(node):
                _write_by_copy(model, node)
        # A view must see the writes after it.
        elif name_of(node) and not (returns_alias(node) and last_write.get(owners[node], node) > node):
            for operand in node.all_input_nodes:
                if owners.get(operand) in changed and is_real(operand):
                    with model.graph.inserting_before(node):
                        snapshot = model.graph.call_function(aten.clone.default, (operand,))
                    snapshot.meta["val"] = operand.meta["val"]
                    node.replace_input_with(operand, snapshot)
    model.recompile()


def _write_by_copy(model: GraphModule, node: Node) -> None:
    """convert_pt2e takes a buffer for a constant unless copy_ writes to it."""
    with model.graph.inserting_before(node):
        value = model.graph.call_function(_plain_form(node), node.args, node.kwargs)
    value.meta = dict(node.meta)
    node.target, node.args, node.kwargs = aten.copy_.default, (node.args[0], value), {}
