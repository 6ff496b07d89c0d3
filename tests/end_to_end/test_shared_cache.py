"""Replicas that share a real Valkey, and what they do when it fails them."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.certificates import issue
from tests.support.compiled import files_in, nforge, run_on
from tests.support.daemon import Client, Daemon, artifacts_of, refusal, slow_link, start_error, wait_until
from tests.support.float_model import float_model
from tests.support.samples import heavy_network
from tests.support.valkey import Valkey


@pytest.fixture
def pair(valkey, converter, tmp_path):
    flags = [*valkey.flags, converter.flag, "--shared-cache-lease=3", "--converter-jobs=1"]
    with Daemon(tmp_path / "a", *flags) as a, Daemon(tmp_path / "b", *flags) as b:
        yield a, b


def is_up(daemon):
    return daemon.metric("nforge_shared_cache_up") == 1


def errors(daemon, reason):
    return daemon.metric("nforge_shared_cache_errors_total", reason=reason)


def test_results_conversions_and_blobs_are_shared(pair, converter, valkey, tmp_path):
    a, b = pair
    # Entries of one piece, and of several.
    for graph in (heavy_network(70, 130), heavy_network(1, 3000)):
        converter.plan()
        run_on(graph, tmp_path, a.flag).check_returncode()
        first = files_in(tmp_path / "out")
        assert "from the cache" in run_on(graph, tmp_path, b.flag).stdout
        assert files_in(tmp_path / "out") == first
        assert "from the cache" not in run_on(graph, tmp_path, b.flag, "--emit=pte").stdout
        assert len(converter.runs) == 1
    assert b.metric("nforge_uploaded_bytes_total") == 0
    assert b.metric("nforge_cache_lookups_total", kind="blob", found_in="shared") == 73
    assert all(int(valkey("TTL", name)[0]) > 6 * 24 * 3600 for name in valkey.names("entry"))
    assert a.metric("nforge_shared_cache_errors_total") + b.metric("nforge_shared_cache_errors_total") == 0


def test_replicas_quantize_a_model_once_and_alike_on_any_number_of_cores(valkey, tmp_path):
    on_one_core = "taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))
    model = float_model(40)
    with (
        Daemon(tmp_path / "a", *valkey.flags, "--workers=2", under=on_one_core) as a,
        Daemon(tmp_path / "b", *valkey.flags, "--sample-threads=5") as b,
        ThreadPoolExecutor(4) as pool,
    ):
        # Two budgets make two results of one quantization.
        calls = [
            pool.submit(each.quantize, *model, max_sram_bytes=size) for size in (1 << 30, 1 << 31) for each in (a, b)
        ]
        results = [artifacts_of(call.result()) for call in calls]
        stages = [sample for each in (a, b) for sample in each.samples() if sample.name == "nforge_stage_seconds_count"]
        assert sum(sample.value for sample in stages if sample.labels["stage"] == "calibrate") == 1
        assert sum(each.metric("nforge_leases_total", outcome="awaited") for each in (a, b)) > 0
        results += [artifacts_of(each.quantize(*model, {"cache": "CACHE_POLICY_SKIP"})) for each in (a, b)]
    assert all(result == results[0] for result in results)


def test_a_dead_replicas_quantization_is_taken_over(pair):
    (a, b), model = pair, float_model(150)
    with ThreadPoolExecutor(2) as pool:
        pool.submit(a.quantize, *model, converter={"skip": True})
        wait_until(lambda: a.metric("nforge_leases_total", outcome="taken"))
        waiting = pool.submit(b.quantize, *model, converter={"skip": True})
        wait_until(lambda: any("waiting for the same" in job.progress for job in b.call("ListJobs").jobs))
        a.process.send_signal(signal.SIGSTOP)
        try:
            assert "model.tflite" in artifacts_of(waiting.result())
        finally:
            a.process.send_signal(signal.SIGCONT)


def test_tenants_and_cache_policies_hold_across_replicas(pair, valkey, graph):
    a, b = pair
    a.compile(graph, job={"cache": "CACHE_POLICY_SKIP"})
    assert valkey("KEYS", "*") == []
    a.compile(graph)
    assert not Client(b.address, nforge_tenant="other").compile(graph).cache.hit
    assert b.compile(graph).cache.hit


@pytest.mark.parametrize(
    "damage",
    [
        "redis.call('SETRANGE', KEYS[1], 100, 'oops')",
        "redis.call('SET', KEYS[1], redis.call('GETRANGE', KEYS[1], 0, -2))",
        "redis.call('COPY', KEYS[2], KEYS[1], 'REPLACE')",
    ],
)
def test_a_damaged_entry_is_a_counted_miss(valkey, graph, tmp_path, damage):
    with Daemon(tmp_path / "a", *valkey.flags) as a, Daemon(tmp_path / "b", *valkey.flags) as b:
        right = a.compile(graph)
        (entry,) = valkey.names("entry")
        a.compile(heavy_network(1, 8))
        (other,) = set(valkey.names("entry")) - {entry}
        valkey("EVAL", damage, 2, entry, other)
        again = b.compile(graph)
        assert (again.cache.hit, again.artifacts) == (False, right.artifacts)
        assert b.metric("nforge_cache_damaged_total") == 1


def test_a_lease_outlasts_its_term_and_holds_no_thread(pair, converter, valkey):
    a, b = pair
    converter.hold()
    slow = [a.start(heavy_network(1, 8))]
    wait_until(lambda: converter.runs)
    slow.append(b.start(heavy_network(1, 8)))
    wait_until(lambda: b.metric("nforge_leases_total", outcome="awaited"))
    # It is renewed, and taken anew if the server forgets it.
    valkey("FLUSHALL")
    wait_until(lambda: valkey.names("lease"))
    converter.release()
    assert slow[0].result().artifacts == slow[1].result().artifacts

    converter.plan()
    converter.hold()
    slow = [a.start(heavy_network(1, 9))]
    wait_until(lambda: converter.runs and len(valkey.names("lease")) == 1)
    awaited = b.metric("nforge_leases_total", outcome="awaited")
    slow.append(b.start(heavy_network(1, 9)))
    wait_until(lambda: b.metric("nforge_leases_total", outcome="awaited") > awaited)
    (lease,) = valkey.names("lease")
    (first_end,) = map(int, valkey("PEXPIRETIME", lease))
    slow.append(b.start(heavy_network(1, 10)))
    wait_until(lambda: len(converter.runs) == 2 and int(valkey("PEXPIRETIME", lease)[0]) > first_end + 3000)
    converter.release()
    assert all(call.result().report.has_microcode for call in slow)
    assert len(converter.runs) == 2


@pytest.mark.parametrize("end", ["freeze", "cancel"])
def test_a_waiter_takes_over(pair, converter, end):
    a, b = pair
    converter.hold()
    first = a.start(heavy_network(1, 8))
    wait_until(lambda: converter.runs)
    second = b.start(heavy_network(1, 8))
    wait_until(lambda: b.metric("nforge_leases_total", outcome="awaited"))
    try:
        first.cancel() if end == "cancel" else a.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: len(converter.runs) == 2)
        converter.release()
        assert second.result().report.has_microcode
    finally:
        a.process.send_signal(signal.SIGCONT)


def test_it_starts_without_valkey_and_finds_it_later(valkey, graph, tmp_path):
    valkey.kill()
    with Daemon(tmp_path, *valkey.flags) as daemon:
        assert not daemon.compile(graph).cache.hit
        assert (is_up(daemon), errors(daemon, "unreachable") > 0) == (False, True)
        assert "refused" in daemon.events("shared_cache_error")[0]["error"]
        valkey.start()
        wait_until(lambda: is_up(daemon))
        # Nor does a connection that the server has closed count as an outage.
        before = errors(daemon, "unreachable")
        valkey("CLIENT", "KILL", "TYPE", "normal")
        daemon.compile(heavy_network(1, 8))
        assert (len(valkey.names("entry")), errors(daemon, "unreachable")) == (1, before)


def test_a_frozen_valkey_fails_no_compile(valkey, converter, tmp_path):
    with Daemon(tmp_path, valkey.flags[0], converter.flag) as daemon:
        wait_until(lambda: is_up(daemon))
        valkey.process.send_signal(signal.SIGSTOP)
        run_on(heavy_network(100, 130), tmp_path, daemon.flag).check_returncode()
        # Not one timeout for each of its blobs.
        assert (is_up(daemon), 0 < errors(daemon, "slow") < 50) == (False, True)
        valkey.process.send_signal(signal.SIGCONT)
        wait_until(lambda: is_up(daemon))


@pytest.mark.parametrize(
    ("reason", "command"),
    [("full", ["CONFIG", "SET", "maxmemory", 1]), ("refused", ["REPLICAOF", "127.0.0.1", 1])],
)
def test_a_valkey_that_takes_nothing_is_still_read(pair, valkey, graph, reason, command):
    a, b = pair
    a.compile(graph)
    valkey(*command)
    assert b.compile(heavy_network(1, 8)).report.has_microcode
    assert b.compile(graph).cache.hit
    assert (is_up(b), errors(b, reason) > 0) == (True, True)


def test_a_valkey_that_is_always_slow_is_left_alone(valkey, graph, tmp_path):
    with (
        slow_link(valkey.port, 0.5) as port,
        Daemon(tmp_path, f"--shared-cache=valkey://127.0.0.1:{port}", "--shared-cache-timeout=2") as daemon,
    ):
        wait_until(lambda: daemon.compile(graph) and errors(daemon, "slow") and not is_up(daemon))
        assert "usually takes" in daemon.events("shared_cache_error")[0]["error"]


def test_evict_fails_while_the_entry_could_come_back(pair, valkey, graph):
    key = pair[0].compile(graph).cache.key
    valkey.kill()
    with refusal("UNAVAILABLE", "may still have it"):
        pair[0].call("Evict", key=key)


def test_tls_and_passwords(pki, graph):
    password = "p@ss: wörd/%"
    (pki / "password").write_bytes(f"{password}\r\n".encode("utf-8-sig"))
    issue(pki, "valkey", "ca", "DNS:localhost")
    settings = ["--tls-cert-file", "valkey.crt", "--tls-key-file", "valkey.key", "--tls-auth-clients", "no"]
    with Valkey(pki, *settings, "--requirepass", password, tls=True) as valkey:
        trust, file = f"--shared-cache-ca={pki}/ca.crt", f"--shared-cache-password-file={pki}/password"
        named = f"localhost:{valkey.port}"
        hits = []
        for number, (url, flags, complaint) in enumerate(
            [
                (f"valkeys://{named}/2", [trust, file], None),
                (f"rediss://:p%40ss%3A%20w%C3%B6rd%2F%25@{named}/2", [trust], None),
                (f"valkeys://:not-the-p%40ss@{named}/2", [trust], "WRONGPASS"),
                (f"valkeys://{named}/2", [trust], "NOAUTH"),
                (f"valkeys://{named}/2", [file], "certificate verify failed"),
                (f"valkeys://{named}/2", [f"--shared-cache-ca={pki}/other.crt", file], "certificate verify failed"),
                (f"valkeys://127.0.0.1:{valkey.port}/2", [trust, file], "certificate verify failed"),
            ]
        ):
            with Daemon(pki / str(number), f"--shared-cache={url}", valkey.flags[1], *flags) as daemon:
                hits.append(daemon.compile(graph).cache.hit)
                assert is_up(daemon) == (complaint is None)
                assert complaint is None or complaint in daemon.events("shared_cache_error")[0]["error"]
            assert "p@ss" not in daemon.log.read_text()
        assert hits == [False, True] + [False] * 5


def test_bad_settings_do_not_start(tmp_path):
    url = "--shared-cache=valkeys://127.0.0.1:1"
    for flags, message in [
        (["--shared-cache=http://:hidden@127.0.0.1:1"], "valkey://"),
        ([url, "--shared-cache-ca=missing.crt"], "missing.crt"),
        ([url, "--shared-cache-password-file=missing"], "cannot read"),
        (["--shared-cache=valkey://:hidden@127.0.0.1:1", "--shared-cache-ca=ca.crt"], "valkeys://"),
    ]:
        said = start_error(tmp_path, *flags)
        assert (message in said, "hidden" in said) == (True, False), said


def test_jobs_are_found_on_whichever_replica_has_them(pair, converter, graph, tmp_path):
    a, b = pair
    both = f"--server=ipv4:127.0.0.1:1,{a.address},{b.address}"
    converter.hold()
    kept, dropped = (run_id(graph, tmp_path, b.flag), run_id(heavy_network(1, 8), tmp_path, b.flag))
    listed = nforge("jobs", both).stdout
    assert (listed.count(kept), listed.count(dropped)) == (1, 1)
    assert [nforge("cancel", job, both).returncode for job in (dropped, "nothing")] == [0, 9]
    converter.release()
    assert nforge("attach", kept, "--out", tmp_path / "out", both).returncode == 0

    key = a.compile(graph).cache.key
    assert nforge("evict", key, both).returncode == 0
    assert not b.compile(graph).cache.hit


def run_id(graph, folder, server):
    (folder / "detached.pb").write_bytes(graph.SerializeToString())
    return nforge("compile", folder / "detached.pb", "--detach", server).stdout.strip()
