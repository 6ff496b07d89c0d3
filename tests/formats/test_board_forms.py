"""The forms that NXP's build of TFLite Micro gets wrong are avoided, and a firmware can hold several models."""

import subprocess

import numpy as np
import pytest

from tests.formats.litert_maker import QUANT, Maker
from tests.formats.runtimes import (
    compile_whole,
    litert,
    micro,
    micro_arena,
    operators_of,
    parse,
    random_inputs,
    warnings_of,
)
from tests.support.compiled import run_on


def pool(shape, size, stride):
    return lambda b: b.op("max_pool2d", self=b.input(shape), kernel_size=[size] * 2, stride=[stride] * 2)


def pad(shape, amounts):
    return lambda b: b.op("constant_pad_nd", self=b.input(shape), pad=amounts, value=0)


def maximum(left, right):
    return lambda b: b.op("maximum", self=b.input(left), other=b.input(right))


CASES = {
    "tiled pool": pool([3, 4, 6, 6], 2, 2),
    "overlapping pool": pool([3, 4, 7, 6], 3, 2),
    "pad of 2 axes": pad([3, 4], [1, 2, 0, 3]),
    "pad of 5 axes": pad([2, 3, 2, 4, 3], [1, 0, 0, 2, 1, 1, 0, 0, 2, 0]),
    "maximum of 1 axis": maximum([9], [9]),
    "maximum of 5 axes": maximum([2, 3, 2, 4, 3], [2, 3, 1, 1, 3]),
    "mean of 3 axes": lambda b: b.op("mean.dim", self=b.input([2, 3, 4, 5]), dim=[0, 1, 3], keepdim=True),
    "sum of 3 axes apart": lambda b: b.op("sum.dim_IntList", self=b.input([2, 3, 2, 3, 2]), dim=[0, 2, 4]),
    "minimum along an axis": lambda b: b.op("amin", self=b.input([3, 4, 5]), dim=[1]),
}


def wrong_forms(data):
    graph = parse(data).subgraphs[0]
    for name, op in zip(operators_of(data), graph.operators, strict=True):
        first, last = (graph.tensors[op.inputs[i]].shape for i in (0, -1))
        is_wrong = (
            (name.endswith("POOL_2D") and first[0] > 1)
            or (name in ("PAD", "PADV2") and len(first) != 4)
            or (name in ("MAXIMUM", "MINIMUM") and not 2 <= len(first) <= 4)
            or (name in ("MEAN", "SUM") and last[0] > 2)
        )
        yield from [name] * (is_wrong or name == "REDUCE_MIN")


@pytest.mark.parametrize("name", CASES)
def test_another_form_gives_the_same_bits(name, b, tmp_path):
    graph = b.returns(CASES[name](b)).proto()
    ours, manifest = compile_whole(graph, tmp_path)
    assert (list(wrong_forms(ours)), "wrong_micro_kernel" in warnings_of(manifest)) == ([], False)
    rows = [[node.value for node in b.nodes if node.op == "input"]]
    for run in (litert, micro):
        assert np.abs(run(ours, rows)[0][0] - b.outputs[0].value).max() <= 1.01 * b.outputs[0].quant.scale


def test_a_model_that_is_not_rewritten_is_warned_of(tmp_path):
    m = Maker()
    source = m.returns(m.op("PAD", [m.input([3, 4]), m.constant(np.int32([[1, 1], [0, 2]]))], [5, 6]))
    _, manifest = compile_whole(source, tmp_path, "--rewrites=none")
    assert "wrong_micro_kernel" in warnings_of(manifest)
    ours, manifest = compile_whole(source, tmp_path)
    assert "wrong_micro_kernel" not in warnings_of(manifest)
    rows = random_inputs(source)
    assert np.array_equal(micro(ours, rows), micro(source, rows))


def test_two_models_need_two_names(b, graph, tmp_path):
    other = b.returns(b.op("abs", self=b.input([4]))).proto()

    def build(*names):
        source = ""
        for index, (model, name) in enumerate(zip((graph, other), names, strict=True)):
            (folder := tmp_path / str(index)).mkdir(exist_ok=True)
            compile_whole(model, folder, "--emit=c-header", f"--name={name}")
            source += f'#include "{folder}/out/{name}_tflite.h"\n' * 2
            source += f"char arena_{index}[{name.upper()}_ARENA_SIZE]; const void* file_{index} = {name}_tflite;\n"
        return subprocess.run(
            ["gcc", "-fsyntax-only", "-xc", "-"], input=source, capture_output=True, text=True, check=False
        )

    assert "Two models are named 'model'" in build("model", "model").stderr
    assert build("wake_word", "model").returncode == 0
    assert "RegisterWakeWordOperators(WakeWordOpResolver&" in (tmp_path / "0/out/wake_word_op_resolver.h").read_text()
    for name in ("../x", "Model", "9a", "a b"):
        assert run_on(graph, tmp_path, f"--name={name}").returncode == 2


def test_an_offline_plan_beats_the_runtimes_own(b, tmp_path):
    x = b.input([1, 3, 16, 16])
    for channels in (20, 8, 12, 16, 4):
        x = b.quantized(b.conv(x, channels, kernel=(1, 1)))
    graph = b.returns(x).proto()
    plain, _ = compile_whole(graph, tmp_path)
    planned, manifest = compile_whole(graph, tmp_path, "--emit=c-header")
    assert manifest["whole_model"]["planned_bytes"] == micro_arena(planned) < micro_arena(plain)
    rows = random_inputs(plain)
    assert np.array_equal(micro(planned, rows), micro(plain, rows))


def test_an_8_bit_lstm_counts_as_the_npus_and_keeps_its_state_on_the_cpu(tmp_path):
    m, units = Maker(), 8
    x = m.input([1, 3, units])
    weights = [m.noise([units, units], (0.004, 0)) for _ in range(8)]
    biases = [m.constant(np.zeros(units, np.int32), (0.004 * QUANT[0], 0)) for _ in range(4)]
    states = [m.tensor([1, units], quant=(1 / 128, 0)), m.tensor([1, units], "int16", (2**-11, 0))]
    for state in states:
        m.graph.tensors[state].isVariable = True
    inputs = [x, *weights, -1, -1, -1, *biases, -1, -1, *states, -1, -1, -1, -1]
    kind, options = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"
    y = m.op(kind, inputs, [1, 3, units], options, quant=(1 / 128, 0), name="memory", fusedActivationFunction=4)
    ours, manifest = compile_whole(source := m.returns(y), tmp_path, "--require-full-delegation")
    totals = manifest["totals"]
    assert (manifest["whole_layers"], manifest["fallbacks"]) == (["memory"], [])
    assert totals["delegated_macs"] == totals["macs"] == 3 * 8 * units * units
    assert "AddUnidirectionalSequenceLSTM(ModelLstmKernel())" in (tmp_path / "out/model_op_resolver.h").read_text()
    rows = [[m.random.integers(-128, 128, [1, 3, units], np.int8)]] * 2
    first, second = micro(ours, rows)
    assert np.array_equal([first, second], micro(source, rows)) and not np.array_equal(first, second)
