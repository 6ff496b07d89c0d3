"""A model as the blobs that a daemon may ask for."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from .proto import compile_service_pb2 as service
from .proto.graph_pb2 import Blob, Constant
from .proto.options_pb2 import Samples
from .sample_files import SampleFile

# Each blob is a file on the server, so smaller constants travel with the graph.
MIN_BLOB_BYTES = 16 << 10
CHUNK_BYTES = 1 << 20


class Upload:
    def __init__(self) -> None:
        self._blobs: dict[bytes, memoryview] = {}
        self.file = Blob()
        # The files that were read for it.
        self.sources: list[Path] = []

    def add(self, data: memoryview) -> Blob:
        digest = hashlib.sha256(data).digest()
        self._blobs[digest] = data
        return Blob(sha256=digest, size=len(data))

    def copy(self) -> "Upload":
        """Samples that are added to the copy go when it does."""
        other = Upload()
        other._blobs, other.file = dict(self._blobs), self.file
        return other

    def set_file(self, data: bytes) -> "Upload":
        self.file = self.add(memoryview(data))
        return self

    def samples(self, file: SampleFile) -> Samples:
        self.sources += file.sources
        return Samples(blob=self.add(memoryview(file.data)), name=file.name.encode(errors="replace").decode())

    def constant(self, data: memoryview) -> Constant:
        return Constant(blob=self.add(data)) if len(data) >= MIN_BLOB_BYTES else Constant(data=bytes(data))

    def chunks(self, wanted: service.MissingBlob) -> Iterator[service.CompileStreamRequest]:
        data = self._blobs[wanted.sha256]
        for offset in range(wanted.offset, len(data), CHUNK_BYTES):
            chunk = service.BlobChunk(
                sha256=wanted.sha256, offset=offset, data=bytes(data[offset : offset + CHUNK_BYTES])
            )
            yield service.CompileStreamRequest(chunk=chunk)
