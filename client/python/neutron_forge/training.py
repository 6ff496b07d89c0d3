"""Quantization-aware training.

The model trains with its tensors rounded as quantize() would round them. The compiler finds those ranges from the
latest batches: often at first, and then ever more rarely. Converting is quantize() on the trained weights.
"""

import inspect
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass
from torch.utils import _pytree as pytree

from .calibrating import Calibration, Pattern, Settings
from .client import Client
from .errors import AccuracyWarning
from .programs.exporting import copy_model, export, export_float
from .programs.naming import point_at_caller
from .programs.writing import constants_of
from .quantizer import NeutronQuantizer
from .quantizing import is_per_channel
from .rounding import RoundingRun, Roundings, find_roundings
from .samples import Call, Data, Inputs, items_of, read_call

# So many of the latest rows calibrate, and at most so many calls pass between two calibrations.
_KEPT_ROWS = 128
_LONGEST_PAUSE = 256
_SAMPLED_VALUES = 1 << 14


def _shapes(call: Call) -> Hashable:
    leaves, structure = pytree.tree_flatten((call.args, call.kwargs))
    return str(structure), *((x.shape, x.dtype, x.device) if isinstance(x, torch.Tensor) else x for x in leaves)


def _rows(call: Call) -> int:
    leaves = pytree.tree_leaves((call.args, call.kwargs))
    return next((len(x) for x in leaves if isinstance(x, torch.Tensor) and x.dim()), 1)


def _tensors(model: nn.Module) -> dict[str, torch.Tensor]:
    return dict(model.named_parameters(remove_duplicate=False)) | dict(model.named_buffers(remove_duplicate=False))


def _character(calls: Iterable[Call]) -> list[list[float]]:
    """Of each float input: its mean, its deviation, and how much neighbours differ, which tells data from noise."""
    found = []
    for tensors in zip(*(pytree.tree_leaves((call.args, call.kwargs)) for call in calls), strict=False):
        if isinstance(tensors[0], torch.Tensor) and tensors[0].is_floating_point() and tensors[0].numel() > 1:
            x = torch.cat([each.detach().flatten()[:_SAMPLED_VALUES].float().nan_to_num(0, 0, 0) for each in tensors])
            found.append([float(x.mean()), float(x.std()), float(x.diff().std(correction=0))])
    return found


def _is_alike(saved: Sequence[float], found: Sequence[float]) -> bool:
    is_as_wide = all(a <= 3 * b and b <= 3 * a for a, b in zip(saved[1:], found[1:], strict=True))
    return is_as_wide and abs(saved[0] - found[0]) <= 2 * saved[1]


def _frozen_modules(model: nn.Module) -> list[str]:
    """Those in eval mode beside others that train. If nothing trains, the norms whose weights get no gradient."""
    if any(module.training for module in model.modules()):
        return [path for path, module in model.named_modules() if not module.training and path]
    norms = ((path, module) for path, module in model.named_modules() if hasattr(module, "running_mean"))
    return [path for path, norm in norms if not any(x.requires_grad for x in norm.parameters()) and norm.affine]


@dataclass
class _Training:
    """All that is no part of the model's own state."""

    # As it was given, so that a state does not start from where the training left it.
    given: nn.Module
    # The copy that trains.
    model: nn.Module
    settings: Settings
    example: Call
    frozen: list[str]
    batches: deque[Call] = field(default_factory=deque)
    calls: int = 0
    next_calibration: int = 0
    roundings: Roundings = field(default_factory=Roundings)
    # Of a checkpoint that was loaded after the last batch.
    loaded_character: list[list[float]] = field(default_factory=list)
    # Exports, by the shapes and the modes that they are for.
    exports: dict[Hashable, Any] = field(default_factory=dict)
    converted: tuple[Hashable, dict[Hashable, nn.Module]] = ((), {})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"exports": {}, "converted": ((), {})}

    def cached(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self.exports:
            self.exports[key] = make()
        return self.exports[key]

    def quantize(
        self, example: Call, data: Data | None = None, replaced: Mapping[str, torch.Tensor] | None = None
    ) -> tuple[ExportedProgram, list[str], Roundings]:
        """At the example's shapes, with the trained weights but for those that are `replaced`."""
        calibration: Calibration = self.cached(
            _shapes(example), lambda: Calibration(*export_float(self.given, [example]), self.settings)
        )
        trained, constants = _tensors(self.model) | dict(replaced or {}), constants_of(calibration.program)
        states = {node.name for node in calibration.stepper.state}
        for spec in calibration.program.graph_signature.input_specs:
            if spec.target in trained and spec.arg.name not in states:
                constants[spec.arg.name] = trained[spec.target].detach().cpu()
        items = items_of(
            [(call.args, call.kwargs) for call in self.batches or [self.example]] if data is None else data
        )
        program, messages = calibration(calibration.form.samples(items, copy_model(self.given).eval()), constants)
        return program, messages, find_roundings(program, calibration.program)

    def note(self, call: Call) -> None:
        self.batches.append(call)
        self.calls, self.loaded_character = self.calls + 1, []
        while sum(map(_rows, self.batches)) - _rows(self.batches[0]) >= _KEPT_ROWS:
            self.batches.popleft()


class Simulation(nn.Module):
    """It has the model's own submodules, parameters and buffers, under their names."""

    def __init__(self, training: _Training) -> None:
        super().__init__()
        self._own = training
        for members in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            vars(self)[members] = vars(training.model)[members]

    def train(self, mode: bool = True) -> "Simulation":
        self.training = mode
        self._own.model.train(mode)
        for path in self._own.frozen:
            self.get_submodule(path).training = False
        return self

    def get_extra_state(self) -> list[list[float]]:
        """The batches stay out of a checkpoint, which may be published. This tells if others are like them."""
        return self._own.loaded_character or _character(list(self._own.batches)[-4:])

    def set_extra_state(self, state: list[list[float]]) -> None:
        self._own.loaded_character, self._own.next_calibration = state, 0

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        own, call = self._own, Call(args, kwargs)
        on_cpu = read_call((args, kwargs), inspect.signature(own.given.forward))
        if not self.training and not torch.is_grad_enabled():
            return self._converted(call, on_cpu)(*args, **kwargs)
        modes = tuple(module.training for module in own.model.modules())
        run: RoundingRun = own.cached((_shapes(call), modes), lambda: self._export(call))
        own.note(on_cpu)
        if own.calls > own.next_calibration:
            own.next_calibration = own.calls + min(own.calls // 2, _LONGEST_PAUSE)
            # A norm that trains divides by the batch's statistics, and its running ones may be far from those yet.
            statistics = run.batch_statistics(_tensors(own.model), call)
            own.roundings = own.quantize(own.example, replaced=statistics)[2]
        return run(_tensors(own.model), call, own.roundings)

    def _export(self, call: Call) -> RoundingRun:
        with torch.enable_grad():
            return RoundingRun(export(copy_model(self._own.model), call))

    def _converted(self, call: Call, on_cpu: Call) -> nn.Module:
        own, tensors = self._own, _tensors(self._own.model).values()
        if own.converted[0] != (version := (own.calls, *(x._version for x in tensors))):
            own.converted = version, {}
        if _shapes(call) not in own.converted[1]:
            device = next((x.device for x in tensors), "cpu")
            own.converted[1][_shapes(call)] = move_to_device_pass(own.quantize(on_cpu)[0], device).module()
        return own.converted[1][_shapes(call)]


def prepare_qat(
    model: nn.Module,
    example_inputs: Inputs,
    *,
    quantizer: NeutronQuantizer | None = None,
    keep_float: Sequence[Pattern] = (),
    states: Mapping[int | str, int] | None = None,
    target: str = "",
    server: Client | str | None = None,
) -> nn.Module:
    """A copy of the model that simulates quantization. Train it on batches of any size, then call convert_qat."""
    settings = Settings(keep_float, states, None, is_per_channel(quantizer), target, server)
    example = read_call(example_inputs, inspect.signature(model.forward))
    kept, program = export_float(model, [example])
    training = _Training(copy_model(model).cpu(), copy_model(kept), settings, example, _frozen_modules(model))
    training.exports[_shapes(example)] = Calibration(kept, program, settings)
    return Simulation(training).to(next((x.device for x in _tensors(model).values()), "cpu")).train()


def convert_qat(prepared: nn.Module, example_inputs: Inputs, calibration_inputs: Data | None = None) -> ExportedProgram:
    """`example_inputs` fixes the deployed shapes. Without `calibration_inputs`, the latest batches calibrate."""
    if not isinstance(prepared, Simulation):
        raise TypeError("expected what prepare_qat() returns. For torchao's prepare_qat_pt2e, use its convert_pt2e")
    own = prepared._own
    example = read_call(example_inputs, inspect.signature(own.given.forward))
    found = _character(own.batches or [own.example])
    if calibration_inputs is None and not all(map(_is_alike, own.loaded_character, found)):
        raise ValueError("a checkpoint has no samples, and the example is unlike its data. Pass calibration_inputs")
    program, messages, _ = own.quantize(example, calibration_inputs)
    for message in messages:
        warnings.warn(message, AccuracyWarning, stacklevel=2)
    return point_at_caller(program)
