"""Every example in the manual is run here, or is listed with the test that runs it or the reason why none can."""

import contextlib
import os
import re

import pytest

from tests.converter.stand_in import StandIn
from tests.deploy.examples import PAGES, Reader, blocks_of
from tests.support.daemon import Daemon
from tests.support.protos import BIN, ROOT

# By how a command starts.
OTHER_COMMANDS = {
    "./bazelw build": "tests/deploy/run has built these",
    "./run-tests": ".ci/run runs it",
    "tests/benchmarks/run": "it is the benchmark",
    "deploy/install": "test_packages.py",
    "deploy/image/stage": "test_packages.py, with Buildah for Docker",
    "pip ": "tests/python/test_installation.py",
    "kubectl ": "test_chart.py",
    "helm ": "test_chart.py",
    "docker ": "it needs Docker",
    "cp /usr/local/lib/neutron-forge/share/systemd": "it needs a running systemd",
    "systemctl ": "it needs a running systemd",
    "cmake -C": "it needs a board's toolchain; tests/converter/test_firmware.py checks the settings",
}
# By the page, and how the block starts.
OTHER_BLOCKS = {
    ("architecture", "# 000"): "tests/compiler/test_passes.py",
    ("architecture", ".pt2, ONNX"): "it is a diagram",
    ("checks", "import torch"): "tests/python/test_installation.py",
    ("python", "import timm"): "tests/python/test_installation.py",
    ("daemon", "config-version"): "tests/end_to_end/test_operation.py",
    ("firmware", "#include <executorch"): "tests/python/check_firmware_code.py",
    ("firmware", "#include <cstring"): "tests/conformance/check_firmware.py",
    ("cli", "nforge compile FILE"): "it is a synopsis",
    ("daemon", "100 MiB"): "it is a formula",
}
# Blocks that are part of a file, which test_build_rules.py or a test below builds and runs.
EXCERPTS = {"cpp": "compile_remotely.cc", "cmake": "firmware/CMakeLists.txt", "starlark": "firmware/BUILD.bazel"}

# What a page takes for granted.
GIVEN_IN_SHELL = {
    "api": "nforged &\nnforge capabilities --server 127.0.0.1:7411",
    "formats": """nforge compile examples/keyword_spotter.pt2 --emit tflite --out . --quiet
        python -c 'import onnx, tests.formats.onnx_maker as m; onnx.save(m.small_model(), "model.onnx")'""",
}
GIVEN_IN_PYTHON = """
import torch
from executorch.exir import to_edge_transform_and_lower

import neutron_forge as nf


class Step(torch.nn.GRUCell):
    def forward(self, x, hidden):
        hidden = super().forward(x, hidden)
        return hidden * 2, hidden


model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU())
batch, image, samples = torch.randn(4, 3, 8, 8), torch.randn(1, 3, 8, 8), list(torch.randn(4, 1, 3, 8, 8))
step, frames = Step(8, 64), torch.randn(4, 1, 8)
"""


@pytest.fixture
def sdk(tmp_path):
    return StandIn(tmp_path / "sdk")


@pytest.fixture
def reader(unpacked, sdk, pki, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("PATH", f"{unpacked / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("NFORGED_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.delenv("NFORGE_SERVER", raising=False)
    with contextlib.closing(Reader(pki, unpacked / "bin", sdk.home)) as reader:
        yield reader


def comparable(output):
    """Without the figures that depend on the last bits of a processor's float arithmetic, or the order by them."""
    measured = re.compile(r"scale|RMS|^ +\S.* \d+\.\d +\S+ +\S+$")
    lines = output.strip().splitlines()
    rounded = [
        " ".join(re.sub(r"(?<![\w.])-?\d[\d.e-]*", "N", line).split()) for line in filter(measured.search, lines)
    ]
    return [line for line in lines if not measured.search(line)], sorted(rounded)


def run_page(page, reader):
    """Yields each output that the page shows, with the real one."""
    printed = None
    for block in blocks_of(page):
        if any(name == page and block.text.startswith(start) for name, start in OTHER_BLOCKS):
            continue
        if block.language == "sh":
            lines = block.text.replace("\\\n", " ").splitlines()
            reader.shell("\n".join(line for line in lines if not line.startswith(tuple(OTHER_COMMANDS))))
        elif block.language == "console":
            command, _, shown = block.text.partition("\n")
            yield shown, reader.shell(command.removeprefix("$ "))
        elif block.language == "python":
            printed = reader.python(block.text)
        elif block.language == "diff":
            reader.python(re.sub(r"(?m)^(-.*|[+ ])", "", block.text))
        elif block.language == "text" and printed:
            yield block.text, printed
        else:
            whole = (ROOT / "examples" / EXCERPTS[block.language]).read_text()
            assert " ".join(block.text.split()) in " ".join(whole.split())


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)])
def test_the_examples(page, reader, sdk, monkeypatch, tmp_path_factory):
    reader.shell(GIVEN_IN_SHELL.get(page, ""))
    with contextlib.ExitStack() as stack:
        if page == "python":
            daemon = stack.enter_context(Daemon(tmp_path_factory.mktemp("daemon"), sdk.flag))
            monkeypatch.setenv("NFORGE_SERVER", daemon.address)
            reader.python(GIVEN_IN_PYTHON)
        for shown, real in run_page(page, reader):
            assert comparable(shown) == comparable(real), real
    if page.startswith("guide"):
        files = re.findall(r"^\| `(out/\S+)`", PAGES[page].read_text(), re.M)
        assert files and [name for name in files if not (reader.folder / name).is_file()] == []


def test_nothing_is_excused_that_the_manual_lacks():
    blocks = [(page, block.text) for page in PAGES for block in blocks_of(page)]
    lines = [line for _, text in blocks for line in text.splitlines()]
    assert [start for start in OTHER_COMMANDS if not any(line.startswith(start) for line in lines)] == []
    assert [key for key in OTHER_BLOCKS if not any((page, text[: len(key[1])]) == key for page, text in blocks)] == []


def test_the_cpp_example(reader):
    reader.shell(GIVEN_IN_SHELL["api"])
    reader.shell(f"'{BIN}/examples/compile_remotely' 127.0.0.1:7411 examples/keyword_spotter.pt2")
    assert (reader.folder / "out/partition_0.tflite").read_bytes()[4:8] == b"TFL3"


def test_links_lead_somewhere(unpacked):
    for path in [*PAGES.values(), *(unpacked / "share" / page.relative_to(ROOT) for page in PAGES.values())]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
            linked = path.parent / target if target else path
            assert linked.exists(), (path, target)
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], path.name
