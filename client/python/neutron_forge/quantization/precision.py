"""Finds what 8 bits would ruin, and marks it for the quantizer to leave alone."""

from collections.abc import Sequence
from typing import Any

from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from ..dataflow import memory_owners, static_nodes, writes_in_place
from ..operators import Kind, is_real, kind_of, name_of
from .marks import FLOAT_FACTORS, POSITIVE_DIVISOR, RANGE, UNQUANTIZED, is_inner, leave_in_float, only_moves
from .profile import MASK_CONSTANT, WIDE_RATIO, Profile
from .uneven_joins import mark_uneven_joins


def mark_accumulators(graph: GraphModule) -> None:
    """A state that is a linear function of itself, such as a counter or a moving average, would stall in 8 bits."""
    owners, static = memory_owners(graph.graph), static_nodes(graph.graph)

    def is_linear(node: Node) -> bool:
        scales = name_of(node) in ("mul", "div") and len(set(node.all_input_nodes) - static) == 1
        return scales or name_of(node) in ("add", "sub", "rsub", "neg") or only_moves(node)

    for write in graph.graph.nodes:
        if not writes_in_place(write) or owners[write].op != "get_attr":
            continue
        reached = {owners[write]}
        for node in graph.graph.nodes:
            if is_linear(node) and not reached.isdisjoint(node.all_input_nodes):
                reached.add(node)
        loop = {write}
        for node in reversed(graph.graph.nodes):
            if node in reached and not loop.isdisjoint(node.users):
                loop.add(node)
        if not all(map(only_moves, loop - {write, owners[write]})):
            for node in loop - {write, owners[write]}:
                leave_in_float(node)


def _adds_mask(node: Node) -> bool:
    """By its arguments, since the calibration data may have nothing masked."""
    numbers = [x for x in pytree.tree_leaves((node.args, node.kwargs)) if isinstance(x, float | int)]
    if name_of(node) in ("masked_fill", "where"):
        return any(abs(number) >= MASK_CONSTANT for number in numbers)
    return name_of(node) == "mul" and any(number <= -MASK_CONSTANT for number in numbers)


def mark_masks(graph: GraphModule, profile: Profile) -> None:
    static = profile.evaluator.static
    # These nodes are masks on every input, and not only on the samples.
    certain = {node for node in static & profile.masks if profile.ranges[node][0] <= -MASK_CONSTANT}
    for node in graph.graph.nodes:
        passes_on = only_moves(node) or name_of(node) in ("add", "sub", "mul", "div", "masked_fill", "where")
        if is_real(node) and (_adds_mask(node) or (passes_on and not certain.isdisjoint(node.all_input_nodes))):
            # A maximum is what removes a mask's values.
            certain.update([] if "max" in name_of(node) or RANGE in node.meta else [node])
    # The factor magnifies any rounding of the flags that it multiplies, and those may never have been set.
    flags = [x for node in certain if _adds_mask(node) and name_of(node) == "mul" for x in node.all_input_nodes]
    while flags:
        node = flags.pop()
        if UNQUANTIZED not in node.meta and (only_moves(node) or name_of(node) in ("add", "sub", "rsub", "mul", "neg")):
            leave_in_float(node)
            flags += node.all_input_nodes
    for mask in certain | profile.masks:
        if RANGE in mask.meta or (is_inner(mask) and mask not in certain):
            continue
        for node in [mask, *mask.users]:
            # Weights and factors have a scale for each channel, and a bias has 32 bits.
            has_own_scales = kind_of(node) == Kind.FILTER or name_of(node) in ("mul", "div", "matmul", "batch_norm")
            if mask in static and has_own_scales and profile.size(mask) < 1e30:
                node.meta[FLOAT_FACTORS] = True
            elif node not in static:
                leave_in_float(node)


def mark_by_data(graph: GraphModule, samples: Sequence[Sequence[Any]]) -> None:
    profile = Profile(graph, samples)
    mark_masks(graph, profile)
    mark_uneven_joins(graph, profile, samples)
    for node in graph.graph.nodes:
        low, high = profile.ranges.get(node.args[1], (0, 0)) if name_of(node) == "div" else (0, 0)
        # The least divisor must keep a few steps.
        if 0 < high <= 4 * WIDE_RATIO * low:
            node.meta[POSITIVE_DIVISOR] = True
    for node, error in profile.factor_errors.items():
        if error > profile.size(node) / 128:
            node.meta[FLOAT_FACTORS] = True
