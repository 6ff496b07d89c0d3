"""Quantization-aware training."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torchvision.ops import StochasticDepth

import neutron_forge as nf
from tests.python.models import Lambda, deployed_error, relative_error
from tests.support.pte import Preview

pytestmark = pytest.mark.filterwarnings("error::neutron_forge.AccuracyWarning")


def conv(**options):
    return nn.Conv2d(4, 4, 3, padding=1, **options)


def test_quantization_aware_training():
    model = nn.Sequential(
        conv(bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(0.05),
        nn.Linear(4, 4),
    )
    prepared = nf.prepare_qat(model, torch.randn(16, 4, 8, 8))
    optimizer, losses = torch.optim.Adam(prepared.parameters(), 0.03), []
    for _ in range(150):
        x = torch.randn(16, 4, 8, 8) + torch.randn(16, 4, 1, 1)
        losses.append(functional.mse_loss(prepared(x), x.mean((2, 3))))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2
    program = nf.convert_qat(prepared, x[:1])
    result = nf.compile(program, require_full_delegation=True)
    # The convolution with its norm, the mean, and the linear layer.
    layers = [layer.op for layer in result.partitions[0].layers if layer.op not in ("TRANSPOSE", "RESHAPE")]
    assert layers == ["CONV_2D", "DEPTHWISE_CONV_2D", "CONV_2D"]
    assert not any("batch_norm" in node for node in result.partitions[0].nodes)
    outputs = torch.cat([Preview(result.pte)(image[None])[0] for image in x])
    assert functional.mse_loss(outputs, x.mean((2, 3))) < losses[0] / 2


def settle(model, batches, **options):
    """Without an optimizer, the float model and the simulation end with the same weights and statistics."""
    with torch.no_grad():
        for x in batches:
            model.train()(x)
        prepared = nf.prepare_qat(model, batches[0], **options)
        for x in batches:
            prepared(x), model(x)
    return prepared


class Guarded(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.aux, self.norm = conv(), conv(), conv(), nn.BatchNorm2d(4)
        self.drop, self.depth = nn.Dropout2d(0.1), StochasticDepth(0.1, "row")

    def forward(self, x):
        y = self.a(x.view(x.size(0), 4, 8, 8))
        if self.training:
            y = y + 0.05 * torch.randn_like(y)
        y = self.b(y + self.depth(self.drop(self.norm(y).relu())))
        return (y, self.aux(y)) if self.training else y


MODELS = {
    "eps": lambda: nn.Sequential(conv(bias=False), nn.BatchNorm2d(4, eps=0.5), nn.ReLU()),
    "linear": lambda: nn.Sequential(nn.Flatten(), nn.Linear(256, 200), nn.BatchNorm1d(200, eps=0.1)),
    "transposed": lambda: nn.Sequential(nn.ConvTranspose2d(4, 4, 2, 2, groups=2), nn.BatchNorm2d(4)),
    "training branches": Guarded,
}


@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_the_deployed_model_is_the_one_in_eval_mode(name, per_channel):
    model, batches = MODELS[name](), list(torch.randn(40, 8, 4, 8, 8))
    prepared = settle(model, batches, quantizer=nf.NeutronQuantizer(True, per_channel=per_channel))
    images = [(x[None],) for x in batches[0]]
    program = nf.convert_qat(copy.deepcopy(prepared), images[0])
    assert deployed_error(model, program, images) < 0.08
    assert nf.compile(program).fallbacks == []
    with torch.no_grad():
        simulated = prepared.eval()(batches[0])
        assert relative_error(simulated, model.eval()(batches[0])) < 0.08
        assert relative_error(torch.cat([program.module()(*x) for x in images]), simulated) < 0.05


def test_momentum_and_dropouts_rate_survive_a_change_of_mode():
    model = nn.Sequential(conv(), nn.BatchNorm2d(4, momentum=0.01), nn.Sigmoid(), nn.Dropout(0.2))
    x = torch.randn(16, 4, 8, 8) + 3
    prepared = nf.prepare_qat(model, x).eval().train()
    assert float((prepared(x) == 0).float().mean()) == pytest.approx(0.2, abs=0.03)
    model.train()(x)
    torch.testing.assert_close(prepared.get_buffer("1.running_mean"), model[1].running_mean, atol=1e-3, rtol=0)


def test_a_checkpoint_has_all_that_training_found():
    model, batches = MODELS["eps"](), list(torch.randn(10, 8, 4, 8, 8))
    fresh = nf.prepare_qat(model, batches[0])
    fresh.load_state_dict(settle(model, batches).state_dict())
    # The example gives nothing but the shape.
    program = nf.convert_qat(fresh, torch.zeros(1, 4, 8, 8))
    assert deployed_error(model, program, [(x[None],) for x in batches[0]]) < 0.08


def test_a_checkpoint_is_not_calibrated_on_a_dummy():
    model, batches = MODELS["eps"](), list(torch.randn(4, 8, 4, 8, 8).cumsum(-1))
    fresh = nf.prepare_qat(model, dummy := torch.zeros(1, 4, 8, 8))
    fresh.load_state_dict(settle(model, batches).state_dict())
    with pytest.raises(ValueError, match="calibration_inputs"):
        nf.convert_qat(fresh, dummy)
    assert deployed_error(model, nf.convert_qat(fresh, dummy, batches), [(x[None],) for x in batches[0]]) < 0.08


def test_what_only_the_deployed_model_computes_is_calibrated():
    model = Lambda(lambda m, x: m.a(x) if m.training else m.a(x).exp(), a=conv())
    x = torch.randn(8, 4, 8, 8)
    assert deployed_error(model, nf.convert_qat(settle(model, [x]), x), [(x,)]) < 0.08


def test_training_starts_as_good_as_quantize_with_any_batch_and_frozen_norms():
    model = nn.Sequential(conv(), nn.BatchNorm2d(4), nn.ReLU(), conv(), nn.MaxPool2d(2), conv())
    model[1].eval()
    x = torch.randn(16, 4, 8, 8) * torch.tensor([8, 1, 1, 0.2])[:, None, None]
    prepared = nf.prepare_qat(model, x[:1]).train()
    simulated, expected = prepared(x).detach(), model.eval()(x).detach()
    assert 0 < relative_error(simulated, expected) < 1.2 * deployed_error(model, nf.quantize(model, [x]), [(x,)])
    assert prepared(x[:3]).shape == (3, 4, 4, 4)
    assert torch.equal(prepared.get_buffer("1.running_mean"), model[1].running_mean)
