"""Holds the deployed model against the quantized PyTorch program, layer by layer."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from ..compiling import compile, passed_states
from ..errors import RequirementNotMet
from ..programs.nodes import is_dequantize, is_quantize, layer_of, module_of
from ..programs.stepping import Stepper
from ..progress import counted
from ..result import Result
from ..running.deployed import DeployedModel, held_or_own
from ..running.litert import Array
from ..running.ports import on_board, real
from ..samples import Data, InputForm, fed_back, items_of, streams_of
from .verification import Error, Verification

# How often rounding is put in at random places, to see what the model makes of it.
_NOISE_TRIALS = 3
# Two float32 kernels may differ by this share of a value, and so round it to different steps.
_FLOAT_JITTER = 2e-6


def _nodes_of_layer(quantize: Node, known: Collection[str]) -> list[Node]:
    """From `quantize` back to the quantize calls of these names."""
    found, pending = {quantize: None}, [quantize]
    while pending:
        for operand in pending.pop().all_input_nodes:
            if operand not in found and not (is_quantize(operand) and operand.name in known):
                found[operand] = None
                pending.append(operand)
    return list(found)


def _array(tensor: torch.Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().numpy()


def _compare_stored(error: Error, actual: torch.Tensor, expected: torch.Tensor, step: float) -> None:
    """8-bit tensors are most of the work. Counting each of their values once spares passes in float64."""
    values = torch.arange(256, dtype=torch.uint8).view(expected.dtype).numpy().astype(np.float64)
    counts = expected.reshape(-1).view(torch.uint8).bincount(minlength=256).numpy()
    spread = math.sqrt(np.average((values - np.average(values, weights=counts)) ** 2, weights=counts))
    steps = actual.float().sub_(expected)
    largest, squares = float(steps.abs_().max()), float(steps.square_().sum())
    error.note(largest * step, math.sqrt(squares / expected.numel()) * step, spread * step, step)


def _compare(error: Error, node: Any, actual: torch.Tensor, expected: torch.Tensor) -> None:
    if is_quantize(node) and expected.dtype == actual.dtype and expected.dtype in (torch.int8, torch.uint8):
        if not torch.equal(actual, expected):
            _compare_stored(error, actual, expected, node.args[1])
    elif is_quantize(node):
        error.add(_array(actual) * node.args[1], _array(expected) * node.args[1], node.args[1])
    else:
        has_step = is_dequantize(node) and isinstance(node.args[1], float)
        error.add(_array(actual), _array(expected), node.args[1] if has_step else 0)


class _Comparison:
    """Runs the deployed model beside PyTorch, and gathers the errors."""

    def __init__(self, program: ExportedProgram, result: Result) -> None:
        self.deployed = DeployedModel(result, program)
        # The second gets the deployed model's value after each layer, so that rounding does not add up.
        self._free = Stepper(program)
        self._free.fold_constants()
        self._guided = self._free.twin()
        self._noisy = [(self._free.twin(), self._free.twin()) for _ in range(_NOISE_TRIALS)]
        self._generator = torch.Generator().manual_seed(0)
        self._places = np.random.default_rng(0)
        self.quantizes = [n for n in program.graph.nodes if is_quantize(n) and n not in self._free.static]
        self._is_quantize = set(self.quantizes)
        self.layers: dict[Node, Error] = {}
        # PyTorch's outputs in the last call.
        self.last: list[torch.Tensor] = []
        # The CPU's work after the last layer, and the whole way from the inputs.
        self.tails, self.outputs = ([Error(n.name, module_of(n)) for n in self._free.outputs] for _ in range(2))
        for errors in (self.tails, self.outputs):
            for error, edge in zip(errors, self.deployed.outputs, strict=False):
                error.label = edge.label
        self._delegated = {name for partition in result.partitions for name in partition.nodes}
        # Layers that run in strips leave no whole tensor behind, so several are compared as one.
        self._has_strips = result.report.HasField("tiling")
        self._rounded = {entry.node for entry in result.report.derived_ranges}

    def reset(self) -> None:
        self.deployed.reset()
        self.last = []
        for model in (self._free, self._guided, *(model for pair in self._noisy for model in pair)):
            model.reset()

    def _error_of(self, quantize: Node) -> Error:
        if quantize not in self.layers:
            layer = layer_of(quantize)
            exact = (
                not self._has_strips
                and quantize.name in self._delegated
                and all(node.name not in self._rounded for node in _nodes_of_layer(quantize, self.deployed.held))
            )
            self.layers[quantize] = Error(layer.name, module_of(layer), exact=exact)
        return self.layers[quantize]

    def _run_guided(self, inputs: Sequence[Any], compares: bool) -> tuple[list[torch.Tensor], dict[Node, Any]]:
        """PyTorch's outputs, and its value of each layer that the deployed model holds."""
        held, computed = self.deployed.held, {}

        def guide(node: Node, own: Any) -> Any:
            value = held_or_own(held, node, own)
            if node.name in held and node in self._is_quantize:
                computed[node] = own
                if compares:
                    _compare(self._error_of(node), node, value, own)
            return value

        return self._guided(inputs, guide), computed

    def run(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        outputs = self.deployed(inputs)
        (guided, _), free = self._run_guided(inputs, compares=True), self._free(inputs)
        self.last = free
        for i, (node, edge) in enumerate(zip(self._free.outputs, self.deployed.outputs, strict=True)):
            actual = torch.from_numpy(real(edge, _array(outputs[i])))
            _compare(self.tails[i], node, actual, guided[i])
            _compare(self.outputs[i], node, actual, free[i])
        return outputs

    def add_noise(self, inputs: Sequence[Any], of_layers: bool, of_outputs: bool) -> None:
        self.deployed(inputs)
        (guided, computed), free = self._run_guided(inputs, compares=False), self._free(inputs)
        self.last, differences = free, {}
        for node, own in computed.items() if of_outputs else []:
            steps = (self.deployed.held[node.name].short() - own).numpy()
            differences[node] = steps[steps != 0]
        for noisy_guided, noisy_free in self._noisy:
            if of_layers:
                self._measure_noise(self.tails, self._jitter_cpu(noisy_guided, inputs, computed), guided)
            if of_outputs:
                self._measure_noise(self.outputs, self._scatter_rounding(noisy_free, inputs, differences), free)

    def _measure_noise(self, errors: list[Error], noisy: list[torch.Tensor], clean: list[torch.Tensor]) -> None:
        for error, node, actual, expected in zip(errors, self._free.outputs, noisy, clean, strict=True):
            _add_noise(error, node, actual, expected)

    def _jittered(self, node: Node, value: Any) -> Any:
        if node.op != "call_function" or node.name in self._delegated or not any(map(is_quantize, node.users)):
            return value
        return value * (1 + _FLOAT_JITTER * torch.randn(value.shape, generator=self._generator))

    def _jitter_cpu(self, model: Stepper, inputs: Sequence[Any], computed: dict[Node, Any]) -> list[torch.Tensor]:
        """A stretch on the CPU may round several times before its result can be seen."""

        def visit(node: Node, value: Any) -> Any:
            if node in computed and node.name not in self._delegated:
                _add_noise(self.layers[node], node, value, computed[node])
            return held_or_own(self.deployed.held, node, self._jittered(node, value))

        return model(inputs, visit)

    def _scatter_rounding(self, model: Stepper, inputs: Sequence[Any], differences: dict[Node, Array]) -> list[Any]:
        def visit(node: Node, value: Any) -> Any:
            if node not in differences:
                return self._jittered(node, value)
            moved, limits = value.numpy().flatten(), torch.iinfo(value.dtype)
            places = self._places.choice(moved.size, len(differences[node]), replace=False)
            moved[places] = (moved[places].astype(np.int64) + differences[node]).clip(limits.min, limits.max)
            return torch.empty_like(value).copy_(torch.from_numpy(moved).view(value.shape))

        return model(inputs, visit)


def _add_noise(error: Error, node: Node, noisy: torch.Tensor, clean: torch.Tensor) -> None:
    noise = Error(error.node)
    _compare(noise, node, noisy, clean)
    if np.isfinite(noise.relative):
        error.noise = max(error.noise, noise.relative)


def _compile_for_checks(program: ExportedProgram) -> Result:
    try:
        return compile(program, emit="preview-pte", convert=False)
    except RequirementNotMet:
        # An operator has no CPU kernel. The partitions can still be checked.
        return compile(program, emit=None, convert=False)


def verify_program(program: ExportedProgram, inputs: Data, result: Result | None, verification: Verification) -> None:
    result = result or _compile_for_checks(program)
    comparison, report, states = _Comparison(program, result), result.report, passed_states(program)
    deployed = comparison.deployed
    samples = list(InputForm(program).samples(items_of(inputs)))
    if not samples:
        raise ValueError("inputs is empty")
    has_state = bool(report.states or states) or "READ_VARIABLE" in report.whole_model.operators
    verification.outputs, verification.ran_sequence = comparison.outputs, has_state and len(samples) > 1
    verification.ran_pte, verification.ran_tflite = deployed.runs_pte, deployed.runs_tflite

    def runs(what: str) -> Iterator[tuple[Sequence[Any], bool]]:
        """Each sample from the initial state, and then each stream as a sequence. The flag tells which."""
        for sample in counted(samples, what):
            comparison.reset()
            yield sample.inputs, True
        for stream in streams_of(samples) if verification.ran_sequence else []:
            comparison.reset()
            for sample in counted(stream, f"{what}, as a sequence"):
                yield fed_back(sample.inputs, comparison.last, states), False

    for sample, is_alone in runs("verify"):
        outputs = comparison.run(sample)
        if is_alone:
            given = on_board(deployed.inputs, (_array(x) for x in sample if isinstance(x, torch.Tensor)))
            verification.samples.append((given, on_board(deployed.outputs, map(_array, outputs))))
    verification.layers = [comparison.layers[n] for n in comparison.quantizes if n in comparison.layers]
    verification.layers += comparison.tails
    verification.merged = [layer_of(n).name for n in comparison.quantizes if n not in comparison.layers]
    suspects = [error for error in verification.layers + verification.outputs if not verification.agrees(error)]
    if suspects and not any(error.exact for error in suspects):
        kinds = [not all(map(verification.agrees, errors)) for errors in (verification.layers, verification.outputs)]
        for sample, _ in runs("verify, measuring noise"):
            comparison.add_noise(sample, *kinds)
            # More samples could only raise the noise.
            if verification.ok:
                break
        # A wrong layer's differences are no rounding, and excuse nothing.
        excused = suspects if not verification.first_divergence else []
        for error in verification.layers + verification.outputs:
            error.noise *= any(error is suspect for suspect in excused)
