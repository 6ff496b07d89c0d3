"""Runs a graph in PyTorch node by node, so that values can be watched or replaced."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node

from .dataflow import static_nodes, written_nodes
from .writing import constants_of

# Gets each node with its value, and returns the value that the node's readers get.
Visitor = Callable[[Node, Any], Any]


def _call(node: Any, values: Mapping[Node, Any]) -> Any:
    arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
    return node.target(*arguments, **keywords)


class Stepper:
    """Keeps the model's state from call to call, in copies. The model and the inputs are left as they are."""

    def __init__(self, program: ExportedProgram, constants: Mapping[str, torch.Tensor] | None = None) -> None:
        self.graph, signature = program.graph, program.graph_signature
        placeholders = {node.name: node for node in self.graph.find_nodes(op="placeholder")}
        self._initial = {placeholders[name]: value for name, value in (constants or constants_of(program)).items()}
        by_target = {spec.target: placeholders[spec.arg.name] for spec in signature.input_specs if spec.target}
        pairs = list(zip(signature.output_specs, self.graph.output_node().args[0], strict=True))
        # A functional program returns its states' new values.
        self._updates = {by_target[spec.target]: value for spec, value in pairs if spec.target in by_target}
        results = [value for spec, value in pairs if spec.kind == OutputKind.USER_OUTPUT]
        self.inputs = [node for node in placeholders.values() if node not in self._initial]
        self.outputs = [node for node in results if isinstance(node, Node)]
        self.static = static_nodes(self.graph, {node.name for node in self._initial if node not in self._updates})
        self._written = written_nodes(self.graph)
        self._last_reader = {operand: node for node in self.graph.nodes for operand in node.all_input_nodes}
        self.reset()

    def fold_constants(self) -> None:
        """Computes once what depends on the weights alone, such as their dequantizing. They must not change later."""
        for node in self.graph.nodes:
            if node in self.static and node not in self._initial:
                self._initial[node] = _call(node, self._initial)

    def twin(self) -> "Stepper":
        """Another one for the same model, with a state of its own."""
        twin = copy.copy(self)
        twin.reset()
        return twin

    def reset(self) -> None:
        self.state = {
            node: value.detach().clone()
            for node, value in self._initial.items()
            if node in self._written or node in self._updates
        }

    @torch.no_grad()
    def __call__(self, inputs: Sequence[Any], visit: Visitor | None = None) -> list[torch.Tensor]:
        values = self._initial | self.state
        for node, value in zip(self.inputs, inputs, strict=True):
            values[node] = value.clone() if node in self._written else value
        for node in self.graph.nodes:
            if node.op == "output":
                break
            if node not in values:
                values[node] = _call(node, values)
            if visit:
                values[node] = visit(node, values[node])
            for operand in node.all_input_nodes:
                if self._last_reader[operand] is node:
                    del values[operand]
        self.state |= {state: values[value] for state, value in self._updates.items()}
        return [values[node].clone() if node in self._written else values[node] for node in self.outputs]

    def record(self, inputs: Sequence[Any], nodes: Sequence[Node]) -> tuple[list[torch.Tensor], dict[Node, Any]]:
        """The outputs, and the values of `nodes`."""
        values = dict.fromkeys(nodes)

        def visit(node: Node, value: Any) -> Any:
            if node in values:
                values[node] = value.clone() if node in self._written and isinstance(value, torch.Tensor) else value
            return value

        return self(inputs, visit), values
