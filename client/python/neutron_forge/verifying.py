"""Holds the compiled partitions, on real LiteRT, against the quantized PyTorch program."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from .c_header import write_header
from .compiling import compile
from .errors import BadModel
from .evaluation import Evaluation
from .litert import Array, PartitionRunner, arranged_like
from .operators import Kind, is_getitem, kind_of
from .quantizing import Inputs, as_samples
from .result import Result, printable
from .rewrites import writes_in_place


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
    # Of an output that is off although each layer agrees: its relative error in PyTorch itself, when the layers'
    # rounding differences are put in at random places.
    noise: float = 0

    def add(self, error: Array, expected: Array, step: float) -> None:
        if error.size:
            error = np.nan_to_num(error, nan=np.inf)
            self.max_absolute = max(self.max_absolute, float(np.abs(error).max()))
            self.max_steps = max(self.max_steps, float(np.abs(error).max()) / step)
            self.relative = max(self.relative, float(np.sqrt(np.mean(error**2)) / max(np.nanstd(expected), step)))

    def __str__(self) -> str:
        name = printable(f"{self.node} ({self.module})" if self.module else self.node)
        worst = f"at most {self.max_absolute:.4g} ({self.max_steps:.1f} steps)"
        noise = f"; the model magnifies such rounding to {self.noise:.4f} by itself" if self.noise else ""
        return f"{name}: {worst}, relative RMS {self.relative:.4f}{noise}"


@dataclass(repr=False)
class Verification:
    """A tensor agrees if it is within `max_steps` everywhere, or if its relative error is within `max_relative`.

    A deep model can magnify rounding beyond both, so an output also agrees within twice its `noise`.
    """

    max_steps: float
    max_relative: float
    outputs: list[Error] = field(default_factory=list)
    # In the graph's order, and each from the same inputs on both sides.
    layers: list[Error] = field(default_factory=list)
    # For each sample: the inputs, and the outputs that the compiled model gave.
    samples: list[tuple[list[Array], list[Array]]] = field(default_factory=list)

    def agrees(self, error: Error) -> bool:
        return error.max_steps <= self.max_steps + 0.01 or error.relative <= max(self.max_relative, 2 * error.noise)

    @property
    def ok(self) -> bool:
        return all(map(self.agrees, self.outputs))

    @property
    def first_divergence(self) -> Error | None:
        return next((layer for layer in self.layers if not self.agrees(layer)), None)

    def save_c_header(self, path: str | os.PathLike[str]) -> None:
        """The inputs and the outputs that a board should give for them."""
        Path(path).write_text(write_header(self.samples))

    def __repr__(self) -> str:
        samples = f"{len(self.samples)} sample{'s' * (len(self.samples) != 1)}"
        verdict = f"LiteRT {'agrees with' if self.ok else 'DIFFERS from'} PyTorch on {samples}"
        layers = f"Each of the {len(self.layers)} layers that could be compared agrees, given the same inputs"
        if first := self.first_divergence:
            layers = f"They first part at {first}"
        return "\n".join([verdict, *(f"  {error}" for error in self.outputs), layers])


def _op(node: Node) -> str:
    return str(node.target).removeprefix("quantized_decomposed.").partition(".")[0]


def _counterpart(node: Node) -> Node | None:
    """The quantize that rounds a node's result, after any activation that the NPU fuses into it."""
    while _op(node) != "quantize_per_tensor":
        if len(node.users) != 1:
            return None
        (node,) = node.users
        if not (_op(node) == "quantize_per_tensor" or kind_of(node) == Kind.CLAMPS or is_getitem(node)):
            return None
    return node


def _array(tensor: torch.Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().numpy()


def _new_error(node: Node) -> Error:
    modules = node.meta.get("nn_module_stack")
    return Error(node.name, next(reversed(modules.values()))[0] if modules else "")


def _compare_layers(runner: PartitionRunner, run: Evaluation, layers: dict[str, Error]) -> dict[str, Array]:
    """PyTorch computes each layer from LiteRT's values before it, so that rounding does not add up.

    Returns the differences in steps, by quantize.
    """
    differences = {}
    found: dict[Any, Array] = {}
    for name, actual, scale in runner.layers():
        quantize: Any = _counterpart(run.nodes[name]) if name in run.nodes else None
        # With other parameters it is only a step on the way to that node's result.
        if quantize is not None and np.isclose(scale, quantize.args[1], rtol=1e-5, atol=0):
            found[quantize] = actual if name == quantize.name else found.get(quantize, actual)
    for quantize in sorted(found):
        _, scale, zero_point = quantize.args[:3]
        stored = run[quantize.name]
        expected = _array(stored).astype(np.int32) - zero_point
        if (arranged := arranged_like(found[quantize], expected)) is None:
            continue
        run.values[quantize.name] = torch.empty_like(stored).copy_(torch.from_numpy(np.array(arranged + zero_point)))
        differences[quantize.name] = (arranged - expected).astype(np.int16)
        # People know the layer, and not the quantize or the activation after it.
        node = quantize
        while (node is quantize or kind_of(node) == Kind.CLAMPS) and _op(node.args[0]) != "dequantize_per_tensor":
            node = node.args[0]
        layers.setdefault(node.name, _new_error(node)).add((arranged - expected) * scale, expected * scale, scale)
    return differences


def _disturbed(run: Evaluation, differences: dict[str, Array]) -> Evaluation:
    random = np.random.default_rng(0)
    for name, difference in differences.items():
        stored, limits = run[name], torch.iinfo(run[name].dtype)
        moved = torch.from_numpy(random.permutation(difference.ravel())).view(stored.shape)
        run.values[name] = torch.empty_like(stored).copy_((stored + moved).clamp(limits.min, limits.max))
    return run


def _compare_output(error: Error, run: Evaluation, reference: Evaluation) -> None:
    node: Any = run.nodes[error.node]
    actual, expected = (_array(side[error.node]).astype(np.float64) for side in (run, reference))
    finite = expected[np.isfinite(expected)]
    spread = float(np.ptp(finite)) if finite.size else 0
    step = node.args[1] if _op(node) == "dequantize_per_tensor" else max(spread / 255, 1e-12)
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    with np.errstate(invalid="ignore"):
        error.add(np.where(same, 0, actual - expected), finite, step)


def _refuse_visible_mutation(nodes: Sequence[Node]) -> None:
    for node in filter(writes_in_place, nodes):
        written = node.all_input_nodes[0]
        is_seen = kind_of(written) == Kind.MOVES or any(kind_of(user) == Kind.MOVES for user in written.users)
        if is_seen and written.op != "placeholder":
            raise BadModel(f"{node.name} writes through a view. Compile and verify program.run_decompositions({{}})")


def verify(
    program: ExportedProgram,
    inputs: torch.Tensor | Iterable[Inputs],
    result: Result | None = None,
    *,
    max_steps: float = 3,
    max_relative: float = 0.06,
) -> Verification:
    """Runs the model as a board would, with LiteRT for the NPU, and each sample from the initial state.

    `result` is what compile() gave for `program`. Without it, the program is compiled with the defaults.
    """
    result = result or compile(program, emit=None, convert=False)
    nodes = {node.name: node for node in program.graph.nodes}
    _refuse_visible_mutation(list(nodes.values()))
    if strange := [port.node for p in result.partitions for port in (*p.inputs, *p.outputs) if port.node not in nodes]:
        raise BadModel(f"the result is not of this program, which has no node {strange[0]!r}")
    runners = [PartitionRunner(partition, result.artifacts[partition.litert]) for partition in result.partitions]
    verification = Verification(
        max_steps, max_relative, [_new_error(nodes[output.name]) for output in result.report.outputs]
    )
    layers: dict[str, Error] = {}
    noises = [Error(error.node) for error in verification.outputs]
    for sample in as_samples(inputs):
        reference, compiled = Evaluation(program, sample), Evaluation(program, sample)
        differences: dict[str, Array] = {}
        for runner in runners:
            values = runner.run([_array(compiled[port.node]) for port in runner.partition.inputs])
            differences |= _compare_layers(runner, compiled, layers)
            compiled.values |= {
                port.node: torch.from_numpy(value) for port, value in zip(runner.partition.outputs, values, strict=True)
            }
        for error in verification.outputs:
            _compare_output(error, compiled, reference)
        if not verification.ok:
            disturbed = _disturbed(Evaluation(program, sample), differences)
            for noise in noises:
                _compare_output(noise, disturbed, reference)
        # With quantized_io, the board takes and gives the quantized neighbours.
        passed_in, passed_out = (
            [_array(compiled[edge.node]) for edge in edges] for edges in (result.report.inputs, result.report.outputs)
        )
        verification.samples.append((passed_in, passed_out))
    if not verification.samples:
        raise ValueError("inputs is empty")
    verification.layers = [layers[name] for name in nodes if name in layers]
    if not verification.first_divergence:
        for error, noise in zip(verification.outputs, noises, strict=True):
            error.noise = 0 if verification.agrees(error) else noise.relative
    return verification
