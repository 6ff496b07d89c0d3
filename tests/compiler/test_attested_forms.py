"""Operators come in the forms that NXP's own backend sends, wherever one gives the same numbers."""

import pytest

from tests.support.builder import CHANNELS_LAST, Quant
from tests.support.compiled import Compiled
from tests.support.forms import TOO_LARGE, forms_of

COARSE = Quant(0.03, 5)
UNATTESTED = {
    TOO_LARGE,
    "DEPTHWISE_CONV_2D: a multiplier of several channels",
    "MAX_POOL_2D: SAME",
    "AVERAGE_POOL_2D: SAME",
    "TRANSPOSE_CONV: SAME",
}


def image(b):
    return b.input([1, 4, 6, 6], dim_order=CHANNELS_LAST)


def pool(name, **more):
    def make(b):
        x = image(b)
        return b.op(name, x.quant, self=x, kernel_size=[3, 3], stride=[1, 1], padding=[1, 1], **more)

    return make


@pytest.mark.parametrize("rewrites", ["none", "all"])
@pytest.mark.parametrize(
    ("make", "layers"),
    [
        (lambda b: b.quantized(b.linear(b.input([3, 16]), 5, axis=0)), ["CONV_2D"]),
        (lambda b: b.quantized(b.linear(b.input([3, 16]), 5)), ["FULLY_CONNECTED"]),
        (lambda b: b.quantized(b.conv(image(b), 12, groups=4)), ["CONCATENATION", "DEPTHWISE_CONV_2D"]),
        (pool("max_pool2d"), ["PADV2", "MAX_POOL_2D"]),
        (pool("avg_pool2d"), ["PAD", "AVERAGE_POOL_2D"]),
        (
            lambda b: b.quantized(b.conv(image(b), 4, (4, 4), stride=2, padding=1, transposed=True)),
            ["TRANSPOSE_CONV", "SLICE"],
        ),
        (lambda b: b.op("leaky_relu", self=b.op("abs", self=b.input([50])), negative_slope=1.0, quant=COARSE), None),
    ],
)
def test_the_attested_form_is_used(b, make, layers, rewrites):
    compiled = Compiled(b.returns(make(b)), f"--rewrites={rewrites}").check_whole()
    assert [name for name in compiled.layers if name != "TRANSPOSE"] == (layers or ["ABS", "DEPTHWISE_CONV_2D"])
    assert not forms_of(compiled.models[0]) & UNATTESTED
    assert compiled.manifest["warnings"] == []


@pytest.mark.parametrize(
    "make",
    [pool("avg_pool2d", count_include_pad=False), lambda b: b.quantized(b.linear(b.input([1, 524289]), 2, axis=0))],
)
def test_another_form_takes_a_rewrite_and_gets_a_warning(b, make):
    b.returns(make(b))
    assert Compiled(b, "--rewrites=none").partitions == []
    compiled = Compiled(b).check_whole()
    assert forms_of(compiled.models[0]) & UNATTESTED
    assert [warning["code"] for warning in compiled.manifest["warnings"]] == ["unattested_form"]
