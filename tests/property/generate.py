"""Seeded random quantized graphs."""

import math
import random

import numpy as np

from tests.support.builder import CHANNELS_LAST, Builder, Quant

MAX_ELEMENTS = 6000


class DoesNotFitError(Exception):
    """The step cannot be applied to the tensor that was picked."""


def need(condition):
    if not condition:
        raise DoesNotFitError


class Generator:
    """Each `step_` method adds one operator to `x`, and returns its float result or results."""

    def __init__(self, seed):
        self.r = random.Random(seed)
        self.b = Builder(seed)
        self.tensors = []
        # Most graphs are fully annotated; others have the gaps that real quantizers leave.
        self.skip_rate = self.r.choice([0, 0, 0.15, 0.5])
        self.odd_rate = self.r.choice([0, 0.1, 0.3])
        self.channels_last = self.r.random() < 0.25

    def build(self):
        for _ in range(self.r.choice([1, 1, 2, 3])):
            self.tensors.append(self.new_input(self.random_shape()))
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_conv] * 3 + [self.step_binary] * 2 + [self.step_view, self.step_permute, self.step_unary]
        wanted = self.r.choice([1, 2, 3, 5, 8, 12, 20])
        made = []
        while len(made) < wanted:
            made += self.apply(
                self.r.choice(steps), self.tensors[-1] if self.r.random() < 0.6 else self.r.choice(self.tensors)
            )
        read = {operand for node in self.b.nodes for operand in node.operands}
        outputs = [x for x in made if x not in read] + [
            self.r.choice(self.tensors) for _ in range(self.r.choice([0, 0, 1, 2]))
        ]
        outputs = [x if x.quant or self.chance(0.1) else self.b.quantized(x) for x in outputs or made]
        self.b.returns(*(x.arguments["input"] if x.quant and self.chance(0.15) else x for x in outputs))
        if self.chance(0.9):
            self.b.prune()
        if self.chance(0.5):
            self.shuffle()
        return self.b

    def apply(self, step, x):
        mark = len(self.b.nodes)
        try:
            results = step(x)
            results = results if isinstance(results, list) else [results]
            need(all(0 < y.value.size <= MAX_ELEMENTS and np.abs(y.value).max() < 1e4 for y in results))
        except DoesNotFitError:
            del self.b.nodes[mark:]
            return []
        made = [self.finish(y, x) for y in results]
        self.tensors += made
        return made

    def finish(self, y, source):
        if y.op != "getitem":
            y.dim_order = self.dim_order(y.shape)
        if self.chance(self.skip_rate):
            return y
        if self.chance(self.odd_rate):
            return self.oddly_quantized(y)
        keeps_range = source.quant and np.abs(y.value).max() <= np.abs(source.value).max()
        result = self.b.quantized(y, source.quant if keeps_range and self.chance(0.6) else None)
        if self.chance(0.1):
            self.tensors.append(y)  # Also read in float.
        return result

    def oddly_quantized(self, y):
        fitting = Quant.covering(y.value)
        match self.r.randrange(6):
            case 0:
                return self.b.quantized(y, Quant.covering(y.value, np.uint8))
            case 1:
                return self.b.quantized(y, Quant.covering(y.value, symmetric=True))
            case 2:
                return self.b.quantized(y, Quant(fitting.scale * 8, 0, np.int8, (-20, 15)))
            case 3:
                return self.b.quantized(
                    self.b.quantized(y), Quant(fitting.scale * self.r.uniform(0.4, 3), self.r.randint(-128, 127))
                )
            case 4:
                stored = self.b.quantized(y, fitting).arguments["input"]
                return self.b.dequantize(
                    stored, Quant(fitting.scale * self.r.choice([1, 1.7]), self.r.randint(-20, 20))
                )
        return self.b.quantized(y, Quant(fitting.scale * self.r.uniform(0.5, 2), self.r.randint(-128, 127)))

    def shuffle(self):
        placed, waiting = {}, self.b.nodes
        while waiting:
            placed[self.r.choice([node for node in waiting if all(operand in placed for operand in node.operands)])] = (
                None
            )
            waiting = [node for node in waiting if node not in placed]
        self.b.nodes = list(placed)

    def chance(self, probability):
        return self.r.random() < probability

    def random_shape(self):
        rank = self.r.choice([0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 4, 4, 4, 5, 6, 7, 8])
        if rank == 4:
            return [
                self.r.choice([1, 1, 2]),
                self.r.choice([1, 2, 3, 4, 6, 8]),
                self.r.randint(1, 9),
                self.r.randint(1, 9),
            ]
        return [self.r.randint(1, 9 if rank < 4 else 4 if rank == 5 else 3 if rank < 8 else 2) for _ in range(rank)]

    def dim_order(self, shape):
        if self.chance(self.odd_rate / 5):
            return tuple(self.r.sample(range(len(shape)), len(shape)))
        return CHANNELS_LAST if len(shape) == 4 and self.channels_last and self.chance(0.9) else ()

    def new_input(self, shape):
        return self.b.input(
            shape, self.r.choice([-3, -1, 0]), self.r.choice([0.5, 2, 5]), dim_order=self.dim_order(shape)
        )

    def axis(self, x):
        need(x.shape)
        return self.r.randrange(-len(x.shape), len(x.shape))

    def ints(self, low, high, count):
        return [self.r.randint(low, high) for _ in range(count)]

    def divisor(self, n):
        return self.r.choice([d for d in range(1, n + 1) if n % d == 0])

    def partner(self, shape):
        """An existing tensor of this shape, or a new input or constant."""
        existing = [t for t in self.tensors if t.shape == shape]
        if existing and self.chance(0.7):
            return self.r.choice(existing)
        values = self.b.random.uniform(-2, 2, shape)
        return self.r.choice(
            [lambda: self.new_input(shape), lambda: self.b.quantized_constant(values), lambda: self.b.constant(values)]
        )()

    def step_conv(self, x):
        need(len(x.shape) in (3, 4))
        rank = 2 if len(x.shape) == 4 else self.r.choice([1, 2])
        groups = self.r.choice([1, 1, x.shape[-rank - 1], self.divisor(x.shape[-rank - 1])])
        kernel, stride, padding = (
            self.ints(1, 4, rank),
            self.ints(1, self.r.choice([1, 2, 3]), rank),
            self.ints(0, 2, rank),
        )
        dilation = self.ints(1, self.r.choice([1, 1, 3]), rank)
        if self.chance(0.4):
            padding = [k // 2 * d for k, d in zip(kernel, dilation, strict=True)]
        transposed = self.chance(0.2)
        for n, k, s, p, d in zip(x.shape[-rank:], kernel, stride, padding, dilation, strict=True):
            need((n - 1) * s + (k - 1) * d >= 2 * p if transposed else n + 2 * p > (k - 1) * d)
        need(groups <= 32)
        return self.b.conv(
            x,
            groups * self.r.randint(1, 5 if groups == 1 else 2),
            kernel,
            stride,
            padding,
            dilation,
            groups,
            transposed,
            [self.r.randrange(s) * transposed for s in stride],
            self.chance(0.8),
            self.chance(0.7),
        )

    def step_linear(self, x):
        need(x.shape)
        if len(x.shape) != 2:
            x = self.b.call("view_copy", self=x, size=[math.prod(x.shape[: self.r.randrange(len(x.shape))]), -1])
            x = self.b.quantized(x, x.arguments["self"].quant)
        scaled = {"alpha": self.r.choice([0.5, -2.0]), "beta": self.r.choice([1, 0, -0.3])} if self.chance(0.2) else {}
        return self.b.linear(x, self.r.randint(1, 12), axis=self.r.choice([None, 0]), **scaled)

    def step_bmm(self, x):
        need(len(x.shape) == 3)
        y = self.partner([x.shape[0], x.shape[2], self.r.randint(1, 6)])
        x, y = (self.b.quantized(t, Quant.covering(t.value, symmetric=True)) if self.chance(0.9) else t for t in (x, y))
        return self.b.call("bmm", self=x, mat2=y)

    def step_binary(self, x):
        op = self.r.choice(["add.Tensor", "add.Tensor", "sub.Tensor", "mul.Tensor", "maximum", "minimum"])
        shape = x.shape
        if self.chance(0.4):
            shape = [self.r.randint(1, 3) if n == 1 else self.r.choice([1, n]) for n in shape][
                self.r.choice([0, 0, 1, 2]) :
            ]
        pair = self.r.sample([x, self.partner(shape)], 2)
        alpha = {"alpha": self.r.choice([2, -0.5])} if op[:3] in ("add", "sub") and self.chance(0.15) else {}
        return self.b.call(op, self=pair[0], other=pair[1], **alpha)

    def step_scalar(self, x):
        op = self.r.choice(["add.Scalar", "sub.Tensor", "rsub.Scalar", "mul.Scalar", "div.Tensor"])
        return self.b.call(op, self=x, other=self.r.choice([1, -1, 0.25, 3.0, -1.7] + [0] * (op != "div.Tensor")))

    def step_unary(self, x):
        op = self.r.choice(
            [
                "relu",
                "relu",
                "relu6",
                "sigmoid",
                "tanh",
                "hardswish",
                "hardsigmoid",
                "silu",
                "abs",
                "neg",
                "exp",
                "log",
                "rsqrt",
            ]
        )
        need(op not in ("log", "rsqrt") or (x.value.min() > 0.1 and x.quant))
        return self.b.call(op, self=x)

    def step_activation(self, x):
        if self.chance(0.3):
            return self.b.call("leaky_relu", self=x, negative_slope=self.r.choice([0.01, 0.3, 1.0, 2.5, -0.5]))
        if self.chance(0.3):
            slopes = self.b.random.uniform(-0.5, 1, x.shape[1] if len(x.shape) > 1 and self.chance(0.7) else 1)
            return self.b.call("prelu", self=x, weight=self.b.quantized_constant(slopes))
        low, high = self.r.choice([(0, 1), (-1, 1), (0, 6), (None, 0.7), (-0.4, None), (0.3, 1.2), (-50, 50), (1, -1)])
        return self.b.call("clamp", self=x, min=low, max=high)

    def step_function(self, x):
        op, arguments = self.r.choice(
            [
                *((name, {}) for name in ("gelu", "mish", "erf", "sin", "sqrt")),
                ("gelu", {"approximate": "tanh"}),
                ("elu", {"alpha": 0.5}),
                ("softplus", {"beta": 2}),
                ("pow.Tensor_Scalar", {"exponent": self.r.choice([2, 3])}),
            ]
        )
        need(op != "sqrt" or (x.value.min() > 0.1 and x.quant))
        return self.b.call(op, self=x, **arguments)

    def step_divide(self, x):
        divisor = self.b.input([self.r.choice([1, n]) for n in x.shape], self.r.choice([0.2, 1]), 3)
        return self.b.call("div.Tensor", self=x, other=divisor)

    def step_norm(self, x):
        need(len(x.shape) > 1 and x.value.std() > 0)
        last = x.shape[-self.r.randint(1, 2) :]

        def constant(shape):
            return self.b.constant(self.b.random.uniform(-1.5, 1.5, shape)) if self.chance(0.7) else None

        if self.chance(0.3):
            groups = self.divisor(x.shape[1])
            need(x.value[0].size >= 4 * groups)
            return self.b.call(
                "group_norm", input=x, num_groups=groups, weight=constant(x.shape[1]), bias=constant(x.shape[1])
            )
        need(math.prod(last) >= 4)
        if self.chance(0.3):
            return self.b.call("rms_norm", input=x, normalized_shape=last, weight=constant(last))
        return self.b.call(
            "layer_norm",
            input=x,
            normalized_shape=last,
            weight=constant(last),
            bias=constant(last),
            eps=self.r.choice([1e-5, 0.1]),
        )

    def step_attention(self, x):
        need(len(x.shape) in (3, 4))
        length = self.r.randint(1, 6)
        key, value = (self.partner([*x.shape[:-2], length, depth]) for depth in (x.shape[-1], self.r.randint(1, 5)))
        mask = self.b.random.uniform(-1, 1, [x.shape[-2], length])
        mask[:, 1:][mask[:, 1:] > 0.4] = -np.inf
        more = self.r.choice([dict, lambda: {"is_causal": True}, lambda: {"attn_mask": self.b.constant(mask)}])()
        return self.b.call("scaled_dot_product_attention", query=x, key=key, value=value, **more)

    def step_reorder(self, x):
        axis = self.axis(x)
        match self.r.randrange(3):
            case 0:
                return self.b.call("flip", self=x, dims=[axis])
            case 1:
                return self.b.call("roll", self=x, shifts=[self.r.randint(-9, 9)], dims=[axis])
        index = self.b.constant(self.ints(0, x.shape[axis] - 1, self.r.randint(1, 5)), np.int64)
        return self.b.call("index_select", self=x, dim=axis, index=index)

    def step_cpu(self, x):
        return self.b.on_cpu(x)

    def step_softmax(self, x):
        return self.b.call("_softmax", self=x, dim=self.axis(x), half_to_float=False)

    def step_pool(self, x):
        need(len(x.shape) in (3, 4))
        if self.chance(0.2):
            return self.b.call(
                "_adaptive_avg_pool2d",
                self=x,
                output_size=[self.r.choice([1, self.r.randint(1, n + 1)]) for n in x.shape[-2:]],
            )
        kernel = self.ints(1, 4, 2)
        padding = [self.r.randint(0, k // 2) for k in kernel]
        need(all(n + 2 * p >= k for n, p, k in zip(x.shape[-2:], padding, kernel, strict=True)))
        window = {
            "self": x,
            "kernel_size": kernel,
            "stride": self.r.choice([[], self.ints(1, 3, 2)]),
            "padding": padding,
            "ceil_mode": self.chance(0.3),
        }
        if self.chance(0.5):
            return self.b.call("getitem", self=self.b.call("max_pool2d_with_indices", **window), index=0)
        return self.b.call(
            "avg_pool2d", count_include_pad=self.chance(0.5), divisor_override=3 if self.chance(0.1) else None, **window
        )

    def step_reduce(self, x):
        axes = self.r.sample(range(len(x.shape)), self.r.randint(0, min(len(x.shape), 4)))
        return self.b.call(
            self.r.choice(["mean.dim", "mean.dim", "sum.dim_IntList", "amax", "amin"]),
            self=x,
            dim=axes,
            keepdim=self.chance(0.5),
        )

    def step_resize(self, x):
        need(len(x.shape) == 4 and x.value.size <= MAX_ELEMENTS / 4)
        if self.chance(0.5):
            return self.b.call(
                "upsample_nearest2d.vec",
                input=x,
                output_size=None,
                scale_factors=[float(self.r.choice([1, 2, 2, 3, 4, 6, 16, 1.5])) for _ in "hw"],
            )
        corner = self.chance(0.4)
        size = [(n - corner) * self.r.choice([1, 2, 2, 4, 3]) + corner for n in x.shape[2:]]
        size = self.ints(1, 12, 2) if self.chance(0.3) and size != x.shape[2:] else size
        return self.b.call(
            "upsample_bilinear2d.vec", input=x, output_size=size, align_corners=corner, scale_factors=None
        )

    def step_pad(self, x):
        need(x.shape)
        sizes = [n for n in x.shape[::-1][: self.r.randint(1, 3)] for _ in "ab"]
        mode = self.r.choice(["constant", "constant", "reflect", "replicate", "circular"])
        if mode != "constant":
            return self.b.call("pad", self=x, pad=[self.r.randint(0, min(n - 1, 2)) for n in sizes], mode=mode)
        return self.b.call(
            "constant_pad_nd",
            self=x,
            pad=[self.r.randint(-(n > 2 and self.chance(0.3)), 2) for n in sizes],
            value=self.r.choice([0.0, 0.0, 0.8, -7.0]),
        )

    def step_slice(self, x):
        axis = self.axis(x)
        size = x.shape[axis]
        start = self.r.randrange(-size, size)
        if self.chance(0.25):
            return self.b.call("select_copy.int", self=x, dim=axis, index=start)
        return self.b.call(
            "slice_copy.Tensor",
            self=x,
            dim=axis,
            start=start,
            end=self.r.choice([None, -1, size + 3, self.r.randint(1, size)]),
            step=self.r.choice([1, 1, 2, 3, 7]),
        )

    def step_split(self, x):
        axis = self.axis(x)
        return self.b.items(
            self.b.call(
                "split_copy.Tensor", self=x, split_size=self.r.randint(-(-x.shape[axis] // 3), x.shape[axis]), dim=axis
            )
        )

    def step_cat(self, x):
        axis = self.axis(x)
        parts = [x]
        for _ in range(self.r.randint(0, 2)):
            shape = x.shape
            shape[axis] = self.r.choice([shape[axis], 2])
            parts.append(self.partner(shape))
        return self.b.call("cat", tensors=self.r.sample(parts, len(parts)), dim=axis)

    def step_expand(self, x):
        need(len(x.shape) < 7 and x.value.size < 500)
        size = self.ints(1, 2, self.r.randint(0, 1)) + [
            self.r.choice([1, 3, 11]) if n == 1 and i < 3 else -1 for i, n in enumerate(x.shape)
        ]
        return self.b.call("expand_copy", self=x, size=size)

    def step_permute(self, x):
        return self.b.call("permute_copy", self=x, dims=self.r.sample(range(len(x.shape)), len(x.shape)))

    def step_shuffle(self, x):
        need(len(x.shape) == 4)
        if x.shape[1] % 4 == 0 and self.chance(0.5):
            return self.b.call("pixel_shuffle", self=x, upscale_factor=2)
        if x.shape[2] % 2 == x.shape[3] % 2 == 0:
            return self.b.call("pixel_unshuffle", self=x, downscale_factor=2)
        return self.b.call("channel_shuffle", self=x, groups=self.divisor(x.shape[1]))

    def step_view(self, x):
        shape, at = x.shape, self.r.randint(0, len(x.shape))
        match self.r.randrange(5):
            case 0:
                return self.b.call("dim_order_ops._clone_dim_order", self=x)
            case 1:
                shape.insert(at, 1)
            case 2:
                shape[at : at + 2] = [math.prod(shape[at : at + 2])]
            case 3:
                shape[at : at + 1] = [self.divisor(math.prod(shape[at : at + 1])), -1]
            case 4:
                shape = []
                for _ in range(3):
                    shape.append(self.divisor(x.value.size // math.prod(shape)))
                shape.append(-1)
        return self.b.call("view_copy", self=x, size=shape)

    def flags(self):
        flags = [f"--rewrites={self.r.choice(['all', 'all', 'all', 'exact', 'none'])}"]
        return flags + [
            flag
            for flag in ("--layout-conversion=runtime", "--allow-no-op-partitions", "--quantized-io")
            if self.chance(0.12)
        ]
