"""What a source model means, where a careless reading would give a wrong result without an error."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import OpResolverType
from onnx import TensorProto, helper

from tests.formats import litert_maker
from tests.formats.onnx_maker import IMAGE, STEP, Maker, small_model
from tests.formats.runtimes import (
    compile_whole,
    largest_error,
    litert,
    micro,
    onnx_runtime,
    operators_of,
    ports_of,
    random_inputs,
    reasons_of,
    warnings_of,
)
from tests.support.compiled import run_on


def error_of(model, tmp_path, *flags):
    ours, manifest = compile_whole(source := model.SerializeToString(), tmp_path, *flags)
    rows = random_inputs(ours)
    return largest_error(litert(ours, rows), onnx_runtime(source, rows)), manifest


@pytest.mark.parametrize(
    ("op", "attributes", "cause"),
    [
        ("Relu", {"slope": 0.5}, "does not know its attribute 'slope'"),
        ("Softmax", {"axis": 1.0}, "another type"),
        ("DepthToSpace", {"blocksize": 2, "mode": "RCD"}, "knows only DCR, CRD"),
        ("MaxPool", {"kernel_shape": [2, 2], "auto_pad": "SAME"}, "'auto_pad' is 'SAME'"),
        ("LpNormalization", {"p": 3}, "knows only 1, 2"),
        ("Gelu", {"approximate": "sigmoid"}, "knows only none, tanh"),
        ("Softmax", {"domain": "com.microsoft"}, "of the domain 'com.microsoft'"),
    ],
)
def test_what_the_importer_does_not_know_is_refused(op, attributes, cause, tmp_path):
    m = Maker()
    run = run_on(m.returns(m.rounded(m.op(op, m.rounded(m.input(IMAGE)), **attributes))), tmp_path)
    assert (run.returncode, cause in run.stderr) == (3, True), run.stderr


def test_the_newest_opset_is_that_of_the_onnx_package(tmp_path):
    newest = onnx.defs.onnx_opset_version()
    assert run_on(small_model(opset=newest), tmp_path).returncode == 0
    run = run_on(small_model(opset=newest + 1), tmp_path)
    assert (run.returncode, f"has opset {newest + 1}" in run.stderr) == (3, True)


def test_space_to_depth_with_the_channels_outside(tmp_path):
    m = Maker(28)
    model = m.returns(m.op("SpaceToDepth", m.input(IMAGE, TensorProto.INT8), blocksize=2, mode="CRD"))
    ours, _ = compile_whole(model, tmp_path)
    ((x,),) = rows = random_inputs(ours, 1)
    right = x.reshape(1, 8, 3, 2, 5, 2).transpose(0, 1, 3, 5, 2, 4).reshape(1, 32, 3, 5)
    assert np.array_equal(litert(ours, rows)[0][0], right)


def test_a_rearranged_input_is_quantized_to_the_declared_type(tmp_path):
    m = Maker()
    stored = m.op("QuantizeLinear", m.op("Transpose", m.input(IMAGE)), STEP, "", output_dtype=TensorProto.INT8)
    assert error_of(m.returns(m.op("DequantizeLinear", stored, STEP)), tmp_path)[0] < 1e-6


@pytest.mark.parametrize("op", ["Neg", "Identity"])
def test_a_branch_reads_the_input_unrounded(op, tmp_path):
    m = Maker()
    x = m.input(IMAGE)
    branches = {
        f"{name}_branch": helper.make_graph(
            [helper.make_node(op, [x], [name])], name, [], [helper.make_tensor_value_info(name, 1, IMAGE)]
        )
        for name in ("then", "else")
    }
    model = m.returns(m.rounded(m.op("Transpose", x), 1 / 512), m.op("If", np.array(True), **branches))
    assert error_of(model, tmp_path)[0] < 1e-6


def test_only_channels_first_images_become_channels_last(tmp_path):
    m = Maker()
    first = m.op("Transpose", m.input([1, 6, 10, 8], name="camera"), perm=[0, 3, 1, 2])
    gray = m.op("Reshape", m.input([1, 6, 10, 1], name="gray"), np.array([1, 1, 6, 10]))
    y = m.rounded(m.op("Conv", m.rounded(m.op("Add", m.rounded(first), m.rounded(gray))), m.weights(8, 8, 1, 1)))
    y = m.rounded(m.op("Add", y, m.rounded(m.input(IMAGE, name="image"))))
    outputs = [y, m.op("Transpose", y, perm=[0, 2, 3, 1]), m.op("DepthToSpace", y, blocksize=2)]
    ours, manifest = compile_whole(source := m.returns(*outputs), tmp_path, "--layout-conversion=runtime")
    shapes = [[port[1] for port in side] for side in ports_of(ours)]
    assert shapes == [[[1, 6, 10, 8], [1, 6, 10, 1], [1, 6, 10, 8]], [[1, 6, 10, 8], [1, 6, 10, 8], [1, 12, 20, 2]]]
    flags = [edge["channels_last"] for edge in manifest["inputs"] + manifest["outputs"]]
    assert flags == [False, False, True, True, False, True]
    rows = random_inputs(ours)
    right = onnx_runtime(source.SerializeToString(), [[a, b, np.moveaxis(c, -1, 1)] for a, b, c in rows])
    right = [[np.moveaxis(a, 1, -1), b, np.moveaxis(c, 1, -1)] for a, b, c in right]
    assert largest_error(litert(ours, rows), right) < 3.5 * STEP


@pytest.mark.parametrize(("has_others", "reasons"), [(True, {"Conv": ["kept_in_float"]}), (False, {})])
def test_a_layer_that_was_left_in_float_beside_quantized_ones_stays_so(has_others, reasons, tmp_path):
    m = Maker()
    x = m.rounded(m.input(IMAGE))
    x = m.rounded(
        m.op("Conv", x, m.weights(8, 8, 1, 1)) if has_others else m.op("MatMul", x, m.weights(10, 10, axis=1))
    )
    _, manifest = compile_whole(m.returns(m.rounded(m.op("Conv", x, m.noise(4, 8, 3, 3)))), tmp_path)
    assert reasons_of(manifest) == reasons


def onnx_detector(own_scale=True, as_float=True):
    m = Maker()
    x = m.rounded(m.input([1, 4, 30]))
    boxes, scores = m.rounded(m.op("Mul", x, 50.0), 2.5), m.op("Sigmoid", x)
    scores = m.rounded(scores, 1 / 256, -128) if own_scale else m.rounded(scores, 2.5)
    joined = m.rounded(m.op("Concat", boxes, scores, axis=1), 2.5)
    stored = m.op("QuantizeLinear", m.op("Transpose", joined, perm=[0, 2, 1]), 2.5, np.int8(0))
    return m.returns(m.op("DequantizeLinear", stored, 2.5, np.int8(0)) if as_float else stored)


def tflite_detector():
    m, coarse = litert_maker.Maker(), (2.5, 0)
    x = m.op("QUANTIZE", [m.input([1, 4, 30], "float32")], [1, 4, 30], quant=(STEP, 0))
    boxes = m.op("MUL", [x, m.constant(np.array([100], np.int8), (0.5, 0))], [1, 4, 30], "Mul", quant=coarse)
    scores = m.op("QUANTIZE", [m.op("LOGISTIC", [x], [1, 4, 30], quant=(1 / 256, -128))], [1, 4, 30], quant=coarse)
    joined = m.op("CONCATENATION", [boxes, scores], [1, 8, 30], "Concatenation", quant=coarse, axis=1)
    moved = m.op("TRANSPOSE", [joined, m.constant([0, 2, 1])], [1, 30, 8], quant=coarse)
    return m.returns(m.op("DEQUANTIZE", [moved], [1, 30, 8], dtype="float32"))


@pytest.mark.parametrize("make", [onnx_detector, lambda: onnx_detector(own_scale=False), tflite_detector])
def test_scores_beside_boxes_keep_their_scale_in_a_float_output(make, tmp_path):
    ours, manifest = compile_whole(make(), tmp_path)
    assert warnings_of(manifest) == []
    rows = random_inputs(ours)
    for run in (litert, micro):
        for (x,), (y,) in zip(rows, run(ours, rows), strict=True):
            assert np.abs(y[0, :, 4:] - 1 / (1 + np.exp(-x[0].T))).max() < 0.015
            assert np.abs(y[0, :, :4] - 50 * x[0].T).max() < 2.6


@pytest.mark.parametrize(("as_float", "flags"), [(False, []), (True, ["--quantized-io"]), (True, ["--rewrites=exact"])])
def test_scores_that_cannot_be_kept_are_named(as_float, flags, tmp_path):
    (warning,) = compile_whole(onnx_detector(as_float=as_float), tmp_path, *flags)[1]["warnings"]
    assert (warning["code"], warning["node"][:7], "'/Sigmoid" in warning["message"]) == (
        "lost_operand",
        "/Concat",
        True,
    )


def test_a_steep_rescaling_runs_on_xnnpack_with_the_same_bits(tmp_path):
    m = litert_maker.Maker()
    x = m.input([1, 4, 4, 2], quant=(1, 0))
    weights = m.constant(np.array([[[[1, -1]]], [[[1, 0]]]], np.int8), ([1, 1e-3], 0))
    y = m.op(
        "CONV_2D",
        [x, weights, m.constant([0, 0], ([1, 1e-3], 0))],
        [1, 4, 4, 2],
        "Conv2D",
        quant=(1e-3, 5),
        strideH=1,
        strideW=1,
    )
    ours, manifest = compile_whole(source := m.returns(y), tmp_path)
    rows = [[x // 100] for (x,) in random_inputs(source)]
    assert manifest["fallbacks"] == []
    assert largest_error(litert(ours, rows, kernels=OpResolverType.AUTO), micro(source, rows)) == 0


def test_carried_operators_count(tmp_path):
    m = litert_maker.Maker()
    x = m.conv(m.input([1, 4, 4, 8]))
    weights = m.noise([32, 3, 3, 8], (0.01, 0))
    wide = m.op("QUANTIZE", [x], [1, 4, 4, 8], dtype="int16", quant=(0.001, 0))
    layer = {"dtype": "int16", "quant": (0.01, 0), "strideH": 1, "strideW": 1}
    source = m.returns(*(m.op("CONV_2D", [wide, weights], [1, 4, 4, 32], "Conv2D", **layer) for _ in range(2)))
    totals = compile_whole(source, tmp_path)[1]["totals"]
    own, carried = 16 * 8 * 8, 2 * 16 * 32 * 72
    assert (totals["delegated_macs"], totals["macs"], totals["cpu_constant_bytes"]) == (own, own + carried, 32 * 72)
    assert run_on(source, tmp_path, "--max-flash=2KiB").returncode == 5


def large_prelu(slopes):
    m = litert_maker.Maker()
    x = m.input([1, 32, 32, 8])
    return m.returns(m.op("PRELU", [x, m.noise(slopes, (0.01, -20))], [1, 32, 32, 8], quant=(0.04, -9)))


def test_a_prelu_that_the_converter_gets_wrong_becomes_the_same_bits_otherwise(tmp_path):
    ours, manifest = compile_whole(source := large_prelu([8]), tmp_path)
    assert (sorted(operators_of(ours)), manifest["fallbacks"], warnings_of(manifest)) == (
        ["ADD", "MINIMUM", "MUL", "RELU"],
        [],
        [],
    )
    rows = random_inputs(source)
    assert largest_error(micro(ours, rows), micro(source, rows)) == 0
    assert warnings_of(compile_whole(source, tmp_path, "--rewrites=none")[1]) == ["defect_prelu"]


@pytest.mark.parametrize(("slopes", "flags"), [([32, 32, 8], []), ([8], ["--keep-op=PRELU"])])
def test_such_a_layer_on_the_cpu_is_hidden_from_the_converter(slopes, flags, tmp_path):
    ours, _ = compile_whole(source := large_prelu(slopes), tmp_path, *flags)
    assert operators_of(ours) == ["DEQUANTIZE", "PRELU", "QUANTIZE"]
    rows = random_inputs(source)
    assert largest_error(micro(ours, rows), micro(source, rows)) <= 1
