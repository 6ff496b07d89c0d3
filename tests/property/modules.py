"""Random nn.Modules, and what 8 bits may cost each of them.

A module is a list of steps over a pool of tensors of one shape. Each step passes its results through `m.round`, which
does nothing in the model under test. `Rounding` puts a model of 8-bit arithmetic there that knows nothing of the
quantizer or the compiler, and so gives the tolerance.
"""

import copy
import random
from collections import defaultdict

import torch
from torch import nn
from torch.nn import functional

SHAPE = (1, 4, 4, 4)
STEPS = []


def step(make):
    """`make` gets a Draw, and returns a function of the module and two tensors."""
    STEPS.append(make)
    return make


class Draw(random.Random):
    def __init__(self, seed, model):
        super().__init__(seed)
        self.model = model
        self.layers = []

    def add(self, value):
        name = f"part_{len(self.model.names)}"
        self.model.names.append(name)
        setattr(self.model, name, nn.Buffer(value) if isinstance(value, torch.Tensor) else value)
        return lambda m: getattr(m, name)

    def decades(self, shape, count=3):
        return 10 ** (torch.rand(shape) * -self.choice([0.3, 0.3, count]))

    def layer(self):
        """Perhaps one that is in use already."""
        if self.layers and self.random() < 0.3:
            return self.choice(self.layers)
        groups, bias = self.choice([1, 1, 2, 4]), self.random() < 0.7
        size = self.choice([1, 3])
        kind = self.choice([nn.Conv2d, nn.Conv2d, nn.ConvTranspose2d, nn.Linear])
        layer = nn.Linear(4, 4, bias) if kind is nn.Linear else kind(4, 4, size, 1, size // 2, groups=groups, bias=bias)
        if kind is not nn.ConvTranspose2d:
            layer.weight.data *= self.decades([4] + [1] * (layer.weight.dim() - 1), 6)
            layer.weight.data[0] *= self.random() < 0.8
        elif self.random() < 0.3:
            layer = nn.utils.parametrizations.weight_norm(layer)
        self.layers.append(self.add(layer))
        return self.layers[-1]

    def norm(self):
        norm = nn.BatchNorm2d(4, eps=self.choice([1e-5, 1e-3, 0.3]), affine=self.random() < 0.8)
        norm.running_mean.normal_(0, 0.5)
        norm.running_var.copy_(2 * self.decades(4, 4))
        if norm.affine:
            norm.weight.data.normal_(0.5, 1)
            norm.bias.data.normal_(0, 0.5)
        return self.add(norm)


@step
def layer(d):
    f = d.layer()
    return lambda m, x, y: m.round(f(m)(x))


@step
def normed_layer(d):
    f, norms = d.layer(), [d.norm() for _ in range(d.choice([1, 1, 2]))]

    def run(m, x, y):
        x = f(m)(x)
        for norm in norms:
            x = norm(m)(m.round(x))
        return m.round(x)

    return run


@step
def lone_norm(d):
    norm = d.norm()
    return lambda m, x, y: m.round(norm(m)(x))


@step
def sample_norm(d):
    norm = d.add(d.choice([nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.LayerNorm([4, 4])]))
    return lambda m, x, y: m.round(norm(m)(x))


@step
def activation(d):
    f = d.choice([torch.relu, functional.relu6, functional.leaky_relu, functional.mish, functional.softplus, torch.abs])
    f = d.choice([functional.gelu, functional.elu, functional.softsign]) if d.random() < 0.25 else f
    return lambda m, x, y: m.round(f(x))


@step
def gate(d):
    if d.random() < 0.5:
        return lambda m, x, y: m.round(x * m.round(y.sigmoid(), 1 / 256))
    return lambda m, x, y: m.round(x.tanh(), 1 / 128).clone()


@step
def branches(d):
    f = d.choice([torch.add, torch.sub])
    return lambda m, x, y: m.round(f(x, y))


@step
def constants(d):
    shape = d.choice([(4, 1, 1), (4,), (4, 4), ()])
    values = d.decades(shape, 4) * 10 ** d.uniform(-2, 2)
    f = d.choice([torch.mul, torch.div, torch.add])
    c = d.add(values.expand(SHAPE) if d.random() < 0.2 else values)
    return lambda m, x, y: m.round(f(x, c(m) if f is torch.div else m.round(c(m))))


@step
def join(d):
    axis, factor = d.choice([1, -1]), d.choice([1, 1, 300])

    def run(m, x, y):
        parts = [m.like(x.narrow(axis, 0, 2), x), m.like(y.narrow(axis, -2, 2), y)]
        return m.join([parts[0] if factor == 1 else m.round(parts[0] * factor), parts[1]], axis)

    return run


@step
def move(d):
    f = d.choice(
        [
            lambda x: x.transpose(1, -1),
            lambda x: functional.pad(x, (-1, 1, 1, -1)),
            lambda x: functional.max_pool2d(x, 3, 1, 1),
            lambda x: x.permute(0, 2, 3, 1).reshape(-1).view(SHAPE),
            lambda x: x.flip(-2),
        ]
    )
    return lambda m, x, y: m.like(f(x), x)


VIEWS = [
    lambda x: x,
    lambda x: x[:, :2],
    lambda x: x[..., 1],
    lambda x: x[:, ::2, 1:],
    lambda x: x.chunk(2, -1)[1],
    lambda x: x.narrow(-2, -3, 2),
    lambda x: x.permute(0, 3, 1, 2)[:, 1:],
    # Whether these copy depends on the strides.
    lambda x: x.reshape(4, 16)[1:],
    lambda x: x.transpose(1, 2).flatten(1),
    lambda x: x[..., :2].reshape(-1),
]


@step
def write(d):
    """Later readers of x and of its views see it."""
    view, how = d.choice(VIEWS), d.choice(["relu", "scale", "add", "assign", "zero"])

    def run(m, x, y):
        part = view(x)
        if how == "relu":
            part.relu_()
        elif how == "scale":
            part.mul_(-0.7)
        elif how == "zero":
            part.zero_()
        else:
            source = m.round(view(y) * 0.9)
            part.add_(source) if how == "add" else part.copy_(source)
        m.round_in_place(x)
        return m.round(x - y * 0.5)

    return run


@step
def state(d):
    held, how = d.add(torch.randn(SHAPE) * d.choice([0, 0.5])), d.choice(["delay", "sum", "average", "shift"])

    def run(m, x, y):
        h = held(m)
        result = m.round(m.round(h.clone()) + y)
        if how == "delay":
            h.copy_(x)
        elif how == "sum":
            h.add_(x)
        elif how == "average":
            h.mul_(0.9).add_(x, alpha=0.1)
        else:
            h[..., :-1] = h[..., 1:].clone()
            h[..., -1] = x[..., 0]
        m.round_in_place(h)
        return result

    return run


@step
def masked_attention(d):
    value = d.choice([-1e4, -1e9, torch.finfo(torch.float32).min, -torch.inf])
    hidden = torch.ones(4, 4).triu(1).bool()
    mask, is_added = d.add(hidden), d.random() < 0.5

    def run(m, x, y):
        scores = m.round(m.round(x, symmetric=True) @ m.round(y, symmetric=True).transpose(2, 3))
        if is_added:
            scores = scores + torch.zeros(4, 4).masked_fill(mask(m), value)
        weights = (scores if is_added else scores.masked_fill(mask(m), value)).softmax(-1)
        return m.round(m.round(m.round(weights, 1 / 256), symmetric=True) @ m.round(y, symmetric=True))

    return run


class RandomModule(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.names, self.steps, self.rounding = [], [], None
        draw = Draw(seed, self)
        for count in range(1, draw.randint(2, 6) + 1):
            make = draw.choice(STEPS)
            # Mostly a chain, with branches from anywhere before.
            first = count if draw.random() < 0.7 else draw.randint(1, count)
            self.steps.append((make.__name__, make(draw), first, draw.randint(0, count)))
        self.returned = sorted({len(self.steps) + 1, draw.randint(1, len(self.steps) + 1)})
        self.samples = [torch.randn(SHAPE) for _ in range(6)]
        self.eval()

    def forward(self, x):
        # The caller's tensor is not written to.
        x = self.round(x)
        pool = [x, self.round(x * 1.5)]
        for _, run, first, second in self.steps:
            pool.append(run(self, pool[first], pool[second]))
        return tuple(self.like(pool[index].clone(), pool[index]) for index in self.returned)

    def round(self, x, step=None, symmetric=False):
        return self.rounding.round(x, step, symmetric) if self.rounding else x

    def round_in_place(self, x):
        if self.rounding:
            x.copy_(self.rounding.round(x))

    def like(self, x, source):
        return self.rounding.like(x, source) if self.rounding else x

    def join(self, parts, axis):
        return self.rounding.join(parts, axis) if self.rounding else torch.cat(parts, axis)

    def __str__(self):
        steps = (f"{index} = {name}({a}, {b})" for index, (name, _, a, b) in enumerate(self.steps, 2))
        return "; ".join([*steps, f"return {self.returned}"])


class Rounding:
    """First finds each tensor's range. Then rounds each to 255 steps of it, on a grid that is shifted at random."""

    def __init__(self):
        self.ranges = defaultdict(lambda: (0.0, 0.0))
        # Tensors that are joined have the range of the whole, unless they are 16 times smaller.
        self.joins = set()
        self.shifts = None
        self.start()

    def start(self):
        self.count, self.places = 0, {}

    def _note(self, x, place):
        self.places[id(x)] = (place, x)
        return x

    def span(self, place):
        low, high = self.ranges[place]
        return high - low

    def share_ranges(self):
        for _ in self.joins:
            for part, whole in self.joins:
                if 20 * max(map(abs, self.ranges[part])) >= max(map(abs, self.ranges[whole])):
                    low, high = zip(self.ranges[part], self.ranges[whole], strict=True)
                    self.ranges[part] = self.ranges[whole] = min(low), max(high)

    def round(self, x, step=None, symmetric=False):
        self.count += 1
        low, high = self.ranges[self.count]
        if self.shifts is None:
            self.ranges[self.count] = min(low, float(x.min())), max(high, float(x.max()))
            return self._note(x, self.count)
        step = step or (2 * max(-low, high) if symmetric else high - low) / 255
        shift = self.shifts[self.count]
        rounded = ((x / step + shift).round() - shift) * step if step else x
        return self._note(torch.empty_like(x).copy_(rounded), self.count)

    def like(self, x, source):
        return self._note(x, self.places.get(id(source), (0,))[0])

    def join(self, parts, axis):
        whole = self.round(torch.cat(parts, axis))
        self.joins |= {(self.places[id(part)][0], self.count) for part in parts}
        return whole


def run_in_sequence(call, samples):
    """For each output, its values over all calls."""
    with torch.no_grad():
        return [
            torch.cat(values) for values in zip(*([y.clone() for y in call(x.clone())] for x in samples), strict=True)
        ]


def with_rounded_weights(model):
    model = copy.deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            if nn.utils.parametrize.is_parametrized(layer):
                weight = layer.parametrizations.weight.original1.data
            else:
                weight = layer.weight.data
            largest = weight.abs().amax(list(range(1, weight.dim())), keepdim=True)
            # One with groups has a single scale, on which a folded norm's gains may differ eightfold.
            if isinstance(layer, nn.ConvTranspose2d):
                largest = largest.max() * (1 if layer.groups == 1 else 4)
            weight += (torch.rand_like(weight) - 0.5) * largest / 127
    return model


def rounding_error(model, trials=40):
    """For each output, the largest RMS error that the model of 8-bit arithmetic gives."""
    expected = run_in_sequence(copy.deepcopy(model), model.samples)
    rounding = Rounding()

    def run(variant):
        variant.rounding = rounding
        return run_in_sequence(lambda x: rounding.start() or variant(x), model.samples)

    run(copy.deepcopy(model))
    rounding.share_ranges()
    worst = [0.0] * len(expected)
    for _ in range(trials):
        rounding.shifts = defaultdict(lambda: float(torch.rand(())))
        errors = [rms(y - right) for y, right in zip(run(with_rounded_weights(model)), expected, strict=True)]
        worst = list(map(max, worst, errors))
    return worst


def rms(x):
    return float(x.double().square().mean().sqrt())
