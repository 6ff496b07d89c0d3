"""The forms in which users have their data."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import neutron_forge as nf
from tests.python.models import Lambda, relative_error


class Optional(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(6, 3)

    def forward(self, x, offset=None, *, gain=1.0):
        return self.head((x if offset is None else x + offset).view(x.size(0), 6)) * gain


def input_range(program):
    (edge,) = nf.compile(program, quantized_io=True, emit=None).report.inputs
    return list(edge.shape), (127 - edge.quantization.zero_point) * edge.quantization.scale


@pytest.mark.parametrize("example", [None, torch.zeros(1, 6), torch.zeros(16, 6)])
def test_every_row_of_a_labelled_loader_counts(example):
    x = torch.rand(10, 6)
    x[-1, 0] = 5
    loader = DataLoader(TensorDataset(x, torch.arange(10)), batch_size=4)
    shape, largest = input_range(nf.quantize(Optional(), loader, example_inputs=example))
    assert shape == [1 if example is None else len(example), 6]
    # One sample stands out, so the range leaves room for more like it.
    assert 5 <= largest < 16


@pytest.mark.parametrize(
    "form",
    [
        lambda x, y: {"x": x, "offset": y, "gain": 2.0},
        lambda x, y: {"gain": 2.0, "offset": y.numpy(), "x": x, "labels": 3, "path": "a.png"},
        lambda x, y: ((x,), {"offset": y, "gain": 2.0}),
        lambda x, y: ({"x": x, "offset": y, "gain": 2.0}, 7),
    ],
)
def test_keyword_arguments(form):
    model, pairs = Optional(), torch.randn(6, 2, 2, 6)
    inputs = [form(x, 3 * y) for x, y in pairs]
    program = nf.quantize(model, inputs)
    x, y = pairs[0, 0], 3 * pairs[0, 1]
    result = nf.compile(program)
    assert relative_error(result.run(x, gain=2.0, offset=y), model(x, y, gain=2.0).detach()) < 0.05
    assert nf.verify(program, inputs, result).ok


def test_a_dict_that_is_one_argument():
    class Net(Optional):
        def forward(self, batch):
            return {"logits": self.head(batch["a"] - 2 * batch["b"])}

    model, inputs = Net(), [{"a": torch.randn(2, 6), "b": torch.randn(2, 6)} for _ in range(4)]
    result = nf.compile(nf.quantize(model, [*inputs, dict(reversed(inputs[0].items()))]))
    assert relative_error(result.run(dict(reversed(inputs[0].items()))), model(inputs[0])["logits"].detach()) < 0.05


def test_a_state_has_its_batch_on_another_axis():
    model = Lambda(lambda m, x, h: m.rnn(x, h)[0], rnn=nn.GRU(3, 4, batch_first=True))
    batches = [(torch.randn(5, 2, 3), torch.randn(1, 5, 4))]
    program = nf.quantize(model, batches, example_inputs=(torch.zeros(1, 2, 3), torch.zeros(1, 1, 4)))
    assert len(nf.verify(program, batches).samples) == 5


def test_images_of_other_sizes_calibrate_too():
    inputs = [torch.rand(1, 2, 4, 4), torch.full([1, 2, 5, 6], 3.0)]
    shape, largest = input_range(nf.quantize(nn.Conv2d(2, 2, 1), inputs))
    assert (shape, 3 <= largest < 10) == ([1, 2, 4, 4], True)


def test_one_tensor_given_twice_is_two_inputs():
    x, y = torch.randn(4, 6), torch.randn(4, 6)
    program = nf.quantize(Lambda(lambda m, a, b: a - 2 * b), [(x, x), (x, y)])
    assert relative_error(nf.compile(program).run(x, y), x - 2 * y) < 0.05


@pytest.mark.parametrize(
    ("bad", "pattern"),
    [
        (torch.tensor([[0, 1, torch.nan, 0, 0, 0]]), "sample 40 has a NaN in the input x"),
        (torch.full([1, 6], torch.inf), "sample 40 has an infinity"),
        (torch.ones(1, 6, dtype=torch.uint8), "sample 40: x was exported as torch.float32"),
        (torch.ones(1, 7), "cannot run calibration sample 40"),
        ({"image": 1, "other": 2}, "sample 40: x was exported as .*, not dict"),
    ],
)
def test_a_bad_sample_is_named(bad, pattern):
    with pytest.raises(ValueError, match=pattern):
        nf.quantize(Optional(), (x for x in [*torch.randn(40, 1, 6), bad]))
