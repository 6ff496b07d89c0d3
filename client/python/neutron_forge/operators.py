"""How the quantizer treats each ATen operator that the compiler can delegate, by its name without overload."""

import enum
import operator
from importlib import resources

import torch
from torch.fx import Node


class Kind(enum.Enum):
    # With constant weights and a bias.
    FILTER = enum.auto()
    # Of two activations, whose zero points must be 0; or a filter, if the second is constant.
    PRODUCT = enum.auto()
    # The result has a range of its own.
    RESCALES = enum.auto()
    # So has that of a ReLU, which the layer before it can also do.
    CLAMPS = enum.auto()
    # The NPU dictates the result's parameters.
    PROBABILITY = enum.auto()
    TANH = enum.auto()
    # The result has the parameters of the first operand.
    MOVES = enum.auto()
    # All operands and the result share theirs.
    JOINS = enum.auto()


_NAMES = {
    Kind.FILTER: "convolution conv1d conv2d conv_transpose1d conv_transpose2d linear addmm mm",
    Kind.PRODUCT: "bmm matmul",
    Kind.CLAMPS: "relu relu6 hardtanh clamp clamp_min clamp_max",
    Kind.PROBABILITY: "sigmoid softmax _softmax",
    Kind.TANH: "tanh",
    Kind.MOVES: "max_pool1d max_pool2d max_pool2d_with_indices adaptive_max_pool2d avg_pool1d avg_pool2d amax amin "
    "upsample_nearest1d upsample_nearest2d upsample_bilinear2d reflection_pad1d reflection_pad2d "
    "replication_pad1d replication_pad2d slice narrow select split split_with_sizes chunk unbind expand "
    "expand_as repeat permute transpose t numpy_T pixel_shuffle pixel_unshuffle channel_shuffle view "
    "_unsafe_view reshape view_as reshape_as flatten unflatten squeeze unsqueeze clone contiguous alias "
    "detach lift_fresh _to to type_as dropout feature_dropout unsafe_split unsafe_chunk",
    Kind.JOINS: "cat concat concatenate stack maximum minimum pad constant_pad_nd",
}
# They compute nothing from an activation.
_UNQUANTIZED = {"_assert_tensor_metadata", "copy", "full", "ones", "scalar_tensor", "zeros"}


def base_name(name: str) -> str:
    """Of "relu_" and of "view_copy"."""
    name = name.removesuffix("_")
    return name if name == "index_copy" else name.removesuffix("_copy")


_LISTED = resources.files(__package__).joinpath("delegated.txt").read_text().splitlines()
_DELEGATED = {base_name(line.split(".")[1]) for line in _LISTED if line.startswith("aten.")}
# An operator that the compiler gains needs no entry here, unless it is of another kind.
KINDS = dict.fromkeys(_DELEGATED - _UNQUANTIZED, Kind.RESCALES) | {
    name: kind for kind, names in _NAMES.items() for name in names.split()
}


def name_of(node: Node) -> str:
    is_aten = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten"
    return base_name(str(node.target).split(".")[1]) if is_aten else ""


def kind_of(node: Node) -> Kind | None:
    return KINDS.get(name_of(node))


def is_getitem(node: Node) -> bool:
    return node.target is operator.getitem


def is_real(node: object) -> bool:
    return isinstance(node, Node) and getattr(node.meta.get("val"), "dtype", None) == torch.float32


def is_quantize(node: Node) -> bool:
    return str(node.target) == "quantized_decomposed.quantize_per_tensor.default"


def is_dequantize(node: Node) -> bool:
    return str(node.target).startswith("quantized_decomposed.dequantize_")


def module_of(node: Node) -> str:
    """The path of the innermost module that the node is from."""
    modules = node.meta.get("nn_module_stack")
    return str(next(reversed(modules.values()))[0]) if modules else ""


def argument(node: Node, position: int, name: str) -> object:
    return node.args[position] if position < len(node.args) else node.kwargs.get(name)
