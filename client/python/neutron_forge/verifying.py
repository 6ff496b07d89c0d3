"""Holds the deployed model against the quantized PyTorch program, layer by layer."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from .c_header import write_header
from .compiling import compile, require_program
from .errors import RequirementNotMet
from .layers import layer_of, nodes_of_layer
from .operators import is_dequantize, is_quantize, module_of
from .progress import counted
from .proto.report_pb2 import ModelTensor
from .result import Result, printable
from .running.deployed import DeployedModel, held_or_own, real, stored
from .running.evaluation import Evaluator
from .running.litert import Array
from .samples import Data, InputForm, items_of

# How often rounding is put in at random places, to see what the model makes of it.
_NOISE_TRIALS = 3
# Two float32 kernels may differ by this share of a value, and so round it to different steps.
_FLOAT_JITTER = 2e-6


@dataclass
class Error:
    """Of one tensor, the worst over all samples."""

    node: str
    module: str = ""
    max_absolute: float = 0
    # In steps of the tensor's quantization, or of a 255th of its range if it has none.
    max_steps: float = 0
    # The root mean square of the error, over the standard deviation of PyTorch's values.
    relative: float = 0
    # Of a tensor that is off although all before it agree: its relative error in PyTorch itself, when the rounding
    # differences on its way are put in at random places. Only as many samples are tried as it takes to agree.
    noise: float = 0
    # The NPU computes it from the same 8-bit inputs and rounds once, so no element may be off.
    exact: bool = False
    # What the model calls it, if it is an output.
    label: str = ""

    def add(self, error: Array, expected: Array, step: float) -> None:
        if error.size:
            error = np.nan_to_num(error, nan=np.inf, posinf=np.inf, neginf=-np.inf)
            spread = float(expected.std()) if expected.size else 0
            self._note(float(np.abs(error).max()), float(np.sqrt(np.mean(error**2))), spread, step)

    def add_steps(self, actual: torch.Tensor, expected: torch.Tensor, step: float) -> None:
        """For stored integers, which are most of the work. Counting each value once spares passes in float64."""
        if torch.equal(actual, expected):
            return
        error = actual.float().sub_(expected)
        values, counts = _histogram(expected)
        spread = math.sqrt(np.average((values - np.average(values, weights=counts)) ** 2, weights=counts))
        largest, squares = float(error.abs_().max()), float(error.square_().sum())
        self._note(largest * step, math.sqrt(squares / expected.numel()) * step, spread * step, step)

    def _note(self, largest: float, rms: float, spread: float, step: float) -> None:
        self.max_absolute = max(self.max_absolute, largest)
        self.max_steps = max(self.max_steps, largest / step)
        self.relative = max(self.relative, rms / max(spread, step))

    def __str__(self) -> str:
        name = self.label or self.node
        name = printable(f"{name} ({self.module})" if self.module else name)
        worst = f"at most {self.max_absolute:.4g} ({self.max_steps:.1f} steps)"
        noise = f"; the model magnifies such rounding to {self.noise:.4f} by itself" if self.noise else ""
        return f"{name}: {worst}, relative RMS {self.relative:.4f}{noise}"


@dataclass(repr=False)
class Verification:
    """A tensor agrees if it is within `max_steps` everywhere.

    One that is rounded more than once on its way also agrees if its relative error is within `max_relative`, or
    within twice its `noise`, since a deep model can magnify rounding beyond both.
    """

    max_steps: float
    max_relative: float
    outputs: list[Error] = field(default_factory=list)
    # In the graph's order, and each from the same inputs on both sides. The outputs come last.
    layers: list[Error] = field(default_factory=list)
    # For each sample: the inputs, and the outputs that the compiled model gave.
    samples: list[tuple[list[Array], list[Array]]] = field(default_factory=list)
    # Layers whose result cannot be seen, because it is fused or on the CPU. The next layer's comparison covers them.
    merged: list[str] = field(default_factory=list)
    # If neither, PyTorch stood in for the CPU's part.
    ran_pte: bool = False
    ran_tflite: bool = False
    # The samples were also run one after the other, because the model has state.
    ran_sequence: bool = False

    def agrees(self, error: Error) -> bool:
        is_close = not error.exact and error.relative <= max(self.max_relative, 2 * error.noise)
        return is_close or error.max_steps <= self.max_steps + 0.01

    @property
    def ok(self) -> bool:
        return all(map(self.agrees, self.layers + self.outputs))

    @property
    def first_divergence(self) -> Error | None:
        return next((layer for layer in self.layers if not self.agrees(layer)), None)

    def save_c_header(self, path: str | os.PathLike[str]) -> None:
        """The inputs and the outputs that a board should give for them."""
        Path(path).write_text(write_header(self.samples))

    def __repr__(self) -> str:
        samples = f"{len(self.samples)} sample{'s' * (len(self.samples) != 1)}"
        verdict = f"LiteRT {'agrees with' if self.ok else 'DIFFERS from'} PyTorch on {samples}"
        lines = [verdict + ", alone and as one sequence" * self.ran_sequence, *(f"  {e}" for e in self.outputs)]
        first = self.first_divergence
        lines += [
            f"They first part at {first}" if first else f"All {len(self.layers)} layers agree, given the same inputs"
        ]
        if self.merged:
            names = ", ".join(self.merged[:5]) + ", ..." * (len(self.merged) > 5)
            lines += [printable(f"{len(self.merged)} more were compared together with the layer after them: {names}")]
        runtime = "ExecuTorch's runtime" if self.ran_pte else "PyTorch, for lack of a .pte or of ExecuTorch"
        ran = "The whole model.tflite ran on LiteRT" if self.ran_tflite else f"The CPU's part ran on {runtime}"
        return "\n".join([*lines, ran])


def _array(tensor: torch.Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().numpy()


def _on_board(edges: Sequence[ModelTensor], tensors: Iterable[torch.Tensor]) -> list[Array]:
    return [_array(x.movedim(1, -1) if edge.channels_last else x) for edge, x in zip(edges, tensors, strict=True)]


def _histogram(stored: torch.Tensor) -> tuple[Array, Array]:
    """The 256 values that an 8-bit tensor can hold, and how often it has each."""
    values = torch.arange(256, dtype=torch.uint8).view(stored.dtype)
    return values.numpy().astype(np.float64), stored.reshape(-1).view(torch.uint8).bincount(minlength=256).numpy()


def _compare(error: Error, node: Any, actual: torch.Tensor, expected: torch.Tensor) -> None:
    if is_quantize(node) and expected.dtype == actual.dtype and expected.dtype in (torch.int8, torch.uint8):
        return error.add_steps(actual, expected, node.args[1])
    got, right = (_array(side).astype(np.float64) for side in (actual, expected))
    if is_quantize(node):
        return error.add((got - right) * node.args[1], right * node.args[1], node.args[1])
    finite = right[np.isfinite(right)]
    spread = float(np.ptp(finite)) if finite.size else 0
    # A constant has no range, and is held to the precision of float kernels.
    step = max(spread / 255, float(np.abs(finite).max(initial=0)) * 1e-5, 1e-12)
    if is_dequantize(node) and isinstance(node.args[1], float):
        step = node.args[1]
    same = (got == right) | (np.isnan(got) & np.isnan(right))
    with np.errstate(invalid="ignore"):
        error.add(np.where(same, 0, got - right), finite, step)


class _Comparison:
    """Runs the deployed model beside PyTorch, and gathers the errors."""

    def __init__(self, program: ExportedProgram, result: Result) -> None:
        self.deployed = DeployedModel(result, program)
        # The second gets the deployed model's value after each layer, so that rounding does not add up.
        self._free = Evaluator(program)
        self._free.fold_constants()
        self._guided = self._free.twin()
        self._noisy = [(self._free.twin(), self._free.twin()) for _ in range(_NOISE_TRIALS)]
        self._generator = torch.Generator().manual_seed(0)
        self._places = np.random.default_rng(0)
        self.quantizes = [n for n in program.graph.nodes if is_quantize(n) and n not in self._free.static]
        self._is_quantize = set(self.quantizes)
        self.layers: dict[Node, Error] = {}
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
        for model in (self._free, self._guided, *(model for pair in self._noisy for model in pair)):
            model.reset()

    def _error_of(self, quantize: Node) -> Error:
        if quantize not in self.layers:
            layer = layer_of(quantize)
            exact = (
                not self._has_strips
                and quantize.name in self._delegated
                and all(node.name not in self._rounded for node in nodes_of_layer(quantize, self.deployed.held))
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
        for i, (node, edge) in enumerate(zip(self._free.outputs, self.deployed.outputs, strict=True)):
            _compare(self.tails[i], node, real(edge, outputs[i]), guided[i])
            _compare(self.outputs[i], node, real(edge, outputs[i]), free[i])
        return outputs

    def add_noise(self, inputs: Sequence[Any], of_layers: bool, of_outputs: bool) -> None:
        self.deployed(inputs)
        (guided, computed), free = self._run_guided(inputs, compares=False), self._free(inputs)
        differences = {}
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

    def _jitter_cpu(self, model: Evaluator, inputs: Sequence[Any], computed: dict[Node, Any]) -> list[torch.Tensor]:
        """A stretch on the CPU may round several times before its result can be seen."""

        def visit(node: Node, value: Any) -> Any:
            if node in computed and node.name not in self._delegated:
                _add_noise(self.layers[node], node, value, computed[node])
            return held_or_own(self.deployed.held, node, self._jittered(node, value))

        return model(inputs, visit)

    def _scatter_rounding(self, model: Evaluator, inputs: Sequence[Any], differences: dict[Node, Array]) -> list[Any]:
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


def compile_for_checks(program: ExportedProgram) -> Result:
    try:
        return compile(program, emit="preview-pte", convert=False)
    except RequirementNotMet:
        # An operator has no CPU kernel. The partitions can still be checked.
        return compile(program, emit=None, convert=False)


def verify(
    program: ExportedProgram,
    inputs: Data,
    result: Result | None = None,
    *,
    max_steps: float = 3,
    max_relative: float = 0.06,
) -> Verification:
    """Runs the model as a board would: a whole .tflite on LiteRT, or the .pte with LiteRT for the NPU.

    `result` is what compile() gave for `program`. Without it, the program is compiled with the defaults.
    """
    require_program(program)
    result = result or compile_for_checks(program)
    comparison = _Comparison(program, result)
    samples = [sample.inputs for sample in InputForm(program).samples(items_of(inputs), inputs)]
    if not samples:
        raise ValueError("inputs is empty")
    report = result.report
    verification = Verification(max_steps, max_relative, comparison.outputs, ran_pte=comparison.deployed.runs_pte)
    verification.ran_tflite = comparison.deployed.runs_tflite
    has_state = bool(report.states) or "READ_VARIABLE" in report.whole_model.operators
    verification.ran_sequence = has_state and len(samples) > 1

    def runs(what: str) -> Iterator[tuple[Sequence[Any], bool]]:
        """Each sample from the initial state, and then all as one sequence. The flag tells which."""
        for sample in counted(samples, what):
            comparison.reset()
            yield sample, True
        comparison.reset()
        for sample in counted(samples, f"{what}, as one sequence") if verification.ran_sequence else []:
            yield sample, False

    for sample, is_alone in runs("verify"):
        outputs = comparison.run(sample)
        if is_alone:
            passed_in = map(stored, comparison.deployed.inputs, (x for x in sample if isinstance(x, torch.Tensor)))
            passed_out = map(stored, comparison.deployed.outputs, outputs)
            verification.samples.append(
                (_on_board(comparison.deployed.inputs, passed_in), _on_board(comparison.deployed.outputs, passed_out))
            )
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
    return verification
