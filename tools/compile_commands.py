"""Writes compile_commands.json for clang-tidy and editors. Build first, so that generated headers exist."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
GCC_ONLY = {"-fno-canonical-system-headers", "-Wno-maybe-uninitialized"}

# The compiler's arguments for each source, by its path from the execution root.
Commands = dict[str, list[str]]


def bazel(*arguments: str) -> str:
    return subprocess.check_output([ROOT / "bazelw", *arguments], text=True, cwd=ROOT)


def execution_root() -> Path:
    return Path(bazel("info", "execution_root").strip())


def is_generated(source: str) -> bool:
    return source.startswith("bazel-out/")


def query(*options: str) -> Commands:
    """What Bazel compiles when it has these options."""
    # conda's gcc adds this through its specs file, which clang does not read.
    system_headers = ["-isystem", os.path.join(os.environ["CONDA_PREFIX"], "include")]
    commands = {}
    actions = json.loads(bazel("aquery", *options, "--output=jsonproto", 'mnemonic("CppCompile", //...)'))["actions"]
    for action in actions:
        arguments = [argument for argument in action["arguments"] if argument not in GCC_ONLY]
        commands[arguments[arguments.index("-c") + 1]] = arguments + system_headers
    return commands


def each_source() -> Commands:
    return {source: arguments for source, arguments in query("--config=apart").items() if not is_generated(source)}


def write(commands: Commands, directory: Path, folder: Path) -> list[str]:
    """Writes the database into `folder`, for commands that run in `directory`. Returns the files that it names."""
    files = [str((directory if is_generated(source) else ROOT) / source) for source in commands]
    entries = [
        {"directory": str(directory), "file": file, "arguments": arguments}
        for file, arguments in zip(files, commands.values(), strict=True)
    ]
    (folder / "compile_commands.json").write_text(json.dumps(entries, indent=1))
    return files


if __name__ == "__main__":
    write(each_source(), execution_root(), ROOT)
