"""From a float model to a quantized export."""

import copy
import inspect
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e

from .errors import AccuracyWarning
from .naming import point_at_caller
from .progress import stages
from .quantization.choosing import choose_samples
from .quantization.collapse import find_collapses
from .quantization.conversion import replace_observers
from .quantization.exporting import copy_model, export
from .quantization.marks import Pattern
from .quantization.passed_state import fed_back, tie_states
from .quantization.preparation import float_graph
from .quantization.search import Search, describe_float_layers
from .quantization.training import RECIPE, Recipe, simulate, trained_for_inference
from .quantizer import NeutronQuantizer
from .running.evaluation import Evaluator
from .samples import Data, InputForm, Inputs, Sample, items_of, read_call

# So many samples decide what stays in float, and check the result. The others only pass through.
_KEPT_SAMPLES = 32
# Float arithmetic itself is hardly more precise.
_MAX_SNR = 100


def _without_nans(samples: Iterable[Sample], form: InputForm) -> Iterator[Sample]:
    for sample in samples:
        for name, x in zip(form.names, sample.inputs, strict=True):
            # A mask may hold -inf.
            if isinstance(x, torch.Tensor) and x.is_floating_point() and not (x < torch.inf).all():
                what = "a NaN" if x.isnan().any() else "an infinity"
                raise ValueError(f"calibration sample {sample.index} has {what} in the input {name}")
        yield sample


def quantize(
    model: torch.nn.Module,
    calibration_inputs: Data,
    *,
    quantizer: NeutronQuantizer | None = None,
    example_inputs: Inputs | None = None,
    keep_float: Sequence[Pattern] = (),
    states: Mapping[int | str, int] | None = None,
    min_snr: float | None = None,
) -> ExportedProgram:
    """Post-training quantization. `model` is left as it is, and an AccuracyWarning tells if the result is far from it.

    `example_inputs`, or else the first sample, fixes the shapes. `keep_float` names modules and operators to leave in
    float. `states` maps inputs to the outputs that are fed back to them, and each pair gets one scale and zero point.
    With `min_snr`, in dB, as few layers as are needed to reach it stay in float, and an AccuracyWarning names them.
    """
    if min_snr is not None and not -math.inf < min_snr <= _MAX_SNR:
        raise ValueError(f"min_snr is in dB and at most {_MAX_SNR}, not {min_snr}")
    items = items_of(calibration_inputs)
    first = next(items, None)
    if first is None:
        raise ValueError("calibration_inputs is empty")
    signature = inspect.signature(model.forward)
    example = (
        read_call(first, signature, calibration_inputs)
        if example_inputs is None
        else read_call(example_inputs, signature)
    )
    messages = []
    with stages("quantize") as begin:
        begin("exporting the float model")
        program, graph = float_graph(copy_model(model), example, keep_float)
        form = InputForm(program)
        samples = _without_nans(form.samples(itertools.chain([first], items), calibration_inputs, any_shape=True), form)
        samples = fed_back(graph, samples, tie_states(graph, states or {}))
        if Evaluator(graph).state:
            # Its samples are a sequence.
            kept = list(itertools.islice(samples, _KEPT_SAMPLES))
        else:
            kept, samples = choose_samples(samples, _KEPT_SAMPLES)
        checked = [sample.inputs for sample in kept if sample.fits] or [form.flatten(example.args, example.kwargs)]

        search = Search(graph, quantizer or NeutronQuantizer(), kept, checked, begin)
        best = search.best()
        if min_snr is not None and best.snr < min_snr:
            best = search.reach(min_snr, best)
            messages.append(describe_float_layers(graph, best, min_snr))
        converted = search.finish(best, samples)
        begin("exporting the quantized model")
        quantized = export(converted, example)
        begin("comparing it with the float model")
        messages += find_collapses(model, graph, quantized, checked)
    for message in messages:
        warnings.warn(message, AccuracyWarning, stacklevel=2)
    return point_at_caller(quantized)


def prepare_qat(
    model: torch.nn.Module,
    example_inputs: Inputs,
    *,
    quantizer: NeutronQuantizer | None = None,
    keep_float: Sequence[Pattern] = (),
    states: Mapping[int | str, int] | None = None,
) -> GraphModule:
    """A copy of the model that simulates quantization. Train it on batches like the example, then call convert_qat."""
    recipe = Recipe(copy_model(model), quantizer or NeutronQuantizer(is_qat=True), keep_float, states or {})
    if not recipe.quantizer.is_qat:
        raise ValueError("prepare_qat needs a NeutronQuantizer(is_qat=True)")
    return simulate(recipe, read_call(example_inputs, inspect.signature(model.forward)))


def convert_qat(prepared: GraphModule, example_inputs: Inputs) -> ExportedProgram:
    """`example_inputs` fixes the deployed shapes."""
    if RECIPE not in prepared.meta:
        # It is from torchao's prepare_qat_pt2e.
        converted = move_exported_model_to_eval(convert_pt2e(copy.deepcopy(prepared)))
        return point_at_caller(export(converted, read_call(example_inputs, inspect.signature(converted.forward))))
    example = read_call(example_inputs, inspect.signature(prepared.meta[RECIPE].model.forward))
    return point_at_caller(export(replace_observers(trained_for_inference(prepared, example)), example))
