"""The scratch estimate, against what NXP's converter really asked for on its published models."""

import os
from pathlib import Path

import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.support.builder import CHANNELS_LAST, Builder
from tests.support.compiled import Compiled
from tests.support.litert import Model

CONVERTER = Path(os.environ["NFORGE_SHARED"]) / "converter"


def rebuild(model):
    """A graph with the layers of a chain-shaped model, padded as a port to PyTorch would have it."""
    b = Builder()
    n, h, w, c = map(int, model.operators[0].inputs[0].shape)
    x = b.input([n, c, h, w], dim_order=CHANNELS_LAST)
    for op in model.operators:
        options, out = op.options, [int(size) for size in op.output.shape]
        if op.name.endswith("CONV_2D"):
            kernel, stride = [int(k) for k in op.inputs[1].shape[1:3]], [options.strideH, options.strideW]
            excess = [
                max((m - 1) * s + k - n, 0) for m, s, k, n in zip(out[1:3], stride, kernel, x.shape[2:], strict=True)
            ]
            x = b.op(
                "constant_pad_nd", x.quant, self=x, pad=[side for e in excess[::-1] for side in (e // 2, e - e // 2)]
            )
            x = b.quantized(b.conv(x, out[3], kernel, stride, groups=1 if op.name == "CONV_2D" else x.shape[1]))
        elif op.name == "AVERAGE_POOL_2D":
            x = b.op(
                "avg_pool2d",
                x.quant,
                self=x,
                kernel_size=[options.filterHeight, options.filterWidth],
                stride=[options.strideH, options.strideW],
            )
        elif op.name == "FULLY_CONNECTED":
            x = b.quantized(b.linear(b.op("view_copy", x.quant, self=x, size=[1, -1]), out[-1]))
        assert x.value.size == op.output.shape.prod(), op.name
    return b.returns(x)


@pytest.mark.parametrize("name", ["cifarnet", "ds_cnn_s", "mobilenet_v1_025_128"])
def test_scratch(name):
    converted = schema.ModelT.InitFromPackedBuf((CONVERTER / f"{name}.imxrt700.tflite").read_bytes(), 0)
    (graph,) = converted.subgraphs
    (neutron,) = (op for op in graph.operators if converted.operatorCodes[op.opcodeIndex].customCode == b"NeutronGraph")
    real = graph.tensors[neutron.outputs[-1]].shape.prod()
    estimate = Compiled(rebuild(Model((CONVERTER / f"{name}.input.tflite").read_bytes()))).manifest["totals"][
        "scratch_bytes"
    ]
    print(f"\n{name}: estimated {estimate}, real {real}")
    assert estimate == real
