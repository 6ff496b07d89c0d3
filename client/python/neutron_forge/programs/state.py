"""State that a module assigns to its attributes, which an export would not keep."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .nodes import name_of

_OF_ANY_MODULE = frozenset(vars(nn.Module()))


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return a is b or (a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all()))
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and a == b)


def _frozen(leaf: Any) -> list[Any]:
    """An object of the user's, such as a cache, counts with what it holds."""
    is_holder = hasattr(leaf, "__dict__") and not callable(leaf) and not isinstance(leaf, torch.Tensor)
    leaves = pytree.tree_leaves(vars(leaf)) if is_holder else [leaf]
    return [x.clone() if isinstance(x, torch.Tensor) and not isinstance(x, nn.Parameter) else x for x in leaves]


class Attributes:
    """What a model's buffers and plain attributes hold at one time, by paths such as "encoder.past"."""

    def __init__(self, model: nn.Module) -> None:
        self.values = {
            f"{path}.{name}".lstrip("."): value
            for path, module in model.named_modules()
            for name, value in (module._buffers | vars(module)).items()
            if name not in _OF_ANY_MODULE
        }
        self._buffers = dict(model.named_buffers(remove_duplicate=False)).keys()
        self._leaves = {
            path: [x for leaf in pytree.tree_leaves(value) for x in _frozen(leaf)]
            for path, value in self.values.items()
        }

    def changed_since(self, earlier: "Attributes") -> list[str]:
        def is_same(own: list[Any], other: list[Any]) -> bool:
            return len(own) == len(other) and all(map(_is_same, own, other))

        def is_assigned(path: str) -> bool:
            return self.values[path] is not earlier.values.get(path) and self.holds_tensors(path)

        known = earlier._leaves
        return [
            path for path, own in self._leaves.items() if is_assigned(path) or not is_same(own, known.get(path, []))
        ]

    def is_written_in_place(self, path: str, earlier: "Attributes") -> bool:
        """An export follows that by itself, if it is a buffer."""
        return path in self._buffers and self.values[path] is earlier.values.get(path)

    def holds_tensors(self, path: str) -> bool:
        leaves = pytree.tree_leaves(self.values[path])
        return bool(leaves) and all(type(x) is torch.Tensor for x in leaves)


@dataclass
class _State:
    """Hooks of the whole model. For the time of a call, they lend one attribute the values of some buffers."""

    path: str
    structure: Any
    buffers: list[str]
    held: list[torch.Tensor] = field(default_factory=list)

    def lend(self, model: nn.Module, inputs: Any) -> None:
        owner, name = _place(model, self.path)
        self.held = [getattr(owner, buffer) for buffer in self.buffers]
        setattr(owner, name, pytree.tree_unflatten([x.clone() for x in self.held], self.structure))

    def take_back(self, model: nn.Module, inputs: Any, outputs: Any) -> None:
        owner, name = _place(model, self.path)
        for held, value in zip(self.held, pytree.tree_leaves(getattr(owner, name)), strict=True):
            held.copy_(value.detach())
        setattr(owner, name, self.held[0] if self.buffers == [name] else None)
        self.held = []


def _place(model: nn.Module, path: str) -> tuple[nn.Module, str]:
    owner, _, name = path.rpartition(".")
    return model.get_submodule(owner), name


def keep_state(model: nn.Module, paths: Sequence[str], later: Attributes, from_zeros: bool) -> None:
    """Turns assignments to these attributes into writes to buffers, if they hold tensors of fixed shapes.

    `later` is of a copy that has run. With `from_zeros`, an attribute that starts as None or a number counts too.
    """
    for path in filter(later.holds_tensors, paths):
        owner, name = _place(model, path)
        shapes, structure = pytree.tree_flatten(later.values[path])
        first = pytree.tree_leaves(getattr(owner, name, None))
        if from_zeros and all(x is None or torch.as_tensor(x).numel() == 1 for x in first):
            first = [torch.zeros_like(x) + ((first or [0])[0] or 0) for x in shapes]
        if [getattr(x, "shape", None) for x in first] != [x.shape for x in shapes]:
            continue
        is_buffer = name in owner._buffers
        buffers = [name] if is_buffer else [f"{name}_state{index}" for index in range(len(first))]
        for buffer, value in zip(buffers, first, strict=True):
            owner.register_buffer(buffer, value.detach().clone())
        if not is_buffer:
            setattr(owner, name, None)
        state = _State(path, structure, buffers)
        model.register_forward_pre_hook(state.lend)
        model.register_forward_hook(state.take_back)


def drop_unread_state(program: ExportedProgram) -> None:
    """What a module only notes down, such as its last attention weights, is no state."""
    for node in program.graph.find_nodes(op="placeholder"):
        users = list(node.users)
        if [name_of(user) for user in users] == ["clone", "copy"] and not any(user.users for user in users):
            for user in users:
                program.graph.erase_node(user)
