"""What differs between the converter's releases, and between the kinds of NPU."""

import pytest

from tests.converter.stand_in import StandIn
from tests.formats.runtimes import compile_whole, largest_error, micro, operators_of, parse, random_inputs
from tests.support.compiled import Compiled, manifest_of, nforge, run_on


def warnings_of(folder):
    return [(warning["code"], warning["node"]) for warning in manifest_of(folder)["warnings"]]


def transposing(b, shape):
    y = b.conv(b.input(shape), shape[1], (1, 1))
    return b.returns(b.quantized(y)).proto()


@pytest.mark.parametrize(
    ("version", "module", "selects", "is_old"),
    [
        ("3.0.0", "neutron_converter", False, True),
        ("3.1.0", "neutron_converter", True, False),
        ("3.1.1", "neutron_converter", True, False),
        ("3.1.1", None, False, True),
        ("3.1.2", "neutron_converter", False, False),
    ],
)
def test_the_new_flow_is_selected_or_the_runtime_transposes(b, tmp_path, version, module, selects, is_old):
    converter = StandIn(tmp_path / "sdk", module=module, version=f"{version}+0X1")
    run = run_on(transposing(b, [1, 3, 4, 4]), tmp_path, converter.flag)
    assert run.returncode == 0, run.stderr
    assert [run["options"].get("useNewFlowNeutronC", False) for run in converter.runs] == [selects]
    (partition,) = manifest_of(tmp_path)["partitions"]
    assert (warnings_of(tmp_path), "TRANSPOSE" in [layer["op"] for layer in partition["layers"]]) == ([], not is_old)
    assert nforge("doctor", converter.flag).returncode == 0


@pytest.mark.parametrize(
    ("shape", "flags", "count"),
    [([1, 8, 4, 4], [], 0), ([1, 8, 3, 3], [], 2), ([1, 3, 4, 4], ["--layout-conversion=runtime"], 0)],
)
def test_without_rewrites_the_old_flow_is_blamed_where_it_is_wrong(b, tmp_path, shape, flags, count):
    converter = StandIn(tmp_path / "sdk", version="2.2.1+0X1")
    run_on(transposing(b, shape), tmp_path, converter.flag, "--rewrites=none", *flags).check_returncode()
    assert [code for code, node in warnings_of(tmp_path) if node] == ["old_flow"] * count
    run_on(
        (tmp_path / "out/partition_0.tflite").read_bytes(), tmp_path, converter.flag, "--rewrites=none"
    ).check_returncode()
    assert [code for code, _ in warnings_of(tmp_path)] == ["old_flow"] * count


def test_a_transpose_that_the_old_flow_gets_wrong_stays_on_the_cpu(b, tmp_path):
    x = b.op("abs", self=b.input([8, 8]))
    wrong = b.call("permute_copy", self=b.op("slice_copy.Tensor", x.quant, self=x, dim=0, end=5), dims=[1, 0])
    converter = StandIn(tmp_path / "sdk", version="2.2.1+0X1")
    compiled = Compiled(b.returns(b.quantized(wrong, x.quant)), converter.flag)
    assert (compiled.codes(wrong), compiled.layers, compiled.manifest["warnings"]) == (
        ["old_flow"],
        ["ABS", "SLICE"],
        [],
    )


def test_a_whole_model_pads_such_a_transpose(b, tmp_path):
    graph = transposing(b, [1, 3, 5, 5])
    plain, _ = compile_whole(graph, tmp_path)
    converter = StandIn(tmp_path / "sdk", version="2.2.1+0X1")
    for source in (graph, plain):
        padded, manifest = compile_whole(source, tmp_path, converter.flag)
        model = parse(padded).subgraphs[0]
        transposes = [op for op, name in zip(model.operators, operators_of(padded), strict=True) if name == "TRANSPOSE"]
        assert [sorted(model.tensors[op.inputs[0]].shape) for op in transposes] == [[8, 32]] * 2
        rows = random_inputs(plain)
        assert (largest_error(micro(padded, rows), micro(plain, rows)), manifest["warnings"]) == (0, [])
        assert len(manifest["converted_model"]["input_digests"]) == 1


def test_an_unknown_header_fails_only_where_the_header_is_known(b, converter, tmp_path):
    model = Compiled(b.returns(b.op("abs", self=b.input([8])))).models[0].data
    converter.plan(words={0: 0x12345678, 6: 1 << 30})
    assert run_on(model, tmp_path, converter.flag, "--target=imxrt700").returncode == 7
    assert run_on(model, tmp_path, converter.flag, "--target=mcxn94x").returncode == 7
    run_on(model, tmp_path, converter.flag, "--target=imx95").check_returncode()
    assert warnings_of(tmp_path) == [("microcode_header", "")]
    converted = tmp_path / "out" / manifest_of(tmp_path)["converted_model"]["tflite"]
    assert nforge("inspect", converted).returncode == 0


@pytest.mark.parametrize(("version", "module"), [("3.2.0", "neutron_converter"), ("3.2.1", "neutron_compiler")])
def test_profiling_is_set_as_executorch_sets_it(b, tmp_path, version, module):
    converter = StandIn(tmp_path / "sdk", None, module, f"{version}+0X1")
    run_on(transposing(b, [1, 8, 4, 4]), tmp_path, converter.flag, "--profiling").check_returncode()
    # The first run is the probe for its version.
    options = converter.runs[-1]["options"]
    assert (options["useProfiling"], "dumpMicrocode" in options) == (True, version == "3.2.1")
    assert warnings_of(tmp_path) == [("profiling_sdk", "")] * (version == "3.2.0")
