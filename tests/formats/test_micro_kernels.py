"""The compiler's table of what TFLite Micro runs, against TFLite Micro, and the forms that it writes instead."""

import multiprocessing
import re

import numpy as np
import pytest
from onnx import TensorProto

from tests.formats import onnx_maker
from tests.formats.litert_maker import Maker, schema
from tests.formats.runtimes import compile_whole, largest_error, litert, micro, onnx_runtime, random_inputs
from tests.support.protos import ROOT

TYPES = ["float32", "int8", "uint8", "int16", "int32", "int64", "bool"]
S = [1, 4, 4, 4]
PADS = [[0, 0], [1, 1], [1, 1], [0, 0]]
WINDOW = {"strideH": 1, "strideW": 1}
POOL = {"options": "Pool2D", "filterHeight": 1, "filterWidth": 1, **WINDOW}
X = "another input"


def case(*operands, shape=S, out=None, scale=None, first=S, outputs=1, data=0, **fields):
    """`operands` follow or, by `data`, surround the input. `scale` is that of an int8 result."""

    def build(m, kind, dtype):
        def quant_of(name):
            if name in ("int32", "int64") and kind != "QUANTIZE":
                return None
            return (2**-12, 0) if name == "int16" else (0.05, 0)

        quant = quant_of(dtype)

        def operand(value):
            if value is X or callable(value):
                return m.input(first, dtype, quant) if value is X else value(m, dtype, quant)
            return m.constant(value)

        inputs = list(map(operand, operands))
        inputs.insert(data, m.input(first, dtype, quant))
        own = {"int8": scale, "int16": (2**-15, 0)}.get(dtype, quant) if scale else quant_of(out or dtype)
        results = [m.tensor(shape, out or dtype, own) for _ in range(outputs)]
        m.add(kind, inputs, results, **fields)
        return results

    return build


def weights(*shape):
    def make(m, dtype, _):
        return m.constant(
            np.ones(shape, "int8" if dtype == "int16" else dtype), None if dtype == "float32" else (0.01, 0)
        )

    return make


def filled(*shape):
    return lambda m, dtype, quant: m.constant(np.ones(shape, dtype), quant)


CASES = {
    "ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOG LOGICAL_NOT NEG RELU RELU6 RELU_0_TO_1 ROUND RSQRT SIGN SIN SQRT "
    "SQUARE ZEROS_LIKE": case(),
    "ADD_N FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM POW SQUARED_DIFFERENCE": case(X),
    "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL": case(X, out="bool"),
    **{kind.upper(): case(X, options=kind) for kind in ("Add", "Sub", "Mul", "Div")},
    "PRELU": case(weights(4)),
    "LEAKY_RELU": case(options="LeakyRelu", alpha=0.1),
    "LOGISTIC": case(scale=(1 / 256, -128)),
    "TANH": case(scale=(1 / 128, 0)),
    "L2_NORMALIZATION": case(scale=(1 / 128, 0), options="L2Norm"),
    "SOFTMAX": case(scale=(1 / 256, -128), options="Softmax", beta=1),
    "LOG_SOFTMAX": case(scale=(1 / 16, 127)),
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": case(**POOL),
    "CONV_2D": case(weights(4, 1, 1, 4), options="Conv2D", **WINDOW),
    "DEPTHWISE_CONV_2D": case(weights(1, 1, 1, 4), options="DepthwiseConv2D", depthMultiplier=1, **WINDOW),
    "TRANSPOSE_CONV": case(S, weights(4, 1, 1, 4), data=2, options="TransposeConv", **WINDOW),
    "FULLY_CONNECTED": case(weights(4, 4), first=[4, 4], shape=[4, 4], options="FullyConnected"),
    "BATCH_MATMUL": case(X, options="BatchMatMul"),
    "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ALL REDUCE_ANY": case([3], shape=[1, 4, 4], options="Reducer"),
    "ARG_MAX": case([3], shape=[1, 4, 4], out="int32", options="ArgMax", outputType=schema.TensorType.INT32),
    "ARG_MIN": case([3], shape=[1, 4, 4], out="int32", options="ArgMin", outputType=schema.TensorType.INT32),
    "CUMSUM": case([3], options="Cumsum"),
    "RESIZE_BILINEAR": case([8, 8], shape=[1, 8, 8, 4], options="ResizeBilinear"),
    "RESIZE_NEAREST_NEIGHBOR": case([8, 8], shape=[1, 8, 8, 4], options="ResizeNearestNeighbor"),
    "RESHAPE BROADCAST_TO": case(S),
    "SQUEEZE": case(shape=S[1:], options="Squeeze"),
    "EXPAND_DIMS": case([0], shape=[1, *S]),
    "SHAPE": case(shape=[4], out="int32"),
    "TRANSPOSE": case([0, 2, 1, 3]),
    "REVERSE_V2": case([1]),
    "TILE": case([1, 1, 1, 1]),
    "SLICE": case([0, 0, 0, 0], S),
    "STRIDED_SLICE": case([0, 0, 0, 0], S, [1, 1, 1, 1], options="StridedSlice"),
    "SPLIT": case([3], data=1, shape=[1, 4, 4, 2], outputs=2, options="Split", numSplits=2),
    "SPLIT_V": case([2, 2], [3], shape=[1, 4, 4, 2], outputs=2, options="SplitV", numSplits=2),
    "UNPACK": case(shape=S[1:], options="Unpack", num=1),
    "PACK": case(X, shape=[2, *S], options="Pack", valuesCount=2),
    "CONCATENATION": case(X, shape=[2, 4, 4, 4], options="Concatenation"),
    "PAD": case(PADS, shape=[1, 6, 6, 4]),
    "PADV2": case(PADS, filled(1), shape=[1, 6, 6, 4]),
    "MIRROR_PAD": case(PADS, shape=[1, 6, 6, 4], options="MirrorPad"),
    "GATHER": case([0], options="Gather"),
    "GATHER_ND": case([[0]]),
    "EMBEDDING_LOOKUP": case([0], data=1),
    "SELECT_V2": case(lambda m, *_: m.input(S, "bool"), X, data=1),
    "FILL": case(S, data=1, first=[]),
    "DYNAMIC_UPDATE_SLICE": case(X, [0, 0, 0, 0]),
    "DEPTH_TO_SPACE": case(shape=[1, 8, 8, 1], options="DepthToSpace", blockSize=2),
    "SPACE_TO_DEPTH": case(shape=[1, 2, 2, 16], options="SpaceToDepth", blockSize=2),
    "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND": case([1, 1], [[0, 0], [0, 0]]),
    "DEQUANTIZE": case(out="float32"),
}
FORMS = {kind: [(build, dtype) for dtype in TYPES] for kinds, build in CASES.items() for kind in kinds.split()}
# These two kernels read any type as booleans.
FORMS |= {kind: [(case(X), "bool")] for kind in ("LOGICAL_AND", "LOGICAL_OR")}
FORMS["CAST"] = [(case(out=out), dtype) for dtype in TYPES for out in TYPES]
FORMS["QUANTIZE"] = [(case(out=out), dtype) for dtype in TYPES[:5] for out in TYPES[1:5]]
for rank in (4, 5, 6):
    sizes, axes = {"first": [2] * rank, "shape": [2] * rank}, list(range(rank))
    FORMS["LESS"].append((case(filled(2), out="bool", **sizes), "float32"))
    FORMS["PRELU"].append((case(filled(2), **sizes), "float32"))
    FORMS["TRANSPOSE"].append((case(axes[::-1], **sizes), "float32"))
    FORMS["SLICE"].append((case([0] * rank, [2] * rank, **sizes), "float32"))
    FORMS["PAD"].append((case([[0, 0]] * rank, **sizes), "float32"))
NOT_IN_NXPS_BUILD = {"REDUCE_MIN", "REDUCE_ALL", "REVERSE_V2", "DYNAMIC_UPDATE_SLICE"}
# These keep state or call subgraphs. Whole models in the other tests have them.
NOT_PROBED = "AssignVariable BroadcastArgs CallOnce If ReadVariable Svdf UnidirectionalSequenceLSTM VarHandle While"


def invoke(data):
    ports = schema.ModelT.InitFromPackedBuf(data, 0).subgraphs[0]
    types = {getattr(schema.TensorType, name.upper()): name for name in TYPES}
    micro(data, [[np.ones(ports.tensors[i].shape, types[ports.tensors[i].type]) for i in ports.inputs]])


def runs_on_micro(data):
    """In a process of its own, since a kernel may abort."""
    (child := multiprocessing.get_context("fork").Process(target=invoke, args=[data])).start()
    child.join()
    return child.exitcode == 0


@pytest.mark.parametrize("kind", FORMS)
def test_the_table_says_what_runs(kind, tmp_path, capfd):
    wrong = []
    for number, (build, dtype) in enumerate(FORMS[kind]):
        m = Maker()
        data = m.returns(*build(m, kind, dtype), m.conv(m.input(S)))
        missing = compile_whole(data, tmp_path, "--rewrites=none")[1]["whole_model"]["missing_kernels"]
        # Some kernels only print that they lack a type.
        runs = runs_on_micro(data) and "not supported" not in capfd.readouterr().err
        capfd.readouterr()
        runs &= kind not in NOT_IN_NXPS_BUILD
        wrong += [(number, dtype, missing)] * (runs == bool(missing))
    assert wrong == []


def test_the_cases_cover_the_table():
    table = (ROOT / "core/builtins/micro_kernels.cc").read_text().split("kBuiltinKernels[] =")[1]
    methods = set(" ".join(re.findall(r'"([\w ]+)"', table.split("};")[0])).split()) - set(NOT_PROBED.split())
    assert {method.upper() for method in methods} <= {kind.replace("_", "") for kind in FORMS}


def mask(m, x):
    return m.op("Greater", x, 0.1)


def stored(m, x, dtype=np.int8, scale=0.02):
    return m.op("QuantizeLinear", x, scale, dtype(20))


def large_integers(m, x):
    table = np.array([2**31 - 1, -(2**31), 2**24 + 1, -7, 0, 123456789], np.int32)
    return m.op("Gather", table, m.op("ArgMax", x, axis=2, keepdims=0))


WRITTEN = {
    "mask transposed": lambda m, x: m.op("Transpose", mask(m, x), perm=[0, 2, 3, 1]),
    "mask padded": lambda m, x: m.op("Pad", mask(m, x), np.array([0, 0, 1, 0, 0, 0, 0, 2])),
    "mask gathered": lambda m, x: m.op("Gather", mask(m, x), m.op("ArgMax", x, axis=2), axis=2),
    "bytes": lambda m, x: m.op("Cast", m.op("Clip", m.op("Mul", x, 90.0), 0.0, 255.0), to=TensorProto.UINT8),
    "mask as bytes": lambda m, x: m.op("Cast", mask(m, x), to=TensorProto.UINT8),
    "bytes widened": lambda m, x: m.op("Cast", stored(m, x, np.uint8, 1 / 64), to=TensorProto.INT32),
    "large integers": large_integers,
    "large integers transposed": lambda m, x: m.op("Transpose", large_integers(m, x), perm=[2, 0, 1]),
    "integers chosen": lambda m, x: m.op("Where", mask(m, x), np.int32(3), np.int32(-(2**30) - 1)),
    "stored values compared": lambda m, x: m.op("Less", stored(m, x, scale=1 / 64), stored(m, x, scale=1 / 16)),
    "bytes compared": lambda m, x: m.op("Equal", stored(m, x, np.uint8, 1 / 4), np.uint8(22)),
    "stored values chosen": lambda m, x: m.op("Where", mask(m, x), stored(m, x, scale=1 / 64), np.int8(-3)),
    "five axes compared": lambda m, x: m.op("Less", m.op("Reshape", x, np.array([2, 4, 6, 2, 5])), m.noise(2, 5)),
    "negative indices": lambda m, x: m.op(
        "Gather", m.noise(9, 3), m.op("Cast", m.op("Clip", m.op("Mul", x, 4.0), -9.0, 8.0), to=TensorProto.INT64)
    ),
}


@pytest.mark.parametrize("name", WRITTEN)
def test_integers_and_masks_get_forms_that_both_runtimes_run(name, tmp_path):
    m = onnx_maker.Maker()
    source = m.returns(WRITTEN[name](m, m.rounded(m.input(onnx_maker.IMAGE), 1 / 32))).SerializeToString()
    ours, manifest = compile_whole(source, tmp_path)
    assert manifest["whole_model"]["missing_kernels"] == []
    # Away from ties, which the runtimes break differently.
    rows = [[np.round(x * 2) / 2] for (x,) in random_inputs(ours)]
    for run in (litert, micro):
        assert largest_error(run(ours, rows), onnx_runtime(source, rows)) == 0
