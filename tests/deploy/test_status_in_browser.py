"""The status page in headless Chromium."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import grpc
import pytest
from playwright.sync_api import expect

from tests.deploy.browser import HOSTILE
from tests.support.compiled import nforge
from tests.support.daemon import Client, Daemon, wait_until
from tests.support.float_model import float_model
from tests.support.protos import ROOT
from tests.support.samples import heavy_network


@pytest.fixture
def flags(tmp_path):
    (tmp_path / "tokens").write_text("ops the-token-of-ops-\nalice the-token-of-alice\n")
    return ["--status=127.0.0.1:0", f"--token-file={tmp_path}/tokens", "--admin=ops"]


def job_rows(page):
    rows = page.locator("section").last.locator("tr:has(td):not(.error)")
    return [
        [cell.strip() for cell in row]
        for row in rows.evaluate_all("all => all.map(row => [...row.cells].map(cell => cell.textContent))")
    ]


def pause(page):
    """Or it would refresh itself after the daemon has gone."""
    page.get_by_text("Recent jobs").select_text()


def test_it_shows_the_pools_the_shared_cache_and_names_as_text(page, flags, converter, valkey, tmp_path):
    with Daemon(tmp_path, *flags, "--converter-jobs=1", converter.flag, *valkey.flags) as daemon:
        alice, names = Client(daemon.address, authorization="Bearer the-token-of-alice"), HOSTILE[:4]
        broken = heavy_network(1, 8)
        broken.outputs.append(HOSTILE[1])
        assert alice.start(broken).exception()
        converter.hold()
        calls = []
        for width, name in enumerate(names, 8):
            graph = heavy_network(1, width)
            graph.name = name
            calls.append(alice.start(graph))
        wait_until(lambda: daemon.metric("nforge_pool_waiting", pool="converter") == 3)
        page.goto(f"http://{daemon.status_address}/")
        table = [row.locator("td").all_text_contents() for row in page.locator("tr").all()]
        pause(page)
        converter.release()
        assert all(call.result() for call in calls)
    cells = [[cell.strip() for cell in row[:3]] for row in table]
    for start in (["converter", "1 of 1", "3"], ["queue", "4", "1024"], ["shared", "up"]):
        assert start in [row[: len(start)] for row in cells]
    assert sorted(row[0].rpartition(" ")[0] for row in cells if row[1:] == ["converting", "alice"]) == sorted(names)
    assert HOSTILE[1] in table[-1][-1]
    assert page.locator("body script, img").count() == 0


def test_the_newest_row_tells_how_a_model_stands(page, flags, graph, tmp_path):
    for folder, data in [
        ("keywords", (ROOT / "examples/keyword_spotter.pt2").read_bytes()),
        ("é", graph.SerializeToString()),
    ]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "model").write_bytes(data)
    start = datetime.now(UTC).replace(microsecond=0)
    with Daemon(tmp_path, *flags) as daemon:

        def send(token, folder, *more):
            command = "compile", tmp_path / folder / "model", "--out", tmp_path / "out", daemon.flag, *more
            return nforge(*command, env={"NFORGE_TOKEN": f"the-token-of-{token}"}).returncode

        assert send("alice", "é") == 0
        assert send("alice", "é", "--report", "--max-sram=150") == 5
        assert send("ops-", "keywords", "--converter-version=1.0.0") == 5
        assert send("nobody", "keywords") == 8
        assert [send("alice", "é") for _ in range(3)] == [0] * 3
        page.set_viewport_size({"width": 700, "height": 900})
        page.goto(f"http://{daemon.status_address}/")
        table, jobs = job_rows(page), page.locator("section").last
        assert [(row[0].partition(" ")[0], *row[1:3]) for row in table] == [
            ("é/model", "3 cache hits", "alice"),
            ("", "not let in", ""),
            ("keywords/model", "requirement not met", "ops"),
            ("é/model", "missed a budget", "alice"),
            ("é/model", "compiled", "alice"),
        ]
        assert len({row[0].partition(" ")[2] for row in table if row[0]}) == 2
        assert all(start <= datetime.fromisoformat(f"{row[4]}Z") <= datetime.now(UTC) for row in table)
        error = jobs.locator(".error").last
        assert "\n  convolution" in error.inner_text() and "\\x0a" not in error.inner_text()
        assert max(jobs.locator("tr:not(.error)").evaluate_all("all => all.map(row => row.offsetHeight)")) < 35

        scrolled = jobs.evaluate("section => (section.scrollLeft = 60, section.scrollLeft)")
        page.evaluate("getSelection().selectAllChildren([...document.querySelectorAll('.error')].at(-1))")
        assert send("ops-", "keywords") == 0
        page.wait_for_timeout(6000)
        assert "over the budget" in page.evaluate("getSelection().toString()")
        page.evaluate("getSelection().removeAllRanges()")
        expect(jobs.locator("tr:has(td):not(.error)")).to_have_count(6, timeout=20_000)
        assert jobs.evaluate("section => section.scrollLeft") == scrolled > 0
        pause(page)


def test_a_quantization_shows_its_progress_and_the_next_is_queued(page, flags, tmp_path):
    with Daemon(tmp_path, *flags, "--workers=1") as daemon, ThreadPoolExecutor(2) as pool:
        alice = Client(daemon.address, authorization="Bearer the-token-of-alice")
        for seed in range(2):
            pool.submit(alice.quantize, *float_model(1500, seed))
        try:
            wait_until(lambda: len(jobs := alice.call("ListJobs").jobs) == 2 and jobs[0].progress)
            page.goto(f"http://{daemon.status_address}/")
            running, waiting = sorted(row[1] for row in job_rows(page))
            assert (running.startswith("calibrating"), running[-1], waiting) == (True, "%", "queued")
            wait_until(lambda: running not in [row[1] for row in job_rows(page)], 20)
            pause(page)
        finally:
            for job in alice.call("ListJobs").jobs:
                with contextlib.suppress(grpc.RpcError):
                    alice.call("CancelJob", id=job.id)
