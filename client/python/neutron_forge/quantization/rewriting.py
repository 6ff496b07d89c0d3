"""Rewrites a float graph, without changing what it computes, into one that survives 8 bits."""

from collections.abc import Collection, Sequence
from typing import Any

from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from ..dataflow import copy_graph
from ..operators import is_copy
from ..running.evaluation import Evaluator
from .attention import build_softmaxes, find_softmaxes, spell_out_attention
from .build_norms import Spread, build_norms, build_sums_of_squares
from .emitter import shape_of
from .equalization import Channels, choose_cuts, choose_divisors, equalize, rounded_tensors
from .find_norms import find_norms
from .hidden_layers import choose_groups, find_hidden_layers, split_hidden_layer
from .marks import LAYER, TIED_TO, TWIN, leave_in_float, set_custom
from .streams import find_streams
from .values import choose_value_divisors, equalize_values, find_values


def _drop_unused(model: GraphModule) -> None:
    # A dropout counts as random even where it is switched off.
    model.graph.eliminate_dead_code(lambda node: node.is_impure() and not is_copy(node))


class Rewriter:
    """Looks at a copy of the graph on the samples. `build` may then be called once."""

    def __init__(self, graph: GraphModule, samples: Sequence[Any], in_float: Collection[str], equalizes: bool) -> None:
        self._model = model = copy_graph(graph)
        self._own = [node for node in model.graph.nodes if node.op == "call_function"]
        self._outputs = [getattr(x, "name", None) for x in pytree.tree_leaves(model.graph.output_node().args)]
        for node in self._own:
            node.meta[LAYER] = node.name
            set_custom(node, TWIN, node.name)
            if node.name in in_float:
                leave_in_float(node)
        spell_out_attention(model)
        self._norms, self._softmaxes = find_norms(model), find_softmaxes(model)
        self._spreads = [Spread() for _ in self._norms]
        streams = find_streams(model, self._norms) if equalizes else []
        self._axes = {x: stream.axes[x] for stream in streams for x in rounded_tensors(stream)}
        self._hidden = find_hidden_layers(model) if equalizes else []
        self._axes |= {hidden.activations[-1]: hidden.axis for hidden in self._hidden}
        values = find_values(model, self._softmaxes) if equalizes else []
        self._axes |= {x: len(shape_of(x)) - 1 for each in values for x in (each.source, each.heads)}
        self._channels = {x: Channels() for x in self._axes}
        if self._norms or self._softmaxes or self._axes:
            self._watch(samples)
        if cuts := {cut for stream in streams for cut in choose_cuts(stream, self._channels)}:
            streams = find_streams(model, self._norms, cuts)
        chosen = ((stream, choose_divisors(model, stream, self._channels)) for stream in streams)
        self._divisors = {stream: divisors for stream, divisors in chosen if divisors is not None}
        by_values = ((v, choose_value_divisors(v, self._channels[v.source], self._channels[v.heads])) for v in values)
        self._values = [(each, divisors) for each, divisors in by_values if divisors is not None]
        groups = ((hidden, choose_groups(self._channels[hidden.activations[-1]])) for hidden in self._hidden)
        self._splits = [(hidden, chosen) for hidden, chosen in groups if chosen]

    @property
    def equalizes(self) -> bool:
        return bool(self._divisors or self._values or self._splits)

    def _watch(self, samples: Sequence[Any]) -> None:
        watched = {node for softmax in self._softmaxes for node in softmax.watched()}
        by_input: dict[Node, list[int]] = {}
        for index, norm in enumerate(self._norms):
            by_input.setdefault(norm.input, []).append(index)
        values: dict[Node, Any] = {}

        def visit(node: Node, value: Any) -> Any:
            if node in watched:
                values[node] = value
            if node in self._axes:
                self._channels[node].add(value, self._axes[node])
            for index in by_input.get(node, []):
                self._spreads[index].add(self._norms[index], value)
            return value

        evaluator = Evaluator(self._model)
        for sample in samples:
            evaluator(sample, visit)
            for softmax in self._softmaxes:
                softmax.add(values)

    def build(self) -> GraphModule:
        model = self._model
        equalize(model, self._divisors, self._norms)
        for values, divisors in self._values:
            equalize_values(model, values, divisors)
        build_softmaxes(model, self._softmaxes)
        build_norms(model, self._norms, self._spreads)
        for hidden, groups in self._splits:
            split_hidden_layer(model, hidden, groups)
        _drop_unused(model)
        build_sums_of_squares(model)
        _drop_unused(model)
        outputs = pytree.tree_leaves(model.graph.output_node().args)
        for node in model.graph.find_nodes(op="placeholder"):
            if TIED_TO in node.meta:
                node.meta[TIED_TO] = outputs[self._outputs.index(node.meta[TIED_TO])].name
        if [node for node in model.graph.nodes if node.op == "call_function"] == self._own:
            # Without the notes the program is smaller, and its nodes can be matched as they are.
            for node in self._own:
                del node.meta["custom"][TWIN]
        return GraphModule(model, model.graph)
