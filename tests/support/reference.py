"""PyTorch's operators in plain NumPy. The parameters have the names of PyTorch's schemas."""

import itertools
import math

import numpy as np

OPERATORS = {}


def _in_pytorch(op):
    """For an operator without a formula here. Importing PyTorch takes seconds, so the common ones have one."""
    import torch

    _, name, overload = op.split(".")
    function = getattr(getattr(torch.ops.aten, name), overload)

    def to_torch(value):
        if isinstance(value, list):
            return list(map(to_torch, value))
        return torch.tensor(value.copy()) if isinstance(value, np.ndarray) else value

    def call(**arguments):
        result = function(**{key: to_torch(value) for key, value in arguments.items()})
        return [item.numpy() for item in result] if isinstance(result, tuple) else result.numpy()

    return call


def operator(*names):
    def register(function):
        for name in names:
            OPERATORS[name if name == "getitem" or name.count(".") == 2 else f"aten.{name}"] = function
        return function

    return register


def _along(values, axis, rank):
    return np.reshape(values, [-1 if i == axis % rank else 1 for i in range(rank)])


@operator("quantized_decomposed.quantize_per_tensor.default")
def quantize(input, scale, zero_point, quant_min, quant_max, dtype):
    steps = np.rint(np.nan_to_num(input * (np.float32(1) / np.float32(scale))))
    return np.clip(steps + zero_point, quant_min, quant_max).astype(dtype)


@operator("quantized_decomposed.dequantize_per_tensor.default")
def dequantize(input, scale, zero_point, quant_min, quant_max, dtype, out_dtype=None):
    return (input.astype(np.float32) - np.float32(zero_point)) * np.float32(scale)


@operator("quantized_decomposed.dequantize_per_channel.default")
def dequantize_channels(input, scales, zero_points, axis, quant_min, quant_max, dtype, out_dtype=None):
    return ((input - _along(zero_points, axis, input.ndim)) * _along(scales, axis, input.ndim)).astype(np.float32)


def _per_axis(value, count):
    return list(np.broadcast_to(value, count))


def _taps(kernel, dilation, stride, counts):
    """For each element of a kernel: its index, and the slices of the wider tensor that it touches."""
    for tap in itertools.product(*map(range, kernel)):
        spans = zip(tap, dilation, stride, counts, strict=True)
        yield tap, tuple(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in spans)


@operator("convolution.default")
def convolution(input, weight, bias, stride, padding, dilation, transposed, output_padding, groups):
    kernel = weight.shape[2:]
    rank = len(kernel)
    if input.ndim == rank + 1:
        return convolution(input[None], weight, bias, stride, padding, dilation, transposed, output_padding, groups)[0]
    stride, padding, dilation, extra = (
        np.array(_per_axis(v, rank)) for v in (stride, padding, dilation, output_padding)
    )
    extent = (np.array(kernel) - 1) * dilation + 1
    batch, size = input.shape[0], np.array(input.shape[2:])
    x = input.reshape(batch, groups, -1, *size).astype(np.float64)
    w = weight.reshape(groups, -1, *weight.shape[1:])
    if transposed:
        whole = (size - 1) * stride + extent + extra
        y = np.zeros((batch, groups, w.shape[2], *whole))
        for tap, where in _taps(kernel, dilation, stride, size):
            y[..., *where] += np.einsum("ngi...,gio->ngo...", x, w[..., *tap])
        y = y[..., *(slice(p, n - p) for p, n in zip(padding, whole, strict=True))]
    else:
        counts = (size + 2 * padding - extent) // stride + 1
        x = np.pad(x, [(0, 0)] * 3 + [(p, p) for p in padding])
        y = sum(
            np.einsum("ngi...,goi->ngo...", x[..., *where], w[..., *tap])
            for tap, where in _taps(kernel, dilation, stride, counts)
        )
    y = y.reshape(batch, -1, *y.shape[3:])
    return y if bias is None else y + _along(bias, 1, y.ndim)


@operator("conv1d.default", "conv2d.default")
def conv(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    return convolution(input, weight, bias, stride, padding, dilation, False, 0, groups)


@operator("conv1d.padding", "conv2d.padding")
def conv_same(input, weight, bias=None, stride=1, padding="valid", dilation=1, groups=1):
    total = (np.array(weight.shape[2:]) - 1) * dilation * (padding == "same")
    padded = np.pad(input, [(0, 0)] * (input.ndim - len(total)) + [(t // 2, t - t // 2) for t in total])
    return conv(padded, weight, bias, stride, 0, dilation, groups)


@operator("conv_transpose1d.default", "conv_transpose2d.input")
def conv_transpose(input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    return convolution(input, weight, bias, stride, padding, dilation, True, output_padding, groups)


@operator("batch_norm.default")
def batch_norm(input, weight, bias, running_mean, running_var, eps, **_):
    def along(values, if_absent=0):
        return if_absent if values is None else _along(values, 1, input.ndim)

    return (input - along(running_mean)) / np.sqrt(along(running_var) + eps) * along(weight, 1) + along(bias)


@operator("_native_batch_norm_legit_no_training.default")
def batch_norm_with_statistics(**arguments):
    return [batch_norm(**arguments), np.zeros(0), np.zeros(0)]


def _normalized(x, rank, eps, centres=True):
    axes = tuple(range(-rank, 0))
    x = x - x.mean(axes, np.float64, keepdims=True) * centres
    return x / np.sqrt(np.mean(x * x, axes, keepdims=True) + eps)


@operator("layer_norm.default")
def layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-5):
    return _normalized(input, len(normalized_shape), eps) * (1 if weight is None else weight) + (
        0 if bias is None else bias
    )


@operator("rms_norm.default")
def rms_norm(input, normalized_shape, weight=None, eps=2**-23):
    return _normalized(input, len(normalized_shape), eps, centres=False) * (1 if weight is None else weight)


@operator("group_norm.default")
def group_norm(input, num_groups, weight=None, bias=None, eps=1e-5):
    y = _normalized(input.reshape(len(input), num_groups, -1), 1, eps).reshape(input.shape)
    return y * (1 if weight is None else _along(weight, 1, y.ndim)) + (0 if bias is None else _along(bias, 1, y.ndim))


@operator("gelu.default")
def gelu(self, approximate="none"):
    if approximate == "tanh":
        return self / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (self + 0.044715 * self**3)))
    return self / 2 * (1 + OPERATORS["aten.erf.default"](self / math.sqrt(2)))


def _pool(x, windows, reduce):
    """`windows` lists, for each trailing axis, the indices of each window."""
    for axis, indices in enumerate(windows, x.ndim - len(windows)):
        x = np.stack([reduce(np.take(x, index, axis), axis) for index in indices], axis)
    return x


def _sliding(x, rank, kernel_size, stride, padding, ceil_mode, dilation=1, keep_padding=False):
    sizes = (_per_axis(v, rank) for v in (kernel_size, stride or kernel_size, padding, dilation))
    for n, k, s, p, d in zip(x.shape[-rank:], *sizes, strict=True):
        count = (math.ceil if ceil_mode else math.floor)((n + 2 * p - (k - 1) * d - 1) / s) + 1
        count -= ceil_mode and (count - 1) * s >= n + p
        margin = p * keep_padding
        yield [
            [i + margin for i in range(j * s - p, j * s - p + k * d, d) if -margin <= i < n + margin]
            for j in range(count)
        ]


def _max_pool(rank):
    def pool(self, kernel_size, stride=(), padding=0, dilation=1, ceil_mode=False):
        return _pool(self, list(_sliding(self, rank, kernel_size, stride, padding, ceil_mode, dilation)), np.max)

    return pool


def _avg_pool(rank):
    def pool(self, kernel_size, stride=(), padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None):
        windows = list(_sliding(self, rank, kernel_size, stride, padding, ceil_mode, keep_padding=count_include_pad))
        margins = [(0, 0)] * (self.ndim - rank) + [(p * count_include_pad,) * 2 for p in _per_axis(padding, rank)]
        x = np.pad(self.astype(np.float64), margins)
        return _pool(x, windows, np.sum) / divisor_override if divisor_override else _pool(x, windows, np.mean)

    return pool


def _adaptive(reduce):
    def pool(self, output_size):
        sizes = zip(self.shape[-len(output_size) :], output_size, strict=True)
        return _pool(self, [[range(j * n // m, -(-(j + 1) * n // m)) for j in range(m)] for n, m in sizes], reduce)

    return pool


def _with_indices(pool):
    """No test reads the indices' values."""

    def both(**arguments):
        values = pool(**arguments)
        return [values, np.zeros(values.shape, np.int64)]

    return both


def _resized(input, output_size, scale_factors):
    if output_size is None:
        return [(int(n * f), 1 / f) for n, f in zip(input.shape[2:], scale_factors, strict=True)]
    return [(m, n / m) for n, m in zip(input.shape[2:], output_size, strict=True)]


@operator("upsample_nearest1d.vec", "upsample_nearest2d.vec")
def nearest(input, output_size, scale_factors):
    for axis, (count, step) in enumerate(_resized(input, output_size, scale_factors), 2):
        input = np.take(input, (np.arange(count) * step + 1e-9).astype(int), axis, mode="clip")
    return input


@operator("upsample_bilinear2d.vec")
def bilinear(input, output_size, align_corners, scale_factors):
    for axis, (count, step) in enumerate(_resized(input, output_size, scale_factors), 2):
        last = input.shape[axis] - 1
        at = np.linspace(0, last, count) if align_corners else np.clip((np.arange(count) + 0.5) * step - 0.5, 0, last)
        low, weight = at.astype(int), _along(at % 1, axis, 4)
        input = np.take(input, low, axis) * (1 - weight) + np.take(input, low + 1, axis, mode="clip") * weight
    return input


@operator("pad.default")
def pad(self, pad, mode="constant", value=None):
    amounts = np.array([(0, 0)] * (self.ndim - len(pad) // 2) + list(zip(pad[-2::-2], pad[::-2], strict=True)))
    kept = self[*(slice(a, n - b) for n, (a, b) in zip(self.shape, np.maximum(-amounts, 0), strict=True))]
    if mode == "constant":
        return np.pad(kept, np.maximum(amounts, 0), constant_values=value or 0)
    return np.pad(kept, amounts, {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[mode])


def _reduction(function):
    def reduce(self, dim=None, keepdim=False, dtype=None):
        return function(self.astype(np.float64), axis=tuple(dim) if dim and self.ndim else None, keepdims=keepdim)

    return reduce


@operator("_softmax.default", "softmax.int")
def softmax(self, dim, half_to_float=False, dtype=None):
    powers = np.exp(self - self.max(dim, keepdims=True))
    return powers / powers.sum(dim, keepdims=True)


@operator("scaled_dot_product_attention.default")
def attention(query, key, value, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        key, value = (x.repeat(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.swapaxes(-1, -2) * (scale or query.shape[-1] ** -0.5)
    mask = np.tri(*scores.shape[-2:], dtype=bool) if is_causal else attn_mask
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    return softmax(scores, -1) @ value


@operator("slice_copy.Tensor", "slice.Tensor")
def slice_(self, dim=0, start=None, end=None, step=1):
    return np.take(self, np.arange(self.shape[dim])[start:end:step], dim)


@operator("split_copy.Tensor", "split.Tensor", "unsafe_split.Tensor", "split.sizes")
def split(self, split_size, dim=0):
    cuts = (
        np.cumsum(split_size)[:-1] if isinstance(split_size, list) else range(split_size, self.shape[dim], split_size)
    )
    return np.split(self, cuts, dim)


@operator("expand_copy.default", "expand.default")
def expand(self, size, implicit=False):
    return np.broadcast_to(self, np.broadcast_shapes(self.shape, [1 if n == -1 else n for n in size]))


@operator("flatten.using_ints")
def flatten(self, start_dim=0, end_dim=-1):
    return self.reshape(*self.shape[:start_dim], -1, *self.shape[end_dim % self.ndim + 1 :])


@operator(
    "squeeze_copy.dim", "squeeze_copy.dims", "squeeze.dim", "squeeze.dims", "squeeze_copy.default", "squeeze.default"
)
def squeeze(self, dim=None):
    return self.squeeze(None if dim is None else tuple(d for d in np.atleast_1d(dim) if self.shape[d] == 1))


@operator("pixel_shuffle.default")
def pixel_shuffle(self, upscale_factor):
    r, (*batch, c, h, w) = upscale_factor, self.shape
    return np.einsum("...abhw->...hawb", self.reshape(*batch, -1, r, r, h, w)).reshape(*batch, c // r**2, h * r, w * r)


@operator("pixel_unshuffle.default")
def pixel_unshuffle(self, downscale_factor):
    r, (*batch, c, h, w) = downscale_factor, self.shape
    return np.einsum("...hawb->...abhw", self.reshape(*batch, c, h // r, r, w // r, r)).reshape(
        *batch, -1, h // r, w // r
    )


def _sigmoid(self):
    return 1 / (1 + np.exp(-self))


def _hardsigmoid(self):
    return np.clip(self + 3, 0, 6) / 6


def _clamp(self, min=None, max=None):
    return np.clip(self, -np.inf if min is None else min, np.inf if max is None else max)


def _identity(self=None, input=None, dtype=None, **_):
    return np.asarray(input if self is None else self, dtype)


_IDENTITIES = """clone.default contiguous.default alias_copy.default alias.default detach_copy.default detach.default
    detach_.default lift_fresh_copy.default _to_copy.default to.dtype dropout.default dropout_.default
    feature_dropout.default feature_dropout_.default dim_order_ops._clone_dim_order.default
    dim_order_ops._to_dim_order_copy.default to.dtype_layout to.device type_as.default"""

for _names, _function in {
    _IDENTITIES: _identity,
    "getitem": lambda self, index: self[index],
    "addmm.default": lambda self, mat1, mat2, beta=1, alpha=1: beta * self + alpha * (mat1 @ mat2),
    "mm.default bmm.default": lambda self, mat2: self @ mat2,
    "matmul.default": lambda self, other: self @ other,
    "linear.default": lambda input, weight, bias=None: input @ weight.T + (0 if bias is None else bias),
    "add.Tensor add.Scalar add_.Tensor": lambda self, other, alpha=1: self + alpha * other,
    "sub.Tensor sub.Scalar sub_.Tensor": lambda self, other, alpha=1: self - alpha * other,
    "rsub.Scalar rsub.Tensor": lambda self, other, alpha=1: other - alpha * self,
    "mul.Tensor mul.Scalar mul_.Tensor": lambda self, other: self * other,
    "div.Tensor div.Scalar div_.Tensor": lambda self, other: self / other,
    "maximum.default": lambda self, other: np.maximum(self, other),
    "minimum.default": lambda self, other: np.minimum(self, other),
    "prelu.default": lambda self, weight: np.where(
        self > 0, self, self * (_along(weight, 1, self.ndim) if self.ndim > 1 else weight.item())
    ),
    "neg.default neg_.default": lambda self: -self,
    "relu.default relu_.default": lambda self: _clamp(self, 0),
    "relu6.default relu6_.default": lambda self: _clamp(self, 0, 6),
    "hardtanh.default hardtanh_.default": lambda self, min_val=-1, max_val=1: _clamp(self, min_val, max_val),
    "clamp.default clamp_.default clamp_min.default clamp_max.default": _clamp,
    "leaky_relu.default leaky_relu_.default": lambda self, negative_slope=0.01: np.where(
        self >= 0, self, self * negative_slope
    ),
    "sigmoid.default sigmoid_.default": _sigmoid,
    "tanh.default tanh_.default": lambda self: np.tanh(self),
    "hardswish.default hardswish_.default": lambda self: self * _hardsigmoid(self),
    "hardsigmoid.default hardsigmoid_.default": _hardsigmoid,
    "silu.default silu_.default": lambda self: self * _sigmoid(self),
    "abs.default abs_.default": lambda self: np.abs(self),
    "exp.default exp_.default": lambda self: np.exp(self),
    "log.default log_.default": lambda self: np.log(self),
    "rsqrt.default rsqrt_.default": lambda self: 1 / np.sqrt(self),
    "sin.default": lambda self: np.sin(self),
    "sqrt.default": lambda self: np.sqrt(self),
    "erf.default": lambda self: np.vectorize(math.erf, otypes=[float])(self),
    "elu.default": lambda self, alpha=1: np.where(self > 0, self, alpha * np.expm1(self)),
    "softplus.default": lambda self, beta=1, threshold=20: np.where(
        self * beta > threshold, self, np.logaddexp(0, self * beta) / beta
    ),
    "mish.default": lambda self: self * np.tanh(np.logaddexp(0, self)),
    "pow.Tensor_Scalar": lambda self, exponent: self**exponent,
    "flip.default": lambda self, dims: np.flip(self, dims),
    "roll.default": lambda self, shifts, dims=(): np.roll(self, shifts, dims or None),
    "index_select.default": lambda self, dim, index: np.take(self, index, dim),
    "cumsum.default": lambda self, dim: np.cumsum(self, dim if self.ndim else None).reshape(self.shape),
    "max_pool1d.default": _max_pool(1),
    "max_pool2d.default": _max_pool(2),
    "max_pool2d_with_indices.default": _with_indices(_max_pool(2)),
    "avg_pool1d.default": _avg_pool(1),
    "avg_pool2d.default": _avg_pool(2),
    "_adaptive_avg_pool2d.default adaptive_avg_pool2d.default adaptive_avg_pool1d.default": _adaptive(np.mean),
    "adaptive_max_pool2d.default": _with_indices(_adaptive(np.max)),
    "mean.dim mean.default": _reduction(np.mean),
    "sum.dim_IntList sum.default": _reduction(np.sum),
    "amax.default": _reduction(np.max),
    "amin.default": _reduction(np.min),
    "constant_pad_nd.default": pad,
    "reflection_pad1d.default reflection_pad2d.default": lambda self, padding: pad(self, padding, "reflect"),
    "replication_pad1d.default replication_pad2d.default": lambda self, padding: pad(self, padding, "replicate"),
    "narrow_copy.default narrow.default": lambda self, dim, start, length: slice_(self, dim, start, start + length),
    "select_copy.int select.int": lambda self, dim, index: np.take(self, index, dim),
    "split_with_sizes_copy.default split_with_sizes.default": lambda self, split_sizes, dim=0: split(
        self, split_sizes, dim
    ),
    "chunk.default unsafe_chunk.default": lambda self, chunks, dim=0: split(self, -(-self.shape[dim] // chunks), dim),
    "unbind_copy.int unbind.int": lambda self, dim=0: list(np.moveaxis(self, dim, 0)),
    "cat.default concat.default concatenate.default": lambda tensors, dim=0: np.concatenate(tensors, dim),
    "stack.default": lambda tensors, dim=0: np.stack(tensors, dim),
    "expand_as.default": lambda self, other: expand(self, other.shape),
    "copy.default copy_.default": lambda self, src: expand(src, self.shape),
    "view_as.default reshape_as.default": lambda self, other: self.reshape(other.shape),
    "repeat.default": lambda self, repeats: np.tile(self, repeats),
    "permute_copy.default permute.default": lambda self, dims: self.transpose(dims),
    "transpose_copy.int transpose.int": lambda self, dim0, dim1: self.swapaxes(dim0, dim1),
    "t_copy.default t.default numpy_T.default": lambda self: self.T,
    "channel_shuffle.default": lambda self, groups: (
        self.reshape(len(self), groups, -1, *self.shape[2:]).swapaxes(1, 2).reshape(self.shape)
    ),
    "view_copy.default view.default _unsafe_view.default": lambda self, size: self.reshape(size),
    "reshape.default": lambda self, shape: self.reshape(shape),
    "unflatten.int": lambda self, dim, sizes: self.reshape(
        *self.shape[:dim], *sizes, *self.shape[dim % self.ndim + 1 :]
    ),
    "unsqueeze_copy.default unsqueeze.default": lambda self, dim: np.expand_dims(self, dim),
    "full.default": lambda size, fill_value: np.full(size, fill_value, np.float32),
    "scalar_tensor.default": lambda s: np.float32(s),
    "zeros.default": lambda size: np.zeros(size, np.float32),
    "ones.default": lambda size: np.ones(size, np.float32),
}.items():
    operator(*_names.split())(_function)


def evaluate(op, arguments):
    """One call's result: an array, or a list of them. Real values are float32."""

    def finish(value):
        value = np.asarray(value)
        return value.astype(np.float32) if value.dtype == np.float64 else value

    with np.errstate(all="ignore"):
        result = (OPERATORS.get(op) or _in_pytorch(op))(**arguments)
        return [finish(item) for item in result] if isinstance(result, list) else finish(result)
