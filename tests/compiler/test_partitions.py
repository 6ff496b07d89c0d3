"""How clusters become partitions."""

import numpy as np
import pytest

from tests.support.builder import Quant
from tests.support.compiled import Compiled

IMAGE = [1, 4, 6, 7]


def conv(b, x):
    return b.quantized(b.conv(x, 4, padding=1))


def computed_by(y):
    return y.arguments["input"].arguments["input"]


def test_independent_branches_share_a_partition(b):
    Compiled(b.returns(conv(b, b.input(IMAGE)), conv(b, b.input(IMAGE)))).check_whole()


def test_crossed_dependencies_make_no_cycle(b):
    left, right = conv(b, b.input(IMAGE)), conv(b, b.input(IMAGE))
    outputs = [b.op("add.Tensor", self=x, other=b.quantized(b.on_cpu(y))) for x, y in ((left, right), (right, left))]
    assert len(Compiled(b.returns(*outputs)).check().partitions) == 2


def test_a_tensor_read_on_both_sides_and_returned_twice(b):
    y = conv(b, b.input(IMAGE))
    z = conv(b, y)
    compiled = Compiled(b.returns(z, b.on_cpu(y), y, z)).check(2)
    assert [len(p["outputs"]) for p in compiled.partitions] == [2]
    assert [o["name"] for o in compiled.manifest["outputs"]] == [o.name for o in b.outputs]


def test_each_partition_owns_a_copy_of_shared_weights(b):
    weights, scale = b.weights([4, 4, 1, 1], None), b.constant([2.0])
    y = b.op("conv2d", input=b.input(IMAGE), weight=weights)
    y = b.quantized(b.call("mul.Tensor", self=b.on_cpu(y), other=scale))
    compiled = Compiled(b.returns(b.op("conv2d", input=y, weight=weights))).check()
    assert [p["constants"] for p in compiled.partitions] == [[weights.arguments["input"].name]] * 2
    assert compiled.manifest["cpu_constants"] == [scale.name]


NO_OPS = {
    "view": lambda b, x: b.call("view_copy", self=x, size=[4, 42]),
    "clone": lambda b, x: b.call("clone", self=x),
    "cat": lambda b, x: b.call("cat", tensors=[x], dim=1),
    "permute": lambda b, x: b.call("permute_copy", self=x, dims=[0, 1, 2, 3]),
    "slice": lambda b, x: b.call("slice_copy.Tensor", self=x, dim=1, end=100),
    "add": lambda b, x: b.call("add.Tensor", self=b.quantized_constant(np.zeros(IMAGE)), other=x),
    "mul": lambda b, x: b.call("mul.Tensor", self=x, other=1),
    "mean": lambda b, x: b.call("mean.dim", self=x, dim=[0], keepdim=True),
    "resize": lambda b, x: b.call("upsample_nearest2d.vec", input=x, output_size=[6, 7], scale_factors=None),
    "clamp": lambda b, x: b.call("clamp", self=x, min=-3, max=3),
    "relu": lambda b, x: b.call("relu", self=x),
}


@pytest.mark.parametrize("name", NO_OPS)
def test_a_no_op_needs_company(b, name):
    x = b.input(IMAGE, 0, 2)
    node = NO_OPS[name](b, x)
    y = b.quantized(node, x.quant)
    assert Compiled(b.returns(y)).check().codes(node) == ["no_op_partition"]
    assert Compiled(b, "--allow-no-op-partitions").check_whole(0).layers == []
    assert Compiled(b.returns(b.op("tanh", self=y))).check_whole().layers == ["TANH"]


@pytest.mark.parametrize(
    ("op", "arguments", "layer"),
    [
        ("max_pool2d", {"kernel_size": [1, 1]}, "MAX_POOL_2D"),
        ("leaky_relu", {"negative_slope": 1.0}, "LEAKY_RELU"),
        ("mean.dim", {"dim": [0]}, "MEAN"),
        ("permute_copy", {"dims": [1, 0, 2, 3]}, "TRANSPOSE"),
    ],
)
def test_the_last_working_operator_stays(b, op, arguments, layer):
    x = b.input([1, 1, 6, 7])
    assert Compiled(b.returns(b.op(op, x.quant, self=x, **arguments))).check_whole(0).layers == [layer]


def test_transposes_that_cancel_leave_one_that_moves_nothing(b):
    x = b.input([3, 5])
    compiled = Compiled(b.returns(b.op("t_copy", x.quant, self=b.op("t_copy", x.quant, self=x)))).check_whole(0)
    assert (compiled.layers, compiled.transposed) == (["TRANSPOSE"], 0)


def test_dropping_a_no_op_lets_its_neighbours_merge(b):
    x = b.input(IMAGE)
    late = conv(b, b.quantized(b.on_cpu(b.op("clone", x.quant, self=x))))
    assert len(Compiled(b.returns(late, conv(b, x))).check().partitions) == 1


def test_an_odd_dim_order_is_fine_inside_a_partition(b):
    inner = b.quantized(b.call("abs", self=b.input([2, 3, 4]), dim_order=(2, 0, 1)))
    Compiled(b.returns(b.op("neg", self=inner))).check_whole()


def test_the_strides_of_an_aten_view_are_not_a_layout(b):
    x = b.input([2, 3, 4])
    y = b.quantized(b.call("permute", self=x, dims=[2, 0, 1], dim_order=(1, 2, 0)), x.quant)
    compiled = Compiled(b.returns(y))
    for node in b.nodes:
        node.dim_order = ()
    compiled.check_whole(0)


@pytest.mark.parametrize(
    "flag", ["--keep-node=tanh_", "--keep-op=tanh", "--keep-op=aten::tanh", "--keep-op=aten.tanh.default,cos"]
)
def test_operators_are_kept_on_the_cpu_by_name_or_kind(b, flag):
    kept = b.op("tanh", self=conv(b, b.input(IMAGE)))
    compiled = Compiled(b.returns(conv(b, kept)), flag).check()
    assert compiled.fallbacks.keys() == {computed_by(kept).name}
    assert compiled.codes(computed_by(kept)) == ["kept_by_request"]
    assert [w["code"] for w in compiled.manifest["warnings"]] == ["unmatched_pattern"] * ("cos" in flag)


def test_a_name_pattern_may_use_executorchs_spelling(b):
    y = conv(b, b.input(IMAGE))
    computed_by(y).name = "aten_convolution_default"
    assert Compiled(b.returns(y), "--keep-node=aten::convolution").partitions == []
    assert len(Compiled(b, "--keep-op=conv").partitions) == 1


def test_quantized_io_leaves_out_the_conversions(b):
    x = b.input(IMAGE, quant=Quant(0.02, 3))
    y = b.quantized(b.conv(x, 2), Quant(0.03, -5))
    assert len(Compiled(b.returns(y)).manifest["cpu_conversions"]) == 2
    manifest = Compiled(b, "--quantized-io").check_whole().manifest
    assert manifest["cpu_conversions"] == []
    edges = [(e["node"], e["data_type"], e["quantization"]) for e in manifest["inputs"] + manifest["outputs"]]
    assert edges == [
        (x.arguments["input"].name, "int8", {"scale": 0.02, "zero_point": 3}),
        (y.arguments["input"].name, "int8", {"scale": 0.03, "zero_point": -5}),
    ]


def test_quantized_io_warns_of_edges_that_stay_float(b):
    x = b.float_input(IMAGE)
    manifest = Compiled(b.returns(conv(b, b.quantized(x)), b.on_cpu(x)), "--quantized-io").manifest
    assert [e["data_type"] for e in manifest["inputs"] + manifest["outputs"]] == ["float32", "int8", "float32"]
    assert [w["code"] for w in manifest["warnings"]] == ["io_not_quantized"] * 2


def test_a_long_chain_needs_no_recursion(b):
    x = y = b.input([2])
    for _ in range(30_000):
        y = b.call("neg", self=y)
    manifest = Compiled(b.returns(b.quantized(y, x.quant))).check_whole(0).manifest
    assert manifest["totals"]["delegated_nodes"] == 30_000
