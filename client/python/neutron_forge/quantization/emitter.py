"""Writes new operators into a float graph, in the place of others."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from .folding import add_constant
from .marks import LAYER, RANGE, TWIN, set_custom

aten = torch.ops.aten
# The NPU's limit on a filter counts its channels.
_MAX_CHANNELS = 32768


def shape_of(node: Any) -> list[int]:
    return list(node.meta["val"].shape)


class Emitter:
    """Its nodes go before `before`, and count as parts of `origin` in reports."""

    def __init__(self, model: GraphModule, origin: Node, before: Node | None = None) -> None:
        self._model, self._origin, self._before = model, origin, before or origin
        examples = (leaf for node in model.graph.nodes for leaf in pytree.tree_leaves(node.meta.get("val")))
        self._mode: Any = next(x.fake_mode for x in examples if hasattr(x, "fake_mode"))

    def __call__(self, op: Any, *args: Any, within: tuple[float, float] | None = None) -> Node:
        """A tensor among `args` becomes a constant. `within` replaces the result's calibration."""
        node = self._add(op, pytree.tree_map_only(torch.Tensor, self.constant, args), {})
        if within:
            node.meta[RANGE] = within
        return node

    def copy(self, node: Node, operands: dict[Node, Node]) -> Node:
        """The same call, with these operands replaced."""
        arguments: Any = torch.fx.map_arg((node.args, node.kwargs), lambda x: operands.get(x, x))
        return self._add(node.target, *arguments)

    def _add(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
        with self._model.graph.inserting_before(self._before):
            node = self._model.graph.call_function(op, args, kwargs)
        examples: Any = torch.fx.map_arg((args, kwargs), self._example)
        with self._mode:
            node.meta["val"] = op(*examples[0], **examples[1])
        known = self._origin.meta
        node.meta |= {key: known[key] for key in ("nn_module_stack", "stack_trace", LAYER) if key in known}
        set_custom(node, TWIN, "")
        return node

    def _example(self, node: Node) -> Any:
        value = node.meta["val"]
        return value if hasattr(value, "fake_mode") else self._mode.from_tensor(value, static_shapes=True)

    def constant(self, value: torch.Tensor) -> Node:
        value = value.float() if value.is_floating_point() else value
        return add_constant(self._model, f"{self._origin.name}_constant", value, self._before)

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        return x if shape_of(x) == list(shape) else self(aten.reshape.default, x, list(shape))

    def permute(self, x: Node, order: Sequence[int]) -> Node:
        return x if list(order) == sorted(order) else self(aten.permute.default, x, list(order))

    def affine(
        self, x: Node, axis: int, gain: torch.Tensor, bias: torch.Tensor | None = None, within: Any = None
    ) -> Node:
        """As a depthwise convolution, in which each channel's gain has a scale of its own and so loses nothing."""
        shape, channels = shape_of(x), len(gain)
        axis %= len(shape)
        weight = gain.view(-1, 1, 1, 1)
        if channels > _MAX_CHANNELS:
            along = [-1] + [1] * (len(shape) - axis - 1)
            x = self(aten.mul.Tensor, x, gain.view(along))
            return x if bias is None else self(aten.add.Tensor, x, bias.view(along))
        if len(shape) == 4 and axis == 1:
            return self(aten.conv2d.default, x, weight, bias, [1, 1], [0, 0], [1, 1], channels, within=within)
        before = torch.Size(shape[:axis]).numel()
        x = self.permute(self.reshape(x, [1, before, channels, torch.Size(shape[axis + 1 :]).numel()]), [0, 2, 1, 3])
        return self.reshape(self.permute(self.affine(x, 1, gain, bias, within), [0, 2, 1, 3]), shape)

    def replace(self, old: Node, new: Node) -> None:
        """`new` has the value that `old` had."""
        new.meta["custom"] = old.meta.get("custom", {})
        old.replace_all_uses_with(new, lambda user: user is not new)
