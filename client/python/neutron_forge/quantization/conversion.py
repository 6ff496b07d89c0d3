"""Puts observers into an annotated graph, and later quantize and dequantize calls in their place.

prepare_pt2e and convert_pt2e do the same, but the first folds batch norms where that is not valid, and the second
takes some states for constants.
"""

from collections.abc import Collection
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # It registers the operators.
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e.prepare import prepare

from ..dataflow import attribute, copy_graph, static_nodes, static_value
from ..errors import BadModel
from ..quantizer import NeutronQuantizer
from .eight_bit_sources import look_up_in_8_bits
from .folding import add_constant

_OPS = torch.ops.quantized_decomposed


def insert_observers(graph: GraphModule, quantizer: NeutronQuantizer) -> GraphModule:
    """The result has the same tensors as `graph`, which is left as it is."""
    model = quantizer.transform_for_annotation(copy_graph(graph))
    quantizer.annotate(model)
    quantizer.validate(model)
    observed: GraphModule = prepare(model, {}, quantizer.is_qat, quantizer.prepare_obs_or_fq_callback)
    return observed


def observed_node(call: Node) -> Node:
    """The tensor whose range an observer finds, perhaps behind another observer."""
    while call.op == "call_module":
        call = call.all_input_nodes[0]
    return call


def _arguments(model: GraphModule, call: Node) -> tuple[bool, tuple[Any, ...]]:
    """Whether it is per channel, and what follows the tensor in a quantize or a dequantize."""
    observer = attribute(model, call)
    scale, zero_point = observer.calculate_qparams()
    if not scale.isfinite().all():
        name = observed_node(call).name
        raise BadModel(f"{name} is infinite or NaN on a calibration sample. Put such a sample first, or use keep_float")
    limits = observer.quant_min, observer.quant_max, observer.dtype
    if observer.qscheme in (torch.per_channel_symmetric, torch.per_channel_affine):
        return True, (scale, zero_point, observer.ch_axis, *limits)
    return False, (float(scale), int(zero_point), *limits)


def replace_observers(model: GraphModule) -> GraphModule:
    """Weights are stored in 8 bits. Each reader gets a dequantize of its own, so that it can go to either side."""
    graph, static = model.graph, static_nodes(model.graph)
    known: dict[Node, Any] = {}
    for call in list(graph.find_nodes(op="call_module")):
        per_channel, arguments = _arguments(model, call)
        quantize, dequantize = (
            (_OPS.quantize_per_channel.default, _OPS.dequantize_per_channel.default)
            if per_channel
            else (_OPS.quantize_per_tensor.default, _OPS.dequantize_per_tensor.default)
        )
        x = call.all_input_nodes[0]
        origin = {key: x.meta[key] for key in ("nn_module_stack", "stack_trace") if key in x.meta}
        operands = tuple(
            add_constant(model, f"{call.name}_{name}", value, call) if isinstance(value, torch.Tensor) else value
            for name, value in zip(["scale", "zero_point", *[""] * len(arguments)], arguments, strict=False)
        )
        if x in static:
            value = static_value(model, x, known).detach().contiguous()
            stored = add_constant(model, f"{x.name}_quantized", quantize(value, *arguments), call)
        else:
            with graph.inserting_before(call):
                stored = graph.call_function(quantize, (x, *operands))
            stored.meta.update(origin)
        for user in list(call.users):
            with graph.inserting_before(call if user.op == "output" else user):
                real = graph.call_function(dequantize, (stored, *operands))
            real.meta.update(origin)
            user.replace_input_with(call, real)
        graph.erase_node(call)
    look_up_in_8_bits(graph)
    graph.eliminate_dead_code()
    # This one has only the tensors that are still in use.
    return GraphModule(model, graph)


def rounding_only(observed: GraphModule, calls: Collection[Node]) -> GraphModule:
    """A graph in which only these of the observed tensors are quantized."""
    model, names = copy_graph(observed), {call.name for call in calls}
    for call in list(model.graph.find_nodes(op="call_module")):
        if call.name not in names:
            call.replace_all_uses_with(call.all_input_nodes[0])
            model.graph.erase_node(call)
    return replace_observers(model)
