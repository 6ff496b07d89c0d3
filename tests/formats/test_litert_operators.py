"""Each operator of a .tflite, after a convolution: it goes to the NPU, and gives the source's numbers."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from tests.compiler.test_operators import COMPOSITE_STEPS
from tests.formats.litert_maker import QUANT, SAME, VALID, Maker
from tests.formats.runtimes import compile_whole, largest_error, litert, micro, ports_of, random_inputs
from tests.support.litert import Model

IMAGE = [1, 6, 10, 8]
OTHER, PROBABILITY = (0.08, -20), (1 / 256, -128)
RELU, RELU_1, RELU6 = 1, 2, 3


def window(stride=1, padding=SAME, **more):
    return {"strideH": stride, "strideW": stride, "padding": padding, **more}


def conv(shape, out, per_channel=True, **options):
    return lambda m, x: m.op("CONV_2D", [x, *m.filter(x, shape, 0, per_channel)], out, "Conv2D", **options)


def depthwise(m, x, multiplier, **options):
    channels = m.shape(x)[3] * multiplier
    inputs = [x, *m.filter(x, [1, 3, 3, channels], 3)]
    return m.op(
        "DEPTHWISE_CONV_2D", inputs, [1, 6, 10, channels], "DepthwiseConv2D", depthMultiplier=multiplier, **options
    )


def transposed(size, out, **options):
    def build(m, x):
        weights, bias = m.filter(x, [4, size, size, 8])
        return m.op("TRANSPOSE_CONV", [m.constant(out), weights, x, bias], out, "TransposeConv", **options)

    return build


def pool(kind, size, out, **options):
    return lambda m, x: m.op(kind, [x], out, "Pool2D", filterHeight=size, filterWidth=size, **options)


def plain(kind, *operands, out=IMAGE, options=None, **more):
    """The operands are lists of integers."""
    return lambda m, x: m.op(kind, [x, *map(m.constant, operands)], out, options, **more)


def gather(indices):
    return plain("GATHER", indices, out=[*IMAGE[:3], *np.shape(indices)], options="Gather", axis=-1)


def several(kind, operands, shapes, options, **fields):
    def build(m, x):
        outputs = [m.tensor(shape) for shape in shapes]
        m.add(kind, [x if operand is None else m.constant(operand) for operand in operands], outputs, options, **fields)
        return outputs

    return build


def in_float(kind, quant):
    def build(m, x):
        real = m.op("DEQUANTIZE", [m.op("LOGISTIC", [x], IMAGE, quant=PROBABILITY)], IMAGE, dtype="float32")
        return m.op("QUANTIZE", [m.op(kind, [real], IMAGE, dtype="float32")], IMAGE, quant=quant)

    return build


def dilated_by_batches(m, x, pads_apart=False):
    block, none, quant = m.constant([2, 2]), m.constant([[0, 0], [0, 0]]), (0.05, 0)
    inputs = [m.conv(x, quant=quant), block, m.constant([[2, 2], [2, 2]])]
    if pads_apart:
        padding = m.constant([[0, 0], [2, 2], [2, 2], [0, 0]])
        inputs = [m.op("PAD", [inputs[0], padding], [1, 10, 14, 8], quant=quant), block, none]
    x = m.op("SPACE_TO_BATCH_ND", inputs, [4, 5, 7, 8], quant=quant)
    return m.op("BATCH_TO_SPACE_ND", [conv([8, 3, 3, 8], [4, 3, 5, 8], **window(1, VALID))(m, x), block, none], IMAGE)


def product(m, x):
    x = m.op("RESHAPE", [m.conv(x, quant=(0.05, 0)), m.constant([6, 10, 8])], [6, 10, 8], quant=(0.05, 0))
    return m.op("BATCH_MATMUL", [x, x], [6, 10, 10], "BatchMatMul", quant=(0.3, 0), adjY=True)


# These give the same bits.
EXACT = {
    "conv": conv([4, 3, 3, 8], [1, 6, 10, 4], **window(), fusedActivationFunction=RELU6),
    "conv_strided": conv([4, 3, 2, 8], [1, 3, 5, 4], False, **window(2), fusedActivationFunction=RELU_1),
    "conv_dilated": conv([4, 3, 3, 8], [1, 2, 6, 4], **window(1, VALID, dilationHFactor=2, dilationWFactor=2)),
    "depthwise": lambda m, x: depthwise(m, x, 1, **window(), fusedActivationFunction=RELU),
    "depthwise_multiplied": lambda m, x: depthwise(m, x, 2, **window()),
    "depthwise_of_one_channel": lambda m, x: depthwise(m, m.conv(x, 1), 32, **window()),
    "transposed": transposed(3, [1, 12, 20, 4], **window(2)),
    "transposed_valid": transposed(2, [1, 13, 20, 4], **window(2, VALID)),
    "fully_connected": lambda m, x: m.op(
        "FULLY_CONNECTED", [x, *m.filter(x, [50, 480], 0, False)], [1, 50], "FullyConnected"
    ),
    "fully_connected_per_channel": lambda m, x: m.op(
        "FULLY_CONNECTED", [x, m.filter(x, [8, 8])[0], -1], IMAGE, "FullyConnected", keepNumDims=True
    ),
    "batch_matmul": product,
    "max_pool": pool("MAX_POOL_2D", 3, [1, 3, 5, 8], **window(2), fusedActivationFunction=RELU),
    "max_pool_even": pool("MAX_POOL_2D", 2, IMAGE, **window()),
    "average_pool": pool("AVERAGE_POOL_2D", 2, [1, 3, 5, 8], **window(2, VALID)),
    "average_pool_same": pool("AVERAGE_POOL_2D", 3, [1, 3, 5, 8], **window(2)),
    "average_pool_even": pool("AVERAGE_POOL_2D", 2, IMAGE, **window()),
    "nearest": plain(
        "RESIZE_NEAREST_NEIGHBOR", [12, 30], out=[1, 12, 30, 8], options="ResizeNearestNeighbor", halfPixelCenters=True
    ),
    "bilinear": plain("RESIZE_BILINEAR", [12, 20], out=[1, 12, 20, 8], options="ResizeBilinear", halfPixelCenters=True),
    "add": lambda m, x: m.op("ADD", [x, m.conv(x, quant=OTHER)], IMAGE, "Add", fusedActivationFunction=RELU),
    "sub": lambda m, x: m.op("SUB", [m.noise([8], OTHER), x], IMAGE, "Sub", quant=(0.1, 0)),
    "mul": lambda m, x: m.op("MUL", [x, m.noise([], (0.01, -128))], IMAGE, "Mul"),
    "maximum": lambda m, x: m.op("MAXIMUM", [x, m.conv(x)], IMAGE),
    "prelu": lambda m, x: m.op("PRELU", [x, m.noise([1, 1, 8], (0.004, 0))], IMAGE, quant=OTHER),
    "leaky_relu": plain("LEAKY_RELU", options="LeakyRelu", alpha=0.1, quant=OTHER),
    "relu": plain("RELU", quant=(0.02, -128)),
    "logistic": plain("LOGISTIC", quant=PROBABILITY),
    "tanh": plain("TANH", quant=(1 / 128, 0)),
    "hard_swish": plain("HARD_SWISH", quant=OTHER),
    "softmax": plain("SOFTMAX", options="Softmax", beta=1.0, quant=PROBABILITY),
    "reduce_max": plain("REDUCE_MAX", [1, -2], out=[1, 8], options="Reducer"),
    "transpose": plain("TRANSPOSE", [0, 3, 1, 2], out=[1, 8, 6, 10]),
    "squeeze": plain("SQUEEZE", out=[6, 10, 8], options="Squeeze", squeezeDims=[0]),
    "slice": plain("SLICE", [0, 1, 2, 0], [1, -1, 3, 8], out=[1, 5, 3, 8]),
    "strided_slice": plain(
        "STRIDED_SLICE",
        [0, -2, 1, 0],
        [0, 0, 9, 0],
        [1, 1, 3, 2],
        out=[1, 3, 4],
        options="StridedSlice",
        beginMask=9,
        endMask=9,
        shrinkAxisMask=2,
    ),
    "reversed": plain(
        "STRIDED_SLICE", [0, 0, 0, 0], [0, 0, 0, 0], [1, -1, -1, 1], options="StridedSlice", beginMask=15, endMask=15
    ),
    "split": several("SPLIT", [3, None], [[1, 6, 10, 4]] * 2, "Split", numSplits=2),
    "split_v": several("SPLIT_V", [None, [3, -1], -2], [[1, 6, 3, 8], [1, 6, 7, 8]], "SplitV", numSplits=2),
    "unpack": several("UNPACK", [None], [[1, 10, 8]] * 6, "Unpack", num=6, axis=1),
    "pack": lambda m, x: m.op("PACK", [x, m.conv(x)], [1, 6, 10, 2, 8], "Pack", valuesCount=2, axis=3),
    "concatenation": lambda m, x: m.op(
        "CONCATENATION", [x, m.noise([1, 6, 10, 2])], [1, 6, 10, 10], "Concatenation", axis=-1
    ),
    "gather_one": gather(3),
    "gather_shuffle": gather([0, 4, 1, 5, 2, 6, 3, 7]),
    "gather_runs": gather([[5, 6, 7], [0, 2, 2]]),
    "gather_any": gather([7, 6, 5, 4, 3, 2, 1, 0, 7, 5, 3, 1]),
    "pad": plain("PAD", [[0, 0], [1, 0], [2, 3], [0, 0]], out=[1, 7, 15, 8]),
    "padv2": lambda m, x: m.op("PADV2", [x, m.constant([[0, 0], [1, 1], [0, 0], [0, 0]]), m.noise([1])], [1, 8, 10, 8]),
    "mirror_pad": plain("MIRROR_PAD", [[0, 0], [2, 1], [1, 1], [0, 0]], out=[1, 9, 12, 8], options="MirrorPad"),
    "symmetric_pad": plain(
        "MIRROR_PAD", [[0, 0], [1, 1], [1, 0], [0, 0]], out=[1, 8, 11, 8], options="MirrorPad", mode=1
    ),
    "depth_to_space": plain("DEPTH_TO_SPACE", out=[1, 12, 20, 2], options="DepthToSpace", blockSize=2),
    "space_to_depth": plain("SPACE_TO_DEPTH", out=[1, 3, 5, 32], options="SpaceToDepth", blockSize=2),
    "float_exp": in_float("EXP", (0.011, -128)),
    "float_log": in_float("LOG", (0.02, 127)),
    "dilated_by_batches": dilated_by_batches,
}
# These become other kernels, which may round one step away.
ROUNDED = {
    "conv_grouped": conv([4, 3, 3, 4], [1, 6, 10, 4], **window()),
    "requantize": plain("QUANTIZE", quant=OTHER),
    "mean": plain("MEAN", [1, 2], out=[1, 8], options="Reducer", quant=(0.01, 0)),
    "elu": plain("ELU", quant=(0.02, -78)),
    "float_sin": in_float("SIN", (1 / 127, 0)),
    "float_neg": in_float("NEG", (0.01, 127)),
}


def model_of(build):
    m = Maker()
    outputs = build(m, m.conv(m.input(IMAGE, quant=QUANT)))
    return m.returns(*np.atleast_1d(outputs))


def models():
    return map(model_of, (EXACT | ROUNDED).values())


@pytest.mark.parametrize("name", EXACT | ROUNDED)
def test_it_goes_to_the_npu_with_its_numbers(name, tmp_path):
    source = model_of((EXACT | ROUNDED)[name])
    ours, manifest = compile_whole(source, tmp_path)
    assert (manifest["fallbacks"], len(manifest["partitions"]), ports_of(ours)) == ([], 1, ports_of(source))
    Model(ours).check_acceptable()
    inputs = random_inputs(source, 8)
    # What TFLite Micro's SPACE_TO_BATCH_ND pads with depends on the heap's contents, so there a PAD does it.
    padded = (
        model_of(lambda m, x: dilated_by_batches(m, x, pads_apart=True)) if name == "dilated_by_batches" else source
    )
    for run, reference in [(litert, source), (micro, padded)]:
        assert largest_error(run(ours, inputs), run(reference, inputs)) <= (name in ROUNDED), run.__name__


@pytest.mark.parametrize(
    ("build", "steps"),
    [
        (plain("GELU", options="Gelu", quant=(0.02, -110)), 1),
        (plain("GELU", options="Gelu", approximate=True, quant=(0.02, -110)), 1),
        (plain("L2_NORMALIZATION", options="L2Norm", quant=(1 / 128, 0)), COMPOSITE_STEPS),
        (plain("REVERSE_V2", [2]), 0),
        *(
            (plain("RESIZE_NEAREST_NEIGHBOR", [9, 7], out=[1, 9, 7, 8], options="ResizeNearestNeighbor", **mode), 0)
            for mode in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
        ),
    ],
)
def test_tflite_micro_needs_no_kernel_for_it(build, steps, tmp_path):
    source = model_of(build)
    ours, manifest = compile_whole(source, tmp_path)
    assert (manifest["fallbacks"], len(manifest["partitions"])) == ([], 1)
    inputs = random_inputs(source, 8)
    assert largest_error(litert(ours, inputs), litert(source, inputs)) <= steps
    # TFLite Micro's convolution rounds as LiteRT's reference kernel does.
    assert largest_error(micro(ours, inputs), litert(source, inputs, kernels=OpResolverType.BUILTIN_REF)) <= steps


@pytest.mark.parametrize("name", EXACT | ROUNDED)
def test_on_the_cpu_it_stays_as_it_came(name, tmp_path):
    source = model_of((EXACT | ROUNDED)[name])
    ours, _ = compile_whole(source, tmp_path, "--target=cpu")
    inputs = random_inputs(source)
    assert largest_error(litert(ours, inputs), litert(source, inputs)) == 0


@pytest.mark.parametrize("name", ["conv", "conv_strided", "depthwise", "add", "fully_connected"])
def test_a_layer_that_needs_no_rewrite_gains_no_operator(name, tmp_path):
    source = model_of(EXACT[name])
    ours, _ = compile_whole(source, tmp_path)
    assert [op for op in Model(ours).names if op != "RESHAPE"] == Model(source).names


def test_layouts_cancel(tmp_path):
    m = Maker()
    x = m.conv(m.input(IMAGE))
    for name in ("depthwise", "add", "prelu", "average_pool_even"):
        x = m.conv(EXACT[name](m, x))
    assert compile_whole(m.returns(x), tmp_path)[1]["totals"]["transposed_elements"] == 0
