"""The share of MACs counts what the CPU does, by PyTorch's own counter."""

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import neutron_forge as nf


class Then(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.first, self.function, self.layer = nn.Linear(8, 8), function, layer

    def forward(self, x):
        return self.function(self.layer, self.first(x))


@pytest.mark.parametrize(
    "model",
    [
        Then(lambda _, x: nn.functional.scaled_dot_product_attention(x, x, x)),
        Then(lambda _, x: torch.einsum("bid,bjd->bij", x, x)),
        Then(lambda _, x: torch.baddbmm(x[..., :1], x, x.transpose(1, 2))),
        Then(lambda gru, x: gru(x, x[None, :, 0, :6].contiguous())[0], nn.GRU(8, 6, batch_first=True)),
        Then(lambda cell, x: cell(x[0], x[1, :, :6]), nn.GRUCell(8, 6)),
        Then(lambda conv, x: conv(x[None, None]), nn.Conv3d(1, 4, 2)),
    ],
)
def test_macs_on_the_cpu_are_counted(model):
    x = torch.randn(2, 32, 8)
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model.eval()(x)
    totals = nf.compile(torch.export.export(model, (x,)), emit=None).report.totals
    assert totals.macs == counter.get_total_flops() // 2
    assert totals.cpu_elements > 0


def test_the_summary_has_the_memory_and_the_time():
    program = nf.quantize(nn.Linear(64, 64).eval(), [torch.randn(324, 64)])
    result = nf.compile(program)
    # 64 MACs in each cycle of 324 MHz.
    assert result.report.totals.least_npu_seconds == pytest.approx(64e-6)
    layers = result.partitions[0].layers
    assert result.report.totals.estimated_npu_seconds == pytest.approx(sum(x.estimated_seconds for x in layers))
    assert 64e-6 < result.report.totals.estimated_npu_seconds < 4 * 64e-6
    assert "The NPU takes about" in result.summary() and "planned buffer" in result.summary()
    for budget in ("max_total_sram", "max_total_flash"):
        with pytest.raises(nf.RequirementNotMet, match="over the budget of 4096"):
            nf.compile(program, **{budget: 4096})
