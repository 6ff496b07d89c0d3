"""A PT2E quantizer for what the NPU can run."""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torchao.quantization import pt2e
from torchao.quantization.pt2e.quantizer import (
    DerivedQuantizationSpec,
    FixedQParamsQuantizationSpec,
    QuantizationAnnotation,
    QuantizationSpec,
    Quantizer,
    SharedQuantizationSpec,
)

from .dataflow import attribute, static_nodes, static_value, written_nodes
from .operators import Kind, argument, is_getitem, is_real, kind_of, name_of
from .quantization import observers
from .quantization.folding import fold_constants, is_transposed, layer_before
from .quantization.marks import FLOAT_FACTORS, OWN_SCALES, UNQUANTIZED
from .quantization.mutation import isolate_visible_mutation, remove_private_mutation

# In an input's meta: the name of the output that is fed back to it.
TIED_TO = "neutron_forge.tied_to"
# In a node's meta, from prepare_qat: whether its graph still has the batch norms that are folded after training.
TRAINABLE = "neutron_forge.trainable"
_KEY = "quantization_annotation"
_FIXED = {
    kind: FixedQParamsQuantizationSpec(torch.int8, scale, zero_point, -128, 127, torch.per_tensor_affine)
    for kind, scale, zero_point in [(Kind.PROBABILITY, 1 / 256, -128), (Kind.TANH, 1 / 128, 0)]
}


def _is_taken(node: Node) -> bool:
    return _KEY in node.meta and node.meta[_KEY]._annotated


def _is_quantized(node: Node) -> bool:
    return _is_taken(node) and node.meta[_KEY].output_qspec is not None


def _bias_parameters(sources: list[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    scale = sources[0].calculate_qparams()[0] * sources[1].calculate_qparams()[0]
    return scale, torch.zeros_like(scale, dtype=torch.int32)


class NeutronQuantizer(Quantizer):  # type: ignore[misc]
    """int8 activations per tensor, and symmetric int8 weights per channel.

    Set `is_qat` for prepare_qat_pt2e. `observer` is the class that finds an activation's range.
    """

    def __init__(self, is_qat: bool = False, *, per_channel: bool = True, observer: Any = None) -> None:
        super().__init__()
        self.is_qat, self.per_channel = is_qat, per_channel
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
        _Annotator(self, model).run()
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
            x, weight, bias = _filter_operands(node) if kind_of(node) == Kind.FILTER else (None, None, None)
            finder = observers.range_finder(by_edge.get((weight, node)))
            if isinstance(finder, observers.LeavesRoomForBias) and bias in static and (x, node) in by_edge:
                finder.biases += ((by_edge[x, node], static_value(model, bias).detach()),)


def _replace_observer(by_edge: dict[Any, Any], old: Any, new: Any) -> None:
    for edge, observer in by_edge.items():
        if observer is old:
            by_edge[edge] = new
        elif hasattr(observer, "obs_or_fqs"):
            observer.obs_or_fqs = [new if source is old else source for source in observer.obs_or_fqs]


def _will_fold(norm: Node, layer: Node) -> bool:
    # prepare_qat_pt2e folds no linear layer. In inference, a norm that is still there is one that could not be folded.
    return layer.meta.get(TRAINABLE, name_of(layer) != "linear") and norm.args[4] is not None


def _filter_operands(node: Node) -> tuple[Any, Any, Any]:
    """The input, the weights and the bias."""
    if name_of(node) == "addmm":
        return node.args[1], node.args[2], node.args[0]
    return node.args[0], node.args[1], argument(node, 2, "bias")


class _Annotator:
    def __init__(self, quantizer: NeutronQuantizer, model: GraphModule) -> None:
        self._quantizer, self._model = quantizer, model
        self._observed = quantizer.activation_spec
        self._static = static_nodes(model.graph)
        # Tensors that something writes to stay as they are, or the write would reach only a copy.
        self._skipped = written_nodes(model.graph) | {node for node in model.graph.nodes if UNQUANTIZED in node.meta}
        # Nodes whose parameters are dictated, so that a join must not widen them.
        self._fixed: set[Node] = set()
        # Nodes whose values reach an operator that the NPU has, or an output.
        self._wanted: set[Node] = set()
        for node in reversed(model.graph.nodes):
            if any(self._wants_8_bits(user) for user in node.users):
                self._wanted.add(node)

    def _wants_8_bits(self, node: Node) -> bool:
        if kind_of(node) == Kind.MOVES or is_getitem(node):
            return node in self._wanted and node not in self._skipped
        return node.op == "output" or (kind_of(node) is not None and node not in self._skipped)

    def run(self) -> None:
        tied = [node for node in self._model.graph.find_nodes(op="placeholder") if TIED_TO in node.meta]
        for node in tied:
            self._mark(node, {}, self._observed)
            self._fixed.add(node)
        for node in self._model.graph.nodes:
            if node not in self._static and node not in self._skipped and not _is_taken(node):
                self._annotate(node)
        returned = {node.meta[TIED_TO] for node in tied}
        for node in self._model.graph.nodes:
            if node.name in returned and not _is_quantized(node):
                self._mark(node, node.meta[_KEY].input_qspec_map if _is_taken(node) else {}, self._observed)

    def _annotate(self, node: Node) -> None:
        kind = kind_of(node)
        operands = [operand for operand in node.all_input_nodes if is_real(operand)]
        is_tuple = isinstance(node.meta.get("val"), list | tuple)
        if kind is None or not operands or not (is_real(node) or is_tuple) or not all(map(self._is_finite, operands)):
            return
        has_weights = name_of(node) == "matmul" and node.args[1] in self._static and node.args[1].meta["val"].dim() == 2  # type: ignore[union-attr]
        if kind == Kind.FILTER or has_weights:
            self._annotate_filter(node)
        elif kind == Kind.PRODUCT:
            self._mark(node, dict.fromkeys(operands, self._quantizer.symmetric_spec), self._observed)
        elif kind == Kind.MOVES and is_real(node.args[0]):
            # Between two float operators, rounding would only lose precision.
            if node in self._wanted or _is_quantized(operands[0]):
                self._annotate_shared(node, operands[:1])
        elif kind == Kind.JOINS and self._fixed.isdisjoint(operands) and OWN_SCALES not in node.meta:
            self._annotate_shared(node, operands)
        elif kind in _FIXED:
            self._mark(node, self._inputs(operands), _FIXED[kind])
            self._fixed.add(node)
        elif name_of(node) in ("add", "sub", "mul"):
            varying = [operand for operand in operands if operand not in self._static]
            self._mark_with_activation(node, self._inputs(varying if FLOAT_FACTORS in node.meta else operands))
        elif "batch_norm" in name_of(node):
            self._mark_with_activation(node, self._inputs(operands[:1]))
        elif name_of(node) != "div" or self._static.issuperset(node.all_input_nodes[1:]):
            # A divisor becomes a reciprocal first, and is rounded then.
            self._mark(node, self._inputs(operands[:1] if name_of(node) == "div" else operands), self._observed)

    def _is_finite(self, node: Node) -> bool:
        return node.op != "get_attr" or bool(attribute(self._model, node).isfinite().all())

    def _shape(self, node: Node) -> Any:
        # PT2E adds the bias of a folded batch norm without describing it.
        return (attribute(self._model, node) if node.op == "get_attr" else node.meta["val"]).shape

    def _inputs(self, operands: list[Node]) -> dict[Node, Any]:
        """A tensor that is quantized already keeps its parameters."""
        return {x: SharedQuantizationSpec(x) if _is_quantized(x) else self._observed for x in operands}

    def _annotate_shared(self, node: Node, operands: list[Node]) -> None:
        shared = SharedQuantizationSpec((operands[0], node))
        self._mark(node, self._inputs(operands[:1]) | dict.fromkeys(operands[1:], shared), shared)
        if operands[0] in self._fixed:
            self._fixed.update([node, *filter(is_getitem, node.users)])

    def _annotate_filter(self, node: Node) -> None:
        name = name_of(node)
        x, weight, bias = _filter_operands(node)
        if not isinstance(weight, Node) or weight not in self._static or x in self._static:
            return
        axis: int | None = 1 if name in ("addmm", "mm", "matmul") else 0
        if is_transposed(node):
            # With groups, that axis has fewer scales than there are channels.
            axis = 1 if self._shape(weight)[1] == self._shape(node)[1 - len(self._shape(weight))] else None
        inputs = self._inputs([x]) | {weight: self._quantizer.weight_spec(axis)}
        # In training the bias stays float, and the compiler rounds it.
        if (
            isinstance(bias, Node)
            and bias in self._static
            and len(self._shape(bias)) == 1
            and not self._quantizer.is_qat
        ):
            per_channel = inputs[weight].ch_axis is not None
            if not per_channel or self._shape(bias)[0] == self._shape(weight)[axis]:
                scheme = torch.per_channel_symmetric if per_channel else torch.per_tensor_symmetric
                inputs[bias] = DerivedQuantizationSpec(
                    [(x, node), (weight, node)],
                    _bias_parameters,
                    torch.int32,
                    -(2**31) + 1,
                    2**31 - 1,
                    scheme,
                    0 if per_channel else None,
                )
        norm = self._only_user(node)
        if self._quantizer.is_qat and norm is not None and layer_before(norm, self._static) and _will_fold(norm, node):
            # The two become one layer after training.
            self._mark(node, inputs, None)
            self._mark_with_activation(norm, {})
        else:
            self._mark_with_activation(node, inputs)

    def _only_user(self, node: Node) -> Node | None:
        user = next(iter(node.users)) if len(node.users) == 1 else None
        return None if user is None or _is_taken(user) or user in self._skipped else user

    def _mark_with_activation(self, node: Node, inputs: dict[Node, Any]) -> None:
        """A ReLU after it is fused, so the range that it cuts off costs no precision."""
        user = self._only_user(node)
        if user is not None and kind_of(user) == Kind.CLAMPS and user.all_input_nodes == [node]:
            self._mark(node, inputs, None)
            self._mark(user, {}, self._observed)
        else:
            self._mark(node, inputs, self._observed)

    def _mark(self, node: Node, inputs: dict[Node, Any], output: Any) -> None:
        is_tuple = isinstance(node.meta.get("val"), list | tuple)
        node.meta[_KEY] = QuantizationAnnotation(inputs, None if is_tuple else output, _annotated=True)
        for item in node.users if is_tuple else []:
            if is_real(item) and item.users:
                item.meta[_KEY] = QuantizationAnnotation({}, output, _annotated=True)
