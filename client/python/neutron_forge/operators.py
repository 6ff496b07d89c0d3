"""How the quantizer treats each ATen operator that the compiler can delegate, by its name without overload."""

import enum
import operator
from importlib import resources
from typing import Any

import torch
from torch.fx import Node


class Kind(enum.Enum):
    """QuantizerKind in core/ops/operator.h says what each means."""

    FILTER = enum.auto()
    PRODUCT = enum.auto()
    RESCALES = enum.auto()
    NORMALIZES = enum.auto()
    FUNCTION = enum.auto()
    CLAMPS = enum.auto()
    PROBABILITY = enum.auto()
    TANH = enum.auto()
    MOVES = enum.auto()
    JOINS = enum.auto()


def base_name(name: str) -> str:
    """Of "relu_" and of "view_copy"."""
    name = name.removesuffix("_")
    return name if name == "index_copy" else name.removesuffix("_copy")


_LISTED = map(str.split, resources.files(__package__).joinpath("delegated.txt").read_text().splitlines()[1:])
KINDS = {
    base_name(name.split(".")[1]): Kind[kind] for name, kind in _LISTED if name.startswith("aten.") and kind != "NONE"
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


def argument(node: Node, position: int, name: str, default: Any = None) -> Any:
    return node.args[position] if position < len(node.args) else node.kwargs.get(name, default)


def is_copy(node: Node) -> bool:
    """It gives its operand as it is."""
    names = ("clone", "contiguous", "alias", "detach", "dropout", "to", "_to")
    return name_of(node) in names and is_real(node) and is_real(node.args[0])
