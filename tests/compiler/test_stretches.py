"""Float stretches that the quantizer skipped."""

import numpy as np
import pytest

from tests.support.builder import Quant
from tests.support.compiled import Compiled

IMAGE = [1, 8, 6, 7]


def silu(b, x):
    return b.call("mul.Tensor", self=x, other=b.call("sigmoid", self=x))


def derived(compiled):
    return {entry["node"]: (entry["min"], entry["max"]) for entry in compiled.manifest["derived_ranges"]}


def test_silu_reports_its_sigmoid(b):
    y = silu(b, b.input(IMAGE, -4, 4))
    compiled = Compiled(b.returns(b.quantized(y))).check_whole()
    assert compiled.layers == ["LOGISTIC", "MUL"]
    assert derived(compiled) == {y.arguments["other"].name: (0, 255 / 256)}
    assert compiled.manifest["derived_ranges"][0]["origin"]["file"] == "model.py"


def test_a_decomposed_hardsigmoid_is_exact(b):
    y = b.call(
        "add.Tensor",
        self=b.input(IMAGE, -5, 5),
        other=b.call("dim_order_ops._to_dim_order_copy", self=b.constant(3, "int64"), dtype=np.float32),
    )
    y = b.call("div.Tensor", self=b.call("clamp", self=b.call("clamp", self=y, min=0), max=6), other=b.constant(6))
    compiled = Compiled(b.returns(b.quantized(y)), "--rewrites=exact").check_whole()
    assert (compiled.layers, derived(compiled)) == (["ADD", "MUL"], {})


def test_residual_adds_span_other_clusters(b):
    total = b.input(IMAGE)
    for _ in range(4):
        branch = b.quantized(b.conv(b.quantized(total), 8, (1, 1)))
        total = b.call("add.Tensor", self=total, other=branch)
    compiled = Compiled(b.returns(b.quantized(total))).check_whole(4)
    assert len(derived(compiled)) == 3
    for node in b.nodes:
        low, high = derived(compiled).get(node.name, (-1e9, 1e9))
        assert low <= node.value.min() + 0.05 and node.value.max() - 0.05 <= high


@pytest.mark.parametrize(
    ("shape", "layers"),
    [
        (IMAGE, ["DEPTHWISE_CONV_2D"]),
        ([1, 32, 56, 56], ["SLICE", "DEPTHWISE_CONV_2D"] * 2 + ["CONCATENATION"]),
        ([1, 8, 112, 112], ["AVERAGE_POOL_2D", "DEPTHWISE_CONV_2D"]),
        ([1, 8, 112, 113], ["MEAN", "DEPTHWISE_CONV_2D"]),
    ],
)
def test_a_squeeze_and_excite_mean_keeps_its_fine_scale(b, shape, layers):
    y = silu(b, b.input(shape, -3, 3))
    clipped = b.quantized(y, Quant(1 / 256))  # What NXP's quantizer gives a multiplication's operand.
    mean = b.op("mean.dim", self=y, dim=[2, 3], keepdim=True)
    compiled = Compiled(b.returns(clipped, mean)).check_whole(2)
    assert [name for name in compiled.layers if name not in ("LOGISTIC", "MUL", "TRANSPOSE")] == layers
    assert derived(compiled)[y.name] == pytest.approx((-0.278, 2.86), abs=0.03)


def test_pools_concatenations_and_resizes_add_no_rounding(b):
    y = b.call("mul.Tensor", self=b.input(IMAGE), other=b.input(IMAGE))
    pooled = b.call("max_pool2d", self=y, kernel_size=[3, 3], stride=[1, 1], padding=[1, 1])
    joined = b.call("cat", tensors=[y, pooled, b.input(IMAGE)], dim=1)
    y = b.call("upsample_nearest2d.vec", input=joined, output_size=None, scale_factors=[2.0, 2.0])
    assert derived(Compiled(b.returns(b.quantized(y)), "--rewrites=exact").check_whole()) == {}


def test_a_convolution_before_a_sigmoid_is_bounded_by_what_matters(b):
    y = b.conv(b.input([1, 64, 4, 4], -6, 6), 8)
    compiled = Compiled(b.returns(b.op("sigmoid", self=y))).check_whole(2)
    assert derived(compiled)[y.name] == pytest.approx((-6.24, 6.24), abs=0.05)


def test_a_bias_that_differs_between_rows(b):
    y = b.call(
        "addmm", self=b.constant(b.random.uniform(-1, 1, [3, 5])), mat1=b.input([3, 8]), mat2=b.weights([8, 5], None)
    )
    assert Compiled(b.returns(b.quantized(y))).check_whole(2).layers == ["FULLY_CONNECTED", "ADD"]


def test_a_product_with_copies_of_one_matrix_is_fully_connected(b):
    weights = b.call("expand_copy", self=b.weights([7, 5], None), size=[8, 7, 5])
    compiled = Compiled(b.returns(b.op("bmm", self=b.input([8, 6, 7], 0, 2), mat2=weights))).check_whole()
    assert compiled.layers == ["FULLY_CONNECTED"]


def test_an_infinite_pad_is_not_rounded_before_arithmetic(b):
    padded = b.call("constant_pad_nd", self=b.input([3, 4]), pad=[1, 1], value=float("-inf"))
    y = b.call("add.Tensor", self=padded, other=b.input([3, 6]))
    Compiled(b.returns(b.quantized(y))).check(2)


def test_an_average_breaks_most_ties_as_pytorch_does(b):
    scale = next(
        s for s in np.float32(np.linspace(0.01, 0.02, 99)) if float(np.float32(1) / s) * float(s) > 1 + 2**-24.5
    )
    x = b.input([1, 8, 64, 64], 0, 1, quant=Quant(float(scale), -128))
    y = b.op("avg_pool2d", x.quant, self=x, kernel_size=[2, 2])

    def mismatches(level):
        compiled = Compiled(b.returns(y), f"--rewrites={level}").check_whole()
        (result,) = compiled.models[0].run_ports(compiled.partitions[0], [x.arguments["input"].value])
        return np.mean(result != y.arguments["input"].value)

    assert mismatches("exact") < 0.8 * mismatches("none")
