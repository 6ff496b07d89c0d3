"""Spells norms with the NPU's operators, so that the tensors inside them are calibrated.

Squares would lose too much in 8 bits. A matrix product adds them up in 32.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..dataflow import static_nodes, static_value, written_nodes
from ..operators import argument, is_real, name_of
from .emitter import Emitter, shape_of
from .find_norms import Norm, degrees_of_freedom, reduced_axes
from .marks import TWIN, UNQUANTIZED, set_custom

aten = torch.ops.aten
# So many squares of 8-bit values fit an accumulator.
_MAX_SQUARES = 2**17
# A variance and its reciprocal root keep about 1% over this ratio. A wider range is cut into bands.
_BAND = (255 / 64) ** 2
_MAX_BANDS = 3
# What rounding two tensors of a transformer usually costs, in the terms of _crest.
_CREST_OF_ROUNDINGS = 300


@dataclass
class Spread:
    """Of a norm's rows, over the samples."""

    least_variance: float = math.inf
    greatest_variance: float = 0
    greatest_value: float = 0
    greatest_mean: float = 0
    # The most that a row's mean is, in its deviations.
    greatest_offset: float = 0

    def add(self, norm: Norm, x: torch.Tensor) -> None:
        rows = norm.rows(x)
        if norm.centres:
            means = rows.mean(1, keepdim=True)
            rows, self.greatest_mean = rows - means, max(self.greatest_mean, float(means.abs().max()))
            offsets = means.abs().flatten() * (rows.square().mean(1) + norm.eps + 1e-30).rsqrt()
            self.greatest_offset = max(self.greatest_offset, float(offsets.max()))
        low, high = map(float, rows.square().mean(1).aminmax())
        self.least_variance, self.greatest_variance = min(self.least_variance, low), max(self.greatest_variance, high)
        self.greatest_value = max(self.greatest_value, float(rows.abs().max()))

    @property
    def range_of_means(self) -> tuple[float, float]:
        """A mean needs little precision, so its range can have room for any that calibration has not seen."""
        most = max(1.5 * self.greatest_mean, math.sqrt(self.least_variance) / 2, self.greatest_value / 1000)
        return -most, most

    def bands(self, eps: float, is_equalized: bool) -> list[tuple[float, float]]:
        """Of variance plus eps, from the top, and with room for what calibration has not seen."""
        top = 2 * self.greatest_variance + eps or 1
        # A row that varies by less than a step of its tensor is lost anyway.
        bottom = max(self.least_variance / 2, 0 if is_equalized else (self.greatest_value / 127) ** 2 / 4) + eps
        bottom = min(max(bottom, top / _BAND ** (_MAX_BANDS + 1)), top / 4)
        count = min(max(math.ceil(math.log(top / bottom / 1.5, _BAND)), 1), _MAX_BANDS)
        # A factor that saturates below must do so at a whole step, or every row outside its band would be off.
        steps = math.floor(255 * (bottom / top) ** (0.5 / count))
        edges = [top * (steps / 255) ** (2 * band) for band in range(count + 1)]
        return list(zip(edges[1:], edges, strict=False))


def _sums_of_squares(emit: Emitter, rows: Node, copies: int = 1) -> list[Node]:
    """Each is [rows, 1, 1]. The copies can have ranges of their own."""
    count, length = shape_of(rows)
    parts = next(n for n in range(-(-length // _MAX_SQUARES), length + 1) if length % n == 0)
    left = emit.reshape(rows, [count * parts, 1, length // parts])
    right = emit.reshape(rows, [count * parts, length // parts, 1])
    if parts == 1:
        return [emit(aten.bmm.default, left, right) for _ in range(copies)]
    partial = emit.reshape(emit(aten.bmm.default, left, right), [count, 1, parts])
    return [emit(aten.linear.default, partial, torch.ones(1, parts)) for _ in range(copies)]


def _factors(emit: Emitter, rows: Node, norm: Norm, spread: Spread) -> tuple[list[Node], float]:
    """One for each band, constant outside it; and the number by which their product gives 1 / deviation."""
    length, bands = shape_of(rows)[1], spread.bands(norm.eps, norm.divisors is not None)
    if norm.divisors is None:
        totals = _sums_of_squares(emit, rows, len(bands))
    else:
        totals = []
        for _, high in bands:
            # A larger value would saturate the band's sum by itself, so lower bands see the small channels finely.
            most = min(math.sqrt(high * length), 1.1 * spread.greatest_value)
            restored = emit.affine(rows, 1, norm.divisors, within=(-most, most))
            totals += _sums_of_squares(emit, restored)
    factors = []
    for (low, high), total in zip(bands, totals, strict=True):
        top, largest = high * length, (low * length) ** -0.5
        # These clamps cost nothing, since the tensors saturate there.
        total = emit(aten.clamp_max.default, total, top, within=(0, top))
        if norm.eps > low / 500:
            total = emit(aten.add.Tensor, total, min(norm.eps, high) * length)
            total = emit(aten.clamp_max.default, total, top, within=(0, top))
        factors.append(emit(aten.clamp_max.default, emit(aten.rsqrt.default, total), largest, within=(0, largest)))
    return factors, math.sqrt(length * math.prod(high * length for _, high in bands[1:]))


def _centre_rows(emit: Emitter, rows: Node, divisors: torch.Tensor | None = None, within: Any = None) -> Node:
    length = shape_of(rows)[1]
    weights = torch.ones(length) if divisors is None else divisors
    mean = emit(aten.linear.default, rows, weights[None] / length, within=within)
    if divisors is not None:
        mean = emit(aten.linear.default, mean, 1 / divisors[:, None], within=within)
    return emit(aten.sub.Tensor, rows, mean)


def _axes_last(x: Node, axes: list[int]) -> list[int]:
    return [axis for axis in range(len(shape_of(x))) if axis not in axes] + axes


def _as_rows(emit: Emitter, x: Node, axes: list[int]) -> Node:
    length = math.prod(shape_of(x)[axis] for axis in axes)
    return emit.reshape(emit.permute(x, _axes_last(x, axes)), [math.prod(shape_of(x)) // length, length])


def _crest(weight: torch.Tensor) -> float:
    """The square of how far the largest weights lie above the others. Rounding's noise grows with it."""
    return float(weight.abs().amax(1).square().mean() / (weight.square().mean() + 1e-30))


def _folded_weights(model: GraphModule, norm: Norm, spread: Spread) -> dict[Node, tuple[torch.Tensor, torch.Tensor]]:
    """If only linear layers read the norm, they can take its mean off and apply its gain, which spares two roundings.

    This gives their new weights and biases, unless those would lose more in 8 bits.
    """
    static, folded = static_nodes(model.graph), {}
    if norm.axes != [len(shape_of(norm.input)) - 1] or spread.greatest_offset > 3:
        return {}
    reader: Any
    for reader in norm.output.users:
        is_own = all(x in static and len(x.users) == 1 for x in reader.all_input_nodes[1:])
        if name_of(reader) != "linear" or UNQUANTIZED in reader.meta or reader.args[0] is not norm.output or not is_own:
            return {}
        weight, bias = static_value(model, reader.args[1]), argument(reader, 2, "bias")
        scaled = weight * norm.gain
        scaled = (scaled - norm.centres * scaled.mean(-1, keepdim=True)) * (
            1 if norm.divisors is None else norm.divisors
        )
        if weight.dim() != 2 or _crest(scaled) > _crest(weight) + _CREST_OF_ROUNDINGS:
            return {}
        folded[reader] = scaled, weight @ norm.bias + (0 if bias is None else static_value(model, bias))
    return folded


def _build_along_axes(model: GraphModule, emit: Emitter, norm: Norm, spread: Spread) -> Node:
    rows = _as_rows(emit, norm.input, norm.axes)
    centred = _centre_rows(emit, rows, norm.divisors, spread.range_of_means) if norm.centres else rows
    factors, unit = _factors(emit, centred, norm, spread)
    folded = _folded_weights(model, norm, spread)
    x = rows if folded else centred
    for factor in factors:
        x = emit(aten.mul.Tensor, x, emit.reshape(factor, [shape_of(x)[0], 1]))
    gain = norm.gain * unit * (1 if norm.divisors is None else norm.divisors)
    if folded:
        for reader, (weight, bias) in folded.items():
            reader.args, reader.kwargs = (reader.args[0], emit.constant(weight * unit), emit.constant(bias)), {}
        set_custom(norm.output, TWIN, "")
    elif norm.bias.any() or gain.min() != gain.max():
        x = emit.affine(x, 1, gain, norm.bias)
    else:
        # It only changes the scale, which loses nothing.
        x = emit(aten.mul.Tensor, x, float(gain[0]))
    order = _axes_last(norm.input, norm.axes)
    x = emit.reshape(x, [shape_of(norm.input)[axis] for axis in order])
    return emit.permute(x, sorted(order, key=order.__getitem__))


def _build_in_groups(emit: Emitter, norm: Norm, spread: Spread) -> Node:
    shape = shape_of(norm.input)
    batch, channels, groups, width = shape[0], shape[1], norm.groups, shape[-1] if len(shape) > 2 else 1
    x = emit.reshape(norm.input, [batch, channels, math.prod(shape[2:]) // width, width])

    def for_channels(of_groups: Node) -> Node:
        if groups in (1, channels):
            return emit.reshape(of_groups, [batch, groups, 1, 1])
        each = emit(aten.expand.default, emit.reshape(of_groups, [batch, groups, 1]), [-1, -1, channels // groups])
        return emit.reshape(each, [batch, channels, 1, 1])

    mean = emit(aten.mean.dim, x, [2, 3], True, within=None if groups < channels else spread.range_of_means)
    if groups < channels:
        weights = torch.full([1, channels // groups], groups / channels)
        mean = emit(
            aten.linear.default,
            emit.reshape(mean, [batch * groups, channels // groups]),
            weights,
            within=spread.range_of_means,
        )
    x = emit(aten.sub.Tensor, x, for_channels(mean))
    # Squares add up in any order, and the NPU holds the channels last.
    rows = emit.reshape(emit.permute(x, [0, 2, 3, 1]), [batch, math.prod(shape[2:]), groups, channels // groups])
    rows = emit.permute(rows, [0, 2, 1, 3]) if groups > 1 else rows
    rows = emit.reshape(rows, [batch * groups, math.prod(shape[1:]) // groups])
    factors, unit = _factors(emit, rows, norm, spread)
    for factor in factors:
        x = emit(aten.mul.Tensor, x, for_channels(factor))
    return emit.reshape(emit.affine(x, 1, norm.gain * unit, norm.bias), shape)


def build_norms(model: GraphModule, norms: list[Norm], spreads: list[Spread]) -> None:
    # From the last, so that one norm's input is still in the graph when it is another's output.
    for norm, spread in zip(norms[::-1], spreads[::-1], strict=True):
        emit = Emitter(model, norm.output)
        built = _build_in_groups(emit, norm, spread) if norm.groups else _build_along_axes(model, emit, norm, spread)
        emit.replace(norm.output, built)


def build_sums_of_squares(model: GraphModule) -> None:
    """For the variances and the lengths that are no part of a norm."""
    skipped = static_nodes(model.graph) | written_nodes(model.graph)
    for node in list(model.graph.nodes):
        is_length = name_of(node) == "linalg_vector_norm" and argument(node, 1, "ord", 2) == 2
        if not (is_length or name_of(node) in ("var", "std")) or node in skipped or UNQUANTIZED in node.meta:
            continue
        x = node.args[0]
        if not is_real(node) or not is_real(x) or math.prod(shape_of(x)) <= math.prod(shape_of(node)):
            continue
        emit = Emitter(model, node)
        rows = _as_rows(emit, x, reduced_axes(node, 2 if is_length else 1))
        (total,) = _sums_of_squares(emit, rows if is_length else _centre_rows(emit, rows))
        total = total if is_length else emit(aten.div.Tensor, total, degrees_of_freedom(node))
        total = total if name_of(node) == "var" else emit(aten.sqrt.default, total)
        emit.replace(node, emit.reshape(total, shape_of(node)))
