"""Norms, attention and their outliers, from the float model to LiteRT."""

import re
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional

import neutron_forge as nf
from tests.python.models import Lambda, deployed_error, relative_error, run_in_sequence, samples
from tests.support.litert import Model

TOKENS, IMAGE = (2, 24, 48), (2, 12, 9, 7)


def whole(model, inputs, **keywords):
    """Compiles it to one partition, before which only masks and tables may be on the CPU."""
    program = nf.quantize(model, inputs, **keywords)
    result = nf.compile(program)
    assert len(result.partitions) == 1, result
    Model(bytes(result.artifacts[result.partitions[0].litert])).check_acceptable()
    assert nf.verify(program, inputs[:1], result).ok
    return program, result


def rounded_like(values):
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    return (values / (high - low) * 255).round() * (high - low) / 255


def with_gains(layer):
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, 0.5, 1.5)
    return layer


def by_hand(m, x):
    centred = x - x.mean(1, keepdim=True)
    return m.gain[:, None, None] * (centred / torch.sqrt(centred.pow(2).mean(1, keepdim=True) + 1e-6)) + 0.5


def attend(**more):
    return lambda: Lambda(lambda m, *qkv: functional.scaled_dot_product_attention(*qkv, **more))


HEADS = [(1, 3, 64, 32)] * 3
OPERATORS = {
    "layer_norm": (lambda: with_gains(nn.LayerNorm(48)), [TOKENS]),
    "layer_norm_of_images": (lambda: with_gains(nn.LayerNorm([12, 9, 7])), [IMAGE]),
    "rms_norm": (lambda: with_gains(nn.RMSNorm(48)), [TOKENS]),
    "group_norm": (lambda: with_gains(nn.GroupNorm(3, 12)), [IMAGE]),
    "one_large_group": (lambda: with_gains(nn.GroupNorm(1, 48)), [(1, 48, 56, 56)]),
    "instance_norm": (lambda: nn.InstanceNorm2d(12), [IMAGE]),
    "by_hand": (lambda: Lambda(by_hand, gain=nn.Parameter(torch.rand(12) + 0.5)), [IMAGE]),
    "by_variance": (
        lambda: Lambda(lambda m, x: (x - x.mean(-1, True)) / (x.var(-1, keepdim=True) + 1e-5).sqrt()),
        [TOKENS],
    ),
    "by_power": (lambda: Lambda(lambda m, x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)), [TOKENS]),
    "l2": (lambda: Lambda(lambda m, x: functional.normalize(x, dim=1)), [IMAGE]),
    "length": (lambda: Lambda(lambda m, x: x.norm(dim=-1)), [TOKENS]),
    "gelu": (nn.GELU, [TOKENS]),
    "spelled_gelu": (lambda: Lambda(lambda m, x: 0.5 * x * (1 + torch.tanh(0.798 * (x + 0.044715 * x**3)))), [TOKENS]),
    "softsign": (nn.Softsign, [TOKENS]),
    "attention": (attend(), HEADS),
    "causal": (attend(is_causal=True), HEADS),
    "long_attention": (attend(), [(1, 1, 8, 16), (1, 1, 2500, 16), (1, 1, 2500, 16)]),
    "grouped_heads": (attend(enable_gqa=True), [(1, 4, 16, 32), (1, 2, 16, 32), (1, 2, 16, 32)]),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_it_is_within_twice_the_error_of_its_float_form(name):
    make, shapes = OPERATORS[name]
    model, inputs = make().eval(), samples(*shapes)
    _, result = whole(model, inputs)
    assert not result.fallbacks
    expected = run_in_sequence(model, inputs)
    coarse = zip(*(rounded_like(torch.stack(each)) for each in zip(*inputs, strict=True)), strict=True)
    in_float = relative_error(rounded_like(run_in_sequence(model, coarse)), expected)
    assert relative_error(run_in_sequence(result.run, inputs), expected) <= 2 * in_float


def test_rows_of_very_different_sizes():
    model, sizes = nn.LayerNorm(48), torch.logspace(-1, 0, 24)[:, None]
    inputs = [(x * sizes,) for (x,) in samples(TOKENS)]
    _, result = whole(model, inputs)
    assert relative_error(result.run(*inputs[0])[:, :4], model(*inputs[0])[:, :4].detach()) < 0.12


class Block(nn.Module):
    def __init__(self, norm_first):
        super().__init__()
        self.embed = nn.Linear(48, 48)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(48, 3, 192, activation="gelu", batch_first=True, norm_first=norm_first)
            for _ in range(2)
        )
        self.norm, self.head = nn.LayerNorm(48), nn.Linear(48, 8)

    def forward(self, x, padding=None):
        x = self.embed(x)
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=padding)
        return self.head(self.norm(x))


@pytest.mark.parametrize("norm_first", [False, True])
def test_a_padding_mask_hides_what_calibration_never_hid(norm_first):
    model = Block(norm_first).eval()
    inputs = [(x, torch.zeros(2, 24, dtype=torch.bool)) for (x,) in samples(TOKENS)]
    _, result = whole(model, inputs)
    x, padding = inputs[0][0], torch.arange(24).expand(2, 24) >= 7
    other = torch.where(padding[..., None], x.flip(1), x)
    assert torch.equal(result.run(x, padding)[:, :7], result.run(other, padding)[:, :7])
    assert relative_error(result.run(x, padding)[:, :7], model(x, padding)[:, :7].detach()) < 0.1


@torch.no_grad()
def with_outliers(place):
    """Two channels are 60 times the others, and what reads them makes up for it."""
    if place == "relu":
        model = nn.Sequential(nn.Conv1d(24, 32, 3), nn.ReLU(), nn.MaxPool1d(2), nn.Conv1d(32, 8, 3))
        model[0].weight[:2] *= 60
        model[3].weight[:, :2] /= 60
        return model
    model = Block(norm_first=True).eval()
    for layer in model.layers:
        if place == "hidden":
            layer.linear1.weight[:2] *= 60
            layer.linear2.weight[:, :2] /= 60
        else:
            for norm in (layer.norm1, layer.norm2, model.norm):
                norm.weight[:2], norm.weight[2:] = 0.2, 6
    model.embed.bias[:2] += 30 * (place == "stream")
    return model


@pytest.mark.parametrize("place", ["stream", "relu", "hidden"])
def test_outlier_channels_are_equalized(place):
    model, inputs = with_outliers(place), samples(TOKENS, count=12)
    program, result = whole(model, inputs[:8])
    report = nf.accuracy(model, program, inputs[8:], result)
    assert min(layer.snr for layer in report.layers) > 12, "a layer is held against values that it was not to have"
    # With one scale for all of a layer's weights, there is nowhere to put the factors.
    with warnings.catch_warnings(action="ignore"):
        program = nf.quantize(model, inputs[:8], quantizer=nf.NeutronQuantizer(per_channel=False))
    plain = nf.accuracy(model, program, inputs[8:])
    assert report.outputs[0].snr > plain.outputs[0].snr + 3


def test_what_an_activation_cannot_see_is_clipped():
    model = Lambda(lambda m, x: functional.gelu(m.layer(x)), layer=nn.Linear(48, 16))
    model.layer.bias.data[:4] = -60
    inputs = samples(TOKENS)
    with warnings.catch_warnings(action="error", category=nf.AccuracyWarning):
        assert deployed_error(model, nf.quantize(model, inputs), inputs) < 0.04


def test_a_bias_takes_off_what_rounding_the_weights_adds():
    # One large weight leaves all others a little under half a step.
    model, inputs = nn.Conv2d(256, 4, 1), [(torch.rand(1, 256, 4, 4) + 1,) for _ in range(8)]
    model.weight.data[:, 0], model.weight.data[:, 1:] = 1, 0.003
    model.bias.data[:] = -2.6
    assert deployed_error(model, nf.quantize(model, inputs), inputs) < 0.1


def test_a_target_leaves_the_fewest_layers_in_float():
    def run(m, x):
        return m.last(m.fragile(m.first(x)))

    fragile = Lambda(lambda m, x: (x * x + 1e-6).log())
    model, inputs = Lambda(run, first=nn.Linear(48, 16), fragile=fragile, last=nn.Linear(16, 4)), samples(TOKENS)
    with pytest.warns(nf.AccuracyWarning, match="To reach 30 dB") as caught:
        program = nf.quantize(model, inputs, min_snr=30)
    (message,) = (str(w.message) for w in caught if w.category is nf.AccuracyWarning)
    result = nf.compile(program)
    kept = {f.node.split("_")[0] for f in result.fallbacks if f.reasons[0].code == "kept_in_float"}
    assert kept == set(re.findall(r"'(\w+)'", message)) == {"linear", "mul", "add", "log"}
    assert nf.accuracy(model, program, inputs, result).outputs[0].snr >= 30
    with warnings.catch_warnings(action="error", category=nf.AccuracyWarning):
        assert not nf.compile(nf.quantize(model.first, inputs, min_snr=30)).fallbacks
    with pytest.raises(ValueError, match="min_snr"):
        nf.quantize(model, inputs, min_snr=torch.nan)


def test_an_embedding_table_is_stored_and_read_in_8_bits():
    model = nn.Sequential(nn.Embedding(4000, 48), nn.Linear(48, 8))
    inputs = [(torch.randint(4000, (1, 12)),) for _ in range(4)]
    program, result = whole(model, inputs)
    assert len(result.pte) < 1.2 * 4000 * 48
    assert result.report.program.planned_bytes < 4000
    assert deployed_error(model, program, inputs) < 0.03


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_uint8_image_never_becomes_float(channels_last):
    def run(m, x):
        return m.layer(((x.permute(0, 3, 1, 2) if channels_last else x).float() / 255 - 0.45) / 0.25)

    model, shape = Lambda(run, layer=nn.Conv2d(3, 2, 8, 8)), (1, 64, 64, 3) if channels_last else (1, 3, 64, 64)
    inputs = [(torch.randint(256, shape, dtype=torch.uint8),) for _ in range(4)]
    program, result = whole(model, inputs)
    assert (list(result.fallbacks), result.partitions[0].inputs[0].data_type) == ([], "uint8")
    assert result.report.program.planned_bytes < 4 * 64 * 64 * 3
    assert deployed_error(model, program, inputs) < 0.03


def test_a_positive_divisor():
    model = Lambda(lambda m, x: m.top(x) / (m.bottom(x).sigmoid() + 0.2), top=nn.Linear(48, 8), bottom=nn.Linear(48, 8))
    inputs = samples(TOKENS)
    program, result = whole(model, inputs)
    assert (list(result.fallbacks), deployed_error(model, program, inputs) < 0.04) == ([], True)


def test_training_leaves_norms_to_the_compiler():
    model, (x,) = nn.Sequential(nn.Linear(48, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 8)), samples(TOKENS)[0]
    prepared = nf.prepare_qat(model, x)
    prepared(x)
    result = nf.compile(nf.convert_qat(prepared, x))
    assert (list(result.fallbacks), relative_error(result.run(x), model(x).detach()) < 0.06) == ([], True)
