"""One network in each format, at any size, and the peak memory of compiling it."""

import subprocess
import sys

import numpy as np
import onnx

from tests.formats.onnx_maker import Maker

from .compiled import NFORGE, run_on
from .samples import heavy_network

WIDTH = 2048


def _onnx(layers, unsigned):
    m = Maker()

    def weights(*shape, axis=0):
        if not unsigned:
            return m.weights(*shape, axis=axis)
        return m.op("DequantizeLinear", m.random.integers(1, 256, shape, np.uint8), np.float32(3e-4), np.uint8(128))

    x = m.rounded(m.input([1, WIDTH // 4, 2, 2]))
    for number in range(layers):
        if number % 2:
            x = m.op("MatMul", m.op("Reshape", x, [1, WIDTH]), weights(WIDTH, WIDTH, axis=1))
        else:
            x = m.op("Conv", m.op("Reshape", x, [1, WIDTH // 4, 2, 2]), weights(WIDTH, WIDTH // 4, 2, 2))
        x = m.rounded(x)
    return m.returns(x)


def _save_pt2(layers, path):
    import torch
    import torch.ao.quantization.fx._decomposed

    ops, grid = torch.ops.quantized_decomposed, (0.05, 0, -128, 127, torch.int8)

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weights", torch.randint(-127, 128, (WIDTH, WIDTH), dtype=torch.int8))

        def forward(self, x):
            weights = ops.dequantize_per_tensor(self.weights, 3e-4, 0, -127, 127, torch.int8)
            return ops.quantize_per_tensor(
                torch.nn.functional.linear(ops.dequantize_per_tensor(x, *grid), weights), *grid
            )

    torch.manual_seed(0)
    model = torch.nn.Sequential(*(Layer() for _ in range(layers)))
    torch.export.save(torch.export.export(model, (torch.zeros(1, WIDTH, dtype=torch.int8),)), path)


def write_large_model(kind, mebibytes, folder):
    """`kind` is pb, pt2, tflite, onnx, or for ONNX with such weights, external or uint8."""
    is_onnx = kind in ("onnx", "external", "uint8")
    layers, path = mebibytes * 2**20 // WIDTH**2, folder / f"large.{'onnx' if is_onnx else kind}"
    if kind == "pt2":
        _save_pt2(layers, path)
    elif is_onnx:
        onnx.save(_onnx(layers, kind == "uint8"), path, save_as_external_data=kind == "external", location="large.data")
    elif kind == "pb":
        path.write_bytes(heavy_network(layers, WIDTH, convolutions=True).SerializeToString())
    else:
        run_on(heavy_network(layers, WIDTH, convolutions=True), folder, "--emit=tflite").check_returncode()
        (folder / "out/model.tflite").rename(path)
    return path


def peak_mebibytes(*arguments, stdin=None):
    """Of nforge. A child starts with its parent's peak, so a small process starts it."""
    script = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[1:][1].ru_maxrss)"
    command = [sys.executable, "-S", "-c", script, NFORGE, *map(str, arguments), "--quiet"]
    run = subprocess.run(command, stdin=stdin, capture_output=True, text=True, check=True)
    assert "error" not in run.stderr, run.stderr
    return int(run.stdout) / 1024
