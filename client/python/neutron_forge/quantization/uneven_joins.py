"""Concatenations of very different ranges, which one scale cannot hold."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from ..dataflow import writes_in_place
from ..operators import is_getitem, is_real, kind_of, name_of
from .marks import OWN_SCALES, UNQUANTIZED, is_inner, leave_in_float, only_moves
from .profile import WIDE_RATIO, Profile, rounded

# An operator may read a rounded tensor if its own result then has this ratio of signal to noise, which is 26 dB.
_TOLERABLE = 20


class _UnevenParts:
    """Follows the small operands of a concatenation that also has far larger ones, such as scores beside boxes."""

    def __init__(self, profile: Profile, samples: Sequence[Sequence[Any]], joins: dict[Node, list[Node]]) -> None:
        self._profile, self._joins = profile, joins
        # For each tensor that is uneven, 1 where its small part is.
        self._parts: dict[Node, Any] = {}
        # For each reader of one, the power of its result's parts, and of their errors if it reads 8 bits.
        self._powers: dict[Node, torch.Tensor] = {}
        profile.evaluator.reset()
        for sample in samples:
            self._values: dict[Node, Any] = {}
            profile.evaluator(sample, self._visit)

    def _call(self, node: Any, value_of: Any) -> Any:
        arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), value_of)
        return node.target(*arguments, **keywords)

    def _small_part(self, node: Node, value: Any) -> Any:
        def part_of(operand: Node) -> Any:
            x = self._values[operand]
            if operand in self._parts or not is_real(operand):
                return self._parts.get(operand, x)
            return torch.full_like(x, operand in self._joins.get(node, []))

        if only_moves(node):
            return self._call(node, part_of)
        keeps_places = torch.Tag.pointwise in getattr(node.target, "tags", ()) or name_of(node) == "batch_norm"
        parts = [self._parts[x] for x in node.all_input_nodes if x in self._parts]
        # A norm is judged by its result as a whole.
        return parts[0].expand_as(value) if keeps_places and is_real(node) and not is_inner(node) else None

    def _visit(self, node: Node, value: Any) -> Any:
        self._values[node] = value
        operands = [operand for operand in node.all_input_nodes if operand in self._parts]
        if node.op != "call_function" or writes_in_place(node) or not (operands or node in self._joins):
            return value
        part = self._small_part(node, value)
        if not isinstance(value, torch.Tensor):
            self._parts |= {} if part is None else {node: part}
            return value
        small = torch.zeros_like(value, dtype=torch.bool) if part is None else part > 0.5
        if node in self._joins or (small.any() and WIDE_RATIO * value[small].abs().max() < self._profile.size(node)):
            self._parts[node] = part
        elif is_real(node):
            coarse = self._call(node, lambda x: self._coarse(x, operands))
            powers = [[side[where].square().sum() for side in (value, coarse - value)] for where in (small, ~small)]
            self._powers[node] = torch.tensor(powers) + self._powers.get(node, 0)
        return value

    def _coarse(self, node: Node, uneven: list[Node]) -> Any:
        value, whole = self._values[node], node if node in self._profile.ranges else None
        if node not in uneven:
            return value
        # The parts of a split would share their operand's scale.
        bounds = self._profile.ranges[whole or node.all_input_nodes[0]]
        return pytree.tree_map_only(torch.Tensor, lambda x: rounded(x, *bounds), value)

    def needing_float(self, graph: GraphModule) -> set[Node]:
        found = {node for node, power in self._powers.items() if (power[:, 1] * _TOLERABLE**2 > power[:, 0]).any()}
        for node in reversed(graph.graph.nodes):
            if node in self._parts and any(
                user in found or user.op == "output" or (kind_of(user) is None and not is_getitem(user))
                for user in node.users
            ):
                found.add(node)
        return found


def mark_uneven_joins(graph: GraphModule, profile: Profile, samples: Sequence[Sequence[Any]]) -> None:
    joins = {}
    # What moves values shares its operands' scale. So a slice that is small, or all zeros, brings its source's range.
    shared: dict[Node, float] = {}
    for node in graph.graph.nodes:
        sources = [shared[x] for x in node.all_input_nodes if x not in profile.evaluator.static and only_moves(node)]
        shared[node] = max([profile.size(node), *sources])
        if (
            name_of(node) in ("cat", "concat", "concatenate", "stack")
            and is_real(node)
            and UNQUANTIZED not in node.meta
        ):
            varying = [x for x in node.all_input_nodes if x not in profile.evaluator.static]
            if small := [x for x in varying if 0 < WIDE_RATIO * profile.size(x) < profile.size(node)]:
                joins[node] = small
            if small or any(0 < WIDE_RATIO * size < shared[node] for size in sources):
                node.meta[OWN_SCALES], shared[node] = True, profile.size(node)
    for node in _UnevenParts(profile, samples[:4], joins).needing_float(graph) if joins else []:
        leave_in_float(node)
