"""python -m tests.fuzz.seeds FOLDER: writes a first corpus for each fuzzer."""

import io
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch
from google.protobuf import json_format

from tests.compiler import test_operators
from tests.converter.stand_in import StandIn
from tests.formats import test_litert_operators, test_onnx_operators
from tests.property.generate import Generator
from tests.pt2 import test_cpu_kernels, test_programs
from tests.support.compiled import nforge
from tests.support.protos import ROOT

MAX_BYTES = 60_000


def graphs():
    for case in test_operators.CASES:
        yield test_operators.build(*case.values).proto().SerializeToString()
    for seed in range(200):
        graph = Generator(seed).build().proto()
        yield graph.SerializeToString()
        if seed % 20 == 0:
            yield from (str(graph).encode(), str(graph).encode("utf-16"), json_format.MessageToJson(graph).encode())


def archives(scratch):
    x = torch.randn(test_cpu_kernels.SHAPE)
    for name, function in test_cpu_kernels.GROUPS.items():
        test_programs.save(test_cpu_kernels.Function(function), (x, x + 1), scratch / f"{name}.pt2")
    for style in ("copy", "views"):
        test_programs.save(test_programs.Streaming(style), (torch.randn(1, 2, 4),), scratch / f"{style}.pt2")
    for path in [*scratch.glob("*.pt2"), *(ROOT / "tests/pt2/releases").glob("*.pt2")]:
        yield path.read_bytes()
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if "sample_inputs" not in name]
            yield b"\n--FILE--".join(name.encode() + b"\n" + archive.read(name) for name in names)


def converter_outputs(scratch):
    converter = StandIn(scratch / "converter")
    example, out = ROOT / "examples/pointwise_convolution.textproto", scratch / "out"
    for plan in ({}, {"payload_version": 1}, {"do": "leave", "when": "TRANSPOSE"}):
        converter.plan(**plan)
        nforge("compile", example, "--out", out, "--emit=preview-pte")
        yield from (path.read_bytes() for path in out.iterdir())
        nforge("compile", out / "partition_0.tflite", "--out", scratch / "model", converter.flag).check_returncode()
        yield (scratch / "model/model_neutron.tflite").read_bytes()
        nforge("compile", example, "--out", out, "--emit=pte", converter.flag)
        yield from (path.read_bytes() for path in out.iterdir())
    yield b"error: x\nCycle estimation   = 456 (cycles)\nTotal data    = 16,512 (bytes)\n"


def samples():
    values = np.arange(12).reshape(2, 2, 3)
    for array in (values, np.asfortranarray(values / 2), values.astype(">f2"), values > 3):
        for save in (np.save, np.savez, np.savez_compressed):
            save(file := io.BytesIO(), array)
            yield file.getvalue()


def main():
    with tempfile.TemporaryDirectory() as scratch:
        corpora = {
            "graph": graphs(),
            "pt2": archives(Path(scratch)),
            "litert": test_litert_operators.models(),
            "onnx": test_onnx_operators.models(),
            "samples": samples(),
            "converter_output": converter_outputs(Path(scratch)),
        }
        for name, inputs in corpora.items():
            folder = Path(sys.argv[1], name)
            folder.mkdir(parents=True, exist_ok=True)
            for number, data in enumerate(inputs):
                if len(data) <= MAX_BYTES:
                    (folder / f"seed-{number}").write_bytes(data)


if __name__ == "__main__":
    main()
