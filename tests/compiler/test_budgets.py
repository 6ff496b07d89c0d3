"""The figures in the manifest, the budgets on them, and warnings of converter defects."""

import pytest

from tests.support.builder import CHANNELS_LAST
from tests.support.compiled import Compiled, run_on


@pytest.fixture
def network(b):
    x = b.input([1, 3, 8, 8], dim_order=CHANNELS_LAST)
    wide = b.conv(x, 16, padding=1)
    y = b.quantized(wide)
    y = b.op("max_pool2d", y.quant, self=y, kernel_size=[2, 2])
    dense = b.linear(b.op("view_copy", y.quant, self=y, size=[1, 256]), 10)
    return b.returns(b.quantized(b.on_cpu(b.quantized(dense)))), wide, dense


def test_figures(network):
    compiled = Compiled(network[0])
    (partition,) = compiled.partitions
    layers = [
        (x["op"], x["macs"], x["weight_bytes"], x["scratch_bytes"]) for x in partition["layers"] if x["op"] != "RESHAPE"
    ]
    assert layers == [
        ("CONV_2D", 1024 * 27, 16 * 27 + 64, 192 + 1024),
        ("MAX_POOL_2D", 0, 0, 1024 + 256),
        ("FULLY_CONNECTED", 2560, 2560 + 40, 256 + 10),
    ]
    assert partition["weight_bytes"] == sum(len(buffer.data) for buffer in compiled.models[0].model.buffers[1:])
    assert (partition["macs"], partition["scratch_bytes"], partition["boundary_bytes"]) == (30208, 1280, 202)
    assert [port["bytes"] for port in partition["inputs"] + partition["outputs"]] == [192, 10]
    assert [name for name, kind in compiled.manifest["figures"].items() if kind != "exact"] == ["scratch_bytes"]


def test_scratch_counts_a_tensor_that_skips_layers(b):
    x = b.input([100])
    y = b.op("add.Tensor", self=x, other=b.op("tanh", self=b.op("abs", self=x)))
    assert [layer["scratch_bytes"] for layer in Compiled(b.returns(y)).partitions[0]["layers"]] == [200, 300, 300]


def test_the_share_of_macs_counts_the_cpu(network):
    compiled = Compiled(network[0], "--keep-op=addmm")
    assert "91.5% of 30.2 k MACs" in compiled.summary


def test_missed_budgets_name_the_layers(network, tmp_path):
    b, wide, dense = network
    for flag, blamed in [
        ("--max-sram=300", wide.name),
        ("--max-flash=3000", dense.name),
        ("--require-full-delegation", "cumsum_"),
    ]:
        run = run_on(b.proto(), tmp_path, flag)
        assert run.returncode == 5
        assert blamed in run.stderr
        assert not (tmp_path / "out").exists()
    assert run_on(b.proto(), tmp_path, "--max-sram=1279", "--rewrites=none").returncode == 5
    assert run_on(b.proto(), tmp_path, "--max-sram=1280", "--max-flash=4KiB").returncode == 0


def test_full_delegation_passes_when_it_holds(b):
    Compiled(b.returns(b.op("abs", self=b.input([3]))), "--require-full-delegation").check_whole()


def prelu(shape):
    return lambda b: b.call("prelu", self=b.input(shape), weight=b.quantized_constant([0.25]))


def maximum(*shapes):
    return lambda b: b.call("maximum", self=(x := b.input(shapes[0])), other=b.input(shapes[1], quant=x.quant))


@pytest.mark.parametrize(
    ("make", "codes"),
    [
        (prelu([36, 409]), ["defect_prelu"]),
        (prelu([7, 83]), []),
        (maximum([4], [4, 4]), ["defect_min_max"]),
        (maximum([5, 3, 4], [1, 3, 1]), []),
        (lambda b: b.conv(b.input([1, 80, 32, 24]), 2, (32, 24)), ["defect_large_convolution"]),
        (lambda b: b.conv(b.input([1, 2, 4, 4]), 2, (7, 7), stride=2, transposed=True), ["defect_large_convolution"]),
    ],
)
def test_known_defects_are_avoided_unless_rewrites_are_off(b, make, codes):
    y = make(b)
    shared = y.arguments["self"].quant if "other" in y.arguments else None
    warnings = Compiled(b.returns(b.quantized(y, shared)), "--rewrites=none").manifest["warnings"]
    assert [(w["code"], w["node"], w["origin"]["file"]) for w in warnings] == [
        (code, y.name, "model.py") for code in codes
    ]
    compiled = Compiled(b).check()
    is_too_large = y.arguments.get("transposed") is False
    assert (compiled.manifest["warnings"], compiled.codes(y)) == ([], ["converter_defect"] * is_too_large)


def test_a_mean_never_drops_an_axis_itself(b):
    x = b.quantized(b.conv(b.input([1, 4, 6, 7]), 4))
    (model,) = Compiled(b.returns(b.op("mean.dim", x.quant, self=x, dim=[2]))).check_whole().models
    assert [op.options.keepDims for op in model.operators if op.name == "MEAN"] == [True]
