"""A daemon of this process's own, for users who have no server."""

import os
import shutil
import subprocess
import tempfile
import threading
import time
import weakref
from collections.abc import Sequence
from pathlib import Path

from .errors import ServerUnavailable


def _stop(owner: int, process: subprocess.Popen[bytes], folder: str) -> None:
    # A forked child, such as a data loader's worker, leaves the daemon to its parent.
    if os.getpid() != owner:
        return
    process.terminate()
    process.wait()
    shutil.rmtree(folder, ignore_errors=True)


class PrivateDaemon:
    """It listens on a socket that only this user can open, and ends when this process does, however that ends."""

    def __init__(self, converters: Sequence[str | os.PathLike[str]] = ()) -> None:
        program = shutil.which("nforged")
        if program is None:
            raise ServerUnavailable("there is no daemon: set NFORGE_SERVER to its address, or put nforged on PATH")
        # A socket's path has at most 107 bytes.
        folder = tempfile.mkdtemp(prefix="nforge-", dir=None if len(tempfile.gettempdir()) < 60 else "/tmp")
        self.address = f"unix:{folder}/socket"
        log = Path(folder, "log")
        command = [
            program,
            f"--listen={self.address}",
            "--metrics=",
            "--log-level=info",
            "--shutdown-grace=0",
            "--stop-with-stdin",
        ]
        command += [f"--converter={os.fspath(path)}" for path in converters]
        # Its models are its own user's, as with nforge --local, whose converter has no sandbox either.
        environment = {"NFORGED_SANDBOX": "off"} | dict(os.environ)
        with log.open("w") as errors:
            # In a session of its own, so that interrupting a notebook's cell does not stop it.
            self.process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
        self.stop = weakref.finalize(self, _stop, os.getpid(), self.process, folder)
        while '"ready"' not in (said := log.read_text(errors="replace")):
            if self.process.poll() is not None:
                said = log.read_text(errors="replace")
                self.stop()
                raise ServerUnavailable(f"{program} did not start: {said.strip()}")
            time.sleep(0.005)


_lock = threading.Lock()
_shared: PrivateDaemon | None = None


def shared_daemon() -> PrivateDaemon:
    global _shared
    with _lock:
        if _shared is None or _shared.process.poll() is not None:
            _shared = PrivateDaemon()
        return _shared
