"""The quantizer's result as an ExportedProgram. Its nodes have their types already, so nothing is traced."""

import copy
import functools
import graphlib
import operator
from collections.abc import Collection
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # It registers the quantize operators.
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.export.graph_signature import (
    ExportGraphSignature,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from ..proto import graph_pb2 as proto
from ..proto.quantized_pb2 import QuantizedModel
from .nodes import KEEP_FLOAT, QUANTIZED, TWIN, is_dequantize, set_note
from .writing import DATA_TYPES, cut_ends

_DTYPES = {number: dtype for dtype, number in DATA_TYPES.items()}


@functools.cache
def _operator(name: str) -> Any:
    return operator.getitem if name == "getitem" else functools.reduce(getattr, name.split("."), torch.ops)


class _Reader:
    def __init__(self, quantized: QuantizedModel, source: ExportedProgram, cut: Collection[str]) -> None:
        self._quantized, self._source, self._cut = quantized, source, cut
        self._float = {node.name: node for node in source.graph.nodes}
        self._graph, self._fakes = Graph(), FakeTensorMode(shape_env=ShapeEnv())
        self._nodes: dict[str, Node] = {}
        self._tensors: dict[str, torch.Tensor] = {}
        self._specs: list[InputSpec] = []
        self._types: dict[bytes, torch.Tensor] = {}
        # What stands for the results of the nodes that were cut out, until those are back.
        self._stand_ins: list[Node] = []

    def read(self) -> ExportedProgram:
        graph = self._quantized.graph
        named = list(zip(graph.nodes, self._quantized.sources, strict=True))
        states = {update.state for update in graph.state_updates}
        targets = {spec.arg.name: spec.target for spec in self._source.graph_signature.input_specs}
        buffers: dict[Any, Any] = {}
        for node, source in named:
            if node.HasField("constant"):
                own = targets.get(source.name) if node.name in states else None
                buffers[node.name] = self._add_buffer(node, own or f"_constant_{len(buffers)}")
        self._add_inputs([node for node in graph.nodes if node.HasField("input")])
        for index, (node, source) in enumerate(named):
            if node.HasField("call"):
                self._nodes[node.name] = self._add_call(node, source, is_leader=source.leader == index)
        for twin in self._quantized.twins:
            fields = {field.name: list(value) if field.is_repeated else value for field, value in twin.ListFields()}
            set_note(self._nodes[twin.quantize], TWIN, fields)

        results = [self._nodes[name] for name in graph.outputs]
        updates = {buffers[update.state]: self._nodes[update.value] for update in graph.state_updates}
        returned = iter(results)
        outputs = [next(returned) if isinstance(x, Node) else x for x in self._source.graph.output_node().args[0]]
        self._graph.output((*updates.values(), *outputs))
        if self._cut:
            self._put_back(list(returned))
        self._part_dequantizes()
        if any(not node.meta["val"].is_contiguous() for node in self._inputs):
            self._follow_strides()
        return self._program(list(updates))

    def _fake(self, kind: proto.TensorType) -> torch.Tensor:
        key = kind.SerializeToString()
        if key not in self._types:
            order = list(kind.dim_order) or list(range(len(kind.shape)))
            with self._fakes:
                self._types[key] = torch.empty_permuted(list(kind.shape), order, dtype=_DTYPES[kind.data_type])
        return self._types[key]

    def _add_buffer(self, node: proto.Node, target: str) -> str:
        kind = node.results[0]
        data = torch.frombuffer(bytearray(node.constant.data or bytes(8)), dtype=_DTYPES[kind.data_type])
        self._tensors[target] = data[: self._fake(kind).numel()].view(list(kind.shape))
        added = self._nodes[node.name] = self._placeholder("b_" + target.replace(".", "_"), kind)
        self._specs.append(InputSpec(InputKind.BUFFER, TensorArgument(added.name), target, persistent=True))
        return target

    def _placeholder(self, name: str, kind: proto.TensorType) -> Node:
        node = self._graph.placeholder(name)
        with self._fakes:
            # Tracing would take one tensor for one input.
            node.target, node.meta["val"] = node.name, torch.empty_like(self._fake(kind))
        return node

    def _add_inputs(self, inputs: list[proto.Node]) -> None:
        given, self._inputs = iter(inputs), []
        for spec in self._source.graph_signature.input_specs:
            if spec.kind != InputKind.USER_INPUT:
                continue
            self._specs.append(copy.deepcopy(spec))
            if isinstance(spec.arg, TensorArgument):
                node = next(given)
                self._nodes[node.name] = self._placeholder(spec.arg.name, node.results[0])
                self._inputs.append(added := self._nodes[node.name])
            else:
                added = self._graph.node_copy(self._float[spec.arg.name])
            # A graph would avoid a name such as "input".
            added.name = added.target = spec.arg.name
        for node in given:
            self._nodes[node.name] = self._placeholder("stand_in", node.results[0])
            self._stand_ins.append(self._nodes[node.name])

    def _value(self, value: proto.Value, is_text: bool) -> Any:
        match kind := value.WhichOneof("kind"):
            case None:
                return None
            case "node":
                return self._nodes[value.node]
            case "list":
                return [self._value(item, is_text) for item in value.list.items]
            case "data_type":
                return _DTYPES[value.data_type]
            case "text" if not is_text:
                return getattr(torch, value.text[6:]) if value.text.startswith("torch.") else torch.device("cpu")
        return getattr(value, kind)

    def _add_call(self, node: proto.Node, source: QuantizedModel.Source, is_leader: bool) -> Node:
        target, given = _operator(node.call.op), {argument.name: argument.value for argument in node.call.arguments}
        args, kwargs = [], {}
        if target is operator.getitem:
            args = [self._value(given[name], False) for name in ("self", "index")]
        for parameter in target._schema.arguments if not args else []:
            value = parameter.default_value
            if parameter.name in given:
                value = self._value(given[parameter.name], "str" in str(parameter.real_type))
            if not parameter.kwarg_only:
                args.append(value)
            elif parameter.name in given:
                kwargs[parameter.name] = value
        own = node.call.op.split(".")[-2:][0]
        name = own if "quantize" in own else source.name if is_leader else f"{source.name}_{own}"
        added = self._graph.create_node("call_function", target, tuple(args), kwargs, name)
        values = list(map(self._fake, node.results))
        is_tuple = target is not operator.getitem and [str(x.type) for x in target._schema.returns] != ["Tensor"]
        added.meta.update(val=values if is_tuple else values[0], nn_module_stack={})
        # A layer's rounding has its name too, and the nodes that in-place writes became have a number.
        if origin := self._float.get(source.name.partition("@")[0].removesuffix("_quantized")):
            added.meta.update(
                {key: origin.meta[key] for key in ("stack_trace", "nn_module_stack") if key in origin.meta}
            )
        set_note(added, QUANTIZED, True)
        if node.keep_float:
            set_note(added, KEEP_FLOAT, True)
        return added

    def _put_back(self, operands: list[Node]) -> None:
        results, read = cut_ends(self._source, self._cut)
        copies, output = dict(zip(read, operands, strict=True)), self._graph.output_node()
        for node in self._source.graph.nodes:
            if node.name in self._cut:
                copies[node] = self._graph.node_copy(node, copies.__getitem__)
        for result, stand_in in zip(results, self._stand_ins, strict=True):
            stand_in.replace_all_uses_with(copies[result])
            self._graph.erase_node(stand_in)
        calls = {node: node.all_input_nodes for node in self._graph.nodes if node.op == "call_function"}
        for node in [*graphlib.TopologicalSorter(calls).static_order(), output]:
            if node.op != "placeholder" and node is not (last := next(iter(reversed(self._graph.nodes)))):
                last.append(node)
        self._follow_strides()

    def _part_dequantizes(self) -> None:
        """ExecuTorch gives each node to one side, so each reader gets a dequantize of its own."""
        for node in [node for node in self._graph.nodes if is_dequantize(node)]:
            for user in list(node.users)[1:]:
                with self._graph.inserting_before(user):
                    user.replace_input_with(node, self._graph.node_copy(node))

    def _follow_strides(self) -> None:
        """A channels-last input gives channels-last results, as it does in the float model."""
        with self._fakes:
            for node in self._graph.nodes:
                if node.op == "call_function":
                    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
                    node.meta["val"] = node.target(*args, **kwargs)

    def _program(self, states: list[str]) -> ExportedProgram:
        specs = [OutputSpec(OutputKind.BUFFER_MUTATION, TensorArgument(""), state) for state in states]
        specs += copy.deepcopy(self._source.graph_signature.output_specs)
        returned: Any = self._graph.output_node().args[0]
        for spec, value in zip(specs, returned, strict=True):
            spec.arg.name = value.name if isinstance(value, Node) else spec.arg.name
        return ExportedProgram(
            root=torch.nn.Module(),
            graph=self._graph,
            graph_signature=ExportGraphSignature(self._specs, specs),
            state_dict=dict(self._tensors),
            range_constraints={},
            module_call_graph=self._source.module_call_graph[:1],
            example_inputs=self._source.example_inputs,
        )


def read_program(quantized: QuantizedModel, source: ExportedProgram, cut: Collection[str] = ()) -> ExportedProgram:
    """`source` is the float export that it was made of, without the nodes `cut`. It is called in the same way."""
    return _Reader(quantized, source, cut).read()
