"""What verify() finds, and when that counts as agreeing."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..result import printable
from ..running.litert import Array
from .c_header import write_header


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

    def add(self, actual: Array, expected: Array, step: float = 0) -> None:
        """Both are real values. Without a `step`, the tensor has no quantization."""
        got, right = actual.astype(np.float64), expected.astype(np.float64)
        finite = right[np.isfinite(right)]
        spread, extent = (float(finite.std()), float(np.ptp(finite))) if finite.size else (0, 0)
        # A constant has no range, and is held to the precision of float kernels.
        step = step or max(extent / 255, float(np.abs(finite).max(initial=0)) * 1e-5, 1e-12)
        with np.errstate(invalid="ignore"):
            error = np.where((got == right) | (np.isnan(got) & np.isnan(right)), 0, np.abs(got - right))
        if error.size:
            error = np.nan_to_num(error, nan=np.inf, posinf=np.inf)
            self.note(float(error.max()), float(np.sqrt(np.mean(error**2))), spread, step)

    def note(self, largest: float, rms: float, spread: float, step: float) -> None:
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
    within twice its `noise`, since a deep model magnifies rounding. No noise excuses over twice `max_relative`.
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
    # What ran the source.
    reference: str = "PyTorch"

    def agrees(self, error: Error) -> bool:
        is_close = not error.exact and error.relative <= max(self.max_relative, 2 * min(error.noise, self.max_relative))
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
        verdict = f"LiteRT {'agrees with' if self.ok else 'DIFFERS from'} {self.reference} on {samples}"
        lines = [verdict + ", alone and as one sequence" * self.ran_sequence, *(f"  {e}" for e in self.outputs)]
        first = self.first_divergence
        lines += [
            f"They first part at {first}" if first else f"All {len(self.layers)} layers agree, given the same inputs"
        ] * bool(self.layers)
        if self.merged:
            names = ", ".join(self.merged[:5]) + ", ..." * (len(self.merged) > 5)
            lines += [printable(f"{len(self.merged)} more were compared together with the layer after them: {names}")]
        runtime = "ExecuTorch's runtime" if self.ran_pte else "PyTorch, for lack of a .pte or of ExecuTorch"
        ran = "The whole model.tflite ran on LiteRT" if self.ran_tflite else f"The CPU's part ran on {runtime}"
        return "\n".join([*lines, ran])
