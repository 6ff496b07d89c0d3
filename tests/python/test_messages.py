"""What the compiler tells a model's author: names that they know, one cause, and advice that they can follow."""

import collections
import dataclasses
import io
import sys

import pytest
import torch
from torch import nn

import neutron_forge as nf
from neutron_forge import progress
from neutron_forge.options import in_python_terms
from tests.python.models import Lambda
from tests.support.litert import Model

SAMPLES = list(torch.randn(2, 1, 3, 4, 4, generator=torch.Generator().manual_seed(0)))

Pair = collections.namedtuple("Pair", ["near", "far"])
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_messages.Pair")


@dataclasses.dataclass
class Found:
    boxes: torch.Tensor
    masks: torch.Tensor | None
    scores: torch.Tensor


torch.export.register_dataclass(Found, serialized_type_name="test_messages.Found")


def quantized(function):
    return nf.quantize(Lambda(function, a=nn.Conv2d(3, 3, 1), b=nn.Conv2d(3, 3, 1)), SAMPLES)


def both_ways(program, **options):
    """Sent as a graph, and as a saved file."""
    file = io.BytesIO()
    torch.export.save(program, file)
    return nf.compile(program, **options), nf.connect().compile_file(file.getvalue(), **options)


@pytest.mark.parametrize(
    ("pack", "labels"),
    [
        (lambda a, b: a + b, ["output"]),
        (lambda a, b: (a, None, b), ["output_0", "output_2"]),
        (lambda a, b: {"boxes": a, "aux": [b, {7: a}]}, ["boxes", "aux.0", "aux.1.7"]),
        (Pair, ["near", "far"]),
        (lambda a, b: Found(a, None, b), ["boxes", "scores"]),
    ],
)
def test_outputs_have_the_models_names(pack, labels):
    program = quantized(lambda m, x: pack(m.a(x), m.b(x)))
    for result in both_ways(program):
        assert [output.label for output in result.report.outputs] == labels
        assert {output.name for output in result.report.outputs} <= {node.name for node in program.graph.nodes}
    assert [str(error).split()[0].strip(":") for error in nf.verify(program, SAMPLES).outputs] == labels


def test_a_returned_number_is_named_as_the_fault():
    with pytest.raises(nf.BadModel, match="Return tensors only"):
        nf.compile(quantized(lambda m, x: (m.a(x), 3)))


def test_a_whole_tflite_has_those_names_too():
    result = nf.compile(quantized(lambda m, x: {"boxes": m.a(x), "scores": m.b(x)}), emit="tflite")
    assert [output.label for output in result.report.outputs] == ["boxes", "scores"]
    graph = Model(result.tflite).graph
    assert [graph.tensors[output].name for output in graph.outputs] == [b"boxes", b"scores"]


def test_a_converted_tflite_keeps_each_name_with_its_tensor(converter):
    program = quantized(lambda m, x: {"boxes": m.a(x), "scores": m.b(x)[:, :1]})
    with nf.connect(converters=[converter.path]) as client:
        outputs = nf.compile(program, client, emit="tflite").report.outputs
    assert {output.label: output.shape[1] for output in outputs} == {"boxes": 3, "scores": 1}


def test_a_sequential_points_at_the_users_file():
    model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.LogSoftmax(1))
    program, line = nf.quantize(model, SAMPLES), sys._getframe().f_lineno
    for result in both_ways(program):
        (origin,) = [fallback.origin for fallback in result.fallbacks]
        assert (origin.module, origin.file, origin.line) == ("1", __file__, line)
    for result in both_ways(torch.export.export(model, (SAMPLES[0],)), emit=None):
        assert {fallback.origin.module: fallback.origin.file for fallback in result.fallbacks} == {"0": "", "1": ""}


@pytest.mark.parametrize(
    ("function", "splits"),
    [
        (lambda m, x: m.a(x).cumsum(1), False),
        (lambda m, x: m.a(x.cumsum(1)), False),
        (lambda m, x: m.b(m.a(x).cumsum(1)), True),
    ],
)
def test_an_unsupported_operator_has_one_cause(function, splits):
    (fallback,) = nf.compile(quantized(function)).fallbacks
    (reason,) = fallback.reasons
    assert reason.message == "The NPU has no equivalent of aten.cumsum.default."
    assert ("move it" in reason.advice) == splits


def test_nobody_is_told_to_change_our_quantizer():
    program = quantized(lambda m, x: m.a(x))
    # As a quantizer that had skipped the model's input would leave it.
    first = next(node for node in program.graph.nodes if node.name.startswith("quantize_per_tensor"))
    for dequantize in list(first.users):
        dequantize.replace_all_uses_with(first.args[0])
    program.graph.eliminate_dead_code()

    def advice():
        return {reason.advice for result in both_ways(program) for reason in result.fallbacks[0].reasons}

    assert ["cannot be quantized in this form" in text for text in advice()] == [True]
    for node in program.graph.nodes:
        node.meta.pop("custom", None)
    assert ["your quantizer" in text for text in advice()] == [True]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_long_work_shows_progress_on_a_terminal(stream, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    model = nn.Conv2d(3, 3, 1)
    program = nf.quantize(model, SAMPLES)
    nf.verify(program, SAMPLES)
    nf.accuracy(model, program, SAMPLES)
    shown = [
        text in sys.stderr.getvalue()
        for text in ("quantize: exporting", "quantize: calibrating", "verify:", "accuracy:")
    ]
    assert shown == [stream is Terminal] * 4


def test_advice_names_keywords_but_keeps_a_command_whole():
    command = "run 'nforge compile MODEL --calibration samples.npz --out out'"
    assert in_python_terms(f"Use --min-snr 20, or {command}") == f"Use min_snr=20, or {command}"
