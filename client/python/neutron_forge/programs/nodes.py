"""What a graph's nodes are, and what we note on them."""

import operator
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch.fx import Node

# Keys in node.meta["custom"], which survives exporting and saving. The compiler's reader of .pt2 files knows the first
# two: a node that is float on purpose, and one that our quantizer has seen.
KEEP_FLOAT = "neutron_forge.keep_float"
QUANTIZED = "neutron_forge.quantized"
# On a quantize call: the fields of its neutron.v1.Twin, which tell what it is in the float model.
TWIN = "neutron_forge.float_twin"
# On one call: the positions of the inputs that are state, each with the output that is fed back to it.
STATES = "neutron_forge.states"


def note(node: Node, key: str) -> Any:
    return node.meta.get("custom", {}).get(key)


def set_note(node: Node, key: str, value: object) -> None:
    # Copies of a graph share the dict.
    node.meta["custom"] = {**node.meta.get("custom", {}), key: value}


def base_name(name: str) -> str:
    """Of "relu_" and of "view_copy"."""
    name = name.removesuffix("_")
    return name if name == "index_copy" else name.removesuffix("_copy")


def name_of(node: Node) -> str:
    """An ATen operator's name without its overload. Empty for any other node."""
    is_aten = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten"
    return base_name(str(node.target).split(".")[1]) if is_aten else ""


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


def layer_of(rounded: Node) -> Node:
    """The node that people know a layer by, which is not its quantize or its activation."""
    node: Any = rounded
    while is_quantize(node) or is_getitem(node) or name_of(node) in ("relu", "relu6", "hardtanh", "clamp"):
        if is_dequantize(node.args[0]) or (node.args[0].op == "placeholder" and not is_quantize(node)):
            break
        node = node.args[0]
    return node  # type: ignore[no-any-return]


def weights_of(layer: Node) -> tuple[Any, int | None]:
    """A layer's weights, and their axis of output channels if they have one."""
    name = name_of(layer)
    if name in ("addmm", "mm", "matmul", "bmm"):
        return layer.args[2 if name == "addmm" else 1], -1
    is_transposed = name.startswith("conv_transpose") or (name == "convolution" and layer.args[6])
    if not is_transposed:
        return layer.args[1], 0
    groups = layer.args[8] if name == "convolution" else (layer.args[6:7] or [layer.kwargs.get("groups", 1)])[0]
    return layer.args[1], 1 if groups == 1 else None


def sites(nodes: Iterable[Node], by_line: bool = False) -> dict[Node, Hashable]:
    """Names for nodes that are the same in two exports of one model, although the exports number their nodes anew.

    A site is the n-th of so many calls of an operator in a module, or on a line of its source.
    """
    places = {
        node: (module_of(node), name_of(node) or "getitem", by_line and node.meta.get("stack_trace"))
        for node in nodes
        if name_of(node) or is_getitem(node)
    }
    totals, seen = Counter(places.values()), Counter[Hashable]()
    result: dict[Node, Hashable] = {}
    for node, place in places.items():
        seen[place] += 1
        result[node] = (place, seen[place], totals[place])
    return result
