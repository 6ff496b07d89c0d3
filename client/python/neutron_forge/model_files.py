"""Reads a model's file for sending."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .errors import BadModel

_MAX_BYTES = 2**31 - 1


def read_model(path: Path) -> tuple[bytes, list[Path]]:
    """The model, and the files that were read.

    An ONNX model gets its external data, which the onnx package takes from beside it and nowhere else.
    """
    with path.open("rb") as file:
        # Most of an archive is never read, so it may be larger.
        if path.stat().st_size > _MAX_BYTES and file.peek(2)[:2] != b"PK":
            raise BadModel(f"{path} is over the limit of 2 GiB")
        data = file.read()
    # The first field of an ONNX model, and the key under which it names another file.
    if not data.startswith(b"\x08") or b"\x08location" not in data:
        return data, [path]
    try:
        import onnx
    except ImportError as error:
        raise BadModel(f"{path} has external data, and reading that needs the onnx package") from error
    try:
        model = onnx.load_from_string(data)
        locations = set(_locations(model))
        for location in locations:
            _refuse_lfs_pointer(path.parent / location)
        onnx.load_external_data_for_model(model, str(path.absolute().parent))
    except Exception as error:
        raise BadModel(f"{path} cannot be read with its external data: {error}") from error
    return model.SerializeToString(), [path, *(path.parent / location for location in locations)]


def _refuse_lfs_pointer(path: Path) -> None:
    if path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs"):
        raise BadModel(f"{path} is a Git LFS pointer, not the file itself. Fetch the file with 'git lfs pull'")


def _locations(message: Any) -> Iterator[str]:
    """The files that an ONNX model's tensors name, wherever in it they are."""
    for field, value in message.ListFields():
        if field.name == "external_data":
            yield from (entry.value for entry in value if entry.key == "location")
        elif field.message_type:
            for item in value if field.is_repeated else [value]:
                yield from _locations(item)
