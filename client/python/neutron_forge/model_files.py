"""Reads a model's file for sending."""

from pathlib import Path

from .errors import BadModel


def read_model(path: Path) -> bytes:
    """An ONNX model gets its external data, which the onnx package takes from beside it and nowhere else."""
    data = path.read_bytes()
    # The first field of an ONNX model, and the key under which it names another file.
    if not data.startswith(b"\x08") or b"\x08location" not in data:
        return data
    try:
        import onnx
    except ImportError as error:
        raise BadModel(f"{path} has external data, and reading that needs the onnx package") from error
    try:
        whole: bytes = onnx.load(path, format="protobuf").SerializeToString()
    except Exception as error:
        raise BadModel(f"{path} cannot be read with its external data: {error}") from error
    return whole
