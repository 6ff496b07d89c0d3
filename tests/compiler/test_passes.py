"""--dump-passes, the tool that runs passes on a dump, and the manual's account of both."""

import itertools
import re
import subprocess

import pytest

from tests.support.compiled import files_in, nforge, run_on
from tests.support.protos import BIN, ROOT

MANUAL = (ROOT / "docs/architecture.md").read_text()


def run_passes(*arguments):
    return subprocess.run(
        [BIN / "tools/run_passes/run_passes", *arguments], capture_output=True, text=True, check=False
    )


def test_each_dump_of_a_program_leads_to_the_next(graph, tmp_path):
    run_on(graph, tmp_path, "--dump-passes", tmp_path / "dumps").check_returncode()
    dumps = [path for path in sorted((tmp_path / "dumps").iterdir()) if path.read_text().startswith("program")]
    followed = set()
    for before, after in itertools.pairwise(dumps):
        if (name := after.stem[5:]) not in ("lower", "link"):
            assert run_passes(before, name).stdout == after.read_text(), after.name
            followed.add(name)
    assert followed >= {"quantize", "fuse_activations", "choose_layouts", "apply_layouts"}

    dumped = files_in(tmp_path / "out")
    run_on(graph, tmp_path).check_returncode()
    assert files_in(tmp_path / "out") == dumped
    again = run_on(graph, tmp_path, "--dump-passes", tmp_path / "dumps")
    assert (again.returncode, "not empty" in again.stderr) == (6, True)


def test_the_manual_shows_real_dumps(tmp_path):
    example = ROOT / "examples/pointwise_convolution.textproto"
    nforge("compile", example, "--out", tmp_path / "out", "--dump-passes", tmp_path / "dumps").check_returncode()
    shown = dict(re.findall(r"```text\n# (\d{4}_\w+\.txt)\n(.*?)```", MANUAL, re.DOTALL))
    assert len(shown) == 3
    assert shown == {name: (tmp_path / "dumps" / name).read_text() for name in shown}
    for name in run_passes().stderr.split("The passes:")[1].split():
        assert f"`{name}`" in MANUAL


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_tool_reads_a_file_however_it_was_saved(encoding, tmp_path):
    text = "program quantized\n%0 = input shape=4 quant=1,0\noutput %0\n"
    (tmp_path / "program").write_text(text, encoding, newline="\r\n")
    assert run_passes(tmp_path / "program", "merge_reshapes").stdout == text
    assert "takes the phase framed, not quantized" in run_passes(tmp_path / "program", "apply_layouts").stderr
