"""Transposes, fusion and shared constants."""

import math

import pytest

from tests.support.builder import CHANNELS_LAST, Quant
from tests.support.compiled import Compiled

IMAGE = [1, 4, 6, 8]
SIZE = math.prod(IMAGE)


def conv(b, x, channels=4, **more):
    return b.quantized(b.conv(x, channels, (1, 1), **more))


def moved(b, op, x, **arguments):
    return b.op(op, x.quant, self=x, **arguments)


def check(b, *outputs, flags=()):
    compiled = Compiled(b.returns(*outputs), *flags).check_whole(3)
    assert flags or compiled.manifest["totals"]["transposed_elements"] == compiled.transposed
    return compiled


def test_a_contiguous_chain_is_transposed_at_its_ends(b):
    compiled = check(b, conv(b, b.op("hardswish", self=conv(b, b.input(IMAGE)))))
    assert compiled.layers == ["TRANSPOSE", "CONV_2D", "HARD_SWISH", "CONV_2D", "TRANSPOSE"]


def test_channels_last_needs_no_transpose(b):
    compiled = check(b, conv(b, b.input(IMAGE, dim_order=CHANNELS_LAST), dim_order=CHANNELS_LAST))
    assert compiled.layers == ["CONV_2D"]


def test_the_runtime_can_do_the_transposes(b):
    x = b.input(IMAGE)
    compiled = check(
        b, b.op("abs", self=conv(b, x)), b.op("abs", self=b.input(IMAGE)), flags=["--layout-conversion=runtime"]
    )
    (partition,) = compiled.partitions
    assert compiled.transposed == 0
    assert [port["channels_last"] for port in partition["inputs"] + partition["outputs"]] == [True, False, True, False]
    assert partition["transposed_elements"] == 2 * SIZE


def test_permutes_around_a_convolution_cancel(b):
    y = conv(b, moved(b, "permute_copy", b.input([1, 6, 8, 4]), dims=[0, 3, 1, 2]))
    assert check(b, moved(b, "permute_copy", y, dims=[0, 2, 3, 1])).layers == ["CONV_2D"]


def test_transposes_settle_on_the_smallest_tensors(b):
    y = conv(b, moved(b, "slice_copy.Tensor", b.input(IMAGE), dim=2, end=3))
    y = moved(b, "amax", y, dim=[3], keepdim=True)
    assert check(b, moved(b, "constant_pad_nd", y, pad=[5, 5])).transposed == SIZE // 2 + 4 * 3


def test_a_flatten_folds_into_the_weights(b):
    y = b.op("tanh", self=conv(b, b.input(IMAGE, dim_order=CHANNELS_LAST)))
    assert check(b, b.quantized(b.linear(moved(b, "view_copy", y, size=[1, SIZE]), 5))).layers == [
        "CONV_2D",
        "TANH",
        "FULLY_CONNECTED",
    ]


def test_axes_of_size_one_move_by_reshape(b):
    assert check(b, conv(b, b.input([1, 1, 6, 8]), 1), conv(b, b.input([1, 4, 1, 1]))).layers == ["CONV_2D"] * 2


def test_a_shared_tensor_is_transposed_once(b):
    x = b.input([1, 4, 48])
    ends = [
        moved(b, "mean.dim", conv(b, moved(b, "view_copy", x, size=size)), dim=[2, 3])
        for size in (IMAGE, [1, 4, 1, 48], IMAGE)
    ]
    assert check(b, *ends).transposed == SIZE


def test_the_layout_passes_through_views_of_a_1d_network(b):
    y = b.input([1, 4, 16])
    for _ in range(3):
        y = b.quantized(b.conv(moved(b, "constant_pad_nd", y, pad=[2, 0]), 4, [3]))
    assert check(b, y).transposed == 2 * 64


def test_a_region_follows_the_majority_of_its_neighbours(b):
    y = conv(b, b.input(IMAGE, dim_order=CHANNELS_LAST))
    for _ in range(3):
        y = b.op("add.Tensor", self=y, other=b.input(IMAGE))
    assert check(b, y).transposed == SIZE


def test_softmax_over_channels_needs_no_transpose(b):
    y = b.call("softmax.int", self=conv(b, b.input(IMAGE, dim_order=CHANNELS_LAST)), dim=1, dim_order=CHANNELS_LAST)
    assert check(b, b.quantized(y)).layers == ["CONV_2D", "SOFTMAX"]


@pytest.mark.parametrize(("op", "code"), [("relu", 1), ("hardtanh", 2), ("relu6", 3)])
@pytest.mark.parametrize("quantize_between", [False, True])
def test_activations_are_fused(b, op, code, quantize_between):
    quant = Quant(0.08, -20)
    y = b.conv(b.input([1, 1, 6, 8], -12, 12), 1, (2, 2))
    compiled = check(b, b.op(op, quant, self=b.quantized(y, quant) if quantize_between else y))
    assert compiled.layers == ["CONV_2D"]
    assert [o.options.fusedActivationFunction for o in compiled.models[0].operators if o.name == "CONV_2D"] == [code]


def test_an_activation_is_not_fused_into_a_shared_producer(b):
    y = conv(b, b.input([1, 4, 1, 1]), 32)
    assert check(b, moved(b, "relu", y), y).layers == ["CONV_2D", "RELU"]


def test_a_pad_before_a_convolution_becomes_same_padding(b):
    x = moved(b, "constant_pad_nd", b.input([1, 1, 6, 8]), pad=[0, 1, 0, 1])
    assert check(b, b.quantized(b.conv(x, 1, stride=2))).layers == ["CONV_2D"]


def test_litert_cannot_overwrite_a_tensor_that_is_still_needed(b):
    y = b.op("mul.Scalar", self=b.op("abs", self=b.input([4, 6])), other=3.0)
    z = b.op("softmax.int", self=moved(b, "view_copy", y, size=[2, 12]), dim=1)
    assert check(b, b.op("abs", self=z), b.op("tanh", self=y)).layers == [
        "ABS",
        "MUL",
        "SLICE",
        "SOFTMAX",
        "ABS",
        "TANH",
    ]


def test_equal_constants_are_stored_once(b):
    first = b.weights([64, 64], None)
    second = b.dequantize(b.constant(first.arguments["input"].value, "int8"), first.quant)
    compiled = check(b, b.op("mm", self=b.op("mm", self=b.input([1, 64]), mat2=first), mat2=second))
    assert len(compiled.models[0].data) < 2 * 64 * 64
    assert [layer["weight_bytes"] for layer in compiled.partitions[0]["layers"]] == [64 * 64 + 4 * 64, 0]
