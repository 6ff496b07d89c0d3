"""What a request can do to a worker process, and that it does no more."""

import os
import signal
from pathlib import Path

import grpc
import pytest

from tests.support import protos
from tests.support.compiled import run_on
from tests.support.daemon import Client, Daemon, refusal, wait_until
from tests.support.samples import heavy_network, split_blobs


def send(daemon, number):
    """To all workers of a daemon with --workers=1."""
    for worker in wait_until(lambda: found if len(found := daemon.workers()) == 5 else None):
        os.kill(worker, number)


def ends(daemon, reason):
    return daemon.metric("nforge_worker_ends_total", reason=reason)


def test_a_worker_that_is_killed_from_outside_fails_no_request(graph, tmp_path):
    with Daemon(tmp_path, "--workers=1") as daemon:
        daemon.compile(graph, job={"cache": "CACHE_POLICY_SKIP"})
        send(daemon, signal.SIGSTOP)
        call = daemon.start(graph)
        wait_until(lambda: daemon.metric("nforge_queue_wait_seconds_count", pool="worker") == 2)
        send(daemon, signal.SIGKILL)
        assert call.result().artifacts
        assert (ends(daemon, "killed"), ends(daemon, "crashed")) == (1, 0)


def test_a_crash_fails_one_request_and_its_model_is_refused_for_a_while(graph, tmp_path):
    with Daemon(tmp_path, "--workers=1", "--quarantine=5") as daemon:
        daemon.compile(graph, job={"cache": "CACHE_POLICY_SKIP"})
        send(daemon, signal.SIGSTOP)
        call = daemon.start(graph)
        wait_until(lambda: daemon.metric("nforge_queue_wait_seconds_count", pool="worker") == 2)
        send(daemon, signal.SIGSEGV)
        send(daemon, signal.SIGCONT)
        with refusal("INTERNAL", r"crashed on this model \(Segmentation fault\)$"):
            call.result()
        with refusal("INTERNAL", "not tried again for") as refused:
            daemon.compile(graph)
        assert "grpc-retry-pushback-ms" not in dict(refused.value.trailing_metadata())
        assert Client(daemon.address, nforge_tenant="other").compile(graph).artifacts
        assert (ends(daemon, "crashed"), daemon.metric("nforge_refusals_total", reason="quarantined")) == (1, 1)
        (logged,) = (line for line in daemon.events("worker_ended") if line["reason"] == "crashed")
        assert "tenant default, key " in logged["detail"]
        wait_until(lambda: daemon.start(graph).code().name == "OK")


def test_a_worker_that_dies_idle_costs_no_request(graph, tmp_path):
    with Daemon(tmp_path, "--workers=1") as daemon:
        send(daemon, signal.SIGKILL)
        wait_until(lambda: ends(daemon, "idle") == 5)
        assert daemon.compile(graph).artifacts


@pytest.mark.parametrize(
    ("flags", "timeout", "code", "reason"),
    [(["--worker-timeout=1"], 120, "INVALID_ARGUMENT", "timed_out"), ([], 1, "DEADLINE_EXCEEDED", "deadline")],
)
def test_a_worker_that_does_not_finish_is_killed(graph, tmp_path, flags, timeout, code, reason):
    with Daemon(tmp_path, "--workers=1", *flags) as daemon:
        daemon.compile(graph, job={"cache": "CACHE_POLICY_SKIP"})
        send(daemon, signal.SIGSTOP)
        stopped = set(daemon.workers())
        with refusal(code):
            daemon.compile(graph, timeout=timeout)
        wait_until(lambda: ends(daemon, reason) == 1)
        assert len(stopped - set(daemon.workers())) == 1
        send(daemon, signal.SIGCONT)
        # A short deadline is no fault of the model.
        assert daemon.start(graph).code().name == ("OK" if reason == "deadline" else code)


def test_a_model_that_needs_too_much_memory_is_not_tried_elsewhere(graph, tmp_path):
    with Daemon(tmp_path, "--worker-memory=32MiB") as daemon:
        run = run_on(heavy_network(10, 2048), tmp_path, daemon.flag, "--fallback-local")
        assert (run.returncode, "--worker-memory of 32.0 MiB" in run.stderr) == (3, True), run.stderr
        assert ends(daemon, "over_memory") == 1
        assert daemon.compile(graph).artifacts


def test_weights_reach_a_worker_that_has_no_room_for_a_copy(graph, tmp_path):
    unused = graph.nodes.add(name="unused", results=[{"data_type": "DATA_TYPE_INT8", "shape": [64 << 20]}])
    unused.constant.data = bytes(64 << 20)
    file, blobs = split_blobs(graph)
    for uploaded in (True, False):
        with Daemon(tmp_path, "--worker-memory=32MiB") as daemon:
            replies = daemon.stream(file, job={"cache": "CACHE_POLICY_SKIP"}).finish(file, *blobs)
            assert any(reply.artifact_chunk.data for reply in replies)
            assert (daemon.metric("nforge_uploaded_bytes_total") > 0) == uploaded


def test_workers_are_confined_and_end_with_the_daemon(daemon, graph):
    daemon.compile(graph)
    workers = daemon.workers()
    for worker in workers:
        wait_until(lambda worker=worker: "Seccomp:\t2" in Path(f"/proc/{worker}/status").read_text())
        assert sorted(os.listdir(f"/proc/{worker}/fd")) == ["0", "1", "2"]
        assert b"NFORGED" not in Path(f"/proc/{worker}/environ").read_bytes()
    assert workers
    daemon.process.terminate()
    daemon.process.wait(60)
    assert not [worker for worker in workers if Path(f"/proc/{worker}").exists()]


def test_a_graph_that_comes_in_two_pieces_is_merged(daemon, graph):
    first, second = protos.Graph(nodes=graph.nodes), protos.Graph(name=graph.name, outputs=graph.outputs)
    wire = b"".join(
        protos.CompileRequest(**part).SerializeToString()
        for part in [{"file": b"replaced"}, {"graph": first}, {"options": {"quantized_io": True}}, {"graph": second}]
    )
    call = daemon.channel.unary_unary("/neutron.v1.CompileService/Compile", None, protos.CompileResponse.FromString)
    assert call(wire).report == daemon.compile(graph, quantized_io=True).report
    with refusal("INVALID_ARGUMENT", "not a CompileRequest"):
        call(wire[:-3])


def test_results_that_nobody_takes_are_bounded(converter, tmp_path):
    # Each result holds its weights twice, in the model and in the stand-in's payload, and six times more in
    # the program and its header.
    file, blobs = split_blobs(heavy_network(1, 1024))
    converter.hold()
    with Daemon(tmp_path, converter.flag, "--max-bytes-in-flight=16MiB") as daemon:
        # gRPC would otherwise widen its window at times, and take whole results for a caller who reads none.
        daemon.channel = grpc.insecure_channel(daemon.address, [("grpc.http2.bdp_probe", 0)])
        streams = []
        for number in range(10):
            streams.append(daemon.stream(file, options={"c_header": True, "max_flash_bytes": 2**40 + number}))
            for data in [file, *blobs] * (number == 0):
                streams[0].missing()
                streams[0].upload(data)
            wait_until(lambda: daemon.metric("nforge_in_flight", resource="queue") == len(streams))
        converter.release()
        wait_until(lambda: len(daemon.events("request")) == 10)
        assert {line["code"] for line in daemon.events("request")} == {"OK", "RESOURCE_EXHAUSTED"}
        for stream in streams:
            stream.replies.cancel()
