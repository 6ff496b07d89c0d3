"""The checks that start from the float model."""

import ast
import re
import warnings

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import neutron_forge as nf
from tests.python.models import Lambda, deployed_error, samples, with_statistics


def two_sizes():
    head = nn.Linear(16, 8)
    head.weight.data[4:] /= 3000
    head.bias.data[4:] = 0
    return Lambda(lambda m, x: m.head(x), head=head)


@pytest.mark.parametrize(
    ("make", "pattern", "part"),
    [
        (lambda: Lambda(lambda m, x: m.head((x * x + 1e-6).log()), head=nn.Linear(16, 8)), "has collapsed.*'log'", ...),
        (
            lambda: Lambda(lambda m, x: m.inner(x), inner=Lambda(lambda m, x: (x + 200) - 199.9)),
            r"\(in inner\)",
            ...,
        ),
        (two_sizes, "4 channels of the output 'output'", (..., slice(4, None))),
    ],
    ids=["log", "offset", "channels"],
)
def test_a_collapse_is_named_with_a_remedy_that_works(make, pattern, part):
    model, inputs = make(), [(x * 0.3,) for (x,) in samples((4, 16), count=8)]
    with pytest.warns(nf.AccuracyWarning, match=pattern) as caught:
        ruined = nf.quantize(model, inputs)
    assert deployed_error(model, ruined, inputs, part) > 0.3
    message = next(str(w.message) for w in caught if w.category is nf.AccuracyWarning)
    remedy = ast.literal_eval(re.search(r"keep_float=(\[.*?\])", message)[1])
    with warnings.catch_warnings(action="error", category=nf.AccuracyWarning):
        assert deployed_error(model, nf.quantize(model, inputs, keep_float=remedy), inputs, part) < 0.05


def test_a_state_calibrated_on_zeros_is_named():
    class Step(nn.GRUCell):
        def forward(self, x, hidden):
            return super().forward(x, hidden)

    with pytest.warns(nf.AccuracyWarning, match="'hidden' is zero in every calibration sample.*states"):
        nf.quantize(Step(4, 8), [(torch.randn(1, 4), torch.zeros(1, 8)) for _ in range(4)])


def test_the_report_has_each_layer_and_the_users_metric():
    model = nn.Sequential(nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(128, 5), nn.GELU())
    images = torch.randn(22, 2, 6, 6)
    expected = with_statistics(model)(images).detach()
    labels = expected.argmax(1)
    labels[:11] = (labels[:11] + 1) % 5
    loader = DataLoader(TensorDataset(images, labels), batch_size=8)
    program = nf.quantize(model, loader, example_inputs=images[:3])
    result = nf.compile(program)

    def top_1(outputs, classes):
        return (outputs.argmax(1) == classes).float().mean()

    report = nf.accuracy(model, program, loader, result, metric=top_1)
    actual = torch.cat([result.run(x) for x in torch.cat([images, images[:2]]).split(3)])[:22]
    assert (report.float_metric, report.deployed_metric) == (0.5, float(top_1(actual, labels)))
    decibels = 10 * torch.log10(expected.var() / (actual - expected).square().mean())
    assert report.outputs[0].snr == pytest.approx(float(decibels), abs=1)
    assert ({"0", "4"} <= {layer.module for layer in report.layers}, report.unmatched) == (True, [])
    ratios = [layer.snr for layer in report.layers]
    assert ratios == sorted(ratios) and 25 < ratios[0] < ratios[-1] < 50
    assert "0.5 in float" in str(report) and "linear (4)" in str(report)
    with pytest.raises(ValueError, match="sample 0 has none"):
        nf.accuracy(model, program, [images[:3]], result, metric=top_1)


def test_run_keeps_the_state_until_it_is_reset():
    model = Lambda(lambda m, x: m.head(m.total.add_(x)), total=nn.Buffer(torch.ones(1, 4)), head=nn.Linear(4, 4))
    x = torch.ones(1, 4)
    program = nf.quantize(model, [x] * 3)
    result = nf.compile(program)
    first, second = result.run(x), result.run(x)
    result.reset()
    torch.testing.assert_close([first, second, result.run(x)], [model(x), model(x), first], atol=0.03, rtol=0)
    result.reset()
    assert torch.equal(result.run(x.numpy()), first)
    with pytest.raises(nf.RequirementNotMet, match="emit"):
        nf.compile(program, emit=None).run(x)
