"""Finds a float graph's norms, whole or as their authors have spelled them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node

from ..dataflow import static_nodes, static_value, written_nodes
from ..operators import argument, is_copy, is_real, name_of
from .emitter import shape_of
from .marks import UNQUANTIZED


@dataclass(eq=False)
class Norm:
    input: Node
    # The nodes that compute it. The last is its result.
    nodes: list[Node]
    # Sorted. The gain and the bias are flat, with a value for each element along them.
    axes: list[int]
    centres: bool
    eps: float
    gain: torch.Tensor
    bias: torch.Tensor
    # Instead of axes, so many groups of axis 1, each with all later axes. The gain is then for each channel.
    groups: int = 0
    # What each channel of the input has been divided by.
    divisors: torch.Tensor | None = None

    @property
    def output(self) -> Node:
        return self.nodes[-1]

    def rows(self, x: torch.Tensor) -> torch.Tensor:
        """The input, with a row for each statistic."""
        if self.groups:
            return x.reshape(len(x) * self.groups, -1)
        return x.movedim(self.axes, list(range(-len(self.axes), 0))).reshape(-1, len(self.gain))


def reduced_axes(node: Node, position: int = 1) -> list[int]:
    rank = len(shape_of(node.args[0]))
    given = argument(node, position, "dim")
    given = [given] if isinstance(given, int) and not isinstance(given, bool) else given
    return sorted(axis % max(rank, 1) for axis in (given if isinstance(given, list | tuple) and given else range(rank)))


def degrees_of_freedom(node: Node) -> float:
    """Of a call of var or std."""
    unbiased = argument(node, 2 if "dim" in str(node.target) else 1, "unbiased", True)
    correction = node.kwargs.get("correction") if "correction" in str(node.target) else unbiased
    count = math.prod(shape_of(node.args[0])[axis] for axis in reduced_axes(node))
    return count - (1 if correction is None else float(correction))  # type: ignore[arg-type]


def squared(node: Node) -> Node | None:
    is_square = name_of(node) == "square" or (name_of(node) == "pow" and node.args[1] == 2)
    return node.all_input_nodes[0] if is_square or (name_of(node) == "mul" and node.args[0] is node.args[1]) else None


class _Finder:
    def __init__(self, model: GraphModule) -> None:
        self._model, self._static = model, static_nodes(model.graph)
        self._written = written_nodes(model.graph)
        self._visited: list[Node] = []

    def _plain(self, node: Any) -> Any:
        """Before copies of it. What is looked at belongs to the norm."""
        while isinstance(node, Node) and (is_copy(node) or name_of(node) in ("expand", "expand_as")):
            self._visited.append(node)
            node = node.args[0]
        return node

    def _take(self, node: Any, *names: str) -> Any:
        node = self._plain(node)
        if not isinstance(node, Node) or name_of(node) not in names or node.kwargs.get("alpha", 1) != 1:
            return None
        self._visited.append(node)
        return node

    def _constant(self, x: Any) -> torch.Tensor | None:
        if isinstance(x, Node):
            return static_value(self._model, x).detach().float() if x in self._static else None
        return torch.tensor(float(x)) if isinstance(x, float | int) else None

    def _make(self, x: Node, axes: list[int], centres: bool, eps: float, factor: float = 1) -> Norm:
        count = math.prod(shape_of(x)[axis] for axis in axes)
        return Norm(x, [], axes, centres, eps, torch.full([count], factor), torch.zeros(count))

    def _whole(self, node: Any) -> Norm | None:
        name, x = name_of(node), node.args[0]
        rank = len(shape_of(x))
        if name in ("layer_norm", "rms_norm"):
            eps = argument(node, 4, "eps", 1e-5) if name == "layer_norm" else argument(node, 3, "eps")
            eps = torch.finfo().eps if eps is None else eps
            norm = self._make(x, list(range(rank - len(node.args[1]), rank)), name == "layer_norm", eps)
        elif name == "group_norm" or (node.args[5] and node.args[3] is None):
            norm = self._make(x, [1], True, argument(node, 4, "eps", 1e-5) if name == "group_norm" else node.args[7])
            norm.groups = node.args[1] if name == "group_norm" else shape_of(x)[1]
        else:
            return None
        first = 1 if name == "instance_norm" else 2
        weight, bias = argument(node, first, "weight"), argument(node, first + 1, "bias") if norm.centres else None
        if any(given is not None and given not in self._static for given in (weight, bias)):
            return None
        norm.gain, norm.bias = (
            default if (value := self._constant(given)) is None else value.flatten()
            for given, default in [(weight, norm.gain), (bias, norm.bias)]
        )
        return norm

    def _uncentred(self, node: Node, axes: list[int]) -> Node | None:
        """x, if the node is x less its mean."""
        difference = self._take(node, "sub")
        mean = difference and self._take(difference.args[1], "mean")
        if not mean or reduced_axes(mean) != axes or not argument(mean, 2, "keepdim"):
            return None
        x: Node = self._plain(difference.args[0])
        return x if self._plain(mean.args[0]) is x else None

    def _by_squares(self, x: Node, squares: Any, eps: float = 0, is_root: bool = False) -> Norm | None:
        """x over the root of `squares`, or over `squares` itself if that is a root already."""
        if (shifted := not is_root and self._take(squares, "add")) and isinstance(shifted.args[1], float):
            squares, eps = shifted.args[0], eps + shifted.args[1]
        total = self._take(squares, *(["linalg_vector_norm", "std"] if is_root else ["mean", "sum", "var"]))
        if not total or len(shape_of(total)) != len(shape_of(x)) or total.kwargs.get("dtype"):
            return None
        kind, operand = name_of(total), self._plain(total.args[0])
        if kind == "linalg_vector_norm" and argument(total, 1, "ord", 2) != 2:
            return None
        axes = reduced_axes(total, 2 if kind == "linalg_vector_norm" else 1)
        if kind in ("mean", "sum"):
            self._visited.append(operand)
            operand = self._plain(squared(operand))
        source = self._uncentred(x, axes)
        if kind in ("var", "std"):
            matches = source is operand
        else:
            matches = operand is x or (
                source is not None and operand is not None and self._uncentred(operand, axes) is source
            )
        count = math.prod(shape_of(x)[axis] for axis in axes)
        divisor = degrees_of_freedom(total) if kind in ("var", "std") else count if kind == "mean" else 1
        if not matches or divisor <= 0 or eps < 0 or not axes:
            return None
        return self._make(source or x, axes, source is not None, eps * divisor / count, math.sqrt(divisor / count))

    def _spelled(self, node: Any) -> Norm | None:
        if name_of(node) == "mul":
            for x, factor in (node.args, node.args[::-1]):
                root = self._take(factor, "rsqrt", "pow")
                if root and isinstance(x, Node) and root.args[1:] in ((), (-0.5,)):
                    return self._by_squares(self._plain(x), root.args[0])
            return None
        x, divisor, least = self._plain(node.args[0]), node.args[1], 0.0
        guard = self._take(divisor, "clamp_min", "clamp", "add")
        # It only keeps zeros from being divided by zero.
        if guard and len(guard.args) == 2 and isinstance(guard.args[1], float) and guard.args[1] <= 1e-5:
            divisor, least = guard.args
        if not isinstance(x, Node) or "rounding_mode" in node.kwargs:
            return None
        root = self._take(divisor, "sqrt")
        return self._by_squares(x, root.args[0] if root else divisor, least**2, is_root=not root)

    def _absorb_affine(self, norm: Norm) -> None:
        shape = shape_of(norm.input)
        along = [size if axis in norm.axes else 1 for axis, size in enumerate(shape)]
        while len(norm.output.users) == 1:
            user: Any = next(iter(norm.output.users))
            if UNQUANTIZED in user.meta or user in self._written:
                return
            if not is_copy(user):
                if name_of(user) not in ("mul", "add") or user.kwargs or len(user.args) != 2:
                    return
                value = self._constant(user.args[user.args[0] is norm.output])
                if value is None or list(np.broadcast_shapes(value.shape, along)) != along:
                    return
                value = value.expand(along).flatten()
                norm.gain, norm.bias = (
                    (norm.gain * value, norm.bias * value) if name_of(user) == "mul" else (norm.gain, norm.bias + value)
                )
            norm.nodes.append(user)

    def run(self) -> list[Norm]:
        norms: list[Norm] = []
        taken: set[Node] = set()
        for node in self._model.graph.nodes:
            if not is_real(node) or node in self._static or node in taken:
                continue
            self._visited = []
            if name_of(node) in ("layer_norm", "rms_norm", "group_norm", "instance_norm"):
                norm = self._whole(node)
            else:
                norm = self._spelled(node) if name_of(node) in ("mul", "div") else None
            if not norm or not is_real(norm.input) or shape_of(norm.input) != shape_of(node) or not all(shape_of(node)):
                continue
            norm.nodes = [*dict.fromkeys(x for x in self._visited if x is not norm.input), node]
            if any(UNQUANTIZED in x.meta or x in self._written or x in taken for x in norm.nodes):
                continue
            if not norm.groups:
                self._absorb_affine(norm)
                while is_copy(norm.output):
                    norm.nodes.pop()
            if bool(norm.gain.isfinite().all() and norm.bias.isfinite().all()):
                norms.append(norm)
                taken.update(norm.nodes)
        return norms


def find_norms(model: GraphModule) -> list[Norm]:
    return _Finder(model).run()
