"""What the tensors of a float graph hold on some samples."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..operators import name_of
from ..running.evaluation import Evaluator

# Values this far below a tensor's largest keep at most four of its eight bits.
WIDE_RATIO = 16
# A number in the source that is at least this large is a mask's. So is one in the data above _LEAST_MASK, if nothing
# lies within WIDE_RATIO below it.
MASK_CONSTANT = 1000
_LEAST_MASK = 64


def _holds_mask(x: torch.Tensor, largest: float) -> bool:
    """Whether some values are far beyond all others."""
    if not math.isfinite(largest):
        return True
    if largest < _LEAST_MASK:
        return False
    # Large positive values beside small ones are more often a detector's boxes.
    if largest < 10 * MASK_CONSTANT and float(x.min()) > -_LEAST_MASK:
        return False
    sizes = x[x != 0].abs()
    octaves = torch.unique(torch.frexp(sizes).exponent)
    if float(sizes.min()) >= MASK_CONSTANT and (float(x.max()) <= 0 or largest >= 1e9):
        return len(octaves) <= 2
    gaps = (octaves.diff() > math.log2(WIDE_RATIO)) & (octaves[1:] > math.log2(_LEAST_MASK))
    # A few values near zero are in any tensor.
    return bool(gaps.any()) and float((sizes < 2.0 ** int(octaves[:-1][gaps][-1])).float().mean()) > 0.005


def rounded(x: torch.Tensor, low: float, high: float) -> torch.Tensor:
    step = (max(high, 0) - min(low, 0)) / 255
    return (x / step).round() * step if step else x


class Profile:
    def __init__(self, graph: GraphModule, samples: Sequence[Sequence[Any]]) -> None:
        self.evaluator = Evaluator(graph)
        self.ranges: dict[Node, tuple[float, float]] = {}
        self.masks: set[Node] = set()
        # For a product with constant factors, the most that rounding them to one scale moves it.
        self.factor_errors: dict[Node, float] = {}
        self._constants: dict[Node, torch.Tensor] = {}
        for sample in samples:
            self.evaluator(sample, self._visit)

    def size(self, node: Node) -> float:
        return max(map(abs, self.ranges.get(node, [0])))

    def _visit(self, node: Node, x: Any) -> Any:
        is_static = node in self.evaluator.static
        if not isinstance(x, torch.Tensor) or x.dtype != torch.float32 or not x.numel() or node in self._constants:
            return x
        low, high = map(float, x.aminmax())
        if _holds_mask(x, max(abs(low), abs(high)) if low == low else math.nan):
            self.masks.add(node)
        known = self.ranges.get(node, (low, high))
        self.ranges[node] = min(low, known[0]), max(high, known[1])
        if is_static:
            self._constants[node] = x
        for user in node.users if not is_static else []:
            for constant in user.all_input_nodes if name_of(user) == "mul" else []:
                if constant.op == "get_attr" and constant in self._constants and constant not in self.masks:
                    factors = self._constants[constant]
                    error = float((x * (rounded(factors, *self.ranges[constant]) - factors)).abs().max())
                    self.factor_errors[user] = max(error, self.factor_errors.get(user, 0))
        return x
