"""Finds the tensors whose channels can all be divided by the same numbers, such as a residual stream."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..dataflow import static_nodes, written_nodes
from ..operators import Kind, argument, is_copy, is_real, kind_of, name_of
from .emitter import shape_of
from .find_norms import Norm, reduced_axes
from .marks import LOOKUP, RANGE, UNQUANTIZED

_POOLS = ("avg_pool", "max_pool", "adaptive_avg_pool", "upsample_")


@dataclass(eq=False)
class Stream:
    # Each tensor, with its channel axis.
    axes: dict[Node, int] = field(default_factory=dict)
    # The tensors that a layer or a norm gives, which can divide them.
    sources: list[Node] = field(default_factory=list)
    # A tensor, with a layer or a norm that reads it and can multiply it back.
    layers: list[tuple[Node, Node]] = field(default_factory=list)
    norms: list[Norm] = field(default_factory=list)
    # A member, with a constant or a tensor from elsewhere that it adds or joins.
    entries: list[tuple[Node, Node]] = field(default_factory=list)
    # A tensor, with a reader that needs it as it was.
    exits: list[tuple[Node, Node]] = field(default_factory=list)


class _Tracer:
    def __init__(self, model: GraphModule, norms: list[Norm], cuts: Collection[Node]) -> None:
        self._cuts = cuts
        self._graph, self._static = model.graph, static_nodes(model.graph)
        self._skipped = written_nodes(model.graph)
        self._skipped |= {node for node in model.graph.nodes if UNQUANTIZED in node.meta or RANGE in node.meta}
        self._norm_of = {node: norm for norm in norms for node in norm.nodes}
        self._streams: dict[Node, Stream] = {}
        # The pairs of an operand and a node through which the channels pass.
        self._links: set[tuple[Node, Node]] = set()

    def _layer_axis(self, node: Node) -> int | None:
        """Of the input and the output of a layer whose weights are its own."""
        is_own = all(x in self._static and len(x.users) == 1 for x in node.all_input_nodes[1:])
        if name_of(node) not in ("linear", "conv1d", "conv2d") or node in self._skipped or not is_own:
            return None
        rank = len(shape_of(node.args[1]))
        return len(shape_of(node)) - (1 if name_of(node) == "linear" else rank - 1) if rank > 1 else None

    def _source_axis(self, node: Node) -> int | None:
        if norm := self._norm_of.get(node):
            return norm.axes[0] if node is norm.output and len(norm.axes) == 1 else None
        if LOOKUP in node.meta and name_of(node) == "embedding":
            return len(shape_of(node)) - 1
        return self._layer_axis(node)

    def _axis_after_move(self, node: Any, axis: int) -> int | None:
        """Found by moving a tensor that holds each element's channel."""
        shape, out = shape_of(node.args[0]), shape_of(node)
        channels = torch.arange(1.0, shape[axis] + 1)
        probe = torch.empty_strided(shape, node.args[0].meta["val"].contiguous().stride())
        probe.copy_(channels.view(-1, *[1] * (len(shape) - axis - 1)))
        try:
            moved = node.target(probe, *node.args[1:], **node.kwargs)
        except RuntimeError:
            return None
        for candidate in [each for each, size in enumerate(out) if size == shape[axis]]:
            # Padding is zero, whatever it is divided by.
            if bool(((moved.movedim(candidate, -1) == channels) | (moved.movedim(candidate, -1) == 0)).all()):
                return candidate
        return None

    def _axis_after(self, node: Node, x: Node) -> int | None:
        axis, name = self._streams[x].axes[x], name_of(node)
        rank, own_rank = len(shape_of(x)), len(shape_of(node))
        varying = [operand for operand in node.all_input_nodes if operand not in self._static]
        if name in ("add", "sub") and len(node.all_input_nodes) == len(node.args) == 2:
            return axis + own_rank - rank
        if name in ("cat", "concat", "concatenate"):
            return axis if argument(node, 1, "dim", 0) % rank != axis else None
        if varying != [x] or node.args.count(x) != 1 or node.kwargs.get("rounding_mode"):
            return None
        if name == "mul" or (node.args[0] is x and (name in ("div", "neg", "relu", "leaky_relu") or is_copy(node))):
            return axis + own_rank - rank
        if name.startswith(_POOLS):
            return axis if axis < rank - (2 if "2d" in name else 1) else None
        if name in ("mean", "sum", "amax"):
            axes = reduced_axes(node)
            return None if axis in axes else axis - (own_rank < rank) * sum(other < axis for other in axes)
        pads_value = "pad" in name and any(isinstance(value, float) and value for value in node.args[2:])
        if kind_of(node) == Kind.MOVES and node.all_input_nodes == [x] and not pads_value and name not in ("to", "_to"):
            return self._axis_after_move(node, axis)
        return None

    def _pass_through(self, node: Node) -> None:
        known = [x for x in node.all_input_nodes if x in self._streams]
        if node in self._cuts:
            # Only the branch stays with it. The tensor that bypasses the branch has other readers too.
            known = [x for x in known if len(x.users) == 1] or known
        axes = {x: self._axis_after(node, x) for x in known}
        axis = next((each for each in axes.values() if each is not None), None)
        joined = [x for x in known if axes[x] == axis is not None]
        joined = [x for x in joined if shape_of(x)[self._streams[x].axes[x]] == shape_of(node)[axis or 0]]
        if axis is None or not joined:
            return
        stream = max((self._streams[x] for x in joined), key=lambda each: len(each.axes))
        for other in {self._streams[x] for x in joined} - {stream}:
            stream.axes |= other.axes
            stream.sources += other.sources
            stream.entries += other.entries
            self._streams |= dict.fromkeys(other.axes, stream)
        stream.axes[node], self._streams[node] = axis, stream
        self._links.update((x, node) for x in joined)
        if name_of(node) in ("add", "sub", "cat", "concat", "concatenate"):
            stream.entries += [(node, x) for x in node.all_input_nodes if x not in joined]

    def _note_reader(self, stream: Stream, x: Node, reader: Node) -> None:
        norm = self._norm_of.get(reader)
        is_inner = norm and all(set(node.users) <= set(norm.nodes) for node in norm.nodes[:-1])
        if norm and is_inner and norm.input is x and norm.axes == [stream.axes[x]] and not norm.groups:
            stream.norms += [norm] * (norm not in stream.norms)
        elif reader.args[0] is x and self._layer_axis(reader) == stream.axes[x] and reader.args.count(x) == 1:
            stream.layers.append((x, reader))
        else:
            stream.exits.append((x, reader))

    def run(self) -> list[Stream]:
        for node in self._graph.nodes:
            if not is_real(node) or node in self._static or node in self._skipped or not all(shape_of(node)):
                continue
            if (axis := self._source_axis(node)) is not None:
                self._streams[node] = Stream({node: axis}, [node])
            elif node not in self._norm_of:
                self._pass_through(node)
        for x, stream in self._streams.items():
            for reader in x.users:
                if (x, reader) not in self._links:
                    self._note_reader(stream, x, reader)
        streams = dict.fromkeys(self._streams.values())
        return [s for s in streams if (s.layers or s.norms) and shape_of(s.sources[0])[s.axes[s.sources[0]]] > 2]


def find_streams(model: GraphModule, norms: list[Norm], cuts: Collection[Node] = ()) -> list[Stream]:
    """A new stream starts at each addition among `cuts`."""
    return _Tracer(model, norms, cuts).run()
