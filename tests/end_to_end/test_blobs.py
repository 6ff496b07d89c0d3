"""Uploads: only what the server lacks, checked, and resumable."""

import contextlib
import socket
import threading

import pytest

from tests.support import protos
from tests.support.compiled import files_in, run_on
from tests.support.daemon import Client, Daemon, blob_of, refusal, wait_until
from tests.support.samples import heavy_network, split_blobs

UPLOADED = "nforge_uploaded_bytes_total"
# One frame that unpacks to 100 zeros.
ZEROS = bytes.fromhex("28b52ffd2064230300" + "00")


def test_only_what_is_new_is_uploaded(tmp_path):
    graph = heavy_network(3)
    with Daemon(tmp_path) as daemon:
        run_on(graph, tmp_path, daemon.flag).check_returncode()
        assert daemon.metric(UPLOADED) > 3 * 2**18
    with Daemon(tmp_path) as daemon:
        for flags in ([], ["--quantized-io"], ["--refresh"]):
            run_on(graph, tmp_path, daemon.flag, *flags).check_returncode()
        assert daemon.metric(UPLOADED) == 0
        weights = max((node.constant for node in graph.nodes), key=lambda constant: len(constant.data))
        weights.data = weights.data[::-1]
        run_on(graph, tmp_path, daemon.flag).check_returncode()
        assert 2**18 <= daemon.metric(UPLOADED) < 1.2 * 2**18
        remote = files_in(tmp_path / "out")
        assert daemon.compile(graph).cache.hit
    run_on(graph, tmp_path).check_returncode()
    assert files_in(tmp_path / "out") == remote


def test_what_compresses_is_sent_compressed(daemon, tmp_path):
    graph = heavy_network(1)
    weights = max((node.constant for node in graph.nodes), key=lambda constant: len(constant.data))
    weights.data = bytes(byte & 1 for byte in weights.data)
    run_on(graph, tmp_path, daemon.flag).check_returncode()
    assert daemon.metric(UPLOADED) < 2**18 / 3
    assert daemon.compile(graph).cache.hit


def test_a_daemon_without_room_in_its_cache_still_compiles(tmp_path):
    with Daemon(tmp_path, "--cache-size=1KiB", "--memory-cache-size=0") as daemon:
        run_on(heavy_network(2), tmp_path, daemon.flag).check_returncode()
        assert not daemon.entries()


def test_a_broken_upload_goes_on_where_it_stopped(daemon):
    file, (weights,) = split_blobs(heavy_network(1))
    stream = daemon.stream(file)
    assert stream.missing() == [(blob_of(file)["sha256"], 0)]
    stream.upload(file)
    assert stream.missing() == [(blob_of(weights)["sha256"], 0)]
    stream.upload(weights, end=100_000)
    wait_until(lambda: daemon.metric(UPLOADED) == len(file) + 100_000)
    stream.replies.cancel()
    wait_until(lambda: daemon.events("request") and daemon.metric("nforge_in_flight", resource="requests") == 0)
    replies = daemon.stream(file).finish(weights)
    assert replies[0].missing.blobs[0].offset == 100_000
    assert daemon.metric(UPLOADED) == len(file) + len(weights)
    assert replies[-1].artifact_chunk.data == daemon.compile(heavy_network(1)).artifacts[0].data


@contextlib.contextmanager
def flaky_link(address, cut_after):
    """A relay on loopback whose first connection breaks after that many bytes."""
    host, port = address.split(":")

    def pump(source, sink, limit):
        with contextlib.suppress(OSError):
            while limit > 0 and (data := source.recv(65536)):
                sink.sendall(data)
                limit -= len(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def accept():
        limit = cut_after
        with contextlib.suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection((host, int(port)))
                for arguments in ((near, far, limit), (far, near, 2**60)):
                    threading.Thread(target=pump, args=arguments, daemon=True).start()
                limit = 2**60

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_nforge_resumes_after_a_lost_connection(daemon, tmp_path):
    with flaky_link(daemon.address, cut_after=12 << 20) as address:
        run_on(heavy_network(1, 4096), tmp_path, f"--server={address}").check_returncode()
    assert sorted(event["code"] for event in daemon.events("request")) == ["CANCELLED", "OK"]
    assert daemon.metric(UPLOADED) < 17 << 20


@pytest.mark.parametrize(
    ("chunk", "pattern"),
    [
        ({"data": b"y" * 50}, "another SHA-256"),
        ({"data": b"x" * 51}, "past the blob's end"),
        ({"data": b""}, "is empty"),
        ({"data": b"x", "offset": 1}, "starts at 1 instead of 0"),
        ({"data": b"x", "zstd": True}, "no zstd frame"),
        ({"data": ZEROS, "zstd": True}, "unpacks to too much"),
        ({"data": b"x", "sha256": bytes(32)}, "no blob that was asked for"),
    ],
)
def test_a_bad_chunk_is_refused_and_not_kept(daemon, chunk, pattern):
    stream = daemon.stream(b"x" * 50)
    ((digest, _),) = stream.missing()
    with refusal("INVALID_ARGUMENT", pattern):
        stream.send(chunk={"sha256": digest} | chunk).finish()
    assert daemon.stream(b"x" * 50).missing() == [(digest, 0)]


def test_what_is_over_a_limit_is_refused_before_it_is_sent(tmp_path):
    graph = heavy_network(1)
    split_blobs(graph)
    blob = next(node.constant.blob for node in graph.nodes if node.constant.HasField("blob"))
    with Daemon(tmp_path, "--max-bytes-in-flight=100MiB") as daemon:
        with refusal("FAILED_PRECONDITION", "only CompileStream can send it"):
            daemon.compile(graph)
        with refusal("RESOURCE_EXHAUSTED", "2 GiB"):
            daemon.stream().send(start={"file": {"sha256": bytes(32), "size": 2**63}}).finish()
        blob.size = 2**31 + 1
        with refusal("INVALID_ARGUMENT", "constants are over the limit of 2.0 GiB"):
            daemon.compile_file(graph.SerializeToString())
        blob.size = 2**30
        with refusal("RESOURCE_EXHAUSTED", "the server's limit is 104857600") as caught:
            daemon.compile_file(graph.SerializeToString())
        assert "grpc-retry-pushback-ms" not in dict(caught.value.trailing_metadata())


@pytest.mark.parametrize("item", [b"\x12\x00", b"nodes{}"], ids=["binary", "text"])
def test_a_file_that_would_unfold_is_not_parsed(tmp_path, item):
    with Daemon(tmp_path, "--max-bytes-in-flight=50MiB") as daemon:
        for call in (daemon.compile, daemon.compile_file):
            with refusal("RESOURCE_EXHAUSTED", "the server's limit"):
                call(item * 10**6)


def test_a_blob_cannot_be_given_two_sizes(daemon):
    graph = heavy_network(2)
    _, (weights, _) = split_blobs(graph)
    first, second = (node.constant.blob for node in graph.nodes if node.constant.HasField("blob"))
    second.sha256, second.size = first.sha256, 1
    file = graph.SerializeToString()
    with refusal("INVALID_ARGUMENT", "another size"):
        daemon.stream(file).finish(file, weights)


def test_an_idle_daemon_is_never_busy(tmp_path):
    """The result is larger than the limit, and then the file and the weights together are."""
    with Daemon(tmp_path, "--max-bytes-in-flight=300KiB") as daemon:
        for _ in ("miss", "hit"):
            run_on(heavy_network(1), tmp_path, daemon.flag, "--emit=preview-pte", "--retries=0").check_returncode()
        run = run_on(heavy_network(1, 550), tmp_path, daemon.flag)
        assert (run.returncode, "the server's limit" in run.stderr) == (4, True)


def test_a_detached_result_outlives_a_cache_without_room(graph, tmp_path):
    file = graph.SerializeToString()
    with Daemon(tmp_path, "--cache-size=1KiB", "--memory-cache-size=0") as daemon:
        job = daemon.stream(file, job={"detach": True}).finish(file)[-1].job.id
        wait_until(lambda: daemon.call("ListJobs").jobs[0].code == "OK")
        assert list(daemon.watch(job))[-1].artifact_chunk.name == "partition_1.tflite"


def test_a_stream_out_of_order(daemon):
    with refusal("INVALID_ARGUMENT", "one Start"):
        daemon.stream().send(chunk={}).finish()
    with refusal("INVALID_ARGUMENT", "one Start"):
        list(daemon.stream(b"x").send(start={}).replies)
    stream = daemon.stream(b"x")
    stream.close()
    with refusal("CANCELLED", "stopped sending"):
        list(stream.replies)


def test_a_stalled_client_gives_its_bytes_back(tmp_path):
    with Daemon(tmp_path, "--stall-timeout=1.5", "--max-bytes-in-flight=1MiB") as daemon:
        stalled = daemon.stream(bytes(1 << 20))
        stalled.missing()
        with refusal("RESOURCE_EXHAUSTED", "too many bytes in flight"):
            daemon.compile(heavy_network(1))
        with refusal("UNAVAILABLE", "stalled"):
            next(stalled.replies)
        wait_until(lambda: daemon.metric("nforge_in_flight", resource="bytes") == 0)
        assert daemon.compile(heavy_network(1)).artifacts


def test_a_known_request_is_a_hit_without_its_file(daemon, graph):
    def ask(client, **start):
        file = graph.SerializeToString()
        replies = client.stream(file, **start).finish(file)
        report = protos.Report.FromString(b"".join(reply.report_chunk for reply in replies))
        return any(reply.cache.hit for reply in replies), report

    def parses():
        return daemon.metric("nforge_stage_seconds_count", stage="parse")

    _, report = ask(daemon)
    assert ([ask(daemon) for _ in range(3)], parses()) == ([(True, report)] * 3, 2)
    assert report.fallbacks[0].origin.file == "model.py"
    assert not ask(daemon, options={"quantized_io": True})[0]
    assert not ask(daemon, job={"cache": "CACHE_POLICY_REFRESH"})[0]
    assert not ask(Client(daemon.address, nforge_tenant="other"))[0]
    daemon.call("Evict", key=report.cache_key.digest)
    assert ask(daemon) == (False, report)
    assert daemon.metric("nforge_cache_misses_total") == 4
