"""Each ONNX operator between a dequantize and a quantize, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.formats.onnx_maker import IMAGE, STEP, Maker
from tests.formats.runtimes import compile_whole, largest_error, litert, micro, onnx_runtime, random_inputs, reasons_of
from tests.support.compiled import run_on
from tests.support.pte import Preview, as_tensor

LAST = 2**63 - 1
LIKE_PYTORCH = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def plain(op_type, *operands, **attributes):
    return lambda m, x: m.op(op_type, x, *operands, **attributes)


def filtered(op_type, *shape, axis=0, **attributes):
    return lambda m, x: m.op(op_type, x, m.weights(*shape, axis=axis), **attributes)


def after(first, second):
    return lambda m, x: second(m, first(m, x))


def positive(m, x):
    return m.rounded(m.op("Add", m.rounded(m.op("Abs", x)), 0.5))


def with_other(op_type):
    return lambda m, x: m.op(
        op_type, x, m.rounded(m.op("Transpose", m.op("Slice", x, [0], [1], [1]), perm=[1, 0, 2, 3]))
    )


def computed_shape(m, x):
    sizes = m.op("Shape", x)
    half = m.op("Div", m.op("Gather", sizes, 1), 2)
    area = m.op(
        "Cast",
        m.op("Mul", m.op("Cast", m.op("ReduceProd", m.op("Shape", x, start=-2)), to=TensorProto.FLOAT), 2.0),
        to=TensorProto.INT64,
    )
    return m.op("Reshape", x, m.op("Concat", [0], m.op("Unsqueeze", half, [0]), area, axis=0))


def guarded_squeeze(m, x):
    def branch(op_type, *inputs):
        return helper.make_graph(
            [helper.make_node(op_type, inputs, [op_type])], op_type, [], [helper.make_empty_tensor_value_info(op_type)]
        )

    is_one = m.op("Equal", m.op("Gather", m.op("Shape", x), [0]), [1])
    return m.op("If", is_one, then_branch=branch("Squeeze", x, m.constant([0])), else_branch=branch("Identity", x))


def stored(op_type, *operands, **attributes):
    """It works on the 8-bit tensor itself."""

    def build(m, x):
        parameters = (STEP, np.uint8(120))
        result = m.op(op_type, m.op("QuantizeLinear", x, *parameters), *operands, **attributes)
        return m.op("DequantizeLinear", result, *parameters)

    return build


def recurrent(op_type, gates, **attributes):
    def build(m, x):
        directions = 1 + (attributes.get("direction") == "bidirectional")
        weights = [m.noise(directions, gates * 5, size) * 4 for size in (10, 5)]
        sequence = m.op("Reshape", x, [8, 6, 10])
        return m.op(
            op_type, sequence, *weights, m.noise(directions, gates * 10), hidden_size=5, outputs=2, **attributes
        )

    return build


def normalizing(op_type, *shapes, **attributes):
    return lambda m, x: m.op(op_type, x, *(m.random.uniform(0.5, 1, shape) for shape in shapes), **attributes)


as_rows, as_sequence = plain("Reshape", [-1, 10]), plain("Reshape", [1, 8, 60])
ON_THE_NPU = {
    "conv": lambda m, x: m.op("Conv", x, m.weights(4, 8, 3, 3), m.noise(4), pads=[1, 1, 1, 1]),
    "conv_uneven": filtered("Conv", 4, 8, 3, 2, pads=[0, 2, 1, 0], strides=[2, 1], dilations=[1, 2]),
    "conv_same_lower": filtered("Conv", 8, 1, 2, 2, auto_pad="SAME_LOWER", group=8),
    "conv_1d": after(as_sequence, filtered("Conv", 4, 4, 5, pads=[4, 0], group=2)),
    "conv_float_weights": lambda m, x: m.op("Conv", x, m.rounded(m.noise(4, 8, 1, 1), 0.01)),
    "transposed": filtered(
        "ConvTranspose", 8, 4, 3, 3, axis=1, strides=[2, 2], pads=[1, 1, 1, 1], output_padding=[1, 1]
    ),
    "transposed_same": filtered("ConvTranspose", 8, 4, 3, 3, axis=1, strides=[2, 2], auto_pad="SAME_UPPER"),
    "transposed_larger": filtered("ConvTranspose", 8, 4, 2, 2, axis=1, strides=[2, 2], output_padding=[1, 0]),
    "gemm": after(as_rows, lambda m, x: m.op("Gemm", x, m.weights(7, 10), m.noise(7), transB=1)),
    "gemm_scaled": after(
        as_rows, lambda m, x: m.op("Gemm", x, m.weights(48, 7, axis=1), [0.25], transA=1, alpha=0.5, beta=2.0)
    ),
    "matmul": filtered("MatMul", 10, 7, axis=1),
    "matmul_of_activations": lambda m, x: m.op("MatMul", x, m.rounded(m.op("Transpose", x, perm=[0, 1, 3, 2]))),
    "max_pool": plain("MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1),
    "max_pool_same": plain("MaxPool", kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    "average_pool": plain("AveragePool", kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
    "average_pool_uneven": plain("AveragePool", kernel_shape=[3, 2], pads=[0, 0, 1, 1], strides=[2, 1]),
    "average_pool_counting": plain("AveragePool", kernel_shape=[3, 3], pads=[0, 2, 1, 0], count_include_pad=1),
    "global_average": plain("GlobalAveragePool"),
    "global_max": plain("GlobalMaxPool"),
    "batch_norm": normalizing("BatchNormalization", 8, 8, 8, 8),
    **{name: with_other(name) for name in ("Add", "Sub", "Mul", "Max", "Min")},
    "division_by_constant": plain("Div", 3.0),
    "square": plain("Pow", 2.0),
    **{
        name: plain(name)
        for name in ("Relu", "LeakyRelu", "HardSwish", "Sigmoid", "Tanh", "Neg", "Abs", "Exp", "Softmax", "HardSigmoid")
    },
    "log": after(positive, plain("Log")),
    "clip": plain("Clip", -1.0, 1.0),
    "clip_above": plain("Clip", "", 0.7),
    "prelu": plain("PRelu", np.linspace(0.1, 0.8, 8).reshape(8, 1, 1)),
    "mean": plain("ReduceMean", [2, -1], keepdims=0),
    "sum": plain("ReduceSum", [1]),
    "reduce_min": plain("ReduceMin", [1, 3]),
    "computed_shape": computed_shape,
    "guarded_squeeze": guarded_squeeze,
    "flatten": plain("Flatten", axis=-2),
    "transpose": plain("Transpose"),
    "slice": plain("Slice", [1, -1], [LAST, -LAST], [1, -1], [3, -2]),
    "split": plain("Split", axis=1, num_outputs=3, outputs=3),
    "concat": lambda m, x: m.op("Concat", *[x] * 12, axis=-1),
    "gather": plain("Gather", [[0, -1], [2, 2]], axis=2),
    **{
        f"pad_{mode}": plain("Pad", [0, 0, 1, 2, 0, 0, 2, 0], mode=mode)
        for mode in ("constant", "reflect", "edge", "wrap")
    },
    "pad_cutting": plain("Pad", [-1, 2], 1.5, [-1]),
    "expand": after(plain("Unsqueeze", [2]), plain("Expand", [1, 3, 1, 1])),
    "tile": plain("Tile", [1, 1, 2, 3]),
    **{f"depth_to_space_{mode}": plain("DepthToSpace", blocksize=2, mode=mode) for mode in ("DCR", "CRD")},
    "space_to_depth": plain("SpaceToDepth", blocksize=2),
    "nearest": plain("Resize", "", [1.0, 1.0, 2.0, 3.0], **LIKE_PYTORCH),
    "nearest_any_size": plain("Resize", "", "", [1, 8, 9, 7]),
    "bilinear": plain(
        "Resize", "", "", [1, 8, 12, 20], mode="linear", coordinate_transformation_mode="pytorch_half_pixel"
    ),
    "stored_max_pool": stored("MaxPool", kernel_shape=[2, 2]),
    "stored_pad": stored("Pad", [0, 0, 1, 1, 0, 0, 0, 0], np.uint8(100)),
}
FUNCTIONS = {
    **{
        name: plain(name)
        for name in [
            "Erf",
            "Sin",
            "Cos",
            "Floor",
            "Ceil",
            "Sign",
            "Softplus",
            "Softsign",
            "Mish",
            "Gelu",
            "Selu",
            "Celu",
        ]
    },
    "gelu_tanh": plain("Gelu", approximate="tanh"),
    "elu": plain("Elu", alpha=0.5),
    **{name: after(positive, plain(name)) for name in ("Sqrt", "Reciprocal")},
    "cube": plain("Pow", 3.0),
    "transposed_stride_3": filtered("ConvTranspose", 8, 4, 3, 3, axis=1, strides=[3, 3]),
}
# The NPU rounds tensors inside these.
COMPOSITES = {
    "lp_norm": plain("LpNormalization"),
    "layer_norm": normalizing("LayerNormalization", (6, 10), (6, 10), axis=2),
    "instance_norm": normalizing("InstanceNormalization", 8, 8),
    "group_norm": normalizing("GroupNormalization", 8, 8, num_groups=2),
    "bilinear_any_size": plain("Resize", "", "", [1, 8, 9, 7], mode="linear"),
}
ELSEWHERE = {
    **FUNCTIONS,
    **COMPOSITES,
    "LogSoftmax": plain("LogSoftmax"),
    "division": lambda m, x: m.op("Div", x, positive(m, x)),
    "reduce_l2": plain("ReduceL2", [1]),
    "cumsum": plain("CumSum", np.int32(-1)),
    "where": lambda m, x: m.op("Where", m.op("Not", m.op("Less", x, 0.32)), x, -1.0),
    "argmax": after(plain("ArgMax", axis=1), plain("Cast", to=TensorProto.FLOAT)),
    "linear_asymmetric": plain(
        "Resize", "", [1.0, 1.0, 2.0, 2.0], mode="linear", coordinate_transformation_mode="asymmetric"
    ),
    "lstm": recurrent("LSTM", 4, direction="bidirectional"),
    "gru": recurrent("GRU", 3, direction="reverse"),
    "gru_as_pytorch": recurrent("GRU", 3, linear_before_reset=1),
}
CASES = ON_THE_NPU | ELSEWHERE


def model_of(build):
    m = Maker()
    outputs = build(m, m.rounded(m.input(IMAGE)))
    # A ReLU gives the converter something to keep, even if the operator is a view.
    return m.returns(
        *map(m.rounded, np.atleast_1d(outputs).tolist()), m.rounded(m.op("Relu", m.nodes[1].output[0]))
    ).SerializeToString()


def models():
    return map(model_of, CASES.values())


@pytest.mark.parametrize("target", ["imxrt700", "mcxn94x", "cpu"])
@pytest.mark.parametrize("name", CASES)
def test_it_is_within_one_step(name, target, tmp_path):
    source = model_of(CASES[name])
    # Another level may round what the model has in float.
    rewrites = "all" if name in ON_THE_NPU else "exact"
    ours, manifest = compile_whole(source, tmp_path, f"--target={target}", f"--rewrites={rewrites}")
    if name in ON_THE_NPU and target == "imxrt700":
        assert not manifest["fallbacks"]
    inputs = random_inputs(ours)
    expected = onnx_runtime(source, inputs)
    for run in (litert, micro):
        assert largest_error(run(ours, inputs), expected) < 1.01 * STEP, run.__name__


@pytest.mark.parametrize("name", FUNCTIONS | COMPOSITES)
def test_the_npu_has_it_unless_rewrites_are_exact(name, tmp_path):
    source = model_of(CASES[name])
    ours, manifest = compile_whole(source, tmp_path)
    # The input's range is two periods.
    assert reasons_of(manifest) == ({name: ["swinging_function"]} if name in ("Sin", "Cos") else {})
    inputs = random_inputs(ours)
    expected = onnx_runtime(source, inputs)
    for run in (litert, micro):
        assert largest_error(run(ours, inputs), expected) < (1.01 if name in FUNCTIONS else 3.01) * STEP, run.__name__


@pytest.mark.parametrize("name", CASES)
def test_it_can_become_a_pte(name, tmp_path):
    source = model_of(CASES[name])
    run = run_on(source, tmp_path, "--emit=preview-pte", "--rewrites=exact")
    assert run.returncode == 0, run.stderr
    x = np.random.default_rng(2).standard_normal(IMAGE).astype(np.float32)
    results = [y.numpy() for y in Preview((tmp_path / "out/model.pte").read_bytes())(as_tensor(x, []))]
    assert largest_error([results], onnx_runtime(source, [[x]])) < 1.01 * STEP
