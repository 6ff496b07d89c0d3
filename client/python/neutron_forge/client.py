"""The connection to a daemon. Nothing here needs PyTorch."""

import contextlib
import functools
import ipaddress
import itertools
import os
import queue
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

import grpc

from .channels import Channels
from .errors import BY_STATUS, AccessDenied, ConverterFailed, ForgeError, RequirementNotMet
from .model_files import read_model
from .options import Options, for_diagnostics, in_python_terms, to_messages
from .private_daemon import PrivateDaemon, shared_daemon
from .proto import compile_service_pb2 as service
from .proto.options_pb2 import CompileOptions, Samples
from .proto.report_pb2 import Report
from .result import Result
from .sample_files import sample_file
from .upload import Upload

T = TypeVar("T")
Metadata = tuple[tuple[str, str | bytes], ...]
FilePath = str | os.PathLike[str]

_SERVICE = "/neutron.v1.CompileService/"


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
        tls_name: str | None = None,
        allow_plaintext: bool = False,
        tenant: str | None = None,
        timeout: float = 3600,
        retries: int = 5,
    ) -> None:
        if address and converters:
            raise ValueError("converters are for a private daemon; the one at an address has its own")
        self._timeout, self._retries, self._has_compiled = timeout, retries, False
        self._own_daemon = (
            PrivateDaemon([converters] if isinstance(converters, str) else converters) if converters else None
        )
        self._metadata: Metadata = ()
        address = address or os.environ.get("NFORGE_SERVER")
        if self._own_daemon or not address:
            self.address = (self._own_daemon or shared_daemon()).address
            self._channels = Channels(self.address)
            return

        self.address = f"127.0.0.1:{address.lstrip(':')}" if address.lstrip(":").isdigit() else address
        roots, key, chain = (
            _read(tls_ca, "NFORGE_TLS_CA"),
            _read(tls_key, "NFORGE_TLS_KEY"),
            _read(tls_cert, "NFORGE_TLS_CERT"),
        )
        tls_name = tls_name or os.environ.get("NFORGE_TLS_NAME")
        tls = bool(tls or roots or chain or tls_name or _is_set("NFORGE_TLS"))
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
        credentials = grpc.ssl_channel_credentials(roots, key, chain) if tls else None
        self._channels = Channels(self.address, credentials, tls_name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._channels.close()
        if self._own_daemon:
            self._own_daemon.stop()

    def capabilities(self) -> service.GetCapabilitiesResponse:
        def attempt(channel: grpc.Channel, timeout: float) -> bytes:
            method: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_SERVICE + "GetCapabilities")
            return method(b"", timeout, self._metadata)

        return service.GetCapabilitiesResponse.FromString(self._retry(attempt))

    def compile_file(self, file: FilePath | bytes, **options: Unpack[Options]) -> Result:
        """Compiles a .pt2, a .tflite, an ONNX model or a graph proto, which is sent whole."""
        if isinstance(file, bytes):
            return self.compile_upload(Upload().set_file(file), options)
        data, sources = read_model(Path(file))
        upload = Upload().set_file(data)
        upload.sources += [path.absolute() for path in sources]
        return self.compile_upload(upload, options, os.path.join(*Path(file).parts[-2:]))

    def compile_upload(
        self, upload: Upload, options: Options, name: str = "", more: CompileOptions | None = None
    ) -> Result:
        """The daemon lists the job under `name`. `more` has options that users do not give."""
        samples = {
            option: upload.samples(sample_file(given, option))
            for option in ("calibration", "validation")
            if (given := options.get(option)) is not None
        }
        stream = functools.partial(self._stream, upload, samples)
        named = (("nforge-name-bin", os.fsencode(name)[:200]),)
        try:
            return self._retry(functools.partial(stream, options, more, named))
        except (RequirementNotMet, ConverterFailed) as error:
            # The daemon returns no report with an error, but it has the model by now.
            with contextlib.suppress(ForgeError):
                explaining = (*named, ("nforge-explains-failure", "1"))
                again = functools.partial(stream, for_diagnostics(options), None, explaining)
                error.report = self._retry(again).report
            raise
        finally:
            self._has_compiled = True

    def _stream(
        self,
        upload: Upload,
        samples: Mapping[str, Samples],
        options: Options,
        more: CompileOptions | None,
        metadata: Metadata,
        channel: grpc.Channel,
        timeout: float,
    ) -> Result:
        compiling, job = to_messages(options)
        compiling.MergeFrom(more or CompileOptions())
        for option in samples.keys() & options.keys():
            getattr(compiling, option).CopyFrom(samples[option])
        wanted: queue.Queue[service.MissingBlob | None] = queue.Queue()

        def requests() -> Iterator[service.CompileStreamRequest]:
            yield service.CompileStreamRequest(start=service.Start(file=upload.file, options=compiling, job=job))
            for blob in iter(wanted.get, None):
                yield from upload.chunks(blob)

        method = channel.stream_stream(
            _SERVICE + "CompileStream",
            service.CompileStreamRequest.SerializeToString,
            service.CompileStreamResponse.FromString,
        )
        replies = method(requests(), timeout, self._metadata + metadata)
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
        files = {name: b"".join(parts) for name, parts in artifacts.items()}
        manifest, summary = files.pop("manifest.json"), in_python_terms(files.pop("summary.txt").decode().rstrip())
        return Result(Report.FromString(b"".join(report)), files, hit, manifest, summary, sources=tuple(upload.sources))

    def _retry(self, attempt: Callable[[grpc.Channel, float], T]) -> T:
        deadline, failures = time.monotonic() + self._timeout, 0
        # The first compile picks a replica at random. The shared channel would pick the one that connects first, so
        # every short-lived process would use the nearest.
        to_any_one = not self._has_compiled
        for number in itertools.count():
            try:
                with self._channels.any_one() if to_any_one else self._channels.in_turn() as channel:
                    return attempt(channel, deadline - time.monotonic())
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
                        else in_python_terms(str(error.details()))
                    )
                    raise BY_STATUS.get(code, ForgeError)(
                        message, request_id=trailers.get("nforge-request-id", "")
                    ) from None
            time.sleep(delay)
            # The shared channel skips replicas that are stopping. A new connection reaches one even if all are
            # stopping, so retries use the two by turns.
            to_any_one = bool(asked) or not to_any_one
        raise AssertionError


connect = Client


@contextlib.contextmanager
def using(server: Client | str | None) -> Iterator[Client]:
    """The caller's own client, or one for this block."""
    with contextlib.nullcontext(server) if isinstance(server, Client) else Client(server) as client:
        yield client
