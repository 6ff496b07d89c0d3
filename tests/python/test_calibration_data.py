"""What quantize() must get right whatever the order of its samples, and however low a position bias lies."""

import pytest
import torch
from torch import nn

import neutron_forge as nf


class Causal(nn.Module):
    """Its bias is below -80 throughout the first rows, where nothing is meant to be masked by it."""

    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(8, 24)
        self.register_buffer("bias", 2.0 * torch.arange(-63, 1) + torch.full([64, 64], -torch.inf).triu(1))

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        return (q @ k.transpose(1, 2) + self.bias).softmax(-1) @ v


def relative_error(result, model, samples):
    got, want = (torch.cat([run(x) for x in samples]).detach() for run in (result.run, model))
    return float((got - want).std() / want.std())


@pytest.mark.parametrize("order", [1, -1])
def test_quiet_and_loud_samples_both_count(order):
    torch.manual_seed(1)
    model = nn.Sequential(nn.Linear(8, 24, bias=False), nn.LayerNorm(24), nn.Linear(24, 4)).eval()
    samples = [torch.randn(1, 6, 8) * (0.15 if number < 40 else 1) for number in range(80)]
    result = nf.compile(nf.quantize(model, samples[::order]))
    # The quiet ones get 0.15 of the input's steps.
    assert relative_error(result, model, samples[40:]) < 0.03
    assert relative_error(result, model, samples[:40]) < 0.03 / 0.15


@pytest.mark.parametrize("in_python", [True, False])
def test_a_low_row_of_a_bias_is_no_mask(in_python):
    torch.manual_seed(1)
    model, samples = Causal().eval(), torch.randn(8, 1, 64, 8)
    if in_python:
        result = nf.compile(nf.quantize(model, list(samples)))
    else:
        result = nf.compile(torch.export.export(model, (samples[0],)), calibration=samples)
    assert relative_error(result, model, samples) < 0.15
