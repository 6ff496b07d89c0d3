"""A PyTorch model as one .tflite: its CPU part, its state, the firmware's files, and the chips."""

import json
import re
import subprocess

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import neutron_forge as nf
from tests.compiler import test_operators
from tests.formats.runtimes import compile_whole, litert, micro, micro_arena, operators_of, ports_of, reasons_of
from tests.pt2.test_cpu_kernels import Function
from tests.pt2.test_programs import Streaming, save
from tests.support.builder import CHANNELS_LAST
from tests.support.compiled import files_in, manifest_of, nforge, run_on
from tests.support.daemon import Daemon
from tests.support.protos import ROOT

EXAMPLE = (ROOT / "examples/keyword_spotter.pt2").read_bytes()
CHIPS = ["imxrt700", "mcxn94x", "mcxn54x", "imx95", "imx943", "imx952"]


def check(b, ours, steps=1):
    """Against the builder's own evaluation."""
    inputs = [[node.value for node in b.nodes if node.op == "input"]]
    for run in (litert, micro):
        for result, node in zip(run(ours, inputs)[0], b.outputs, strict=True):
            assert (result.shape, result.dtype) == (node.value.shape, node.value.dtype)
            step = node.quant.scale
            assert np.abs(result.astype(float) - node.value).max() <= (steps + 0.01) * step, run.__name__


FUNCTIONS = {
    "curves": lambda x, y: (
        x.sin(),
        x.cos(),
        (x / 4).tan(),
        x.abs().sqrt(),
        x.floor(),
        x.ceil(),
        x.round(),
        x.sign(),
        x.erf(),
        x.expm1(),
        (x * x + 1).reciprocal(),
        x.abs().log1p(),
        y.abs().log2(),
        y.abs().log10(),
        x**3,
        y.abs() ** -0.5,
        y.abs() ** 1.5,
    ),
    "activations": lambda x, y: (
        functional.gelu(x),
        functional.gelu(x, approximate="tanh"),
        functional.elu(x),
        functional.elu(x, 0.5),
        functional.softplus(x * 30, 2, 10),
        functional.mish(x),
        functional.logsigmoid(x),
        functional.glu(x, 1),
        functional.hardswish(x),
        functional.silu(x),
        functional.leaky_relu(x),
        functional.relu6(4 * x),
        x.softmax(1),
        x.log_softmax(2),
    ),
    "norms": lambda x, y: (
        functional.layer_norm(x, [5, 6], y[0, 0], y[0, 1]),
        functional.rms_norm(x, [6]),
        functional.instance_norm(x),
        functional.group_norm(x, 2, y[0, :, 0, 0], y[0, :, 0, 1]),
        functional.normalize(x),
        x.var(1),
        x.mean((2, 3)),
        x.sum(),
        x.amax(1),
    ),
    "choices": lambda x, y: (
        torch.where(x > y, x, 0.5),
        x.masked_fill(torch.logical_or(x <= 0, torch.logical_not(y != 1)), -3),
        (x >= y).float(),
        x.argmax(1).float(),
        x.argmin().float(),
        x.max(2).values,
        x / y,
        torch.maximum(x, y),
        x.clamp(-0.5, 0.2),
    ),
    "movement": lambda x, y: (
        x.flip(1, 3),
        x.roll((1, -2), (2, 3)),
        x.cumsum(2),
        x[:, 1:, ::2],
        torch.cat([x, y] * 6, 2),
        x.permute(3, 1, 0, 2),
        functional.pad(x, (1, 2, 0, 1), "reflect"),
        functional.pad(x, (1, 0), value=2),
        x.index_select(3, torch.tensor([5, 0])),
        torch.slice_scatter(x, y[:, :2], 1, 1, 3),
        torch.ones_like(x) + torch.arange(6) * x,
    ),
    "images": lambda x, y: (
        functional.max_pool2d(x, 3, 2, 1),
        functional.avg_pool2d(x, 2),
        functional.adaptive_avg_pool2d(x, (2, 4)),
        functional.interpolate(x, (7, 4)),
        functional.interpolate(x, (7, 4), mode="bilinear"),
        functional.pixel_shuffle(x, 2),
    ),
    "attention": lambda x, y: (
        functional.scaled_dot_product_attention(x, y, x, is_causal=True),
        x @ y.transpose(2, 3),
        functional.scaled_dot_product_attention(x, y, y, attn_mask=x[..., :5] > -2),
    ),
}


def check_against(module, rows, tmp_path):
    save(module, rows[0], tmp_path / "model.pt2")
    ours, manifest = compile_whole((tmp_path / "model.pt2").read_bytes(), tmp_path)
    assert not manifest["whole_model"]["missing_kernels"]
    with torch.no_grad():
        expected = [[y.clone() for y in torch.utils._pytree.tree_leaves(module(*row))] for row in rows]
    for run in (litert, micro):
        for results, wanted in zip(run(ours, [[x.numpy() for x in row] for row in rows]), expected, strict=True):
            for index, (result, y) in enumerate(zip(results, wanted, strict=True)):
                # LiteRT's float softmax and sigmoid are approximations.
                np.testing.assert_allclose(result, y, rtol=1e-4, atol=1e-4, err_msg=f"{run.__name__}, output {index}")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float_operators(name, tmp_path):
    torch.manual_seed(0)
    check_against(Function(FUNCTIONS[name]), [(torch.randn(2, 4, 5, 6), torch.randn(2, 4, 5, 6))], tmp_path)


def test_float_layers_keep_their_weights(tmp_path):
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(4, 6, 3, 2, 1, groups=2),
        nn.BatchNorm2d(6),
        nn.PReLU(6),
        nn.Conv2d(6, 12, 3, padding=1, groups=6),
    ]
    layers += [nn.ConvTranspose2d(12, 4, 3, 3, 1), nn.Flatten(2), nn.Linear(49, 5)]
    check_against(nn.Sequential(*layers).eval(), [(torch.randn(1, 4, 5, 6),)], tmp_path)


@pytest.mark.parametrize("style", ["copy", "views"])
def test_state_becomes_variables(style, tmp_path):
    torch.manual_seed(0)
    check_against(Streaming(style), [(torch.randn(1, 2, 4),) for _ in range(4)], tmp_path)


@pytest.mark.parametrize("target", ["imxrt700", "mcxn94x", "cpu"])
@pytest.mark.parametrize(("name", "shape", "low", "arguments"), test_operators.CASES)
def test_every_operator_of_the_npu(name, shape, low, arguments, target, tmp_path):
    b = test_operators.build(name, shape, low, arguments)
    steps = test_operators.COMPOSITE_STEPS if test_operators.is_composite(name) and target != "cpu" else 1
    check(b, compile_whole(b.proto(), tmp_path, f"--target={target}")[0], steps)


def test_what_stays_on_the_cpu_stays_in_8_bits(b, tmp_path):
    x = b.quantized(b.conv(b.input([1, 3, 8, 8]), 4))
    b.returns(b.quantized(b.op("abs", self=x)))
    ours, manifest = compile_whole(b.proto(), tmp_path, "--keep-op=convolution", "--quantized-io")
    assert (len(manifest["fallbacks"]), {"QUANTIZE", "DEQUANTIZE"} & set(operators_of(ours))) == (1, set())


def test_an_operator_without_builtins_is_named(tmp_path):
    save(Function(lambda x, y: torch.igamma(x, y)), (torch.randn(3), torch.randn(3)), tmp_path / "model.pt2")
    run = run_on((tmp_path / "model.pt2").read_bytes(), tmp_path, "--emit=tflite")
    assert (run.returncode, "aten.igamma" in run.stderr) == (5, True)


@pytest.mark.parametrize("dim_order", [(), CHANNELS_LAST])
def test_images_are_channels_last_on_request(b, dim_order, tmp_path):
    b.returns(b.quantized(b.conv(b.input([1, 3, 8, 6], dim_order=dim_order), 4)))
    plain, _ = compile_whole(b.proto(), tmp_path)
    check(b, plain)
    ours, _ = compile_whole(b.proto(), tmp_path, "--layout-conversion=runtime")
    x = b.nodes[0].value
    assert "TRANSPOSE" not in operators_of(ours)
    assert np.array_equal(np.moveaxis(micro(ours, [[np.moveaxis(x, 1, 3)]])[0][0], 3, 1), micro(plain, [[x]])[0][0])


def test_the_arena_is_what_tflite_micro_plans(graph, tmp_path):
    for model in (graph, EXAMPLE):
        ours, manifest = compile_whole(model, tmp_path)
        assert manifest["whole_model"]["planned_bytes"] == micro_arena(ours)


def test_the_header_holds_the_model_and_the_resolver_its_operators(graph, tmp_path):
    ours, manifest = compile_whole(graph, tmp_path, "--emit=c-header")
    source = '#include <stdio.h>\n#include "model_tflite.h"\n'
    source += "int main(void) { fwrite(model_tflite, 1, MODEL_TFLITE_SIZE, stdout); }"
    subprocess.run(["gcc", "-Wall", "-Werror", "-Iout", "-xc", "-"], input=source, cwd=tmp_path, text=True, check=True)
    assert subprocess.run([tmp_path / "a.out"], capture_output=True, check=True).stdout == ours
    resolver, operators = (tmp_path / "out/model_op_resolver.h").read_text(), sorted(set(operators_of(ours)))
    assert manifest["whole_model"]["operators"] == operators
    assert [name.upper() for name in re.findall(r"resolver.Add(\w+)", resolver)] == [
        name.replace("_", "") for name in operators
    ]
    assert f"MicroMutableOpResolver<{len(operators)}>" in resolver
    run_on(graph, tmp_path).check_returncode()
    assert not any(name.startswith("model") for name in files_in(tmp_path / "out"))


@pytest.mark.parametrize("chip", CHIPS)
def test_every_chip_takes_a_pytorch_model_and_says_what_was_assumed(chip, tmp_path):
    run = run_on(EXAMPLE, tmp_path, f"--target={chip}")
    manifest, is_assumed = manifest_of(tmp_path), chip != "imxrt700"
    assert (len(manifest["partitions"]), list(reasons_of(manifest))) == (1, ["aten.log_softmax.int"])
    assert ("assumed" in run.stdout, "assumed" in manifest["assumptions"], "whole_model" in manifest) == (
        is_assumed,
    ) * 3
    assert run_on(EXAMPLE, tmp_path, f"--target={chip}", "--emit=pte").returncode == (2 if is_assumed else 5)


def test_an_assumed_limit_is_not_given_as_nxps(b, tmp_path):
    b.returns(b.quantized(b.op("_softmax", self=b.input([1, 40000]), dim=-1, half_to_float=False)))
    for chip in ("imxrt700", "imx95"):
        _, manifest = compile_whole(b.proto(), tmp_path, f"--target={chip}")
        assert ("only assumed" in manifest["fallbacks"][0]["reasons"][0]["message"]) == (chip == "imx95")


def test_an_operator_that_is_not_listed_for_mcx_n_is_spelled_or_left_to_the_converter(b, tmp_path):
    b.returns(b.quantized(b.op("hardswish", self=b.quantized(b.conv(b.input([1, 3, 8, 8]), 4)))))
    ours, manifest = compile_whole(b.proto(), tmp_path, "--target=mcxn94x")
    assert (manifest["fallbacks"], "HARD_SWISH" in operators_of(ours)) == ([], False)
    check(b, ours)
    ours, manifest = compile_whole(b.proto(), tmp_path, "--target=mcxn94x", "--rewrites=exact")
    assert (list(reasons_of(manifest).values()), "HARD_SWISH" in operators_of(ours)) == (
        [["unsupported_operator"]],
        True,
    )


def test_the_converter_gets_the_whole_model(converter, graph, tmp_path):
    ours, manifest = compile_whole(graph, tmp_path, converter.flag, "--target=imx95")
    assert [(run["target"], run["operators"]) for run in converter.runs] == [("imx95", operators_of(ours))]
    assert ports_of(ours)[0][0][0] == manifest["inputs"][0]["name"]
    assert operators_of((tmp_path / "out/model_neutron.tflite").read_bytes()) == ["NeutronGraph"]


def test_python_gives_a_tflite_for_a_chip_without_executorch(tmp_path):
    program = torch.export.load(ROOT / "examples/keyword_spotter.pt2")
    with Daemon(tmp_path) as daemon:
        result = nf.compile(program, target="imx95", server=daemon.address)
    assert ("CONV_2D" in operators_of(result.tflite), "assumed" in result.summary(), result.deployable) == (
        True,
        True,
        False,
    )


def test_inspect_lists_a_plain_tflites_operators_as_the_cpus(tmp_path):
    ours, _ = compile_whole((ROOT / "examples/keyword_spotter.pt2").read_bytes(), tmp_path)
    found = json.loads(nforge("inspect", tmp_path / "out/model.tflite", "--json").stdout)
    assert (found["kind"], found["operators"]) == ("LiteRT model", operators_of(ours))


def test_inspect_describes_what_is_not_converted(tmp_path):
    found = json.loads(nforge("inspect", ROOT / "examples/keyword_spotter.pt2", "--json").stdout)
    assert (found["kind"], len(found["inputs"]), "aten.conv2d.default" in found["operators"]) == (
        "PyTorch export",
        1,
        True,
    )
    run_on(EXAMPLE, tmp_path).check_returncode()
    text = nforge("inspect", tmp_path / "out/partition_0.tflite").stdout
    assert ("CONV_2D" in text, "On the CPU" in text) == (True, False)


def attention(b):
    query, key, value = (b.input([2, 12, 8]) for _ in range(3))
    return b.op("scaled_dot_product_attention", query=query, key=key, value=value)


@pytest.mark.parametrize(
    ("make", "steps"),
    [(lambda b: b.op("layer_norm", input=b.input([6, 32]), normalized_shape=[32]), 3), (attention, 4)],
    ids=["norm", "attention"],
)
def test_norms_and_attention_are_whole_on_mcx_n(make, steps, b, tmp_path):
    ours, manifest = compile_whole(b.returns(make(b)).proto(), tmp_path, "--target=mcxn94x")
    assert (manifest["fallbacks"], {"MEAN", "RSQRT", "REDUCE_MAX"} & set(operators_of(ours))) == ([], set())
    check(b, ours, steps)
