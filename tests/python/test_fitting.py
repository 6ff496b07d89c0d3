"""Real networks under a budget of SRAM, measured on TFLite Micro."""

import io
import warnings

import numpy as np
import pytest
import torch

import neutron_forge as nf
from tests.formats.runtimes import compile_whole, micro, micro_arena, random_inputs
from tests.python.models import assert_only_rounding_differs
from tests.python.networks import network


def quantized(name):
    model, images = network(name)
    images = [image.contiguous(memory_format=torch.channels_last) for image in images]
    with warnings.catch_warnings(action="ignore", category=nf.AccuracyWarning):
        return nf.quantize(model, images[:1]), images


@pytest.mark.parametrize(("name", "budget"), [("mobilenet_v2", 300 << 10), ("unet", 256 << 10)])
def test_it_fits_and_gives_the_same_bits(name, budget, tmp_path):
    program, images = quantized(name)
    torch.export.save(program, file := io.BytesIO())
    plain, before = compile_whole(file.getvalue(), tmp_path, "--quantized-io")
    tiled, after = compile_whole(file.getvalue(), tmp_path, "--quantized-io", f"--max-sram={budget}")
    assert micro_arena(tiled) <= budget <= micro_arena(plain) / 2
    assert len(after["partitions"]) == 1
    assert after["partitions"][0]["macs"] <= 1.2 * before["partitions"][0]["macs"]
    assert name == "unet" or int(after["tiling"]["plan"]["added_operators"]) <= 600
    rows = random_inputs(plain, 1)
    assert np.std(expected := micro(plain, rows)) > 5
    assert np.array_equal(micro(tiled, rows), expected)

    result = nf.compile(program, max_sram=budget)
    assert result.report.HasField("tiling")
    assert_only_rounding_differs(nf.verify(program, images[:1], result))
