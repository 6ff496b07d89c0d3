"""What nforge does to the folder that it writes to."""

import fcntl
import json
import os

import pytest

from tests.support.compiled import files_in, run_on


@pytest.fixture
def write(graph, tmp_path):
    return lambda *flags: run_on(graph, tmp_path, *flags)


def test_another_tools_manifest_loses_nothing(write, tmp_path):
    theirs = json.dumps({"payload": "firmware.bin", "partitions": [{"litert": "theirs.tflite"}]}, indent=1)
    (out := tmp_path / "out").mkdir()
    for name in ("manifest.json", "firmware.bin", "theirs.tflite"):
        (out / name).write_text(theirs)
    assert "manifest.json.1" in write().stderr
    assert write().stderr == ""
    kept = {name for name, data in files_in(out).items() if data == theirs.encode()}
    assert kept == {"manifest.json.1", "firmware.bin", "theirs.tflite"}


def test_a_failed_rename_restores_the_earlier_result(write, tmp_path):
    write("--layout-conversion=runtime", "--report").check_returncode()
    before = files_in(tmp_path / "out")
    (tmp_path / "out/model.pte").mkdir()
    run = write("--emit=preview-pte")
    assert (run.returncode, "model.pte" in run.stderr) == (6, True)
    (tmp_path / "out/model.pte").rmdir()
    assert files_in(tmp_path / "out") == before


def test_what_an_interrupted_write_left_is_removed(write, tmp_path):
    (out := tmp_path / "out").mkdir()
    for name in (".nforge-0123456789abcdef.tmp", ".nforge-mine.tmp"):
        (out / name).touch()
    write().check_returncode()
    assert [path.name for path in out.glob(".*")] == [".nforge-mine.tmp"]


def test_a_held_lock_is_named_and_not_waited_for_for_ever(write, tmp_path):
    (tmp_path / "out").mkdir()
    folder = os.open(tmp_path / "out", os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    run = write()
    os.close(folder)
    assert (run.returncode, "waiting for the lock" in run.stderr, "held its lock" in run.stderr) == (6, True, True)
