"""verify() finds each wrong layer, and blames no right one."""

import dataclasses

import flatbuffers
import numpy as np
import pytest
import torch
import torchvision
from ai_edge_litert import schema_py_generated as schema
from torch import nn

import neutron_forge as nf
from tests.python.models import Lambda, assert_only_rounding_differs, samples, with_statistics
from tests.support.litert import Model


def cnn():
    def run(m, x):
        y = m.pool(m.stem(x))
        y = y + m.block(y)
        return m.head((y * m.gate(y.mean((2, 3), keepdim=True)).sigmoid()).flatten(1)).softmax(1)

    return Lambda(
        run,
        stem=nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()),
        pool=nn.MaxPool2d(2),
        block=nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Hardswish(), nn.Conv2d(8, 8, 1)),
        gate=nn.Conv2d(8, 8, 1),
        head=nn.Linear(128, 6),
    ), (1, 3, 10, 10)


def detector():
    def run(m, x):
        fine = m.stem(x).relu()
        both = torch.cat([fine, m.up(m.down(fine).tanh())], 1)
        return torch.cat([m.boxes(both).sigmoid() * 320, m.scores(both).sigmoid()], 1).flatten(2)

    return Lambda(
        run,
        stem=nn.Conv2d(3, 6, 3, padding=1),
        down=nn.Conv2d(6, 6, 3, 2, 1),
        up=nn.Upsample(scale_factor=2),
        boxes=nn.Conv2d(12, 4, 1),
        scores=nn.Conv2d(12, 10, 1),
    ), (1, 3, 8, 8)


def recurrent():
    def run(m, x):
        m.h.copy_(h := m.cell(x, m.h))
        return m.head(h)

    return Lambda(run, cell=nn.GRUCell(7, 24), head=nn.Linear(24, 5), h=nn.Buffer(torch.zeros(1, 24))), (1, 7)


# Operators that take the same options and parameters as these, and compute something else.
OTHERS = {"ADD": "SUB", "SUB": "ADD", "MUL": "ADD", "MAX_POOL_2D": "AVERAGE_POOL_2D", "HARD_SWISH": "ABS"}


def corrupted(data, index):
    """The model with one operator wrong, and all shapes as they were."""
    model = Model(data)
    op, graph = model.operators[index], model.graph
    stored = graph.operators[index]
    if op.name.endswith(("CONV_2D", "FULLY_CONNECTED")):
        buffer = model.model.buffers[op.inputs[1].buffer]
        buffer.data = (-buffer.data.view(np.int8)).view(np.uint8)
    elif op.name in OTHERS:
        stored.opcodeIndex = add_code(model, OTHERS[op.name])
        if op.name in ("ADD", "SUB", "MUL"):
            stored.builtinOptions, stored.builtinOptionsType = None, 0
    else:
        # Its result is mirrored.
        axis = int(np.argmax(op.output.shape))
        model.model.buffers.append(schema.BufferT())
        model.model.buffers[-1].data = np.int32([axis]).view(np.uint8)
        axes, between, reverse = schema.TensorT(), schema.TensorT(), schema.OperatorT()
        axes.shape, axes.type, axes.buffer = [1], schema.TensorType.INT32, len(model.model.buffers) - 1
        between.shape, between.type, between.quantization = op.output.shape, op.output.type, op.output.quantization
        graph.tensors += [axes, between]
        reverse.opcodeIndex, reverse.outputs = add_code(model, "REVERSE_V2"), stored.outputs
        reverse.inputs, stored.outputs = [len(graph.tensors) - 1, len(graph.tensors) - 2], [len(graph.tensors) - 1]
        graph.operators.insert(index + 1, reverse)
    builder = flatbuffers.Builder()
    builder.Finish(model.model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def add_code(model, name):
    code = schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
    model.model.operatorCodes.append(code)
    return len(model.model.operatorCodes) - 1


@pytest.mark.parametrize("make", [cnn, detector, recurrent])
def test_each_wrong_layer_is_found(make):
    model, shape = make()
    inputs = [(3 * x,) for (x,) in samples(shape, count=6)]
    program = nf.quantize(with_statistics(model), inputs)
    result = nf.compile(program)
    verification = nf.verify(program, inputs, result)
    assert (verification.ok, verification.ran_pte, verification.ran_sequence) == (True, True, make is recurrent)
    modules = {
        node.name: next(reversed((node.meta.get("nn_module_stack") or {0: [""]}).values()))[0]
        for node in program.graph.nodes
    }
    count = 0
    for partition in result.partitions:
        for index, layer in enumerate(partition.layers):
            artifacts = {**result.artifacts, partition.litert: corrupted(result.artifacts[partition.litert], index)}
            verification = nf.verify(program, inputs, dataclasses.replace(result, artifacts=artifacts))
            assert not verification.ok and verification.first_divergence, layer
            if layer.macs:
                assert verification.first_divergence.module == modules[layer.node], (layer, verification)
            count += 1
    assert count >= 10


def test_one_wrong_channel_among_many_is_found():
    inputs = samples((1, 4, 2, 2))
    program = nf.quantize(nn.Conv2d(4, 4000, 1), inputs)
    result = nf.compile(program)
    model = Model(result.artifacts["partition_0.tflite"])
    weights = model.model.buffers[model.operators[model.names.index("CONV_2D")].inputs[1].buffer].data.view(np.int8)
    wrong = np.concatenate([-weights[:4], weights[4:]])
    artifacts = {**result.artifacts, "partition_0.tflite": model.data.replace(weights.tobytes(), wrong.tobytes())}
    verification = nf.verify(program, inputs, dataclasses.replace(result, artifacts=artifacts))
    assert verification.outputs[0].relative < verification.max_relative and not verification.ok


@pytest.mark.parametrize("target", ["imxrt700", "cpu"])
def test_a_wrong_cpu_part_is_found(target):
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 6), nn.Linear(6, 8))
    inputs = samples((3, 8))
    program = nf.quantize(model, inputs, keep_float=["1"])
    result = nf.compile(program, target=target)
    assert nf.verify(program, inputs, result).ok
    (gains,) = [x.numpy() for x in program.state_dict.values() if x.shape == (6, 8)]
    artifacts = {**result.artifacts, "model.pte": result.pte.replace(gains.tobytes(), gains[::-1].tobytes())}
    verification = nf.verify(program, inputs, dataclasses.replace(result, artifacts=artifacts))
    assert not verification.ok and (target == "cpu" or verification.first_divergence.module == "1")


def test_what_is_not_compared_on_its_own_is_announced():
    inputs = samples((1, 2, 6, 6))
    program = nf.quantize(nn.Sequential(nn.Conv2d(2, 2, 1), nn.ZeroPad2d(1), nn.Conv2d(2, 2, 3)), inputs)
    verification = nf.verify(program, inputs, nf.compile(program, emit=None))
    assert (verification.ok, verification.merged, verification.ran_pte) == (True, ["pad"], False)
    assert "together with the layer after them: pad" in str(verification) and "ran on PyTorch" in str(verification)


NETWORKS = [
    "resnet18",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "efficientnet_b0",
    "squeezenet1_1",
    "shufflenet_v2_x0_5",
    "mnasnet0_5",
    "regnet_y_400mf",
    "lraspp_mobilenet_v3_large",
    "deeplabv3_mobilenet_v3_large",
]


@pytest.mark.parametrize("name", NETWORKS)
def test_no_right_layer_is_blamed(name):
    options = {"weights_backbone": None} if name.endswith("large") else {}
    model, images = torchvision.models.get_model(name, **options), torch.randn(8, 3, 64, 64)
    # Untrained, its signal would die out.
    torch.optim.swa_utils.update_bn([images], model)
    inputs = list(images[:2].split(1))
    program = nf.quantize(model, inputs)
    verification = nf.verify(program, inputs)
    assert_only_rounding_differs(verification)
    assert verification.ran_pte
    count = sum(str(node.target) == "quantized_decomposed.quantize_per_tensor.default" for node in program.graph.nodes)
    assert len(verification.layers) + len(verification.merged) == count + len(verification.outputs)
