"""Marks on the nodes of a float graph that tell the quantizer what to leave alone."""

import fnmatch
from collections.abc import Sequence

from torch import nn
from torch.fx import GraphModule, Node

from ..graph import KEEP_FLOAT
from ..operators import Kind, base_name, is_getitem, kind_of, name_of

# Keys in node.meta. A node that is not annotated; a join whose operands keep their own scales; and a product whose
# constant stays float, so that the compiler can give each factor a scale of its own.
UNQUANTIZED = "neutron_forge.unquantized"
OWN_SCALES = "neutron_forge.own_scales"
FLOAT_FACTORS = "neutron_forge.float_factors"
# In an input's meta: the name of the output that is fed back to it.
TIED_TO = "neutron_forge.tied_to"
# In a node's meta, from prepare_qat: whether its graph still has the batch norms that are folded after training.
TRAINABLE = "neutron_forge.trainable"
# The range of a tensor, in place of what calibration sees.
RANGE = "neutron_forge.range"
# A division whose divisor was positive, and a table whose rows are to be looked up in 8 bits.
POSITIVE_DIVISOR = "neutron_forge.positive_divisor"
LOOKUP = "neutron_forge.lookup"
# A product whose first operand keeps all its 255 steps, although the compiler must then split it.
FINE_PROBABILITIES = "neutron_forge.fine_probabilities"
# The name of the model's own node that a node is, or is a part of.
LAYER = "neutron_forge.layer"

# Keys in node.meta["custom"], which the quantized program keeps. They tell how to hold a tensor against the float
# model: the name of its node there, which is empty if there is none; an axis, and what each of its channels was
# divided by; and that values are cut off on purpose.
TWIN = "neutron_forge.twin"
DIVISORS = "neutron_forge.divisors"
CLIPPED = "neutron_forge.clipped"

Pattern = str | type[nn.Module]


def set_custom(node: Node, key: str, value: object) -> None:
    # Copies of a graph share the dict.
    node.meta["custom"] = {**node.meta.get("custom", {}), key: value}


def is_inner(node: Node) -> bool:
    """The quantizer has added it, inside a norm for instance."""
    return bool(node.meta.get("custom", {}).get(TWIN) == "")


def leave_in_float(node: Node) -> None:
    node.meta[UNQUANTIZED] = True
    # What only moves values loses nothing on the NPU, so there the compiler may decide.
    if node.op == "call_function" and not only_moves(node):
        set_custom(node, KEEP_FLOAT, True)


def only_moves(node: Node) -> bool:
    is_average = name_of(node).startswith(("avg_", "upsample_bilinear"))
    return is_getitem(node) or (kind_of(node) in (Kind.MOVES, Kind.JOINS) and not is_average)


def mark_by_name(graph: GraphModule, model: nn.Module, patterns: Sequence[Pattern], must_match: bool = True) -> None:
    """A pattern is a module's path, which may have wildcards; a module's class; or an operator's name."""
    for pattern in [patterns] if isinstance(patterns, str | type) else patterns:
        paths = {
            path
            for path, module in model.named_modules(remove_duplicate=False)
            if (isinstance(module, pattern) if isinstance(pattern, type) else fnmatch.fnmatchcase(path, pattern))
        }
        op = (
            base_name(pattern.replace("::", ".").removeprefix("aten.").split(".")[0])
            if isinstance(pattern, str)
            else ""
        )
        matched = [
            node
            for node in graph.graph.nodes
            if node.op == "call_function"
            and (
                (op and name_of(node) == op)
                or any(path in paths for path, _ in node.meta.get("nn_module_stack", {}).values())
            )
        ]
        if must_match and not matched:
            raise ValueError(f"keep_float has {pattern!r}, which is no module and no operator that the model runs")
        for node in matched:
            leave_in_float(node)
