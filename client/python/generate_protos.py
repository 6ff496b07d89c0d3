"""Writes neutron_forge/proto/*_pb2.py from the repository's .proto files, as a build hook or as a script."""

from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HERE = Path(__file__).resolve().parent
PROTOS = HERE.parents[1] / "proto"
# google/protobuf/*.proto. Called as a function, protoc does not look there by itself.
WELL_KNOWN = resources.files("grpc_tools") / "_proto"


def generate() -> None:
    with TemporaryDirectory() as scratch:
        sources = map(str, sorted(PROTOS.glob("neutron/v1/*.proto")))
        flags = [f"-I{PROTOS}", f"-I{WELL_KNOWN}", f"--python_out={scratch}", f"--pyi_out={scratch}"]
        if protoc.main(["protoc", *flags, *sources]) != 0:
            raise RuntimeError("protoc failed")
        for path in Path(scratch).rglob("*_pb2.py*"):
            # A top-level package named "neutron" is OpenStack's.
            text = path.read_text().replace("from neutron.v1 import", "from neutron_forge.proto import")
            text = text.replace(f"'neutron.v1.{path.stem}'", f"'neutron_forge.proto.{path.stem}'")
            module = HERE / "neutron_forge/proto" / path.name
            # A test that runs meanwhile must not import half a module.
            if not module.exists() or module.read_text() != text:
                module.write_text(text)


class GenerateProtos(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # A source distribution has them already.
        if PROTOS.is_dir():
            generate()


if __name__ == "__main__":
    generate()
