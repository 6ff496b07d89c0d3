"""Under a budget of SRAM, layers run in strips and give the same bits."""

import numpy as np
import pytest

from tests.formats.runtimes import compile_whole, litert, micro, random_inputs
from tests.support.budgets import check_under_budget, reachable, scratch_of
from tests.support.builder import CHANNELS_LAST, Builder
from tests.support.compiled import Compiled, manifest_of, nforge, run_on
from tests.support.daemon import Daemon
from tests.support.protos import ROOT
from tests.support.pte import Preview, as_tensor, compile_program
from tests.support.samples import bottleneck


def conv(channels=16, **more):
    return lambda b, x: b.quantized(b.conv(x, channels, **more))


def same(op, **more):
    return lambda b, x: b.op(op, x.quant, self=x, **more)


def resize(mode, size=(74, 58), **more):
    return lambda b, x: b.op(
        f"upsample_{mode}2d.vec", x.quant, input=x, output_size=list(size), scale_factors=None, **more
    )


MIDDLES = {
    "conv": conv(padding=1),
    "conv without padding": conv(kernel=(5, 3)),
    "strided conv": conv(stride=2, padding=1),
    "conv that skips rows": conv(kernel=(1, 1), stride=2),
    "dilated conv": conv(dilation=2, padding=2),
    "depthwise conv": conv(groups=16, kernel=(5, 5), padding=2),
    "transposed conv": conv(4, transposed=True, kernel=(2, 2), stride=2),
    "overlapping transposed conv": conv(4, transposed=True, stride=2, padding=1, output_padding=1),
    "max pool": same("max_pool2d", kernel_size=[3, 3], stride=[1, 1], padding=[1, 1]),
    "average pool": same("avg_pool2d", kernel_size=[3, 3], stride=[2, 2], padding=[1, 1]),
    "average pool without its padding": same(
        "avg_pool2d", kernel_size=[3, 3], stride=[1, 1], padding=[1, 1], count_include_pad=False
    ),
    "nearest resize": resize("nearest"),
    "bilinear resize": resize("bilinear", align_corners=False),
    "resize by the corners": resize("bilinear", (73, 57), align_corners=True),
    "pad": same("constant_pad_nd", pad=[1, 2, 3, 2]),
    "mirror": same("pad", pad=[1, 2, 3, 2], mode="reflect"),
    "slice": same("slice_copy.Tensor", dim=2, start=3, end=30),
    "channels joined": lambda b, x: b.op("cat", x.quant, tensors=[x, x], dim=1),
    "rows joined": lambda b, x: b.op("cat", x.quant, tensors=[x, x], dim=2),
    "residual": lambda b, x: b.op("add.Tensor", self=x, other=conv(padding=1)(b, x)),
    "constant operand": lambda b, x: b.op("mul.Tensor", self=x, other=b.quantized_constant(b.random.random([37, 1]))),
    "function": lambda b, x: b.op("gelu", self=x),
    "softmax": lambda b, x: b.op("softmax.int", self=x, dim=1),
}


def check_whole_model(b, budget, tmp_path):
    plain, _ = compile_whole(b.proto(), tmp_path)
    tiled, _ = compile_whole(b.proto(), tmp_path, f"--max-sram={budget}")
    rows = random_inputs(plain, 1)
    assert tiled != plain
    assert np.array_equal(micro(tiled, rows), micro(plain, rows))


@pytest.mark.parametrize("middle", MIDDLES)
@pytest.mark.parametrize("share", [0.6, 0.01])
def test_a_wide_middle(b, middle, share, tmp_path):
    x = conv(kernel=(1, 1))(b, b.input([1, 1, 37, 29], dim_order=CHANNELS_LAST))
    plain = Compiled(b.returns(conv(1, kernel=(1, 1))(b, MIDDLES[middle](b, x))))
    tiled = check_under_budget(plain, share)
    assert scratch_of(tiled) <= 0.6 * scratch_of(plain)
    check_whole_model(b, scratch_of(tiled), tmp_path)


def test_an_mlp_runs_by_rows(b, tmp_path):
    hidden = b.quantized(b.call("relu", self=b.linear(b.input([50, 8]), 128)))
    plain = Compiled(b.returns(b.quantized(b.linear(hidden, 8))))
    assert scratch_of(check_under_budget(plain, 0.3)) <= 0.3 * scratch_of(plain)
    check_whole_model(b, scratch_of(plain) // 3, tmp_path)


def test_attention_runs_by_heads_or_rows(b):
    q, k, v = (b.input(shape) for shape in ([4, 48, 4], [4, 4, 48], [4, 48, 4]))
    weights = b.op("softmax.int", self=b.op("bmm", self=q, mat2=k), dim=-1)
    plain = Compiled(b.returns(b.op("bmm", self=weights, mat2=v)))
    assert scratch_of(check_under_budget(plain, 0.4)) <= 0.4 * scratch_of(plain)


def test_a_wide_layer_before_a_global_pool(b):
    wide = conv(256, kernel=(1, 1))(b, b.input([1, 8, 7, 7], dim_order=CHANNELS_LAST))
    plain = Compiled(b.returns(b.op("mean.dim", wide.quant, self=wide, dim=[2, 3])))
    assert scratch_of(check_under_budget(plain, 0.3)) <= 0.3 * scratch_of(plain)


def test_strips_share_their_weights_and_are_timed(b):
    plain = Compiled(bottleneck(b))
    tiled = check_under_budget(plain, 0.25)
    assert tiled.manifest["tiling"]["plan"]["added_macs"] == tiled.partitions[0]["macs"] - plain.partitions[0]["macs"]
    assert tiled.manifest["totals"]["estimated_npu_seconds"] > plain.manifest["totals"]["estimated_npu_seconds"] > 0
    assert tiled.layers.count("CONV_2D") > 4 * plain.layers.count("CONV_2D")
    tiling = tiled.manifest["tiling"]
    assert tiling["plan"]["added_operators"] == len(tiled.models[0].names) - len(plain.models[0].names)
    assert tiling["scratch_bytes_before"] == [layer["scratch_bytes"] for layer in plain.partitions[0]["layers"]]
    assert convolution_buffers(tiled) == convolution_buffers(plain)


def convolution_buffers(compiled):
    (model,) = compiled.models
    (graph,) = model.model.subgraphs
    pairs = zip(model.names, graph.operators, strict=True)
    return len({graph.tensors[op.inputs[1]].buffer for name, op in pairs if name.endswith("CONV_2D")})


def test_a_model_that_fits_is_left_alone(b):
    plain = Compiled(bottleneck(b))
    roomy = Compiled(b, f"--max-sram={scratch_of(plain)}")
    assert "tiling" not in roomy.manifest
    assert roomy.partitions == plain.partitions


@pytest.mark.parametrize("flag", ["--target=imx95", "--rewrites=none"])
def test_no_strips_for_neutron_s_or_without_rewrites(b, flag, tmp_path):
    run = run_on(bottleneck(b).proto(), tmp_path, flag, "--max-sram=16KiB")
    assert (run.returncode, "strips" in run.stderr) == (5, False)


def test_each_explained_budget_can_be_met(b):
    explained = Compiled(bottleneck(b), "--explain-memory")
    plans = explained.manifest["memory_plans"]
    sizes = [plan["scratch_bytes"] for plan in plans]
    assert len(sizes) > 3 and sizes == sorted(set(sizes), reverse=True)
    assert (sizes[0], plans[0]["added_operators"]) == (scratch_of(explained), 0)
    assert "tiling" not in explained.manifest
    for size in sizes:
        assert f" {size} " in explained.summary
        assert scratch_of(Compiled(b, f"--max-sram={size}")) <= size


@pytest.mark.parametrize("emit", ["pte", "tflite"])
def test_a_total_budget(b, emit, tmp_path):
    graph, flag = bottleneck(b, 64).proto(), "--emit=" + emit.replace("pte", "preview-pte")

    def total(*flags):
        run_on(graph, tmp_path, flag, "--quantized-io", *flags).check_returncode()
        return manifest_of(tmp_path)["memory"]["sram"]["bytes"]

    budget = total() - 150_000
    assert total(f"--max-total-sram={budget}") <= budget
    least = reachable(graph, 1000, flag, "--quantized-io", flag="--max-total-sram")
    assert total(f"--max-total-sram={least}") <= least < budget
    refusal = run_on(graph, tmp_path, flag, "--quantized-io", "--max-total-sram=1000").stderr
    assert (f"takes an estimated {least} bytes" in refusal, "With layers in strips" in refusal) == (True, True)


@pytest.mark.parametrize("emit", ["preview-pte", "tflite"])
def test_a_missed_total_describes_no_strips_that_would_raise_it(emit, tmp_path):
    command = ["compile", ROOT / "examples/keyword_spotter.pt2", f"--emit={emit}", "--out", tmp_path / "out"]
    nforge(*command).check_returncode()
    total = manifest_of(tmp_path)["memory"]["sram"]["bytes"]
    run = nforge(*command, f"--max-total-sram={total - 1}")
    assert (run.returncode, f"takes an estimated {total} bytes" in run.stderr) == (5, True), run.stderr
    assert f"Strips would not help: the least that fits is --max-total-sram={total}." in run.stderr


def test_a_missed_scratch_credits_strips_only_if_they_lower_it(b, tmp_path):
    b.returns(b.quantized(b.conv(b.input([1, 8, 1, 1]), 8, (1, 1))))
    run = run_on(b.proto(), tmp_path, "--max-sram=1")
    assert f"Strips would not help: the least that fits is --max-sram={scratch_of(Compiled(b))}." in run.stderr
    assert "With layers in strips, the least" in run_on(bottleneck(Builder()).proto(), tmp_path, "--max-sram=1").stderr


def test_the_program_gives_the_same(tmp_path):
    b, results = bottleneck(Builder()), []
    (tmp_path / "graph.pb").write_bytes(b.proto().SerializeToString())
    for flags in ([], ["--max-sram=16KiB"]):
        pte, _ = compile_program(tmp_path / "graph.pb", tmp_path / "out", "--emit=preview-pte", *flags)
        results.append(Preview(pte)(as_tensor(b.nodes[0].value, CHANNELS_LAST))[0].numpy().copy())
    assert np.array_equal(*results)


def test_a_tflite_is_tiled_through_the_daemon(b, tmp_path):
    source, _ = compile_whole(bottleneck(b).proto(), tmp_path, "--quantized-io", "--layout-conversion=runtime")
    with Daemon(tmp_path) as daemon:
        tiled, manifest = compile_whole(source, tmp_path, daemon.flag, "--max-sram=16KiB")
    rows = random_inputs(source)
    assert manifest["whole_model"]["planned_bytes"] <= 16 << 10
    assert np.array_equal(litert(tiled, rows), litert(source, rows))


def test_branches_are_ordered_for_the_lowest_peak(b):
    x = b.input([1, 10])
    wide = [b.quantized(b.linear(x, 1000)) for _ in range(4)]
    narrow = [b.quantized(b.linear(y, 10)) for y in wide]
    compiled = Compiled(b.returns(*narrow)).check_whole(2)
    assert scratch_of(compiled) == 1000 + 4 * 10


def test_the_cpus_branches_are_ordered_too(b, tmp_path):
    x = b.float_input([1, 10])
    wide = [b.call("repeat", self=x, repeats=[100, 1]) for _ in range(4)]
    b.returns(*(b.call("sum.dim_IntList", self=y, dim=[0]) for y in wide))
    run_on(b.proto(), tmp_path, "--emit=preview-pte").check_returncode()
    assert manifest_of(tmp_path)["memory"]["planned_buffer"]["bytes"] < 2 * 4000
