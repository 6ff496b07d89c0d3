"""State that a module keeps or passes, streams of samples, and one quantizer for Python and the command."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import neutron_forge as nf
from tests.python.models import relative_error, run_in_sequence, samples
from tests.support.compiled import nforge
from tests.support.litert import Model


class Assigned(nn.Module):
    """It keeps its state by assignment, which an export does not see."""

    def __init__(self, is_buffer):
        super().__init__()
        self.cell = nn.GRUCell(6, 12)
        self.hidden = nn.Buffer(torch.zeros(1, 12)) if is_buffer else torch.zeros(1, 12)

    def forward(self, x):
        self.hidden = self.cell(x, self.hidden)
        return self.hidden * 2


@pytest.mark.parametrize("is_buffer", [True, False])
def test_an_assigned_state_is_kept(is_buffer):
    model, frames = Assigned(is_buffer), samples((1, 6), count=24)
    result = nf.compile(nf.quantize(model, frames))
    with torch.no_grad():
        expected = run_in_sequence(copy.deepcopy(model), frames)
    assert relative_error(run_in_sequence(result.run, frames), expected) < 0.06


def test_a_state_that_cannot_be_kept_is_named():
    class Counts(nn.Linear):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return super().forward(x) * self.calls

    with pytest.raises(nf.BadModel, match="calls"):
        nf.quantize(Counts(6, 3), samples((1, 6)))


def test_a_state_that_nothing_reads_costs_no_accuracy():
    class Remembers(nn.Linear):
        def forward(self, x):
            return self.last.copy_(super().forward(x) * 5).relu()

    model, inputs = Remembers(6, 8), samples((1, 6), count=8)
    model.last = nn.Buffer(torch.zeros(1, 8))
    assert nf.accuracy(model, nf.quantize(model, inputs), inputs).outputs[0].snr > 30


class Sums(nn.Linear):
    def forward(self, x, total):
        total = total + x
        return super().forward(total), total


def test_each_sequence_starts_anew():
    frame, zero = torch.ones(1, 6), torch.zeros(1, 6)

    def largest(inputs):
        program = nf.quantize(Sums(6, 3), inputs, states={"total": 1})
        return nf.accuracy(Sums(6, 3), program, inputs).outputs[0].deviation

    stream = [(frame, zero)] * 8
    assert largest(stream * 4) > 2 * largest(nf.Sequences([stream] * 4))


def test_a_module_gets_the_scales_that_its_archive_gets(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 1), nn.GELU()).eval()
    images = torch.randn(8, 1, 3, 10, 10)
    torch.export.save(torch.export.export(model, (images[0].clone(),)), tmp_path / "model.pt2")
    np.save(tmp_path / "samples.npy", images.numpy())
    flags = ["--calibration", tmp_path / "samples.npy", "--out", tmp_path / "out"]
    nforge("compile", tmp_path / "model.pt2", *flags).check_returncode()
    result = nf.compile(nf.quantize(model, list(images)))

    def scales(data):
        tensors = [x.quantization for x in Model(data).graph.tensors if x.quantization]
        return [(x.scale.tolist(), x.zeroPoint.tolist()) for x in tensors if x.scale is not None]

    ours = scales(bytes(result.artifacts["partition_0.tflite"]))
    theirs = scales((tmp_path / "out/partition_0.tflite").read_bytes())
    assert len(ours) > 6
    assert ours == theirs


def test_files_are_verified_on_their_own_runtime(tmp_path):
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()).eval(), torch.randn(8, 3, 6, 6)
    torch.onnx.export(model, (x[:1],), path := tmp_path / "model.onnx", dynamo=False)
    np.save(tmp_path / "samples.npy", x.numpy())
    result = nf.connect().compile_file(path, calibration=tmp_path / "samples.npy")
    verification = nf.verify(path, [x[:1], x[1:2]], result)
    assert (verification.ok, verification.reference) == (True, "ONNX Runtime"), verification
    torch.onnx.export(nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()).eval(), (x[:1],), path, dynamo=False)
    assert not nf.verify(path, [x[:1]], result).ok
