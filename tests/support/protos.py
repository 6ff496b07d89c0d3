"""The project's messages, loaded from the descriptors that the build writes."""

import os
from pathlib import Path

from google.protobuf import descriptor_pb2, message_factory

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("NFORGE_BIN", ROOT / "bazel-bin"))
DESCRIPTORS = BIN / "proto/descriptors.pb"
if not DESCRIPTORS.exists():
    raise FileNotFoundError(f"{DESCRIPTORS} is not built yet. Run ./bazelw build //... first.")

_files = descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTORS.read_bytes())
_messages = message_factory.GetMessages(list(_files.file))


def __getattr__(name):
    """A message by its name, such as Graph."""
    try:
        return _messages[f"neutron.v1.{name}"]
    except KeyError:
        raise AttributeError(name) from None
