"""The project as a newcomer has it."""

import shutil
import subprocess

from tests.support.protos import ROOT


def fresh_copy(folder):
    """The working tree without what Git ignores, so that nothing is built or generated yet."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder
