"""Clients spread their calls over the addresses behind a name."""

import contextlib
import socket
import socketserver
import struct
import threading

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import neutron_forge as nf
from tests.support.certificates import tls_flags
from tests.support.compiled import nforge, run_on
from tests.support.daemon import Daemon, free_port, slow_link, wait_until


class NameServer(socketserver.BaseRequestHandler):
    """Every name has the server's `hosts` as its A records, always in that order."""

    def handle(self):
        query, connection = self.request
        question = query[12 : query.index(0, 12) + 5]
        hosts = list(self.server.hosts) if question[-4:-2] == b"\0\1" else []
        records = [struct.pack(">HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(host) for host in hosts]
        header = query[:2] + struct.pack(">5H", 0x8580, 1, len(records), 0, 0)
        connection.sendto(header + question + b"".join(records), self.client_address)


class Service:
    def __init__(self, stack, folder):
        self.stack, self.folder, self.port, self.replicas = stack, folder, free_port(), []
        self.names = stack.enter_context(socketserver.UDPServer(("127.0.0.1", 0), NameServer))
        self.names.hosts = []
        threading.Thread(target=self.names.serve_forever).start()
        stack.callback(self.names.shutdown)
        self.address = f"dns://127.0.0.1:{self.names.server_address[1]}/forge.test:{self.port}"

    def add(self, *flags):
        host = f"127.0.0.{len(self.replicas) + 2}"
        replica = self.stack.enter_context(Daemon(self.folder / host, f"--listen={host}:{self.port}", *flags))
        self.replicas.append(replica)
        self.names.hosts.append(host)
        return replica

    def served(self):
        return [replica.metric("nforge_requests_total", rpc="CompileStream", code="OK") for replica in self.replicas]


@pytest.fixture
def service(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Service(stack, tmp_path)


def test_one_client_and_many_use_every_replica(service, graph, tmp_path):
    for _ in range(3):
        service.add()
    files = [tmp_path / f"{number}.pb" for number in range(60)]
    for file in files:
        file.write_bytes(graph.SerializeToString())
    nforge("compile", *files, "--out", tmp_path / "out", "--server", service.address).check_returncode()
    first = service.served()
    assert min(first) >= 5, first
    for _ in range(90):
        run_on(graph, tmp_path, "--server", service.address).check_returncode()
    assert min(after - before for before, after in zip(first, service.served(), strict=True)) >= 10, service.served()


def test_a_new_replica_gets_calls_once_connections_age_out(service, graph):
    service.add("--max-connection-age=1")
    with nf.connect(service.address, retries=0) as client:
        client.compile_file(graph.SerializeToString())
        service.add()
        wait_until(lambda: client.compile_file(graph.SerializeToString()) and service.served()[1])


def test_a_call_outlives_its_connections_age(converter, graph, tmp_path):
    converter.plan(seconds=1.5)
    with Daemon(tmp_path, "--max-connection-age=0.2", converter.flag) as daemon:
        run_on(graph, tmp_path, daemon.flag, "--retries=0").check_returncode()


def test_the_nearest_replica_does_not_get_every_process(graph, tmp_path):
    with (
        Daemon(tmp_path / "a") as near,
        Daemon(tmp_path / "b") as far,
        slow_link(int(far.address.split(":")[1]), 0.005) as port,
    ):
        address = f"ipv4:{near.address},127.0.0.1:{port}"
        for _ in range(25):
            run_on(graph, tmp_path, "--server", address).check_returncode()
        from_nforge = far.metric("nforge_requests_total")
        for _ in range(25):
            with nf.connect(address) as client:
                client.compile_file(graph.SerializeToString())
        assert 0 < from_nforge < far.metric("nforge_requests_total") < 50


def test_a_replica_that_is_stopping_is_the_last_resort(service, graph):
    first, second = (service.add("--drain-delay=60") for _ in range(2))
    with nf.connect(service.address) as client:
        client.compile_file(graph.SerializeToString())
        for leaving in (first, second):
            leaving.process.terminate()
            wait_until(lambda leaving=leaving: leaving.events("stopping"))
            before = service.served()
            for _ in range(4):
                client.compile_file(graph.SerializeToString())
            assert leaving is second or service.served() == [before[0], before[1] + 4]
    with pytest.raises(nf.ForgeError, match="closed"):
        client.capabilities()


def test_a_list_of_addresses_with_tls(pki, graph):
    with Daemon(pki, *tls_flags(pki, "server")) as daemon:
        address = f"ipv4:127.0.0.1:1,{daemon.address}"
        flags = ["--server", address, f"--tls-ca={pki}/ca.crt", "--retries=0"]
        assert [run_on(graph, pki, *flags, *name).returncode for name in ([], ["--tls-name=127.0.0.1"])] == [2, 0]
        # gRPC reports the failure that comes last, so here no address may be dead.
        flags[1] = f"ipv4:{daemon.address},{daemon.address}"
        assert run_on(graph, pki, *flags, "--tls-name=other").returncode == 8
        with nf.connect(address, tls_ca=pki / "ca.crt", tls_name="127.0.0.1") as client:
            assert client.capabilities().targets


def test_probes_need_no_tls_and_reach_nothing_else(pki):
    flags = [*tls_flags(pki, "server"), f"--tls-client-ca={pki}/ca.crt", "--health=127.0.0.1:0", "--drain-delay=60"]
    with Daemon(pki, *flags) as daemon, grpc.insecure_channel(daemon.health_address) as channel:

        def health():
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=30)
            return reply.ServingStatus.Name(reply.status)

        assert health() == "SERVING"
        with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
            channel.unary_unary("/neutron.v1.CompileService/ListJobs")(b"", timeout=30)
        daemon.process.terminate()
        wait_until(lambda: health() == "NOT_SERVING")
