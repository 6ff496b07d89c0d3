"""The memory that a large model takes, and what happens where there is too little."""

import json
import os
import resource
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

from tests.formats.onnx_maker import Maker, small_model
from tests.load.scenarios import memory_mib
from tests.support.compiled import files_in, nforge, run_on
from tests.support.daemon import Daemon, wait_until
from tests.support.large_models import peak_mebibytes, write_large_model

MEBIBYTES = 96


@pytest.mark.parametrize(
    ("kind", "flags"),
    [("pb", ["--emit=tflite"]), ("pt2", ["--emit=preview-pte"]), ("tflite", []), ("onnx", []), ("external", [])],
)
def test_weights_are_held_at_most_two_and_a_half_times(tmp_path, kind, flags):
    path = write_large_model(kind, MEBIBYTES, tmp_path)
    assert peak_mebibytes("compile", path, "--out", tmp_path / "local", *flags) <= 2.5 * MEBIBYTES
    with Daemon(tmp_path, f"--worker-memory={3 * MEBIBYTES}MiB") as daemon:
        nforge("compile", path, "--out", tmp_path / "remote", daemon.flag, *flags).check_returncode()
        assert max(memory_mib(worker, "VmHWM") for worker in daemon.workers()) <= 2.5 * MEBIBYTES
    assert files_in(tmp_path / "remote") == files_in(tmp_path / "local")


def test_one_file_that_does_not_fit_stops_no_other(graph, tmp_path):
    large = write_large_model("onnx", MEBIBYTES, tmp_path)
    (tmp_path / "small.pb").write_bytes(graph.SerializeToString())
    command = "compile", large, tmp_path / "small.pb", "--out", tmp_path / "out", "--json", "--jobs=1"
    run = nforge(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (80 << 20, 80 << 20)))
    failed, compiled = json.loads(run.stdout)
    assert (run.returncode, failed["file"], "manifest" in compiled) == (3, str(large), True)
    assert "large.onnx" in run.stderr and "not enough memory" in failed["error"]["message"]


@pytest.mark.parametrize("is_external", [False, True])
def test_an_onnx_model_over_the_limit_is_refused_unread(tmp_path, is_external):
    model = small_model()
    if is_external:
        weights = model.graph.initializer.add(name="huge", data_type=onnx.TensorProto.INT8, dims=[3, 1 << 30])
        weights.data_location = onnx.TensorProto.EXTERNAL
        weights.external_data.add(key="location", value="data")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "data").touch()
    os.truncate(tmp_path / ("data" if is_external else "model.onnx"), 3 << 30)
    command = "compile", tmp_path / "model.onnx", "--out", tmp_path / "out"
    run = nforge(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (80 << 20, 80 << 20)))
    assert (run.returncode, "over the limit of 2" in run.stderr) == (3, True), run.stderr


def test_a_tensor_over_the_limit_names_it(tmp_path):
    m = Maker()
    run = run_on(m.returns(m.rounded(m.op("Relu", m.rounded(m.input([1 << 16, 1 << 15]))))), tmp_path)
    assert (run.returncode, "the limit is 2^31 - 1 elements" in run.stderr) == (3, True), run.stderr


def test_external_data_that_was_never_fetched(tmp_path):
    onnx.save(small_model(), tmp_path / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    (tmp_path / "data").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:abc\nsize 300\n")
    run = nforge("compile", tmp_path / "model.onnx", "--out", tmp_path / "out")
    assert (run.returncode, "git lfs pull" in run.stderr) == (3, True), run.stderr


def test_a_large_file_that_changes_under_the_compile_is_not_cached(converter, tmp_path):
    path = write_large_model("tflite", 20, tmp_path)
    converter.hold()
    with ThreadPoolExecutor(1) as pool:
        command = "compile", path, "--out", tmp_path / "changed", f"--cache-dir={tmp_path}/cache", converter.flag
        compiling = pool.submit(nforge, *command)
        wait_until(lambda: converter.runs)
        with path.open("r+b") as file:
            file.seek(10 << 20)
            file.write(b"other weights")
        run = compiling.result()
    assert (run.returncode, "changed while it was being read" in run.stderr) == (3, True), run.stderr
    assert not list(tmp_path.glob("cache/v1/*/*"))
