"""Cuts at named tensors, other ports, and the error that leads to them."""

import re
import shlex

import numpy as np
import pytest
import torch
from torch import nn

from tests.formats.runtimes import compile_whole, litert, micro, operators_of, parse
from tests.support.compiled import run_on

MEAN, DEVIATION = np.float32([120, 110, 100]), np.float32([60, 55, 50])


class Network(nn.Module):
    def __init__(self, tail=lambda x: x, padding=1):
        super().__init__()
        self.first, self.second, self.tail = nn.Conv2d(3, 8, 3, padding=padding), nn.Conv2d(8, 4, 1), tail

    def forward(self, image):
        return self.tail(self.second(self.first(image).relu()))


def saved(model, form, folder, *inputs):
    inputs = inputs or (torch.zeros(1, 3, 8, 8),)
    path = folder / f"source.{form}"
    if form == "pt2":
        torch.export.save(torch.export.export(model.eval(), inputs), path)
    else:
        names = ["image", "gain"][: len(inputs)]
        torch.onnx.export(model.eval(), inputs, path, input_names=names, output_names=["result"], dynamo=False)
    return path.read_bytes()


def error(got, want):
    return np.sqrt(np.mean((got - want) ** 2)) / want.std()


def calibration(folder, *arrays):
    np.savez(folder / "samples.npz", *arrays)
    return f"--calibration={folder / 'samples.npz'}"


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("form", ["pt2", "onnx"])
def test_the_error_lists_every_blocker_and_its_flags_cut_before_them(form, tmp_path):
    tails = {
        "pt2": lambda x: torch.igamma(x.abs(), x.abs()) + x.digamma(),
        "onnx": lambda x: x[0, 0].det() + torch.rand_like(x),
    }
    model, x = Network(tails[form]), torch.randn(8, 3, 8, 8)
    source = saved(model, form, tmp_path)
    run = run_on(source, tmp_path, "--emit=tflite", calibration(tmp_path, x.numpy()))
    assert "2 operators cannot be compiled" in run.stderr
    flags = shlex.split(re.search(r"--stop-at .*", run.stderr)[0])
    ours, manifest = compile_whole(source, tmp_path, *flags, calibration(tmp_path, x.numpy()))
    assert len(manifest["partitions"]) == 1
    model.tail = lambda x: x
    expected = model(x[:1]).detach().numpy()
    whole = [y for y in micro(ours, [[x[:1].numpy()]])[0] if y.shape == expected.shape]
    assert min(error(y, expected) for y in whole) < 0.05


@pytest.mark.parametrize(("form", "name"), [("pt2", "relu"), ("onnx", "/Relu_output_0")])
def test_the_two_sides_of_a_cut_make_the_whole(form, name, tmp_path):
    model, x = Network(), torch.randn(1, 3, 8, 8)
    source = saved(model, form, tmp_path)
    head, _ = compile_whole(source, tmp_path, "--target=cpu", f"--stop-at={name}")
    tail, _ = compile_whole(source, tmp_path, "--target=cpu", f"--start-at={name}")
    assert operators_of(head).count("CONV_2D") == operators_of(tail).count("CONV_2D") == 1
    np.testing.assert_allclose(litert(tail, litert(head, [[x.numpy()]]))[0][0], model(x).detach(), atol=1e-5)
    run = run_on(source, tmp_path, "--target=cpu", "--stop-at=nowhere")
    assert (run.returncode != 0, "'nowhere'" in run.stderr) == (True, True)


@pytest.mark.parametrize("form", ["pt2", "onnx"])
@pytest.mark.parametrize("padding", [0, 1])
def test_a_cameras_pixels_go_straight_to_the_npu(form, padding, tmp_path):
    model = Network(padding=padding)
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 8, 3), np.uint8)
    port = f"--port=image=uint8,channels-last,mean:{':'.join(map(str, MEAN))},std:{':'.join(map(str, DEVIATION))}"
    ours, manifest = compile_whole(saved(model, form, tmp_path), tmp_path, port, calibration(tmp_path, pixels))
    assert (manifest["inputs"][0]["data_type"], manifest["fallbacks"]) == ("uint8", [])
    layers = [layer["op"] for layer in manifest["partitions"][0]["layers"]]
    assert layers[: 1 + padding] == ["SUB"] * padding + ["CONV_2D"]
    expected = model(torch.from_numpy((pixels[:1] - MEAN) / DEVIATION).permute(0, 3, 1, 2)).detach().numpy()
    assert error(micro(ours, [[pixels[:1]]])[0][0], expected) < 0.05


@pytest.mark.parametrize("form", ["pt2", "onnx"])
def test_a_scalar_is_fixed_and_indices_become_int32(form, tmp_path):
    class Picks(nn.Module):
        def forward(self, image, gain):
            return (image * gain).argmax(1)

    x = torch.randn(1, 3, 8, 8)
    source = saved(Picks(), form, tmp_path, x, torch.tensor(1.0))
    output = "result" if form == "onnx" else "output"
    ours, manifest = compile_whole(source, tmp_path, "--target=cpu", "--port=gain=-2", f"--port={output}=int32")
    assert manifest["whole_model"]["missing_kernels"] == []
    np.testing.assert_array_equal(micro(ours, [[x.numpy()]])[0][0], x.argmin(1).int().numpy(), strict=True)


def test_a_tflite_is_cut_too(tmp_path):
    x = torch.randn(8, 3, 8, 8).numpy()
    source, _ = compile_whole(saved(Network(), "onnx", tmp_path), tmp_path, calibration(tmp_path, x))
    graph = parse(source).subgraphs[0]
    name = graph.tensors[graph.operators[operators_of(source).index("CONV_2D")].outputs[0]].name.decode()
    head, _ = compile_whole(source, tmp_path, f"--stop-at={name}")
    tail, _ = compile_whole(source, tmp_path, f"--start-at={name}")
    assert np.array_equal(micro(tail, micro(head, [[x[:1]]])), micro(source, [[x[:1]]]))


def test_a_long_lstm_has_its_weights_once(tmp_path):
    class Last(nn.LSTM):
        def forward(self, image):
            return super().forward(image)[0][-1]

    model, x = Last(64, 256), torch.randn(4, 200, 1, 64)
    source = saved(model, "onnx", tmp_path, x[0])
    ours, manifest = compile_whole(source, tmp_path, calibration(tmp_path, x.numpy()))
    assert (len(manifest["partitions"]), manifest["fallbacks"]) == (1, [])
    assert int(manifest["totals"]["weight_bytes"]) < 1.5 * 4 * 256 * (64 + 256)
    assert error(litert(ours, [[x[0].numpy()]])[0][0], model(x[0]).detach().numpy()) < 0.1


def test_one_weight_in_many_products_is_stored_once(tmp_path):
    class Repeats(nn.Linear):
        def forward(self, image):
            for _ in range(300):
                image = super().forward(image).tanh() + image
            return image

    x = torch.randn(4, 1, 1024)
    source = saved(Repeats(1024, 1024, bias=False), "onnx", tmp_path, x[0])
    ours, _ = compile_whole(source, tmp_path, calibration(tmp_path, x.numpy()), "--min-snr=-100")
    assert sum(len(b.data) for b in parse(ours).buffers if b.data is not None) < 1.1 * (1 << 20)
    assert len(ours) < 3 << 20
