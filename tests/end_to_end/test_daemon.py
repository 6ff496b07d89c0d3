"""nforged, through a stock gRPC client and through nforge."""

import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf import descriptor_pool, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from tests.support.builder import Builder
from tests.support.compiled import files_in, nforge, run_on
from tests.support.daemon import SERVICE, Daemon
from tests.support.protos import CompileRequest
from tests.support.samples import bad_files, find


def test_health_and_reflection(daemon):
    for service in ("", SERVICE):
        reply = health_pb2_grpc.HealthStub(daemon.channel).Check(health_pb2.HealthCheckRequest(service=service))
        assert reply.status == health_pb2.HealthCheckResponse.SERVING
    database = ProtoReflectionDescriptorDatabase(daemon.channel)
    assert {SERVICE, "grpc.health.v1.Health"} <= set(database.get_services())
    # A client that has no .proto file asks with what reflection gives it, and nothing else.
    health = descriptor_pool.DescriptorPool(database).FindMethodByName("grpc.health.v1.Health.Check")
    request, reply = (message_factory.GetMessageClass(kind) for kind in (health.input_type, health.output_type))
    check = daemon.channel.unary_unary("/grpc.health.v1.Health/Check", request.SerializeToString, reply.FromString)
    assert str(check(request(service=SERVICE))).strip() == "status: SERVING"
    assert [m.name for m in database.FindFileContainingSymbol(SERVICE).service[0].method][:2] == [
        "Compile",
        "CompileStream",
    ]


def test_remote_and_local_give_the_same_bytes(daemon, graph, tmp_path):
    run_on(graph, tmp_path, "--local").check_returncode()
    local = files_in(tmp_path / "out")
    assert len(local) == 3
    for name in ("miss", "hit"):
        run = nforge("compile", tmp_path / "graph.pb", "--out", tmp_path / name, env={"NFORGE_SERVER": daemon.address})
        assert ("from the cache" in run.stdout) == (name == "hit")
        assert files_in(tmp_path / name) == local
    assert {a.name: a.data for a in daemon.compile(graph).artifacts}.items() < local.items()


def test_a_repeat_is_a_hit_even_after_a_restart(graph, tmp_path):
    with Daemon(tmp_path) as daemon:
        first, second = daemon.compile(graph), daemon.compile(graph)
        assert (first.cache.hit, second.cache.hit) == (False, True)
        assert (daemon.metric("nforge_compilations_total"), daemon.metric("nforge_cache_hits_total")) == (1, 1)
    with Daemon(tmp_path) as daemon:
        third = daemon.compile(graph)
        assert (daemon.metric("nforge_compilations_total"), daemon.metric("nforge_cache_hits_total")) == (0, 1)
    assert (third.cache.key, third.report, third.artifacts) == (first.cache.key, first.report, first.artifacts)
    assert "from the cache" in run_on(graph, tmp_path, "--cache-dir", tmp_path / "cache").stdout


def test_any_weight_byte_is_part_of_the_key(daemon, graph):
    keys = {daemon.compile(graph).cache.key}
    weights = [node.constant for node in graph.nodes if node.results[0].data_type == 3 and node.HasField("constant")]
    for constant in weights:
        for at in (0, -1):
            data = bytearray(constant.data)
            data[at] ^= 1
            constant.data = bytes(data)
            keys.add(daemon.compile(graph).cache.key)
    assert len(keys) == 5
    assert daemon.metric("nforge_cache_hits_total") == 0


def test_every_option_is_part_of_the_key(daemon):
    b = Builder()
    graph = b.returns(b.op("abs", self=b.input([3]))).proto()
    changes = {
        "rewrites": "REWRITES_NONE",
        "layout_conversion": "LAYOUT_CONVERSION_RUNTIME",
        "keep_nodes_on_cpu": ["a"],
        "keep_operators_on_cpu": ["a"],
        "allow_no_op_partitions": True,
        "quantized_io": True,
        "require_full_delegation": True,
        "max_flash_bytes": 10**6,
        "max_sram_bytes": 10**6,
        "max_total_flash_bytes": 10**6,
        "max_total_sram_bytes": 10**6,
        "target": "cpu",
        "program": "PROGRAM_KIND_PREVIEW",
        "c_header": True,
        "name": "other",
        "start_at": [graph.nodes[1].name],
        "stop_at": [graph.nodes[2].name],
        "ports": [{"name": "0", "mean": [0.5]}],
        "plan_rounding": True,
        "tflite": True,
        "explain_memory": True,
        "report_missed_budgets": True,
    }
    # The converter's tests cover its options, ONNX's the shapes, and the quantizer's those that need samples.
    elsewhere = {"converter", "input_shapes"}
    elsewhere |= {"calibration", "validation", "keep_float", "min_snr_db", "states", "quantize_only"}
    elsewhere |= {"per_tensor_weights", "reference"}
    assert {field.name for field in CompileRequest().options.DESCRIPTOR.fields} - elsewhere == changes.keys()
    assert not daemon.compile(graph).cache.hit
    for name, value in changes.items():
        needed = {"program": "PROGRAM_KIND_PREVIEW"} if name == "c_header" else {}
        assert not daemon.compile(graph, **{name: value}, **needed).cache.hit, name
    assert daemon.compile(graph, target="imxrt700", rewrites="REWRITES_ALL").cache.hit
    assert daemon.compile(graph, keep_nodes_on_cpu=["a", "", "a"]).cache.hit


def test_new_origins_are_a_hit_that_shows_them(daemon, graph):
    assert daemon.compile(graph).report.fallbacks[0].origin.file == "model.py"
    graph.name = "renamed"
    find(graph, "cumsum").origin.file, find(graph, "cumsum").origin.line = "moved.py", 77
    reply = daemon.compile(graph)
    origin = reply.report.fallbacks[0].origin
    assert (reply.cache.hit, reply.report.graph_name, origin.file, origin.line) == (True, "renamed", "moved.py", 77)
    find(graph, "cumsum").ClearField("origin")
    assert not daemon.compile(graph).report.fallbacks[0].HasField("origin")


def test_the_encoding_is_not_part_of_the_key(daemon, graph):
    key = daemon.compile(graph).cache.key
    graph.nodes[0].results[0].dim_order[:] = [0, 1, 2, 3]
    cache = daemon.compile_file(str(graph).encode(), chunk=1000)[1].cache
    assert (cache.key, cache.hit) == (key, True)


def test_a_damaged_entry_is_replaced(graph, tmp_path):
    with Daemon(tmp_path, "--memory-cache-size=0") as daemon:
        first = daemon.compile(graph)
        (entry,) = daemon.entries()
    entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    with Daemon(tmp_path, "--memory-cache-size=0") as daemon:
        second = daemon.compile(graph)
        assert (second.cache.hit, second.artifacts) == (False, first.artifacts)
        assert daemon.metric("nforge_cache_damaged_total") == daemon.metric("nforge_cache_errors_total") == 1
        assert daemon.compile(graph).cache.hit


def test_a_request_can_skip_or_refresh_the_cache(daemon, graph):
    policies = ["SKIP", "UNSPECIFIED", "SKIP", "REFRESH", "UNSPECIFIED"]
    hits = [daemon.compile(graph, job={"cache": f"CACHE_POLICY_{policy}"}).cache.hit for policy in policies]
    assert hits == [False, False, False, False, True]
    assert daemon.call("Evict", key=daemon.compile(graph).cache.key).found
    daemon.compile(graph, job={"cache": "CACHE_POLICY_REFRESH"})
    assert daemon.compile(graph).cache.hit


def test_a_cache_that_cannot_be_written_fails_no_request(graph, tmp_path):
    with Daemon(tmp_path, under=["prlimit", "--fsize=2000"]) as daemon:
        assert len(daemon.compile(graph).artifacts) == 2
        assert daemon.metric("nforge_cache_errors_total") == 1
        assert not daemon.entries()


def test_graphs_and_results_past_the_default_message_size(daemon, tmp_path):
    b = Builder()
    y = b.quantized(b.linear(b.input([1, 4096]), 6000))
    for _ in range(20_000):  # The report alone is over 4 MB.
        y = b.on_cpu(y)
    run_on(b.returns(y).proto(), tmp_path, "--local").check_returncode()
    replies = daemon.compile_file((tmp_path / "graph.pb").read_bytes())
    assert sum(len(r.report_chunk) for r in replies) > 4 << 20
    assert b"".join(r.artifact_chunk.data for r in replies) == (tmp_path / "out/partition_0.tflite").read_bytes()
    nforge(
        "compile", tmp_path / "graph.pb", "--out", tmp_path / "remote", "--server", daemon.address
    ).check_returncode()
    assert files_in(tmp_path / "remote") == files_in(tmp_path / "out")


def test_bad_input_is_refused_and_the_daemon_goes_on(daemon, graph):
    cases = list(bad_files())
    for name, data, pattern in cases:
        with pytest.raises(grpc.RpcError) as error:
            daemon.compile_file(data)
        assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT, name
        assert re.search(pattern, error.value.details()), name
    assert daemon.metric("nforge_requests_total", code="INVALID_ARGUMENT") == len(cases)
    assert len(daemon.compile(graph).artifacts) == 2
    assert daemon.metric("nforge_compilations_total") == 1


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"target": "z80"}, "INVALID_ARGUMENT"),
        ({"rewrites": 9}, "INVALID_ARGUMENT"),
        ({"max_sram_bytes": 1}, "FAILED_PRECONDITION"),
    ],
)
def test_bad_options_and_missed_budgets(daemon, graph, options, code):
    with pytest.raises(grpc.RpcError) as error:
        daemon.compile(graph, **options)
    assert error.value.code().name == code


def test_concurrent_and_abandoned_requests(daemon, graph):
    def compile_variant(i):
        file = graph.SerializeToString()
        stream = daemon.stream(file)
        stream.upload(file, end=100)
        stream.replies.cancel()
        return daemon.compile(graph, max_flash_bytes=10**6 + i % 10).artifacts

    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(compile_variant, range(100)))
    assert all(result == results[0] for result in results)
    assert daemon.metric("nforge_requests_total", code="OK") == 100
