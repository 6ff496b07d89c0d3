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

from .operators import Kind, argument, is_getitem, kind_of, name_of
from .rewrites import attribute, fold_constants, remove_private_mutation, writes_in_place

_KEY = "quantization_annotation"
_FIXED = {
    kind: FixedQParamsQuantizationSpec(torch.int8, scale, zero_point, -128, 127, torch.per_tensor_affine)
    for kind, scale, zero_point in [(Kind.PROBABILITY, 1 / 256, -128), (Kind.TANH, 1 / 128, 0)]
}
# With finer weights, the bias of a channel that is nearly dead would not fit in int32.
_LEAST_WEIGHT_SCALE = 2**-18


def _is_real(node: object) -> bool:
    return isinstance(node, Node) and getattr(node.meta.get("val"), "dtype", None) == torch.float32


def _is_taken(node: Node) -> bool:
    return _KEY in node.meta and node.meta[_KEY]._annotated


def _bias_parameters(observers: list[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    scale = observers[0].calculate_qparams()[0] * observers[1].calculate_qparams()[0]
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
        if axis is None or not self.per_channel:
            observer = pt2e.MovingAverageMinMaxObserver if self.is_qat else pt2e.MinMaxObserver
            return self._spec(-127, torch.per_tensor_symmetric, observer, eps=_LEAST_WEIGHT_SCALE)
        observer = pt2e.MovingAveragePerChannelMinMaxObserver if self.is_qat else pt2e.PerChannelMinMaxObserver
        return self._spec(-127, torch.per_channel_symmetric, observer, axis, eps=_LEAST_WEIGHT_SCALE)

    def transform_for_annotation(self, model: GraphModule) -> GraphModule:
        remove_private_mutation(model)
        if not self.is_qat:
            fold_constants(model)
        return model

    def annotate(self, model: GraphModule) -> GraphModule:
        _Annotator(self, model).run()
        return model

    def validate(self, model: GraphModule) -> None:
        """The compiler reports what it cannot take, with reasons."""


class _Annotator:
    def __init__(self, quantizer: NeutronQuantizer, model: GraphModule) -> None:
        self._quantizer, self._model = quantizer, model
        self._observed = quantizer.activation_spec
        # Tensors that something writes to stay as they are, or the write would reach only a copy.
        self._mutated: set[Node] = set()
        for node in filter(writes_in_place, model.graph.nodes):
            written: Any = node
            while isinstance(written, Node) and written not in self._mutated:
                self._mutated.add(written)
                is_alias = written is node or is_getitem(written) or kind_of(written) == Kind.MOVES
                written = written.args[0] if is_alias else None
        self._static: set[Node] = set()
        # Nodes whose parameters the NPU dictates.
        self._fixed: set[Node] = set()

    def run(self) -> None:
        for node in self._model.graph.nodes:
            is_constant = node.op != "placeholder" and self._static.issuperset(node.all_input_nodes)
            if is_constant and node not in self._mutated:
                self._static.add(node)
            elif not _is_taken(node) and node not in self._mutated:
                self._annotate(node)

    def _annotate(self, node: Node) -> None:
        kind = kind_of(node)
        operands = [operand for operand in node.all_input_nodes if _is_real(operand)]
        is_tuple = isinstance(node.meta.get("val"), list | tuple)
        if kind is None or not operands or not (_is_real(node) or is_tuple) or not all(map(self._is_finite, operands)):
            return
        has_weights = name_of(node) == "matmul" and node.args[1] in self._static and node.args[1].meta["val"].dim() == 2  # type: ignore[union-attr]
        if kind == Kind.FILTER or has_weights:
            self._annotate_filter(node)
        elif kind == Kind.PRODUCT:
            self._mark(node, dict.fromkeys(operands, self._quantizer.symmetric_spec), self._observed)
        elif kind == Kind.MOVES and _is_real(node.args[0]):
            self._annotate_shared(node, operands[:1])
        elif kind == Kind.JOINS and self._fixed.isdisjoint(operands):
            self._annotate_shared(node, operands)
        elif kind in _FIXED:
            self._mark(node, self._inputs(operands), _FIXED[kind])
            self._fixed.add(node)
        elif name_of(node) in ("add", "sub", "mul"):
            self._mark_with_activation(node, self._inputs(operands))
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
        return {
            x: SharedQuantizationSpec(x) if _is_taken(x) and x.meta[_KEY].output_qspec else self._observed
            for x in operands
        }

    def _annotate_shared(self, node: Node, operands: list[Node]) -> None:
        shared = SharedQuantizationSpec((operands[0], node))
        self._mark(node, self._inputs(operands[:1]) | dict.fromkeys(operands[1:], shared), shared)
        if operands[0] in self._fixed:
            self._fixed.update([node, *filter(is_getitem, node.users)])

    def _annotate_filter(self, node: Node) -> None:
        name = name_of(node)
        x: Any
        x, weight, bias = (
            (*node.args[1:3], node.args[0]) if name == "addmm" else (*node.args[:2], argument(node, 2, "bias"))
        )
        if not isinstance(weight, Node) or weight not in self._static or x in self._static:
            return
        axis: int | None = 1 if name in ("addmm", "mm", "matmul") else 0
        if "transpose" in name or (name == "convolution" and node.args[6]):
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
        if self._quantizer.is_qat and name.startswith("conv") and norm is not None and name_of(norm) == "batch_norm":
            # prepare_qat_pt2e fuses the two, and convert_pt2e folds them.
            self._mark(node, inputs, None)
            self._mark_with_activation(norm, {})
        else:
            self._mark_with_activation(node, inputs)

    def _only_user(self, node: Node) -> Node | None:
        user = next(iter(node.users)) if len(node.users) == 1 else None
        return None if user is None or _is_taken(user) or user in self._mutated else user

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
            if _is_real(item) and item.users:
                item.meta[_KEY] = QuantizationAnnotation({}, output, _annotated=True)
