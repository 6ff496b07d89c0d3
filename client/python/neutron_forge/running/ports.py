"""Real values, and the integers that a port with quantized_io has for them."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..proto.report_pb2 import ModelTensor
from .litert import Array


def stored(port: ModelTensor, x: Array) -> Array:
    if port.HasField("quantization") and x.dtype.kind == "f":
        limits, inverse = np.iinfo(port.data_type), 1 / np.float32(port.quantization.scale)
        x = np.clip(np.rint(x * inverse) + port.quantization.zero_point, limits.min, limits.max).astype(port.data_type)
    if (x.dtype.name, list(x.shape)) != (port.data_type, list(port.shape)):
        wanted = f"{port.data_type}{list(port.shape)}"
        raise ValueError(f"{port.name} was exported as {wanted}, not {x.dtype}{list(x.shape)}")
    return np.asarray(x)


def as_stored(ports: Sequence[ModelTensor], inputs: Sequence[Array]) -> list[Array]:
    if len(inputs) != len(ports):
        raise ValueError(f"the program takes {len(ports)} inputs, and got {len(inputs)}")
    return list(map(stored, ports, inputs))


def real(port: ModelTensor, x: Array) -> Array:
    if not port.HasField("quantization") or x.dtype.kind == "f":
        return x
    return np.asarray((x.astype(np.float32) - port.quantization.zero_point) * np.float32(port.quantization.scale))


def on_board(ports: Sequence[ModelTensor], values: Iterable[Array]) -> list[Array]:
    """In the type and the layout that the firmware has."""
    pairs = zip(ports, values, strict=True)
    return [np.moveaxis(stored(port, x), 1, -1) if port.channels_last else stored(port, x) for port, x in pairs]
