"""The evaluator beside TFLite Micro, LiteRT and ONNX Runtime."""

import numpy as np
import pytest

from tests.evaluator.running import decibels, evaluator, run_file, stacked
from tests.formats import litert_maker, onnx_maker
from tests.formats import test_litert_operators as litert_cases
from tests.formats import test_onnx_operators as onnx_cases
from tests.formats.runtimes import compile_whole, litert, micro, onnx_runtime, random_inputs
from tests.property.generate import Generator
from tests.support.compiled import manifest_of, run_on


def assert_micros_bits(model, folder, count=4):
    rows = random_inputs(model, count)
    got = evaluator(model, rows, folder)
    for ours, theirs in zip(got, stacked(micro(model, rows), got), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", litert_cases.EXACT | litert_cases.ROUNDED)
def test_a_written_model_gives_the_bits_of_tflite_micro(name, tmp_path):
    source = litert_cases.model_of((litert_cases.EXACT | litert_cases.ROUNDED)[name])
    assert_micros_bits(compile_whole(source, tmp_path)[0], tmp_path)


@pytest.mark.parametrize("name", litert_cases.EXACT | litert_cases.ROUNDED)
def test_a_source_model_is_within_a_step_of_litert(name, tmp_path):
    source = litert_cases.model_of((litert_cases.EXACT | litert_cases.ROUNDED)[name])
    rows = random_inputs(source)
    got = evaluator(source, rows, tmp_path)
    # LiteRT's own convolution rounds once, so its first layer may already be a step off.
    for ours, theirs in zip(got, stacked(litert(source, rows), got), strict=True):
        assert np.abs(ours.astype(int) - theirs).mean() < 0.1


def test_the_partitions_of_random_graphs_give_the_bits_of_tflite_micro(tmp_path):
    compared = 0
    for seed in range(150):
        if run_on(Generator(seed).build().proto(), tmp_path, "--emit=tflite").returncode:
            continue
        for partition in manifest_of(tmp_path).get("partitions", []):
            assert_micros_bits((tmp_path / "out" / partition["litert"]).read_bytes(), tmp_path, 2)
            compared += 1
    assert compared > 75


@pytest.mark.parametrize("variant", ["plain", "strided", "shown", "read_twice"])
def test_a_function_of_two_convolutions_gives_the_bits_of_tflite_micro(variant, tmp_path):
    """Only the plain one may become a table."""
    m = litert_maker.Maker()
    x = m.input([1, 24, 30, 1])
    if variant == "strided":
        ramps = m.op("CONV_2D", [x, *m.filter(x, [9, 1, 1, 1])], [1, 12, 30, 9], "Conv2D", strideH=2, strideW=1)
    else:
        ramps = m.conv(x, 9, fusedActivationFunction=1)
    others = [ramps] if variant == "shown" else [m.conv(ramps, 1)] if variant == "read_twice" else []
    assert_micros_bits(m.returns(m.conv(ramps, 1), *others), tmp_path)


def float_network(seed, opset=17):
    random, m = np.random.default_rng(seed), onnx_maker.Maker(opset)
    channels, size = int(random.integers(1, 20)), int(random.integers(9, 20))
    x = m.input([1, channels, size, size + 1])
    for _ in range(4):
        groups = int(random.choice([1, channels]))
        wider = channels * int(random.integers(1, 3)) if groups > 1 else int(random.integers(1, 40))
        kernel, stride, dilation = (int(random.integers(1, most + 1)) for most in (3, 2, 2))
        weights = m.noise(wider, channels // groups, kernel, kernel)
        window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [dilation * (kernel - 1)] * 4}
        y = m.op("Conv", x, weights, m.noise(wider, 1)[:, 0], group=groups, **window)
        z = m.op(str(random.choice(["Relu", "Sigmoid", "Tanh", "HardSwish", "Erf", "Softplus", "Elu"])), y)
        x, channels = m.op(str(random.choice(["Add", "Mul", "Sub", "Max"])), y, z), wider
        if random.random() < 0.3:
            x = m.op(str(random.choice(["MaxPool", "AveragePool"])), x, kernel_shape=[2, 2], pads=[1, 1, 0, 0])
    rows = m.op("Transpose", m.op("Reshape", x, [1, channels, -1]), perm=[0, 2, 1])
    scores = m.op("Softmax", m.op("MatMul", rows, m.op("Transpose", rows, perm=[0, 2, 1])))
    return m.returns(x, m.op("MatMul", m.op("MatMul", scores, rows), m.noise(channels, 7))).SerializeToString()


def assert_as_onnx_runtime(model, shape, folder):
    rows = [[x] for x in np.random.default_rng(0).standard_normal([5, *shape], np.float32)]
    got = evaluator(model, rows, folder)
    for ours, theirs in zip(got, stacked(onnx_runtime(model, rows), got), strict=True):
        assert decibels(ours, theirs) > 80
    return rows, got


@pytest.mark.parametrize("seed", range(30))
def test_random_float_networks_match_onnx_runtime_with_any_number_of_threads(seed, tmp_path):
    model = float_network(seed)
    shape = [
        size.dim_value for size in onnx_maker.onnx.load_from_string(model).graph.input[0].type.tensor_type.shape.dim
    ]
    rows, got = assert_as_onnx_runtime(model, shape, tmp_path)
    for threads in (1, 5):
        assert all(map(np.array_equal, got, evaluator(model, rows, tmp_path, f"--sample-threads={threads}")))


@pytest.mark.parametrize("name", onnx_cases.CASES | onnx_cases.FUNCTIONS | onnx_cases.COMPOSITES)
def test_each_onnx_operator_runs_in_float(name, tmp_path):
    m = onnx_maker.Maker()
    build = (onnx_cases.CASES | onnx_cases.FUNCTIONS | onnx_cases.COMPOSITES)[name]
    model = m.returns(*np.atleast_1d(build(m, m.rounded(m.input(onnx_maker.IMAGE)))).tolist()).SerializeToString()
    rows = [[x] for x in np.random.default_rng(0).standard_normal([3, *onnx_maker.IMAGE], np.float32)]
    got = evaluator(model, rows, tmp_path)
    for ours, theirs in zip(got, stacked(onnx_runtime(model, rows), got), strict=True):
        # Some cases round inside, where a tie may fall either way.
        assert np.isclose(ours, theirs, 1e-4, 1e-4, equal_nan=True).mean() > 0.97


OLD_FORMS = {
    7: lambda m, x: m.op("Upsample", m.op("Slice", x, starts=[1], ends=[5], axes=[2]), scales=[1.0, 1.0, 2.0, 1.5]),
    8: lambda m, x: m.op("Softmax", m.op("Pad", m.op("Clip", x, max=0.5), pads=[0, 0, 1, 0, 0, 0, 0, 2], value=1.0)),
    9: lambda m, x: m.op("Upsample", m.op("Dropout", x, ratio=0.3), [1.0, 1.0, 2.0, 2.0], mode="linear"),
    10: lambda m, x: m.op("Resize", x, [1.0, 1.0, 0.7, 2.5]),
    11: lambda m, x: m.op("Squeeze", m.op("Unsqueeze", m.op("LogSoftmax", x, axis=2), axes=[1, 3]), axes=[0]),
    12: lambda m, x: m.op("ReduceSum", m.op("Split", x, outputs=2, axis=1, split=[3, 5])[1], axes=[2]),
}


@pytest.mark.parametrize("opset", OLD_FORMS)
def test_old_opsets_keep_their_meanings(opset, tmp_path):
    m = onnx_maker.Maker(opset)
    assert_as_onnx_runtime(
        m.returns(OLD_FORMS[opset](m, m.input(onnx_maker.IMAGE))).SerializeToString(), onnx_maker.IMAGE, tmp_path
    )


def test_an_operator_without_a_kernel_is_named(tmp_path):
    m = litert_maker.Maker()
    model = m.returns(m.op("MyFilter", [m.input([1, 4])], [1, 4], name="filtered"))
    np.save(tmp_path / "x.npy", np.zeros([2, 4]))
    run = run_file(model, tmp_path / "x.npy", tmp_path)
    assert run.returncode == 3 and "MyFilter that computes 'filtered'" in run.stderr


def test_stale_shapes_are_worked_out_again(tmp_path):
    """As Keras writes a Reshape when the batch is open."""
    m = litert_maker.Maker()
    x = m.conv(m.input([1, 4, 6, 8]))
    sizes = m.op("SHAPE", [x], [4], "Shape", "int32", None, outType=litert_maker.schema.TensorType.INT32)
    bounds = [m.constant([number]) for number in (0, 1, 1)]
    batch = m.op("STRIDED_SLICE", [sizes, *bounds], [], "StridedSlice", "int32", None, shrinkAxisMask=1)
    numbers = [m.constant(np.array(size, np.int32)) for size in (3, 8, 8)]
    wanted = m.op("PACK", [batch, *numbers], [4], "Pack", "int32", None, valuesCount=4)
    y = m.conv(m.op("RESHAPE", [x, wanted], [1, 1, 1, 8]))
    for index in (m.graph.inputs[0], x, y - 3, y):
        m.graph.tensors[index].shapeSignature = [-1] * (1 if index <= x else 3) + m.shape(index)[
            1 if index <= x else 3 :
        ]
    source = m.returns(y)
    ours, manifest = compile_whole(source, tmp_path)
    assert not manifest["fallbacks"] and len(manifest["partitions"]) == 1
    rows = random_inputs(source)
    np.testing.assert_array_equal(litert(ours, rows), litert(source, rows))
    assert_micros_bits(ours, tmp_path)
