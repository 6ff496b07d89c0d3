"""From a float model to a quantized export."""

import copy
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torchao.quantization.pt2e import allow_exported_model_train_eval, move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e

from .quantizer import NeutronQuantizer
from .rewrites import decompose

Inputs = torch.Tensor | tuple[Any, ...] | list[Any]


def as_arguments(inputs: Inputs) -> tuple[Any, ...]:
    return (inputs,) if isinstance(inputs, torch.Tensor) else tuple(inputs)


def as_samples(inputs: torch.Tensor | Iterable[Inputs]) -> Iterator[tuple[Any, ...]]:
    """A tensor or a tuple is the arguments of one call. Anything else holds those of several."""
    return map(as_arguments, [inputs] if isinstance(inputs, torch.Tensor | tuple) else inputs)


def _export(model: torch.nn.Module, example: tuple[Any, ...], training: bool) -> Any:
    # On a copy, since folding writes to the weights.
    return decompose(torch.export.export(copy.deepcopy(model).train(training), example)).module(check_guards=False)


def quantize(
    model: torch.nn.Module,
    calibration_inputs: torch.Tensor | Iterable[Inputs],
    *,
    quantizer: NeutronQuantizer | None = None,
) -> ExportedProgram:
    """Post-training quantization. The first sample fixes the shapes, and `model` is left as it is."""
    samples = as_samples(calibration_inputs)
    example = next(samples, None)
    if example is None:
        raise ValueError("calibration_inputs is empty")
    prepared = prepare_pt2e(_export(model, example, training=False), quantizer or NeutronQuantizer())
    # A streaming model must not start from where the calibration left it.
    states = {
        name: buffer.clone() for name, buffer in prepared.named_buffers() if "activation_post_process" not in name
    }
    with torch.no_grad():
        for sample in itertools.chain([example], samples):
            prepared(*(x.clone() if isinstance(x, torch.Tensor) else x for x in sample))
        for name, value in states.items():
            prepared.get_buffer(name).copy_(value)
    return torch.export.export(convert_pt2e(prepared), example)


def prepare_qat(
    model: torch.nn.Module, example_inputs: Inputs, *, quantizer: NeutronQuantizer | None = None
) -> GraphModule:
    """A copy of the model that simulates quantization. Train it on batches like the example, then call convert_qat."""
    prepared: GraphModule = prepare_qat_pt2e(
        _export(model, as_arguments(example_inputs), training=True), quantizer or NeutronQuantizer(is_qat=True)
    )
    allow_exported_model_train_eval(prepared)
    return prepared


def convert_qat(prepared: GraphModule, example_inputs: Inputs) -> ExportedProgram:
    converted = convert_pt2e(copy.deepcopy(prepared))
    move_exported_model_to_eval(converted)
    return torch.export.export(converted, as_arguments(example_inputs))
