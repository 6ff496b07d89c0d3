"""ONNX models as exporters and ONNX Runtime's quantizer write them, and the files around them."""

import json
import re

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic
from torch import nn

import neutron_forge as nf
from tests.formats.onnx_maker import IMAGE, STEP, Maker, quantize, small_model
from tests.formats.runtimes import (
    compile_whole,
    largest_error,
    litert,
    micro,
    onnx_runtime,
    operators_of,
    ports_of,
    random_inputs,
    relative_error,
    warnings_of,
)
from tests.support.compiled import files_in, nforge, run_on
from tests.support.daemon import Daemon


class Vision(nn.Module):
    shape = (1, 3, 16, 16)

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.branch = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.LeakyReLU(0.1))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Sigmoid())
        self.head = nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(128, 10), nn.Softmax(-1))

    def forward(self, x):
        kept, rest = self.stem(x).chunk(2, 1)
        x = torch.cat([kept, self.branch(rest) + rest], 1)
        x = x.view(x.shape[0], 2, -1, *x.shape[2:]).transpose(1, 2).reshape(x.shape)
        x = x * self.gate(x)
        return nn.functional.interpolate(x, scale_factor=2), self.head(8 * x)


class Audio(nn.Module):
    shape = (1, 20, 6)

    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.ConstantPad1d((4, 0), 0), nn.Conv1d(6, 8, 3, dilation=2), nn.Tanh())
        self.memory, self.head = nn.GRU(8, 8, batch_first=True), nn.Linear(8, 4)

    def forward(self, x):
        return self.head(self.memory(self.front(x.transpose(1, 2)).transpose(1, 2))[0])


def export(network, path, dynamo):
    torch.manual_seed(0)
    torch.onnx.export(
        network().eval(), (torch.randn(network.shape),), path, dynamo=dynamo, external_data=False, verbose=False
    )
    return [[torch.randn(network.shape).numpy()] for _ in range(16)]


SETTINGS = {
    "qdq": {"per_channel": True},
    "qdq_uint8": {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
    "qlinear": {
        "quant_format": QuantFormat.QOperator,
        "activation_type": QuantType.QUInt8,
        "per_channel": True,
        "reduce_range": True,
    },
}


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("network", [Vision, Audio])
def test_what_pytorch_exports(network, dynamo, tmp_path):
    rows = export(network, tmp_path / "float.onnx", dynamo)
    reference = onnx_runtime((tmp_path / "float.onnx").read_bytes(), rows)
    for name, settings in SETTINGS.items():
        source = quantize(tmp_path / "float.onnx", rows, **settings)
        ours, manifest = compile_whole(source, tmp_path)
        # ONNX Runtime leaves these in float, and in the QLinear form also a pad before the first quantize.
        in_float = {"Tanh", "GRU", "Transpose", "Squeeze", "Reshape"} | ({"Pad"} if name == "qlinear" else set())
        assert {f["op"] for f in manifest["fallbacks"]} <= (in_float if network is Audio else set()), name
        # Integer kernels round once more than ONNX Runtime's float ones, and two such errors add up to sqrt(2).
        allowed = 2**0.5 * relative_error(onnx_runtime(source, rows), reference)
        for run in (litert, micro):
            assert relative_error(run(ours, rows), reference) <= allowed, (name, run)


def test_channels_last_ports_as_tf2onnx_writes_them(tmp_path):
    m = Maker()
    x = m.rounded(m.op("Transpose", m.input(["batch", 6, 10, 8]), perm=[0, 3, 1, 2]))
    y = m.op("Transpose", m.rounded(m.op("Conv", x, m.weights(4, 8, 3, 3))), perm=[0, 2, 3, 1])
    source = m.returns(y).SerializeToString()
    ours, _ = compile_whole(source, tmp_path)
    assert operators_of(ours) == ["QUANTIZE", "CONV_2D", "DEQUANTIZE"]
    assert [[port[:2] for port in side] for side in ports_of(ours)] == [[("x", [1, 6, 10, 8])], [(y, [1, 4, 8, 4])]]
    inputs = random_inputs(ours)
    assert largest_error(micro(ours, inputs), onnx_runtime(source, inputs)) < 1.01 * STEP


@pytest.mark.parametrize("op_type", ["HardSwish", "Sigmoid", "Tanh", "LeakyRelu"])
def test_a_last_activation_in_float_is_rounded_only_if_rewrites_may(op_type, tmp_path):
    m = Maker()
    source = m.returns(m.op("Flatten", m.op(op_type, m.rounded(m.input(IMAGE))))).SerializeToString()
    for rewrites, codes, error in [("all", ["output_rounded"], STEP), ("exact", [], 1e-5)]:
        ours, manifest = compile_whole(source, tmp_path, f"--rewrites={rewrites}")
        assert (warnings_of(manifest), not manifest["fallbacks"]) == (codes, bool(codes))
        inputs = random_inputs(ours)
        assert largest_error(micro(ours, inputs), onnx_runtime(source, inputs)) < error


def test_8_bit_ports_keep_their_types(tmp_path):
    m, parameters = Maker(), (0.02, np.uint8(120))
    x = m.op(
        "DequantizeLinear", m.op("Transpose", m.input([1, 6, 10, 8], TensorProto.UINT8), perm=[0, 3, 1, 2]), *parameters
    )
    source = m.returns(m.op("QuantizeLinear", m.op("Conv", x, m.weights(4, 8, 1, 1)), *parameters)).SerializeToString()
    ours, manifest = compile_whole(source, tmp_path)
    assert (manifest["fallbacks"], manifest["inputs"][0]["quantization"]["zero_point"]) == ([], 120)
    inputs = random_inputs(ours)
    assert max(largest_error(run(ours, inputs), onnx_runtime(source, inputs)) for run in (litert, micro)) <= 1


def test_an_embedding_table_stays_in_8_bits(tmp_path):
    m = Maker()
    table = m.op("DequantizeLinear", m.random.integers(-127, 128, (1000, 16), np.int8), STEP)
    source = m.returns(
        m.rounded(m.op("Tanh", m.op("Gather", table, m.input([1, 5], TensorProto.INT32))))
    ).SerializeToString()
    ours, _ = compile_whole(source, tmp_path)
    inputs = [[np.array([[1, 999, 5, 0, 1]], np.int32)]]
    assert (len(ours) < 20_000, largest_error(micro(ours, inputs), onnx_runtime(source, inputs)) < 1.01 * STEP) == (
        True,
        True,
    )


def test_diagnostics_use_the_models_words(tmp_path):
    m = Maker()
    x = m.rounded(m.op("Conv", m.rounded(m.input(IMAGE)), m.weights(4, 8, 3, 3), pads=[0, 0, 1, 1]))
    _, manifest = compile_whole(m.returns(m.rounded(m.op("LogSoftmax", x))), tmp_path, "--report")
    ((node, op, (reason,)),) = ((f["node"], f["op"], f["reasons"]) for f in manifest["fallbacks"])
    assert (node, op, reason["actual"]) == ("/LogSoftmax_6", "LogSoftmax", "the NPU has no equivalent of LogSoftmax")
    assert (manifest["totals"]["computing_nodes"], "aten" in json.dumps(manifest)) == (2, False)


def test_open_sizes(tmp_path):
    model = small_model(["batch", 8, "height", "width"])
    for flags, words in [
        ([], "--input-shape x="),
        (["--input-shape=x=1x3x5x5"], "does not fit"),
        (["--input-shape=y=1"], "no input 'y'"),
    ]:
        run = run_on(model, tmp_path, *flags)
        assert (run.returncode, words in run.stderr) == (3, True), run.stderr
    assert [run_on(model, tmp_path, f"--input-shape={text}").returncode for text in ("x", "x=1x0x5x5", "x=1xa")] == [
        2,
        2,
        2,
    ]
    with Daemon(tmp_path) as daemon:
        for shape in ([2, 8, 5, 7], [1, 8, 9, 9]):
            ours, _ = compile_whole(model, tmp_path, daemon.flag, "--input-shape=x=" + "x".join(map(str, shape)))
            assert ports_of(ours)[0][0][1] == shape
        with nf.connect(daemon.address) as client:
            result = client.compile_file(model.SerializeToString(), emit="tflite", input_shapes={"x": shape})
        assert (result.cache_hit, result.tflite) == (True, ours)


def save_apart(folder):
    folder.mkdir()
    onnx.save(
        small_model(), folder / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0
    )
    return folder / "model.onnx"


def test_external_data_is_read_from_beside_the_file(tmp_path):
    path = save_apart(tmp_path / "the model")
    inline, _ = compile_whole(small_model(), tmp_path)
    with Daemon(tmp_path) as daemon, nf.connect(daemon.address) as client:
        for where in ("--local", daemon.flag):
            nforge("compile", path, "--out", tmp_path / "apart", where).check_returncode()
            assert files_in(tmp_path / "apart")["model.tflite"] == inline
        assert client.compile_file(path).tflite == inline
        with pytest.raises(nf.BadModel, match="in another file"):
            client.compile_file(path.read_bytes())


@pytest.mark.parametrize("location", ["../weights.bin", "absolute", "link.bin", "missing.bin", "short.bin"])
def test_external_data_comes_from_nowhere_else(location, tmp_path):
    path = save_apart(tmp_path / "model")
    outside = (path.parent / "weights.bin").rename(tmp_path / "weights.bin")
    (path.parent / "link.bin").symlink_to(outside)
    (path.parent / "short.bin").write_bytes(outside.read_bytes()[:-1])
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        (entry,) = (entry for entry in tensor.external_data if entry.key == "location")
        entry.value = str(outside) if location == "absolute" else location
    path.write_bytes(model.SerializeToString())
    run = nforge("compile", path, "--out", tmp_path / "out")
    assert (run.returncode, entry.value in run.stderr) == (3, True), run.stderr


def test_what_cannot_be_compiled_gets_its_cause(tmp_path):
    def with_op(op_type, **attributes):
        m = Maker()
        return m.returns(m.op(op_type, m.rounded(m.input(IMAGE)), **attributes)).SerializeToString()

    m = Maker()
    onnx.save(m.returns(m.op("MatMul", m.input([1, 8]), m.noise(8, 4))), tmp_path / "float.onnx")
    quantize_dynamic(tmp_path / "float.onnx", tmp_path / "dynamic.onnx")
    huge = Maker()
    endless = huge.op("Add", huge.op("ConstantOfShape", [1 << 30]), 1.0)
    for data, words in [
        ((tmp_path / "float.onnx").read_bytes(), "no quantized activations.*--calibration"),
        ((tmp_path / "dynamic.onnx").read_bytes(), "quantized dynamically.*--calibration"),
        (small_model(opset=6).SerializeToString(), "opset 6.*convert_version"),
        (small_model().SerializeToString()[:200], "truncated"),
        (with_op("Det"), r"'/Det_2' \(Det\).*does not know"),
        (with_op("Relu", domain="mine"), "domain 'mine'"),
        (with_op("Transpose", perm=[0, 0, 1, 2]), "/Transpose_2"),
        (huge.returns(huge.rounded(huge.input([1])), endless).SerializeToString(), "far more than it holds"),
    ]:
        run = run_on(data, tmp_path)
        assert (run.returncode, bool(re.search(words, run.stderr))) == (3, True), run.stderr


def test_inspect(tmp_path):
    onnx.save(small_model(["batch", 8, 6, 10]), tmp_path / "model.onnx")
    found = json.loads(nforge("inspect", tmp_path / "model.onnx", "--json").stdout)
    assert (found["kind"], found["inputs"][0]["shape"], found["operators"].count("Conv")) == (
        "ONNX model",
        [-1, 8, 6, 10],
        1,
    )


def test_transposed_weights_that_many_layers_share_are_not_copied_for_each(tmp_path):
    m = Maker()
    x, weights = m.rounded(m.input([1, 1024])), m.weights(1024, 1024, axis=1)
    for _ in range(600):
        x = m.rounded(m.op("MatMul", x, weights))
    assert int(compile_whole(m.returns(x), tmp_path)[1]["totals"]["weight_bytes"]) < 4 << 20
