"""Reads the code blocks of the manual's pages, and runs them as a reader would."""

import contextlib
import io
import os
import re
import signal
import subprocess
import tempfile
import textwrap
from dataclasses import dataclass

from tests.support.daemon import free_port
from tests.support.protos import ROOT

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


@dataclass
class Block:
    # "sh" for an indented one.
    language: str
    text: str


def blocks_of(page):
    found = re.finditer(r"^```(\w*)\n(.*?)^```$|(?<=\n\n)((?:    [^\n]*\n)+)", PAGES[page].read_text(), re.S | re.M)
    return [Block("sh", textwrap.dedent(match[3])) if match[3] else Block(match[1], match[2]) for match in found]


class Reader:
    """Works in `folder`, which looks like a clone. Its servers use free ports on loopback, and end with it."""

    def __init__(self, folder, programs, converter):
        self.folder, self.names, self._shells = folder, {"__name__": "guide"}, []
        for name in ("bazel-bin", "client", "examples", "tests", "tools"):
            (folder / name).symlink_to(ROOT / name)
        (folder / "nforge").symlink_to(programs / "nforge")
        ports = {port: str(free_port()) for port in ("6379", "7411", "7412", "7421", "7422")}
        self._instead = ports | {"0.0.0.0:": "127.0.0.1:", "forge:": "127.0.0.1:", "/opt/eiq-sdk": str(converter)}
        self.address = f"127.0.0.1:{ports['7411']}"
        self._environment = os.environ | {"NFORGED_LISTEN": self.address, "NFORGED_METRICS": ""}

    def shell(self, commands):
        """Returns what they print."""
        commands = re.sub("|".join(map(re.escape, self._instead)), lambda match: self._instead[match[0]], commands)
        # The full sizes take hours.
        commands = re.sub(r"--count \d+", "--count 2", commands)
        script = f'{commands}\nfor job in $(jobs -p); do sleep 1; kill -0 "$job"; done'
        # A server in the background would keep a pipe open.
        with tempfile.TemporaryFile("a+") as out, tempfile.TemporaryFile("a+") as errors:
            settings = {"cwd": self.folder, "env": self._environment, "stdout": out, "stderr": errors}
            self._shells.append(
                subprocess.Popen(["bash", "-eo", "pipefail", "-c", script], process_group=0, **settings)
            )
            code = self._shells[-1].wait(600)
            out.seek(0)
            errors.seek(0)
            assert code == 0, commands + errors.read()
            return out.read()

    def python(self, source):
        """Returns what it prints. Names carry over from block to block."""
        with contextlib.chdir(self.folder), contextlib.redirect_stdout(io.StringIO()) as out:
            exec(compile(source, "guide.py", "exec"), self.names)
        return out.getvalue()

    def close(self):
        for shell in self._shells:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
