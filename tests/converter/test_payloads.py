"""What is made of a converter's output."""

import json

import numpy as np
import pytest

from tests.converter.stand_in import VERSION
from tests.support.builder import Builder
from tests.support.compiled import files_in, manifest_of, nforge, run_on
from tests.support.daemon import Daemon, refusal, wait_until
from tests.support.pte import Preview, as_tensor, compile_program
from tests.support.samples import argument, bottleneck, find, small_network


def three_ports():
    """Ports that could be swapped unnoticed, since they have one size, beside one that is an image."""
    b = Builder()
    x, y, image = b.input([1, 48]), b.input([1, 48]), b.input([1, 3, 4, 4])
    return b.returns(b.op("sub.Tensor", self=x, other=y), b.quantized(b.conv(image, 3, (1, 1))), b.op("relu", self=y))


def inspect(path):
    run = nforge("inspect", path, "--json")
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.mark.parametrize("payload_version", [0, 1])
@pytest.mark.parametrize("action", [None, "reorder"])
def test_each_port_gets_its_argument(converter, tmp_path, action, payload_version):
    b = three_ports()
    converter.plan(do=action, payload_version=payload_version)
    (tmp_path / "graph.pb").write_bytes(b.proto().SerializeToString())
    pte, manifest = compile_program(
        tmp_path / "graph.pb", tmp_path, converter.flag, "--emit=pte", "--layout-conversion=runtime"
    )
    results = Preview(pte)(*(as_tensor(node.value) for node in b.nodes if node.op == "input"))
    for result, expected in zip(results, b.outputs, strict=True):
        np.testing.assert_allclose(result.numpy(), expected.value, atol=1.01 * expected.quant.scale)

    (partition,) = manifest["partitions"]
    payload = (tmp_path / partition["payload"]).read_bytes()
    flags, order = ([0, 1, 0, 1, 0, 0], [1, 2, 0]) if action else ([0, 0, 1, 0, 1, 0], [0, 1, 2])
    assert list(payload[:16]) == [3, 3, 3, *flags, *order, *order, payload_version]
    assert (pte.index(payload) % 16, len(payload) % 16, partition["payload_bytes"]) == (0, 0, len(payload))
    assert (partition["microcode"]["scratch_bytes"], partition["estimates"]) == (
        4096,
        {"cycles": 456, "data_bytes": 16512},
    )
    assert manifest["program"]["backend"] == "NeutronBackend"


def test_the_daemon_gives_the_same_bytes(converter, tmp_path):
    graph = small_network().proto()
    run_on(graph, tmp_path, converter.flag, "--emit=pte,c-header").check_returncode()
    local = files_in(tmp_path / "out")
    with Daemon(tmp_path, converter.flag) as daemon:
        assert f"From converter {VERSION}" in run_on(graph, tmp_path, daemon.flag, "--emit=pte,c-header").stdout
    assert files_in(tmp_path / "out") == local


def test_budgets_take_the_converters_figures(converter, tmp_path):
    graph = small_network().proto()
    assert run_on(graph, tmp_path, "--max-sram=4095", "--max-flash=2000").returncode == 0
    run = run_on(graph, tmp_path, converter.flag, "--max-sram=4095", "--max-flash=2000")
    assert (run.returncode, "needs 4096 bytes of SRAM" in run.stderr, "and the microcode take" in run.stderr) == (
        5,
        True,
        True,
    )


@pytest.mark.parametrize("emit", ["pte", "tflite"])
def test_a_converter_that_needs_more_gets_tighter_plans(converter, emit, tmp_path):
    graph, flags = bottleneck(Builder()).proto(), (converter.flag, f"--emit={emit}", "--max-sram=40KiB")
    converter.plan(scratch_per_byte=6)
    run = run_on(graph, tmp_path, *flags)
    assert run.returncode == 0, run.stderr
    assert manifest_of(tmp_path)["tiling"]["plan"]["scratch_bytes"] < 20 << 10
    converter.plan(scratch_per_byte=1000)
    assert run_on(graph, tmp_path, *flags).returncode == 5
    assert 2 <= len(converter.runs) <= 5


def test_new_weights_convert_only_their_partition(converter, tmp_path):
    graph = small_network().proto()
    with Daemon(tmp_path, converter.flag) as daemon:
        before = daemon.compile(graph)
        assert len(converter.runs) == 2
    weights = find(
        graph, argument(graph, argument(graph, "convolution", "weight").value.node, "input").value.node
    ).constant
    weights.data = weights.data[::-1]
    converter.plan()
    with Daemon(tmp_path, converter.flag) as daemon:
        after = daemon.compile(graph)
        assert ["CONV_2D" in run["operators"] for run in converter.runs] == [True]
        assert [a.name for a, b in zip(before.artifacts, after.artifacts, strict=True) if a != b] == [
            "partition_0.tflite",
            "partition_0.payload",
        ]
        assert not daemon.compile(graph, program="PROGRAM_KIND_DEPLOYABLE").cache.hit
        assert len(converter.runs) == 1
        daemon.compile(graph, converter={"fetch_constants_to_sram": True})
        daemon.compile(graph, job={"cache": "CACHE_POLICY_REFRESH"})
        assert len(converter.runs) == 5


def test_a_repeated_hit_follows_a_refresh(converter, tmp_path):
    graph = small_network().proto()
    with Daemon(tmp_path, converter.flag) as daemon:

        def report_of_repeated_hit():
            *_, first, again = [daemon.compile_file(graph.SerializeToString()) for _ in range(4)]
            assert first == again and again[0].cache.hit
            return b"".join(message.report_chunk for message in again)

        before = report_of_repeated_hit()
        converter.plan(scratch_per_byte=7)
        refreshed = daemon.compile(graph, job={"cache": "CACHE_POLICY_REFRESH"})
        assert before != report_of_repeated_hit() == refreshed.report.SerializeToString()
        wait_until(lambda: len(daemon.events("request")) == 9)
        fields = "key", "graph", "converter", "partitions", "fallbacks"
        logged = {tuple(line[field] for field in fields) for line in daemon.events("request")}
        assert logged == {(refreshed.cache.key, graph.name, VERSION, 2, 1)}


def test_inspect(converter, tmp_path):
    run_on(
        three_ports().proto(), tmp_path, converter.flag, "--emit=pte", "--layout-conversion=runtime"
    ).check_returncode()
    payload, program = inspect(tmp_path / "out/partition_0.payload"), inspect(tmp_path / "out/model.pte")
    assert (payload["kind"], payload["converter_version"]) == ("payload", "")
    assert [(port["argument"], port["channels_last"]) for port in payload["regions"][0]["outputs"]] == [
        (3, False),
        (4, True),
        (5, False),
    ]
    assert (program["converter_version"], program["target"]) == (VERSION, "imxrt700")
    assert program["regions"][0]["microcode"] == payload["regions"][0]["microcode"]
    assert program["operators"] == [
        "quantized_decomposed::quantize_per_tensor.out",
        "quantized_decomposed::dequantize_per_tensor.out",
    ]
    assert "Input:  argument 2, int8[1, 3, 4, 4], channels-last" in nforge("inspect", tmp_path / "out/model.pte").stdout
    assert "No microcode" in nforge("inspect", tmp_path / "out/partition_0.tflite").stdout
    for name in ("partition_0.payload", "partition_0.tflite", "model.pte", "manifest.json"):
        data = (tmp_path / "out" / name).read_bytes()
        (tmp_path / "cut").write_bytes(data[: len(data) // 32 * 16])
        assert nforge("inspect", tmp_path / "cut").returncode == 3, name


@pytest.fixture
def tflite(tmp_path):
    b = Builder()
    graph = b.returns(b.op("tanh", self=b.quantized(b.conv(b.input([1, 1, 6, 6]), 1)))).proto()
    run_on(graph, tmp_path).check_returncode()
    return (tmp_path / "out/partition_0.tflite").read_bytes()


def test_a_tflite_for_another_target(converter, tflite, tmp_path):
    converter.plan(do="leave", when="TANH")
    with Daemon(tmp_path, converter.flag) as daemon:
        summary = run_on(tflite, tmp_path, daemon.flag, "--target=imx95").stdout
        assert "for imx95: 1 NeutronGraph" in summary and "it left TANH as it was" in summary
        assert [f["op"] for f in manifest_of(tmp_path)["fallbacks"]] == ["TANH"]
        assert files_in(tmp_path / "out").keys() == {"manifest.json", "model_neutron.tflite"}
        converted = inspect(tmp_path / "out/model_neutron.tflite")
        assert (converted["target"], converted["converter_version"], converted["operators"]) == (
            "imx95",
            VERSION,
            ["TANH"],
        )
        assert daemon.compile(tflite, target="imx95").cache.hit
        assert not daemon.compile(tflite, target="mcxn94x").cache.hit
        with refusal("FAILED_PRECONDITION", "full delegation"):
            daemon.compile(tflite, target="imx95", require_full_delegation=True)
    # It left an operator of the rewritten model, so it got the original too.
    assert [(run["target"], run["options"]) for run in converter.runs] == [
        (t, {"force_determinism": True}) for t in ("imx95", "imx95", "mcxn94x", "mcxn94x")
    ]


def test_a_tflite_that_cannot_be_converted(converter, tflite, tmp_path):
    run_on(tflite, tmp_path, converter.flag).check_returncode()
    converted = (tmp_path / "out/model_neutron.tflite").read_bytes()
    converter.plan()
    with Daemon(tmp_path, converter.flag) as daemon:
        for data, options, pattern in [
            (tflite[:200], {}, "not a valid LiteRT model"),
            (converted, {}, "converted already"),
            (tflite, {"target": "--output=/x"}, "not the name of a target"),
            (tflite, {"quantized_io": True, "rewrites": "REWRITES_NONE"}, "their types too"),
        ]:
            with refusal("INVALID_ARGUMENT", pattern):
                daemon.compile(data, **options)
        assert not converter.runs
        with refusal("ABORTED", "does not convert for z80: the converter crashed"):
            daemon.compile(tflite, target="z80")
        converter.plan(do="leave")
        with refusal("ABORTED", "converted nothing"):
            daemon.compile(tflite)
    # Only the converter knows this target.
    run = run_on(tflite, tmp_path, "--target=z80")
    assert (run.returncode, "--converter" in run.stderr) == (5, True)
