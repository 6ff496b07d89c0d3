"""The drop-in, through real ExecuTorch. Each program is run with its ports bound as the runtime binds them."""

import os
import subprocess
import sys

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import EdgeCompileConfig, to_edge, to_edge_transform_and_lower
from executorch.exir._serialize._program import deserialize_pte_binary
from torch import nn

import neutron_forge as nf
from neutron_forge import backend
from tests.converter.stand_in import VERSION, StandIn
from tests.python.models import Lambda, samples
from tests.support.protos import ROOT
from tests.support.pte import Preview

SHAPE = (1, 4, 4, 4)


@pytest.fixture(scope="module")
def sdk(tmp_path_factory):
    converter = StandIn(tmp_path_factory.mktemp("converter") / "sdk", None, "neutron_converter")
    converter.plan(do="reorder")
    return converter


@pytest.fixture(scope="module")
def server(sdk):
    with nf.connect(converters=[sdk.path]) as client:
        yield client


def lower(program, partitioner):
    return to_edge_transform_and_lower(program, partitioner=[partitioner]).to_executorch().buffer


def check(pte, program, inputs, delegates):
    preview = Preview(pte)
    assert [delegate.id for delegate in preview.plan.delegates] == ["NeutronBackend"] * delegates
    torch.testing.assert_close(preview(*inputs), list(program.module()(*inputs)), atol=0.08, rtol=0)


def swapped(m, x, y, z):
    """Every port has one shape, so only its values can tell it from another."""
    a, b = m.a(z) - y, m.b(x).relu()
    return b - x, a, b - x, a, b


def shared(m, x, y, z):
    first = m.a(y) - x
    return m.a(first.cumsum(-1)) - z, first, y.cumsum(-2)


@pytest.mark.parametrize("in_model", [True, False])
@pytest.mark.parametrize(("function", "delegates"), [(swapped, 1), (shared, 2)])
def test_each_port_is_bound_to_its_argument(server, function, delegates, in_model):
    inputs = samples(SHAPE, SHAPE, SHAPE)
    program = nf.quantize(Lambda(function, a=nn.Conv2d(4, 4, 1), b=nn.Conv2d(4, 4, 1)), inputs)
    spec = nf.generate_neutron_compile_spec("imxrt700", use_neutron_for_format_conversion=in_model)
    pte = lower(program, nf.NeutronPartitioner(spec, server=server))
    check(pte, program, inputs[0], delegates)
    assert server.address.encode() not in pte and VERSION.encode() in pte


def test_ports_are_bound_by_name_in_any_order():
    partition = nf.proto.report_pb2.Partition(
        inputs=[{"node": "x"}, {"node": "y"}], outputs=[{"node": "a"}, {"node": "z"}]
    )
    payload = bytes([2, 2, 2, 0, 1, 0, 0, 1, 0, 0, 1, 0]) + b"rest"
    assert (
        backend.bind_ports(payload, partition, ["y", "unused", "x"], ["z", "a"])
        == bytes([2, 2, 3, 0, 1, 0, 0, 0, 2, 1, 0, 0]) + b"rest"
    )
    with pytest.raises(nf.BadModel):
        backend.bind_ports(payload, partition, ["x", "y"], ["a", "other"])


def test_a_dequantize_that_both_sides_read_stays_on_the_cpu(server):
    def hand_quantized(m, x):
        def through(tensor):
            parameters = 0.05, 0, -128, 127, torch.int8
            return torch.ops.quantized_decomposed.dequantize_per_tensor(
                torch.ops.quantized_decomposed.quantize_per_tensor(tensor, *parameters), *parameters
            )

        real = through(x)
        return through(through(real.abs()).neg()), real.cumsum(-1)

    inputs = samples(SHAPE)
    program, partitioner = torch.export.export(Lambda(hand_quantized), inputs[0]), nf.NeutronPartitioner(server=server)
    check(lower(program, partitioner), program, inputs[0], 1)
    assert [f.op for f in partitioner.results[0].fallbacks if "shares a float operand" in f.node] == [
        "aten.abs.default"
    ]


def test_several_methods_and_another_backend(server):
    inputs = samples(SHAPE)
    programs = {
        name: nf.quantize(Lambda(lambda m, x: (m.a(x).cumsum(-1) * 2,), a=nn.Conv2d(4, 4, 1)), inputs)
        for name in ("first", "second")
    }
    pte = (
        to_edge_transform_and_lower(programs, partitioner=[nf.NeutronPartitioner(server=server)]).to_executorch().buffer
    )
    for name, program in programs.items():
        torch.testing.assert_close(
            Preview(pte, method=name)(*inputs[0]), list(program.module()(*inputs[0])), atol=0.05, rtol=0
        )
    mixed = to_edge_transform_and_lower(
        programs["first"], partitioner=[nf.NeutronPartitioner(server=server), XnnpackPartitioner()]
    )
    (plan,) = deserialize_pte_binary(mixed.to_executorch().buffer).program.execution_plan
    assert {delegate.id for delegate in plan.delegates} == {"NeutronBackend", "XnnpackBackend"}


def test_only_what_will_be_delegated_and_is_accepted_stays_whole(server):
    model = Lambda(
        lambda m, x: (m.a(m.b(x)), m.c(x), torch.nn.functional.hardswish(x)),
        a=nn.PReLU(),
        b=nn.Conv2d(4, 4, 1),
        c=nn.PReLU(),
    )
    inputs = samples(SHAPE)
    program = nf.quantize(model, inputs)
    partitioner = nf.NeutronPartitioner(
        nf.generate_neutron_compile_spec(operators_not_to_delegate=["prelu_1"]),
        preserve_ops=[torch.ops.aten.prelu.default, torch.ops.aten.hardswish.default],
        check_op_support=lambda node: "hardswish" not in node.name,
        server=server,
    )
    check(lower(program, partitioner), program, inputs[0], 1)
    layers = [layer.op for layer in partitioner.delegates[0].partitions[0].layers]
    assert (layers.count("PRELU"), layers.count("HARD_SWISH")) == (1, 0)
    assert "aten.where.self" in [fallback.op for fallback in partitioner.results[0].fallbacks]


def test_bare_to_backend_and_the_options_that_write_files(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs = samples(SHAPE)
    program = nf.quantize(Lambda(lambda m, x: (m.a(x),), a=nn.Conv2d(4, 4, 1)), inputs)
    spec = nf.generate_neutron_compile_spec(
        intermediates_dir=tmp_path, dump_kernel_selection_code=True, use_profiling=True
    )
    partitioner = nf.NeutronPartitioner(spec, server=server)
    with pytest.warns(UserWarning, match="post_quantization_state_dict"):
        edge = to_edge(program, compile_config=EdgeCompileConfig(_check_ir_validity=False)).to_backend(partitioner)
    check(edge.to_executorch().buffer, program, inputs[0], 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "_kernel_selection_neutron0_0.c",
        "neutron0_0_pure.et.tflite",
    ]
    assert partitioner.delegates[0].partitions[0].debug_handles


def test_what_the_converter_refuses_is_not_tagged(converter):
    converter.plan(do="leave", when="TANH")
    inputs = samples(SHAPE)
    program = nf.quantize(
        Lambda(lambda m, x: (m.b(m.a(x).tanh()),), a=nn.Conv2d(4, 4, 1), b=nn.Conv2d(4, 4, 1)), inputs
    )
    with nf.connect(converters=[converter.path]) as client:
        check(lower(program, nf.NeutronPartitioner(server=client)), program, inputs[0], 2)
    with pytest.raises(Exception, match="no converter"):
        lower(program, nf.NeutronPartitioner())


def test_with_nxps_edge_passes(sdk):
    """In a process of its own, since importing them defines NXP's backend."""
    script = f"""
import torch, neutron_forge as nf
from tests.python.test_partitioner import *
from tests.support.nxp import pretend_sdk_is_installed
partitioner = nf.NeutronPartitioner(server=nf.connect(converters=[{str(sdk.path)!r}]))
backend.register()
pretend_sdk_is_installed()
from executorch.backends.nxp.edge_passes.neutron_edge_pass_manager import NeutronEdgePassManager
import executorch.backends.nxp.nxp_backend
inputs = samples(SHAPE)
model = Lambda(lambda m, x: (m.b(m.a(x).relu().flatten(1)),), a=nn.Conv2d(4, 4, 1), b=nn.Linear(64, 3))
program = nf.quantize(model, inputs)
edge = to_edge_transform_and_lower(program, NeutronEdgePassManager(), [partitioner])
check(edge.to_executorch().buffer, program, inputs[0], 1)
assert not partitioner.results[0].fallbacks
"""
    run = subprocess.run(
        [sys.executable, "-c", script],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": "client/python"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stderr[-3000:]
