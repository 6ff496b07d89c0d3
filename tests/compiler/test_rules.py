"""Every rule in the manual keeps a node on the CPU, and every rewrite gets round its rule."""

import numpy as np
import pytest

from tests.support.builder import Builder, Node, Quant
from tests.support.compiled import Compiled
from tests.support.manual import GENERAL_RULES, REWRITE_LEVELS, RULES_OF

IMAGE = [1, 4, 6, 7]


def call(op, shape=IMAGE, /, **arguments):
    """A case that applies one operator, and keeps the input's quantization unless it is arithmetic."""

    def build(b):
        x = b.input(shape)
        y = b.call(op, **{"input" if op.startswith(("upsample", "dropout")) else "self": x}, **arguments)
        result = y if isinstance(y.value, np.ndarray) else b.items(y)[0]
        arithmetic = op.startswith(("add", "mul", "div", "softmax", "hardsigmoid", "silu"))
        return y, b.quantized(result, None if arithmetic else x.quant)

    return build


def conv(shape=IMAGE, channels=4, **arguments):
    return lambda b: b.conv(b.input(shape), channels, **arguments)


def conv_with(weights):
    return lambda b: b.call("conv2d", input=b.input(IMAGE), weight=weights(b))


def addmm(bias, **arguments):
    return lambda b: b.call("addmm", mat1=b.input([3, 8]), mat2=b.weights([8, 5], None), self=bias(b), **arguments)


def add(other, shape=IMAGE, **arguments):
    return lambda b: b.call("add.Tensor", self=b.input(shape), other=other(b), **arguments)


def wrong_bias_scale(b):
    x, weights = b.input(IMAGE), b.weights([3, 4, 1, 1])
    return b.call("conv2d", input=x, weight=weights, bias=b.bias(x, weights, 3, factor=2.5))


def batch_norm(training):
    def build(b):
        statistics = {
            name: b.constant(np.linspace(0.5, 2, 4)) for name in ("weight", "bias", "running_mean", "running_var")
        }
        return b.call("batch_norm", input=b.input(IMAGE), training=training, momentum=0.1, eps=1e-5, **statistics)

    return build


def used_indices(b):
    pool = b.call("max_pool2d_with_indices", self=b.input(IMAGE), kernel_size=[2, 2])
    values, indices = b.items(pool)
    return pool, b.quantized(values), indices


def softmax_over_width(b):
    return b.call("softmax.int", self=b.quantized(b.conv(b.input(IMAGE), 4)), dim=3)


def integer_view(b):
    x = b.input(IMAGE)
    view = b.call("view_copy", self=x.arguments["input"], size=[4, 42])
    return view, b.dequantize(view, x.quant)


def sixteen_bits(b):
    y = b.quantized(b.conv(b.input(IMAGE), 3), Quant(1e-3, 0, np.int16))
    return y.arguments["input"], y


def huge_tensor(b):
    b.nodes.append(Node("x", "input", np.broadcast_to(np.int8(0), [2**16, 2**16])))
    real = np.broadcast_to(np.float32(0), [2**16, 2**16])
    b.nodes.append(
        Node(
            "real",
            "quantized_decomposed.dequantize_per_tensor.default",
            real,
            {"input": b.nodes[-1], **Quant(1.0).arguments()},
        )
    )
    b.nodes.append(Node("abs", "aten.abs.default", real, {"self": b.nodes[-1]}))
    return b.nodes[-1], b.nodes[-1]


def odd_dim_order(b):
    y = b.call("abs", self=b.input([2, 3, 4]), dim_order=(0, 2, 1))
    return y, b.quantized(y)


def bypass_of_a_cpu_node(b):
    first = b.call("abs", self=b.input(IMAGE))
    return b.call("add.Tensor", self=first, other=b.quantized(b.on_cpu(b.quantized(first))))


def attention(**more):
    def build(b):
        operands = {name: b.input([2, 5, 4]) for name in ("query", "key", "value")}
        return b.call("scaled_dot_product_attention", **operands, **{name: make(b) for name, make in more.items()})

    return build


def result_of(build):
    return lambda b: (y := build(b), y)


HARD = {
    "conv_3d": conv([1, 2, 3, 3, 3], kernel=(2, 2, 2), transposed=True),
    "window_size": conv([1, 2, 1, 5000], kernel=(1, 2), stride=[1, 4097]),
    "filter_volume": conv([1, 57, 32, 32], 1, kernel=(32, 32)),
    "conv_groups": conv([1, 514, 1, 1], 257, kernel=(1, 1), groups=257),
    "constant_weights": lambda b: b.call("linear", input=b.input([2, 4]), weight=b.input([3, 4])),
    "weight_quantization": conv_with(lambda b: b.weights([3, 4, 1, 1], axis=1)),
    "batch_statistics": batch_norm(training=True),
    "softmax_channels": call("softmax.int", [1, 32641], dim=1),
    "pool_dilation": call("max_pool2d", kernel_size=[2, 2], dilation=[2, 2]),
    "pool_indices": used_indices,
    "pool_irregular": call("adaptive_avg_pool2d", [1, 1, 1, 61], output_size=[1, 43]),
    "divisor_sign": lambda b: b.call("div.Tensor", self=b.input(IMAGE), other=b.input(IMAGE, 1, 2, Quant(0.02))),
    "norm_size": lambda b: b.call("rms_norm", input=b.input([1, 131073]), normalized_shape=[131073]),
    "norm_order": call("linalg_vector_norm", ord=3, dim=[1]),
    "attention_form": attention(attn_mask=lambda b: b.input([5, 5])),
    "constant_indices": lambda b: b.call("index.Tensor", self=b.input(IMAGE), indices=[b.constant([True], bool)]),
    "index_runs": lambda b: b.call(
        "index_select", self=b.input([5]), dim=0, index=b.constant([0, 2, 4] * 1400, np.int64)
    ),
    "training_mode": call("dropout", p=0.5, train=True),
    "unsupported_operator": call("cumsum", dim=1),
    "float_input": lambda b: b.call("abs", self=b.float_input(IMAGE)),
    "float_output": result_of(conv()),
    "float_neighbour": lambda b: b.call("abs", self=b.on_cpu(b.input(IMAGE))),
    "activation_type": sixteen_bits,
    "not_real_valued": integer_view,
    "constants_only": lambda b: b.call("softmax.int", self=b.constant([1, 2, 3], np.float16), dim=0),
    "empty_tensor": call("slice_copy.Tensor", dim=1, start=2, end=2),
    "rank": call("abs", [2] * 8),
    "tensor_size": huge_tensor,
    "not_finite": add(lambda b: b.constant([0, -np.inf] * 3 + [0])),
    "scale_ratio": lambda b: (y := b.call("hardswish", self=b.input(IMAGE)), b.quantized(y, Quant(1e-5))),
    "derived_noise": lambda b: (y := b.conv(b.input([1, 64, 4, 4]), 8), b.op("abs", self=y)),
    "swinging_function": lambda b: b.call("sin", self=b.input(IMAGE, 0, 10)),
    "lone_softmax": call("softmax.int", [4097, 2], dim=1),
    "dim_order": odd_dim_order,
    "spans_cpu_node": bypass_of_a_cpu_node,
    "no_op_partition": call("view_copy", size=[4, 42]),
}

REWRITES = [
    ("bias_range", addmm(lambda b: b.constant([1e12] * 5))),
    ("image_rank", conv([1, 4, 9], kernel=[3])),
    ("image_rank", conv([4, 6, 7])),
    ("image_rank", call("avg_pool2d", [4, 6, 7], kernel_size=[2, 2])),
    ("conv_groups", conv(groups=2, channels=6)),
    ("conv_groups", conv(groups=2, transposed=True, stride=2)),
    ("transposed_padding", conv(transposed=True, kernel=(2, 2), padding=2)),
    ("transposed_stride", conv(transposed=True, stride=[3, 4], padding=1)),
    ("transposed_dilation", conv(transposed=True, dilation=2)),
    ("softmax_positions", call("softmax.int", [4097, 2], dim=1)),
    ("softmax_elements", call("softmax.int", [4096, 129], dim=1)),
    ("softmax_channels", lambda b: (y := b.call("softmax.int", self=b.input([1, 2041]), dim=1), b.quantized(y))),
    ("nearest_scale", call("upsample_nearest2d.vec", output_size=[9, 5], scale_factors=None)),
    ("bilinear_scale", call("upsample_bilinear2d.vec", output_size=[12, 14], align_corners=True, scale_factors=None)),
    ("matmul_zero_point", lambda b: b.call("bmm", self=b.input([2, 3, 4], -1, 2), mat2=b.input([2, 4, 3], 0, 1))),
    ("tensor_division", lambda b: b.call("div.Tensor", self=b.input(IMAGE), other=b.input(IMAGE, 1, 2))),
    ("function", lambda b: b.call("gelu", self=b.input(IMAGE))),
    ("power", lambda b: b.call("pow.Tensor_Scalar", self=b.input(IMAGE), exponent=2)),
    ("norm", lambda b: b.call("layer_norm", input=b.input(IMAGE), normalized_shape=[6, 7])),
    ("sum_of_squares", lambda b: b.call("linalg_vector_norm", self=b.input(IMAGE), ord=1, dim=[1])),
    ("attention", attention()),
    (
        "constant_mask",
        lambda b: b.call("masked_fill.Scalar", self=b.input([4]), mask=b.constant([1, 0, 0, 1], bool), value=1),
    ),
    ("reordering", call("roll", shifts=[2], dims=[3])),
    ("bias_scale", wrong_bias_scale),
    ("batch_norm", batch_norm(training=False)),
    ("float_weights", conv_with(lambda b: b.constant(b.random.uniform(-1, 1, [3, 4, 2, 2])))),
    ("float_weights", lambda b: b.call("mm", self=b.input([3, 8]), mat2=b.constant(b.random.uniform(-1, 1, [8, 5])))),
    ("linear_depth", lambda b: b.linear(b.input([1, 524289]), 2, axis=0)),
    ("bias_shape", addmm(lambda b: b.constant([0.3]))),
    ("alpha_beta", addmm(lambda b: b.constant([0.1, 0.2, 0.3, 0.4, 0.5]), alpha=-0.4, beta=2.0)),
    ("both_broadcast", add(lambda b: b.input([4, 1]), [1, 6])),
    ("alpha", add(lambda b: b.input(IMAGE), alpha=-2.5)),
    ("float_operand", add(lambda b: 0.7)),
    ("float_operand", add(lambda b: b.constant(np.linspace(-1, 1, 7)))),
    ("division", call("div.Tensor", other=3.0)),
    ("composite_activation", call("hardsigmoid")),
    ("softmax_axis", call("softmax.int", [3, 4, 5], dim=0)),
    ("softmax_axis", softmax_over_width),
    ("pool_ceil_mode", call("max_pool2d", kernel_size=[3, 3], stride=[2, 3], ceil_mode=True)),
    ("pool_ceil_mode", call("avg_pool2d", kernel_size=[3, 3], stride=[2, 3], padding=[1, 0], ceil_mode=True)),
    ("pool_divisor", call("avg_pool2d", kernel_size=[3, 3], stride=[1, 1], padding=[1, 1], count_include_pad=False)),
    ("pool_divisor", call("avg_pool2d", kernel_size=[3, 3], stride=[2, 2], padding=[1, 1], count_include_pad=False)),
    ("pool_divisor", call("avg_pool2d", kernel_size=[2, 2], divisor_override=7)),
    ("pool_adaptive_size", call("adaptive_avg_pool2d", output_size=[4, 3])),
    ("nearest_scale", call("upsample_nearest2d.vec", output_size=None, scale_factors=[16.0, 6.0])),
    ("pad_mode", call("pad", pad=[1, 2, 2, 0], mode="circular")),
    ("pad_negative", call("constant_pad_nd", pad=[-1, 2, 1, -2])),
    ("slice_step", call("slice_copy.Tensor", dim=3, start=1, step=4)),
    ("slice_step", call("slice_copy.Tensor", dim=3, step=2)),
    ("not_a_slice", call("split_copy.Tensor", split_size=2, dim=1)),
    ("not_a_concatenation", call("expand_copy", size=[3, 4, 6, 7])),
    ("shuffle", call("pixel_shuffle", upscale_factor=2)),
    ("identity", call("dropout", p=0.5, train=False)),
    ("requantization", lambda b: b.call("cat", tensors=[b.input(IMAGE), b.input(IMAGE, -0.2, 0.1)], dim=1)),
    ("requantization", lambda b: b.call("mean.dim", self=b.input(IMAGE), dim=[2, 3])),
    ("float_chain", lambda b: b.call("max_pool2d", self=b.conv(b.input(IMAGE), 3), kernel_size=[2, 2])),
    ("float_stretch", lambda b: b.call("silu", self=b.input(IMAGE))),
]


def build(make):
    """Returns the graph, and the node that breaks the rule."""
    b = Builder()
    made = make(b)
    node, *outputs = made if isinstance(made, tuple) else (made, b.quantized(made))
    return b.returns(*outputs), node


def check_reason(compiled, node, code):
    assert code in compiled.codes(node), compiled.fallbacks
    assert code in GENERAL_RULES | RULES_OF.get(node.op, set()), "the manual does not list this rule for the operator"
    reason = next(r for r in compiled.fallbacks[node.name] if r["code"] == code)
    rule, actual = reason["rule"], reason["actual"]
    plain = code in ("unsupported_operator", "float_input", "float_output", "float_neighbour")
    assert reason["message"] == (f"{actual[0].upper()}{actual[1:]}." if plain else f"{rule} Here {actual}.")
    assert reason["actual"] and reason["advice"]
    return reason


@pytest.mark.parametrize("code", HARD)
def test_rule(code):
    b, node = build(HARD[code])
    check_reason(Compiled(b).check(), node, code)


@pytest.mark.parametrize(("code", "make"), REWRITES, ids=[code for code, _ in REWRITES])
def test_rewrite(code, make):
    b, node = build(make)
    b.outputs.append(b.op("abs", self=b.input([3])))  # Work, for the rewrites that leave none.
    level = REWRITE_LEVELS[code]
    reason = check_reason(Compiled(b, "--rewrites=" + {"exact": "none", "all": "exact"}[level]).check(), node, code)
    assert f"--rewrites={level}" in reason["advice"]
    # test_composites.py holds those that round several times to the error of their float forms.
    steps = {
        "float_stretch": 2,
        "tensor_division": 2,
        "matmul_zero_point": 2,
        "bilinear_scale": 2,
        "norm": 3,
        "attention": 4,
        "sum_of_squares": 2,
    }
    Compiled(b, f"--rewrites={level}").check_whole(steps.get(code, 1))


def test_rounded_weights_are_reported(b):
    y = b.call("conv2d", input=b.input(IMAGE), weight=b.constant(b.random.uniform(-1, 1, [3, 4, 2, 2])))
    (rounded,) = Compiled(b.returns(b.quantized(y))).manifest["derived_ranges"]
    assert (rounded["node"], rounded["constant"]) == (y.name, True)


def test_the_cases_cover_the_manual():
    assert REWRITE_LEVELS.keys() - HARD.keys() - dict(REWRITES).keys() == {
        "carried_operator",
        "kept_by_request",
        "kept_in_float",
        "converter_failed",
        "converter_defect",
        "old_flow",
        "cpu_target",
    }  # Those have tests of their own.
    assert {code for code, level in REWRITE_LEVELS.items() if level} == dict(REWRITES).keys()


@pytest.mark.parametrize(
    "make",
    [
        conv([1, 2, 1, 5000], kernel=(1, 2), stride=[1, 4096]),
        conv([1, 56, 32, 32], 1, kernel=(32, 32)),
        call("softmax.int", [1, 2040], dim=1),
        call("softmax.int", [4096, 128], dim=1),
        call("upsample_bilinear2d.vec", output_size=[48, 7], align_corners=False, scale_factors=None),
    ],
)
def test_the_limits_themselves_are_allowed(make):
    Compiled(build(make)[0], "--rewrites=none").check_whole()


def test_all_reasons_are_given_with_values_limits_and_origins(b):
    y = b.conv(b.float_input([1, 4, 3, 3]), 2, transposed=True, stride=[3, 4097], dilation=2)
    compiled = Compiled(b.returns(y), "--rewrites=none")
    assert set(compiled.codes(y)) == {
        "float_input",
        "float_output",
        "window_size",
        "transposed_stride",
        "transposed_dilation",
    }
    reason = check_reason(compiled, y, "window_size")
    assert (reason["actual"], reason["limit"]) == ("the stride is 3 x 4097", "4096")
    origin = compiled.manifest["fallbacks"][0]["origin"]
    assert (origin["module"], origin["file"], origin["line"]) == (f"layers.{y.name}", "model.py", len(b.nodes))
    assert f"model.py:{len(b.nodes)}" in compiled.summary


def test_root_causes_come_before_their_effects(b):
    view = b.op("view_copy", self=b.input(IMAGE), size=[4, 42])
    before = b.call("abs", self=b.quantized(b.on_cpu(view)))
    root = b.on_cpu(before)
    compiled = Compiled(b.returns(b.op("relu", self=root)))
    assert [reasons[0]["code"] for reasons in compiled.fallbacks.values()] == ["unsupported_operator"] * 2 + [
        "no_op_partition"
    ] + ["float_neighbour"] * 2
    assert compiled.fallbacks[before.name][0]["caused_by"] == root.name


def test_a_float_graph_gets_advice(b):
    compiled = Compiled(
        b.returns(b.call("conv2d", input=b.float_input(IMAGE), weight=b.constant(np.ones([2, 4, 1, 1]))))
    )
    assert [w["code"] for w in compiled.manifest["warnings"]] == ["not_quantized"]
    assert "--calibration" in compiled.summary


def test_a_level_of_rewrites_is_advised_only_if_it_moves_the_node(b):
    # Its groups could be split, and then its stride would still be too large.
    y = b.conv(b.input([1, 4, 1, 5000]), 4, kernel=(1, 2), stride=[1, 4097], groups=2)
    reasons = Compiled(b.returns(b.quantized(y)), "--rewrites=none").fallbacks[y.name]
    assert {reason["code"] for reason in reasons} == {"conv_groups", "window_size"}
    assert not any("--rewrites" in reason["advice"] for reason in reasons)
