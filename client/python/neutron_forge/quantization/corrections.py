"""Changes the stored weights and biases of a quantized graph, so that their rounding harms less."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..dataflow import attribute, static_nodes, static_value
from ..operators import argument, is_dequantize, name_of
from ..running.evaluation import Evaluator

# A stored tensor, and its new values.
Change = tuple[torch.Tensor, torch.Tensor]

# The inputs' correlations take the square of this many numbers.
_MAX_INPUTS = 3072
# The share of an input's power that is taken to be unrelated to the others, whatever the samples show.
_DAMPING = 0.05
_BLOCK = 64


def exchange(changes: list[Change]) -> None:
    """A second call undoes the first."""
    for stored, values in changes:
        before = stored.clone()
        stored.copy_(values)
        values.copy_(before)


def _round_with_feedback(steps: torch.Tensor, moments: torch.Tensor) -> torch.Tensor:
    """Rounds one column after the other, and lets the later ones make up for it, as far as their inputs are alike.

    This is the method of Frantar and others, "GPTQ", 2022.
    """
    power = moments.diagonal()
    moments = moments + torch.diag(_DAMPING * (power + power.mean() / 10) + 1e-30)
    upper = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(moments.double())), upper=True)
    shares, columns = (upper / upper.diagonal()[:, None]).float(), steps.T.contiguous().clone()
    for start in range(0, len(columns), _BLOCK):
        block = columns[start : start + _BLOCK]
        errors = torch.empty_like(block)
        for i, column in enumerate(block):
            errors[i] = column - column.round().clamp(-127, 127)
            block[i:] -= shares[start + i, start + i : start + _BLOCK, None] * errors[i]
        columns[start + _BLOCK :] -= shares[start : start + _BLOCK, start + _BLOCK :].T @ errors
    return columns.T.round()


class Corrections:
    """Looks at what each layer of a float graph reads. It then serves any quantization of that graph."""

    def __init__(self, graph: GraphModule, samples: Iterable[Sequence[Any]], with_moments: bool) -> None:
        static = static_nodes(graph.graph)
        self._weights: dict[Node, torch.Tensor] = {
            node: static_value(graph, node.args[1])
            for node in graph.graph.nodes
            if name_of(node) in ("linear", "conv1d", "conv2d") and node not in static and node.args[1] in static
        }
        # By a layer's input and its channel axis: the sums of its rows and of their outer products, and how many.
        self._sums: dict[Any, Any] = defaultdict(float)
        self._moments: dict[Any, Any] = defaultdict(float)
        self._rows: dict[Any, int] = defaultdict(int)
        axes: dict[Any, dict[int, bool]] = defaultdict(dict)
        for layer, weight in self._weights.items():
            x, axis = self._key(layer)
            is_matrix = name_of(layer) == "linear" and weight.dim() == 2 and min(weight.shape) > 1
            axes[x][axis] = axes[x].get(axis) or (with_moments and is_matrix and weight.shape[1] <= _MAX_INPUTS)

        def visit(node: Node, value: Any) -> Any:
            for axis, needs_moments in axes.get(node, {}).items():
                rows = value.movedim(axis, -1).reshape(-1, value.shape[axis])
                self._sums[node, axis] += rows.sum(0)
                self._rows[node, axis] += len(rows)
                if needs_moments:
                    self._moments[node, axis] += rows.T @ rows
            return value

        evaluator = Evaluator(graph)
        for sample in samples:
            evaluator(sample, visit)

    def _key(self, layer: Node) -> tuple[Any, int]:
        return layer.args[0], min(1 - self._weights[layer].dim(), -1)

    def _twins(self, quantized: GraphModule) -> Iterable[tuple[Node, Any]]:
        nodes = {node.name: node for node in quantized.graph.nodes}
        pairs = ((layer, nodes.get(layer.name)) for layer, weight in self._weights.items() if weight.dim() > 1)
        return [(layer, twin) for layer, twin in pairs if twin and _is_own(twin.args[1])]

    def of_weights(self, quantized: GraphModule) -> list[Change]:
        changes = []
        for layer, twin in self._twins(quantized):
            moments = self._moments.get(self._key(layer))
            # Fewer rows would show correlations that are not there.
            if moments is not None and self._rows[self._key(layer)] >= len(moments) and moments.isfinite().all():
                steps = self._weights[layer] / _scales(quantized, twin.args[1]).view(-1, 1)
                changes.append(
                    (attribute(quantized, twin.args[1].args[0]), _round_with_feedback(steps, moments).char())
                )
        return changes

    def of_biases(self, quantized: GraphModule) -> list[Change]:
        """They take off what the weights' rounding adds to each channel on average."""
        changes = []
        for layer, twin in self._twins(quantized):
            if not _is_own(bias := argument(twin, 2, "bias")):
                continue
            error = static_value(quantized, twin.args[1]) - self._weights[layer]
            means = (self._sums[self._key(layer)] / self._rows[self._key(layer)]).view(-1, error.shape[1])
            by_input = error.reshape(len(means), -1, error.shape[1], error[0, 0].numel()).sum(-1)
            shift = ((by_input * means[:, None]).sum(-1).flatten() / _scales(quantized, bias)).round()
            stored = attribute(quantized, bias.args[0])
            if stored.shape == shift.shape:
                changes.append((stored, stored - shift.nan_to_num(0).clamp(-(2**24), 2**24).int()))
        return changes


def _is_own(operand: Any) -> bool:
    """A constant in integers that no other layer reads."""
    is_stored = isinstance(operand, Node) and is_dequantize(operand) and operand.all_input_nodes[0].op == "get_attr"
    return is_stored and len(operand.args[0].users) == 1


def _scales(quantized: GraphModule, dequantize: Node) -> torch.Tensor:
    scales = dequantize.args[1]
    return torch.as_tensor(static_value(quantized, scales) if isinstance(scales, Node) else scales).float()
