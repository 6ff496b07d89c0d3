"""nforge doctor --forms. That the set has every form is asserted wherever a test checks a compiled model."""

import json
import subprocess

import numpy as np
import pytest

from tests.forms.models import MODELS
from tests.support.compiled import nforge, self_tested_forms
from tests.support.litert import KEEPS_QUANTIZATION, RESCALES, Model


@pytest.fixture(scope="module")
def previews(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    run = nforge("doctor", "--forms", "--out", folder)
    assert (run.returncode, "no converter" in run.stderr) == (5, True), run.stderr
    return folder


def test_the_stored_models_are_the_current_ones(previews):
    assert [row["form"] for row in json.loads((previews / "forms.json").read_text())["forms"]] == list(MODELS)
    assert self_tested_forms() >= KEEPS_QUANTIZATION | RESCALES


@pytest.mark.parametrize("name", MODELS)
def test_litert_gives_what_the_board_must(previews, name):
    folder = previews / name
    (partition,) = json.loads((folder / "manifest.json").read_text())["partitions"]
    inputs = [
        np.fromfile(folder / f"input_{index}.bin", np.int8).reshape(port["shape"])
        for index, port in enumerate(partition["inputs"])
    ]
    (result,) = Model((folder / partition["litert"]).read_bytes()).run_ports(partition, inputs)
    expected = np.fromfile(folder / "expected.bin", np.int8)
    _, steps = MODELS[name]()
    assert np.abs(result.ravel().astype(int) - expected).max() <= steps
    # Otherwise a wrong kernel could pass.
    assert np.ptp(expected.astype(int)) > 4 * steps or name == "sub_itself"


PROGRAM = """
#include <stdio.h>
#include <string.h>
#include "forms.h"
int main(void) {
  for (const struct form* form = forms; form->name; ++form) {
    int8_t output[4096];
    memcpy(output, form->expected.data, form->expected.size);
    if (!form_passes(form, output) || form->pte.size > FORMS_PTE_SIZE) return 1;
    if (memcmp(form->pte.data + 4, "ET12", 4)) return 1;
    output[form->expected.size - 1] ^= 8;
    if (form_passes(form, output)) return 2;
    puts(form->name);
  }
}
"""


def test_forms_that_the_converter_leaves_are_listed_and_the_rest_are_for_the_board(converter, tmp_path):
    converter.plan(do="leave", when="LOGISTIC")
    run = nforge("doctor", "--forms", "--out", tmp_path, converter.flag)
    failed = ["sigmoid", "sigmoid_rank_5"]
    assert run.returncode == 7, run.stderr
    assert [line.split()[1].rstrip(":") for line in run.stdout.splitlines() if "FAILED" in line] == failed
    assert "LOGISTIC" in run.stdout and f"{len(MODELS) - 2} of {len(MODELS)} forms converted" in run.stdout
    assert (tmp_path / "sigmoid/partition_0.tflite").exists()
    assert b"NeutronBackend" in (tmp_path / "tanh/model.pte").read_bytes()

    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run(["cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "main.c"], cwd=tmp_path, check=True)
    listed = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True, check=True).stdout.split()
    assert listed == [name for name in MODELS if name not in failed]


def test_forms_needs_a_folder():
    assert nforge("doctor", "--forms").returncode == nforge("doctor", "--out=x").returncode == 2
