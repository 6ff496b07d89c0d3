"""--calibration and `nforge run` beside ONNX Runtime and LiteRT. It downloads trained weights from Hugging Face."""

import json
import subprocess
import sys
import time

import numpy as np
import onnxruntime
import timm
import torch
from sklearn.datasets import load_sample_images
from torchvision.transforms import v2

from tests.formats.runtimes import litert
from tests.quantizer.networks import Case, Recurrent
from tests.support.compiled import NFORGE
from tests.support.protos import BIN, ROOT

TRAINED = [
    "resnet18.a1_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "deit_tiny_patch16_224.fb_in1k",
]
COUNT = 64
PEER = """
import sys, numpy
from onnxruntime import quantization

class Samples(quantization.CalibrationDataReader):
    rows = iter(numpy.load(sys.argv[2]))

    def get_next(self):
        return next(({"image": row[None]} for row in self.rows), None)

quantization.quantize_static(sys.argv[1], sys.argv[3], Samples(), per_channel=True)
"""


def prepared(folder, name):
    """The model and two sets of samples, which are random crops of the two photographs that scikit-learn ships."""
    files = folder / f"{name}.onnx", folder / f"{name}.npy", folder / f"{name}.others.npy"
    if not files[-1].exists():
        torch.manual_seed(0)
        model = timm.create_model(name, pretrained=True).eval()
        steps = [v2.ToImage(), v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, True)]
        crop = v2.Compose([*steps, v2.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])])
        images = torch.stack([crop(photo.copy()) for photo in load_sample_images().images * COUNT])
        torch.onnx.export(model, (images[:1],), input_names=["image"], verbose=False).save(files[0])
        np.save(files[1], images[:COUNT].numpy())
        np.save(files[2], images[COUNT:].numpy())
    return files


def measured(*command):
    """Seconds and peak bytes of a whole process. Its last argument gets a 0 appended."""
    figures = json.loads(subprocess.check_output([BIN / "tests/benchmarks/measure", "1", *command]))
    return figures["seconds"], figures["peak"]


def quantized(model, samples, out):
    figures = measured(NFORGE, "compile", "--local", "--quiet", model, "--calibration", samples, "--out", out)
    return figures, out.with_name(f"{out.name}0") / "model.tflite"


def with_all_cores(model, rows):
    session = onnxruntime.InferenceSession(model)
    return [session.run(None, {session.get_inputs()[0].name: row}) for (row,) in rows]


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def quantizer(folder):
    yield "Trained model", "dB", "ONNX Runtime", "Seconds", "ONNX Runtime", "MiB", "ONNX Runtime"
    for name in TRAINED:
        model, samples, others = prepared(folder, name)
        ours, written = quantized(model, samples, folder / name)
        theirs = measured(sys.executable, "-c", PEER, model, samples, folder / "peer")
        rows = np.load(others)[:, None, None]
        want = np.array(with_all_cores(model, rows))
        results = litert(written.read_bytes(), rows), with_all_cores(folder / "peer0", rows)
        decibels = (10 * np.log10((want - want.mean(0)).var() / np.mean((got - want) ** 2)) for got in results)
        seconds, peaks = zip(ours, theirs, strict=True)
        yield name, *(f"{x:.1f}" for x in (*decibels, *seconds)), *(peak >> 20 for peak in peaks)


def evaluator(folder):
    """Ours is a whole process. The peers are timed from loading the model, on samples that are in memory."""
    yield "Model", "Float", "ONNX Runtime", "Ratio", "Int8", "LiteRT's builtin kernels", "Ratio"
    np.save(folder / "tones.npy", np.load(ROOT / "examples/dial_tones.npz")["spectrogram"].astype(np.float32))
    recurrent = Case(lambda: Recurrent(torch.nn.LSTM), folder, "onnx")
    np.save(folder / "steps.npy", np.load(recurrent.samples)["arr_0"][:, 0])
    cases = {name: prepared(folder, name)[:2] for name in TRAINED}
    cases["dial_tones"] = ROOT / "examples/dial_tones.onnx", folder / "tones.npy"
    cases["A small LSTM"] = recurrent.model, folder / "steps.npy"
    for name, (model, samples) in cases.items():
        rows, written, cells = np.load(samples)[:, None, None], quantized(model, samples, folder / name)[1], []
        for file, peer in [(model, with_all_cores), (written, litert)]:
            ours, _ = measured(NFORGE, "run", "--quiet", file, "--samples", samples, "--out", folder / "outputs")
            theirs = timed(peer, file.read_bytes(), rows)
            cells += [f"{1000 * ours:,.0f} ms", f"{1000 * theirs:,.0f} ms", f"{ours / theirs:.2f}"]
        yield name, *cells
