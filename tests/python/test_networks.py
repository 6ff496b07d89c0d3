"""Whole transformers, and networks that are built like them."""

import warnings

import pytest

import neutron_forge as nf
from tests.python import trained
from tests.python.models import assert_only_rounding_differs
from tests.python.networks import network
from tests.support.litert import Model

NETWORKS = [
    "vit_tiny_patch16_224",
    "convnext_atto",
    "mobilevit_xxs",
    "mixer_s16_224",
    "swin_tiny_patch4_window7_224",
    "poolformer_s12",
    "edgenext_xx_small",
    "deeplabv3_mobilenet_v3_large",
    "detector",
]


def compiled(model, inputs):
    # Untrained weights and padding tokens may well have a tensor that collapses.
    with warnings.catch_warnings(action="ignore", category=nf.AccuracyWarning):
        program = nf.quantize(model, inputs)
    result = nf.compile(program)
    assert len(result.partitions) == 1, result
    Model(bytes(result.artifacts[result.partitions[0].litert])).check_acceptable()
    return program, result


@pytest.mark.parametrize("name", NETWORKS)
def test_it_is_whole_on_the_npu(name):
    model, images = network(name)
    program, result = compiled(model, images[:2])
    # A detector's boxes would keep too few steps, so the CPU decodes them.
    assert {f.reasons[0].code for f in result.fallbacks} <= ({"kept_in_float"} if name == "detector" else set())
    assert_only_rounding_differs(nf.verify(program, images[2:], result))


@pytest.mark.parametrize(
    "load", [trained.sentences, lambda: trained.sentences("eager"), trained.speech], ids=["sdpa", "eager", "whisper"]
)
def test_a_trained_transformer_keeps_its_accuracy(load):
    model, calibration, others = load()
    _, result = compiled(model, calibration)
    assert min(trained.cosines(model, result, others)) >= 0.98
