"""The outside judge of .tflite and ONNX models, and every model.pt2 as a whole .tflite."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.conformance.check_programs import Case, each_case, is_chaotic
from tests.formats.runtimes import compile_whole, litert, micro
from tests.support.compiled import NFORGE
from tests.support.daemon import Daemon
from tests.support.pte import Preview, compile_program

MODELS = Path(os.environ["NFORGE_SHARED"]) / "models"


def judge(flags):
    command = [sys.executable, MODELS / "judge.py", f"'{NFORGE}' compile {flags}"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    print(f"\n{run.stdout}", end="")
    *failures, total = run.stdout.splitlines()
    assert failures == []
    assert total.startswith("models: ") and not total.startswith("models: 0 ")


def test_locally():
    judge("--local")


def test_through_the_daemon(tmp_path):
    with Daemon(tmp_path) as daemon:
        judge(f"--server {daemon.address}")


@each_case
@pytest.mark.parametrize("run", [litert, micro])
def test_a_pytorch_model_as_a_tflite(case, run, tmp_path):
    recorded = Case(case)
    ours, _ = compile_whole((case / "model.pt2").read_bytes(), tmp_path)
    (results,) = run(ours, [[x.numpy() for x in recorded.inputs]])
    if not recorded.wrong_outputs(map(torch.from_numpy, results)):
        return
    # A chaotic model must instead follow the preview, whose partitions are checked one at a time.
    pte, manifest = compile_program(case / "model.pt2", tmp_path, "--emit=preview-pte")
    previewed = [y.numpy().copy() for y in Preview(pte)(*recorded.inputs)]
    assert is_chaotic(case, manifest, tmp_path)
    recorded.values = dict(zip(recorded.graph.outputs, previewed, strict=True))
    assert not recorded.wrong_outputs(map(torch.from_numpy, results))
    print(f"\n{case.name} is chaotic, and was held to its preview", end=" ")
