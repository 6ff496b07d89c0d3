"""From a module to a float graph that is ready to be annotated."""

import copy
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.nn.utils.weight_norm import WeightNorm
from torch.utils import _pytree as pytree

from ..dataflow import memory_owners, writes_in_place, written_nodes
from ..errors import BadModel
from ..graph import constants_of
from ..operators import name_of
from ..overlaps import find_overlaps
from ..samples import Call
from .decompositions import decomposition_table, needs_decomposing
from .mutation import remove_private_mutation

aten = torch.ops.aten


def copy_model(model: nn.Module) -> nn.Module:
    # A hook, such as that of the legacy weight_norm, keeps a computed tensor, which cannot be copied.
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    result = copy.deepcopy(model, computed)
    for module in result.modules():
        for hook in list(module._forward_pre_hooks.values()):
            if isinstance(hook, WeightNorm):
                nn.utils.remove_weight_norm(module, hook.name)
    return result


def _dense_copy(x: torch.Tensor) -> torch.Tensor:
    """An export would take one tensor that is passed twice for one input, and odd strides for a layout."""
    is_image = x.dim() == 4 and not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last)
    return x.detach().clone(memory_format=torch.channels_last if is_image else torch.contiguous_format)


def export(model: nn.Module, example: Call) -> ExportedProgram:
    args, kwargs = pytree.tree_map_only(torch.Tensor, _dense_copy, (example.args, example.kwargs))
    return torch.export.export(model, args, kwargs)


def _refuse_overlaps(program: ExportedProgram) -> None:
    owners = memory_owners(program.graph)
    written = {owners[node].name for node in program.graph.nodes if writes_in_place(node)}
    used = {node.name for node in program.graph.nodes if node.users}
    targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    tensors = {name: tensor for name, tensor in constants_of(program).items() if name in used}
    for one, other in (find_overlaps(tensors) if written & tensors.keys() else {}).items():
        if one in written:
            raise BadModel(
                f"the model writes to the buffer {targets[one]!r}, which shares memory with {targets[other]!r}. "
                "Register one buffer and slice it in forward(), or clone() one of the two"
            )


def _as_module(program: ExportedProgram) -> GraphModule:
    graph: GraphModule = program.module(check_guards=False)
    remove_private_mutation(graph)
    return graph


def export_float(model: nn.Module, example: Call, training: bool) -> tuple[ExportedProgram, GraphModule]:
    """`model` is a copy. For inference, the only writes left are those to states and inputs, at the end."""
    # Some in-place operators are allowed only without gradients.
    with torch.set_grad_enabled(training):
        program = export(model.train(training), example)
    _refuse_overlaps(program)
    graph = _as_module(program)
    # Tracing again is slow, so it is done only where needed. It also inlines no_grad blocks.
    has_blocks = any(getattr(node.target, "__name__", "").startswith("wrap_with_") for node in graph.graph.nodes)
    has_writes = not training and any(map(writes_in_place, graph.graph.nodes))
    if has_blocks or has_writes or needs_decomposing(program.graph):
        with torch.set_grad_enabled(training):
            graph = _as_module(program.run_decompositions(decomposition_table(program.graph)))
    _normalize(graph)
    return program, graph


def _normalize(model: GraphModule) -> None:
    written = written_nodes(model.graph)
    for node in list(model.graph.nodes):
        name = name_of(node)
        if name == "_native_batch_norm_legit_no_training" and all(
            item.args[1] == 0 or not item.users for item in node.users
        ):
            # Tracing again turns batch_norm into this.
            node.target, node.args = aten.batch_norm.default, (*node.args[:5], False, *node.args[5:], False)
            node.meta["val"] = node.meta["val"][0]
            for item in list(node.users):
                item.replace_all_uses_with(node)
                model.graph.erase_node(item)
        elif name == "_assert_tensor_metadata":
            model.graph.erase_node(node)
        elif node.target in (aten.view.default, aten._unsafe_view.default) and node not in written:
            # A view that tracing chose relies on the traced strides, which a real quantize does not always keep.
            node.target = aten.reshape.default
        elif name == "type_as":
            node.target, node.args = aten.to.dtype, (node.args[0], node.meta["val"].dtype)
        elif (value := _fill_value(node)) is not None:
            # It needs only its operand's shape, so it is a constant.
            like = node.meta["val"]
            if like.is_contiguous():
                node.target, node.args, node.kwargs = (
                    aten.full.default,
                    (list(like.shape), value),
                    {"dtype": like.dtype},
                )
    model.recompile()


def _fill_value(node: Node) -> Any:
    if name_of(node) in ("full_like", "new_full") or node.target is aten.fill.Scalar:
        return node.args[-1]
    if name_of(node) in ("zeros_like", "new_zeros") or node.target is aten.zero.default:
        return 0
    return 1 if name_of(node) in ("ones_like", "new_ones") else None
