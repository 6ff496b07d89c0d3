"""Runs clang-tidy on all C++ sources. Build first, so that generated headers exist.

Most of clang-tidy's time goes into the libraries' headers. So the checks run on each target's sources as one file, as
the build compiles them. A second pass takes those sources one by one, with the libraries' headers precompiled. It runs
the checks that look only at the main file, and finds a source that lacks one of the project's headers.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import compile_commands
from compile_commands import ROOT, Commands

MAIN_FILE_CHECKS = "--checks=-*,misc-unused-alias-decls,misc-unused-using-decls"
LIBRARY_INCLUDE = re.compile(r'^#include (?:<\w+>|<gtest/.*>|"(?:absl|google|neutron/v1)/[\w/]+(?:\.pb)?\.h")$', re.M)
# A precompiled header fits one level of optimization only.
OPTIMIZATION = "-O2"


def tracked(*patterns: str) -> list[str]:
    return subprocess.check_output(["git", "ls-files", *patterns], text=True, cwd=ROOT).splitlines()


def precompile(commands: Commands, directory: Path, folder: Path) -> Path:
    """Precompiles the libraries' headers that five or more files include."""
    counts = Counter(
        line for file in tracked("*.cc", "*.h") for line in LIBRARY_INCLUDE.findall((ROOT / file).read_text())
    )
    header, precompiled = folder / "libraries.h", folder / "libraries.pch"
    header.write_text("".join(f"{line}\n" for line, count in counts.items() if count >= 5))
    # The daemon's main sees every library.
    arguments = commands["server/main.cc"]
    flags = arguments[1 : arguments.index("-MD")] + arguments[arguments.index("-MF") + 2 : arguments.index("-c")]
    flags += [*arguments[arguments.index("-o") + 2 :], OPTIMIZATION, "-fpch-instantiate-templates"]
    subprocess.run(["clang-22", *flags, "-x", "c++-header", header, "-o", precompiled], cwd=directory, check=True)
    return precompiled


def is_clean(commands: Commands, directory: Path, folder: Path, *options: str) -> bool:
    def check(file: str) -> bool:
        command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", f"-p={folder}", *options, file]
        return subprocess.run(command, check=False).returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(check, compile_commands.write(commands, directory, folder))))


def main() -> int:
    directory, sources = compile_commands.execution_root(), compile_commands.each_source()
    if unbuilt := set(tracked("*.cc")) - set(sources):
        sys.exit(f"No target compiles {', '.join(sorted(unbuilt))}.")
    units = {
        source: arguments
        for source, arguments in compile_commands.query("--define=headers=plain").items()
        if source in sources or source.endswith("_together.cc")
    }
    parts = {source: [*arguments, OPTIMIZATION] for source, arguments in sources.items() if source not in units}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        are_units_clean = is_clean(units, directory, folder)
        libraries = ["--extra-arg=-include-pch", f"--extra-arg={precompile(sources, directory, folder)}"]
        are_parts_clean = is_clean(parts, directory, folder, MAIN_FILE_CHECKS, *libraries)
    return 0 if are_units_clean and are_parts_clean else 1


if __name__ == "__main__":
    sys.exit(main())
