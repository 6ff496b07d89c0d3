"""A PT2E quantizer for torchao's own flow. The compiler says what is rounded, and observers find the ranges."""

import copy
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree
from torchao.quantization import pt2e
from torchao.quantization.pt2e.quantizer import (
    FixedQParamsQuantizationSpec,
    QuantizationAnnotation,
    QuantizationSpec,
    Quantizer,
    SharedQuantizationSpec,
)

from .calibrating import nodes_to_cut, plan_rounding
from .client import Client
from .programs.dataflow import static_nodes, written_nodes
from .programs.mutation import isolate_visible_mutation, remove_private_mutation
from .programs.nodes import QUANTIZED, name_of, set_note, weights_of
from .programs.writing import GraphWriter, constants_of, schema_of

_KEY = "quantization_annotation"


def _as_deployed(model: GraphModule) -> GraphModule:
    """A copy of the graph with the sizes that it was traced on, in which nothing trains."""

    def fixed(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return torch.empty(list(map(fixed, value.shape)), dtype=value.dtype, device="meta")
        return value.node.hint if isinstance(value, torch.SymInt) else value

    graph = copy.deepcopy(model.graph)
    for node in list(graph.nodes):
        node.meta["val"] = pytree.tree_map(fixed, node.meta.get("val"))
        node.args = torch.fx.map_arg(node.args, lambda x: x.meta["val"] if type(x.meta["val"]) is int else x)
        for position, name in enumerate(schema_of(node.target)[1][: len(node.args)] if name_of(node) else []):
            if name in ("train", "training", "dropout_p"):
                node.update_arg(position, type(node.args[position])(0))
    for node in reversed(graph.nodes):
        if node.op != "output" and type(node.meta["val"]) is int:
            node.replace_all_uses_with(None)
            graph.erase_node(node)
    return GraphModule(model, graph)


class NeutronQuantizer(Quantizer):  # type: ignore[misc]
    """int8 activations per tensor, and symmetric int8 weights per channel. Biases are rounded by the compiler.

    Set `is_qat` for prepare_qat_pt2e. `observer` is the class of torchao's that finds an activation's range.
    """

    def __init__(
        self,
        is_qat: bool = False,
        *,
        per_channel: bool = True,
        observer: Any = None,
        server: Client | str | None = None,
    ) -> None:
        super().__init__()
        if getattr(observer, "__module__", "").startswith("torch.ao."):
            raise TypeError("the observer is torch.ao's. Import it from torchao.quantization.pt2e instead")
        self.is_qat, self.per_channel, self.observer, self._server = is_qat, per_channel, observer, server

    def _spec(self, observer: Any, scheme: torch.qscheme, axis: int | None = None, **settings: float) -> Any:
        make = (
            pt2e.FakeQuantize.with_args(observer=observer, **settings)
            if self.is_qat
            else observer.with_args(**settings)
        )
        return QuantizationSpec(
            torch.int8, make, -128 if scheme == torch.per_tensor_affine else -127, 127, scheme, axis
        )

    def _weight_spec(self, axis: int | None) -> Any:
        # The default would round small weights to 0.
        least = 2**-56
        if axis is None or not self.per_channel:
            observer = pt2e.MovingAverageMinMaxObserver if self.is_qat else pt2e.MinMaxObserver
            return self._spec(observer, torch.per_tensor_symmetric, eps=least)
        observer = pt2e.MovingAveragePerChannelMinMaxObserver if self.is_qat else pt2e.PerChannelMinMaxObserver
        return self._spec(observer, torch.per_channel_symmetric, axis, eps=least)

    def transform_for_annotation(self, model: GraphModule) -> GraphModule:
        remove_private_mutation(model)
        isolate_visible_mutation(model)
        return model

    def annotate(self, model: GraphModule) -> GraphModule:
        deployed = _as_deployed(model)
        plan = plan_rounding(GraphWriter(deployed, cut=nodes_to_cut(deployed)), self._server)
        # A write to a rounded tensor would reach only a copy.
        skipped = written_nodes(model.graph) | static_nodes(model.graph)
        nodes = {node.name: node for node in model.graph.nodes if node not in skipped}
        layers = [nodes[name] for name in plan.layers if name in nodes]
        rounded = [(nodes[x.node], x) for x in plan.tensors if x.node in nodes and not self._folds(nodes[x.node])]
        joins = {x.set for node, x in rounded if name_of(node) in ("cat", "concat", "stack", "maximum", "minimum")}
        first: dict[int, Node] = {}
        specs = {}
        for node, tensor in rounded:
            if tensor.HasField("quantization"):
                scale, zero_point = tensor.quantization.scale, tensor.quantization.zero_point
                spec = FixedQParamsQuantizationSpec(torch.int8, scale, zero_point, -128, 127, torch.per_tensor_affine)
            elif first.setdefault(tensor.set, node) is node:
                # A moving average of a join's operands in turn would clip the widest.
                averages = self.is_qat and tensor.set not in joins
                observer = self.observer or (pt2e.MovingAverageMinMaxObserver if averages else pt2e.MinMaxObserver)
                spec = self._spec(observer, torch.per_tensor_symmetric if tensor.symmetric else torch.per_tensor_affine)
            else:
                spec = SharedQuantizationSpec(first[tensor.set])
            specs[node] = spec
        constants = constants_of(model)
        for node in nodes.values():
            inputs = {x: SharedQuantizationSpec(x) for x in node.all_input_nodes if x in specs and name_of(node)}
            if node in layers and (weights := weights_of(node))[0] in skipped:
                rank = constants.get(weights[0].name, weights[0].meta.get("val")).dim()
                inputs[weights[0]] = self._weight_spec(weights[1] and weights[1] % rank)
            if inputs or node in specs:
                node.meta[_KEY] = QuantizationAnnotation(inputs, specs.get(node), _annotated=True)
            if name_of(node):
                set_note(node, QUANTIZED, True)
        return model

    def _folds(self, node: Node) -> bool:
        """After training, torchao folds a batch norm into the convolution before it."""
        return self.is_qat and name_of(node).startswith("conv") and list(map(name_of, node.users)) == ["batch_norm"]

    def validate(self, model: GraphModule) -> None:
        """The compiler reports what it cannot take, with reasons."""
