"""How far the deployed model is from the float one."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from .compiling import require_program
from .layers import layer_of
from .progress import counted
from .quantization.exporting import copy_model
from .quantization.preparation import float_graph
from .result import Result, printable
from .running.beside_float import BesideFloat, Difference
from .running.deployed import DeployedModel, real
from .samples import Call, Data, InputForm, items_of
from .verifying import compile_for_checks

# Gets the outputs and the labels of all samples, each joined along the first axis.
Metric = Callable[[Any, torch.Tensor], Any]

_MAX_LISTED = 10


@dataclass(repr=False)
class Accuracy:
    """Each list has the worst first. A layer's error includes what it inherits from those before it."""

    outputs: list[Difference]
    layers: list[Difference]
    # Layers that the float model has no tensor for.
    unmatched: list[str]
    sample_count: int
    float_metric: float | None = None
    deployed_metric: float | None = None

    def __repr__(self) -> str:
        rows = [*self.outputs, *self.layers[:_MAX_LISTED]]
        names = [printable(f"{row.node} ({row.module})" if row.module else row.name) for row in rows]
        width = max(map(len, names))
        lines = [f"Deployed against float, on {self.sample_count} samples"]
        if self.float_metric is not None:
            lines += [f"  Metric: {self.float_metric:.4g} in float, {self.deployed_metric:.4g} deployed"]
        lines += [f"  {'':<{width}} {'dB':>6} {'RMS error':>10} {'largest':>10}"]
        for name, row in zip(names, rows, strict=True):
            lines += [f"  {name:<{width}} {row.snr:6.1f} {row.rms:10.3g} {row.max_absolute:10.3g}"]
        lines += [f"  ... and {len(self.layers) - _MAX_LISTED} better layers"] * (len(self.layers) > _MAX_LISTED)
        lines += [f"  {len(self.unmatched)} layers have no tensor in the float model"] * bool(self.unmatched)
        return "\n".join(lines)


def _with_rows(x: torch.Tensor) -> torch.Tensor:
    return x if x.dim() else x[None]


def _score(metric: Metric, batches: list[list[torch.Tensor]], labels: list[Any]) -> float:
    outputs = [torch.cat(list(map(_with_rows, output))) for output in zip(*batches, strict=True)]
    joined = torch.cat([_with_rows(torch.as_tensor(label)) for label in labels])
    return float(metric(outputs[0] if len(outputs) == 1 else tuple(outputs), joined))


def accuracy(
    model: nn.Module,
    program: ExportedProgram,
    inputs: Data,
    result: Result | None = None,
    *,
    metric: Metric | None = None,
) -> Accuracy:
    """Runs the float `model` beside what compile() gave for `program`, on the samples one after the other.

    With a `metric`, each sample must have a label, as in (x, label).
    """
    require_program(program)
    result = result or compile_for_checks(program)
    form = InputForm(program)
    samples = form.samples(items_of(inputs), inputs)
    first = next(samples, None)
    if first is None:
        raise ValueError("inputs is empty")
    _, graph = float_graph(copy_model(model), Call(*form.unflatten(first.inputs)))
    beside, deployed = BesideFloat(model, graph, program), DeployedModel(result, program)
    by_side: tuple[list[Any], list[Any]] = [], []
    labels: dict[int, Any] = {}
    count = 0
    for sample in counted(itertools.chain([first], samples), "accuracy"):
        outputs = list(map(real, deployed.outputs, deployed(sample.inputs)))
        both = beside.run(sample.inputs, deployed.held, outputs)
        count += 1
        if metric:
            if labels.setdefault(sample.index, sample.label) is None:
                raise ValueError(f"the metric needs labels, and sample {sample.index} has none")
            for side, values in zip(by_side, both, strict=True):
                side.append([x[: sample.rows] if x.dim() else x for x in values])

    def worst_first(differences: Any) -> list[Difference]:
        return sorted((row for row in differences if row.count), key=lambda row: row.snr)

    own = [node for node in beside.quantizes if node not in beside.inner]
    unmatched = [layer_of(node).name for node in own if not getattr(beside.layers.get(node), "count", 0)]
    scores = [_score(metric, side, list(labels.values())) for side in by_side] if metric else []
    return Accuracy(worst_first(beside.outputs), worst_first(beside.layers.values()), unmatched, count, *scores)
