"""Runs a quantized model beside the float one, and measures how far each tensor is off."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from ..layers import layer_of, sites
from ..naming import output_labels
from ..operators import is_quantize, module_of
from ..quantization.exporting import copy_model
from ..quantization.marks import CLIPPED, DIVISORS, TWIN, is_inner
from ..samples import InputForm
from .deployed import held_or_own
from .evaluation import Evaluator


@dataclass
class Difference:
    """Between the float model's values of one tensor and the quantized model's, over all samples."""

    node: str
    module: str = ""
    count: int = 0
    max_absolute: float = 0
    _sum: float = 0
    _squares: float = 0
    _errors: float = 0
    # What the model calls it, if it is an output.
    label: str = ""

    @property
    def name(self) -> str:
        """For a reader. "output 0" is as good as the label "output_0", and a dict's key is better."""
        return self.node if re.fullmatch(r"(output(_\d+)?)?", self.label) else f"output {self.label!r}"

    def add(self, actual: torch.Tensor, expected: torch.Tensor) -> None:
        actual, expected = actual.double().flatten(), expected.double().flatten()
        same = (actual == expected) | (actual.isnan() & expected.isnan())
        error = torch.where(same, 0, actual - expected).nan_to_num(math.inf, math.inf, -math.inf)
        finite = expected.nan_to_num(0, 0, 0)
        self.count += len(error)
        self.max_absolute = max(self.max_absolute, float(error.abs().max()) if len(error) else 0)
        self._sum += float(finite.sum())
        self._squares += float(finite.dot(finite))
        self._errors += float(error.dot(error))

    @property
    def rms(self) -> float:
        return math.sqrt(self._errors / max(self.count, 1))

    @property
    def snr(self) -> float:
        """The float values' variance over the mean square error, in dB. For a constant, its square stands in."""
        variation = self._squares - self._sum**2 / max(self.count, 1)
        signal = variation if variation > 1e-10 * self._squares else self._squares
        if not self._errors:
            return math.inf
        return 10 * math.log10(signal / self._errors) if signal / self._errors > 0 else -math.inf


def _note(node: Node, key: str) -> Any:
    return node.meta.get("custom", {}).get(key)


def _comparable(quantize: Any, stored: torch.Tensor, expected: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Both in the float model's terms, and without what the quantizer has cut off on purpose."""
    source, scale, zero_point, least, most = quantize.args[:5]
    axis, values = _note(source, DIVISORS) or (0, [1])
    divisors = torch.tensor(values).view(-1, *[1] * (stored.dim() - axis - 1)) if stored.dim() else 1
    if _note(source, CLIPPED):
        expected = (expected / divisors).clamp((least - zero_point) * scale, (most - zero_point) * scale) * divisors
    return (stored.float() - zero_point) * scale * divisors, expected


class BesideFloat:
    """The outputs are held against the model itself, and the layers against `graph`, which is its float export."""

    def __init__(self, model: nn.Module, graph: GraphModule, program: ExportedProgram) -> None:
        self._model, self._form = copy_model(model).eval(), InputForm(program)
        self._float, self.quantized = Evaluator(graph), Evaluator(program)
        self.quantized.fold_constants()
        own, theirs = (
            sites(node for node in side.graph.nodes if node.op == "call_function" and node not in side.static)
            for side in (self.quantized, self._float)
        )
        by_site = {site: node for node, site in theirs.items()}
        by_name = {node.name: node for node in theirs}
        # Where the quantizer has rewritten the graph, it has noted each node's twin.
        twins = {
            node: by_name.get(_note(node, TWIN)) if _note(node, TWIN) is not None else by_site.get(site)
            for node, site in own.items()
        }
        twins |= zip(self.quantized.inputs, self._float.inputs, strict=True)
        self.quantizes = [
            node for node in program.graph.nodes if is_quantize(node) and node not in self.quantized.static
        ]
        self._twins = {node: twin for node in self.quantizes if (twin := twins.get(node.all_input_nodes[0]))}
        self.layers = {node: Difference(layer_of(node).name, module_of(layer_of(node))) for node in self._twins}
        # Those within a norm or an attention, which no float model would have.
        self.inner = {node for node in self.quantizes if is_inner(node.all_input_nodes[0])}
        labels = output_labels(program) or [f"output_{index}" for index in range(len(self.quantized.outputs))]
        self.outputs = [Difference(f"output {index}", label=label) for index, label in enumerate(labels)]
        # The quantize calls whose operand has not always been zero.
        self.nonzero: set[Node] = set()

    @torch.no_grad()
    def run(
        self, inputs: Sequence[Any], held: dict[str, torch.Tensor] | None = None, outputs: Sequence[torch.Tensor] = ()
    ) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """Returns the float and the quantized outputs. `held` and `outputs` are the deployed model's, if it ran."""
        _, expected = self._float.record(inputs, list(self._twins.values()))

        def visit(node: Any, value: Any) -> Any:
            value = held_or_own(held or {}, node, value)
            if is_quantize(node) and node not in self.nonzero and (value != node.args[2]).any():
                self.nonzero.add(node)
            if node in self._twins and value.shape == getattr(expected[self._twins[node]], "shape", None):
                self.layers[node].add(*_comparable(node, value, expected[self._twins[node]]))
            return value

        own = self.quantized(inputs, visit)
        args, kwargs = self._form.unflatten(pytree.tree_map_only(torch.Tensor, torch.clone, list(inputs)))
        right = [x.clone() for x in pytree.tree_leaves(self._model(*args, **kwargs)) if isinstance(x, torch.Tensor)]
        for difference, actual, wanted in zip(self.outputs, outputs or own, right, strict=True):
            difference.add(actual, wanted)
        return right, list(outputs or own)
