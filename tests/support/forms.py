"""The forms of a LiteRT operator: the traits by which a converter may choose another kernel, or go wrong."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

_ACTIVATIONS = {code: name for name, code in vars(schema.ActivationFunctionType).items() if name.isupper()}
_FILTERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
_BINARY = ("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM")
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
# Only a layer of over half a million inputs has this form, so no tiny model can. The compiler warns of it.
TOO_LARGE = "FULLY_CONNECTED: a scale for each channel"


def _window_traits(op):
    options = op.options
    yield "SAME" if options.padding == schema.Padding.SAME else "VALID"
    if max(options.strideH, options.strideW) > 1:
        yield "strided"
    if max(getattr(options, "dilationHFactor", 1), getattr(options, "dilationWFactor", 1)) > 1:
        yield "dilated"
    if getattr(options, "depthMultiplier", 1) > 1:
        yield "a multiplier of one channel" if op.inputs[0].shape[3] == 1 else "a multiplier of several channels"
    if op.output.shape[0] > 1:
        yield "a batch"


def _changed_axes(op):
    """The axes that a reduction, a pad, a slice or a concatenation works on."""
    before, after = op.inputs[0].shape, op.output.shape
    changed = [axis for axis in range(len(after)) if before[axis] != after[axis]]
    yield from ("the last axis" if axis == len(after) - 1 else "an outer axis" for axis in changed)
    if len(changed) > 1:
        yield "several axes"


def _traits(op, is_constant):
    data = [tensor for tensor in op.inputs if tensor.type == schema.TensorType.INT8]
    if len(op.output.shape) > 4 and op.name != "RESHAPE":
        yield "a rank over 4"
    if activation := getattr(op.options, "fusedActivationFunction", 0):
        yield f"fused {_ACTIVATIONS[activation]}"
    if hasattr(op.options, "strideH"):
        yield from _window_traits(op)
    if op.name in _FILTERS:
        yield "a scale for each channel" if len(op.inputs[1].quantization.scale) > 1 else "one scale"
    if op.name in (*_BINARY, "BATCH_MATMUL", "CONCATENATION"):
        if any(map(is_constant, data)):
            yield "a constant"
        if len(set(map(id, data))) < len(data):
            yield "one operand twice"
    if op.name in _BINARY and not np.array_equal(data[0].shape, data[1].shape):
        yield "broadcast"
    if op.name == "BATCH_MATMUL" and not np.array_equal(data[0].shape[:-2], data[1].shape[:-2]):
        yield "broadcast"
    if op.name in (*_REDUCTIONS, "PAD", "PADV2", "MIRROR_PAD", "SLICE", "CONCATENATION"):
        yield from _changed_axes(op)
    if op.name == "RESIZE_BILINEAR":
        yield "aligned corners" if op.options.alignCorners else "half-pixel centres"
    if op.name == "LEAKY_RELU":
        slope = op.options.alpha
        yield "a negative slope" if slope < 0 else "a slope below 1" if slope < 1 else "a slope of 1 or more"


def forms_of(model):
    """Each operator, alone and with each of its traits."""

    def is_constant(tensor):
        return model.model.buffers[tensor.buffer].data is not None

    return {
        form for op in model.operators for form in (op.name, *(f"{op.name}: {t}" for t in _traits(op, is_constant)))
    }
