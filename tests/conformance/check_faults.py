"""The outside cases of models that an earlier release got wrong, or that cost it too much."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.protos import BIN, ROOT


def test_faults(tmp_path):
    path = os.pathsep.join([str(BIN / "client"), str(BIN / "server"), os.environ["PATH"]])
    run = subprocess.run(
        [sys.executable, Path(os.environ["NFORGE_SHARED"]) / "faults/run.py"],
        env=os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "client/python"), "XDG_CACHE_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    print(f"\n{run.stdout}", end="")
    assert run.returncode == 0, run.stderr[-2000:]


def test_costly_graphs():
    script = Path(os.environ["NFORGE_SHARED"]) / "faults/costly.py"
    run = subprocess.run([sys.executable, script, BIN / "client/nforge"], capture_output=True, text=True, check=False)
    print(f"\n{run.stdout}", end="")
    assert run.returncode == 0, run.stderr[-2000:]
