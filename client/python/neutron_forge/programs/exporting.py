"""From a module to a float export that computes what the module does, call after call."""

import copy
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.nn.utils.weight_norm import WeightNorm
from torch.utils import _pytree as pytree

from ..errors import AccuracyWarning, BadModel
from ..samples import Call, InputForm
from .dataflow import memory_owners, writes_in_place
from .overlaps import find_overlaps
from .state import Attributes, drop_unread_state, keep_state
from .stepping import Stepper
from .writing import constants_of

# So many calls are compared if the model changes tensors, and so many if it changes anything else, such as a counter.
_FEW_CALLS, _MANY_CALLS = 6, 130


def copy_model(model: nn.Module) -> nn.Module:
    # A hook, such as that of the legacy weight_norm, keeps a computed tensor, which cannot be copied.
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    result = copy.deepcopy(model, computed)
    for module in result.modules():
        for hook in list(module._forward_pre_hooks.values()):
            if isinstance(hook, WeightNorm):
                nn.utils.remove_weight_norm(module, hook.name)
    return result


def _dense_copy(x: torch.Tensor) -> torch.Tensor:
    """An export would take one tensor that is passed twice for one input, and odd strides for a layout."""
    is_image = x.dim() == 4 and not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last)
    return x.detach().clone(memory_format=torch.channels_last if is_image else torch.contiguous_format)


def export(model: nn.Module, example: Call) -> ExportedProgram:
    args, kwargs = pytree.tree_map_only(torch.Tensor, _dense_copy, (example.args, example.kwargs))
    program = torch.export.export(model, args, kwargs)
    if any(getattr(node.target, "__name__", "").startswith("wrap_with_") for node in program.graph.nodes):
        # This inlines blocks such as torch.no_grad().
        program = program.run_decompositions({})
    _refuse_overlaps(program)
    drop_unread_state(program)
    return program


def _refuse_overlaps(program: ExportedProgram) -> None:
    owners = memory_owners(program.graph)
    written = {owners[node].name for node in program.graph.nodes if writes_in_place(node)}
    used = {node.name for node in program.graph.nodes if node.users}
    targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    tensors = {name: tensor for name, tensor in constants_of(program).items() if name in used}
    for one, other in (find_overlaps(tensors) if written & tensors.keys() else {}).items():
        if one in written:
            raise BadModel(
                f"the model writes to the buffer {targets[one]!r}, which shares memory with {targets[other]!r}. "
                "Register one buffer and slice it in forward(), or clone() one of the two"
            )


def _run(function: Callable[..., Any], call: Call) -> list[torch.Tensor]:
    args, kwargs = pytree.tree_map_only(torch.Tensor, _dense_copy, (call.args, call.kwargs))
    return [x.clone() for x in pytree.tree_leaves(function(*args, **kwargs)) if isinstance(x, torch.Tensor)]


def _agree(got: list[torch.Tensor], wanted: list[torch.Tensor]) -> bool:
    def is_close(a: torch.Tensor, b: torch.Tensor) -> bool:
        size = float(b.double().nan_to_num(0, 0, 0).abs().max()) if b.numel() else 0
        return a.shape == b.shape and torch.allclose(a.double(), b.double(), 0, 1e-4 * size, equal_nan=True)

    return len(got) == len(wanted) and all(map(is_close, got, wanted))


def _follows(program: ExportedProgram, calls: Sequence[Call], outputs: Sequence[list[torch.Tensor]]) -> bool:
    stepper, form = Stepper(program), InputForm(program)
    exported = (_run(lambda *args, **kwargs: stepper(form.flatten(args, kwargs)), call) for call in calls)
    return all(map(_agree, exported, outputs))


@torch.no_grad()
def export_float(model: nn.Module, calls: Sequence[Call]) -> tuple[nn.Module, ExportedProgram]:
    """A copy of the model in eval mode, whose state is all in buffers, and its export at the first call's shapes.

    An export forgets what a module assigns to itself. So the module is first run on some `calls`, to see if it does.
    """
    probe = copy_model(model).cpu().eval()
    before = Attributes(probe)
    sequence = [calls[0], calls[-1], calls[0]]
    outputs = [_run(probe, call) for call in sequence]
    after = Attributes(probe)
    changed = after.changed_since(before)
    if not changed and _agree(outputs[0], outputs[2]):
        return probe, export(probe, calls[0])

    counters = [name for name in changed if not after.holds_tensors(name)]
    sequence += itertools.islice(itertools.cycle(calls), _MANY_CALLS if counters else _FEW_CALLS)
    outputs += [_run(probe, call) for call in sequence[len(outputs) :]]
    # An attribute that starts as None may stand for a state of zeros, or for a table that is made once.
    for from_zeros in (False, True):
        kept = copy_model(model).cpu().eval()
        keep_state(kept, [name for name in changed if not after.is_written_in_place(name, before)], after, from_zeros)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The tensor attribute")
            program = export(copy_model(kept), calls[0])
        if not _follows(program, sequence, outputs):
            continue
        if counting := [name for name in Attributes(probe).changed_since(after) if name in counters]:
            message = f"the model changes {', '.join(counting)} in each call, and the export holds that fixed"
            warnings.warn(f"{message}. It made no difference in {len(sequence)} calls", AccuracyWarning, stacklevel=4)
        return kept, program
    if not changed:
        raise BadModel(
            "the model gives two results for one input, so it is random in eval mode, or has state outside itself"
        )
    raise BadModel(
        f"the model keeps state in {', '.join(counters or changed)}, and its export does not follow it from call to "
        "call. Hold the state in a buffer of a fixed shape, and do not branch on it"
    )
