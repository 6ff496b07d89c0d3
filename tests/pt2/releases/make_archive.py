"""Saves the same small model with whichever PyTorch runs this, as torch-VERSION.pt2 beside it.

It needs nothing but torch, so that each release can be installed on its own.
"""

from pathlib import Path

import torch
import torch.ao.quantization.fx._decomposed  # Registers the quantized_decomposed operators.

QUANTIZED = torch.ops.quantized_decomposed


def rounded(x, scale):
    limits = (scale, 0, -128, 127, torch.int8)
    return QUANTIZED.dequantize_per_tensor(QUANTIZED.quantize_per_tensor(x, *limits), *limits)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        storage = (torch.arange(80) * 37 % 101 - 50).to(torch.int8)
        self.unused = torch.nn.Parameter(torch.ones(8))
        # Two views of one storage, of which one is strided and starts at an offset.
        self.register_buffer("first", storage[:48].reshape(4, 3, 2, 2))
        self.register_buffer("second", storage[56:].reshape(4, 6).t(), persistent=False)
        self.register_buffer("history", torch.ones(1, 6))
        self.scales = torch.tensor([0.01, 0.02, 0.01, 0.03])

    def forward(self, x):
        weights = QUANTIZED.dequantize_per_channel(self.first, self.scales, None, 0, -128, 127, torch.int8)
        y = rounded(torch.nn.functional.conv2d(rounded(x, 0.01), weights).relu_(), 0.03)
        left, _, right = y.chunk(3, dim=3)
        y = rounded(rounded(left, 0.03) + rounded(right.clamp(max=float("inf")), 0.03), 0.05)
        weights = QUANTIZED.dequantize_per_tensor(self.second, 0.01, 0, -128, 127, torch.int8)
        y = rounded(torch.nn.functional.linear(rounded(y.mean((2, 3)), 0.02), weights), 0.02)
        total = y + self.history
        self.history.copy_(y)
        return total


def example_input():
    return torch.linspace(-1, 1, 105).flip(0).mul(9).sin().reshape(1, 3, 5, 7)


if __name__ == "__main__":
    program = torch.export.export(Model(), (example_input(),))
    for node in program.graph.nodes:  # Keeps this computer's paths out of the archive.
        if trace := node.meta.get("stack_trace"):
            node.meta["stack_trace"] = trace[trace.rindex('File "') :].replace(
                str(Path(__file__).resolve().parent) + "/", ""
            )
    torch.export.save(program, Path(__file__).with_name(f"torch-{torch.__version__.split('+')[0]}.pt2"))
