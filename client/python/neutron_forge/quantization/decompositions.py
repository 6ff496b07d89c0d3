"""Spells operators that the NPU lacks with those that it has."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..operators import name_of

aten = torch.ops.aten

# PyTorch's own decompositions serve for these.
_COMPOSITE = {"gru", "lstm", "rnn_relu", "rnn_tanh", "movedim", "moveaxis", "swapaxes", "swapdims", "mT", "tile"}
_COMPOSITE |= {"hstack", "vstack", "einsum"}


def _plain_cell(activation: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    def cell(x: Tensor, h: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None) -> Tensor:
        return activation(functional.linear(x, w_ih, b_ih) + functional.linear(h, w_hh, b_hh))

    return cell


def _gru_cell(x: Tensor, h: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None) -> Tensor:
    of_x, of_h = functional.linear(x, w_ih, b_ih).chunk(3, 1), functional.linear(h, w_hh, b_hh).chunk(3, 1)
    reset, keep = (of_x[0] + of_h[0]).sigmoid(), (of_x[1] + of_h[1]).sigmoid()
    fresh = (of_x[2] + reset * of_h[2]).tanh()
    return fresh + keep * (h - fresh)


def _lstm_cell(x: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None) -> Any:
    take, keep, fresh, show = (functional.linear(x, w_ih, b_ih) + functional.linear(hx[0], w_hh, b_hh)).chunk(4, 1)
    cell = keep.sigmoid() * hx[1] + take.sigmoid() * fresh.tanh()
    return show.sigmoid() * cell.tanh(), cell


def _baddbmm(addend: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    product = left.bmm(right) if alpha == 1 else left.bmm(right) * alpha
    return product if beta == 0 else product + (addend if beta == 1 else addend * beta)


def _flip(x: Tensor, dims: list[int]) -> Any:
    """A bidirectional layer reverses its steps, which the NPU can do with slices."""
    if len(dims) != 1 or x.shape[dims[0]] > 256:
        return NotImplemented
    return torch.cat(torch.split(x, 1, dims[0])[::-1], dims[0])


def _slice_scatter(x: Tensor, part: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    if step != 1 or not part.numel():
        return NotImplemented
    start, end, _ = slice(start, end).indices(x.shape[dim])
    pieces = [x.narrow(dim, 0, start), part, x.narrow(dim, end, x.shape[dim] - end)]
    return _with_strides_of(x, torch.cat([piece for piece in pieces if piece.numel()], dim))


def _select_scatter(x: Tensor, part: Tensor, dim: int, index: int) -> Any:
    return _slice_scatter(x, part.unsqueeze(dim), dim, index % x.shape[dim], index % x.shape[dim] + 1)


def _copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    source = source if source.dtype == x.dtype else source.to(x.dtype)
    return _with_strides_of(x, (source if source.shape == x.shape else source.expand(x.shape)).clone())


def _with_strides_of(x: Tensor, value: Tensor) -> Tensor:
    """Later views rely on the order in memory that x had."""
    order = sorted(range(x.dim()), key=x.stride, reverse=True)
    if value.permute(order).is_contiguous():
        return value
    return value.permute(order).contiguous().permute(sorted(order, key=order.__getitem__))


_OWN: dict[Any, Callable[..., Any]] = {
    aten.rnn_tanh_cell.default: _plain_cell(torch.tanh),
    aten.rnn_relu_cell.default: _plain_cell(torch.relu),
    aten.gru_cell.default: _gru_cell,
    aten.lstm_cell.default: _lstm_cell,
    aten.baddbmm.default: _baddbmm,
    aten.addcmul.default: lambda x, left, right, value=1: x + (left * right if value == 1 else left * right * value),
    aten.glu.default: lambda x, dim=-1: x.chunk(2, dim)[0] * x.chunk(2, dim)[1].sigmoid(),
}

# For what the other decompositions, and the removal of in-place operators, give rise to.
_FOLLOWING: dict[Any, Callable[..., Any]] = {
    aten.flip.default: _flip,
    aten.slice_scatter.default: _slice_scatter,
    aten.select_scatter.default: _select_scatter,
    aten.copy.default: _copy,
}


def needs_decomposing(graph: torch.fx.Graph) -> bool:
    return any(node.target in _OWN or name_of(node) in _COMPOSITE for node in graph.nodes)


def decomposition_table(graph: torch.fx.Graph) -> dict[Any, Callable[..., Any]]:
    composite = {node.target for node in graph.nodes if name_of(node) in _COMPOSITE}
    defaults = torch.export.default_decompositions() if composite else {}
    table = {op: op.decompose for op in composite} | {op: defaults[op] for op in composite if op in defaults}
    return table | _OWN | _FOLLOWING
