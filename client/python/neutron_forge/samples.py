"""Turns the data that users have into the flat inputs of an exported program."""

import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader

Inputs = torch.Tensor | tuple[Any, ...] | list[Any] | Mapping[str, Any]
# One call's inputs, or an iterable of those.
Data = Inputs | Iterable[Inputs]

_LABEL_KEYS = ("labels", "label")


@dataclass
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    label: Any = None


def items_of(data: Data) -> Iterator[Inputs]:
    """A tensor, a tuple or a dict is the inputs of one call. Anything else holds those of several."""
    return iter([data] if isinstance(data, torch.Tensor | tuple | Mapping) else data)


def _plain_readings(item: Any, signature: inspect.Signature) -> Iterator[Call]:
    names = signature.parameters
    if isinstance(item, Mapping):
        takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in names.values())
        accepted = {key: item[key] for key in names if key in item} | dict(item if takes_any else {})
        label = next((item[key] for key in _LABEL_KEYS if key in item), None)
        if accepted:
            yield Call((), {key: value for key, value in accepted.items() if key not in _LABEL_KEYS}, label)
            yield Call((), accepted, label)
    elif isinstance(item, tuple | list):
        match item:
            case [[*args], {**kwargs}] if kwargs.keys() <= names.keys():
                yield Call(tuple(args), dict(item[1]))
        yield Call(tuple(item), {})
        return
    yield Call((item,), {})


def _labelled_readings(item: Any, signature: inspect.Signature) -> Iterator[Call]:
    if not isinstance(item, tuple | list):
        return
    if len(item) == 2:
        yield from (Call(call.args, call.kwargs, item[1]) for call in _plain_readings(item[0], signature))
    for count in reversed(range(1, len(item))):
        yield Call(tuple(item[:count]), {}, item[count])


def read_call(item: Any, signature: inspect.Signature, source: object = None) -> Call:
    """The first reading of `item` that the signature takes. What is left over is a label.

    Class numbers from a DataLoader, which is the `source`, are a label even if an optional parameter could take them.
    """
    last = item[-1] if isinstance(item, tuple | list) and item else None
    has_classes = isinstance(last, torch.Tensor) and last.dim() <= 1 and last.dtype == torch.int64
    has_keywords = last is not None and isinstance(item[0], Mapping) and item[0].keys() <= signature.parameters.keys()
    label_first = has_keywords or (has_classes and isinstance(source, DataLoader))
    readings = [_plain_readings(item, signature), _labelled_readings(item, signature)]
    for call in itertools.chain(*readings[:: -1 if label_first else 1]):
        try:
            signature.bind(*call.args, **call.kwargs)
        except TypeError:
            continue
        args, kwargs = pytree.tree_map_only(np.ndarray, torch.tensor, (call.args, call.kwargs))
        return Call(args, kwargs, call.label)
    given = list(item) if isinstance(item, Mapping) else f"{len(item) if isinstance(item, tuple | list) else 1} inputs"
    raise ValueError(f"the model takes {signature}, and a sample has {given}")


@dataclass
class Sample:
    """One call at the exported shapes, unless `fits` is false."""

    # Of the item in the user's data.
    index: int
    inputs: list[Any]
    # Of the whole item, and only in its first part.
    label: Any = None
    # A batch that was too small is filled with repeats after this many rows.
    rows: int | None = None
    fits: bool = True


class InputForm:
    """How an exported program is called."""

    def __init__(self, program: ExportedProgram) -> None:
        nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
        specs = program.graph_signature.input_specs
        self.names = [spec.arg.name for spec in specs if spec.kind == InputKind.USER_INPUT]
        self.examples = [nodes[name].meta.get("val") for name in self.names]
        self._spec: Any = program.call_spec.in_spec
        args, kwargs = self.unflatten(self.examples)
        self._count = len(args)
        given = getattr(program.module_call_graph[0].signature, "forward_arg_names", None) or []
        names = [*(given[i] if i < len(given) else f"input_{i}" for i in range(len(args))), *kwargs]
        self._signature = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        )

    def unflatten(self, inputs: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = pytree.tree_unflatten(inputs, self._spec)
        return args, kwargs

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        values = list(self._signature.bind(*args, **kwargs).arguments.items())
        tree = tuple(value for _, value in values[: self._count]), dict(values[self._count :])
        try:
            # This finds a dict's items by their keys.
            inputs: list[Any] = self._spec.flatten_up_to(tree)
        except ValueError:
            # A DataLoader turns tuples into lists.
            inputs = pytree.tree_leaves(tree)
        if len(inputs) != len(self.names):
            raise ValueError(f"the program takes {len(self.names)} inputs, and got {len(inputs)}")
        return inputs

    def samples(self, items: Iterable[Inputs], source: object = None, any_shape: bool = False) -> Iterator[Sample]:
        """A batch of another size is split or filled up. With `any_shape`, other shapes pass as they are."""
        for index, item in enumerate(items):
            call = read_call(item, self._signature, source)
            inputs = self.flatten(call.args, call.kwargs)
            parts = list(self._in_batches(inputs))
            for number, (part, rows) in enumerate(parts):
                yield Sample(index, self._laid_out(part), None if number else call.label, rows)
            if not parts:
                fault = self._misfit(inputs, check_shapes=not any_shape)
                if fault:
                    raise ValueError(f"sample {index}: {fault}")
                fits = not self._misfit(inputs, check_shapes=True)
                yield Sample(index, self._laid_out(inputs) if fits else inputs, call.label, fits=fits)

    def _tensors(self, inputs: Sequence[Any]) -> Iterator[tuple[int, Any, torch.Tensor]]:
        pairs = enumerate(zip(inputs, self.examples, strict=True))
        return ((at, given, wanted) for at, (given, wanted) in pairs if isinstance(wanted, torch.Tensor))

    def _misfit(self, inputs: Sequence[Any], check_shapes: bool) -> str:
        for at, given, wanted in self._tensors(inputs):
            is_tensor = isinstance(given, torch.Tensor)
            if not is_tensor or given.dtype != wanted.dtype or (check_shapes and given.shape != wanted.shape):
                kind = f"{given.dtype}{list(given.shape)}" if is_tensor else type(given).__name__
                return f"{self.names[at]} was exported as {wanted.dtype}{list(wanted.shape)}, not {kind}"
        return ""

    def _laid_out(self, inputs: Sequence[Any]) -> list[Any]:
        """With the example's strides, on which the graph's views rely."""
        result = list(inputs)
        for at, given, wanted in self._tensors(inputs):
            if given.stride() != wanted.stride() and 0 not in wanted.stride():
                given = torch.empty_strided(wanted.shape, wanted.stride(), dtype=given.dtype).copy_(given)
            result[at] = given.detach()
        return result

    def _in_batches(self, inputs: Sequence[Any]) -> Iterator[tuple[list[Any], int]]:
        """Nothing unless the inputs differ from the example in the batch size alone."""
        if self._misfit(inputs, check_shapes=False):
            return
        # A recurrent state has its batch on another axis than the first.
        axes, sizes = {}, set()
        for at, given, wanted in self._tensors(inputs):
            differing = [axis for axis, (a, b) in enumerate(zip(given.shape, wanted.shape, strict=False)) if a != b]
            if given.dim() != wanted.dim() or len(differing) > 1:
                return
            for axis in differing:
                axes[at] = axis
                sizes.add((given.shape[axis], wanted.shape[axis]))
        if len(sizes) != 1 or 0 not in axes.values():
            return
        ((count, batch),) = sizes
        for first in range(0, count, batch):
            rows = torch.arange(first, first + batch) % count
            part = [x.index_select(axes[at], rows) if at in axes else x for at, x in enumerate(inputs)]
            yield part, min(batch, count - first)
