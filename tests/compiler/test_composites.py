"""What the compiler builds from several operators is within twice the error of its float form.

Both errors are against the operator on the unrounded inputs, and the float form runs between the same quantize calls.
"""

import numpy as np
import pytest

from tests.support.builder import DEQUANTIZE, QUANTIZE, Builder, Quant
from tests.support.compiled import Compiled


def normal(b, shape, spread=1.0, offset=0.0):
    """`spread` and `offset` may differ between rows."""
    x = b.float_input(shape)
    x.value = np.float32(b.random.standard_normal(shape) * spread + offset)
    return b.quantized(x)


def rms(x):
    return float(np.sqrt(np.mean(np.square(x))))


def error_ratio(b, y, quant=None, flags=()):
    result = b.quantized(y, quant)
    compiled = Compiled(b.returns(result).prune(), *flags).check_whole(255)
    exact = {}
    for node in b.nodes:
        rounds = node.op in (QUANTIZE, DEQUANTIZE) and node.operands[0].op != "constant"
        if node.op in ("input", "constant"):
            exact[node] = node.value
        else:
            exact[node] = exact[node.operands[0]] if rounds else node.evaluate(exact.__getitem__)
    (partition,), values = compiled.partitions, {node.name: node.value for node in b.nodes}
    (stored,) = compiled.models[0].run_ports(partition, [values[port["node"]] for port in partition["inputs"]])
    ours = (stored.astype(float) - result.quant.zero_point) * result.quant.scale
    return rms(ours - exact[y]) / rms(result.value - exact[y])


def gains(b, shape):
    return b.constant(b.random.uniform(0.5, 1.5, shape) * b.random.choice([-1, 1, 1], shape))


ROWS = {
    "normal": lambda b, shape: normal(b, shape),
    "offset": lambda b, shape: normal(b, shape, offset=b.random.uniform(-3, 6, [shape[0], *[1] * (len(shape) - 1)])),
    "uneven": lambda b, shape: normal(b, shape, np.geomspace(0.03, 1, shape[0]).reshape(-1, *[1] * (len(shape) - 1))),
    "positive": lambda b, shape: normal(b, shape, offset=5),
    "tiny": lambda b, shape: normal(b, shape, 2e-3),
    "uniform": lambda b, shape: b.input(shape),
}


def spelled_layer_norm(b, x):
    def mean(of):
        return b.call("mean.dim", self=of, dim=[-1], keepdim=True)

    centred = b.call("sub.Tensor", self=x, other=mean(x))
    variance = b.call("add.Scalar", self=mean(b.call("pow.Tensor_Scalar", self=centred, exponent=2)), other=1e-5)
    y = b.call("div.Tensor", self=centred, other=b.call("sqrt", self=variance))
    return b.call("add.Tensor", self=b.call("mul.Tensor", self=y, other=gains(b, 96)), other=gains(b, 96))


def spelled_rms_norm(b, x):
    power = b.call("mean.dim", self=b.call("square", self=x), dim=[1], keepdim=True)
    return b.call("mul.Tensor", self=x, other=b.call("rsqrt", self=b.call("add.Scalar", self=power, other=1e-6)))


def l2_normalization(b, x):
    length = b.call("clamp_min", self=b.call("linalg_vector_norm", self=x, dim=[1], keepdim=True), min=1e-12)
    return b.call("div.Tensor", self=x, other=b.call("expand_as", self=length, other=x))


NORMS = {
    "layer": (
        [32, 96],
        lambda b, x: b.call("layer_norm", input=x, normalized_shape=[96], weight=gains(b, 96), bias=gains(b, 96)),
    ),
    "layer_wide": ([8, 768], lambda b, x: b.call("layer_norm", input=x, normalized_shape=[768])),
    "rms": ([32, 96], lambda b, x: b.call("rms_norm", input=x, normalized_shape=[96], weight=gains(b, 96))),
    "group": (
        [8, 12, 5, 7],
        lambda b, x: b.call("group_norm", input=x, num_groups=3, weight=gains(b, 12), bias=gains(b, 12)),
    ),
    "instance": ([8, 6, 9, 7], lambda b, x: b.call("group_norm", input=x, num_groups=6)),
    "spelled_layer": ([32, 96], spelled_layer_norm),
    "spelled_rms": ([8, 24, 3, 5], spelled_rms_norm),
    "l2": ([32, 67], l2_normalization),
}


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("name", NORMS)
def test_a_norm(b, name, rows):
    shape, build = NORMS[name]
    assert error_ratio(b, build(b, ROWS[rows](b, shape))) <= 2


def test_a_norm_that_would_be_too_coarse_stays_on_the_cpu(b):
    # The one small gain could make any normalized value matter.
    weight = b.constant([1e-2] + [1] * 16383)
    y = b.call("layer_norm", input=b.input([2, 16384]), normalized_shape=[16384], weight=weight)
    (reason,) = Compiled(b.returns(b.quantized(y))).fallbacks[y.name]
    assert (reason["code"], "--calibration" in reason["advice"]) == ("derived_noise", True)


FUNCTIONS = ["gelu", "elu", "mish", "softplus", "erf", "selu", "log_sigmoid"]


@pytest.mark.parametrize("copies", [1, 400], ids=["exact", "few_ramps"])
@pytest.mark.parametrize(
    ("name", "quant"),
    [(name, quant) for name in FUNCTIONS for quant in (Quant(0.01, 40), Quant(0.05, -7), Quant(0.3, 100))]
    + [("sin", Quant(0.01, 40)), ("sin", Quant(0.035, 0))],
    ids=str,
)
def test_a_function_is_within_a_step_for_every_input(b, name, quant, copies):
    x = b.float_input([copies, 256])
    x.value = np.float32(np.tile((np.arange(-128, 128) - quant.zero_point) * quant.scale, (copies, 1)))
    y = b.call(name, self=b.quantized(x, quant))
    result = b.quantized(y)
    compiled = Compiled(b.returns(result)).check_whole(1)
    (stored,) = compiled.models[0].run_ports(compiled.partitions[0], [y.operands[0].operands[0].value])
    # Rounding the zero point leaves the ends of the range out of reach.
    wanted = np.clip(y.value / result.quant.scale + result.quant.zero_point, -128, 127)
    assert np.abs(stored - wanted).max() < (0.501 if copies == 1 else 1)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_large_function(b, name):
    assert error_ratio(b, b.call(name, self=normal(b, [64, 512], 2))) <= 2


def test_a_spelled_function_is_built_as_one(b):
    x = normal(b, [16, 64], 2)
    odd = b.call("erf", self=b.call("div.Tensor", self=x, other=2**0.5))
    y = b.call(
        "mul.Tensor", self=b.call("mul.Scalar", self=x, other=0.5), other=b.call("add.Scalar", self=odd, other=1)
    )
    compiled = Compiled(b.returns(b.quantized(y))).check_whole(1)
    assert (compiled.layers, compiled.manifest["derived_ranges"]) == (["CONV_2D"] * 2, [])


@pytest.mark.parametrize("least", [0.03, 0.3, 2])
@pytest.mark.parametrize("shape", [[32, 64], [32, 1]])
def test_a_division(b, shape, least):
    assert error_ratio(b, b.call("div.Tensor", self=normal(b, [32, 64]), other=b.input(shape, least, 3))) <= 2


def biased_mask(b):
    mask = b.random.uniform(-1, 1, [4, 16, 16])
    mask[..., 11:] = -100
    return b.constant(mask)


@pytest.mark.parametrize("spread", [1, 2.5])
@pytest.mark.parametrize(
    "more",
    [
        lambda b: {},
        lambda b: {"is_causal": True, "scale": 0.3},
        lambda b: {"attn_mask": b.constant(np.arange(16) < 9, bool)},
        lambda b: {"attn_mask": biased_mask(b)},
        lambda b: {"enable_gqa": True, "key": normal(b, [2, 2, 16, 32]), "value": normal(b, [2, 2, 16, 8])},
    ],
    ids=["plain", "causal", "padded", "biased", "grouped"],
)
def test_attention(b, more, spread):
    operands = {name: normal(b, [2, 4, 16, 32], spread) for name in ("query", "key", "value")}
    assert error_ratio(b, b.call("scaled_dot_product_attention", **operands | more(b))) <= 2


def test_attention_that_256ths_would_lose_stays_on_the_cpu(b):
    y = b.call(
        "scaled_dot_product_attention", **{name: normal(b, [1, 600, 16], 0.5) for name in ("query", "key", "value")}
    )
    assert Compiled(b.returns(b.quantized(y))).codes(y) == ["derived_noise"]


@pytest.mark.parametrize("value", [-100, -1e9, -np.inf])
@pytest.mark.parametrize("fills", [False, True])
def test_a_masked_softmax(b, value, fills):
    x, hidden = normal(b, [4, 12, 12], 3), np.triu(np.ones([12, 12], bool), 1)
    if fills:
        x = b.call("masked_fill.Scalar", self=x, mask=b.constant(hidden, bool), value=value)
    else:
        x = b.call("add.Tensor", self=x, other=b.constant(np.where(hidden, value, 0)))
    assert error_ratio(b, b.call("softmax.int", self=x, dim=-1)) <= 2


@pytest.mark.parametrize("spread", [2, 6])
def test_a_long_softmax(b, spread):
    y = b.call("softmax.int", self=normal(b, [24, 5003], spread), dim=-1)
    assert error_ratio(b, y, flags=["--allow-no-op-partitions"]) <= 2


@pytest.mark.parametrize("offsets", [(0.4, -0.7), (4, 0), (-4, 4)])
def test_a_product_with_zero_points(b, offsets):
    left, right = (normal(b, [3, 24, 24], offset=offset) for offset in offsets)
    assert error_ratio(b, b.call("bmm", self=left, mat2=right)) <= 2


@pytest.mark.parametrize("aligns", [False, True])
@pytest.mark.parametrize("size", [[33, 20], [5, 4], [9, 1]])
def test_a_bilinear_resize(b, size, aligns):
    x = normal(b, [2, 3, 9, 11])
    y = b.call("upsample_bilinear2d.vec", input=x, output_size=size, align_corners=aligns, scale_factors=None)
    assert error_ratio(b, y, x.quant) <= 2


@pytest.mark.parametrize("level", ["exact", "none"])
@pytest.mark.parametrize("name", NORMS)
def test_other_levels_add_no_approximation(name, level):
    b = Builder()
    shape, build = NORMS[name]
    y = b.op("gelu", self=b.quantized(build(b, normal(b, shape))))
    assert not Compiled(b.returns(y), f"--rewrites={level}").partitions
