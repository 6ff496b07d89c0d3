"""No command loses or leaks what it reads."""

import os
import stat
import threading

import numpy as np
import onnx
import pytest

import neutron_forge as nf
from tests.formats import litert_maker
from tests.formats.onnx_maker import Maker, small_model
from tests.support.compiled import files_in, manifest_of, nforge, run_on
from tests.support.daemon import Daemon


@pytest.fixture
def model(tmp_path):
    m = litert_maker.Maker()
    (tmp_path / "out").mkdir()
    (path := tmp_path / "out/model.tflite").write_bytes(m.returns(m.conv(m.input([1, 4, 4, 8]))))
    return path


def by_link(model):
    (link := model.parent.parent / "link.tflite").symlink_to(model)
    return link


@pytest.mark.parametrize("spell", [str, by_link, lambda model: f"{model.parent}/../out/./model.tflite", lambda _: "-"])
def test_the_input_is_not_replaced(model, spell):
    before = files_in(model.parent)
    with model.open("rb") as stdin:
        run = nforge("compile", spell(model), "--out", ".", cwd=model.parent, stdin=stdin)
    assert (run.returncode, "which this command reads" in run.stderr) == (6, True)
    assert files_in(model.parent) == before


def test_an_earlier_result_that_is_the_input_is_not_removed(tmp_path):
    run_on(small_model(), tmp_path).check_returncode()
    before = (model := tmp_path / "out/model.tflite").read_bytes()
    nforge("compile", model, "--out", model.parent, "--emit=preview-pte").check_returncode()
    assert (model.read_bytes(), "model_op_resolver.h" in files_in(model.parent)) == (before, False)


def test_one_result_does_not_replace_another_input(model, tmp_path):
    before = model.read_bytes()
    (first := tmp_path / "out.tflite").write_bytes(before)
    run = nforge("compile", first, model, "--out", tmp_path, "--jobs=1")
    assert (run.returncode, model.read_bytes()) == (6, before)


def with_external_data(folder):
    onnx.save(small_model(), folder / "m.onnx", save_as_external_data=True, location="model.tflite", size_threshold=0)
    return folder / "m.onnx"


def test_external_data_is_not_replaced(tmp_path):
    source = with_external_data(tmp_path)
    before = files_in(tmp_path)
    assert (nforge("compile", source, "--out", tmp_path).returncode, files_in(tmp_path)) == (6, before)


def test_python_replaces_and_removes_no_input(model, tmp_path):
    (folder := tmp_path / "onnx").mkdir()
    with Daemon(tmp_path) as daemon, nf.connect(daemon.address) as client:
        for source in (by_link(model), with_external_data(folder)):
            before = files_in(source.resolve().parent)
            with pytest.raises(FileExistsError, match="compiled from"):
                client.compile_file(source).save(source.resolve().parent)
            assert files_in(source.resolve().parent) == before
        client.compile_file(model).save(tmp_path / "first")
        client.compile_file(tmp_path / "first/model.tflite", emit="preview-pte").save(tmp_path / "first")
    assert {"model.tflite", "model.pte"} <= set(files_in(tmp_path / "first"))


def test_a_file_that_changes_under_the_compile_poisons_no_entry(tmp_path):
    m = Maker()
    weights = m.op("DequantizeLinear", np.ones([2048, 2048], np.int8), 1e-3)
    old = m.returns(m.rounded(m.op("MatMul", m.rounded(m.input([1, 2048])), weights))).SerializeToString()
    middle, path, stop = len(old) // 2, tmp_path / "changing.onnx", threading.Event()
    path.write_bytes(old)

    def flip():
        # Through a mapping, the file's time need not change.
        mapped = np.memmap(path, np.uint8, "r+")
        while not stop.is_set():
            mapped[middle] ^= 2

    (writer := threading.Thread(target=flip)).start()
    try:
        for number in range(12):
            nforge("compile", path, "--out", tmp_path / "out", "--cache-dir", tmp_path / f"cache{number}")
    finally:
        stop.set()
        writer.join()
    hits = 0
    for version in (old, old[:middle] + bytes([old[middle] ^ 2]) + old[middle + 1 :]):
        run_on(version, tmp_path).check_returncode()
        right = (tmp_path / "out/model.tflite").read_bytes()
        for number in range(12):
            hits += (
                '"hit": true' in run_on(version, tmp_path, "--cache-dir", tmp_path / f"cache{number}", "--json").stdout
            )
            assert (tmp_path / "out/model.tflite").read_bytes() == right
    assert hits > 0


def modes_below(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("mode", "inside"),
    [(None, {0o700, 0o600}), (0o755, {0o700, 0o600}), (0o1777, {0o700, 0o600}), (0o2770, {0o2770, 0o660})],
)
def test_a_cache_is_private_unless_others_may_write_to_its_folder(graph, tmp_path, mode, inside):
    cache = tmp_path / "cache"
    if mode:
        cache.mkdir()
        cache.chmod(mode)
    run_on(graph, tmp_path, "--cache-dir", cache).check_returncode()
    assert (stat.S_IMODE(cache.stat().st_mode), modes_below(cache)) == (mode or 0o700, inside)


def test_a_cache_that_everyone_could_read_is_closed_and_still_serves(graph, tmp_path):
    run_on(graph, tmp_path, "--cache-dir", cache := tmp_path / "cache").check_returncode()
    for path in [cache, *cache.rglob("*")]:
        os.chmod(path, 0o755 if path.is_dir() else 0o644)
    assert '"hit": true' in run_on(graph, tmp_path, "--cache-dir", cache, "--json").stdout
    assert stat.S_IMODE((cache / "v1").stat().st_mode) == 0o700


def test_a_quiet_compile_still_warns(graph, tmp_path):
    run = run_on(graph, tmp_path, "--quiet", "--keep-op=nothing_like_it")
    assert (run.stdout, "[unmatched_pattern]" in run.stderr) == ("", True)
    assert [warning["code"] for warning in manifest_of(tmp_path)["warnings"]] == ["unmatched_pattern"]
