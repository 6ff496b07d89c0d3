"""Shows long work on a terminal or in a notebook. Quick work, and work whose output goes to a file, shows nothing."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")

_QUIET_SECONDS = 1


def _settings() -> dict[str, Any]:
    # None leaves it to tqdm, which looks for a terminal.
    return {"delay": _QUIET_SECONDS, "leave": False, "disable": bool(os.environ.get("TQDM_DISABLE")) or None}


def counted(samples: Iterable[T], what: str) -> Iterable[T]:
    bar: Iterable[T] = tqdm(samples, what, unit=" samples", **_settings())
    return bar


@contextlib.contextmanager
def stages(what: str) -> Iterator[Callable[[str], None]]:
    """Gives a function that names the stage which begins."""
    with tqdm(bar_format="{desc} [{elapsed}]", mininterval=0, miniters=0, **_settings()) as line:

        def begin(stage: str) -> None:
            line.set_description_str(f"{what}: {stage}", refresh=False)
            line.update()

        yield begin
