"""Writes a result's folder by the rules of docs/cli.md, so that it and nforge can take turns on one."""

import contextlib
import itertools
import json
import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .errors import ForgeError

_MANIFEST = "manifest.json"
_REPORT_START = b"<!doctype html><!-- nforge compile --report -->\n"
# The fields of Partition, Program, WholeModel and ConvertedModel that name a file.
_FILE_FIELDS = (
    "litert",
    "payload",
    "kernel_selection",
    "converter_log",
    "pte",
    "c_header",
    "kernel_list",
    "cmake_settings",
    "tflite",
    "op_resolver",
)
_LOCK_SECONDS = 15


def _is_plain(name: object) -> bool:
    """The name may come from a server, and must not lead out of the folder."""
    return isinstance(name, str) and name != _MANIFEST and bool(re.fullmatch(r"[\w-][\w.-]*", name, re.ASCII))


def _lock(folder: Path, held: contextlib.ExitStack) -> bool:
    """False where the file system has no locks, or the folder cannot be read."""
    if sys.platform == "win32":
        return False
    import fcntl

    deadline = time.monotonic() + _LOCK_SECONDS
    with contextlib.suppress(OSError):
        held.callback(os.close, handle := os.open(folder, os.O_RDONLY))
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            time.sleep(0.01)
    if time.monotonic() >= deadline:
        raise TimeoutError(f"another process has held the lock on {folder} for {_LOCK_SECONDS} s")
    return False


def _files_named_by(manifest: Path) -> list[str] | None:
    """None unless it is one of ours."""
    try:
        root = json.loads(manifest.read_bytes())
        if not isinstance(root["compiler_version"], str) or not isinstance(root["cache_key"], dict):
            return None
        entries = [root.get(key, {}) for key in ("program", "whole_model", "converted_model")] + root.get(
            "partitions", []
        )
        return [entry[field] for entry in entries for field in _FILE_FIELDS if _is_plain(entry.get(field))]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _has_our_report(folder: Path) -> bool:
    with contextlib.suppress(OSError), (folder / "report.html").open("rb") as page:
        return page.read(len(_REPORT_START)) == _REPORT_START
    return False


def _is_among(path: Path, sources: Sequence[Path]) -> bool:
    return path.exists() and any(source.exists() and path.samefile(source) for source in sources)


def _replace(folder: Path, files: Mapping[str, bytes], sources: Sequence[Path], spare_name: Callable[[], str]) -> None:
    """`files` end with the manifest."""
    for name in files:
        if _is_among(folder / name, sources):
            raise FileExistsError(f"the result would replace {folder / name}, which it was compiled from")
    staged = {name: spare_name() for name in files}
    for name, data in files.items():
        (folder / staged[name]).write_bytes(data)
    earlier = _files_named_by(folder / _MANIFEST)
    is_foreign = earlier is None and (folder / _MANIFEST).is_file()
    numbered = (f"{_MANIFEST}.{number}" for number in itertools.count(1))
    kept = next(name for name in numbered if not os.path.lexists(folder / name)) if is_foreign else spare_name()

    with contextlib.ExitStack() as undo:

        def rename(old: str, new: str) -> None:
            (folder / old).rename(folder / new)
            undo.callback((folder / new).rename, folder / old)

        left_over = [name for name in earlier or [] if not _is_among(folder / name, sources)]
        for name in [_MANIFEST, *left_over, *["report.html"] * _has_our_report(folder), *files]:
            if (folder / name).is_symlink() or (folder / name).is_file():
                rename(name, kept if name == _MANIFEST else spare_name())
        for name in files:
            rename(staged[name], name)
        undo.pop_all()
    if is_foreign:
        warnings.warn(f"the manifest.json that was there is not one of ours, and is now {folder / kept}", stacklevel=4)


def write_output(folder: Path, artifacts: Mapping[str, bytes], manifest: bytes, sources: Sequence[Path]) -> None:
    """None of `sources` is replaced or removed."""
    for name in artifacts:
        if not _is_plain(name):
            raise ForgeError(f"an artifact has the unsafe name {name!r}")
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as at_end:

        def spare_name() -> str:
            name = f".nforge-{os.urandom(8).hex()}.tmp"
            at_end.callback((folder / name).unlink, missing_ok=True)
            return name

        # While we hold the lock, any temporary file was left by a writer that was interrupted.
        for path in folder.glob(f".nforge-{'?' * 16}.tmp") if _lock(folder, at_end) else ():
            path.unlink(missing_ok=True)
        _replace(folder, {**artifacts, _MANIFEST: manifest}, sources, spare_name)
