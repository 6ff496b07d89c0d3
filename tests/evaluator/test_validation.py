"""--validation, here and through a daemon."""

import json

import numpy as np
import pytest

from tests.formats import onnx_maker
from tests.formats.runtimes import litert, onnx_runtime
from tests.support.compiled import files_in, manifest_of, run_on
from tests.support.daemon import Daemon

SAMPLES = np.random.default_rng(0).standard_normal([40, *onnx_maker.IMAGE], np.float32)


def classifier():
    """The compiler builds its norm from parts that the source does not round."""
    m = onnx_maker.Maker()
    x = m.rounded(m.op("Conv", m.rounded(m.input(onnx_maker.IMAGE)), m.weights(4, 8, 3, 3)))
    x = m.rounded(m.op("LayerNormalization", m.op("Flatten", x), np.ones(128)))
    return m.returns(m.rounded(m.op("Gemm", x, m.weights(10, 128), transB=1))).SerializeToString()


@pytest.fixture
def flag(tmp_path):
    np.save(tmp_path / "samples.npy", SAMPLES)
    return f"--validation={tmp_path / 'samples.npy'}"


def test_its_figures_are_those_of_outside_runtimes(flag, tmp_path):
    run = run_on(classifier(), tmp_path, flag)
    accuracy, rows = manifest_of(tmp_path)["accuracy"], SAMPLES[:, None]
    want = np.ravel(onnx_runtime(classifier(), rows)).reshape(-1, 10)
    got = np.ravel(litert((tmp_path / "out/model.tflite").read_bytes(), rows)).reshape(-1, 10)
    (output,) = accuracy["outputs"]
    assert output["snr_db"] == pytest.approx(
        10 * np.log10((want - want.mean(0)).var() / np.mean((got - want) ** 2)), abs=1
    )
    assert output["top_class_agreement"] == pytest.approx(np.mean(got.argmax(1) == want.argmax(1)), abs=0.051)
    assert "LayerNormalization" in accuracy["worst_layers"][0]["node"]
    assert f"{output['snr_db']:.1f} dB" in run.stdout and "40 validation samples" in run.stdout


@pytest.mark.parametrize(
    "more",
    ["--emit=preview-pte", "--quantized-io", "--layout-conversion=runtime", "--max-sram=1500", "--target=mcxn94x"],
)
def test_each_form_of_the_result_is_read_back(more, flag, tmp_path):
    run = run_on(onnx_maker.small_model().SerializeToString(), tmp_path, flag, more)
    assert run.returncode == 0, run.stderr
    assert manifest_of(tmp_path)["accuracy"]["outputs"][0]["snr_db"] > 45


def test_min_snr_is_a_bar(flag, tmp_path):
    run = run_on(classifier(), tmp_path, flag, "--min-snr=80")
    assert run.returncode == 5 and "LayerNormalization" in run.stderr and not (tmp_path / "out/model.tflite").exists()


def test_a_daemon_gives_the_same_and_takes_the_samples_once(flag, tmp_path):
    run_on(classifier(), tmp_path, flag, "--sample-threads=1").check_returncode()
    local = files_in(tmp_path / "out")
    with Daemon(tmp_path / "daemon", "--sample-threads=3") as daemon:

        def is_hit(*flags):
            return json.loads(run_on(classifier(), tmp_path, daemon.flag, "--json", *flags).stdout)["cache"]["hit"]

        assert not is_hit(flag) and files_in(tmp_path / "out") == local
        uploaded = daemon.metric("nforge_uploaded_bytes_total")
        assert not is_hit(flag, "--quantized-io") and daemon.metric("nforge_uploaded_bytes_total") == uploaded > 0
        other = (tmp_path / "samples.npy").rename(tmp_path / "other.npy")
        assert is_hit(f"--validation={other}")
        np.save(other, SAMPLES[1:])
        assert not is_hit(f"--validation={other}")
        np.save(other, SAMPLES[..., 1:])
        run = run_on(classifier(), tmp_path, daemon.flag, f"--validation={other}")
        assert run.returncode == 3 and "other.npy" in run.stderr


def test_it_obeys_a_timeout_and_a_limit_on_work(tmp_path):
    m = onnx_maker.Maker()
    image = m.op("Expand", m.rounded(m.input([1, 1, 1, 1])), [1, 64, 128, 128])
    model = m.returns(m.rounded(m.op("Conv", m.rounded(image), m.weights(64, 64, 3, 3)))).SerializeToString()
    for count, code, message in [(10_000, 4, "timeout"), (100_000, 3, "there are 100000 samples, and the limit")]:
        np.save(path := tmp_path / "x.npy", np.ones([count, 1, 1, 1]))
        run = run_on(model, tmp_path, f"--validation={path}", "--timeout=0.5")
        assert (run.returncode, message in run.stderr) == (code, True), run.stderr
