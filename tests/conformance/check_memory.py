"""MobileNetV2 against the RT700's SRAM."""

import os
from pathlib import Path

import pytest

from tests.support.compiled import nforge

MODEL = Path(os.environ["NFORGE_SHARED"]) / "conformance/cases/aten/model-mobilenet_v2/model.pt2"


@pytest.mark.parametrize(("budget", "code"), [("3MiB", 5), ("7.5MiB", 0)])
def test_total_sram(tmp_path, budget, code):
    run = nforge("compile", MODEL, "--out", tmp_path, f"--max-total-sram={budget}")
    assert run.returncode == code, run.stderr
