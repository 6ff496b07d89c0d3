"""compile() and verify()."""

import dataclasses
import subprocess

import numpy as np
import pytest
import torch
from torch import nn

import neutron_forge as nf
from tests.formats.runtimes import parse
from tests.python import models
from tests.python.models import Lambda, samples
from tests.support.litert import Model
from tests.support.pte import Preview


def two_partitions(m, x, y):
    a = m.first(x).relu()
    return m.third(m.second(a.cumsum(-1) + y)), a


@pytest.fixture(scope="module")
def inputs():
    return samples((1, 3, 6, 6), (1, 4, 6, 6))


@pytest.fixture(scope="module")
def program(inputs):
    return nf.quantize(
        Lambda(two_partitions, first=nn.Conv2d(3, 4, 1), second=nn.Conv2d(4, 200, 3), third=nn.Conv2d(200, 40, 3)),
        inputs,
    )


def test_it_equals_a_compile_of_the_saved_file(program, tmp_path):
    result = nf.compile(program)
    torch.export.save(program, tmp_path / "model.pt2")
    assert result.artifacts == nf.connect().compile_file(tmp_path / "model.pt2", emit="preview-pte").artifacts
    (fallback,) = result.fallbacks
    assert (fallback.op, fallback.origin.file, result.deployable) == ("aten.cumsum.default", models.__file__, False)


def test_with_a_converter_the_program_is_for_the_board(program, inputs, converter):
    with nf.connect(converters=[converter.path]) as client:
        result = nf.compile(program, client)
    assert (result.deployable, result.report.program.backend) == (True, "NeutronBackend")
    torch.testing.assert_close(Preview(result.pte)(*inputs[0]), list(program.module()(*inputs[0])), atol=0.03, rtol=0)


def test_mistaken_arguments_are_named():
    model, x = nn.Linear(3, 2), torch.randn(1, 3)
    program = nf.quantize(model, [x])
    result = nf.compile(program)
    for call, error, pattern in [
        (lambda: nf.compile(program, emit=["tflite", "c-header"]), nf.BadModel, "emit is .* must be one of"),
        (lambda: nf.compile(program, max_sram="64KiB"), TypeError, "max_sram is '64KiB'.* bytes"),
        (lambda: nf.compile(program, max_flash=np.float32(1.5)), TypeError, "max_flash is .* whole number"),
        (lambda: nf.compile("model.pt2"), TypeError, "compile_file"),
        (lambda: nf.verify(model, [x], result), TypeError, "quantize.* got Linear"),
        (lambda: nf.accuracy(program, model, [x], result), TypeError, "quantize.* got Linear"),
        (lambda: nf.NeutronQuantizer(observer=torch.ao.quantization.HistogramObserver), TypeError, "torchao"),
    ]:
        with pytest.raises(error, match=pattern):
            call()


def test_what_cannot_be_compiled_is_named():
    x = torch.randn(2, 3)
    dynamic = torch.export.export(nn.ReLU(), (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    branching = torch.export.export(Lambda(lambda m, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))), (x,))
    for program, pattern in [(dynamic, "static shapes"), (branching, "control flow")]:
        with pytest.raises(nf.BadModel, match=pattern):
            nf.compile(program)
    with pytest.raises(TypeError, match="quantize"):
        nf.compile(nn.ReLU())
    with pytest.raises(nf.RequirementNotMet, match="NeutronPartitioner") as caught:
        nf.compile(torch.export.export(Lambda(lambda m, x: x.lgamma()), (x,)))
    assert [warning.code for warning in caught.value.report.warnings] == ["not_quantized"]


@pytest.mark.parametrize("layout", ["model", "runtime"])
def test_a_right_result_agrees(program, inputs, layout):
    verification = nf.verify(program, inputs, nf.compile(program, layout_conversion=layout))
    assert (verification.ok, verification.first_divergence, len(verification.outputs)) == (True, None, 2)
    assert {"first", "second", "third"} <= {layer.module for layer in verification.layers}
    assert "agrees with PyTorch on 4 samples" in str(verification)
    with pytest.raises(ValueError, match="was exported as"):
        nf.verify(program, inputs[0][::-1])


def test_a_wrong_layer_is_found(program, inputs):
    result = nf.compile(program)
    model = Model(result.artifacts["partition_1.tflite"])
    weights = bytes(model.model.buffers[model.operators[model.names.index("CONV_2D")].inputs[1].buffer].data)
    broken = dataclasses.replace(
        result, artifacts={**result.artifacts, "partition_1.tflite": model.data.replace(weights, weights[::-1])}
    )
    verification = nf.verify(program, inputs, broken)
    assert (verification.ok, verification.first_divergence.module) == (False, "second")
    assert [verification.agrees(output) for output in verification.outputs] == [False, True]
    assert "DIFFERS" in str(verification)


def test_right_layers_do_not_excuse_wrong_outputs(inputs):
    model = Lambda(lambda m, x, y: (m.a(y), m.b(y)), a=nn.Conv2d(4, 8, 3), b=nn.Conv2d(4, 8, 3))
    program = nf.quantize(model, inputs)
    result = nf.compile(program, emit=None)
    first, second = (port for partition in result.partitions for port in partition.outputs)
    first.node, second.node = second.node, first.node
    verification = nf.verify(program, inputs, result)
    assert (verification.ok, [verification.agrees(output) for output in verification.outputs]) == (False, [False] * 2)


@pytest.mark.parametrize("quantized_io", [False, True])
def test_the_header_has_what_the_program_gives(program, inputs, tmp_path, quantized_io):
    result = nf.compile(program, quantized_io=quantized_io)
    nf.verify(program, inputs[:2], result).save_c_header(tmp_path / "samples.h")
    names = ["model_input_0", "model_input_1", "model_expected_0", "model_expected_1"]
    writes = "".join(f"fwrite({name}[MODEL_SAMPLES - 1], 1, sizeof {name}[0], stdout);" for name in names)
    (tmp_path / "dump.c").write_text(f'#include <stdio.h>\n#include "samples.h"\nint main(void) {{ {writes} }}\n')
    subprocess.run(["x86_64-conda-linux-gnu-cc", "-Wall", "-Werror", "dump.c", "-o", "dump"], cwd=tmp_path, check=True)
    values = torch.from_numpy(
        np.frombuffer(subprocess.check_output([tmp_path / "dump"]), np.int8 if quantized_io else np.float32).copy()
    )
    x, y, expected = values.tensor_split([108, 108 + 144])
    assert torch.equal(
        torch.cat([output.ravel() for output in Preview(result.pte)(x.view(1, 3, 6, 6), y.view(1, 4, 6, 6))]), expected
    )


@pytest.mark.parametrize("options", [{}, {"layout_conversion": "runtime"}, {"quantized_io": True}])
def test_the_checks_run_the_whole_tflite(options):
    model, data = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 5, 1)).eval(), samples((1, 3, 6, 7))
    program = nf.quantize(model, data)
    result = nf.compile(program, target="imx95", **options)
    verification = nf.verify(program, data, result)
    assert (verification.ok, verification.ran_tflite, len(verification.layers)) == (True, True, 4)
    assert nf.accuracy(model, program, data, result).outputs[0].snr > 25
    assert result.run(*data[0]).shape == (1, 5, 4, 5)

    whole = parse(result.tflite)
    (weights,) = [b.data.tobytes() for b in whole.buffers if b.data is not None and len(b.data) == 4 * 27]
    wrong = result.tflite.replace(weights, weights[::-1])
    broken = dataclasses.replace(result, artifacts={**result.artifacts, "model.tflite": wrong})
    assert nf.verify(program, data, broken).first_divergence.module in ("0", "1")
    with pytest.raises(nf.BadModel, match="verify"):
        nf.accuracy(model, program, data, broken)
    assert not torch.equal(broken.run(*data[0]), result.run(*data[0]))
