"""The memory that a large model takes, and what happens where there is too little."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

import neutron_forge as nf
from tests.formats.onnx_maker import Maker, small_model
from tests.load.scenarios import memory_mib
from tests.support.compiled import files_in, nforge, run_on
from tests.support.daemon import Daemon, wait_until
from tests.support.float_model import float_model
from tests.support.large_models import peak_mebibytes, write_large_model
from tests.support.protos import ROOT

MEBIBYTES = 96


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("pb", ["--emit=tflite"]),
        ("pt2", ["--emit=preview-pte", "--report"]),
        ("tflite", []),
        ("onnx", []),
        ("onnx", ["--target=cpu"]),
        ("external", []),
        ("uint8", []),
    ],
)
def test_weights_are_held_at_most_two_and_a_half_times(tmp_path, kind, flags):
    path = write_large_model(kind, MEBIBYTES, tmp_path)
    assert peak_mebibytes("compile", path, "--out", tmp_path / "local", *flags) <= 2.5 * MEBIBYTES
    with Daemon(tmp_path, f"--worker-memory={3 * MEBIBYTES}MiB") as daemon:
        nforge("compile", path, "--out", tmp_path / "remote", daemon.flag, *flags).check_returncode()
        assert max(memory_mib(worker, "VmHWM") for worker in daemon.workers()) <= 2.5 * MEBIBYTES
    assert files_in(tmp_path / "remote") == files_in(tmp_path / "local")


def test_a_pipe_and_a_hit_take_no_more(tmp_path):
    path = write_large_model("tflite", MEBIBYTES, tmp_path)
    flags = "--out", tmp_path / "out", f"--cache-dir={tmp_path}/cache"
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as pipe:
        assert peak_mebibytes("compile", "-", *flags, stdin=pipe.stdout) <= 2.5 * MEBIBYTES
    assert peak_mebibytes("compile", path, *flags) <= 2.5 * MEBIBYTES


def limited_to(mebibytes):
    return ["prlimit", f"--data={mebibytes << 20}"]


def test_files_that_fit_only_one_at_a_time_all_compile(tmp_path):
    paths = [write_large_model("onnx", MEBIBYTES, tmp_path), *(tmp_path / f"{name}.onnx" for name in "ab")]
    for path in paths[1:]:
        path.symlink_to(paths[0])
    run = nforge("compile", *paths, "--out", tmp_path / "out", "--jobs=3", under=limited_to(3 * MEBIBYTES))
    assert (run.returncode, "error" in run.stderr, len(list(tmp_path.glob("out/*/model.tflite")))) == (0, False, 3)


def test_a_pipe_that_does_not_fit_is_not_read_again(tmp_path):
    large = write_large_model("onnx", MEBIBYTES, tmp_path)
    os.mkfifo(pipe := tmp_path / "pipe.onnx")
    # Opening it again would wait for another writer.
    with subprocess.Popen(["timeout", "30", "cp", large, pipe]):
        command = "compile", pipe, large, "--out", tmp_path / "out", "--json", "--jobs=2"
        run = nforge(*command, under=limited_to(80))
    assert "not enough memory" in json.loads(run.stdout)[0]["error"]["message"]


def test_without_room_for_threads_a_batch_is_quantized_on_one(tmp_path):
    with_huge_stacks = [*limited_to(512), f"--stack={1 << 30}"]
    model, samples = float_model(8)
    for name, data in [("a.onnx", model), ("b.onnx", model), ("samples.npy", samples)]:
        (tmp_path / name).write_bytes(data)
    command = "compile", tmp_path / "a.onnx", tmp_path / "b.onnx", "--calibration", tmp_path / "samples.npy", "--jobs=2"
    run = nforge(*command, "--sample-threads=2", "--out", tmp_path / "out", "--json", under=with_huge_stacks)
    assert (run.returncode, ["manifest" in result for result in json.loads(run.stdout)]) == (0, [True, True])


def test_any_command_names_a_lack_of_memory(tmp_path):
    path = write_large_model("onnx", MEBIBYTES, tmp_path)
    run = nforge("diff", path, path, "--json", under=limited_to(80))
    assert (run.returncode, "not enough memory" in json.loads(run.stdout)["error"]["message"]) == (3, True)


def test_one_file_that_does_not_fit_stops_no_other(graph, tmp_path):
    large = write_large_model("onnx", MEBIBYTES, tmp_path)
    (tmp_path / "small.pb").write_bytes(graph.SerializeToString())
    command = "compile", large, tmp_path / "small.pb", "--out", tmp_path / "out", "--json", "--jobs=1"
    run = nforge(*command, under=limited_to(80))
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
    run = nforge(*command, under=limited_to(80))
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
    samples = ROOT / "examples/dial_tones.onnx", "--calibration", tmp_path / "data", "--out", tmp_path / "out"
    for command in [("inspect", tmp_path / "data"), ("compile", *samples)]:
        assert "git lfs pull" in nforge(*command).stderr
    with Daemon(tmp_path) as daemon, pytest.raises(nf.BadModel, match="git lfs pull"):
        nf.connect(daemon.address).compile_file(tmp_path / "model.onnx")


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
