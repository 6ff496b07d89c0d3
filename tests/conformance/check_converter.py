"""Real outputs of NXP's converter."""

import json
import os
from pathlib import Path

import pytest

from tests.converter.fake_sdk import recorded_blocks
from tests.converter.stand_in import StandIn
from tests.support.compiled import manifest_of, nforge

SHARED = Path(os.environ["NFORGE_SHARED"])
VERSION = "1.2.0+0X6f710a6d"
# The scratch bytes of each NeutronGraph, and the operators beside them.
CONVERTED = {
    "cifarnet.imxrt700": ([40960], {"SOFTMAX", "DEQUANTIZE"}),
    "ds_cnn_s.imxrt700": ([16000], {"QUANTIZE", "SOFTMAX", "DEQUANTIZE"}),
    "ds_cnn_s.mcxn94x": ([16000], {"QUANTIZE", "SOFTMAX", "DEQUANTIZE"}),
    "mobilenet_v1_025_128.imxrt700": ([98304], {"SOFTMAX", "DEQUANTIZE"}),
    "ultraface.imxrt700": ([196608, 0, 4472, 0], {"SLICE", "SOFTMAX", "CONCATENATION"}),
}


def test_every_converted_file_is_listed():
    assert {path.stem for path in SHARED.glob("converter/*.tflite") if ".input" not in path.name} == CONVERTED.keys()


@pytest.mark.parametrize("name", CONVERTED)
def test_inspect(name):
    found = json.loads(nforge("inspect", SHARED / f"converter/{name}.tflite", "--json").stdout)
    assert (found["converter_version"], found["target"]) == (
        VERSION,
        "NXP i.MX RT700 MCU" if "rt700" in name else "NXP MCX N94x MCU",
    )
    assert (
        [region["microcode"]["scratch_bytes"] for region in found["regions"]],
        set(found["operators"]),
    ) == CONVERTED[name]


def test_the_cifarnet_payload(tmp_path):
    recorded = SHARED / "converter/cifarnet.imxrt700.tflite"
    converter = StandIn(tmp_path / "sdk", version=VERSION)
    converter.plan(replay=str(recorded))
    model = SHARED / "conformance/cases/aten/model-cifarnet/model.pt2"
    nforge(
        "compile", model, "--out", tmp_path / "out", converter.flag, "--emit=pte", "--layout-conversion=runtime"
    ).check_returncode()
    (partition,) = manifest_of(tmp_path)["partitions"]
    payload = (tmp_path / "out" / partition["payload"]).read_bytes()
    blocks = [bytes([1, 1, 1, 1, 0, 0, 0, 0]), *recorded_blocks(recorded)]
    assert payload == b"".join(block + bytes(-len(block) % 16) for block in blocks)
    assert (len(payload), partition["microcode"]["scratch_bytes"]) == (97_904, 40_960)
    assert payload in (tmp_path / "out/model.pte").read_bytes()


@pytest.mark.parametrize("name", [name for name in CONVERTED if not name.startswith("ultraface")])
def test_a_tflite_with_its_recorded_conversion(name, tmp_path):
    model, target = name.split(".")
    recorded, program = SHARED / f"converter/{name}.tflite", tmp_path / "replay"
    program.write_text(
        f"#!/bin/sh\necho 'eIQ neutron-converter version {VERSION}' >&2\n[ $1 = --version ] || cp '{recorded}' $4\n"
    )
    program.chmod(0o755)
    run = nforge(
        "compile",
        SHARED / f"converter/{model}.input.tflite",
        "--out",
        tmp_path / "out",
        f"--converter={program}",
        f"--target={target}",
    )
    assert run.returncode == 0, run.stderr
    assert (tmp_path / "out/model_neutron.tflite").read_bytes() == recorded.read_bytes()
    assert [fallback["op"] for fallback in manifest_of(tmp_path)["fallbacks"]] == ["SOFTMAX"]
