"""Gives the outlier channels of a hidden layer ranges of their own.

No scale passes through an activation such as GELU, so they cannot be equalized. Instead the layer is split in two or
three. The large channels are scaled down after their activation, and the next layer's weights multiply them back.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..dataflow import static_nodes, static_value, written_nodes
from ..operators import argument, is_copy, name_of
from .chains import is_pointwise
from .emitter import Emitter, shape_of
from .equalization import Channels
from .marks import UNQUANTIZED

aten = torch.ops.aten
# Channels are outliers if they are this many times larger than the rest, and few.
_RATIO = 2.5
_SHARE = 0.03


@dataclass
class HiddenLayer:
    first: Node
    activations: list[Node]
    second: Node

    @property
    def axis(self) -> int:
        return len(shape_of(self.first)) - (1 if name_of(self.first) == "linear" else 3)


def find_hidden_layers(model: GraphModule) -> list[HiddenLayer]:
    static = static_nodes(model.graph)
    skipped = static | written_nodes(model.graph) | {node for node in model.graph.nodes if UNQUANTIZED in node.meta}

    def is_plain(node: Any) -> bool:
        is_layer = name_of(node) == "linear" or (name_of(node) == "conv2d" and argument(node, 6, "groups", 1) == 1)
        is_own = all(x in static and len(x.users) == 1 for x in node.all_input_nodes[1:])
        return is_layer and is_own and node not in skipped and len(shape_of(node.args[1])) > 1

    found = []
    for first in filter(is_plain, model.graph.nodes):
        inner: set[Node] = set()
        pending = set(first.users)
        while pending and len(inner) < 32 and ((node := min(pending)) not in skipped):
            if not (is_pointwise(node, static) or is_copy(node)) or set(node.all_input_nodes) - static - inner - {
                first
            }:
                break
            inner.add(node)
            pending = pending - {node} | set(node.users)
        second = next(iter(pending)) if len(pending) == 1 else None
        # A ReLU lets scales pass, so there equalization does it without a split.
        if (
            second
            and is_plain(second)
            and second.target is first.target
            and {name_of(x) for x in inner} - {"relu", "dropout"}
        ):
            found += [HiddenLayer(first, sorted(inner), second)] if second.args[0] is max(inner) else []
    # A layer can be split only once.
    firsts = {hidden.first for hidden in found}
    return [hidden for hidden in found if hidden.second not in firsts]


def choose_groups(channels: Channels) -> list[tuple[torch.Tensor, float]]:
    """The channels of each group, from the small to the large, with their divisor. Empty if there are no outliers."""
    sizes, order = torch.maximum(-channels.low, channels.high).sort()
    count = len(sizes) - int(_SHARE * len(sizes))
    usual, largest = float(sizes[count - 1]), float(sizes[-1])
    if not 0 < _RATIO * usual < largest < torch.inf:
        return []
    bounds = [usual, *[(usual * largest) ** 0.5] * (largest > _RATIO**2 * usual), largest]
    ends = [0, *(int((sizes <= bound).sum()) for bound in bounds)]
    return [(order[start:end], float(sizes[end - 1]) / usual) for start, end in itertools.pairwise(ends) if end > start]


def split_hidden_layer(model: GraphModule, hidden: HiddenLayer, groups: list[tuple[torch.Tensor, float]]) -> None:
    first: Any = hidden.first
    second: Any = hidden.second
    weight, bias = static_value(model, first.args[1]), argument(first, 2, "bias")
    parts = []
    for channels, divisor in groups:
        own = weight[channels], None if bias is None else static_value(model, bias)[channels]
        copies = {first: Emitter(model, first, second)(first.target, first.args[0], *own, *first.args[3:])}
        for node in hidden.activations:
            emit = Emitter(model, node, second)
            copies[node] = emit.copy(node, copies)
        parts.append(copies[node] if divisor == 1 else emit(aten.div.Tensor, copies[node], divisor))
    following = static_value(model, second.args[1])
    columns = torch.cat([following[:, channels] * divisor for channels, divisor in groups], 1)
    second.args = (emit(aten.cat.default, parts, hidden.axis), emit.constant(columns), *second.args[2:])
