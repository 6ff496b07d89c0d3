"""Turns the data that users have into the flat inputs of an exported program."""

import contextlib
import inspect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader

from .sample_files import SampleFile, folder_of

Inputs = torch.Tensor | tuple[Any, ...] | list[Any] | Mapping[str, Any]


@dataclass(frozen=True)
class Sequences:
    """Separate recordings for a model with state, each a list or another iterable of samples.

    The state starts anew with each.
    """

    recordings: Iterable[Iterable[Inputs]]


# One call's inputs, an iterable of those, or several such iterables.
Data = Inputs | Iterable[Inputs] | Sequences

_LABEL_KEYS = ("labels", "label")


@dataclass
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    label: Any = None


@dataclass
class Item:
    """As the user gave it. The numbers count through all recordings."""

    index: int
    recording: int
    value: Any
    # What it was drawn from.
    source: object


def items_of(data: Data) -> Iterator[Item]:
    """A tensor, a tuple or a dict is the inputs of one call. Anything else holds those of several."""
    index = itertools.count()
    for number, source in enumerate(data.recordings if isinstance(data, Sequences) else [data]):
        is_one = isinstance(source, torch.Tensor | np.ndarray | tuple | Mapping)
        for value in [source] if is_one else source:
            yield Item(next(index), number, value, source)


def peek(items: Iterator[Item], what: str) -> tuple[list[Item], Iterator[Item]]:
    """The first few, and all of them."""
    first = [replace(item, value=pytree.tree_map(_own_copy, item.value)) for item in itertools.islice(items, 3)]
    if not first:
        raise ValueError(f"{what} is empty")
    return first, itertools.chain(first, items)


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


def _own_copy(x: Any) -> Any:
    """A reader may fill one tensor again and again."""
    if isinstance(x, np.ndarray):
        return torch.tensor(x)
    return x.detach().to("cpu", copy=True) if isinstance(x, torch.Tensor) else x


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
        return Call(*pytree.tree_map(_own_copy, (call.args, call.kwargs, call.label)))
    given = list(item) if isinstance(item, Mapping) else f"{len(item) if isinstance(item, tuple | list) else 1} inputs"
    raise ValueError(f"the model takes {signature}, and a sample has {given}")


def first_example(item: Item, signature: inspect.Signature) -> Call:
    """The call that fixes the deployed shapes. A DataLoader's batches say nothing about those, so it has one row."""
    call = read_call(item.value, signature, item.source)
    if not isinstance(item.source, DataLoader) or item.source.batch_sampler is None:
        return call
    sizes = {len(x) for x in pytree.tree_leaves((call.args, call.kwargs)) if isinstance(x, torch.Tensor) and x.dim()}
    if len(sizes) != 1 or min(sizes) > (item.source.batch_size or min(sizes)):
        raise ValueError("the DataLoader's batches do not lie along each input's first axis. Pass example_inputs")
    return Call(*pytree.tree_map_only(torch.Tensor, lambda x: x[:1] if x.dim() else x, (call.args, call.kwargs)))


def like_example(example: Call, items: Iterable[Item], signature: inspect.Signature) -> list[Call]:
    """The example, which may be zeros, and calls of its shapes with the values of those items that have enough."""

    def filled(wanted: Any, given: Any) -> Any:
        if not isinstance(wanted, torch.Tensor):
            return wanted
        return torch.empty_like(wanted).copy_(given[tuple(map(slice, wanted.shape))])

    calls = [example]
    for item in items:
        with contextlib.suppress(ValueError, RuntimeError, TypeError, IndexError):
            call = read_call(item.value, signature, item.source)
            calls.append(Call(*pytree.tree_map(filled, (example.args, example.kwargs), (call.args, call.kwargs))))
    return calls


@dataclass
class Sample:
    """One call at the exported shapes."""

    item: Item
    # A batch that is too large has several parts.
    part: int
    inputs: list[Any]
    # Of the whole item.
    label: Any = None
    # A batch that was too small is filled with repeats after this many rows.
    rows: int | None = None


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

    def samples(self, items: Iterable[Item], takes: Callable[..., object] | None = None) -> Iterator[Sample]:
        """A batch of another size is split or filled up.

        Other shapes are cut or repeated to fit if `takes`, which is the float model, runs on them.
        """
        for item in items:
            call = read_call(item.value, self._signature, item.source)
            inputs, item = self.flatten(call.args, call.kwargs), replace(item, value=None)
            if takes and self._misfit(inputs, check_shapes=True) and not any(self._in_batches(inputs)):
                inputs = self._resized(inputs, takes, item.index)
            parts: list[tuple[list[Any], int | None]] = list(self._in_batches(inputs))
            if not parts and (fault := self._misfit(inputs, check_shapes=True)):
                raise ValueError(f"sample {item.index}: {fault}")
            for number, (part, rows) in enumerate(parts or [(inputs, None)]):
                yield Sample(item, number, self._laid_out(part), call.label, rows)

    def _resized(self, inputs: list[Any], takes: Callable[..., object], index: int) -> list[Any]:
        if self._misfit(inputs, check_shapes=False):
            return inputs
        args, kwargs = self.unflatten(inputs)
        try:
            with torch.no_grad():
                takes(*args, **kwargs)
        except RuntimeError as error:
            raise ValueError(f"the model cannot run calibration sample {index}: {error}") from None
        for at, given, wanted in self._tensors(inputs):
            for axis in range(1, wanted.dim()) if given.dim() == wanted.dim() else []:
                inputs[at] = inputs[at].index_select(axis, torch.arange(wanted.shape[axis]) % given.shape[axis])
        return inputs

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
            result[at] = given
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


def streams_of(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    """For a model with state, the samples that follow each other. The rows of a batch are parallel streams."""
    for _, recording in itertools.groupby(samples, lambda sample: sample.item.recording):
        streams = defaultdict(list)
        for sample in recording:
            streams[sample.part].append(sample)
        yield from streams.values()


def tensors_of(sample: Sample) -> list[torch.Tensor]:
    return [x for x in sample.inputs if isinstance(x, torch.Tensor)]


def as_file(streams: Iterable[Sequence[Sample]], name: str) -> SampleFile:
    """A folder with a file for each stream."""

    def stacked(steps: Sequence[torch.Tensor]) -> torch.Tensor:
        whole = torch.stack(list(steps))[None].contiguous()
        return whole.float() if whole.is_floating_point() else whole

    by_input = (zip(*map(tensors_of, stream), strict=True) for stream in streams)
    return folder_of([tuple(map(stacked, inputs)) for inputs in by_input], name)


def fed_back(inputs: Sequence[Any], outputs: Sequence[torch.Tensor], states: Mapping[int, int]) -> list[Any]:
    """A state of zeros is replaced by what the call before returned, if there was one."""
    result, places = list(inputs), [at for at, x in enumerate(inputs) if isinstance(x, torch.Tensor)]
    for given, returned in states.items():
        if outputs and not result[places[given]].any():
            result[places[given]] = outputs[returned]
    return result
