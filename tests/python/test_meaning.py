"""quantize() keeps what the float model computes."""

import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import neutron_forge as nf
from tests.python.models import Lambda, deployed_error, samples, with_statistics

pytestmark = pytest.mark.filterwarnings("error::neutron_forge.AccuracyWarning")

IMAGE = (1, 4, 8, 8)
TOKENS = (1, 6, 8)
LEAST = torch.finfo(torch.float32).min


def conv(**options):
    return nn.Conv2d(4, 4, 3, padding=1, **options)


def norm(**options):
    return nn.BatchNorm2d(4, **options)


def tied():
    model = Lambda(lambda m, x: m.n(m.a(x)) + m.b(-x), a=conv(), b=conv(), n=norm())
    model.b.weight, model.b.bias = model.a.weight, model.a.bias
    return model


def pruned():
    layer = conv()
    layer.weight.data[1], layer.weight.data[2] = 0, layer.weight.data[2] * 1e-9
    layer.bias.data[1:3] = 0.002
    layer.bias.data[::3] = 0
    return Lambda(lambda m, x: m.a(x * 1e-3), a=layer)


def assign(m, x):
    y = m.a(x)
    y[:, :2] = y[:, :2].sigmoid()
    y[..., -1] *= 2
    y.permute(0, 2, 3, 1)[:, 1:3].relu_()
    y.chunk(2, 2)[1].add_(1)
    return m.b(y)


class NoGrad(nn.Sequential):
    @torch.no_grad()
    def forward(self, x):
        return super().forward(x)


# These are one partition as well.
WHOLE = {
    "norm with a second reader": lambda: Lambda(
        lambda m, x: (y := m.a(x)) + m.b(m.n(y).relu()), a=conv(), b=conv(), n=norm()
    ),
    "norm of a returned tensor": lambda: Lambda(lambda m, x: ((y := m.a(x)), m.n(y)), a=conv(), n=norm()),
    "one layer, two norms": lambda: Lambda(lambda m, x: m.n(m.a(x)) - m.o(m.a(-x)), a=conv(), n=norm(), o=norm()),
    "tied weights": tied,
    "derived weights": lambda: Lambda(
        lambda m, x: m.n(functional.conv2d(x, m.w.tanh() * 0.3)), w=nn.Parameter(torch.randn(4, 4, 3, 3)), n=norm()
    ),
    "grouped transposed": lambda: nn.Sequential(nn.ConvTranspose2d(4, 6, 2, 2, groups=2), nn.BatchNorm2d(6)),
    "two norms": lambda: nn.Sequential(conv(bias=False), norm(eps=0.5), norm()),
    "norm across a linear layer's rows": lambda: nn.Sequential(nn.Flatten(2), nn.Linear(64, 4), nn.BatchNorm1d(4)),
    "writes through slices": lambda: Lambda(assign, a=conv(), b=conv()),
    "pruned channels and a small input": pruned,
    "tiny values": lambda: Lambda(lambda m, x: m.a(x * 1e-7) * 1e7, a=conv(bias=False)),
    "zero strides": lambda: Lambda(lambda m, x: m.a(x) + m.ramp, a=conv(), ramp=nn.Buffer(torch.rand(8).expand(IMAGE))),
    "legacy weight norm": lambda: nn.Sequential(nn.utils.weight_norm(conv()), norm()),
    "no_grad": lambda: NoGrad(conv(), norm(), nn.ReLU()),
    "pad with -inf": lambda: Lambda(
        lambda m, x: m.b(functional.max_pool2d(functional.pad(m.a(x), (0, 1, 0, 1), value=-torch.inf), 3, 2)),
        a=conv(),
        b=conv(),
    ),
    "shapes of other tensors": lambda: Lambda(
        lambda m, x: m.a(torch.cat([x.new_zeros(1, 4, 1, 8), x], 2).type_as(x)), a=conv()
    ),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_model_stays_right_and_whole(name):
    model, inputs = with_statistics(WHOLE[name]()), samples(IMAGE, count=6)
    program = nf.quantize(model, inputs)
    assert deployed_error(model, program, inputs) < 0.06
    result = nf.compile(program)
    assert (len(result.partitions), result.fallbacks) == (1, []), result


def test_a_valid_fold_is_made():
    model = with_statistics(WHOLE["two norms"]())
    assert "batch_norm" not in str(nf.quantize(model, samples(IMAGE)).graph)


def attention(mask):
    def run(m, x, *given):
        return mask(m.q(x) @ m.k(x).transpose(1, 2), m, *given).softmax(-1) @ m.v(x)

    layers = {name: nn.Linear(8, 8) for name in "qkv"}
    return Lambda(run, future=nn.Buffer(torch.ones(6, 6).triu(1).bool()), **layers)


@pytest.mark.parametrize("value", [-100.0, -1e4, LEAST, -torch.inf])
@pytest.mark.parametrize(
    "mask",
    [
        lambda s, m, value: s.masked_fill(m.future, value),
        lambda s, m, value: (s + torch.zeros(6, 6).masked_fill(m.future, value)) * 0.5,
        lambda s, m, value: torch.where(~m.future, s, value).unsqueeze(0).squeeze(0),
    ],
    ids=["filled", "added", "selected"],
)
def test_a_constant_mask(mask, value):
    model, inputs = attention(lambda s, m: mask(s, m, value)), samples(TOKENS, count=6)
    assert deployed_error(model, nf.quantize(model, inputs), inputs) < 0.06


@pytest.mark.parametrize("value", [-1e4, LEAST])
def test_a_padding_mask_that_hides_nothing_in_calibration(value):
    model = attention(lambda s, m, keep: s + (1 - keep[:, None]) * value)
    inputs = [(x, torch.ones(1, 6)) for (x,) in samples(TOKENS, count=6)]
    padded = [(x, torch.tensor([[1.0, 1, 1, 0, 0, 0]])) for x, _ in inputs]
    assert deployed_error(model, nf.quantize(model, inputs), padded) < 0.08


def test_a_mask_that_is_an_input():
    model = attention(lambda s, m, mask: s + mask)
    inputs = [(x, torch.full([6, 6], -torch.inf).triu(1)) for (x,) in samples(TOKENS, count=6)]
    assert deployed_error(model, nf.quantize(model, inputs), inputs) < 0.06


def detector(after):
    def run(m, x):
        return after(torch.cat([m.boxes(x).sigmoid() * 640, m.scores(x).sigmoid()], 1), m)

    return Lambda(run, boxes=conv(), scores=conv(), head=nn.Conv2d(8, 4, 1))


@pytest.mark.parametrize(
    ("after", "part"),
    [
        (lambda y, m: y, (..., slice(4, None), slice(None), slice(None))),
        (lambda y, m: torch.cat([y.flatten(2), y.flatten(2)], 2).permute(0, 2, 1), (..., slice(4, None))),
        (lambda y, m: (y * 2).flatten(2).transpose(1, 2), (..., slice(4, None))),
        (lambda y, m: y.split(4, 1)[1] * 3, ...),
        (lambda y, m: m.head(y), ...),
    ],
    ids=["returned", "moved", "scaled", "split again", "weighted"],
)
def test_scores_survive_beside_boxes(after, part):
    model, inputs = detector(after), samples(IMAGE, count=6)
    model.head.weight.data[:, :4] /= 640
    assert deployed_error(model, nf.quantize(model, inputs), inputs, part) < 0.06


def test_a_join_whose_small_part_does_not_matter_stays_on_the_npu():
    model, inputs = detector(lambda y, m: m.head(y)), samples(IMAGE)
    assert nf.compile(nf.quantize(model, inputs)).fallbacks == []


@pytest.mark.parametrize("dull", ["small", "large"])
def test_a_join_of_slices_leaves_their_sources_their_scales(dull):
    """The slices look alike, or one is all zeros, and yet what they are cut from is far apart."""

    def run(m, x):
        small = x * m.gains[0]
        large = m.a(small) * m.gains[1]
        return m.b(small), torch.cat([small[:, :1], large[:, :1]], 1)

    gains = torch.tensor([[0, 1, 1, 1], [500] * 4] if dull == "small" else [[1] * 4, [2, 500, 500, 500]])
    model, inputs = Lambda(run, a=conv(), b=conv(), gains=nn.Buffer(gains.float().view(2, 4, 1, 1))), samples(IMAGE)
    with warnings.catch_warnings(action="ignore"):  # Of the large source's small slice, which is lost either way.
        result = nf.compile(nf.quantize(model, inputs))
    expected = model(*inputs[0])[0]
    assert (result.run(*inputs[0])[0] - expected).std() < 0.06 * expected.std()


def test_factors_over_many_decades():
    # The large inputs have the small factors, and are all that the output has.
    model = Lambda(lambda m, x: x * m.factors, factors=nn.Buffer(torch.tensor([1e-3, 1e-3, 1e-3, 1]).view(4, 1, 1)))
    inputs = [(x * torch.tensor([30, 30, 30, 0.0]).view(4, 1, 1),) for (x,) in samples(IMAGE)]
    assert deployed_error(model, nf.quantize(model, inputs), inputs) < 0.06


def update(how):
    def run(m, x):
        y = m.head(m.held + x)
        how(m.held, x)
        return y

    return Lambda(run, held=nn.Buffer(torch.zeros(2, 8)), head=nn.Linear(8, 8))


UPDATES = {
    "sum": lambda h, x: h.add_(x),
    "average": lambda h, x: h.mul_(0.995).add_(0.005 * (x + 9)),
    "row": lambda h, x: h[0].sub_(x[1]),
    "shift": lambda h, x: h.copy_(torch.cat([h[1:], x[:1]])),
    "indexed": lambda h, x: h.index_copy_(0, torch.tensor([1]), x[:1]),
}


@pytest.mark.parametrize("name", UPDATES)
def test_a_buffer_that_is_read_and_then_updated(name):
    model, inputs = update(UPDATES[name]), samples((2, 8), count=200 if name == "average" else 8)
    assert deployed_error(model, nf.quantize(model, inputs), inputs) < 0.05


@pytest.mark.parametrize("make", [lambda: update(UPDATES["sum"]), lambda: Lambda(assign, a=conv(), b=conv())])
@torch.no_grad()
def test_writes_survive_torchaos_own_flow(make):
    model = make()
    inputs = samples((2, 8) if hasattr(model, "held") else IMAGE, count=6)
    prepared = prepare_pt2e(torch.export.export(model, inputs[0]).module(), nf.NeutronQuantizer())
    for sample in inputs:
        prepared(*sample)
    for side in (model, prepared):
        getattr(side, "held", torch.zeros(1)).zero_()
    assert deployed_error(model, torch.export.export(convert_pt2e(prepared), inputs[0]), inputs) < 0.06


def test_overlapping_buffers_are_refused():
    whole = torch.zeros(4, 8)
    model = Lambda(lambda m, x: (m.top.add_(x), m.whole * 2)[1], whole=nn.Buffer(whole), top=nn.Buffer(whole[:2]))
    with pytest.raises(nf.BadModel, match="'top', which shares memory with 'whole'"):
        nf.quantize(model, samples((2, 8)))


@pytest.mark.parametrize("cell", [nn.GRUCell, nn.LSTMCell, nn.RNNCell])
def test_a_cell_is_one_partition(cell):
    def run(m, x, h):
        return m.cell(x, (h, h * 2) if cell is nn.LSTMCell else h)

    model, inputs = Lambda(run, cell=cell(6, 10)), samples((2, 6), (2, 10), count=6)
    program = nf.quantize(model, inputs)
    assert deployed_error(model, program, inputs) < 0.06
    assert nf.compile(program).fallbacks == []


@pytest.mark.parametrize("pattern", ["1", "[1]", nn.ConvTranspose2d, "aten.conv_transpose2d"])
def test_what_is_named_stays_in_float(pattern, tmp_path):
    model = nn.Sequential(conv(), nn.ConvTranspose2d(4, 4, 1), conv())
    program = nf.quantize(model, samples(IMAGE), keep_float=[pattern])
    filters = [tensor.dtype for tensor in program.state_dict.values() if tensor.dim() == 4]
    assert filters == [torch.int8, torch.float32, torch.int8]
    torch.export.save(program, tmp_path / "model.pt2")
    for result in (nf.compile(program), nf.connect().compile_file(tmp_path / "model.pt2")):
        (fallback,) = result.fallbacks
        assert (fallback.origin.module, fallback.reasons[0].code) == ("1", "kept_in_float")


def test_a_name_that_matches_nothing_is_an_error():
    with pytest.raises(ValueError, match="'haed'"):
        nf.quantize(conv(), samples(IMAGE), keep_float=["haed"])


@pytest.mark.parametrize(
    "step",
    [
        lambda m, x, h: (m.out(h := m.cell(x, h)), h),
        lambda m, x, h: (m.out(h), m.mix(torch.cat([x, h], 1)).tanh()),
        lambda m, x, h: (m.out(h), torch.cat([h[:, 4:], x], 1)),
        lambda m, x, h: (m.out(h), functional.gelu(m.cell(x, h))),
    ],
    ids=["gru", "fixed range", "shift register", "from the CPU"],
)
def test_a_tied_state_is_fed_straight_back(step):
    model = Lambda(step, cell=nn.GRUCell(4, 8), mix=nn.Linear(12, 8), out=nn.Linear(8, 5))
    inputs = [(x * 3, torch.zeros(1, 8)) for (x,) in samples((1, 4), count=24)]
    result = nf.compile(nf.quantize(model, inputs, states={1: 1}), quantized_io=True)
    given, returned = result.report.inputs[1], result.report.outputs[1]
    assert (given.data_type, given.quantization) == ("int8", returned.quantization)
    state, h, pairs = torch.zeros(1, 8), torch.zeros(1, 8), []
    for x, _ in inputs:
        (y, state), (right, h) = result.run(x, state), model(x, h)
        scale, zero_point = (getattr(result.report.outputs[0].quantization, key) for key in ("scale", "zero_point"))
        pairs.append(((y.float() - zero_point) * scale - right, right))
    errors, rights = map(torch.cat, zip(*pairs, strict=True))
    assert errors.square().mean().sqrt() < 0.05 * rights.std()
