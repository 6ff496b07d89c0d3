"""The connection to a daemon. Nothing here needs PyTorch."""

import contextlib
import functools
import ipaddress
import itertools
import os
import queue
import random
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

import grpc

from .errors import BY_STATUS, AccessDenied, ConverterFailed, ForgeError, RequirementNotMet
from .options import Options, for_diagnostics, to_messages
from .private_daemon import PrivateDaemon, shared_daemon
from .proto import compile_service_pb2 as service
from .proto.report_pb2 import Report
from .result import Result
from .upload import Upload

T = TypeVar("T")
FilePath = str | os.PathLike[str]

_SERVICE = "/neutron.v1.CompileService/"
_BALANCING = '{"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ""}}'


def _is_loopback(address: str) -> bool:
    if address.startswith("ipv4:"):
        return all(map(_is_loopback, address.removeprefix("ipv4:").split(",")))
    host = address.removeprefix("dns:///").rpartition(":")[0].strip("[]")
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost" or address.startswith(("unix:", "unix-abstract:"))


def _read(path: FilePath | None, variable: str) -> bytes | None:
    path = path or os.environ.get(variable)
    return Path(path).read_bytes() if path else None


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no", "off")


class Client:
    """A daemon at `address` or $NFORGE_SERVER, or else a private one, if nforged is on PATH.

    `converters` are for a private daemon. Credentials default to the variables that nforge reads.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        converters: Sequence[FilePath] = (),
        token: str | None = None,
        tls: bool = False,
        tls_ca: FilePath | None = None,
        tls_cert: FilePath | None = None,
        tls_key: FilePath | None = None,
        allow_plaintext: bool = False,
        tenant: str | None = None,
        timeout: float = 3600,
        retries: int = 5,
    ) -> None:
        if address and converters:
            raise ValueError("converters are for a private daemon; the one at an address has its own")
        self._timeout, self._retries = timeout, retries
        self._own_daemon = (
            PrivateDaemon([converters] if isinstance(converters, str) else converters) if converters else None
        )
        self._metadata: tuple[tuple[str, str], ...] = ()
        settings = [
            ("grpc.enable_retries", 0),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 500),
            ("grpc.keepalive_time_ms", 20_000),
            ("grpc.service_config", _BALANCING),
            # A new channel then looks the name up and connects anew.
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.dns_min_time_between_resolutions_ms", 1000),
        ]
        address = address or os.environ.get("NFORGE_SERVER")
        if self._own_daemon or not address:
            self.address = (self._own_daemon or shared_daemon()).address
            self._open = functools.partial(grpc.insecure_channel, self.address, settings)
            self._channel = self._open()
            return

        self.address = f"127.0.0.1:{address.lstrip(':')}" if address.lstrip(":").isdigit() else address
        roots, key, chain = (
            _read(tls_ca, "NFORGE_TLS_CA"),
            _read(tls_key, "NFORGE_TLS_KEY"),
            _read(tls_cert, "NFORGE_TLS_CERT"),
        )
        tls = bool(tls or roots or chain or _is_set("NFORGE_TLS"))
        token = (
            token or (_read(None, "NFORGE_TOKEN_FILE") or b"").decode("utf-8-sig") or os.environ.get("NFORGE_TOKEN", "")
        ).strip()
        # gRPC's own error would quote it.
        if not (token.isascii() and token.isprintable()):
            raise AccessDenied("a token must be one word of ASCII")
        if token and not (tls or allow_plaintext or _is_set("NFORGE_ALLOW_PLAINTEXT") or _is_loopback(self.address)):
            raise AccessDenied(
                "the token would cross the network unencrypted. Use tls or tls_ca, or else allow_plaintext"
            )
        metadata = {
            "authorization": token and f"Bearer {token}",
            "nforge-tenant": tenant or os.environ.get("NFORGE_TENANT"),
        }
        self._metadata = tuple((name, value) for name, value in metadata.items() if value)
        if tls:
            credentials = grpc.ssl_channel_credentials(roots, key, chain)
            self._open = functools.partial(grpc.secure_channel, self.address, credentials, settings)
        else:
            self._open = functools.partial(grpc.insecure_channel, self.address, settings)
        self._channel = self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()
        if self._own_daemon:
            self._own_daemon.stop()

    def capabilities(self) -> service.GetCapabilitiesResponse:
        def attempt(timeout: float) -> bytes:
            method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(_SERVICE + "GetCapabilities")
            return method(b"", timeout, self._metadata)

        return service.GetCapabilitiesResponse.FromString(self._retry(attempt))

    def compile_file(self, file: FilePath | bytes, **options: Unpack[Options]) -> Result:
        """Compiles a .pt2, a .tflite or a graph proto, which is sent whole."""
        return self.compile_upload(
            Upload().set_file(file if isinstance(file, bytes) else Path(file).read_bytes()), options
        )

    def compile_upload(self, upload: Upload, options: Options) -> Result:
        try:
            return self._retry(functools.partial(self._stream, upload, options))
        except (RequirementNotMet, ConverterFailed) as error:
            # The daemon returns no report with an error, but it has the model by now.
            with contextlib.suppress(ForgeError):
                error.report = self._retry(functools.partial(self._stream, upload, for_diagnostics(options))).report
            raise

    def _stream(self, upload: Upload, options: Options, timeout: float) -> Result:
        compiling, job = to_messages(options)
        wanted: queue.Queue[service.MissingBlob | None] = queue.Queue()

        def requests() -> Iterator[service.CompileStreamRequest]:
            yield service.CompileStreamRequest(start=service.Start(file=upload.file, options=compiling, job=job))
            for blob in iter(wanted.get, None):
                yield from upload.chunks(blob)

        method = self._channel.stream_stream(
            _SERVICE + "CompileStream",
            service.CompileStreamRequest.SerializeToString,
            service.CompileStreamResponse.FromString,
        )
        replies = method(requests(), timeout, self._metadata)
        report, hit = [], False
        artifacts: dict[str, list[bytes]] = {}
        try:
            for reply in replies:
                for blob in reply.missing.blobs:
                    wanted.put(blob)
                hit |= reply.cache.hit
                report.append(reply.report_chunk)
                if reply.HasField("artifact_chunk"):
                    artifacts.setdefault(reply.artifact_chunk.name, []).append(reply.artifact_chunk.data)
        finally:
            # After an interrupt, this ends the job.
            replies.cancel()
            wanted.put(None)
        return Result(
            Report.FromString(b"".join(report)), {name: b"".join(parts) for name, parts in artifacts.items()}, hit
        )

    def _retry(self, attempt: Callable[[float], T]) -> T:
        deadline, failures = time.monotonic() + self._timeout, 0
        for number in itertools.count():
            try:
                return attempt(deadline - time.monotonic())
            except grpc.RpcError as error:
                code = error.code().name
                trailers: dict[str, Any] = {item[0]: item[1] for item in error.trailing_metadata() or ()}  # type: ignore[index]
                # Without the daemon's own trailer, it is the stream that was cut, and not the job.
                if code == "CANCELLED" and "nforge-request-id" not in trailers:
                    code = "UNAVAILABLE"
                asked = int(trailers.get("grpc-retry-pushback-ms", 0)) / 1000
                failures += not asked
                delay = max(min(0.1 * 2 ** min(number, 10), 10), asked) * random.uniform(1, 1.5)
                if (
                    not (asked or (code == "UNAVAILABLE" and failures <= self._retries))
                    or time.monotonic() + delay > deadline
                ):
                    message = (
                        f"cannot reach the daemon at {self.address}: {error.details()}"
                        if code == "UNAVAILABLE"
                        else str(error.details())
                    )
                    raise BY_STATUS.get(code, ForgeError)(
                        message, request_id=trailers.get("nforge-request-id", "")
                    ) from None
            time.sleep(delay)
            # Behind a load balancer, only a new connection reaches another daemon. Other threads' calls keep the old.
            self._channel = self._open()
        raise AssertionError


connect = Client


@contextlib.contextmanager
def using(server: Client | str | None) -> Iterator[Client]:
    """The caller's own client, or one for this block."""
    with contextlib.nullcontext(server) if isinstance(server, Client) else Client(server) as client:
        yield client
