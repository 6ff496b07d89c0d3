"""Arm's Vela, which compiles a .tflite for another NPU. It needs other versions of packages than the tests do."""

import subprocess
import venv

VELA = "ethos-u-vela==5.2.0"


def vela(folder):
    """The program, which is installed below `folder` on first use."""
    program = folder / "vela/bin/vela"
    if not program.exists():
        venv.create(folder / "vela", with_pip=True)
        subprocess.run([folder / "vela/bin/pip", "install", "--quiet", "--disable-pip-version-check", VELA], check=True)
    return program
