"""Who may read the status page, and what they see. tests/deploy opens it in a browser."""

import base64
import socket
import ssl

import pytest

from tests.support.certificates import tls_flags
from tests.support.compiled import run_on
from tests.support.daemon import Client, Daemon, fetch, start_error

STATUS = "--status=127.0.0.1:0"


def test_it_is_read_only_and_for_localhost(graph, tmp_path):
    with Daemon(tmp_path, STATUS) as daemon:
        daemon.compile(graph)
        url = f"http://{daemon.status_address}"
        host, port = daemon.status_address.split(":")
        # Neither a silent client nor nonsense holds up the next.
        with socket.create_connection((host, port)), socket.create_connection((host, port)) as rude:
            rude.sendall(b"\xff" * 1000)
            code, page = fetch(f"{url}/?x=1")
        assert (code, daemon.call("ListJobs").jobs[0].id in page, "0 of 1 request found" in page) == (200, True, True)
        assert fetch(url, method="HEAD") == (200, "")
        assert [fetch(url, method=method)[0] for method in ("POST", "DELETE")] == [405, 405]
        assert [fetch(url, Host=name)[0] for name in ("localhost:80", "[::1]", "rebound.example")] == [200, 200, 403]
        assert fetch(f"{url}/../etc/passwd")[0] == 404
        assert "cannot serve the status page" in start_error(tmp_path, f"--status={daemon.status_address}")


def test_a_tenant_sees_its_own_jobs(graph, tmp_path):
    tokens = {name: name * 8 for name in ("alice", "bob", "ops")}
    (tmp_path / "tokens").write_text("".join(f"{name} {token}\n" for name, token in tokens.items()))
    with Daemon(tmp_path, STATUS, f"--token-file={tmp_path}/tokens", "--admin=ops") as daemon:
        for name in ("alice", "bob"):
            graph.name = f"{name}-net"
            Client(daemon.address, authorization=f"Bearer {tokens[name]}").compile(graph)

        def seen(**headers):
            code, page = fetch(f"http://{daemon.status_address}/", **headers)
            return code, [name for name in ("alice", "bob") if name in page]

        assert seen() == seen(Authorization="Bearer " + "x" * 16) == seen(Authorization="Basic !") == (401, [])
        assert seen(Authorization=f"Bearer {tokens['alice']}") == (200, ["alice"])
        assert seen(Authorization="Basic " + base64.b64encode(f"alice:{tokens['bob']}".encode()).decode()) == (
            200,
            ["bob"],
        )
        assert seen(Authorization=f"Bearer {tokens['ops']}") == (200, ["alice", "bob"])


def test_it_needs_the_same_certificate(pki, graph):
    def context(name=None):
        made = ssl.create_default_context(cafile=pki / "ca.crt")
        if name:
            made.load_cert_chain(pki / f"{name}.crt", pki / f"{name}.key")
        return made

    with Daemon(pki, STATUS, *tls_flags(pki, "server"), f"--tls-client-ca={pki}/ca.crt") as daemon:
        run_on(graph, pki, daemon.flag, f"--tls-ca={pki}/ca.crt", *tls_flags(pki, "alice")).check_returncode()
        for scheme, name in [("https", None), ("https", "forged"), ("http", None)]:
            with pytest.raises(OSError):
                fetch(f"{scheme}://{daemon.status_address}/", context(name))
        pages = [fetch(f"https://{daemon.status_address}/", context(name))[1] for name in ("alice", "server")]
        assert [daemon.events("request")[0]["id"] in page for page in pages] == [True, False]
