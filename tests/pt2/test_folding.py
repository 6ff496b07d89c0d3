"""What depends on constants alone is folded, also in a graph that another quantizer made."""

import pytest
import torch
from torch import nn

import neutron_forge.programs.reading  # noqa: F401  It registers the quantize operators.
from tests.support.pte import Preview, compile_program

OPS = torch.ops.quantized_decomposed


def rounded(x, scale):
    return OPS.dequantize_per_tensor(
        OPS.quantize_per_tensor(x, scale, 0, -128, 127, torch.int8), scale, 0, -128, 127, torch.int8
    )


def sinusoids(m):
    angles = torch.outer(torch.arange(6).float(), 100 ** (-torch.arange(0, 6, 2) / 6))
    return torch.cat([angles.sin(), angles.cos()], -1)


def distances(m):
    places = torch.arange(6)
    return torch.where(places[:, None] >= places, (places[:, None] - places).abs() * -0.2, 0.5)


@pytest.mark.parametrize(
    "constant",
    [
        sinusoids,
        distances,
        lambda m: m.table(torch.arange(6).flip(0) % 4),
        lambda m: torch.ones(6, 6).tril().cumsum(0).masked_fill(~(torch.ones(6, 6).triu(-2) > 0), -1) / 6,
        lambda m: m.table.weight.T @ m.table.weight / 4,
    ],
)
def test_it_reaches_the_npu_as_one_constant(constant, tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(4, 6)

        def forward(self, x):
            return rounded(rounded(x, 0.02) + constant(self), 0.05)

    torch.manual_seed(0)
    model, x = Model(), torch.randn(6, 6)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    pte, manifest = compile_program(tmp_path / "model.pt2", tmp_path, "--emit=preview-pte")
    assert (manifest["fallbacks"], len(manifest["partitions"])) == ([], 1)
    torch.testing.assert_close(Preview(pte)(x)[0], model(x), atol=0.051, rtol=0)
