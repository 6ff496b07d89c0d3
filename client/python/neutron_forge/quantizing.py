"""From a float model to a quantized export."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import torch
from torch.export import ExportedProgram

from .calibrating import Calibration, Pattern, Settings
from .client import Client
from .errors import AccuracyWarning
from .programs.exporting import export_float
from .programs.naming import point_at_caller
from .progress import counted, stages
from .samples import Data, Inputs, first_example, items_of, like_example, peek, read_call

if TYPE_CHECKING:
    from .quantizer import NeutronQuantizer


def is_per_channel(quantizer: "NeutronQuantizer | None") -> bool:
    if quantizer is not None and quantizer.observer is not None:
        raise TypeError("an observer is for torchao's prepare_pt2e. Leave it out: the compiler chooses the ranges here")
    return quantizer is None or quantizer.per_channel


def quantize(
    model: torch.nn.Module,
    calibration_inputs: Data,
    *,
    quantizer: "NeutronQuantizer | None" = None,
    example_inputs: Inputs | None = None,
    keep_float: Sequence[Pattern] = (),
    states: Mapping[int | str, int] | None = None,
    min_snr: float | None = None,
    target: str = "",
    server: Client | str | None = None,
) -> ExportedProgram:
    """Post-training quantization. `model` is left as it is, and an AccuracyWarning tells if the result is far from it.

    `example_inputs`, or else the first sample, fixes the shapes. `keep_float` names modules and operators to leave in
    float. `states` maps inputs to the outputs that are fed back to them, and each pair gets one scale and zero point.
    With `min_snr`, in dB, as few layers as are needed to reach it stay in float, and an AccuracyWarning names them.
    """
    settings = Settings(keep_float, states, min_snr, is_per_channel(quantizer), target, server)
    signature = inspect.signature(model.forward)
    first, items = peek(items_of(calibration_inputs), "calibration_inputs")
    example = first_example(first[0], signature) if example_inputs is None else read_call(example_inputs, signature)
    with stages("quantize") as begin:
        begin("exporting the float model")
        copy, program = export_float(model, like_example(example, first, signature))
        calibration = Calibration(copy, program, settings)
        begin("calibrating")
        samples = calibration.form.samples(items, copy)
        quantized, messages = calibration(counted(samples, "reading"))
    for message in messages:
        warnings.warn(message, AccuracyWarning, stacklevel=2)
    return point_at_caller(quantized)
