"""Evaluates a graph node by node, so that values can be watched or replaced."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from ..dataflow import attribute, static_nodes, static_value, written_nodes
from ..graph import constants_of

# Gets each node with its value, and returns the value that the node's readers get.
Visitor = Callable[[Node, Any], Any]


class Evaluator:
    """Keeps the model's state from call to call, in copies. The model and the inputs are left as they are."""

    def __init__(self, model: ExportedProgram | GraphModule) -> None:
        self.graph = model.graph
        self._module = model.graph_module if isinstance(model, ExportedProgram) else model
        self._initial = {node: attribute(self._module, node) for node in self.graph.find_nodes(op="get_attr")}
        placeholders = {node.name: node for node in self.graph.find_nodes(op="placeholder")}
        results: list[Any] = pytree.tree_leaves(self.graph.output_node().args)
        # A functional program returns its states' new values.
        self._updates: dict[Node, Node] = {}
        if isinstance(model, ExportedProgram):
            self._initial |= {placeholders[name]: value for name, value in constants_of(model).items()}
            signature = model.graph_signature
            by_target = {spec.target: placeholders[spec.arg.name] for spec in signature.input_specs if spec.target}
            pairs = list(zip(signature.output_specs, results, strict=True))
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
        for node in self.static:
            static_value(self._module, node, self._initial)

    def twin(self) -> "Evaluator":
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
                function = attribute(self._module, node) if node.op == "call_module" else node.target
                arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = function(*arguments, **keywords)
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
