"""Holds the deployed model against an ONNX or .tflite source on that format's own runtime. It needs no PyTorch."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import BadModel, RequirementNotMet
from ..progress import counted
from ..proto.report_pb2 import ModelTensor
from ..result import Result
from ..running.litert import Array, open_model
from ..running.ports import on_board, real, stored
from ..running.whole_model import WholeModelRunner
from ..sample_files import SampleSource
from .verification import Error, Verification

# Takes and returns real values, in the order of the model's ports.
Runtime = Callable[[Sequence[Array]], list[Array]]


def _on_litert(path: Path) -> Runtime:
    interpreter = open_model(path.read_bytes())

    def described(details: Mapping[str, Any]) -> ModelTensor:
        port = ModelTensor(name=details["name"], data_type=np.dtype(details["dtype"]).name, shape=details["shape"])
        if details["quantization"][0]:
            port.quantization.scale, port.quantization.zero_point = details["quantization"]
        return port

    def run(inputs: Sequence[Array]) -> list[Array]:
        for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], stored(described(details), x))
        interpreter.invoke()
        return [real(described(y), interpreter.get_tensor(y["index"])) for y in interpreter.get_output_details()]

    return run


def _on_onnx_runtime(path: Path) -> Runtime:
    try:
        import onnxruntime
    except ImportError as error:
        raise RequirementNotMet("verifying an ONNX model needs onnxruntime: pip install neutron-forge[onnx]") from error
    settings = onnxruntime.SessionOptions()
    # Its fused 8-bit kernels saturate on some processors.
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return lambda inputs: list(session.run(None, dict(zip(names, inputs, strict=True))))


def _calls(given: SampleSource, ports: Sequence[ModelTensor], states: Mapping[int, int]) -> Iterator[list[Array]]:
    if isinstance(given, str | os.PathLike):
        given = sorted(Path(given).glob("*.np[yz]")) if Path(given).is_dir() else np.load(given)
    if isinstance(given, list):
        yield from (call for part in given for call in _calls(part, ports, states))
        return
    if not isinstance(given, Mapping):
        given = {f"arr_{at}": x for at, x in enumerate(given if isinstance(given, tuple) else [given])}
    arrays = {}
    for at, port in enumerate(ports):
        found = given.get(port.name, given.get(f"arr_{at}"))
        if found is None and at not in states:
            raise ValueError(f"the samples have no array {port.name!r} or 'arr_{at}'")
        if found is not None:
            x, row = np.asarray(found), tuple(port.shape[1:])
            if x.shape[x.ndim - len(row) :] != row:
                raise ValueError(f"{port.name} was exported as {list(port.shape)}, and the samples are {list(x.shape)}")
            is_real = x.dtype.kind == "f" and port.HasField("quantization")
            arrays[at] = x.astype(np.float32 if is_real else port.data_type).reshape(-1, *port.shape)
    for call in zip(*arrays.values(), strict=True):
        known = dict(zip(arrays, call, strict=True))
        yield [known.get(at, np.zeros(port.shape, np.float32)) for at, port in enumerate(ports)]


def verify_file(path: Path, inputs: SampleSource, result: Result, verification: Verification) -> None:
    """The samples run as one sequence, and only the outputs are compared."""
    if not result.report.whole_model.tflite:
        raise RequirementNotMet("verifying a file needs the whole .tflite. Compile with emit='tflite'", result.report)
    with path.open("rb") as file:
        start = file.read(8)
    if start[4:] != b"TFL3" and not start.startswith(b"\x08"):
        raise BadModel(f"{path} is no ONNX or .tflite model. For a .pt2, pass torch.export.load(path)")
    source = _on_litert(path) if start[4:] == b"TFL3" else _on_onnx_runtime(path)
    verification.reference = "its source" if start[4:] == b"TFL3" else "ONNX Runtime"
    deployed = WholeModelRunner(result)

    def position(ports: Sequence[ModelTensor], name: str) -> int:
        names = [port.name for port in ports]
        return names.index(name) if name in names else int(name)

    pairs = result.report.cache_key.options.states
    states = {position(deployed.inputs, pair.input): position(deployed.outputs, pair.output) for pair in pairs}
    verification.outputs = [Error(port.name, label=port.label) for port in deployed.outputs]
    verification.ran_tflite = True
    wanted: list[Array] = []
    got: list[Array] = []
    for call in counted(_calls(inputs, deployed.inputs, states), "verify"):
        theirs, own = list(call), list(call)
        for given, returned in states.items() if wanted else []:
            if not call[given].any():
                theirs[given], own[given] = wanted[returned], real(deployed.outputs[returned], got[returned])
        wanted, got = source(theirs), deployed(own)
        for error, port, actual, expected in zip(verification.outputs, deployed.outputs, got, wanted, strict=True):
            is_stored = expected.dtype.kind != "f"
            step = 1 if is_stored else port.quantization.scale
            error.add(actual if is_stored else real(port, actual), expected.reshape(actual.shape), step)
        verification.samples.append((on_board(deployed.inputs, own), on_board(deployed.outputs, got)))
    if not verification.samples:
        raise ValueError("inputs is empty")
