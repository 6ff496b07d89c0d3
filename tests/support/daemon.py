"""Runs nforged on free loopback ports."""

import re
import subprocess
import time
import urllib.request

import grpc
from prometheus_client.parser import text_string_to_metric_families

from . import protos

NFORGED = protos.BIN / "server/nforged"
SERVICE = "neutron.v1.CompileService"


class Daemon:
    def __init__(self, folder, *flags, **popen):
        self.cache = folder / "cache"
        self.log = folder / "nforged.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [NFORGED, "--listen=127.0.0.1:0", "--metrics=127.0.0.1:0", f"--cache-dir={self.cache}", *flags],
                stderr=log,
                **popen,
            )
        deadline = time.monotonic() + 60
        while not (ready := re.search(r"ready listen=(\S+) metrics=(\S+) ", self.log.read_text())):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                raise RuntimeError(f"nforged did not start: {self.log.read_text()}")
            time.sleep(0.01)
        self.address, self.metrics_address = ready.groups()
        # No options: the limits are those that every client has by default.
        self.channel = grpc.insecure_channel(self.address)
        self.stream = self.channel.stream_stream(
            f"/{SERVICE}/CompileStream",
            protos.CompileStreamRequest.SerializeToString,
            protos.CompileStreamResponse.FromString,
        )
        self._unary = self.channel.unary_unary(
            f"/{SERVICE}/Compile", protos.CompileRequest.SerializeToString, protos.CompileResponse.FromString
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.channel.close()
        self.process.terminate()
        try:
            assert self.process.wait(60) == 0, self.log.read_text()
        finally:
            self.process.kill()

    def compile(self, graph, **options):
        return self._unary(protos.CompileRequest(graph=graph, options=options), timeout=120)

    def compile_file(self, data, chunk=1 << 20):
        requests = (protos.CompileStreamRequest(graph_chunk=data[i : i + chunk]) for i in range(0, len(data), chunk))
        return list(self.stream(requests, timeout=120))

    def metric(self, name, **labels):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{self.metrics_address}/metrics", timeout=30
        ) as page:
            families = text_string_to_metric_families(page.read().decode())
        (value,) = (s.value for family in families for s in family.samples if s.name == name and s.labels == labels)
        return value
