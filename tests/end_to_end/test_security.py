"""Credentials, and what tenants can learn of each other."""

import hashlib

import grpc
import pytest

from tests.support.certificates import issue, tls_flags
from tests.support.compiled import nforge, run_on
from tests.support.daemon import Client, Daemon, blob_of, refusal, start_error, wait_until
from tests.support.samples import heavy_network, split_blobs

TOKENS = {name: hashlib.sha1(name.encode()).hexdigest() for name in ("alice", "bob", "ops", "stranger")}


def client(daemon, tenant, **metadata):
    return Client(daemon.address, authorization=f"Bearer {TOKENS[tenant]}", **metadata)


@pytest.fixture
def token_file(tmp_path):
    lines = [
        "# tenant token",
        f"alice {TOKENS['alice']}",
        "",
        f"bob\tsha256:{hashlib.sha256(TOKENS['bob'].encode()).hexdigest()}  # a digest",
        f"ops {TOKENS['ops']}",
    ]
    (tmp_path / "tokens").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    return tmp_path / "tokens"


@pytest.fixture
def guarded(converter, token_file, tmp_path):
    with Daemon(tmp_path, f"--token-file={token_file}", "--admin=ops", "--log-level=debug", converter.flag) as daemon:
        yield daemon
        shown = daemon.log.read_text() + str(daemon.samples())
    assert not [name for name, token in TOKENS.items() if token in shown]


def every_call(caller, graph):
    yield lambda: caller.compile(graph)
    yield lambda: caller.compile_file(graph.SerializeToString())
    yield lambda: list(caller.watch("job"))
    for name in ("ListJobs", "CancelJob", "GetCapabilities", "Evict"):
        yield lambda name=name: caller.call(name)


def test_every_call_needs_a_valid_token(guarded, graph):
    token = TOKENS["alice"]
    for authorization in (
        None,
        "",
        token,
        f"Basic {token}",
        f"Bearer {token[:-1]}",
        f"Bearer {TOKENS['stranger']}",
        f"Bearer {hashlib.sha256(TOKENS['bob'].encode()).hexdigest()}",
    ):
        caller = Client(
            guarded.address,
            nforge_tenant="alice",
            **({} if authorization is None else {"authorization": authorization}),
        )
        for call in every_call(caller, graph):
            with refusal("UNAUTHENTICATED"):
                call()
    assert guarded.metric("nforge_refusals_total", reason="credentials") == 49
    assert [client(guarded, name).call("GetCapabilities").tenant for name in ("alice", "bob")] == ["alice", "bob"]
    with refusal("PERMISSION_DENIED"):
        client(guarded, "alice", nforge_tenant="bob").compile(graph)


def test_nforge_sends_its_token(guarded, graph, tmp_path):
    assert run_on(graph, tmp_path, guarded.flag).returncode == 8
    (tmp_path / "token").write_text(TOKENS["bob"] + "\r\n")
    assert run_on(graph, tmp_path, guarded.flag, f"--token-file={tmp_path / 'token'}").returncode == 0
    (tmp_path / "token").write_text(f"bob {TOKENS['bob']}\n")
    message = run_on(graph, tmp_path, guarded.flag, f"--token-file={tmp_path / 'token'}").stderr
    assert ("is the daemon's" in message, TOKENS["bob"] in message) == (True, False)
    assert "Tenant: alice" in nforge("capabilities", guarded.flag, env={"NFORGE_TOKEN": TOKENS["alice"]}).stdout
    # It does not count as loopback, and is refused before anything is sent.
    run = nforge("jobs", "--server", f"dns:{guarded.address}", env={"NFORGE_TOKEN": TOKENS["alice"]})
    assert (run.returncode, "unencrypted" in run.stderr) == (2, True)


def test_another_tenants_digests_are_worth_nothing(guarded, converter):
    graph = heavy_network(1)
    file, (weights,) = split_blobs(graph)
    alice, bob = client(guarded, "alice"), client(guarded, "bob")
    alice.stream(file).finish(file, weights)
    assert alice.compile(graph).cache.hit

    with refusal("FAILED_PRECONDITION", "is not here"):
        bob.compile(graph)
    stream = bob.stream(file)
    assert stream.missing() == [(blob_of(file)["sha256"], 0)]
    stream.upload(file)
    assert stream.missing() == [(blob_of(weights)["sha256"], 0)]
    stream.upload(weights)
    assert [reply.cache.hit for reply in stream.finish() if reply.HasField("cache")] == [False]
    assert len(converter.runs) == 2


def test_another_tenants_broken_upload_is_not_offered(guarded):
    data = bytes(1000)
    stream = client(guarded, "alice").stream(data)
    stream.missing()
    stream.upload(data, end=10)
    stream.close()
    wait_until(lambda: guarded.events("request") and guarded.metric("nforge_in_flight", resource="requests") == 0)
    assert client(guarded, "bob").stream(data).missing()[0][1] == 0
    wait_until(lambda: client(guarded, "alice").stream(data).missing()[0][1] == 10)


def test_another_tenants_jobs_do_not_exist(guarded, converter, graph):
    alice, file = client(guarded, "alice"), graph.SerializeToString()
    converter.hold()
    job = alice.stream(file, job={"detach": True}).finish(file)[-1].job.id

    def look():
        for other in (client(guarded, "bob"), client(guarded, "ops")):
            assert not other.call("ListJobs").jobs
            with refusal("NOT_FOUND", "there is no job"):
                list(other.watch(job))
            with refusal("NOT_FOUND"):
                other.call("CancelJob", id=job)

    look()
    converter.release()
    assert list(alice.watch(job))[-1].artifact_chunk.data
    look()


def test_only_an_administrator_evicts(guarded, graph):
    alice = client(guarded, "alice")
    key = alice.compile(graph).cache.key
    attempts = [("alice", []), ("bob", ["--owner=alice"]), ("ops", []), ("ops", ["--owner=alice"])]
    assert [
        nforge("evict", key, guarded.flag, *flags, env={"NFORGE_TOKEN": TOKENS[name]}).returncode
        for name, flags in attempts
    ] == [8, 8, 9, 0]
    assert not alice.compile(graph).cache.hit


def test_tokens_are_reloaded_and_a_bad_file_changes_nothing(guarded, token_file):
    def replace(text):
        token_file.with_suffix(".new").write_text(text)
        token_file.with_suffix(".new").replace(token_file)

    replace(f"carol {TOKENS['stranger']}\n")
    wait_until(lambda: guarded.events("tokens_reloaded"))
    with refusal("UNAUTHENTICATED"):
        client(guarded, "alice").call("ListJobs")
    replace(TOKENS["alice"])
    assert "line 1" in wait_until(lambda: guarded.events("tokens_not_reloaded"))[0]["error"]
    assert client(guarded, "stranger").call("GetCapabilities").tenant == "carol"


def tenant_over_tls(daemon, pki, authority, name=None):
    own = [(pki / f"{name}.{part}").read_bytes() for part in ("key", "crt")] if name else []
    caller = Client(daemon.address, grpc.ssl_channel_credentials((pki / f"{authority}.crt").read_bytes(), *own))
    with caller.channel:
        try:
            return caller.call("GetCapabilities").tenant
        except grpc.RpcError as error:
            return error.code().name


def test_mutual_tls(pki, graph):
    with Daemon(pki, *tls_flags(pki, "server"), f"--tls-client-ca={pki}/ca.crt") as daemon:
        assert [tenant_over_tls(daemon, pki, "ca", name) for name in ("alice", "forged", None)] == [
            "alice",
            "UNAVAILABLE",
            "UNAVAILABLE",
        ]
        with refusal("UNAVAILABLE"):
            daemon.call("GetCapabilities")
        for authority, code in [("ca", 0), ("other", 8)]:
            assert (
                run_on(
                    graph, pki, daemon.flag, "--retries=0", f"--tls-ca={pki / authority}.crt", *tls_flags(pki, "alice")
                ).returncode
                == code
            )
        assert daemon.events("request")[-1]["tenant"] == "alice"


def test_tls_to_a_daemon_without_it_is_one_error(daemon, graph, tmp_path):
    run = run_on(graph, tmp_path, daemon.flag, "--tls", "--retries=0")
    (line,) = run.stderr.splitlines()
    assert (run.returncode, line.startswith("nforge: error: "), "TLS" in line) == (4, True, True), line


def test_tls_does_not_replace_a_token(pki, token_file):
    with Daemon(
        pki, *tls_flags(pki, "server"), f"--tls-client-ca={pki}/ca.crt", f"--token-file={token_file}"
    ) as daemon:
        assert tenant_over_tls(daemon, pki, "ca", "alice") == "UNAUTHENTICATED"


def test_certificates_are_reloaded(pki):
    with Daemon(pki, *tls_flags(pki, "server"), f"--tls-client-ca={pki}/ca.crt") as daemon:
        assert tenant_over_tls(daemon, pki, "other", "forged") == "UNAVAILABLE"
        issue(pki, "server", "other")
        (pki / "ca.crt").write_bytes((pki / "other.crt").read_bytes())
        wait_until(lambda: tenant_over_tls(daemon, pki, "other", "forged") == "forged")
        assert tenant_over_tls(daemon, pki, "other", "alice") == "UNAVAILABLE"


def test_an_unsafe_or_broken_setup_does_not_start(pki, token_file):
    (pki / "short").write_text("alice secret\n")
    # No socket could be bound to this, so a guard that failed would open nothing.
    elsewhere = "[not-loopback]:0"
    for flags, message in [
        ([f"--listen={elsewhere}"], "--allow-unauthenticated"),
        ([f"--listen={elsewhere}", *tls_flags(pki, "server")], "--allow-unauthenticated"),
        ([f"--listen={elsewhere}", f"--token-file={token_file}"], "--allow-plaintext"),
        ([f"--status={elsewhere}"], "--allow-unauthenticated"),
        ([f"--status={elsewhere}", f"--token-file={token_file}"], "--allow-plaintext"),
        ([f"--metrics={elsewhere}"], "--public-metrics"),
        ([f"--listen={elsewhere}", "--allow-unauthenticated"], "cannot listen"),
        ([f"--tls-cert={pki}/server.crt"], "go together"),
        ([f"--tls-cert={pki}/server.crt", f"--tls-key={pki}/alice.key"], "is not the key of"),
        ([f"--tls-cert={token_file}", f"--tls-key={pki}/alice.key"], "holds no certificate"),
        ([f"--token-file={pki}/missing"], "cannot read"),
        ([f"--token-file={pki}/short"], "at least 16"),
    ]:
        said = start_error(pki, *flags)
        assert (message in said, "secret" in said) == (True, False), said
