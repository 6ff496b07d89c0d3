"""The float graph in the form in which it is quantized."""

from collections.abc import Sequence

from torch import nn
from torch.export import ExportedProgram
from torch.fx import GraphModule

from ..layers import sites
from ..samples import Call
from .eight_bit_sources import keep_in_8_bits
from .exporting import export_float
from .folding import FOLDED_NORM, fold_batch_norms, fold_constants
from .marks import Pattern, mark_by_name
from .precision import mark_accumulators

# In node.meta: where the node is in the model's source, which is the same in training and in inference.
SITE = "neutron_forge.site"


def float_graph(
    model: nn.Module, example: Call, keep_float: Sequence[Pattern] = (), *, training: bool = False, fold: bool = True
) -> tuple[ExportedProgram, GraphModule]:
    """`model` is a copy. Without `fold`, the graph reads the model's own weights, so that they can be trained."""
    program, graph = export_float(model, example, training)
    by_name = {node.name: site for node, site in sites(graph.graph.nodes, by_line=True).items()}
    mark_by_name(graph, model, keep_float, must_match=not training)
    if fold:
        fold_constants(graph)
        fold_batch_norms(graph)
    for node in graph.graph.nodes:
        node.meta[SITE] = by_name.get(node.meta.get(FOLDED_NORM, node.name), str(node.target))
    mark_accumulators(graph)
    keep_in_8_bits(graph)
    return program, graph
