"""What the daemon's converter can reach. Every target is one that the test has set up."""

import socket
import sys
from pathlib import Path

import pytest

from tests.converter.stand_in import StandIn
from tests.support.daemon import Client, Daemon, start_error

TOKEN = "0123456789abcdef"


@pytest.mark.parametrize("route", [{}, {"program": None, "module": "neutron_converter"}])
@pytest.mark.parametrize("mode", ["required", "off"])
def test_a_converter_reaches_no_secret_and_no_socket(graph, tmp_path, route, mode):
    converter = StandIn(tmp_path / "sdk", **route)
    # Even secrets that are inside the installation, which it may otherwise read and write.
    tokens, cache = converter.home / "tokens", converter.home / "cache"
    tokens.write_text(f"alice {TOKEN}\n")
    (converter.home / "processes").touch()
    for name in ("private", "licence"):
        (tmp_path / name).write_text("text")
    flags = [converter.flag, f"--token-file={tokens}", f"--cache-dir={cache}", f"--sandbox={mode}"]
    with (
        socket.create_server(("127.0.0.1", 0)) as port,
        socket.create_server(f"\0{tmp_path.name}", family=socket.AF_UNIX) as local,
        Daemon(tmp_path, *flags, readable=[tmp_path / "licence"]) as daemon,
    ):
        alice = Client(daemon.address, authorization=f"Bearer {TOKEN}")
        alice.compile(graph, converter={"skip": True})
        attempts = {
            "the tokens": ["read", str(tokens)],
            "the cache": ["list", str(cache)],
            "an entry": ["read", str(next(cache.glob("v1/*/*")))],
            "a place in the cache": ["write", str(cache / "planted")],
            "the daemon's variables": ["read", f"/proc/{daemon.process.pid}/environ"],
            "another file": ["read", str(tmp_path / "private")],
            "a port": ["connect", port.getsockname()[1]],
            "a local socket": ["connect", local.getsockname().decode()],
            "its own folder": ["write", "notes"],
            "what the operator added": ["read", str(tmp_path / "licence")],
        }
        converter.plan(attempts=attempts)
        assert alice.compile(graph).report.has_microcode
        assert converter.runs[0]["reached"] == list(attempts)[-2 if mode == "required" else 0 :]
        assert daemon.metric("nforge_sandbox") == (2 if mode == "required" else 0)


def test_a_converter_that_needs_more_says_so_at_the_start(converter, tmp_path):
    said = start_error(tmp_path, converter.flag, env={"NFORGED_SANDBOX_READ": ""})
    assert "not in its sandbox" in said and "--sandbox-read" in said
    assert "missing" in start_error(tmp_path, f"--sandbox-read={tmp_path}/missing")


def test_a_kernel_without_landlock_is_reported_or_refused(converter, graph, tmp_path):
    without_landlock = sys.executable, Path(__file__).with_name("without_landlock.py")
    with Daemon(tmp_path, converter.flag, under=without_landlock) as daemon:
        (said,) = daemon.events("sandbox")
        assert (said["level"], said["landlock"], said["seccomp"]) == ("warning", "off", "on")
        assert [daemon.metric("nforge_sandbox", mechanism=name) for name in ("landlock", "seccomp")] == [0, 1]
        assert daemon.compile(graph).report.has_microcode
    with pytest.raises(RuntimeError, match="does not offer Landlock"):
        Daemon(tmp_path, "--sandbox=required", under=without_landlock)
