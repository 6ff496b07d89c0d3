"""--calibration, judged by LiteRT and the float model's own runtime."""

import json
import re

import numpy as np
import pytest
import torch
from torch import nn

import neutron_forge as nf
from tests.formats.runtimes import litert, onnx_runtime
from tests.quantizer.networks import Cancelling, Case, Detector, Encoder, InvertedResidual, Recurrent, Step, TwoNorms
from tests.support.compiled import files_in, nforge
from tests.support.daemon import Daemon
from tests.support.protos import ROOT

WHOLE = "--emit=tflite"


def block():
    return InvertedResidual(nn.ReLU())


def succeeds(run):
    assert run.returncode == 0, run.stderr
    return run


@pytest.mark.parametrize("target", ["imxrt700", "mcxn94x", "imx95"])
def test_the_trained_example_keeps_its_answers(target, tmp_path):
    model, samples = ROOT / "examples/dial_tones.onnx", np.load(ROOT / "examples/dial_tones.npz")["spectrogram"]
    np.save(tmp_path / "half.npy", samples[:32])
    flags = ["--calibration", tmp_path / "half.npy", "--target", target, "--require-full-delegation"]
    run = succeeds(nforge("compile", model, "--out", tmp_path, *flags))
    assert "1 partition" in run.stdout and "32 calibration samples" in run.stdout
    rows = samples[32:, None, None].astype(np.float32)
    want = np.reshape(onnx_runtime(model.read_bytes(), rows), [32, -1])
    got = np.reshape(litert((tmp_path / "model.tflite").read_bytes(), rows), [32, -1])
    assert (got.argmax(1) == want.argmax(1)).all() and np.std(got - want) < 0.03 * want.std()


@pytest.mark.parametrize(
    ("activation", "form"), [(nn.ReLU(), "pt2"), (nn.Hardswish(), "pt2"), (nn.Hardswish(), "onnx"), (nn.SiLU(), "onnx")]
)
def test_uneven_channels_are_evened_out(activation, form, tmp_path):
    case = Case(lambda: InvertedResidual(activation), tmp_path, form)
    succeeds(case.compile(WHOLE, "--require-full-delegation"))
    # One rounding leaves about 40 dB.
    assert len(case.manifest()["partitions"]) == 1 and case.decibels() > 28


@pytest.mark.parametrize("form", ["pt2", "onnx"])
def test_attention_under_a_mask(form, tmp_path):
    case = Case(Encoder, tmp_path, form)
    succeeds(case.compile(WHOLE))
    assert len(case.manifest()["partitions"]) == 1 and case.decibels() > 25


def test_small_scores_survive_beside_large_boxes(tmp_path):
    case = Case(Detector, tmp_path, "onnx")
    succeeds(case.compile())
    assert case.decibels(np.s_[:, :4]) > 25 and case.decibels(np.s_[:, 4:]) > 20


def test_loud_samples_count_wherever_they_lie(tmp_path):
    case = Case(block, tmp_path)
    (samples,) = case.network.inputs(200)
    samples[:160] /= 100
    np.savez(case.samples, samples)
    succeeds(case.compile(WHOLE))
    assert case.decibels() > 28


def test_a_collapse_is_refused_with_advice_that_works(tmp_path):
    case = Case(Cancelling, tmp_path)
    run = case.compile(WHOLE)
    assert run.returncode == 5 and "collapses" in run.stderr and not (case.out / "model.tflite").exists()
    advice, forced = re.findall(r"--min-snr[ =](-?\d+)", run.stderr)
    succeeds(case.compile(WHOLE, f"--min-snr={advice}"))
    assert case.decibels() > 9
    (warning,) = [each for each in case.manifest()["warnings"] if each["code"] == "kept_for_accuracy"]
    assert "'sub'" in warning["message"] and "'linear'" not in warning["message"]
    succeeds(case.compile(WHOLE, f"--min-snr={forced}"))
    assert case.decibels() < 3


def test_keep_float_takes_a_module_and_refuses_a_typo(tmp_path):
    case = Case(block, tmp_path)
    succeeds(case.compile(WHOLE, "--keep-float=project"))
    # The addition after it follows, since it alone would make a second partition.
    assert [each["origin"]["module"] for each in case.manifest()["fallbacks"]] == ["project", ""]
    assert case.decibels() > 28
    run = case.compile("--keep-float=projekt")
    assert run.returncode == 3 and "projekt" in run.stderr


@pytest.mark.parametrize("flag", ["--emit=preview-pte", "--quantized-io", "--target=mcxn94x"])
def test_each_form_of_the_result_is_checked(flag, tmp_path):
    case = Case(block, tmp_path)
    succeeds(case.compile(flag))
    accuracy = case.manifest()["accuracy"]
    assert accuracy["on_calibration_samples"] and accuracy["outputs"][0]["snr_db"] > 28


@pytest.mark.parametrize("form", ["pt2", "onnx"])
@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_recurrent_layers_are_unrolled(kind, form, tmp_path):
    case = Case(lambda: Recurrent(kind), tmp_path, form)
    # Each step has ranges of its own, and gets few values from a sample.
    np.savez(case.samples, *case.network.inputs(256))
    succeeds(case.compile(WHOLE))
    assert len(case.manifest()["partitions"]) == 1 and case.decibels() > 25


def test_a_passed_state_has_one_scale(tmp_path):
    case = Case(Step, tmp_path)
    np.savez(case.samples, x=torch.randn(200, 1, 8))
    succeeds(case.compile(WHOLE, "--state=hidden=1", "--quantized-io"))
    manifest = case.manifest()
    assert manifest["inputs"][1]["quantization"] == manifest["outputs"][1]["quantization"]
    assert len(manifest["partitions"]) == 1 and min(each["snr_db"] for each in manifest["accuracy"]["outputs"]) > 25


def test_a_quantized_model_is_not_quantized_again(tmp_path):
    np.save(tmp_path / "samples.npy", np.ones([2, 1, 49, 10]))
    flags = ["--calibration", tmp_path / "samples.npy", "--out", tmp_path]
    run = nforge("compile", ROOT / "examples/keyword_spotter.pt2", *flags)
    assert run.returncode == 3 and "--validation" in run.stderr


def test_a_daemon_gives_the_same_bytes_and_quantizes_once(tmp_path):
    case = Case(Encoder, tmp_path)
    succeeds(case.compile(WHOLE, "--sample-threads=1"))
    local = files_in(case.out)
    with Daemon(tmp_path / "daemon", "--sample-threads=3") as daemon:

        def calibrations(*flags):
            assert not json.loads(succeeds(case.compile(daemon.flag, "--json", *flags)).stdout)["cache"]["hit"]
            return daemon.metric("nforge_stage_seconds_count", stage="calibrate")

        assert calibrations(WHOLE) == 1 and files_in(case.out) == local
        assert calibrations(WHOLE, "--max-total-sram=1MiB") == 1
        np.savez(case.samples, *case.network.inputs(8))
        assert calibrations(WHOLE) == 2


def test_python_takes_arrays_and_files_and_each_option_counts(tmp_path):
    case = Case(Step, tmp_path)
    x, hidden = case.network.inputs(32)
    (tmp_path / "folder").mkdir()
    np.savez(tmp_path / "folder/first.npz", x, hidden)
    given = {"emit": "tflite", "calibration": (x, hidden)}
    changes = [
        {},
        {"calibration": {"x": 2 * x.numpy(), "hidden": hidden.numpy()}},
        {"calibration": tmp_path / "folder"},
        {"validation": case.samples},
        {"keep_float": ["head"]},
        {"min_snr": 10},
        {"states": {"hidden": 1}},
    ]
    with Daemon(tmp_path / "daemon") as daemon, nf.connect(daemon.address) as client:
        results = [client.compile_file(case.model, **given | change) for change in changes]
        assert not any(result.cache_hit for result in results) and client.compile_file(case.model, **given).cache_hit
        with pytest.raises(nf.RequirementNotMet, match="500 dB"):
            client.compile_file(case.model, **given, min_snr=500)
    assert results[0].tflite == results[2].tflite != results[1].tflite
    assert "32 calibration samples" in results[0].summary() and "64 validation samples" in results[3].summary()


def test_a_norm_of_centred_rows_stays_on_the_npu(tmp_path):
    """The second norm's means are all but 0, which no kernel could scale up to fill 8 bits."""

    case = Case(TwoNorms, tmp_path)
    succeeds(case.compile(WHOLE, "--require-full-delegation"))
    assert case.decibels() > 28


def warnings_in(case):
    return [warning["code"] for warning in case.manifest().get("warnings", [])]


def test_raw_pixels_for_a_float_input_are_pointed_out(tmp_path):
    case = Case(block, tmp_path)
    succeeds(case.compile())
    assert warnings_in(case) == []
    np.savez(case.samples, (case.network.inputs(64)[0].numpy() * 50).clip(0, 255).astype(np.uint8))
    assert "scale the samples" in succeeds(case.compile()).stdout and warnings_in(case) == ["integer_samples"]


@pytest.mark.parametrize(("scale", "expected"), [(1, []), (1 / 16, ["sample_ranges"])])
def test_validation_samples_of_another_scale_are_pointed_out(scale, expected, tmp_path):
    case = Case(block, tmp_path)
    np.savez(tmp_path / "others.npz", case.network.inputs(16)[0] * scale)
    succeeds(case.compile("--validation", tmp_path / "others.npz"))
    assert warnings_in(case) == expected


def test_partitions_alone_say_how_to_get_the_whole_model(tmp_path):
    case = Case(block, tmp_path)
    assert "add --emit tflite" in succeeds(case.compile()).stdout
    assert "add --emit tflite" not in succeeds(case.compile(WHOLE)).stdout


@pytest.mark.parametrize(
    ("layer", "batch", "exit_code", "advice"),
    [
        (nn.BatchNorm2d(4), 1, 5, "model.eval()"),
        (nn.Dropout(), 1, 5, "model.eval()"),
        (nn.ReLU(), 8, 3, "export the model with a batch of 1"),
    ],
)
def test_a_wrong_export_gets_its_own_remedy(layer, batch, exit_code, advice, tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), layer).train()
    torch.export.save(torch.export.export(model, (torch.randn(batch, 3, 8, 8),)), tmp_path / "model.pt2")
    np.savez(tmp_path / "samples.npz", torch.randn(13, 3, 8, 8))
    run = nforge("compile", tmp_path / "model.pt2", "--calibration", tmp_path / "samples.npz", "--out", tmp_path)
    assert run.returncode == exit_code and advice in run.stderr and "--stop-at" not in run.stderr, run.stderr


@pytest.mark.parametrize(
    ("batch", "samples", "expected"), [(8, [16], ["batch"]), (8, [8], ["batch"]), (8, [2, 8], []), (1, [16], [])]
)
def test_a_batch_that_single_samples_fill_is_pointed_out(batch, samples, expected, tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()).eval()
    torch.export.save(torch.export.export(model, (torch.randn(batch, 3, 8, 8),)), tmp_path / "model.pt2")
    np.savez(tmp_path / "samples.npz", torch.randn(*samples, 3, 8, 8))
    succeeds(nforge("compile", tmp_path / "model.pt2", "--calibration", tmp_path / "samples.npz", "--out", tmp_path))
    warnings = json.loads((tmp_path / "manifest.json").read_text()).get("warnings", [])
    assert [warning["code"] for warning in warnings] == expected


@pytest.mark.parametrize(
    ("network", "flags", "flag"),
    [
        (Detector, [], "--quantized-io"),
        (block, ["--keep-float=conv"], "--keep-float"),
        (block, ["--min-snr=90"], "--min-snr"),
    ],
)
def test_a_layer_in_float_names_its_own_cause(network, flags, flag, tmp_path):
    case = Case(network, tmp_path)
    succeeds(case.compile(WHOLE, *flags))
    reasons = [reason for node in case.manifest()["fallbacks"] for reason in node["reasons"]]
    advice = " ".join(reason["advice"] for reason in reasons if reason["code"] == "kept_in_float")
    assert set(re.findall(r"--[a-z-]+", advice)) == {flag}
    succeeds(case.compile(WHOLE, "--quantized-io"))
    assert case.manifest().get("fallbacks", []) == []


def test_the_summary_names_the_kinds_in_float_and_what_a_last_log_softmax_costs(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(144, 5), nn.LogSoftmax(1)).eval()
    torch.export.save(torch.export.export(model, (torch.randn(1, 3, 8, 8),)), tmp_path / "model.pt2")
    np.savez(tmp_path / "samples.npz", torch.randn(16, 3, 8, 8))
    command = "compile", tmp_path / "model.pt2", "--calibration", tmp_path / "samples.npz", "--out", tmp_path, WHOLE
    assert "Remove it if you need only the top class" in succeeds(nforge(*command)).stdout
    summary = succeeds(nforge(*command, "--min-snr=90")).stdout
    assert re.search(r"conv2d.* more: .*1 aten.linear.default, 1 aten.tanh.default\n", summary), summary
    assert "The CPU takes about" in summary
