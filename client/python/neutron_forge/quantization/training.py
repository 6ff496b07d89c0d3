"""Quantization-aware training.

A model is another graph in training than in inference, with dropout, batch statistics and whatever it guards with
`self.training`. So each mode has an export of its own, and the two share their weights and ranges.
"""

import copy
import warnings
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import disable_fake_quant, disable_observer

from ..dataflow import attribute, static_nodes
from ..errors import AccuracyWarning
from ..quantizer import NeutronQuantizer
from ..running.evaluation import Evaluator
from ..samples import Call, InputForm
from .conversion import insert_observers, observed_node
from .exporting import copy_model
from .folding import is_transposed, layer_before
from .marks import TRAINABLE, Pattern
from .passed_state import tie_states
from .precision import mark_by_data
from .preparation import SITE, float_graph

aten = torch.ops.aten
# In the meta of a Simulation.
RECIPE = "neutron_forge.recipe"


@dataclass
class Recipe:
    """What is needed to export the model again."""

    model: nn.Module
    quantizer: NeutronQuantizer
    keep_float: Sequence[Pattern]
    states: Any
    # The graph for prepared.eval().
    inference: Any = None
    # The model's parameters and buffers, without its states, which must not start from where the training left them.
    learned: frozenset[str] = frozenset()
    # The name of each activation's fake quantize in the training graph, by what it observes.
    ranges: dict[Hashable, str] = field(default_factory=dict)

    def observed(self, example: Call, *, training: bool, fold: bool) -> tuple[GraphModule, InputForm]:
        program, graph = float_graph(copy_model(self.model), example, self.keep_float, training=training, fold=fold)
        form = InputForm(program)
        tie_states(graph, self.states)
        # In training a run changes the batch norms' statistics, so it is made on a copy.
        with torch.random.fork_rng(devices=[]):
            scratch = copy.deepcopy(graph) if training else graph
            mark_by_data(scratch, [form.flatten(example.args, example.kwargs)])
        for node, twin in zip(graph.graph.nodes, scratch.graph.nodes, strict=True):
            node.meta.update(
                {key: value for key, value in twin.meta.items() if key.startswith(("neutron_forge.", "custom"))}
            )
            node.meta[TRAINABLE] = not fold
        observed = insert_observers(graph, self.quantizer)
        if not fold:
            _scale_weights_by_norms(observed)
        return observed, form


def _ranges(model: GraphModule) -> dict[Hashable, str]:
    static = static_nodes(model.graph)
    return {
        (observed_node(call).meta.get(SITE), attribute(model, call).qscheme): str(call.target)
        for call in model.graph.find_nodes(op="call_module")
        if observed_node(call) not in static and SITE in observed_node(call).meta
    }


def _scale_weights_by_norms(model: GraphModule) -> None:
    """Weights with one scale must be rounded as they will be once the batch norm after them is folded in.

    With a scale for each channel, rounding commutes with the norm's gains.
    """
    graph = model.graph
    for norm in graph.find_nodes(op="call_function", target=aten.batch_norm.default):
        layer: Any = layer_before(norm, set(graph.nodes))
        if layer is None or is_transposed(layer) or layer.args[1].op != "call_module" or norm.args[4] is None:
            continue
        rounding = layer.args[1]
        if attribute(model, rounding).is_per_channel:
            continue
        with graph.inserting_before(layer):
            gamma, variance = (x and graph.node_copy(x) for x in (norm.args[1], norm.args[4]))
            gain = graph.call_function(_gain, (gamma, variance, norm.args[7], rounding.args[0]))
            scaled = graph.call_module(
                rounding.target, (graph.call_function(aten.mul.Tensor, (rounding.args[0], gain)),)
            )
            layer.replace_input_with(rounding, graph.call_function(aten.div.Tensor, (scaled, gain)))
        if not rounding.users:
            graph.erase_node(rounding)
    model.recompile()


def _gain(gamma: torch.Tensor | None, variance: torch.Tensor, eps: float, weight: torch.Tensor) -> torch.Tensor:
    gain = (variance + eps).rsqrt() * (1 if gamma is None else gamma)
    return gain.detach().abs().clamp_min(1e-12).view(-1, *[1] * (weight.dim() - 1))


class Simulation(GraphModule):
    """The training graph. After eval() a call runs the inference graph instead, with this one's weights and ranges."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.training:
            return super().__call__(*args, **kwargs)
        recipe = self.meta[RECIPE]
        inference = recipe.inference.to(next(self.buffers()).device)
        _load_trained(inference, self, recipe.learned)
        adopt_ranges(inference, self)
        return inference(*args, **kwargs)


def _tensors(model: nn.Module) -> dict[str, torch.Tensor]:
    return dict(model.named_parameters(remove_duplicate=False)) | dict(model.named_buffers(remove_duplicate=False))


def _load_trained(model: nn.Module, simulation: GraphModule, names: Collection[str]) -> None:
    """Shares the values of those tensors of these names that both have."""
    trained = _tensors(simulation)
    for name, tensor in _tensors(model).items():
        if name in names and name in trained:
            tensor.data = trained[name].detach().to(tensor.device)


def adopt_ranges(model: GraphModule, simulation: GraphModule) -> list[Node]:
    """Gives `model` the ranges that training found, and freezes them. Returns the tensors that training lacks."""
    trained, missing, done = simulation.meta[RECIPE].ranges, {}, set()
    calls = {str(call.target): call for call in model.graph.find_nodes(op="call_module")}
    for key, name in _ranges(model).items():
        module = model.get_submodule(name)
        if key not in trained or not _has_range(simulation.get_submodule(trained[key])):
            missing[id(module)] = observed_node(calls[name])
        elif id(module) not in done:
            source = simulation.get_submodule(trained[key])
            if type(source.activation_post_process) is type(module.activation_post_process):
                module.load_state_dict(source.state_dict())
                module.apply(disable_observer)
            done.add(id(module))
    return [node for key, node in missing.items() if key not in done]


def _has_range(module: Any) -> bool:
    return bool(getattr(module.activation_post_process, "min_val", torch.zeros(1)).isfinite().all())


def simulate(recipe: Recipe, example: Call) -> GraphModule:
    recipe.inference, _ = recipe.observed(example, training=False, fold=False)
    observed, _ = recipe.observed(example, training=True, fold=False)
    recipe.ranges = _ranges(observed)
    states = {str(node.target) for node in Evaluator(recipe.inference).state}
    recipe.learned = frozenset(_tensors(recipe.model).keys() - states)
    simulation = Simulation(observed, observed.graph)
    # What convert_pt2e looks for.
    simulation.meta.update(observed.meta | {RECIPE: recipe})
    return simulation.train()


def trained_for_inference(simulation: GraphModule, example: Call) -> GraphModule:
    """The folded inference graph at the example's shapes, with the trained weights and ranges."""
    recipe: Recipe = copy.copy(simulation.meta[RECIPE])
    recipe.model = copy_model(recipe.model)
    _load_trained(recipe.model, simulation, recipe.learned)
    observed, form = recipe.observed(example, training=False, fold=True)
    if missing := adopt_ranges(observed, simulation):
        names = ", ".join(node.name for node in missing[:5])
        message = f"training found no range for {names}, so example_inputs set it. Pass real data, not noise or zeros"
        warnings.warn(message, AccuracyWarning, stacklevel=3)
    observed.apply(disable_fake_quant)
    Evaluator(observed)(form.flatten(example.args, example.kwargs))
    return observed
