"""The daemon's settings, log and metrics."""

import re
import subprocess

import pytest

from tests.support.compiled import run_on
from tests.support.daemon import NFORGED, Daemon, start_error, wait_until
from tests.support.protos import ROOT
from tests.support.samples import heavy_network

MANUAL = (ROOT / "docs/daemon.md").read_text()


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_flags_come_before_variables_before_the_file(converter, tmp_path, encoding, newline):
    lines = [
        "config-version = 1",
        "# a comment",
        "workers = 3",
        "max_queue = 5  # either spelling",
        "max-job-seconds = 7",
        'max-bytes-in-flight = "2MiB"',
        "public-metrics = false",
        f'converter = ["{converter.path}"]',
    ]
    path = tmp_path / "mes réglages.toml"
    path.write_bytes(newline.join(lines).encode(encoding))
    with Daemon(
        tmp_path, "--workers=1", env={"NFORGED_CONFIG": str(path), "NFORGED_WORKERS": "2", "NFORGED_MAX_QUEUE": "6"}
    ) as daemon:
        found = daemon.call("GetCapabilities")
        assert (daemon.events("ready")[0]["workers"], found.limits.queue, found.limits.job_seconds) == (1, 6, 7)
        assert (found.limits.bytes_in_flight, len(found.converters)) == (2 << 20, 1)


def test_the_manuals_config_file_is_valid(tmp_path):
    (tmp_path / "nforged.toml").write_text(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])
    with Daemon(tmp_path, "--config", tmp_path / "nforged.toml") as daemon:
        assert daemon.metric("nforge_cache_limit_bytes", tier="disk") == 50 << 30


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wokers = 2", "unknown setting 'wokers'"),
        ("workers = many", "--workers"),
        ("workers = 0", "--workers"),
        ("cache-size = -1", "--cache-size"),
        ("[daemon]\nworkers = 2", "not in sections"),
        ("config-version = 2", "config-version 1, not '2'"),
        ("workers = 1\nmax-queue = 1\nworkers = 2", "set twice"),
    ],
)
def test_a_bad_config_file_is_named(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    said = start_error(tmp_path, "--config", tmp_path / "bad.toml")
    assert message in said and "bad.toml" in said


@pytest.mark.parametrize("flag", ["--listen", "--metrics", "--status", "--health"])
def test_an_address_in_use_is_named_with_its_flag(daemon, tmp_path, flag):
    said = start_error(tmp_path, f"{flag}={daemon.metrics_address}")
    assert (daemon.metrics_address in said, "in use" in said, f"with {flag}" in said) == (True, True, True), said


def test_it_does_not_start_half_working(daemon, tmp_path):
    (tmp_path / "file").touch()
    assert "NFORGED_WORKERS" in start_error(tmp_path, env={"NFORGED_WORKERS": "-3"})
    assert "cannot read" in start_error(tmp_path, "--config", tmp_path / "missing")
    assert "cannot listen" in start_error(tmp_path, f"--listen={daemon.address}")
    assert "cannot serve metrics" in start_error(tmp_path, f"--metrics={daemon.metrics_address}")
    assert "cannot create" in start_error(tmp_path, f"--cache-dir={tmp_path}/file/cache")


def test_metrics_can_be_off(tmp_path):
    for flags, env in [(["--metrics="], {}), (["--metrics", ""], {}), ([], {"NFORGED_METRICS": ""})]:
        with Daemon(tmp_path, *flags, env=env) as daemon:
            assert daemon.metrics_address == "off"


def test_one_line_for_each_request_with_names_as_text(daemon, graph):
    graph.name = 'x\n{"forged":"line\x1b[2J\\ é'
    call = daemon.start(graph)
    (line,) = wait_until(lambda: call.done() and daemon.events("request"))
    assert (line["graph"], line["code"], line["key"]) == (graph.name, "OK", call.result().cache.key)
    assert line["id"] == dict(call.trailing_metadata())["nforge-request-id"]
    assert "\x1b" not in daemon.log.read_text()
    assert "forged" not in str(daemon.samples())


def test_the_cache_keeps_its_limits(tmp_path):
    with Daemon(tmp_path, "--cache-size=2MiB", "--memory-cache-size=1200KiB") as daemon:
        for width in range(500, 512):
            daemon.compile(heavy_network(1, width))
            assert daemon.compile(heavy_network(1, 500)).cache.hit
        on_disk = sum(-(-path.stat().st_size // 4096) * 4096 for path in daemon.entries())
        assert 1 << 20 < on_disk <= 2 << 20
        wait_until(lambda: daemon.metric("nforge_cache_bytes", tier="disk") == on_disk)
        assert 0 < daemon.metric("nforge_cache_bytes", tier="memory") <= 1200 << 10
        assert min(daemon.metric("nforge_cache_evictions_total", tier=tier) for tier in ("memory", "disk")) > 0
        assert [daemon.compile(heavy_network(1, width)).cache.hit for width in (506, 501)] == [True, False]
        assert daemon.metric("nforge_cache_lookups_total", kind="result", found_in="disk") == 1


def test_the_manual_has_every_flag_and_metric(converter, graph, valkey, tmp_path):
    flags = set(re.findall(r"--[a-z-]+", subprocess.check_output([NFORGED, "--help"], text=True))) - {
        "--help",
        "--version",
    }
    pages = MANUAL + "".join((ROOT / f"docs/{page}.md").read_text() for page in ("converter", "security", "replicas"))
    assert len(flags) > 20
    assert [flag for flag in flags if f"`{flag}" not in pages] == []
    with Daemon(tmp_path, converter.flag, *valkey.flags) as daemon:
        for _ in ("miss", "hit"):
            run_on(graph, tmp_path, daemon.flag).check_returncode()
        served = {re.sub("_(bucket|count|sum)$", "", sample.name) for sample in daemon.samples()}
        stages = {sample.labels["stage"] for sample in daemon.samples() if "stage" in sample.labels}
    assert {name for name in served if name.startswith("nforge_")} == set(re.findall(r"`(nforge_\w+)", MANUAL))
    assert stages == {"parse", "import", "legalize", "partition", "codegen", "program", "cache"}
