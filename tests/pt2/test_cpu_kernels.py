"""Every operator that a .pte can run on the CPU gives PyTorch's result on ExecuTorch's runtime."""

import json
import re
import zipfile

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.compiler import test_operators
from tests.support.builder import CHANNELS_LAST
from tests.support.manual import CPU_OPERATORS
from tests.support.pte import as_tensor, compile_program, load

aten = torch.ops.aten
SHAPE = (2, 4, 3, 5)


@pytest.mark.parametrize(("name", "shape", "low", "arguments"), test_operators.CASES)
def test_operators_that_the_npu_has_too(tmp_path, name, shape, low, arguments):
    for dim_order in [(), CHANNELS_LAST][: 1 + (len(shape) == 4 and shape[1] > 1)]:
        b = test_operators.build(name, shape, low, arguments, dim_order)
        (tmp_path / "graph.pb").write_bytes(b.proto().SerializeToString())
        pte, _ = compile_program(tmp_path / "graph.pb", tmp_path, "--target=cpu")
        results = load(pte)(*(as_tensor(node.value, node.dim_order) for node in b.nodes if node.op == "input"))
        for result, expected in zip(results, b.outputs, strict=True):
            np.testing.assert_allclose(result.numpy(), expected.value, atol=1.01 * expected.quant.scale, strict=True)
            assert np.mean(result.numpy() != expected.value) < 0.3


def attention(x, y, **more):
    return functional.scaled_dot_product_attention(x, y, y.flip(2), **more)


UNARY = "sin cos tan atan sinh cosh sqrt reciprocal erf expm1 log1p log2 log10 floor ceil round sign square gelu elu"
UNARY += " trunc isnan isinf mish log_sigmoid softplus"
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
STATISTICS = torch.linspace(0.5, 2, 4)
GROUPS = {
    "unary": lambda x, y: (
        [getattr(aten, name)(x.abs() + 0.1) for name in UNARY.split()]
        + [functional.gelu(x, approximate="tanh"), functional.elu_(x * 2), functional.mish(x * 2, inplace=True)]
        + [functional.softplus(x * 40), functional.softplus(x, 3, 1)]
    ),
    "binary": lambda x, y: [x**2, x.abs() ** y, torch.atan2(x, y), x / y, 2**x, torch.outer(x[0, 0, 0], y[0, 0, 0])],
    "rounded division": lambda x, y: [
        *(torch.div(x, other, rounding_mode=mode) for other in (y, -0.3) for mode in ("floor", "trunc", None)),
        (x * 2).div_(y, rounding_mode="floor"),
        aten.div.Scalar_mode(x, 0.3, rounding_mode="trunc"),
        x // y,
        (x * 9).long() // -2,
        torch.div((x * 9).int(), 4, rounding_mode="trunc"),
        *(function(x, other) for function in (torch.remainder, torch.fmod) for other in (y, -0.3)),
        (x * 9).long() % -4,
    ],
    "comparisons": lambda x, y: [getattr(aten, name)(x, other) for name in COMPARISONS for other in (y, 0.5)],
    "logic": lambda x, y: [
        aten.logical_and(x > 0, y > 0),
        aten.logical_or(x > 0, y > 0),
        aten.logical_not(x > 0),
        (x > 0).any(1),
        ~(x > 0) & (y > 0) | (x > y),
        torch.bitwise_or(torch.bitwise_and(x > 0, y > 0), x > 1),
    ],
    "selection": lambda x, y: [
        *(torch.where(x > 0, a, b) for a in (x, 2.0) for b in (y, -1.5)),
        x.masked_fill(y > 0, 3),
        (x * 2).masked_fill_(y > 0, -3),
        x.masked_fill(y > 0, y.sum()),
        (x * 2).masked_fill_(y > 0, y.sum()),
        *(function(x, diagonal) for function in (torch.tril, torch.triu) for diagonal in (0, 1, -1, 9, -9)),
    ],
    "filling": lambda x, y: [
        aten.fill(x, 2),
        aten.fill(x, y.sum()),
        (x * 2).fill_(3),
        (x * 2).fill_(y.sum()),
        (x * 2).zero_(),
        torch.zeros_like(x),
        aten.zero(x),
        torch.empty_like(x).fill_(1),
        x.new_empty(2).fill_(1),
        x.new_zeros(2, 3),
        x.new_ones(2, dtype=torch.int64),
        x.new_full([3], -2.5),
        torch.ones_like(x),
        torch.full_like(x, 1.5),
        x + torch.arange(5),
        x + torch.arange(1, 6),
        x + torch.arange(0, 10, 2),
    ],
    "extremes": lambda x, y: [
        *x.max(1),
        *x.min(2, True),
        x.max(),
        x.min(),
        x.argmax(),
        x.argmin(3),
        *x.topk(2),
        x.cumsum(2),
        x.var((1, 2)),
        x.var(3, correction=0),
    ],
    "softmax": lambda x, y: [x.log_softmax(1), aten._log_softmax(x, 2, False), functional.glu(x, 1)],
    "norms": lambda x, y: [
        functional.layer_norm(x, (3, 5), y[0, 0], y[1, 1]),
        *aten.native_layer_norm(x, (5,), None, None, 1e-3),
        functional.group_norm(x, 2, STATISTICS, STATISTICS),
        *aten.native_group_norm(x, None, None, 2, 4, 15, 2, 1e-3),
        functional.batch_norm(x, STATISTICS, STATISTICS, STATISTICS),
        aten._native_batch_norm_legit_no_training(x, None, None, STATISTICS, STATISTICS, 0.1, 1e-3)[0],
        functional.instance_norm(x, weight=STATISTICS, bias=STATISTICS),
        functional.instance_norm(x, STATISTICS, STATISTICS, use_input_stats=False),
        functional.rms_norm(x, (3, 5), y[0, 0]),
        functional.normalize(x),
        torch._weight_norm(x, y[:, :1, :1, :1].clone()),
        torch._weight_norm(x, y[:1, :, :1, :1].clone(), 1),
        *(torch.linalg.vector_norm(x, order, (1, 3)) for order in (0, 1, 2, 3, torch.inf, -torch.inf)),
    ],
    "indexing": lambda x, y: [
        functional.embedding(y.argmax(2), x[0, 0]),
        x.index_select(1, y[0, 0].argmax(0)),
        x.gather(3, y.argmax(3, True)),
        x.flip(1, 3),
        x.roll(2),
        x.roll((1, 2), (1, 3)),
        x.slice_scatter(y[:, :2], 1, 1, None, 2),
        x.select_scatter(y[0], 0, 1),
        (x * 3).to(torch.int32),
        x.type_as(y.argmax()),
        x[:, [2, -1]],
        x[[1, 0], :, [0, 2]],
        x.index_put([torch.tensor([1, 1])], y, accumulate=True),
        (x * 2).index_put_([y > 0], torch.tensor(1.5)),
        aten.index_put_(x * 2, [None, torch.tensor([-1, 0])], y[:, :2]),
        x.index_copy(3, torch.tensor([4, 1]), y[..., :2]),
        (x * 2).index_copy_(1, torch.tensor([2]), y[:, :1]),
    ],
    "padding": lambda x, y: [functional.pad(x, (1, 2, 2, 0), mode) for mode in ("reflect", "replicate", "circular")],
    "padding a long axis": lambda x, y: [
        functional.pad(x.flatten(1).repeat(1, 80)[None], amounts, mode)
        for mode in ("reflect", "replicate", "circular")
        for amounts in [(3, 2), (-2, 5), (0, -1)]
    ],
    "cutting": lambda x, y: [
        *(functional.pad(x, (-1, 2, 1, -1), mode) for mode in ("constant", "reflect", "replicate", "circular")),
        aten.constant_pad_nd(x, (-5, 2), 1.5),
        aten.constant_pad_nd(x, (-1, -2)),
        aten.reflection_pad2d(x, (-1, 2, 1, -1)),
        aten.replication_pad1d(x[0], (2, -3)),
        x.narrow(-1, -3, 2),
    ],
    "cells": lambda x, y: [
        aten.rnn_tanh_cell(x[0, 0], y[0, 0, :, :3], y[1, 0], y[1, 1, :, :3]),
        aten.rnn_relu_cell(x[0, 0], y[0, 0, :, :3], y[1, 0], y[1, 1, :, :3], y[0, 1, :, 0], y[0, 2, :, 0]),
        aten.gru_cell(
            x[0, 0],
            y[0, 0, :, :2],
            y[1, :2].flatten(0, 1),
            y[0, :2, :, :2].flatten(0, 1),
            y.flatten()[:6],
            y.flatten()[6:12],
        ),
        *aten.lstm_cell(x[0, 0], [y[0, 0, :, :3], y[0, 1, :, :3]], y[1].flatten(0, 1), y[0, ..., :3].flatten(0, 1)),
    ],
    "attention": lambda x, y: [
        attention(x, y),
        attention(x, y, is_causal=True, scale=0.3),
        attention(x, y, attn_mask=y[0, 0, :, :3]),
        attention(x, y[:, :1]),
        attention(x, y, attn_mask=torch.tensor([[True, False, True], [False] * 3, [True] * 3])),
    ],
    "linear": lambda x, y: [
        functional.linear(x[0, 0, :1], y[0, 0], y[0, 0, :, 0]),
        x @ y[0, 0, 0],
        torch.baddbmm(x[0, 0, :, :3], x[0], y[0].transpose(1, 2), beta=2, alpha=-0.5),
        torch.baddbmm(x[0, 0, :, :3], x[0], y[0].transpose(1, 2)),
        x[0, 0, 0] @ y.transpose(2, 3),
    ],
    "per channel": lambda x, y: [
        torch.ops.quantized_decomposed.quantize_per_channel(
            x, STATISTICS / 64, torch.ones(4, dtype=torch.int32), 1, -128, 127, torch.int8
        )
    ],
}


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y):
        return tuple(self.function(x, y))


@pytest.fixture(scope="module")
def inputs():
    return torch.randn(2, *SHAPE, generator=torch.Generator().manual_seed(0)).clone().unbind()


@pytest.fixture(scope="module")
def archives(inputs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("archives")
    for name, function in GROUPS.items():
        torch.export.save(
            torch.export.export(Function(function), tuple(x.clone() for x in inputs)), folder / f"{name}.pt2"
        )
    return folder


@pytest.mark.parametrize("name", GROUPS)
def test_operators_that_only_the_cpu_has(name, inputs, archives, tmp_path):
    pte, _ = compile_program(archives / f"{name}.pt2", tmp_path, "--target=cpu")
    torch.testing.assert_close(load(pte)(*(x.clone() for x in inputs)), GROUPS[name](*inputs), atol=1e-5, rtol=1e-4)


def test_the_cases_cover_the_manual(archives):
    covered = {node.op for case in test_operators.CASES for node in test_operators.build(*case.values).nodes}
    for path in archives.iterdir():
        with zipfile.ZipFile(path) as archive:
            program = json.loads(archive.read(f"{path.stem}/models/model.json"))
        covered |= {re.sub(r"^torch\.ops\.", "", node["target"]) for node in program["graph_module"]["graph"]["nodes"]}
    assert CPU_OPERATORS - covered == set()
