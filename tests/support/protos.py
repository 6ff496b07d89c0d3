"""The project's messages, loaded from the descriptors that the build writes."""

import os
from pathlib import Path

from google.protobuf import descriptor_pb2, message_factory

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("NFORGE_BIN", ROOT / "bazel-bin"))

_files = descriptor_pb2.FileDescriptorSet.FromString((BIN / "proto/descriptors.pb").read_bytes())
_messages = message_factory.GetMessages(list(_files.file))

Graph = _messages["neutron.v1.Graph"]
CompileRequest = _messages["neutron.v1.CompileRequest"]
CompileResponse = _messages["neutron.v1.CompileResponse"]
CompileStreamRequest = _messages["neutron.v1.CompileStreamRequest"]
CompileStreamResponse = _messages["neutron.v1.CompileStreamResponse"]
