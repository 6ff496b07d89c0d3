"""The fast way from an exported program to a .pte."""

import dataclasses
import os
from typing import Unpack

from torch.export import ExportedProgram

from .client import Client, using
from .options import Options
from .programs.naming import class_name
from .programs.nodes import STATES, note
from .programs.writing import GraphWriter
from .result import Result
from .samples import InputForm


def require_program(program: object) -> None:
    if not isinstance(program, ExportedProgram):
        hint = ". connect().compile_file() takes a file" if isinstance(program, str | os.PathLike) else ""
        got = type(program).__name__
        raise TypeError(f"expected what quantize() or torch.export.export() returns, and got {got}{hint}")


def passed_states(program: ExportedProgram) -> dict[int, int]:
    """What quantize() was given as `states`, by positions among the tensors."""
    return dict(next(filter(None, (note(node, STATES) for node in program.graph.nodes)), []))


def compile(program: ExportedProgram, server: Client | str | None = None, **options: Unpack[Options]) -> Result:
    """Sends the ATen graph as it is, without to_edge.

    Unless `emit` says otherwise, the .pte is for the board if the daemon has NXP's converter, and else a preview.
    For a chip that does not run ExecuTorch, the result is a whole .tflite instead.
    """
    require_program(program)
    if options.get("validation") is not None:
        options.setdefault("states", dict(passed_states(program).items()))
    upload = GraphWriter(program).write()
    with using(server) as client:
        if "emit" not in options and (options.get("target") or "imxrt700") in ("imxrt700", "cpu"):
            converts = options.get("convert", True) and client.capabilities().converters
            options["emit"] = "pte" if converts or options.get("target") == "cpu" else "preview-pte"
        result = client.compile_upload(upload, options, class_name(program))
        has_other_inputs = options.get("ports") or options.get("start_at") or options.get("stop_at")
        return result if has_other_inputs else dataclasses.replace(result, input_form=InputForm(program))
