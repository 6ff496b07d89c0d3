"""nforge with standard streams and input files that are not as usual."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.compiled import NFORGE, files_in, nforge, run_on
from tests.support.daemon import wait_until
from tests.support.float_model import float_model
from tests.support.protos import ROOT
from tests.support.samples import find, heavy_network


@pytest.mark.parametrize("redirection", [">&-", ">/dev/full", "<&- >&- 2>&-"])
def test_output_that_cannot_be_written_is_an_error_and_goes_nowhere_else(graph, tmp_path, redirection):
    run_on(graph, tmp_path).check_returncode()
    script = f'"$0" compile "$1/graph.pb" --out "$1/again" $2 {redirection}'
    for flag, code in [("", 6), ("--json", 6), ("--quiet", 0)]:
        assert subprocess.run(["sh", "-c", script, NFORGE, tmp_path, flag], check=False).returncode == code
        assert files_in(tmp_path / "again") == files_in(tmp_path / "out")


@pytest.mark.parametrize("blocking", [True, False])
def test_standard_input_may_be_a_socket(graph, tmp_path, blocking):
    ours, theirs = socket.socketpair()
    theirs.setblocking(blocking)
    with ours, theirs, subprocess.Popen([NFORGE, "compile", "-", "-q", "--out", tmp_path], stdin=theirs) as process:
        ours.sendall(graph.SerializeToString())
        ours.shutdown(socket.SHUT_WR)
    assert process.returncode == 0


@pytest.fixture
def archive(tmp_path):
    """An archive is mapped, however small it is."""
    return Path(shutil.copy(min((ROOT / "tests/pt2/releases").glob("*.pt2")), tmp_path))


def test_an_input_that_is_truncated_meanwhile_is_a_file_error(archive, tmp_path):
    command = [NFORGE, "run", archive, "--samples=/dev/stdin", "--out", tmp_path / "out.npz"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        # It waits for the samples before it reads the model.
        wait_until(lambda: archive.name in Path(f"/proc/{process.pid}/maps").read_text())
        os.truncate(archive, 0)
        assert b"truncated" in process.communicate(float_model(8)[1])[1]
    assert process.returncode == 6


def test_an_input_that_is_truncated_during_the_conversion_changes_nothing(archive, converter, tmp_path):
    command = [NFORGE, "compile", archive, "--report", converter.flag, "--out"]
    subprocess.run([*command, tmp_path / "whole"], check=True)
    earlier = len(converter.runs)
    converter.hold()
    with subprocess.Popen([*command, tmp_path / "out"]) as process:
        wait_until(lambda: len(converter.runs) > earlier)
        os.truncate(archive, 0)
        converter.release()
    assert (process.returncode, files_in(tmp_path / "out")) == (0, files_in(tmp_path / "whole"))


def test_marks_of_direction_do_not_reach_the_terminal(graph, tmp_path):
    marks = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
    graph.name = find(graph, "cumsum").origin.module = f"שלום{marks}"
    shown = run_on(graph, tmp_path).stdout
    assert "שלום" in shown and not set(marks) & set(shown)


def test_each_file_has_the_whole_timeout(converter, tmp_path):
    converter.plan(seconds=1)
    files = [tmp_path / f"{number}.pb" for number in range(8)]
    for number, file in enumerate(files):
        file.write_bytes(heavy_network(1, 8 + number).SerializeToString())
    run = nforge("compile", *files, "--out", tmp_path / "out", "--jobs=1", "--timeout=7", converter.flag)
    assert run.returncode == 0, run.stderr


def test_a_size_with_a_comma_is_refused(graph, tmp_path):
    assert run_on(graph, tmp_path, "--max-sram=1,5GiB").returncode == 2
