"""Says for each operator of a graph which of its tensors are quantized, and how."""

from typing import TYPE_CHECKING, Any

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e.quantizer import (
    DerivedQuantizationSpec,
    FixedQParamsQuantizationSpec,
    QuantizationAnnotation,
    SharedQuantizationSpec,
)

from ..dataflow import attribute, static_nodes, written_nodes
from ..operators import Kind, argument, is_getitem, is_real, kind_of, name_of
from .chains import Chain, find_chains
from .folding import is_transposed, layer_before
from .marks import (
    FINE_PROBABILITIES,
    FLOAT_FACTORS,
    LOOKUP,
    OWN_SCALES,
    POSITIVE_DIVISOR,
    TIED_TO,
    TRAINABLE,
    UNQUANTIZED,
)

if TYPE_CHECKING:
    from ..quantizer import NeutronQuantizer

_KEY = "quantization_annotation"
_FIXED = {
    kind: FixedQParamsQuantizationSpec(torch.int8, scale, zero_point, -128, 127, torch.per_tensor_affine)
    for kind, scale, zero_point in [(Kind.PROBABILITY, 1 / 256, -128), (Kind.TANH, 1 / 128, 0)]
}


def _is_taken(node: Node) -> bool:
    return _KEY in node.meta and node.meta[_KEY]._annotated


def _is_quantized(node: Node) -> bool:
    return _is_taken(node) and node.meta[_KEY].output_qspec is not None


def _is_split(x: Node, product: Node) -> bool:
    return FINE_PROBABILITIES in product.meta and x is product.args[0]


def _bias_parameters(sources: list[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    scale = sources[0].calculate_qparams()[0] * sources[1].calculate_qparams()[0]
    return scale, torch.zeros_like(scale, dtype=torch.int32)


def _will_fold(norm: Node, layer: Node) -> bool:
    # prepare_qat_pt2e folds no linear layer. In inference, a norm that is still there is one that could not be folded.
    return layer.meta.get(TRAINABLE, name_of(layer) != "linear") and norm.args[4] is not None


def filter_operands(node: Node) -> tuple[Any, Any, Any]:
    """The input, the weights and the bias."""
    if name_of(node) == "addmm":
        return node.args[1], node.args[2], node.args[0]
    return node.args[0], node.args[1], argument(node, 2, "bias")


class Annotator:
    def __init__(self, quantizer: "NeutronQuantizer", model: GraphModule) -> None:
        self._quantizer, self._model = quantizer, model
        self._observed = quantizer.activation_spec
        self._static = static_nodes(model.graph)
        # Tensors that something writes to stay as they are, or the write would reach only a copy.
        self._skipped = written_nodes(model.graph) | {node for node in model.graph.nodes if UNQUANTIZED in node.meta}
        # Nodes whose parameters are dictated, so that a join must not widen them.
        self._fixed: set[Node] = set()
        # Nodes whose values reach an operator that the NPU has, or an output.
        self._wanted: set[Node] = set()
        # A matrix product reads these nodes, so it is best to quantize them symmetrically from the start.
        self._multiplied: set[Node] = set()
        # The nodes that did get symmetric parameters.
        self._symmetric: set[Node] = set()
        for node in reversed(model.graph.nodes):
            if any(self._wants_8_bits(user) for user in node.users):
                self._wanted.add(node)
            if any(self._wants_symmetry(user) and not _is_split(node, user) for user in node.users):
                self._multiplied.add(node)
        self._chains = {
            member: chain for chain in find_chains(model.graph, self._static, self._skipped) for member in chain.members
        }

    def _kind(self, node: Node) -> Kind | None:
        picks_by_input = name_of(node).startswith("index") and not self._static.issuperset(node.all_input_nodes[1:])
        if (
            name_of(node) == "matmul"
            and node.args[1] in self._static
            and len(self._shape(node.all_input_nodes[-1])) == 2
        ):
            return Kind.FILTER
        return None if picks_by_input else kind_of(node)

    def _wants_symmetry(self, node: Node) -> bool:
        passes_on = self._kind(node) == Kind.MOVES or is_getitem(node)
        return node not in self._skipped and (
            node in self._multiplied if passes_on else self._kind(node) == Kind.PRODUCT
        )

    def _own_range(self, node: Node) -> Any:
        if node not in self._multiplied:
            return self._observed
        self._symmetric.add(node)
        return self._quantizer.symmetric_spec

    def _wants_8_bits(self, node: Node) -> bool:
        if self._kind(node) == Kind.MOVES or is_getitem(node):
            return node in self._wanted and node not in self._skipped
        return node.op == "output" or (self._kind(node) is not None and node not in self._skipped)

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
        kind = self._kind(node)
        operands = [operand for operand in node.all_input_nodes if is_real(operand)]
        is_tuple = isinstance(node.meta.get("val"), list | tuple)
        if LOOKUP in node.meta and node in self._wanted:
            return self._annotate_shared(node, operands)
        if kind is None or not operands or not (is_real(node) or is_tuple) or not all(map(self._is_finite, operands)):
            return
        if chain := self._chains.get(node):
            # The compiler builds it as one function, so it is rounded only at its ends.
            inputs = self._chain_input(node, chain)
            self._mark(node, inputs, self._own_range(node) if node is chain.members[-1] else None)
        elif kind == Kind.FILTER:
            self._annotate_filter(node)
        elif kind == Kind.PRODUCT:
            symmetric = self._quantizer.symmetric_spec
            factors = [x for x in operands if x in node.args[:3]]
            kept = [x for x in factors if x in self._symmetric or _is_split(x, node)]
            self._mark_with_activation(node, dict.fromkeys(factors, symmetric) | self._inputs(kept))
        elif kind == Kind.MOVES and is_real(node.args[0]):
            # Between two float operators, rounding would only lose precision.
            if node in self._wanted or _is_quantized(operands[0]):
                self._annotate_shared(node, operands[:1])
        elif kind == Kind.JOINS and self._can_share(operands) and OWN_SCALES not in node.meta:
            self._annotate_shared(node, operands)
        elif kind in _FIXED:
            self._mark(node, self._inputs(operands), _FIXED[kind])
            self._fixed.add(node)
        elif name_of(node) in ("add", "sub", "mul"):
            varying = [operand for operand in operands if operand not in self._static]
            self._mark_with_activation(node, self._inputs(varying if FLOAT_FACTORS in node.meta else operands))
        elif "batch_norm" in name_of(node) or kind == Kind.NORMALIZES:
            self._mark_with_activation(node, self._inputs(operands[:1]))
        elif name_of(node) == "rsqrt":
            self._mark_with_activation(node, self._inputs(operands))
        elif name_of(node) != "div" or (POSITIVE_DIVISOR in node.meta and node.args[1] not in self._static):
            self._mark(node, self._inputs(operands), self._own_range(node))
        elif self._static.issuperset(node.all_input_nodes[1:]):
            # A constant divisor becomes a reciprocal first, and is rounded then.
            self._mark(node, self._inputs(operands[:1]), self._own_range(node))

    def _can_share(self, operands: list[Node]) -> bool:
        return self._fixed.isdisjoint(operands) and self._symmetric.isdisjoint(operands)

    def _chain_input(self, node: Node, chain: Chain) -> dict[Node, Any]:
        """All members that read the chain's source read the same 8-bit tensor."""
        if chain.source not in node.all_input_nodes:
            return {}
        first = next(member for member in chain.members if chain.source in member.all_input_nodes)
        return (
            self._inputs([chain.source])
            if node is first
            else {chain.source: SharedQuantizationSpec((chain.source, first))}
        )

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
        first = self._inputs(operands[:1])
        is_symmetric = operands[0] in self._symmetric
        if node in self._multiplied and not _is_quantized(operands[0]):
            first, is_symmetric = {operands[0]: self._quantizer.symmetric_spec}, True
        self._mark(node, first | dict.fromkeys(operands[1:], shared), shared)
        if is_symmetric:
            self._symmetric.update([node, *filter(is_getitem, node.users)])
        if operands[0] in self._fixed:
            self._fixed.update([node, *filter(is_getitem, node.users)])

    def _annotate_filter(self, node: Node) -> None:
        name = name_of(node)
        x, weight, bias = filter_operands(node)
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
        return None if user is None or _is_taken(user) or user in self._skipped or user in self._chains else user

    def _mark_with_activation(self, node: Node, inputs: dict[Node, Any]) -> None:
        """A ReLU after it is fused, so the range that it cuts off costs no precision."""
        user = self._only_user(node)
        if user is not None and kind_of(user) == Kind.CLAMPS and user.all_input_nodes == [node]:
            self._mark(node, inputs, None)
            self._mark(user, {}, self._own_range(user))
        else:
            self._mark(node, inputs, self._own_range(node))

    def _mark(self, node: Node, inputs: dict[Node, Any], output: Any) -> None:
        is_tuple = isinstance(node.meta.get("val"), list | tuple)
        node.meta[_KEY] = QuantizationAnnotation(inputs, None if is_tuple else output, _annotated=True)
        for item in node.users if is_tuple else []:
            if is_real(item) and item.users:
                item.meta[_KEY] = QuantizationAnnotation({}, output, _annotated=True)
