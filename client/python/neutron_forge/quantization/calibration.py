"""Finds the ranges of a graph's tensors."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from torch.fx import GraphModule

from ..dataflow import attribute, copy_graph, static_nodes
from ..progress import counted
from ..quantizer import NeutronQuantizer
from ..running.evaluation import Evaluator
from ..samples import Sample
from .clipping import clip_ranges
from .conversion import insert_observers, observed_node, replace_observers
from .marks import RANGE
from .observers import LEAST_SCALE


class Calibration:
    def __init__(self, graph: GraphModule, quantizer: NeutronQuantizer) -> None:
        self.observed = insert_observers(graph, quantizer)
        self._evaluator = Evaluator(self.observed)
        self.count = 0

    def add(self, samples: Iterable[Sample]) -> None:
        for sample in counted(samples, "calibrating"):
            try:
                self._evaluator(sample.inputs)
            except RuntimeError as error:
                message = f"the model, as exported, cannot run calibration sample {sample.index}: {error}"
                raise ValueError(message) from None
            self.count += 1

    def convert(self) -> GraphModule:
        """A quantized graph with the ranges so far."""
        model = copy_graph(self.observed)
        static, given = static_nodes(model.graph), defaultdict(list)
        for call in model.graph.find_nodes(op="call_module"):
            observer = attribute(model, call)
            if observed_node(call) in static or not hasattr(observer, "min_val"):
                continue
            # An observer's least scale suits a tensor of zeros, and would lose one that is merely small.
            if bool(observer.min_val.any() or observer.max_val.any()):
                observer.eps.fill_(LEAST_SCALE)
            if RANGE in observed_node(call).meta:
                given[observer].append(observed_node(call).meta[RANGE])
        seen = {observer: (observer.min_val.clone(), observer.max_val.clone()) for observer in _ranged(model)}
        for observer, ranges in given.items():
            observer.min_val.fill_(min(low for low, _ in ranges))
            observer.max_val.fill_(max(high for _, high in ranges))
        clip_ranges(model)
        quantized = replace_observers(model)
        # Calibration may go on.
        for observer, (low, high) in seen.items():
            observer.min_val, observer.max_val = low, high
        return quantized


def _ranged(model: GraphModule) -> list[Any]:
    return [module for module in model.children() if hasattr(module, "min_val")]
