"""An exported program, in the ATen or the Edge dialect, as a neutron.v1.Graph."""

import functools
import itertools
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from ..errors import BadModel
from ..proto import graph_pb2 as proto
from ..upload import Upload
from .dataflow import attribute
from .naming import output_labels, source_line
from .nodes import KEEP_FLOAT, QUANTIZED, module_of, note
from .overlaps import find_overlaps

DATA_TYPES = {
    getattr(torch, name.removeprefix("DATA_TYPE_").lower()): number for name, number in proto.DataType.items() if number
}
_CHANNELS_LAST = [0, 2, 3, 1]


def constants_of(program: ExportedProgram | GraphModule) -> dict[str, Any]:
    """The tensor of each node that is a weight or a buffer. While ExecuTorch partitions, most are fake."""
    if isinstance(program, GraphModule):
        return {node.name: attribute(program, node) for node in program.graph.find_nodes(op="get_attr")}
    tensors = {**program.state_dict, **program.constants}
    return {
        spec.arg.name: tensors[spec.target] for spec in program.graph_signature.input_specs if spec.target in tensors
    }


@functools.cache
def schema_of(target: Any) -> tuple[str, list[str]]:
    """An operator's name, and those of its parameters."""
    if target is operator.getitem:
        return "getitem", ["self", "index"]
    op = getattr(target, "_op", target) if not isinstance(target, torch._ops.OpOverload) else target
    if not isinstance(op, torch._ops.OpOverload):
        return str(getattr(target, "__name__", target)), []
    return str(op), [argument.name for argument in op._schema.arguments]


def _data_type(dtype: torch.dtype) -> Any:
    if dtype not in DATA_TYPES:
        raise BadModel(f"its type is {dtype}, which cannot be compiled")
    return DATA_TYPES[dtype]


def _has_order(tensor: torch.Tensor, order: Sequence[int]) -> bool:
    shape, strides = tensor.shape, tensor.stride()
    return all(
        a >= b for a, b in itertools.pairwise(strides[axis] for axis in order if shape[axis] != 1 and strides[axis])
    )


def _write_type(tensor: torch.Tensor, out: proto.TensorType, is_edge: bool, any_order: bool = False) -> None:
    shape = list(tensor.shape)
    if not all(isinstance(size, int) for size in shape):
        raise BadModel(f"its shape is {shape}, and the NPU needs static shapes. Export without dynamic_shapes")
    out.data_type = _data_type(tensor.dtype)
    out.shape.extend(shape)
    if not is_edge and _has_order(tensor, range(len(shape))):
        return
    if not is_edge and len(shape) == 4 and _has_order(tensor, _CHANNELS_LAST):
        out.dim_order.extend(_CHANNELS_LAST)
    elif is_edge or any_order:
        # In the Edge dialect ExecuTorch will lay it out so. In ATen it is the order of a view, and no layout.
        out.dim_order.extend(sorted(range(len(shape)), key=tensor.stride().__getitem__, reverse=True))


def cut_ends(program: ExportedProgram | GraphModule, cut: Collection[str]) -> tuple[list[Node], list[Node]]:
    """If the nodes `cut` are left out: those of them that others read, and the others that they read."""
    nodes = [node for node in program.graph.nodes if node.name in cut] if cut else []
    read = dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x.name not in cut)
    return [node for node in nodes if any(user.name not in cut for user in node.users)], list(read)


class GraphWriter:
    def __init__(
        self,
        program: ExportedProgram | GraphModule,
        constants: Mapping[str, torch.Tensor] | None = None,
        aliases: Mapping[str, str] | None = None,
        cut: Collection[str] = (),
    ) -> None:
        """`aliases` gives some nodes other names. The `cut_ends` become the last inputs and the last outputs."""
        self._cut = cut
        self._program = program
        self._constants = constants_of(program) if constants is None else constants
        self._aliases = aliases or {}
        # ExecuTorch's operators wrap PyTorch's.
        self._is_edge = any(type(node.target).__name__ == "EdgeOpOverload" for node in program.graph.nodes)
        names = {schema_of(node.target)[0].partition(".")[2].partition(".")[0] for node in program.graph.nodes}
        self._writes_in_place = any(name.endswith("_") and not name.endswith(("__", "detach_")) for name in names)
        # Whether a write reaches the operand of a reshape depends on that operand's order in memory.
        self._any_order = self._writes_in_place and not names.isdisjoint(["reshape", "reshape_as", "flatten"])
        self._graph = proto.Graph()

    def write(self, name: str = "") -> Upload:
        upload = Upload()
        return upload.set_file(self.message(upload, name).SerializeToString())

    def message(self, upload: Upload | None = None, name: str = "") -> proto.Graph:
        """Large constants become blobs of `upload`, if there is one."""
        self._upload, self._graph.name = upload, name
        results, operands = cut_ends(self._program, self._cut)
        if isinstance(self._program, ExportedProgram):
            self._write_outputs(self._program)
        else:
            returned = pytree.tree_leaves(self._program.graph.output_node().args)
            self._graph.outputs.extend(node.name for node in returned if isinstance(node, Node))
        self._graph.outputs.extend(node.name for node in operands)
        self._graph.output_labels.extend(node.name for node in operands if self._graph.output_labels)
        updated = {update.state for update in self._graph.state_updates}
        for node in self._program.graph.nodes:
            try:
                # Most of an export's weights are the float ones that it no longer uses.
                is_used = node.users or node.name not in self._constants or node.name in updated
                if (node.op in ("placeholder", "get_attr") and is_used) or node in results:
                    self._write_placeholder(node)
                elif node.op == "call_function" and node.name not in self._cut:
                    self._write_call(node)
            except BadModel as error:
                raise BadModel(f"node {node.name!r}: {error}") from None
        if updated or self._writes_in_place:
            constants = {node.name: node.constant for node in self._graph.nodes if node.HasField("constant")}
            for one, other in find_overlaps({name: self._constants[name] for name in constants}).items():
                constants[one].overlaps = other
        return self._graph

    def _name(self, node: str) -> str:
        return self._aliases.get(node, node)

    def _write_outputs(self, program: ExportedProgram) -> None:
        self._graph.output_labels.extend(output_labels(program))
        signature = program.graph_signature
        placeholders = {
            spec.target if spec.kind != InputKind.USER_INPUT else spec.arg.name: spec.arg.name
            for spec in signature.input_specs
        }
        returned: Any = self._program.graph.output_node().args[0]
        for spec, value in zip(signature.output_specs, returned, strict=True):
            if value is None:
                continue
            if not isinstance(value, Node):
                raise BadModel("the model returns a value that is not a tensor. Return tensors only")
            if spec.kind == OutputKind.USER_OUTPUT:
                self._graph.outputs.append(self._name(value.name))
            elif spec.kind.name.endswith("_MUTATION"):
                self._graph.state_updates.add(state=placeholders[spec.target], value=self._name(value.name))
            else:
                raise BadModel(
                    f"the program has an output of the kind {spec.kind.name}. Export the model for inference"
                )

    def _write_placeholder(self, node: Node) -> None:
        value = self._constants.get(node.name, node.meta.get("val"))
        # The export has fixed any other kind of input to its example value.
        if not isinstance(value, torch.Tensor):
            return
        out = self._graph.nodes.add(name=node.name)
        if node.name in self._constants:
            flat = value.detach().cpu().contiguous().reshape(-1)
            _write_type(value.contiguous(), out.results.add(), False)
            # A single element can have any stride.
            flat = flat.clone(memory_format=torch.contiguous_format) if flat.numel() == 1 else flat
            data = memoryview(flat.view(torch.uint8).numpy() if flat.numel() else b"")
            out.constant.CopyFrom(self._upload.constant(data) if self._upload else proto.Constant(data=bytes(data)))
        else:
            out.input.SetInParent()
            _write_type(value, out.results.add(), self._is_edge, self._any_order)

    def _write_call(self, node: Node) -> None:
        name, parameters = schema_of(node.target)
        out = self._graph.nodes.add(name=self._name(node.name))
        out.call.op = name
        out.keep_float = bool(note(node, KEEP_FLOAT))
        self._graph.own_quantizer |= bool(note(node, QUANTIZED))
        if (
            isinstance(node.target, torch._ops.HigherOrderOperator)
            and not self._is_edge
            and isinstance(self._program, ExportedProgram)
            and name != "executorch_call_delegate"
        ):
            raise BadModel(
                f"the model has control flow or a nested graph ({name}), and the NPU runs one fixed sequence"
            )
        if parameters:
            for parameter, value in [*zip(parameters, node.args, strict=False), *node.kwargs.items()]:
                self._write_value(value, out.call.arguments.add(name=parameter).value)
        else:
            # Another backend's delegate, or control flow. All that matters is what it reads.
            tensors = [operand for operand in node.all_input_nodes if operand.op != "get_attr"]
            self._write_value(tensors, out.call.arguments.add(name="operands").value)
        result = node.meta.get("val")
        for tensor in result if isinstance(result, list | tuple) else [result]:
            if isinstance(tensor, torch.Tensor):
                _write_type(tensor, out.results.add(), self._is_edge, self._any_order)
        out.origin.file, out.origin.line = source_line(node)
        out.origin.module = module_of(node)
        out.origin.debug_handle = node.meta.get("debug_handle") or 0

    def _write_value(self, value: Any, out: proto.Value) -> None:
        if isinstance(value, Node):
            if isinstance(value.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool):
                raise BadModel(
                    f"it reads the number {value.name}, which is known only at run time, and shapes must be static"
                )
            out.node = self._name(value.name)
        elif isinstance(value, bool):
            out.boolean = value
        elif isinstance(value, int):
            out.integer = value
        elif isinstance(value, float):
            out.real = value
        elif isinstance(value, list | tuple):
            out.list.SetInParent()
            for item in value:
                self._write_value(item, out.list.items.add())
        elif isinstance(value, torch.dtype):
            out.data_type = _data_type(value)
        elif isinstance(value, str | torch.memory_format | torch.layout | torch.device):
            out.text = str(value)
        elif value is None:
            out.SetInParent()
        else:
            raise BadModel(f"an argument of the type {type(value).__name__} cannot be compiled. Replace this operator")
