"""Changes to a float graph that must come before it is annotated."""

import functools
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from .operators import Kind, is_getitem, kind_of, name_of

_RECURRENT = {"gru", "lstm", "rnn_relu", "rnn_tanh", "gru_cell", "lstm_cell", "rnn_relu_cell", "rnn_tanh_cell"}
# Other spellings of what the compiler reads.
_COMPOSITE = {"movedim", "moveaxis", "swapaxes", "swapdims", "mT", "tile", "hstack", "vstack"}


def _flip(x: torch.Tensor, dims: list[int]) -> Any:
    """A bidirectional layer reverses its steps, which the NPU can do with slices."""
    if len(dims) != 1 or x.shape[dims[0]] > 256:
        return NotImplemented
    return torch.cat(torch.split(x, 1, dims[0])[::-1], dims[0])


def decompose(program: ExportedProgram) -> ExportedProgram:
    """Only where it is needed, since it traces the model again."""
    targets = {node.target for node in program.graph.nodes if name_of(node) in _RECURRENT | _COMPOSITE}
    if not targets:
        return program
    defaults = torch.export.default_decompositions()
    table = {op: op.decompose for op in targets} | {op: defaults[op] for op in targets if op in defaults}
    decomposed: ExportedProgram = program.run_decompositions(table | {torch.ops.aten.flip.default: _flip})
    return decomposed


def _returns_alias(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and any(r.alias_info for r in node.target._schema.returns)


def _is_in_place(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def writes_in_place(node: Node) -> bool:
    """Outside of training a dropout changes nothing."""
    return _is_in_place(node) and not (name_of(node).endswith("dropout") and not node.args[2])


def remove_private_mutation(model: GraphModule) -> None:
    """Makes an in-place operator a plain one where nothing else can see its write.

    Once a quantize stands between a tensor and the write, the write would miss it.
    """
    for node in model.graph.nodes:
        if not _is_in_place(node) or not isinstance(written := node.args[0], Node):
            continue
        _, name, overload = str(node.target).split(".")
        plain = getattr(getattr(torch.ops.aten, name.removesuffix("_"), None), overload, None)
        is_own = (
            written.op == "call_function"
            and not _returns_alias(written)
            and name_of(written) not in ("", "dropout", "feature_dropout")
        )
        is_private = all(user is node or (user < node and not _returns_alias(user)) for user in written.users)
        if name.endswith("_") and plain is not None and ((is_own and is_private) or not writes_in_place(node)):
            node.target = plain
    model.recompile()


def attribute(model: GraphModule, node: Node) -> Any:
    return functools.reduce(getattr, str(node.target).split("."), model)


def fold_constants(model: GraphModule) -> None:
    """Computes what depends on weights alone, such as a weight norm, or a recurrent layer's step on its zero state."""
    if any(map(writes_in_place, model.graph.nodes)):
        return
    values: dict[Node, Any] = {}
    # Views of a weight stay, so that layers go on sharing it.
    computed: set[Node] = set()
    for node in list(model.graph.nodes):
        is_pure = is_getitem(node) or (
            bool(name_of(node)) and torch.Tag.nondeterministic_seeded not in node.target.tags
        )
        if node.op == "get_attr":
            values[node] = attribute(model, node)
        elif is_pure and all(operand in values for operand in node.all_input_nodes):
            with torch.no_grad():
                values[node] = node.target(*map_arg(node.args, values.get), **map_arg(node.kwargs, values.get))
            if (node.all_input_nodes and kind_of(node) != Kind.MOVES) or not computed.isdisjoint(node.all_input_nodes):
                computed.add(node)
    for node in [node for node in values if node in computed]:
        if isinstance(values[node], torch.Tensor) and any(user not in values for user in node.users):
            model.register_buffer(f"folded_{node.name}", values[node].clone())
            with model.graph.inserting_before(node):
                node.replace_all_uses_with(model.graph.get_attr(f"folded_{node.name}"), propagate_meta=True)
    model.graph.eliminate_dead_code()
    model.recompile()
