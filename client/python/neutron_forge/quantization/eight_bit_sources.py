"""Images and embedding tables that reach the NPU in 8 bits, without passing through float."""

from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # It registers the operators.
from torch.fx import Graph, GraphModule, Node

from ..dataflow import static_nodes, written_nodes
from ..operators import Kind, is_dequantize, is_quantize, is_real, kind_of, name_of
from .emitter import Emitter
from .marks import LOOKUP, RANGE, UNQUANTIZED


def _dequantize_input(model: GraphModule, cast: Node) -> None:
    """A cast to float is a dequantize. The NPU takes what the model does with the bytes before it, too."""
    moves: list[Node] = []
    source: Any = cast.args[0]
    while kind_of(source) == Kind.MOVES and len(source.all_input_nodes) == 1 and "to" not in name_of(source).split("_"):
        moves.insert(0, source)
        source = source.args[0]
    dtype = source.meta["val"].dtype
    if source.op != "placeholder" or dtype not in (torch.uint8, torch.int8):
        return
    emit, limits = Emitter(model, cast), torch.iinfo(dtype)
    x = emit(
        torch.ops.quantized_decomposed.dequantize_per_tensor.default, source, 1.0, 0, limits.min, limits.max, dtype
    )
    x.meta[RANGE] = limits.min, limits.max
    for move in moves:
        x = emit(move.target, x, *move.args[1:])
    cast.replace_all_uses_with(x)


def keep_in_8_bits(model: GraphModule) -> None:
    static, written = static_nodes(model.graph), written_nodes(model.graph)
    casts = []
    for node in model.graph.nodes:
        if not is_real(node) or node in static or node in written or UNQUANTIZED in node.meta:
            continue
        if name_of(node) in ("embedding", "index", "index_select") and node.args[0] in static:
            node.meta[LOOKUP] = True
        elif name_of(node) in ("to", "_to") and not is_real(node.args[0]):
            casts.append(node)
    for cast in casts:
        _dequantize_input(model, cast)
    if casts:
        model.graph.eliminate_dead_code()
        model.recompile()


def look_up_in_8_bits(graph: Graph) -> None:
    """In a quantized graph, picks a table's stored rows, in place of dequantizing all of it."""
    for node in [node for node in graph.nodes if LOOKUP in node.meta]:
        table = node.args[0]
        if is_dequantize(table) and all(is_quantize(user) and user.args[1:] == table.args[1:] for user in node.users):
            node.replace_input_with(table, table.args[0])
            for user in list(node.users):
                user.replace_all_uses_with(node)
