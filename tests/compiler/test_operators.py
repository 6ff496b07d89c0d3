"""Every operator in the manual, in every spelling, runs on LiteRT and gives PyTorch's result."""

import numpy as np
import pytest

from tests.support.builder import CHANNELS_LAST, Builder, Node, Quant
from tests.support.compiled import Compiled
from tests.support.manual import RULES_OF

IMAGE = [2, 4, 6, 7]
CASES = []


def case(names, shape=IMAGE, /, low=-2.0, **arguments):
    """An argument that is a function gets the builder and the input."""
    for name in names.split():
        CASES.append(pytest.param(name, shape, low, arguments, id=f"{name}-{len(CASES)}"))


def itself(b, x):
    return x


def weights(*shape, axis=0):
    return lambda b, x: b.weights(shape, axis)


def tensor(*shape, symmetric=False):
    return lambda b, x: b.input(shape, quant=Quant(2 / 127) if symmetric else None)


def constant(*shape):
    return lambda b, x: b.quantized_constant(b.random.uniform(0.5, 1.5, shape))


def indices(*values):
    return lambda b, x: b.constant(values, np.int64)


def floats(*shape):
    return lambda b, x: b.constant(b.random.uniform(-1, 1, shape))


WHOLE = {"stride": [1, 1], "dilation": [1, 1], "output_padding": [0, 0], "groups": 1, "transposed": False}
case("convolution", input=itself, weight=weights(5, 4, 3, 2), bias=floats(5), padding=[1, 0], **WHOLE)
case("conv2d", input=itself, weight=weights(5, 4, 3, 3, axis=None), stride=[2, 1], padding=[2, 2], dilation=[1, 2])
case("conv2d", input=itself, weight=weights(8, 1, 3, 3), groups=4, padding=1)
case("conv2d.padding", input=itself, weight=weights(5, 4, 2, 4), padding="same")
case("conv1d conv1d.padding", [2, 4, 9], input=itself, weight=weights(3, 4, 3))
case("conv_transpose2d.input", input=itself, weight=weights(4, 3, 3, 3, axis=1), stride=2, padding=1, output_padding=1)
case(
    "conv_transpose2d.input", input=itself, weight=weights(4, 3, 2, 4, axis=1), bias=floats(3), stride=2, padding=[0, 1]
)
case(
    "conv_transpose2d.input",
    input=itself,
    weight=weights(4, 3, 3, 3, axis=None),
    bias=floats(3),
    stride=2,
    output_padding=1,
)
case("conv_transpose1d", [2, 4, 9], input=itself, weight=weights(4, 3, 3, axis=1), stride=2)
NORM = {"running_mean": floats(4), "running_var": constant(4), "momentum": 0.1, "eps": 1e-3, "input": itself}
case("batch_norm _native_batch_norm_legit_no_training", weight=floats(4), bias=floats(4), **NORM)
case("batch_norm", [3, 4], weight=lambda b, x: b.constant([0, 1e-9, -2, 1]), bias=floats(4), **NORM)
case("batch_norm", [2, 4, 3, 2, 5], weight=None, bias=None, **NORM)
case("addmm", [3, 8], self=floats(1, 5), mat1=itself, mat2=weights(8, 5, axis=1))
case("mm", [3, 8], mat2=weights(8, 5, axis=None))
case("linear", input=itself, weight=weights(5, 7), bias=floats(5))
case("linear", [7], input=itself, weight=weights(7, axis=None))
case("matmul", other=weights(7, 3, axis=1))
case("matmul", [2, 1, 3, 4], self=tensor(2, 1, 3, 4, symmetric=True), other=tensor(3, 4, 5, symmetric=True))
case("bmm", self=tensor(2, 3, 4, symmetric=True), mat2=tensor(2, 4, 5, symmetric=True))
for other in (tensor(*IMAGE), tensor(4, 1, 7), constant(7), constant()):
    case(
        "add.Tensor add_.Tensor sub.Tensor sub_.Tensor rsub.Tensor mul.Tensor mul_.Tensor maximum minimum", other=other
    )
case("add.Scalar sub.Scalar rsub.Scalar mul.Scalar div.Scalar", other=-1.5)
case("div.Tensor div_.Tensor", other=constant(4, 1, 1))
case("square")
case("prelu", weight=constant(4))
case("prelu", [2, 3, 2, 2, 3], weight=floats(3))
for name in (
    "neg",
    "relu",
    "relu6",
    "sigmoid",
    "tanh",
    "hardswish",
    "hardsigmoid",
    "silu",
    "abs",
    "exp",
    "leaky_relu",
    "hardtanh",
):
    case(f"{name} {name}_")
case("log log_ rsqrt rsqrt_", low=0.3)
case("rsqrt", low=1)
case("leaky_relu", negative_slope=float("inf"))
for bounds in ((0, 1), (-1, 1), (0, 6), (-0.5, 0.7), (None, 0.3), (0.2, None)):
    case("clamp clamp_", min=bounds[0], max=bounds[1])
case("clamp_min", min=0.1)
case("clamp_max", max=0.1)
case("_softmax", dim=-1, half_to_float=False)
case("softmax.int", dim=1)
case("max_pool2d max_pool2d_with_indices avg_pool2d", kernel_size=[3, 2], stride=[2, 1], padding=[1, 1])
case("max_pool2d avg_pool2d", kernel_size=[2])
case("max_pool1d avg_pool1d", [2, 4, 9], kernel_size=[3], stride=[2], padding=[1])
case("_adaptive_avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d", output_size=[3, 1])
case("adaptive_avg_pool1d", [2, 4, 9], output_size=[3])
for axes, keep in (([2, 3], True), ([1], False), ([0, -1], False), ([], False)):
    case("mean.dim sum.dim_IntList amax amin", dim=axes, keepdim=keep)
case("mean sum")
case("upsample_nearest2d.vec", input=itself, output_size=None, scale_factors=[2.0, 4.0])
case("upsample_nearest1d.vec", [2, 4, 9], input=itself, output_size=[18], scale_factors=None)
case("upsample_bilinear2d.vec", input=itself, output_size=[12, 7], align_corners=False, scale_factors=None)
case("upsample_bilinear2d.vec", input=itself, output_size=[11, 25], align_corners=True, scale_factors=None)
case("constant_pad_nd pad", pad=[1, 2, 0, 1, 2, 0])
case("constant_pad_nd", pad=[1, 1], value=-1.25)
case("pad", pad=[1, 2, 3, 0], mode="reflect")
case("reflection_pad2d replication_pad2d", padding=[1, 2, 0, 3])
case("reflection_pad1d replication_pad1d", [2, 4, 9], padding=[2, 1])
case("slice_copy.Tensor slice.Tensor", dim=-1, start=-5, end=2**63 - 1)
case("narrow_copy narrow", dim=1, start=1, length=2)
case("select_copy.int select.int", dim=2, index=-2)
case("split_with_sizes_copy split_with_sizes", split_sizes=[1, 3], dim=1)
case("split.sizes", split_size=[1, 3], dim=1)
case("split_copy.Tensor split.Tensor unsafe_split.Tensor", split_size=3, dim=3)
case("chunk unsafe_chunk", chunks=3, dim=1)
case("unbind_copy.int unbind.int")
case("cat concat concatenate stack", tensors=lambda b, x: [x, b.input(IMAGE, -1, 1), x], dim=1)
case("expand_copy expand", [4, 1, 3], size=[2, -1, 19, 3])
case("copy copy_", src=tensor(4, 1, 7))
case("view_as reshape_as", other=tensor(8, 42))
case("expand_as", [4, 1], other=tensor(4, 3))
case("repeat", [2, 3], repeats=[2, 1, 3])
case("permute_copy permute", dims=[2, 0, 3, 1])
case("transpose_copy.int transpose.int", dim0=1, dim1=-1)
case("t_copy t numpy_T", [3, 5])
case("pixel_shuffle", upscale_factor=2)
case("pixel_unshuffle", [2, 3, 4, 6], downscale_factor=2)
case("channel_shuffle", [2, 6, 3, 2], groups=2)
case("view_copy view _unsafe_view", size=[8, -1])
case("reshape", shape=[-1, 21])
case("flatten.using_ints", start_dim=1)
case("unflatten.int", dim=2, sizes=[2, -1])
case("squeeze_copy.dim squeeze.dim", [2, 1, 3], dim=1)
case("squeeze_copy.dims squeeze.dims", [2, 1, 3, 1], dim=[1, 2])
case("squeeze_copy squeeze", [2, 1, 3, 1])
case("unsqueeze_copy unsqueeze", dim=-2)
case("clone contiguous dim_order_ops._clone_dim_order dim_order_ops._to_dim_order_copy _to_copy")
case("alias_copy alias detach_copy detach detach_ lift_fresh_copy")
case("to.dtype to.dtype_layout", dtype=np.float32)
case("to.device", device="cpu", dtype=np.float32)
case("type_as", other=tensor(3))
case("dropout feature_dropout", input=itself, p=0.5, train=False)
case("dropout_ feature_dropout_", p=0.5, train=False)
case("gelu elu elu_ selu celu softplus mish mish_ log_sigmoid softshrink hardshrink erf expm1 exp2 sin cos atan")
case("sinh cosh asinh floor ceil trunc round sign")
case("sqrt reciprocal log1p log2 log10", low=0.3)
case("tan asin acos atanh", self=lambda b, x: b.input(IMAGE, -0.9, 0.9))
case("gelu", approximate="tanh")
case("softplus", beta=3, threshold=2)
case("threshold", threshold=0.3, value=-1)
for power in (2, 3, 0.5, -0.5, -1.5):
    case("pow.Tensor_Scalar", low=0.3, exponent=power)
case("flip", dims=[1, -1])
case("roll", shifts=[2, -9], dims=[2, 3])
case("roll", shifts=[11])
case("index_select", dim=-1, index=indices(5, 0, 1, 2, 5))
case("index_select", dim=2, index=indices(1, 3, 5))
case("index.Tensor", indices=lambda b, x: [None, indices(3, -4)(b, x)])
case("index.Tensor", indices=lambda b, x: [None, None, indices([0], [5])(b, x), indices(6, 1, 2)(b, x)])
case("masked_fill.Scalar masked_fill_.Scalar", mask=lambda b, x: b.constant([1, 0, 0, 1, 0, 0, 0], bool), value=1.5)
case(
    "conv_transpose2d.input",
    input=itself,
    weight=weights(4, 3, 5, 2, axis=1),
    bias=floats(3),
    stride=[3, 4],
    padding=[2, 0],
    output_padding=[1, 3],
)
case("conv_transpose2d.input", input=itself, weight=weights(4, 2, 3, 3, axis=None), stride=2, dilation=[3, 2], groups=2)
case("upsample_nearest2d.vec", input=itself, output_size=[13, 3], scale_factors=None)
case("upsample_nearest2d.vec", input=itself, output_size=None, scale_factors=[1.7, 0.6])
case("upsample_bilinear2d.vec", input=itself, output_size=[13, 3], align_corners=False, scale_factors=None)
case("upsample_bilinear2d.vec", [2, 4, 1, 1], input=itself, output_size=[5, 3], align_corners=True, scale_factors=None)
case("layer_norm native_layer_norm", input=itself, normalized_shape=[6, 7], weight=floats(6, 7), bias=None, eps=1e-5)
case("rms_norm", input=itself, normalized_shape=[7], weight=floats(7))
case("group_norm", input=itself, num_groups=2, bias=floats(4))
case("native_group_norm", input=itself, weight=floats(4), bias=floats(4), N=2, C=4, HxW=42, group=1, eps=0.5)
case(
    "instance_norm",
    input=itself,
    **dict.fromkeys(["weight", "bias", "running_mean", "running_var"]),
    use_input_stats=True,
    momentum=0.1,
    eps=1e-5,
    cudnn_enabled=False,
)
case("var.dim var.correction", dim=[2, 3])
case("linalg_vector_norm", ord=1, dim=[1])
case("scaled_dot_product_attention", query=itself, key=tensor(2, 4, 5, 7), value=tensor(2, 4, 5, 3))
for name, made in {
    "full": {"size": [7], "fill_value": 0.7},
    "scalar_tensor": {"s": 2},
    "zeros": {"size": [6, 1]},
    "ones": {"size": [7]},
}.items():
    case("maximum", other=lambda b, x, name=name, made=made: b.call(name, **made))


# These round several times. test_composites.py holds them to the error of their float forms.
COMPOSITE_STEPS = 5


def is_composite(name):
    return "var." in name or "scaled_dot" in name or ("norm" in name and "batch" not in name)


def build(name, shape, low, arguments, dim_order=()):
    b = Builder()
    x = b.input(shape, low, dim_order=dim_order)
    values = {
        key: value(b, x) if callable(value) and not isinstance(value, type) else value
        for key, value in arguments.items()
    }
    if not values.keys() & {"self", "input", "tensors", "query"}:
        values["self"] = x
    work = b.op("abs", self=x)  # Views do no work. It comes first, since the operator may overwrite x.
    y = b.call(name, **values)
    results = (
        [y]
        if isinstance(y.value, np.ndarray)
        else [r for r in b.items(y) if r.value.dtype == np.float32 and r.value.size]
    )[: 1 if "norm" in name else None]
    for result in [y, *results] * (name not in ("permute", "transpose.int")):  # Theirs would be only strides.
        result.dim_order = dim_order if results[0].value.ndim == 4 and "native" not in name else ()
    return b.returns(*map(b.quantized, results), work).prune()


@pytest.mark.parametrize(("name", "shape", "low", "arguments"), CASES)
def test_operator(name, shape, low, arguments):
    # A mean or an interpolation that the NPU rounds at its input's scale is a few finer steps off.
    steps = 2 if name.startswith(("silu", "upsample_bilinear", "hardswish")) else 1
    steps = COMPOSITE_STEPS if is_composite(name) else steps
    Compiled(build(name, shape, low, arguments)).check_whole(steps)
    if len(shape) == 4 and shape[1] > 1:
        Compiled(build(name, shape, low, arguments, CHANNELS_LAST)).check_whole(steps)


def test_the_cases_cover_the_manual():
    covered = {node.op for c in CASES for node in build(*c.values).nodes}
    tested_below = {"quantized_decomposed.quantize_per_channel.default", "aten._assert_tensor_metadata.default"}
    assert RULES_OF.keys() - covered == tested_below


def test_float_weights_behind_a_quantize_are_folded(b):
    x, real = b.input(IMAGE), b.random.uniform(-1, 1, [3, 4, 1, 1])
    scales = np.float32([0.008, 0.01, 0.02])
    shared = {
        "scales": b.constant(scales),
        "zero_points": b.constant([0, 0, 0], np.int64),
        "axis": 0,
        "quant_min": -127,
        "quant_max": 127,
        "dtype": np.int8,
    }
    stored = np.rint(np.float32(real) / scales.reshape(3, 1, 1, 1)).astype(np.int8)
    b.nodes.append(
        Node(
            "stored", "quantized_decomposed.quantize_per_channel.default", stored, {"input": b.constant(real), **shared}
        )
    )
    weight = b.call("quantized_decomposed.dequantize_per_channel", input=b.nodes[-1], **shared)
    compiled = Compiled(b.returns(b.op("conv2d", input=x, weight=weight))).check_whole()
    assert "stored" in compiled.partitions[0]["nodes"]
    assert compiled.manifest["cpu_constants"] == []


def test_an_assertion_does_not_tie_a_tensor_to_the_cpu(b):
    y = b.conv(b.input(IMAGE), 3)
    b.nodes.append(Node("check", "aten._assert_tensor_metadata.default", [], {"a": y, "dtype": np.float32}))
    compiled = Compiled(b.returns(b.quantized(y)))
    assert (len(compiled.partitions), compiled.fallbacks) == (1, {})


def test_uint8_is_shifted(b):
    x = b.input(IMAGE, quant=Quant(4 / 255, 128, np.uint8))
    weight = b.dequantize(b.constant(b.random.integers(1, 256, [3, 4, 1, 1]), np.uint8), Quant(0.004, 128, np.uint8))
    y = b.call("conv2d", input=x, weight=weight)
    compiled = Compiled(b.returns(b.quantized(y, Quant.covering(y.value, np.uint8)))).check_whole()
    (port,) = compiled.partitions[0]["inputs"]
    assert (port["data_type"], port["quantization"]["zero_point"]) == ("uint8", 128)


def test_a_narrow_range_is_kept(b):
    Compiled(b.returns(b.quantized(b.conv(b.input(IMAGE), 3), Quant(0.1, 0, np.int8, (-8, 7))))).check_whole()


def test_a_tensor_read_with_other_parameters(b):
    x = b.input(IMAGE)
    reread = b.dequantize(x.arguments["input"], Quant(0.05, 17))
    Compiled(b.returns(b.op("add.Tensor", self=x, other=reread))).check_whole()


@pytest.mark.parametrize("shape", [[], [2, 1, 3, 2, 2, 3], [2, 3, 2, 1, 2, 2, 3]])
def test_low_and_high_ranks(b, shape):
    x, alternating = b.input(shape), b.input([n if i % 2 else 1 for i, n in enumerate(shape)])
    outputs = [
        b.op("mul.Tensor", self=x, other=alternating),
        b.op("hardswish", self=x),
        b.op("amax", self=x, dim=list(range(0, len(shape), 2))),
        b.op("permute_copy", self=x, dims=list(range(len(shape)))[::-1]),
    ]
    if shape:
        outputs += [
            b.op("pad", self=x, pad=[1, 1, 0, 1], mode="reflect"),
            b.op("cat", tensors=[x, x], dim=2),
            b.op("softmax.int", self=x, dim=2),
            b.op("slice_copy.Tensor", self=x, dim=-1, step=2),
        ]
    Compiled(b.returns(*outputs)).check_whole(2)


def test_a_transpose_of_rank_7_is_split(b):
    x = b.input([2] * 7)
    compiled = Compiled(b.returns(b.op("permute_copy", x.quant, self=x, dims=[6, 5, 4, 3, 2, 1, 0]))).check_whole(0)
    assert compiled.layers == ["TRANSPOSE", "TRANSPOSE"]
