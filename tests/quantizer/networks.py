"""Small float networks with the traits that make trained ones hard to quantize, and an outside judge of the result."""

import io
import json

import numpy as np
import torch
from torch import nn

from tests.formats.runtimes import litert
from tests.support.compiled import nforge


def uneven(layer, decades=2):
    """Its output channels differ in size, as they do once a batch norm is folded in. Returns the factors."""
    factors = torch.logspace(-decades / 2, decades / 2, len(layer.weight))
    layer.weight.data *= factors.reshape(-1, *[1] * (layer.weight.dim() - 1))
    layer.bias.data *= factors
    return factors


class InvertedResidual(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.expand, self.depthwise = nn.Conv2d(8, 16, 1), nn.Conv2d(16, 16, 3, padding=1, groups=16)
        self.excite, self.project, self.activation = nn.Conv2d(16, 16, 1), nn.Conv2d(16, 8, 1), activation
        factors = uneven(self.expand)
        self.depthwise.weight.data /= factors.reshape(-1, 1, 1, 1)

    def forward(self, x):
        y = self.activation(self.depthwise(self.activation(self.expand(x))))
        return x + self.project(4 * y * self.excite(y.mean((2, 3), keepdim=True)).sigmoid())

    def inputs(self, count):
        return [torch.randn(count, 1, 8, 6, 6)]


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(16), nn.Linear(16, 48)
        self.mlp = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))

    def forward(self, x, mask):
        q, k, v = self.qkv(self.norm(x)).reshape(1, 12, 3, 2, 8).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(2, 3) + (1 - mask[:, None, None]) * -1e9
        x = (scores.softmax(-1) @ v).transpose(1, 2).reshape(1, 12, 16)
        return x + self.mlp(x)

    def inputs(self, count):
        return [torch.randn(count, 1, 12, 16), (torch.arange(12) < torch.randint(4, 13, [count, 1, 1])).float()]


class TwoNorms(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 96, 4, 4), nn.Linear(96, 96)
        self.first, self.second = nn.LayerNorm(96), nn.LayerNorm(96)

    def forward(self, image):
        x = self.first(self.stem(image).permute(0, 2, 3, 1))
        return x + self.head(self.second(x))

    def inputs(self, count):
        return [torch.randn(count, 1, 3, 16, 16)]


class Detector(nn.Module):
    """Boxes in pixels and small scores share an output."""

    def __init__(self):
        super().__init__()
        self.body, self.boxes, self.scores = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 4, 1), nn.Conv2d(8, 2, 1)

    def forward(self, image):
        x = self.body(image).relu()
        return torch.cat([self.boxes(x) * 640, (8 * self.scores(x) - 3).sigmoid()], 1)

    def inputs(self, count):
        return [torch.randn(count, 1, 3, 8, 8)]


class Cancelling(nn.Module):
    """Its result is the small difference of two large tensors, which 8 bits cannot hold."""

    def __init__(self):
        super().__init__()
        self.first, self.large, self.small, self.last = (nn.Linear(16, 16) for _ in range(4))

    def forward(self, x):
        x = self.first(x).relu()
        large = 1000 * self.large(x)
        return self.last((large + self.small(x)) - large)

    def inputs(self, count):
        return [torch.randn(count, 1, 16)]


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer, self.head = kind(8, 16, 2, batch_first=True, bidirectional=True), nn.Linear(32, 4)
        # Untrained, its output would be mostly its biases.
        for name, weights in self.layer.named_parameters():
            weights.data *= 2 if name.startswith("weight_ih") else 1

    def forward(self, x):
        return self.head(self.layer(x)[0])

    def inputs(self, count):
        return [torch.randn(count, 1, 5, 8)]


class Step(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(8, 16), nn.Linear(16, 4)

    def forward(self, x, hidden):
        hidden = self.cell(x, hidden)
        return self.head(hidden), hidden

    def inputs(self, count):
        return [torch.randn(count, 1, 8), torch.zeros(count, 1, 16)]


class Case:
    """A network's file and its samples in `folder`."""

    def __init__(self, make, folder, form="pt2"):
        torch.manual_seed(0)
        self.network, self.folder, self.out = make().eval(), folder, folder / "out"
        self.model, self.samples = folder / f"float.{form}", folder / "samples.npz"
        example = tuple(each[0] for each in self.network.inputs(1))
        if form == "onnx":
            self.model.write_bytes(
                torch.onnx.export(self.network, example, verbose=False).model_proto.SerializeToString()
            )
        else:
            saved = io.BytesIO()
            torch.export.save(torch.export.export(self.network, example), saved)
            self.model.write_bytes(saved.getvalue())
        np.savez(self.samples, *self.network.inputs(64))

    def compile(self, *flags):
        return nforge("compile", self.model, "--calibration", self.samples, "--out", self.out, *flags)

    def manifest(self):
        return json.loads((self.out / "manifest.json").read_text())

    def decibels(self, part=...):
        """Of the written model on LiteRT against the network on PyTorch, on new samples."""
        rows = list(zip(*self.network.inputs(64), strict=True))
        with torch.no_grad():
            want = np.stack([self.network(*row).numpy()[part] for row in rows])
        results = litert((self.out / "model.tflite").read_bytes(), [[each.numpy() for each in row] for row in rows])
        got = np.stack([outputs[0][part] for outputs in results])
        return 10 * np.log10((want - want.mean(0)).var() / np.mean((got - want) ** 2))
