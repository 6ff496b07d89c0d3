"""Runs nforged on free loopback ports, and calls it with a stock gRPC client."""

import contextlib
import hashlib
import json
import os
import queue
import re
import select
import socket
import socketserver
import subprocess
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

from . import protos

NFORGED = protos.BIN / "server/nforged"
SERVICE = "neutron.v1.CompileService"


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.01)
    return value


def free_port():
    """For a server that cannot choose its own."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def fetch(url, context=None, method="GET", **headers):
    """The status and the text of a page on loopback."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    try:
        with opener.open(urllib.request.Request(url, headers=headers, method=method), timeout=30) as page:
            return page.status, page.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


@contextlib.contextmanager
def running(log, *command, **popen):
    """A server that ends with the block. Its output is in `log`."""
    with (
        log.open("w") as output,
        subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **popen) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def slow_link(port, seconds):
    """Yields a port that leads to that one, and delays the answers."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                while data := (source := select.select([server, self.request], [], [])[0][0]).recv(1 << 20):
                    time.sleep(seconds * (source is server))
                    (self.request if source is server else server).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever).start()
        try:
            yield relay.server_address[1]
        finally:
            relay.shutdown()


@contextlib.contextmanager
def refusal(code, pattern=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    assert caught.value.code().name == code, caught.value.details()
    assert re.search(pattern, caught.value.details()), caught.value.details()


def _launch(folder, flags, env, program=NFORGED, readable=(), under=(), **popen):
    """The folder and the ports are variables, so that flags can replace them."""
    settings = {
        "NFORGED_LISTEN": "127.0.0.1:0",
        "NFORGED_METRICS": "127.0.0.1:0",
        "NFORGED_CACHE_DIR": str(folder / "cache"),
    }
    # The stand-in records its runs beside itself, and imports from the tests.
    named = [Path(flag.removeprefix("--converter=")) for flag in map(str, flags) if flag.startswith("--converter=")]
    homes = [home for path in named for home in (path, *path.parents) if (home / "plan.json").exists()]
    settings["NFORGED_SANDBOX_WRITE"] = ",".join(map(str, homes))
    settings["NFORGED_SANDBOX_READ"] = ",".join(map(str, [protos.ROOT / "tests/converter", *readable]))
    return subprocess.Popen([*under, program, *map(str, flags)], env=os.environ | settings | (env or {}), **popen)


def start_error(folder, *flags, env=None):
    """What a daemon says that must not start."""
    with _launch(folder, flags, env, stderr=subprocess.PIPE, text=True) as process:
        try:
            message = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode in (1, 2), message
    return message


def blob_of(data):
    return {"sha256": hashlib.sha256(data).digest(), "size": len(data)}


def artifacts_of(replies):
    files = {}
    for chunk in (reply.artifact_chunk for reply in replies if reply.HasField("artifact_chunk")):
        files[chunk.name] = files.get(chunk.name, b"") + chunk.data
    return files


class Stream:
    """A CompileStream call, one message at a time."""

    def __init__(self, method, **call):
        self._outbox = queue.Queue()
        self.replies = method(iter(self._outbox.get, None), **call)
        self.replies.add_callback(self.close)

    def send(self, **part):
        self._outbox.put(protos.CompileStreamRequest(**part))
        return self

    def close(self):
        self._outbox.put(None)

    def missing(self):
        return [(blob.sha256, blob.offset) for blob in next(self.replies).missing.blobs]

    def upload(self, data, start=0, end=None, chunk=1 << 20):
        digest, end = hashlib.sha256(data).digest(), end or len(data)
        for offset in range(start, end, chunk):
            self.send(chunk={"sha256": digest, "offset": offset, "data": data[offset : min(offset + chunk, end)]})

    def finish(self, *blobs, chunk=1 << 20):
        """Sends what is asked for, and returns all replies."""
        by_digest, replies = {hashlib.sha256(data).digest(): data for data in blobs}, []
        for reply in self.replies:
            for wanted in reply.missing.blobs:
                self.upload(by_digest[wanted.sha256], wanted.offset, chunk=chunk)
            replies.append(reply)
        return replies


class Client:
    """It sets no channel options: its limits are those that every client has by default."""

    def __init__(self, address, credentials=None, **metadata):
        self.channel = grpc.secure_channel(address, credentials) if credentials else grpc.insecure_channel(address)
        self.metadata = [(key.replace("_", "-"), value) for key, value in metadata.items()]

    def _method(self, kind, name, reply=None):
        reply = getattr(protos, reply or f"{name}Response")
        return getattr(self.channel, kind)(
            f"/{SERVICE}/{name}", lambda message: message.SerializeToString(), reply.FromString
        )

    def call(self, name, **fields):
        return self._method("unary_unary", name)(
            getattr(protos, f"{name}Request")(**fields), timeout=120, metadata=self.metadata
        )

    def start(self, model, job=None, timeout=120, **options):
        """A unary compile of a graph or of a file's bytes, as a future."""
        request = protos.CompileRequest(
            **{"file" if isinstance(model, bytes) else "graph": model}, options=options, job=job
        )
        return self._method("unary_unary", "Compile").future(request, timeout=timeout, metadata=self.metadata)

    def compile(self, model, **more):
        return self.start(model, **more).result()

    def stream(self, file=None, **start):
        stream = Stream(self._method("stream_stream", "CompileStream"), timeout=120, metadata=self.metadata)
        return stream if file is None else stream.send(start={"file": blob_of(file), **start})

    def compile_file(self, data, chunk=1 << 20):
        return self.stream(data).finish(data, chunk=chunk)

    def quantize(self, model, samples, job=None, **options):
        """All replies to a compile that calibrates."""
        options["calibration"] = {"blob": blob_of(samples)}
        return self.stream(model, options=options, job=job).finish(model, samples)

    def watch(self, job, **more):
        method = self._method("unary_stream", "WatchJob", "CompileStreamResponse")
        return method(protos.WatchJobRequest(id=job, **more), timeout=120, metadata=self.metadata)


class Daemon(Client):
    def __init__(self, folder, *flags, env=None, **popen):
        folder.mkdir(exist_ok=True)
        self.cache = folder / "cache"
        self.log = folder / f"nforged-{time.monotonic_ns()}.log"
        with self.log.open("w") as log:
            self.process = _launch(folder, flags, env, stderr=log, **popen)
        try:
            wait_until(lambda: '"ready"' in self.log.read_text() or self.process.poll() is not None)
            (ready,) = self.events("ready")
        except (AssertionError, ValueError):
            self.process.kill()
            raise RuntimeError(f"nforged did not start: {self.log.read_text()}") from None
        self.address, self.metrics_address = ready["listen"], ready["metrics"]
        self.status_address, self.health_address = ready.get("status"), ready.get("health")
        self.flag = f"--server={self.address}"
        super().__init__(self.address)

    def __enter__(self):
        return self

    def __exit__(self, error, *details):
        self.channel.close()
        self.process.terminate()
        try:
            assert error or self.process.wait(60) == 0, self.log.read_text()[-5000:]
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def events(self, name):
        lines = [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]
        return [line for line in lines if line["event"] == name]

    def workers(self):
        """Their process ids."""
        found = []
        for status in Path("/proc").glob("[0-9]*/status"):
            with contextlib.suppress(OSError):
                text = status.read_text()
                if (
                    text.startswith("Name:\tnforged-worker")
                    and f"\nPPid:\t{self.process.pid}\n" in text
                    and "zombie" not in text
                ):
                    found.append(int(status.parent.name))
        return found

    def entries(self):
        return list(self.cache.glob("v1/*/*"))

    def samples(self):
        text = fetch(f"http://{self.metrics_address}/metrics")[1]
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def metric(self, name, **labels):
        """The sum over the series that have these labels."""
        named = [sample for sample in self.samples() if sample.name == name]
        assert named, f"there is no {name}"
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())
