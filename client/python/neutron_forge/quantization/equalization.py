"""Scales outlier channels down, so that they do not set the range of a whole tensor.

The layers and norms that give a stream's tensors divide, and those that read them multiply back.
"""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..dataflow import static_nodes, static_value
from ..operators import argument, name_of
from .emitter import Emitter, shape_of
from .find_norms import Norm
from .marks import DIVISORS, only_moves, set_custom
from .streams import Stream

aten = torch.ops.aten
# A channel is divided by its range to one of these powers. At 1, none would have any room beyond its calibration.
_POWERS = (0.5, 0.75)
# A stream is left alone unless its estimated noise falls below this share.
_WORTHWHILE = 0.6
# A stream is cut in two where a channel grows this much beyond the others.
_NEW_OUTLIER = 4


class Channels:
    """What each channel of one tensor holds, over the samples."""

    def __init__(self) -> None:
        self.low: Any = None
        self.high: Any = None
        self._squares: Any = 0
        self._count = 0

    def add(self, x: torch.Tensor, axis: int) -> None:
        others = [each for each in range(x.dim()) if each != axis]
        low, high, squares = (x.amin(others), x.amax(others), x.square().mean(others)) if others else (x, x, x * x)
        self.low = low.clamp_max(0) if self.low is None else torch.minimum(self.low, low)
        self.high = high.clamp_min(0) if self.high is None else torch.maximum(self.high, high)
        self._squares, self._count = self._squares + squares, self._count + 1

    @property
    def power(self) -> torch.Tensor:
        return torch.as_tensor(self._squares / self._count)

    @property
    def typical_power(self) -> torch.Tensor:
        """Each channel's, with the outliers cut down to their neighbours'."""
        return self.power.clamp_max(self.power.quantile(0.9)) + 1e-30

    @property
    def size(self) -> torch.Tensor:
        """Of each channel, beside most others."""
        sizes = torch.maximum(-self.low, self.high)
        return torch.as_tensor(sizes / sizes.quantile(0.75).clamp_min(1e-30)).clamp(1 / 4, 500)

    def noise(self, divisors: torch.Tensor, importance: Any = 1) -> float:
        step = ((self.high / divisors).max() - (self.low / divisors).min()) / 255
        signal = (self.typical_power * importance).sum() + 1e-30
        return float(((step * divisors).square() * importance).sum() / 12 / signal)


def rounded_tensors(stream: Stream) -> list[Node]:
    """Those whose ranges matter."""
    read = {x for x, _ in stream.layers}
    fused = {x for x in stream.axes if len(x.users) == 1 and name_of(next(iter(x.users))) == "relu"}
    return [x for x in stream.axes if x in read or not (only_moves(x) or x in fused)]


def _by_input(weight: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """A value for each input channel, arranged to broadcast against the layer's weights."""
    by_group = values.view(-1, weight.shape[1])
    rows = by_group if len(by_group) == 1 else by_group.repeat_interleave(len(weight) // len(by_group), 0)
    return rows.view(*rows.shape, *[1] * (weight.dim() - 2))


def _weight_noise(weight: torch.Tensor, channels: Channels, divisors: torch.Tensor) -> float:
    """What rounding the weights adds to the layer's result."""
    steps = (weight * _by_input(weight, divisors)).flatten(1).abs().amax(1) / 127
    inputs = _by_input(weight, channels.power / divisors**2).flatten(1).sum(1) * weight[0, 0].numel()
    signal = (weight.square() * _by_input(weight, channels.typical_power)).sum()
    return float((steps.square() / 12 * inputs).sum() / (signal + 1e-30))


def choose_cuts(stream: Stream, seen: dict[Node, Channels]) -> list[Node]:
    """The additions at which new outliers appear. Dividing those channels earlier would only lose them there."""
    cuts, known = [], None
    for node in sorted(x for x in stream.axes if name_of(x) == "add" and x in seen):
        size = seen[node].size.clamp_min(1)
        if known is not None and (size / known).max() > _NEW_OUTLIER:
            cuts.append(node)
        known = size if known is None else torch.maximum(known, size)
    return cuts


def choose_divisors(model: GraphModule, stream: Stream, seen: dict[Node, Channels]) -> torch.Tensor | None:
    tensors, static = rounded_tensors(stream), static_nodes(model.graph) if stream.entries else set()
    excess = torch.stack([seen[x].size for x in tensors]).amax(0)
    if not excess.isfinite().all():
        return None
    ones = torch.ones_like(excess)
    weights = [(static_value(model, layer.all_input_nodes[1]), seen[x]) for x, layer in stream.layers]
    # Where only layers read a tensor, their weights tell how much each channel matters.
    importance: dict[Node, Any] = dict.fromkeys(tensors, 1)
    for x in tensors:
        readers = [weight for (read, _), (weight, _) in zip(stream.layers, weights, strict=True) if read is x]
        if len(readers) == len(x.users) and all(weight.shape[1] == len(ones) for weight in readers):
            importance[x] = sum(weight.transpose(0, 1).flatten(1).square().sum(1) for weight in readers)
    # A tensor that enters or leaves is rounded once more, and with its outliers.
    crossings = len({x for x, _ in stream.exits}) + sum(x not in static for _, x in stream.entries)

    def noise(divisors: torch.Tensor) -> float:
        own = [seen[x].noise(divisors, importance[x]) for x in tensors]
        # A norm rounds its input about twice more.
        total = sum(own) * (1 + 2 * len(stream.norms) / len(own)) + sum(_weight_noise(*w, divisors) for w in weights)
        return total + (divisors is not ones) * crossings * sum(seen[x].noise(ones) for x in tensors) / len(own)

    # As whole steps of the largest, they are exact as the weights of a norm's mean.
    wishes = [sizes**power for sizes in (excess.clamp_min(1), excess) for power in _POWERS]
    candidates = [(wish / wish.max() * 127).round().clamp_min(1) for wish in wishes]
    best = min((candidate / candidate.min() for candidate in candidates), key=noise)
    return best if noise(best) < _WORTHWHILE * noise(ones) else None


def _along(values: torch.Tensor, node: Node, axis: int) -> torch.Tensor:
    return values.view(-1, *[1] * (len(shape_of(node)) - axis - 1))


def _divide_source(model: GraphModule, node: Any, divisors: torch.Tensor, norms: list[Norm]) -> None:
    emit = Emitter(model, node)
    if norm := next((norm for norm in norms if norm.output is node), None):
        norm.gain, norm.bias = norm.gain / divisors, norm.bias / divisors
    elif name_of(node) == "embedding":
        node.update_arg(0, emit.constant(static_value(model, node.args[0]) / divisors))
    else:
        weight, bias = static_value(model, node.args[1]), argument(node, 2, "bias")
        node.update_arg(1, emit.constant(weight / divisors.view(-1, *[1] * (weight.dim() - 1))))
        if bias is not None:
            node.replace_input_with(bias, emit.constant(static_value(model, bias) / divisors))


def _rescale_weights(model: GraphModule, stream: Stream, divisors: torch.Tensor, norms: list[Norm]) -> None:
    for node in stream.sources:
        _divide_source(model, node, divisors, norms)
    for _, layer in stream.layers:
        weight = static_value(model, layer.all_input_nodes[1])
        layer.update_arg(1, Emitter(model, layer).constant(weight * _by_input(weight, divisors)))
    for norm in stream.norms:
        norm.divisors = divisors
    for node, axis in stream.axes.items():
        set_custom(node, DIVISORS, [axis, divisors.tolist()])


def equalize(model: GraphModule, chosen: dict[Stream, torch.Tensor], norms: list[Norm]) -> None:
    """The norms are only told, and must be built afterwards."""
    static = static_nodes(model.graph)
    # What each operand that crosses a stream's border must be multiplied by, for its reader.
    crossings: dict[tuple[Node, Node], torch.Tensor] = {}
    for stream, divisors in chosen.items():
        _rescale_weights(model, stream, divisors, norms)
        for x, reader in stream.exits:
            crossings[x, reader] = crossings.get((x, reader), 1) * _along(divisors, x, stream.axes[x])
        for member, x in stream.entries:
            crossings[x, member] = crossings.get((x, member), 1) / _along(divisors, member, stream.axes[member])
    for (x, reader), factors in crossings.items():
        norm = next((norm for norm in norms if norm.input is x and reader in norm.nodes), None)
        emit = Emitter(model, reader)
        if x in static:
            scaled = emit.constant(static_value(model, x) * factors)
        elif factors.numel() == len(factors) and [1, *shape_of(x)][-factors.dim() :][0] == len(factors):
            scaled = emit.affine(x, -factors.dim(), factors.flatten())
        else:
            scaled = emit(aten.mul.Tensor, x, factors)
        reader.replace_input_with(x, scaled)
        if norm:
            norm.input = scaled
