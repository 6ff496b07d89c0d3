"""Only run-newest runs this, because ExecuTorch 1.4's wheel lacks the data loader's header."""

import re
import subprocess
from pathlib import Path

import executorch

from tests.support.compiled import run_on
from tests.support.protos import ROOT


def test_the_manuals_code_compiles(graph, tmp_path):
    run_on(graph, tmp_path, "--target=cpu", "--emit=c-header").check_returncode()
    source = re.search(r"```cpp\n(#include <executorch.*?)```", (ROOT / "docs/firmware.md").read_text(), re.DOTALL)[1]
    headers = Path(next(iter(executorch.__path__))) / "include"
    includes = [f"-I{path}" for path in (headers, headers / "executorch/runtime/core/portable_type/c10", "out")]
    command = ["c++", "-std=c++17", "-fsyntax-only", "-DC10_USING_CUSTOM_GENERATED_MACROS", *includes, "-xc++", "-"]
    subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
