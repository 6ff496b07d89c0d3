"""The outside judge. `tests/conformance/run` starts this; it is not among the project's own tests."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.compiled import NFORGE, nforge
from tests.support.daemon import Daemon

CONFORMANCE = Path(os.environ["NFORGE_SHARED"]) / "conformance"
# The layers before its sine round two steps away from PyTorch, and those after it magnify that past the
# tolerance. The sine is exact on the NPU. With the sine on the CPU the outputs are the same, but the judge then feeds
# the second half from the record, and passes it.
AMPLIFYING = "edge/random-87"


def judge(flags, *arguments, known_failures=frozenset()):
    """Returns the share of ExecuTorch's transposed elements that we transpose."""
    run = subprocess.run(
        [sys.executable, CONFORMANCE / "judge.py", f"'{NFORGE}' compile {flags}", *arguments],
        capture_output=True,
        text=True,
        check=False,
    )
    print(f"\n{flags} {' '.join(arguments)}\n{run.stdout}", end="")
    assert set(re.findall(r"^FAIL (\S+):", run.stdout, re.MULTILINE)) == known_failures
    assert run.returncode == bool(known_failures), run.stderr[-2000:]
    ours, theirs = re.search(r"transposed_elements: (\d+) \(ExecuTorch: (\d+)\)", run.stdout).groups()
    return int(ours) / max(int(theirs), 1)


def test_edge():
    assert judge("--local", "edge/*", known_failures={AMPLIFYING}) <= 0.55


def test_the_amplifying_case_in_two_halves():
    judge("--local --keep-op aten.sin.default", AMPLIFYING)


@pytest.mark.parametrize("file", ["graph.pb", "model.pt2"])
def test_aten(file):
    judge("--local", "aten/*", "--file", file)


@pytest.mark.parametrize("pattern", ["edge/nxp-*", "edge/model-*"])
def test_without_rewrites(pattern):
    assert judge("--local --rewrites=none", pattern) <= 1


def test_through_the_daemon(tmp_path):
    with Daemon(tmp_path) as daemon:
        judge(f"--server {daemon.address}", "edge/model-*")
        for graph in sorted(CONFORMANCE.glob("cases/*/model-*/graph.pb")):
            results = []
            for where in ("--local", f"--server={daemon.address}"):
                nforge("compile", graph, "--out", tmp_path / "out", where).check_returncode()
                results.append({path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()})
            assert results[0] == results[1], graph
