"""Constants that span many decades, and sums that come near the limit of int32."""

import numpy as np
import pytest

from tests.support.builder import Quant
from tests.support.compiled import Compiled

COARSE, FINE = Quant(20.0), Quant(0.025)


def sensors(b, shape, spread):
    x = b.float_input(shape)
    x.value = np.float32(x.value * spread)
    return b.quantized(x, COARSE)


@pytest.mark.parametrize("op", ["div.Tensor", "mul.Tensor"])
@pytest.mark.parametrize(
    ("shape", "varying"),
    [([30, 4], [4]), ([1, 4, 5, 6], [4, 1, 1]), ([2, 3, 4, 5], [4, 1]), ([2, 3, 4], [2, 1, 4]), ([4], [4])],
)
def test_each_factor_keeps_its_channel(b, op, shape, varying):
    spread = np.resize([2, 1000, 60, 900], varying)
    factors = b.constant(spread if op == "div.Tensor" else 1 / spread)
    compiled = Compiled(b.returns(b.op(op, FINE, self=sensors(b, shape, spread), other=factors))).check_whole()
    assert "DEPTHWISE_CONV_2D" in compiled.layers


def test_factors_that_are_alike_stay_a_multiplication(b):
    y = b.op("mul.Tensor", self=b.input([8, 4]), other=b.constant([0.5, -1, 0.001, 0.9]))
    assert Compiled(b.returns(y)).check_whole().layers == ["MUL"]


def test_no_range_is_derived_for_wide_products(b):
    spread = np.float32([1, 1000, 1000, 1])
    y = b.call("div.Tensor", self=sensors(b, [30, 4], spread), other=b.constant(spread))
    assert "derived_noise" in Compiled(b.returns(b.quantized(b.linear(y, 3)))).check().codes(y)


def lone_norm(b, variance, bias, quant=FINE):
    x = sensors(b, [1, 3, 40], np.sqrt(variance)[:, None])
    parts = {"weight": None, "bias": b.constant(bias), "running_mean": b.constant([0] * 3)}
    y = b.call("batch_norm", input=x, running_var=b.constant(variance), momentum=0.1, eps=1e-5, **parts)
    return y, Compiled(b.returns(b.quantized(y, quant)))


def test_a_dead_sensor_costs_the_others_nothing(b):
    lone_norm(b, [0, 1e6, 4e5], [0, 0.5, -1])[1].check_whole()


def test_a_bias_that_the_accumulator_is_too_coarse_for_stays_on_the_cpu(b):
    y, compiled = lone_norm(b, [0, 1e6, 4e5], [1.5, 0, 0])
    assert compiled.check().codes(y) == ["scale_ratio"]


def test_tiny_float_weights_make_room_for_their_bias(b):
    weight = b.constant(b.random.uniform(-1, 1, [3, 4]) * [[1], [1e-9], [0]])
    y = b.op("linear", input=b.input([5, 4]), weight=weight, bias=b.constant([0.1, 2, -3]))
    Compiled(b.returns(y)).check_whole(2)


@pytest.mark.parametrize(("bias", "fits"), [(2**31 - 10**7, False), (2**31 - 10**8, True), (10**7 - 2**31, True)])
def test_the_bias_and_the_products_must_fit_together(b, bias, fits):
    x = b.input([2, 1000], 0.9, 1, Quant(1 / 255, -128))
    weight = b.dequantize(b.constant(np.full([1, 1000], 127), np.int8), Quant(1e-6))
    stored = b.dequantize(b.constant([bias], np.int32), Quant(1e-6 / 255, 0, np.int32))
    y = b.call("linear", input=x, weight=weight, bias=stored)
    b.returns(b.quantized(y))
    assert Compiled(b, "--rewrites=exact").check().codes(y) == ([] if fits else ["bias_range"])
    Compiled(b).check_whole()


def test_rsqrt_near_one_is_delegated(b):
    Compiled(b.returns(b.op("rsqrt", self=b.input([256], 1, 1.7)))).check_whole()


def test_small_scores_keep_their_own_steps(b):
    scores = b.call("sigmoid", self=b.input([256], -9, -5))
    Compiled(b.returns(b.quantized(scores))).check_whole()
