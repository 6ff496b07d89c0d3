"""From torch.export to a program that runs."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from tests.property.generate import Generator
from tests.support.builder import Quant
from tests.support.compiled import nforge, run_on
from tests.support.protos import ROOT
from tests.support.pte import Preview, as_tensor, compile_program, load

EXAMPLE = ROOT / "examples/keyword_spotter.pt2"


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def save(model, inputs, path, decompose=False):
    program = torch.export.export(model, inputs)
    torch.export.save(program.run_decompositions({}) if decompose else program, path)
    return path


def quantize(model, inputs):
    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(is_per_channel=True))
    prepared = prepare_pt2e(torch.export.export(model.eval(), inputs).module(), quantizer)
    prepared(*inputs)
    return convert_pt2e(prepared)


class Branches(nn.Module):
    """Several partitions, inputs that they take in another order, and repeated outputs."""

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)
        )
        self.shared = nn.Conv2d(8, 8, 1)
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 5))

    def forward(self, small, image):
        a = self.shared(self.first(image))
        z = self.head(self.shared(a.cumsum(-1) + small))
        return z, a, z, small


@pytest.mark.parametrize("flags", [[], ["--layout-conversion=runtime"], ["--rewrites=none"]])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_a_model_from_xnnpacks_quantizer(tmp_path, flags, memory_format):
    inputs = tuple(torch.randn(shape).to(memory_format=memory_format) for shape in ([1, 8, 4, 4], [1, 3, 8, 8]))
    model = quantize(Branches(), inputs)
    path, expected = save(model, inputs, tmp_path / "model.pt2"), list(model(*inputs))
    torch.testing.assert_close(
        load(compile_program(path, tmp_path, "--target=cpu")[0])(*inputs), expected, atol=0.02, rtol=0
    )
    pte, manifest = compile_program(path, tmp_path, "--emit=preview-pte", *flags)
    torch.testing.assert_close(Preview(pte)(*inputs), expected, atol=0.04, rtol=0)
    if "--rewrites=none" not in flags:
        assert len(manifest["partitions"]) == 2
        assert [(f["op"], f["origin"]["file"]) for f in manifest["fallbacks"]] == [("aten.cumsum.default", __file__)]


def test_the_example_and_its_script(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "examples/make_keyword_spotter.py", tmp_path / "again.pt2"],
        check=True,
        capture_output=True,
    )
    x = torch.randn(1, 1, 49, 10)
    for path in (EXAMPLE, tmp_path / "again.pt2"):
        pte, manifest = compile_program(path, tmp_path, "--emit=preview-pte")
        assert (len(manifest["partitions"]), [f["op"] for f in manifest["fallbacks"]]) == (1, ["aten.log_softmax.int"])
        torch.testing.assert_close(Preview(pte)(x)[0], torch.export.load(path).module()(x), atol=0.02, rtol=0)


def test_no_board_can_run_a_preview(tmp_path):
    with pytest.raises(RuntimeError):
        load(compile_program(EXAMPLE, tmp_path, "--emit=preview-pte")[0])


@pytest.mark.parametrize("form", ["pte", "c-header"])
def test_a_deployable_program_needs_the_converter(tmp_path, form):
    run = nforge("compile", EXAMPLE, "--out", tmp_path / "out", "--emit", form)
    assert run.returncode == 5
    assert "converter" in run.stderr and "preview-pte" in run.stderr
    assert not (tmp_path / "out").exists()


def test_the_header_and_the_kernel_list(tmp_path):
    pte, manifest = compile_program(EXAMPLE, tmp_path, "--emit=preview-pte,c-header")
    (tmp_path / "dump.c").write_text(
        '#include <stdio.h>\n#include "model_pte.h"\n'
        "int main(void) { fwrite(model_pte, 1, sizeof model_pte, stdout); return __alignof__(model_pte) != 16; }\n"
    )
    for language in ("c", "c++"):
        subprocess.run(
            ["x86_64-conda-linux-gnu-cc", "-Wall", "-Werror", "-x", language, "dump.c", "-o", "dump"],
            cwd=tmp_path,
            check=True,
        )
        assert subprocess.check_output([tmp_path / "dump"]) == pte
    preview = Preview(pte)
    kernels = sorted(f"{op.name}.{op.overload}" for op in preview.plan.operators)
    assert (tmp_path / "model_kernels.txt").read_text() == ",".join(kernels) + "\n"
    assert manifest["program"]["kernels"] == kernels
    assert manifest["program"]["planned_bytes"] == preview.plan.non_const_buffer_sizes[1]
    assert pte.index((tmp_path / "partition_0.tflite").read_bytes()) % 16 == 0
    nforge("compile", EXAMPLE, "--out", tmp_path).check_returncode()
    assert not list(tmp_path.glob("model*"))


def test_an_operator_without_a_kernel_is_named(tmp_path):
    path = save(nn.FractionalMaxPool2d(1, 2), (torch.randn(1, 1, 4, 4),), tmp_path / "model.pt2")
    run = nforge("compile", path, "--out", tmp_path, "--target=cpu")
    assert run.returncode == 5
    assert "aten.rand.default" in run.stderr and "NeutronPartitioner" in run.stderr


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantized_io(b, tmp_path, dtype):
    x = b.input([1, 3, 4, 4], quant=Quant(0.02, 100, dtype))
    y = b.quantized(b.conv(x, 2), Quant(0.02, 90, dtype))
    run_on(b.returns(y).proto(), tmp_path)
    pte, manifest = compile_program(tmp_path / "graph.pb", tmp_path, "--emit=preview-pte", "--quantized-io")
    (result,) = Preview(pte)(as_tensor(x.arguments["input"].value))
    assert result.numpy().dtype == dtype
    assert np.abs(result.numpy().astype(int) - y.arguments["input"].value).max() <= 1
    assert dtype == np.uint8 or manifest["program"]["kernels"] == []


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_random_graphs(tmp_path, first):
    """Most outputs must be near the reference. One-step differences in rounding can be amplified in a few."""
    errors = []
    for seed in range(first, first + 50):
        generator = Generator(seed)
        b = generator.build()
        (tmp_path / "graph.pb").write_bytes(b.proto().SerializeToString())
        inputs = [as_tensor(node.value, node.dim_order) for node in b.nodes if node.op == "input"]
        flags = [flag for flag in generator.flags() if flag != "--quantized-io"]
        results = Preview(compile_program(tmp_path / "graph.pb", tmp_path, "--emit=preview-pte", *flags)[0])(*inputs)
        for result, expected in zip(results, b.outputs, strict=True):
            assert (list(result.shape), result.numpy().dtype) == (expected.shape, expected.value.dtype)
            error = np.abs(result.numpy().astype(float) - expected.value).mean() / max(
                np.abs(expected.value.astype(float)).max(), 1e-3
            )
            errors.append((error, seed))
    assert sorted(errors)[-len(errors) // 20][0] < 0.01, sorted(errors)[-5:]
    assert max(errors)[0] < 0.15, max(errors)


class Streaming(nn.Module):
    """A causal convolution that keeps its last frames."""

    def __init__(self, style):
        super().__init__()
        self.style = style
        self.conv = nn.Conv1d(2, 3, 3)
        self.register_buffer("frames", torch.full([1, 2, 2], 0.5))
        self.register_buffer("steps", torch.zeros(1))

    def forward(self, x):
        window = torch.cat([self.frames, x], dim=2)
        before = self.steps.clone()
        if self.style == "copy":
            self.frames.copy_(window[:, :, -2:])
        else:
            self.frames[:, :, 0] = window[:, :, -2]
            self.frames.view(2, 2).t()[1:].copy_(window[0, :, -1])
        self.steps.add_(1)
        return self.conv(window), before, self.steps * 2, self.frames.sum()


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("style", ["copy", "views"])
def test_a_mutated_buffer_is_state(tmp_path, style, decompose):
    model = Streaming(style)
    path = save(copy.deepcopy(model), (torch.randn(1, 2, 4),), tmp_path / "model.pt2", decompose)
    pte, manifest = compile_program(path, tmp_path, "--target=cpu")
    assert sorted(state["name"] for state in manifest["states"]) == ["b_frames", "b_steps"]
    run = load(pte)
    for x in torch.randn(3, 1, 2, 4):
        torch.testing.assert_close(run(x), list(model(x)))


class Overwrites(nn.Module):
    def forward(self, x):
        y = x * 2
        row, old = y[0], y + 1
        y.relu_()
        y[:, 1:].mul_(3)
        return row + 0, old, y


def test_a_write_is_seen_through_earlier_views(tmp_path):
    x = torch.randn(2, 3)
    pte, _ = compile_program(save(Overwrites(), (x,), tmp_path / "model.pt2"), tmp_path, "--target=cpu")
    torch.testing.assert_close(load(pte)(x), list(Overwrites()(x)))
