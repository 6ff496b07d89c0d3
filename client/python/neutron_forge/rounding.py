"""Fake quantization: runs a float export with its tensors rounded as a quantized program has them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Interpreter, Node
from torch.utils import _pytree as pytree

from .programs.dataflow import memory_owners, writes_in_place
from .programs.nodes import TWIN, is_dequantize, name_of, note, sites, weights_of
from .programs.writing import constants_of
from .samples import Call, InputForm


def _places(program: ExportedProgram) -> dict[Node, Hashable]:
    """They are the same in training and in inference."""
    inputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    return sites(program.graph.nodes, by_line=True) | {node: node.name for node in inputs}


@dataclass
class Roundings:
    """By the places of the float model's nodes."""

    # The step, which may differ by channel, and the zero point.
    results: dict[Hashable, tuple[torch.Tensor, int]] = field(default_factory=dict)
    # For each output channel, the integer that its largest weight becomes.
    weights: dict[Hashable, torch.Tensor] = field(default_factory=dict)


def find_roundings(quantized: ExportedProgram, source: ExportedProgram) -> Roundings:
    nodes = {node.name: (node, place) for node, place in _places(source).items()}
    found, constants = Roundings(), constants_of(quantized)
    for node in quantized.graph.nodes:
        if (twin := note(node, TWIN)) and twin["node"] in nodes:
            _, place = nodes[twin["node"]]
            divisors = torch.tensor(twin.get("divisors", 1.0)).view(twin.get("divisor_shape", []))
            found.results[place] = node.args[1] * divisors, node.args[2]
        elif name_of(node) in ("convolution", "linear") and is_dequantize(node.args[1]):
            # A layer may have become several calls, whose names start with its own.
            known = nodes.get(node.name) or nodes.get(node.name.rpartition(f"_{name_of(node)}")[0])
            if known and name_of(known[0]).startswith(("conv", "linear", "addmm", "mm", "matmul")):
                stored = constants[node.args[1].args[0].name].movedim(weights_of(node)[1] or 0, 0)
                found.weights[known[1]] = stored.flatten(1).float().abs().amax(1).clamp_min(1)
    return found


def _rounded(x: torch.Tensor, step: torch.Tensor, zero_point: int) -> torch.Tensor:
    """The gradient passes straight through, except where a value is clipped."""
    step = step.to(x.device)
    if step.dim() and any(own not in (1, size) for own, size in zip(step.shape, x.shape, strict=True)):
        return x
    return (torch.fake_quantize_per_tensor_affine(x.float() / step, 1.0, zero_point, -128, 127) * step).to(x.dtype)


def _rounded_weights(weights: torch.Tensor, axis: int | None, levels: torch.Tensor) -> torch.Tensor:
    size = weights.detach().abs()
    if axis is None or weights.dim() < 2 or weights.shape[axis] != len(levels):
        return _rounded(weights, size.max().clamp_min(1e-30) / 127, 0)
    largest = size.amax([other for other in range(size.dim()) if other != axis % size.dim()], keepdim=True)
    return _rounded(weights, largest.clamp_min(1e-30) / levels.to(size.device).view(largest.shape), 0)


class RoundingRun(Interpreter):
    """Of one export. The weights and the roundings are given to each call."""

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__(program.graph_module)
        self._program, self._form, self._places = program, InputForm(program), _places(program)
        owners = memory_owners(program.graph)
        last_write = {owners[node]: node for node in program.graph.nodes if writes_in_place(node)}
        # A later write would reach only one of the tensor and its rounded copy.
        self._kept = {node for node in program.graph.nodes if last_write.get(owners[node], node) > node}
        self._targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
        self._roundings = Roundings()
        self._statistics: dict[str, torch.Tensor] | None = None

    def __call__(self, tensors: Mapping[str, torch.Tensor], call: Call, roundings: Roundings) -> Any:
        self._roundings, signature = roundings, self._program.graph_signature
        known, inputs = {**self._program.constants, **tensors}, iter(self._form.flatten(call.args, call.kwargs))
        results = self.run(*(known[spec.target] if spec.target else next(inputs) for spec in signature.input_specs))
        outputs = []
        for spec, value in zip(signature.output_specs, results, strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                outputs.append(value)
            elif spec.target in known:
                known[spec.target].detach().copy_(value.detach())
        return pytree.tree_unflatten(outputs, self._program.call_spec.out_spec)

    @torch.no_grad()
    def batch_statistics(self, tensors: Mapping[str, torch.Tensor], call: Call) -> dict[str, torch.Tensor]:
        """What the batch norms that train divide this batch by, under the names of their running statistics."""
        statistics: dict[str, torch.Tensor] = {}
        self._statistics = statistics
        scratch = {name: x if isinstance(x, torch.nn.Parameter) else x.clone() for name, x in tensors.items()}
        try:
            with torch.random.fork_rng(devices=[]):
                self(
                    scratch,
                    Call(*pytree.tree_map_only(torch.Tensor, torch.clone, (call.args, call.kwargs))),
                    Roundings(),
                )
        finally:
            self._statistics = None
        return statistics

    def run_node(self, n: Any) -> Any:
        place = self._places.get(n)
        if self._statistics is not None and "batch_norm" in name_of(n) and n.args[3:4] != (None,) and n.args[5] is True:
            variance, mean = torch.var_mean(self.env[n.args[0]].transpose(0, 1).flatten(1), 1, correction=0)
            self._statistics |= {
                str(self._targets.get(x.name)): y for x, y in zip(n.args[3:5], (mean, variance), strict=True)
            }
        if place in self._roundings.weights:
            (weights, axis), (args, kwargs) = weights_of(n), self.fetch_args_kwargs_from_env(n)
            rounded = _rounded_weights(self.env[weights], axis, self._roundings.weights[place])
            value = n.target(*(rounded if x is weights else own for x, own in zip(n.args, args, strict=True)), **kwargs)
        else:
            value = super().run_node(n)
        is_rounded = place in self._roundings.results and n not in self._kept and isinstance(value, torch.Tensor)
        return _rounded(value, *self._roundings.results[place]) if is_rounded else value
