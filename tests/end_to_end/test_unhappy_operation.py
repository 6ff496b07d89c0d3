"""The daemon beside neighbours that misbehave: readers that stop, files that change, settings that are broken."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading

import pytest

from tests.end_to_end.test_security import tenant_over_tls
from tests.support.builder import Builder
from tests.support.certificates import issue, tls_flags
from tests.support.compiled import NFORGE, run_on
from tests.support.daemon import NFORGED, Client, Daemon, fetch, start_error, wait_until
from tests.support.samples import heavy_network


def test_an_unread_log_holds_nothing_up_and_loses_nothing_that_fits(graph, tmp_path):
    command = [NFORGED, "--listen=127.0.0.1:0", "--metrics=", f"--cache-dir={tmp_path}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            lines = map(json.loads, process.stderr)
            client = Client(next(line for line in lines if line["event"] == "ready")["listen"])
            for _ in range(1000):
                client.compile(graph, timeout=30)
            assert [next(lines)["event"] for _ in range(1000)] == ["request"] * 1000
            for _ in range(1000):
                client.compile(graph, timeout=30)
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_idle_connections_keep_nobody_from_the_metrics(daemon):
    host, port = daemon.metrics_address.split(":")
    with contextlib.ExitStack() as idle:
        first, *_ = [idle.enter_context(socket.create_connection((host, port))) for _ in range(100)]
        assert fetch(f"http://{daemon.metrics_address}/metrics")[0] == 200
        assert first.recv(1) == b""


def test_a_certificate_that_comes_before_its_key_locks_nobody_out(pki):
    issue(pki, "next", "other")
    with Daemon(pki, *tls_flags(pki, "server")) as daemon:
        (pki / "next.crt").replace(pki / "server.crt")
        assert "is not the key of" in wait_until(lambda: daemon.events("tls_not_reloaded"))[0]["error"]
        # gRPC reads its files once a second.
        threading.Event().wait(2.5)
        assert tenant_over_tls(daemon, pki, "ca") == "default"
        (pki / "next.key").replace(pki / "server.key")
        wait_until(lambda: tenant_over_tls(daemon, pki, "other") == "default")


@pytest.mark.parametrize(
    ("authority", "name", "more"),
    [("other", "alice", []), ("ca", "forged", []), ("ca", None, []), ("ca", "alice", ["--tls-name=another"])],
)
def test_a_rejected_certificate_is_a_refusal_of_credentials(pki, graph, authority, name, more):
    with Daemon(pki, *tls_flags(pki, "server"), f"--tls-client-ca={pki}/ca.crt") as daemon:
        own = tls_flags(pki, name) if name else []
        run = run_on(graph, pki, daemon.flag, "--retries=1", f"--tls-ca={pki / authority}.crt", *own, *more)
        assert (run.returncode, "certificate" in run.stderr) == (8, True), run.stderr


def test_an_empty_path_does_not_switch_authentication_off(tmp_path):
    (tmp_path / "config").write_text('token-file = ""')
    for flags, env in [
        (["--token-file", ""], {}),
        ([], {"NFORGED_TOKEN_FILE": ""}),
        ([f"--config={tmp_path}/config"], {}),
    ]:
        assert "--token-file" in start_error(tmp_path, *flags, env=env)


def test_tokens_from_a_pipe_last(tmp_path):
    reader, writer = os.pipe()
    os.write(writer, b"alice 0123456789abcdef\n")
    os.close(writer)
    with Daemon(tmp_path, f"--token-file=/dev/fd/{reader}", pass_fds=[reader]) as daemon:
        threading.Event().wait(2.5)
        assert Client(daemon.address, authorization="Bearer 0123456789abcdef").call("GetCapabilities").tenant == "alice"
    os.close(reader)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('workers = 1\ncache-dir = "open', "line 2: a quote is not closed"),
        ("# It's a comment.\n\ncache-dir", "line 3: it must be KEY = VALUE"),
        ("allow-plaintext  # = true", "line 1: it must be KEY = VALUE"),
        ('admin = ["a",\n "b"', "line 1: a list is not closed"),
        ("admin = ['a', 'b]", "line 1: a quote is not closed"),
        ("cache-size = 1,5GiB", "cache-size"),
    ],
)
def test_a_broken_config_line_is_named(tmp_path, text, fault):
    (tmp_path / "config").write_text(text)
    assert fault in start_error(tmp_path, f"--config={tmp_path}/config")


def test_an_empty_value_does_not_swallow_the_next_flag(graph, tmp_path):
    said = start_error(tmp_path, "--cache-dir=", "--token-file=tokens")
    assert "--cache-dir: its value is missing before --token-file" in said
    run = run_on(graph, tmp_path, "--keep-op=", "--max-sram=1")
    assert (run.returncode, "--keep-op: its value is missing before --max-sram" in run.stderr) == (2, True)


def test_a_tilde_is_the_home_folder(graph, tmp_path):
    home = {"HOME": str(tmp_path / "home")}
    (tmp_path / "home").mkdir()
    (tmp_path / "home/config").write_text("memory-cache-size = 1MiB  # Without quotes, as version 1 allows.\n")
    with Daemon(tmp_path, "--config=~/config", env=home | {"NFORGED_CACHE_DIR": "~/cache"}, cwd=tmp_path) as daemon:
        daemon.compile(graph)
    assert list(tmp_path.glob("home/cache/v1/*/*")) and not (tmp_path / "~").exists()


def test_evicting_a_result_evicts_its_microcode(converter, graph, tmp_path):
    with Daemon(tmp_path, converter.flag) as daemon:
        whole = daemon.compile(graph, converter={"skip": True}).artifacts[0].data
        for model, runs in [(graph, 2), (whole, 1)]:
            key = daemon.compile(model).cache.key
            converter.plan()
            assert daemon.call("Evict", key=key).found
            daemon.compile(model)
            assert len(converter.runs) == runs


def test_a_job_that_merges_raises_its_conversion(converter, tmp_path):
    def model(name):
        b = Builder()
        return b.returns(b.op(name, self=b.input([4]))).proto()

    converter.hold()
    with Daemon(tmp_path, converter.flag, "--converter-jobs=1") as daemon:
        calls = []
        for name, priority in [("abs", 0), ("exp", 0), ("tanh", 0), ("tanh", 50)]:
            calls.append(daemon.start(model(name), job={"priority": priority}))
            wait_until(
                lambda: converter.runs and daemon.metric("nforge_pool_waiting", pool="converter") == len(calls) - 1
            )
        converter.release()
        assert all(call.result().artifacts for call in calls)
    assert [run["operators"] for run in converter.runs] == [["ABS"], ["TANH"], ["EXP"]]


def test_a_stopped_client_is_let_go(converter, tmp_path):
    (tmp_path / "graph.pb").write_bytes(heavy_network(5, 2048).SerializeToString())
    converter.hold()
    with (
        Daemon(tmp_path, converter.flag, "--stall-timeout=1") as daemon,
        subprocess.Popen([NFORGE, "compile", tmp_path / "graph.pb", "--out", tmp_path / "out", daemon.flag]) as client,
    ):
        try:
            wait_until(lambda: converter.runs)
            client.send_signal(signal.SIGSTOP)
            converter.release()
            wait_until(lambda: daemon.events("request"))
            # The keep-alive would take 50 seconds.
            wait_until(
                lambda: (
                    daemon.metric("nforge_in_flight", resource="requests")
                    + daemon.metric("nforge_in_flight", resource="bytes")
                    == 0
                ),
                15,
            )
        finally:
            client.kill()
