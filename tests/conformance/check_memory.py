"""Outside models against budgets of SRAM, and against TFLite Micro's arena."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.formats.runtimes import compile_whole, micro, micro_arena, random_inputs
from tests.support.compiled import nforge

MODEL = Path(os.environ["NFORGE_SHARED"]) / "conformance/cases/aten/model-mobilenet_v2/model.pt2"


@pytest.mark.parametrize(("budget", "code"), [("3MiB", 5), ("7.5MiB", 0)])
def test_total_sram(tmp_path, budget, code):
    run = nforge("compile", MODEL, "--out", tmp_path, f"--max-total-sram={budget}")
    assert run.returncode == code, run.stderr


FILES = Path(os.environ["NFORGE_SHARED"]) / "models/cases"
REFUSED = ("for_ethos_u", "not_quantized")


@pytest.mark.parametrize(
    "file",
    [file for file in sorted(FILES.glob("*/*/model.*")) if file.parent.name not in REFUSED],
    ids=lambda file: file.parent.name,
)
def test_the_arena_is_estimated_within_5_percent(file, tmp_path):
    ours, manifest = compile_whole(file.read_bytes(), tmp_path)
    estimate, real = manifest["whole_model"]["planned_bytes"], micro_arena(ours)
    print(
        f"\n{file.parent.name}: estimated {estimate}, real {real}, scratch {manifest['totals']['scratch_bytes']}",
        end=" ",
    )
    assert estimate == pytest.approx(real, rel=0.05)


def test_shufflenet_in_half_its_scratch(tmp_path):
    source = (FILES / "tflite/nxp_person_shufflenet/model.tflite").read_bytes()
    plain, manifest = compile_whole(source, tmp_path)
    budget = manifest["totals"]["scratch_bytes"] // 2
    tiled, _ = compile_whole(source, tmp_path, f"--max-sram={budget}")
    assert micro_arena(tiled) <= budget
    rows = random_inputs(plain, 1)
    assert np.array_equal(micro(tiled, rows), micro(plain, rows))
