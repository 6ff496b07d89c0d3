"""Equalizes an attention's values, between the layer that gives them and the one that reads the heads."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..dataflow import static_nodes, static_value
from ..operators import Kind, argument, is_getitem, kind_of, name_of
from .attention import Softmax
from .emitter import Emitter, shape_of
from .equalization import Channels
from .marks import TWIN, UNQUANTIZED, only_moves, set_custom


@dataclass
class Values:
    # It may give the queries and the keys too.
    source: Node
    reader: Node
    # For each input of the reader, the source's channel.
    channels: torch.Tensor
    between: list[Node]

    @property
    def heads(self) -> Node:
        return self.reader.all_input_nodes[0]


def _is_view(node: Node) -> bool:
    selects = (
        kind_of(node) == Kind.MOVES and only_moves(node) and "pad" not in name_of(node) and "pool" not in name_of(node)
    )
    return (selects or is_getitem(node)) and len(node.all_input_nodes) == 1


def _moved(x: Any, path: list[Any]) -> Any:
    for node in path:
        x = x.contiguous() if isinstance(x, torch.Tensor) else x
        x = node.target(x, *node.args[1:], **node.kwargs)
    return x


def _reaches(node: Node, x: Any, wanted: torch.Tensor, path: list[Node]) -> bool:
    """Whether one of the wanted channels goes from a tensor to a reader that is not on the path."""
    for user in node.users:
        if _is_view(user):
            if _reaches(user, _moved(x, [user]), wanted, path):
                return True
        elif user not in path and bool(torch.isin(x, wanted).any()):
            return True
    return False


def _trace(product: Any, static: set[Node]) -> Values | None:
    before, after = [product.args[1]], [product]
    while _is_view(before[0]):
        before.insert(0, before[0].args[0])
    while len(after[-1].users) == 1 and (after[-1] is product or _is_view(after[-1])):
        after.append(next(iter(after[-1].users)))
    source, reader = before[0], after[-1]
    for layer in (source, reader):
        is_own = all(x in static and len(x.users) == 1 for x in layer.all_input_nodes[1:])
        if name_of(layer) != "linear" or UNQUANTIZED in layer.meta or not is_own or len(shape_of(layer.args[1])) != 2:
            return None
    # Each element holds its channel's number.
    numbers = torch.arange(shape_of(source)[-1]).float().expand(shape_of(source))
    values = _moved(numbers, before[1:])
    heads = _moved(values[..., :1, :].expand(shape_of(product)), after[1:-1])
    channels = heads.reshape(-1, heads.shape[-1])[0]
    is_by_channel = bool((values == values[..., :1, :]).all() and (heads == channels).all())
    if not is_by_channel or len(channels.unique()) < len(channels) or _reaches(source, numbers, channels, [product]):
        return None
    return Values(source, reader, channels.long(), [*before, *after[:-1]])


def find_values(model: GraphModule, softmaxes: list[Softmax]) -> list[Values]:
    static = static_nodes(model.graph)
    return [found for each in softmaxes if each.product and (found := _trace(each.product, static))]


def choose_value_divisors(values: Values, at_source: Channels, at_reader: Channels) -> torch.Tensor | None:
    divisors = at_reader.size**0.5
    sizes = torch.maximum(-at_source.low, at_source.high)
    # Beside the queries and the keys, the values should fill the range that they all share.
    fill = (sizes[values.channels] / divisors).max() / sizes.max()
    is_uneven = at_reader.noise(divisors) < 0.6 * at_reader.noise(torch.ones_like(divisors))
    is_small = sizes[values.channels].max() < 0.7 * sizes.max()
    return divisors * fill if (is_uneven or is_small) and 0 < fill < torch.inf else None


def equalize_values(model: GraphModule, values: Values, divisors: torch.Tensor) -> None:
    source: Any = values.source
    reader: Any = values.reader
    emit, by_output = Emitter(model, source), torch.ones(shape_of(source)[-1]).index_copy(0, values.channels, divisors)
    source.update_arg(1, emit.constant(static_value(model, source.args[1]) / by_output[:, None]))
    if (bias := argument(source, 2, "bias")) is not None:
        source.replace_input_with(bias, emit.constant(static_value(model, bias) / by_output))
    reader.update_arg(1, Emitter(model, reader).constant(static_value(model, reader.args[1]) * divisors))
    for node in values.between:
        set_custom(node, TWIN, "")
