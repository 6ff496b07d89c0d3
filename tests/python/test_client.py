"""The core client and its results."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import neutron_forge as nf
from neutron_forge.proto.report_pb2 import Report
from tests.support.compiled import files_in, manifest_of, run_on
from tests.support.daemon import Daemon, wait_until
from tests.support.protos import ROOT
from tests.support.samples import find, small_network

EXAMPLE = ROOT / "examples/keyword_spotter.pt2"


@pytest.fixture
def file():
    return small_network().proto().SerializeToString()


def test_it_gives_what_nforge_gives(file, tmp_path):
    run_on(file, tmp_path, "--emit=preview-pte", "--max-flash=1MiB").check_returncode()
    with nf.connect() as client:
        result = client.compile_file(tmp_path / "graph.pb", emit="preview-pte", max_flash=2**20)
        assert client.compile_file(file, emit="preview-pte", max_flash=2**20).cache_hit
    saved, expected = files_in(result.save(tmp_path / "saved")), files_in(tmp_path / "out")
    assert json.loads(saved.pop("manifest.json")) == manifest_of(tmp_path)
    assert saved.items() < expected.items() and len(saved) == len(expected) - 1
    assert (result.pte, result.deployable) == (expected["model.pte"], False)


@pytest.mark.parametrize("ending", ["pass", f"os.kill(os.getpid(), {signal.SIGKILL:d})"])
def test_it_needs_no_torch_and_its_daemon_ends_with_it(ending):
    script = f"""
import os, sys
sys.modules["torch"] = sys.modules["numpy"] = None
import neutron_forge
from neutron_forge.private_daemon import shared_daemon
print(len(neutron_forge.connect().compile_file({str(EXAMPLE)!r}).partitions), shared_daemon().process.pid, flush=True)
{ending}"""
    run = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"PYTHONPATH": str(ROOT / "client/python")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.stdout.startswith("1 "), run.stderr
    command = Path("/proc", run.stdout.split()[1], "cmdline")
    wait_until(lambda: not command.exists() or not command.read_bytes())


def test_errors_are_exceptions_with_diagnostics(file, converter, monkeypatch):
    with nf.connect(converters=[converter.path]) as client:
        with pytest.raises(nf.BadModel, match="truncated") as caught:
            client.compile_file(file[:500])
        assert (caught.value.report, len(caught.value.request_id)) == (None, 16)
        with pytest.raises(nf.RequirementNotMet, match="full delegation") as caught:
            client.compile_file(file, require_full_delegation=True)
        assert [(f.reasons[0].code, f.origin.file) for f in caught.value.fallbacks] == [
            ("unsupported_operator", "model.py")
        ]
        converter.plan(do="reject")
        with pytest.raises(nf.ConverterFailed, match="not supported") as caught:
            client.compile_file(file, recovery=False, cache="skip")
        assert len(caught.value.report.partitions) == 2
        with pytest.raises(nf.BadModel, match="rewrites is 'some'"):
            client.compile_file(file, rewrites="some")
        with pytest.raises(TypeError, match="unknown option 'rewrite'"):
            client.compile_file(file, rewrite="all")
    with pytest.raises(nf.ServerUnavailable, match="no working converter"):
        nf.connect(converters=[converter.home / "missing"])
    monkeypatch.setenv("PATH", "")
    with pytest.raises(nf.ServerUnavailable, match="put nforged on PATH"):
        nf.connect(converters=[converter.path])


def test_a_server_with_tokens(file, tmp_path, monkeypatch):
    (tmp_path / "tokens").write_text(f"team {'t' * 20}")
    with Daemon(tmp_path, f"--token-file={tmp_path}/tokens") as daemon:
        monkeypatch.setenv("NFORGE_SERVER", daemon.address)
        with pytest.raises(nf.AccessDenied):
            nf.connect().compile_file(file)
        monkeypatch.setenv("NFORGE_TOKEN", "t" * 20)
        assert nf.connect().capabilities().tenant == "team"
        with pytest.raises(nf.AccessDenied, match="unencrypted"):
            nf.connect(f"dns:{daemon.address}")
    with pytest.raises(nf.ServerUnavailable, match="cannot reach"):
        nf.connect(retries=1).compile_file(file)


def test_the_summaries_keep_names_as_text():
    graph = small_network().proto()
    graph.name = find(graph, "cumsum").origin.module = "<script>\x1b[2J"
    result = nf.connect().compile_file(graph.SerializeToString())
    assert str(result).startswith(r"<script>\x1b[2J for imxrt700: 2 partitions, 4 of 5 operators and 100% of 2048 MACs")
    for text in (str(result), result._repr_html_()):
        assert "[unsupported_operator]" in text and "2 partitions" in text and "\x1b" not in text
    assert "<script>" not in result._repr_html_()


def test_a_result_is_saved_only_inside_its_folder(tmp_path):
    with pytest.raises(nf.ForgeError, match="unsafe"):
        nf.Result(Report(), {"../escaped": b""}).save(tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_save_treats_a_folder_as_nforge_does(graph, tmp_path):
    out = tmp_path / "out"
    run_on(graph, tmp_path, "--report", "--emit=preview-pte,c-header").check_returncode()
    (out / "notes.txt").write_text("mine")
    before = files_in(out)
    result = nf.connect().compile_file(graph.SerializeToString())

    (out / "blocked").mkdir()
    with pytest.raises(IsADirectoryError):
        nf.Result(result.report, {**result.artifacts, "blocked": b""}).save(out)
    (out / "blocked").rmdir()
    assert files_in(out) == before

    (out / ".nforge-0123456789abcdef.tmp").touch()
    assert files_in(result.save(out)).keys() == {*result.artifacts, "manifest.json", "notes.txt"}

    (out / "manifest.json").write_text('{"partitions": [{"litert": "notes.txt"}]}')
    with pytest.warns(UserWarning, match=r"manifest\.json\.1"):
        assert files_in(result.save(out)).keys() == {*result.artifacts, "manifest.json", "manifest.json.1", "notes.txt"}
