"""Turns the options `calibration` and `validation` into the file that a daemon reads."""

import io
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import BadModel

# A path, one input's array, a tuple of the inputs' arrays, those by name, or a list of any of these.
SampleSource = str | os.PathLike[str] | Mapping[str, Any] | tuple[Any, ...] | Any


@dataclass(frozen=True)
class SampleFile:
    name: str
    data: bytes
    # The files that were read for it.
    sources: tuple[Path, ...] = ()


def _zipped(files: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in files.items():
            # A ZipInfo has a fixed date, so the same samples give the same cache key.
            archive.writestr(zipfile.ZipInfo(name), data)
    return packed.getvalue()


def _npy(array: Any) -> bytes:
    # Only callers who pass arrays need NumPy.
    import numpy as np

    saved = io.BytesIO()
    np.save(saved, array.numpy(force=True) if hasattr(array, "detach") else array, allow_pickle=False)
    return saved.getvalue()


def _read(path: Path) -> SampleFile:
    if not path.is_dir():
        return SampleFile(str(path), path.read_bytes(), (path.absolute(),))
    files = sorted(
        file.absolute() for file in path.iterdir() if file.suffix.lower() in (".npy", ".npz") and file.name[0] != "."
    )
    if not files:
        raise BadModel(f"the folder {path} has no .npy or .npz file")
    return SampleFile(str(path), _zipped({f"./{file.name}": file.read_bytes() for file in files}), tuple(files))


def folder_of(parts: Sequence[SampleSource], name: str) -> SampleFile:
    return SampleFile(name, _zipped({f"./{at}.npz": sample_file(part, name).data for at, part in enumerate(parts)}))


def sample_file(given: SampleSource, option: str) -> SampleFile:
    if isinstance(given, SampleFile):
        return given
    if isinstance(given, list):
        return folder_of(given, option)
    if isinstance(given, str | os.PathLike):
        return _read(Path(given))
    if not isinstance(given, Mapping):
        given = {f"arr_{at}": array for at, array in enumerate(given if isinstance(given, tuple) else [given])}
    return SampleFile(option, _zipped({f"{name}.npy": _npy(array) for name, array in given.items()}))
