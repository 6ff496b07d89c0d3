"""Finds where a quantized model has lost the float model's signal, and says what to change."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from ..layers import layer_of, nodes_of_layer
from ..operators import Kind, is_dequantize, is_quantize, kind_of, module_of, name_of
from ..progress import counted
from ..result import printable
from ..running.beside_float import BesideFloat

# In dB. A tensor has collapsed if the error is a third of its signal, and a layer is to blame if it loses as much.
_COLLAPSED = 10
_LOSSLESS = 50
_MAX_WARNINGS = 3


def _place(node: Node) -> str:
    return printable(f"{node.name} (in {module_of(node)})" if module_of(node) else node.name)


def _before(node: Node) -> list[Node]:
    """The nearest quantize calls that lead to a node."""
    return list(dict.fromkeys(x for inner in nodes_of_layer(node) for x in inner.all_input_nodes if is_quantize(x)))


def _remedy(culprit: Node) -> str:
    """The rounding that does the harm may come earlier, so all is named back to the layer with weights before it."""
    names: dict[str, None] = {}
    pending, seen = [culprit], {culprit}
    while pending and len(seen) < 32:
        node = pending.pop(0)
        if name_of(node) and kind_of(node) != Kind.MOVES:
            if kind_of(node) == Kind.FILTER and names:
                continue
            siblings = (other for other in node.graph.nodes if name_of(other) and module_of(other) == module_of(node))
            is_leaf = module_of(node) and (kind_of(node) == Kind.FILTER or sum(1 for _ in siblings) <= 8)
            names[module_of(node) if is_leaf else name_of(node)] = None
            if kind_of(node) == Kind.FILTER:
                continue
        pending += [operand for operand in node.all_input_nodes if operand not in seen]
        seen.update(node.all_input_nodes)
    return printable(f"Leave it in float with keep_float={list(names)}") if names else "Scale the model's input"


class _Extents:
    """The least and the greatest float value of each channel of an output, along its second and its last axis."""

    def __init__(self) -> None:
        self._by_axis: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def add(self, x: torch.Tensor) -> None:
        for axis in {1, x.dim() - 1} if x.dim() > 1 and x.numel() else ():
            low, high = x.transpose(0, axis).flatten(1).aminmax(dim=1)
            known = self._by_axis.get(axis, (low, high))
            self._by_axis[axis] = torch.minimum(low, known[0]), torch.maximum(high, known[1])

    def flattened(self, step: float) -> tuple[int, int]:
        """Of some axis, how many channels vary by less than a step, if that is a quarter of them, and the axis."""
        for axis, (low, high) in self._by_axis.items():
            count = int(((high > low) & (high - low < step)).sum())
            if 4 * count >= len(low) and (high - low).max() > 16 * step:
                return count, axis
        return 0, 0


def _collapses(beside: BesideFloat, extents: list[_Extents]) -> Iterator[str]:
    for node in beside.quantizes:
        if node in beside.nonzero or node in beside.inner or _before(node):
            continue
        for source in [x for x in nodes_of_layer(node) if x.op == "placeholder" and x not in beside.quantized.static]:
            yield (
                f"{printable(source.name)} is zero in every calibration sample, so any other value will be lost. "
                "Calibrate on real values. For a state that is passed in and out, states={input: output} does that"
            )

    snr: dict[Node, float] = {}

    def inherited(node: Node) -> float:
        return min((snr[x] for x in _before(node) if x in snr), default=_LOSSLESS)

    for node in beside.quantizes:
        snr[node] = min(beside.layers[node].snr, _LOSSLESS) if node in beside.layers else inherited(node)
    losses = {node: inherited(node) - snr[node] for node in beside.layers}
    culprits = [node for node, loss in losses.items() if snr[node] < _COLLAPSED <= min(loss, inherited(node))]
    for node in culprits:
        yield f"{_place(layer_of(node))} has collapsed to {snr[node]:.0f} dB against the float model. {_remedy(node)}"
    output: Any
    for output, difference, extent in zip(beside.quantized.outputs, beside.outputs, extents, strict=True):
        is_stored = is_dequantize(output) and is_quantize(output.args[0])
        if difference.snr < _COLLAPSED and not culprits:
            own_loss = inherited(output) - difference.snr
            worst = max(losses, key=losses.__getitem__, default=output)
            worst = output if own_loss > losses.get(worst, -math.inf) else worst
            yield (
                f"{difference.name} has collapsed to {difference.snr:.0f} dB against the float model, and "
                f"{_place(layer_of(worst) if is_quantize(worst) else worst)} loses the most. {_remedy(worst)}. "
                "accuracy() lists all layers"
            )
        elif is_stored and output.args[1] != 1 / 256 and (flat := extent.flattened(output.args[1]))[0]:
            yield (
                f"{flat[0]} channels on axis {flat[1]} of {difference.name} have collapsed to one value, because "
                f"others of {_place(layer_of(output.args[0]))} are far larger. {_remedy(output)}, or return them apart"
            )


def find_collapses(model: nn.Module, graph: GraphModule, program: ExportedProgram, samples: Sequence[Any]) -> list[str]:
    beside = BesideFloat(model, graph, program)
    extents = [_Extents() for _ in beside.outputs]
    for sample in counted(samples, "comparing"):
        for extent, output in zip(extents, beside.run(sample)[0], strict=True):
            extent.add(output.float())
    return list(dict.fromkeys(_collapses(beside, extents)))[:_MAX_WARNINGS]
