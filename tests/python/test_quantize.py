"""Whatever the compiler can delegate, the quantizer annotates."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves

import neutron_forge as nf
from tests.python.models import Lambda, relative_error, samples, with_statistics
from tests.support.pte import Preview, load

IMAGE = (1, 4, 8, 8)


def in_place(m, x):
    y = m.a(x)
    y += x
    y.mul_(0.5).relu_()
    return functional.silu(m.b(y), inplace=True), functional.hardswish(m.a(y), inplace=True)


def conv(**options):
    return nn.Conv2d(4, 4, 3, padding=1, **options)


MODELS = {
    "convolutions": lambda: nn.Sequential(
        conv(),
        nn.BatchNorm2d(4),
        nn.ReLU6(),
        conv(groups=4, bias=False),
        nn.BatchNorm2d(4),
        nn.ConvTranspose2d(4, 6, 2, 2),
        nn.ConvTranspose2d(6, 4, 3, groups=2),
        nn.Conv2d(4, 2, 3, padding="same"),
    ),
    "1-d": lambda: nn.Sequential(
        nn.Flatten(2), nn.Conv1d(4, 6, 3), nn.BatchNorm1d(6), nn.MaxPool1d(2), nn.AvgPool1d(2), nn.AdaptiveAvgPool1d(3)
    ),
    "linear": lambda: nn.Sequential(
        nn.Flatten(),
        nn.Linear(256, 32, bias=False),
        nn.BatchNorm1d(32),
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(32, 6),
        nn.Softmax(1),
    ),
    "lone batch norm": lambda: nn.Sequential(nn.BatchNorm2d(4), nn.ReLU(inplace=True), conv()),
    "activations": lambda: Lambda(
        lambda m, x: (
            [f(x) for f in (m.p, functional.leaky_relu, functional.hardsigmoid, torch.tanh, torch.abs, torch.neg)]
            + [(x.abs() + 1).log(), (x.abs() + 1).rsqrt(), (x / 4).exp(), x.clamp(-0.3, 0.7)]
        ),
        p=nn.PReLU(4),
    ),
    "in place": lambda: Lambda(in_place, a=conv(), b=conv()),
    "squeeze and excite": lambda: Lambda(
        lambda m, x: x * m.a(x.mean((2, 3), keepdim=True)).sigmoid() + m.bias,
        a=nn.Conv2d(4, 4, 1),
        bias=nn.Parameter(torch.randn(4, 1, 1)),
    ),
    "joins": lambda: Lambda(
        lambda m, x: (
            torch.cat([m.a(x), x * 5], 1),
            torch.cat([x.sigmoid(), x], 2),
            torch.stack([x, -x]),
            torch.maximum(x, m.a(x)),
            functional.pad(x.sigmoid(), (1, 1), value=2.0),
        ),
        a=conv(),
    ),
    "moves": lambda: Lambda(
        lambda m, x: [
            y.abs()
            for y in (
                *x.chunk(2, 1),
                x[:, 1, ::2],
                x.permute(0, 2, 3, 1).reshape(8, -1),
                x.movedim(1, 3),
                functional.pixel_shuffle(x, 2),
                functional.interpolate(x, scale_factor=2),
                functional.max_pool2d(x, 3, 2, 1),
                x.amax(1),
                x.sum(3),
            )
        ]
    ),
    "products": lambda: Lambda(
        lambda m, x: ((x @ x.transpose(2, 3) / 8).softmax(-1) @ x, x @ m.w, torch.addmm(m.w[0], x[0, 0], m.w)),
        w=nn.Parameter(torch.randn(8, 5)),
    ),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(conv()),
    "gru": lambda: Lambda(lambda m, x: m.rnn(x[0, :, :1])[0], rnn=nn.GRU(8, 6)),
    "lstm": lambda: Lambda(
        lambda m, x: m.rnn(x[0, :1, :3])[0], rnn=nn.LSTM(8, 6, batch_first=True, bidirectional=True)
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_becomes_one_partition_and_keeps_its_meaning(name):
    model, inputs = with_statistics(MODELS[name]()), samples(IMAGE, count=8)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    program = nf.quantize(model, inputs)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    result = nf.compile(program)
    assert (len(result.partitions), result.fallbacks) == (1, []), result
    # Only SiLU and hardsigmoid have a tensor inside that the graph cannot name.
    assert not [
        r.node
        for r in result.report.derived_ranges
        if not r.constant and "silu" not in r.node and "hardsigmoid" not in r.node
    ]
    with torch.no_grad():
        for actual, expected in zip(Preview(result.pte)(*inputs[0]), tree_leaves(model(*inputs[0])), strict=True):
            assert relative_error(actual, expected) < 0.12


def test_it_has_the_parameters_that_nxps_own_backend_needs():
    model = nn.Sequential(
        conv(),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Tanh(),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(16, 4),
        nn.Sigmoid(),
    )
    result = nf.compile(
        nf.quantize(with_statistics(model), samples(IMAGE)), rewrites="none", require_full_delegation=True
    )
    assert [layer.op for layer in result.partitions[0].layers if layer.op not in ("TRANSPOSE", "RESHAPE")] == [
        "CONV_2D",
        "MAX_POOL_2D",
        "TANH",
        "AVERAGE_POOL_2D",
        "CONV_2D",  # The linear layer, which has a scale for each channel.
        "LOGISTIC",
    ]


def test_weights_are_per_channel():
    layer = nn.Linear(8, 2, bias=False)
    layer.weight.data[1] *= 1e-2
    inputs = samples((16, 8))
    for per_channel in (True, False):
        program = nf.quantize(layer, inputs, quantizer=nf.NeutronQuantizer(per_channel=per_channel))
        (stored,) = (tensor for tensor in program.state_dict.values() if tensor.dtype == torch.int8)
        assert (int(stored[1].abs().max()) == 127) == per_channel


def test_a_streaming_model_keeps_its_state():
    def step(m, x):
        window = torch.cat([m.frames, x], 2)
        m.frames.copy_(window[:, :, -2:])
        return m.a(window)

    model, inputs = (
        Lambda(step, a=nn.Conv1d(2, 3, 3), frames=nn.Buffer(torch.zeros(1, 2, 2))),
        samples((1, 2, 4), count=8),
    )
    program = nf.quantize(model, inputs)
    on_npu, on_cpu = Preview(nf.compile(program).pte), load(nf.compile(program, target="cpu").pte)
    for (x,) in inputs:
        expected = model(x).detach()
        assert max(relative_error(run(x)[0], expected) for run in (on_npu, on_cpu)) < 0.06
