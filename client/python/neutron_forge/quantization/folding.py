"""Computes ahead of time what depends on weights alone."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..dataflow import static_nodes, static_value
from ..graph import KEEP_FLOAT
from ..operators import Kind, argument, is_getitem, kind_of, name_of

# In node.meta: the batch norm that was folded into a layer, whose result the layer now gives.
FOLDED_NORM = "neutron_forge.folded_norm"


def add_constant(model: GraphModule, name: str, value: torch.Tensor, before: Node) -> Node:
    while hasattr(model, name):
        name += "_"
    model.register_buffer(name, value.detach().clone(memory_format=torch.contiguous_format))
    with model.graph.inserting_before(before):
        node = model.graph.get_attr(name)
    node.meta["val"] = model.get_buffer(name)
    return node


def fold_constants(model: GraphModule) -> None:
    """Such as a weight norm, a mask, or a recurrent layer's step on its zero state."""
    static = static_nodes(model.graph)
    # Views of a weight stay, so that layers go on sharing it.
    computed: set[Node] = set()
    known: dict[Node, Any] = {}
    for node in [node for node in model.graph.nodes if node in static and node.all_input_nodes]:
        if (kind_of(node) != Kind.MOVES and not is_getitem(node)) or not computed.isdisjoint(node.all_input_nodes):
            computed.add(node)
    wanted = [node for node in model.graph.nodes if node in computed and not static.issuperset(node.users)]
    for node, value in [(node, static_value(model, node, known)) for node in wanted]:
        if isinstance(value, torch.Tensor):
            constant = add_constant(model, f"folded_{node.name}", value, node)
            node.replace_all_uses_with(constant)
    model.graph.eliminate_dead_code()
    model.recompile()


def layer_before(norm: Node, static: set[Node]) -> Node | None:
    """The convolution or linear layer whose output channels a batch norm scales, if nothing else reads that."""
    layer: Any = norm.args[0] if name_of(norm) == "batch_norm" else norm
    if layer is norm or not name_of(layer).startswith(("conv", "linear")) or len(layer.users) != 1:
        return None
    if not static.issuperset(x for x in layer.args[1:3] if x is not None) or _is_kept(norm) != _is_kept(layer):
        return None
    # With another rank the norm's channels are not the layer's.
    weight = layer.args[1].args[0] if layer.args[1].op == "call_module" else layer.args[1]
    return layer if layer.meta["val"].dim() == weight.meta["val"].dim() else None


def _is_kept(node: Node) -> bool:
    return KEEP_FLOAT in node.meta.get("custom", {})


def is_transposed(layer: Node) -> bool:
    return "transpose" in name_of(layer) or (name_of(layer) == "convolution" and bool(layer.args[6]))


def per_weight(layer: Node, weight: torch.Tensor, per_channel: torch.Tensor) -> torch.Tensor:
    """A value for each output channel, arranged to broadcast against the layer's weights."""
    trailing = [1] * (weight.dim() - 2)
    if not is_transposed(layer):
        return per_channel.view(-1, 1, *trailing)
    # The weights are [input channels, output channels of a group, ...].
    by_group = per_channel.view(-1, weight.shape[1])
    return by_group.repeat_interleave(weight.shape[0] // len(by_group), 0).view(*weight.shape[:2], *trailing)


def fold_batch_norms(model: GraphModule) -> None:
    """Each layer gets weights of its own, so those that it shared stay as they were."""
    static = static_nodes(model.graph)

    def value_of(x: object, if_absent: float = 1) -> Any:
        return static_value(model, x).double() if isinstance(x, Node) else if_absent

    for norm in list(model.graph.nodes):
        layer: Any = layer_before(norm, static)
        if layer is None or norm.args[5] or not static.issuperset(norm.all_input_nodes[1:]):
            continue
        weight, bias = value_of(layer.args[1]), value_of(argument(layer, 2, "bias"), 0)
        gamma, beta, mean, variance = map(value_of, norm.args[1:5], [1, 0, 0, 1])
        gain = gamma / (variance + norm.args[7]) ** 0.5
        # A grouped transposed convolution has one scale for all channels, which would lose the small gains.
        if is_transposed(layer) and weight.shape[1] != len(gain) and gain.abs().max() > 8 * gain.abs().min():
            continue
        dtype = layer.meta["val"].dtype
        folded = [
            add_constant(model, f"folded_{layer.name}_{name}", value.to(dtype), layer)
            for name, value in [
                ("weight", weight * per_weight(layer, weight, gain)),
                ("bias", (bias - mean) * gain + beta),
            ]
        ]
        static.update(folded)
        layer.args = (layer.args[0], *folded, *layer.args[3:])
        layer.kwargs = {key: value for key, value in layer.kwargs.items() if key != "bias"}
        layer.meta[FOLDED_NORM] = norm.name
        norm.replace_all_uses_with(layer)
        model.graph.erase_node(norm)
    model.graph.eliminate_dead_code()
    model.recompile()
