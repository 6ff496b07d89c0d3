"""A PT2E quantizer for what the NPU can run."""

from typing import Any

import torch
from torch.fx import GraphModule
from torchao.quantization import pt2e
from torchao.quantization.pt2e.quantizer import (
    QuantizationSpec,
    Quantizer,
)

from .dataflow import static_nodes, static_value
from .graph import QUANTIZED
from .operators import Kind, kind_of, name_of
from .quantization import observers
from .quantization.annotation import Annotator, filter_operands
from .quantization.folding import fold_constants
from .quantization.marks import TIED_TO, set_custom
from .quantization.mutation import isolate_visible_mutation, remove_private_mutation


class NeutronQuantizer(Quantizer):  # type: ignore[misc]
    """int8 activations per tensor, and symmetric int8 weights per channel.

    Set `is_qat` for prepare_qat_pt2e. `observer` is the class that finds an activation's range.
    """

    def __init__(self, is_qat: bool = False, *, per_channel: bool = True, observer: Any = None) -> None:
        super().__init__()
        self.is_qat, self.per_channel = is_qat, per_channel
        # In QAT it sits inside torchao's FakeQuantize, which takes either kind.
        if not is_qat and getattr(observer, "__module__", "").startswith("torch.ao."):
            raise TypeError("the observer is torch.ao's. Import it from torchao.quantization.pt2e instead")
        observer = observer or (pt2e.MovingAverageMinMaxObserver if is_qat else pt2e.MinMaxObserver)
        self.activation_spec = self._spec(-128, torch.per_tensor_affine, observer)
        self.symmetric_spec = self._spec(-127, torch.per_tensor_symmetric, observer)

    def _spec(
        self, least: int, scheme: torch.qscheme, observer: Any, axis: int | None = None, **settings: float
    ) -> Any:
        make = (
            pt2e.FakeQuantize.with_args(observer=observer, **settings)
            if self.is_qat
            else observer.with_args(**settings)
        )
        return QuantizationSpec(torch.int8, make, least, 127, scheme, axis)

    def weight_spec(self, axis: int | None) -> Any:
        observer: Any
        if axis is None or not self.per_channel:
            observer = observers.MovingWeightObserver if self.is_qat else observers.WeightObserver
            return self._spec(-127, torch.per_tensor_symmetric, observer, eps=observers.LEAST_SCALE)
        observer = observers.MovingPerChannelWeightObserver if self.is_qat else observers.PerChannelWeightObserver
        return self._spec(-127, torch.per_channel_symmetric, observer, axis, eps=observers.LEAST_SCALE)

    def transform_for_annotation(self, model: GraphModule) -> GraphModule:
        remove_private_mutation(model)
        isolate_visible_mutation(model)
        if not self.is_qat:
            fold_constants(model)
        return model

    def annotate(self, model: GraphModule) -> GraphModule:
        Annotator(self, model).run()
        for node in model.graph.nodes:
            if name_of(node):
                set_custom(node, QUANTIZED, True)
        return model

    def validate(self, model: GraphModule) -> None:
        """The compiler reports what it cannot take, with reasons."""

    def prepare_obs_or_fq_callback(self, model: GraphModule, by_edge: dict[Any, Any]) -> None:
        """Links the observers that depend on each other."""
        nodes = {node.name: node for node in model.graph.nodes}
        for node in model.graph.find_nodes(op="placeholder"):
            if TIED_TO in node.meta:
                _replace_observer(by_edge, by_edge[node], by_edge[nodes[node.meta[TIED_TO]]])
        static = static_nodes(model.graph)
        for node in model.graph.nodes:
            x, weight, bias = filter_operands(node) if kind_of(node) == Kind.FILTER else (None, None, None)
            finder = observers.range_finder(by_edge.get((weight, node)))
            if isinstance(finder, observers.LeavesRoomForBias) and bias in static and (x, node) in by_edge:
                finder.biases += ((by_edge[x, node], static_value(model, bias).detach()),)


def _replace_observer(by_edge: dict[Any, Any], old: Any, new: Any) -> None:
    for edge, observer in by_edge.items():
        if observer is old:
            by_edge[edge] = new
        elif hasattr(observer, "obs_or_fqs"):
            observer.obs_or_fqs = [new if source is old else source for source in observer.obs_or_fqs]
