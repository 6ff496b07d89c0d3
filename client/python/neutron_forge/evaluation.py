"""Evaluates an exported program node by node, so that some values can come from elsewhere."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from .graph import constants_of
from .rewrites import writes_in_place


class Evaluation:
    """One run from the program's initial state. An in-place operator works on a copy."""

    def __init__(self, program: ExportedProgram, arguments: Sequence[Any]) -> None:
        self.nodes: dict[str, Node] = {node.name: node for node in program.graph.nodes}
        inputs = [spec.arg.name for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]
        given = pytree.tree_leaves(tuple(arguments))
        if len(given) != len(inputs):
            raise ValueError(f"the program takes {len(inputs)} inputs, and got {len(given)}")
        for name, value in zip(inputs, given, strict=True):
            if isinstance(wanted := self.nodes[name].meta.get("val"), torch.Tensor) and (value.shape, value.dtype) != (
                wanted.shape,
                wanted.dtype,
            ):
                raise ValueError(
                    f"{name} was exported as {wanted.dtype}{list(wanted.shape)}, not {value.dtype}{list(value.shape)}"
                )
        self.values: dict[str, Any] = constants_of(program) | dict(zip(inputs, given, strict=True))

    def __getitem__(self, name: str) -> Any:
        # Without recursion, since a graph can be deep.
        pending = [self.nodes[name]]
        while pending:
            node = pending[-1]
            if node.name in self.values:
                pending.pop()
            elif missing := [operand for operand in node.all_input_nodes if operand.name not in self.values]:
                pending += missing
            else:
                self.values[node.name] = self._call(node)
        return self.values[name]

    @torch.no_grad()
    def _call(self, node: Node) -> Any:
        arguments: Any = map_arg(node.args, lambda operand: self.values[operand.name])
        if writes_in_place(node):
            arguments = (arguments[0].clone(), *arguments[1:])
        return node.target(*arguments, **map_arg(node.kwargs, lambda operand: self.values[operand.name]))  # type: ignore[operator]
