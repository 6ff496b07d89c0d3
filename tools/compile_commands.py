"""Writes compile_commands.json for clang-tidy and editors. Build first, so that generated headers exist."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
GCC_ONLY = {"-fno-canonical-system-headers", "-Wno-maybe-uninitialized"}


def bazel(*arguments: str) -> str:
    return subprocess.check_output([ROOT / "bazelw", *arguments], text=True, cwd=ROOT)


def main() -> None:
    directory = bazel("info", "execution_root").strip()
    # conda's gcc adds this through its specs file, which clang does not read.
    system_headers = ["-isystem", os.path.join(os.environ["CONDA_PREFIX"], "include")]
    entries = {}
    query = bazel("aquery", "--config=apart", "--output=jsonproto", 'mnemonic("CppCompile", //...)')
    for action in json.loads(query)["actions"]:
        arguments = [argument for argument in action["arguments"] if argument not in GCC_ONLY]
        source = arguments[arguments.index("-c") + 1]
        if not source.startswith("bazel-out/"):
            entries[source] = {
                "directory": directory,
                "file": str(ROOT / source),
                "arguments": arguments + system_headers,
            }
    (ROOT / "compile_commands.json").write_text(json.dumps(list(entries.values()), indent=1))


if __name__ == "__main__":
    main()
