"""The check that trusts nothing of ours. It imports PyTorch only for a PyTorch program."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .checks.beside_file import verify_file
from .checks.verification import Verification
from .client import FilePath, using
from .result import Result

if TYPE_CHECKING:
    from torch.export import ExportedProgram

__all__ = ["Verification", "verify"]


def verify(
    program: "ExportedProgram | FilePath",
    inputs: Any,
    result: Result | None = None,
    *,
    max_steps: float = 3,
    max_relative: float = 0.06,
) -> Verification:
    """Runs the model as a board would: a whole .tflite on LiteRT, or the .pte with LiteRT for the NPU.

    `program` is a quantized program, or the path of an ONNX or .tflite model. `result` is what it was compiled to.
    Without that, it is compiled with the defaults.
    """
    verification = Verification(max_steps, max_relative)
    if isinstance(program, str | os.PathLike):
        if result is None:
            with using(None) as client:
                result = client.compile_file(program, emit="tflite", convert=False)
        verify_file(Path(program), inputs, result, verification)
    else:
        from .checks.beside_program import verify_program
        from .compiling import require_program

        require_program(program)
        verify_program(program, inputs, result, verification)
    return verification
