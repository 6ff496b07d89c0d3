"""The tiny models of `nforge doctor --forms`. tools/generate stores them, with the reference's results, for the CLI."""

import base64

from tests.support.builder import QUANTIZE, Builder, Quant

IMAGE, BATCH, DEEP = [1, 4, 4, 5], [2, 4, 3, 3], [2, 2, 2, 2, 3]
SYMMETRIC = Quant(2 / 127)
ACTIVATIONS = {"relu": (0, None), "relu6": (0, 6), "relu_n1_to_1": (-1, 1)}
# A range that is wider than the activation's, so that the activation is not left to saturation.
WIDE = Quant(1 / 16)
MODELS = {}


def model(name, make, shape=IMAGE, *, quant=None, low=-2.0, keeps_scale=False, activation=None, steps=1):
    """`make` takes the builder and the input, and returns a float result."""

    def build():
        b = Builder()
        x = b.input(shape, low, quant=quant)
        y = make(b, x)
        if activation:
            y = b.call("clamp", self=y, min=activation[0], max=activation[1])
        return b.returns(b.quantized(y, WIDE if activation else x.quant if keeps_scale else None)).prune(), steps

    assert name not in MODELS, name
    MODELS[name] = build


def call(op, **arguments):
    """An argument that is a function gets the builder and the input."""

    def make(b, x):
        values = {key: value(b, x) if callable(value) else value for key, value in arguments.items()}
        return b.call(op, **({} if values.keys() & {"input", "tensors", "query"} else {"self": x}) | values)

    return make


def conv(channels=4, **arguments):
    return lambda b, x: b.conv(x, channels, **arguments)


def itself(b, x):
    return x


def other(shape=None):
    return lambda b, x: b.input(shape or x.shape, quant=x.quant)


def constant(shape):
    return lambda b, x: b.quantized_constant(b.random.uniform(-1.5, 1.5, shape))


def add_filters():
    for kind, common in {"conv": {}, "depthwise": {"groups": 4}}.items():
        for trait, arguments in {
            "valid": {},
            "same": {"padding": 1},
            "strided": {"stride": 2},
            "dilated": {"dilation": (1, 2)},
            "one_scale": {"per_channel": False},
        }.items():
            model(f"{kind}_{trait}", conv(**common, **arguments))
        model(f"{kind}_batch", conv(**common), BATCH)
        for name, bounds in ACTIVATIONS.items():
            model(f"{kind}_{name}", conv(**common), activation=bounds)
    model("conv_pointwise", conv(kernel=(1, 1)))
    model("depthwise_multiplier", conv(8, groups=4))
    model("depthwise_one_channel", lambda b, x: b.conv(x, 8), [1, 1, 4, 5])
    model("transpose_conv", conv(transposed=True))
    model("transpose_conv_strided", conv(transposed=True, stride=2, padding=1))
    model("transpose_conv_one_scale", conv(transposed=True, per_channel=False))
    model("transpose_conv_batch", conv(transposed=True), BATCH)
    model("linear", lambda b, x: b.linear(x, 6), [2, 16])
    model("linear_per_channel", lambda b, x: b.linear(x, 6, axis=0), [2, 16])
    for name, bounds in ACTIVATIONS.items():
        model(f"linear_{name}", lambda b, x: b.linear(x, 6), [2, 16], activation=bounds)
    for trait, shape, operand in [
        ("", [2, 3, 4], other([2, 4, 5])),
        ("_broadcast", [2, 3, 4], other([1, 4, 5])),
        ("_itself", [2, 4, 4], itself),
        ("_constant", [2, 3, 4], lambda b, x: b.weights([2, 4, 5], None)),
        ("_rank_5", [2, 1, 2, 2, 3], other([1, 2, 1, 3, 2])),
    ]:
        model(f"matmul{trait}", call("matmul", other=operand), shape, quant=SYMMETRIC)


def add_elementwise():
    for op in ("add.Tensor", "sub.Tensor", "mul.Tensor", "maximum", "minimum"):
        kind, rescales = op.removesuffix(".Tensor"), op.endswith(".Tensor")
        for trait, shape, operand in [
            ("", IMAGE, other()),
            ("_broadcast", IMAGE, other([1, 4, 1, 1])),
            ("_constant", IMAGE, constant([4, 1, 5])),
            ("_itself", IMAGE, itself),
            ("_rank_5", DEEP, other([2, 1, 2, 1, 3])),
        ]:
            model(kind + trait, call(op, other=operand), shape, keeps_scale=not rescales)
        for name, bounds in ACTIVATIONS.items() if rescales else []:
            model(f"{kind}_{name}", call(op, other=other()), activation=bounds)
    unary = {name: call(name) for name in ("abs", "exp", "log", "rsqrt", "sigmoid", "tanh", "hardswish")}
    unary["leaky_relu"] = call("leaky_relu", negative_slope=0.1)
    unary["prelu"] = call("prelu", weight=lambda b, x: constant([x.shape[1]])(b, x))
    unary["softmax"] = call("softmax.int", dim=-1)
    for name, make in unary.items():
        low, steps = 0.3 if name in ("log", "rsqrt") else -2.0, 2 if name == "hardswish" else 1
        model(name, make, [3, 8], low=low, steps=steps)
        model(f"{name}_rank_5", make, DEEP, low=low, steps=steps)
    for name, bounds in (ACTIVATIONS | {"relu_0_to_1": (0, 1)}).items():
        model(name, itself, [3, 8], activation=bounds)
        model(f"{name}_rank_5", itself, DEEP, activation=bounds)
    model("leaky_relu_steep", call("leaky_relu", negative_slope=1.5))
    model("leaky_relu_negative", call("leaky_relu", negative_slope=-0.5))
    model("requantize", lambda b, x: b.call("clone", self=b.quantized(b.call("abs", self=x), x.quant)), [3, 8])


def add_windows():
    for kind in ("max", "avg"):
        for trait, shape, arguments in [
            ("", IMAGE, {"stride": [1, 1]}),
            ("_strided", IMAGE, {"stride": [2, 2]}),
            ("_padded", IMAGE, {"stride": [1, 1], "padding": [1, 1]}),
            ("_batch", BATCH, {}),
        ]:
            pool = call(f"{kind}_pool2d", kernel_size=[3, 3], **arguments)
            model(f"{kind}_pool{trait}", pool, shape, keeps_scale=True)
    same = call("avg_pool2d", kernel_size=[3, 3], stride=[1, 1], padding=[1, 1], count_include_pad=False)
    model("avg_pool_same", same, keeps_scale=True)
    nearest = call("upsample_nearest2d.vec", input=itself, output_size=[8, 10], scale_factors=None)
    model("resize_nearest", nearest, keeps_scale=True)
    for name, size, aligned in [("resize_bilinear", [8, 10], False), ("resize_bilinear_aligned", [7, 9], True)]:
        resize = call(
            "upsample_bilinear2d.vec", input=itself, output_size=size, align_corners=aligned, scale_factors=None
        )
        model(name, resize, keeps_scale=True)


def add_moves():
    """Rank 3 keeps its axes on the NPU, where an image's would move."""
    cube = [3, 4, 5]
    for kind, op in {"mean": "mean.dim", "sum": "sum.dim_IntList", "amax": "amax", "amin": "amin"}.items():
        for trait, shape, axes in [
            ("last", cube, [2]),
            ("outer", cube, [1]),
            ("several", cube, [0, 2]),
            ("rank_5", DEEP, [0, 2, 4]),
        ]:
            model(f"{kind}_{trait}", call(op, dim=axes, keepdim=True), shape, keeps_scale=True)
    for kind, arguments in {"pad": {}, "pad_value": {"value": -1.25}, "pad_reflect": {"mode": "reflect"}}.items():
        for trait, shape, amounts in [
            ("last", cube, [1, 2]),
            ("outer", cube, [0, 0, 2, 1]),
            ("several", cube, [1, 0, 0, 1]),
            ("rank_5", DEEP, [1, 0, 0, 1, 1, 1]),
        ]:
            model(f"{kind}_{trait}", call("pad", pad=amounts, **arguments), shape, keeps_scale=True)
    for trait, shape, axis in [("last", cube, 2), ("outer", cube, 1), ("rank_5", DEEP, 3)]:
        model(f"slice_{trait}", call("slice_copy.Tensor", dim=axis, start=1), shape, keeps_scale=True)
        join = call("cat", tensors=lambda b, x: [x, other()(b, x)], dim=axis)
        model(f"concat_{trait}", join, shape, keeps_scale=True)
    model("concat_itself", call("cat", tensors=lambda b, x: [x, x, x], dim=1), cube, keeps_scale=True)
    with_constant = call("cat", tensors=lambda b, x: [x, constant(cube)(b, x)], dim=1)
    model("concat_constant", with_constant, cube, keeps_scale=True)
    model("transpose", call("permute_copy", dims=[2, 0, 1]), cube, keeps_scale=True)
    model("transpose_rank_5", call("permute_copy", dims=[4, 3, 2, 1, 0]), DEEP, keeps_scale=True)
    model("reshape", lambda b, x: b.call("view_copy", self=b.op("abs", x.quant, self=x), size=[-1]), keeps_scale=True)


def add_composites():
    """Each is several operators, in which the converter's rounding may add up."""
    rows, gains = [4, 24], lambda b, x: b.constant(b.random.uniform(0.5, 1.5, x.shape[1]))
    for name in ("gelu", "elu", "mish", "softplus"):
        model(name, call(name), [3, 8])
    model("sqrt", call("sqrt"), [3, 8], low=0.3)
    model("square", call("pow.Tensor_Scalar", exponent=2), [3, 8])
    model("divide", call("div.Tensor", other=lambda b, x: b.input([3, 1], 0.5)), [3, 8], steps=2)
    model("layer_norm", call("layer_norm", input=itself, normalized_shape=[24], weight=gains), rows, steps=3)
    model("rms_norm", call("rms_norm", input=itself, normalized_shape=[24], weight=gains), rows, steps=3)
    model("group_norm", call("group_norm", input=itself, num_groups=2, weight=gains), steps=3)
    model("instance_norm", call("group_norm", input=itself, num_groups=4), steps=3)
    length = call("linalg_vector_norm", dim=[1], keepdim=True)
    model("l2_normalization", call("div.Tensor", other=length), rows, steps=3)
    for name, is_causal in [("attention", False), ("attention_causal", True)]:
        attend = call("scaled_dot_product_attention", query=itself, key=other(), value=other(), is_causal=is_causal)
        model(name, attend, [2, 4, 8], quant=SYMMETRIC, steps=3)
    model("flip", call("flip", dims=[3]), keeps_scale=True)
    model("roll", call("roll", shifts=[1], dims=[2]), keeps_scale=True)
    model("index", call("index_select", dim=3, index=lambda b, x: b.constant([4, 0, 1], "int64")), keeps_scale=True)
    sized = {"input": itself, "output_size": [3, 7], "scale_factors": None}
    model("resize_nearest_any_size", call("upsample_nearest2d.vec", **sized), keeps_scale=True)
    model(
        "resize_bilinear_any_size",
        call("upsample_bilinear2d.vec", **sized, align_corners=False),
        keeps_scale=True,
        steps=2,
    )
    model("transpose_conv_stride_3", conv(transposed=True, stride=3))


add_filters()
add_composites()
add_elementwise()
add_windows()
add_moves()


def main():
    print("# Written by tools/generate from tests/forms/models.py. Name, steps allowed, and in base64 the graph,")
    print("# the int8 result that is expected, and each int8 input.")
    for name, build in MODELS.items():
        b, steps = build()
        graph = b.proto()
        for node in graph.nodes:
            node.ClearField("origin")
        inputs = [node for node in b.nodes if node.op == QUANTIZE and node.arguments["input"].op == "input"]
        values = [node.value.tobytes() for node in (b.outputs[0].arguments["input"], *inputs)]
        print(name, steps, *(base64.b64encode(data).decode() for data in (graph.SerializeToString(), *values)))


if __name__ == "__main__":
    main()
