"""What tenants get of one daemon's workers, cores and cache, and what it counts of them."""

import contextlib
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from tests.support.daemon import Client, Daemon, artifacts_of, blob_of, start_error, wait_until
from tests.support.float_model import float_model
from tests.support.samples import heavy_network

SKIP = {"cache": "CACHE_POLICY_SKIP"}


def stages(client):
    return sorted(job.stage for job in client.call("ListJobs").jobs if not job.code)


QUEUED, COMPILING = 1, 2


@contextlib.contextmanager
def flood(client, count, priority=0):
    """Quantizations that outlast the block."""
    with ThreadPoolExecutor(count) as pool:
        calls = [
            pool.submit(client.quantize, *float_model(1000, seed), SKIP | {"priority": priority})
            for seed in range(count)
        ]
        try:
            wait_until(lambda: len(stages(client)) == count)
            yield
        finally:
            for job in client.call("ListJobs").jobs:
                with contextlib.suppress(grpc.RpcError):
                    client.call("CancelJob", id=job.id)
    assert {call.exception().code().name for call in calls} == {"CANCELLED"}


def test_a_flood_of_quantizations_holds_up_no_other_job(graph, tmp_path):
    with Daemon(tmp_path, "--workers=2") as daemon:
        heavy, other = (Client(daemon.address, nforge_tenant=name) for name in ("heavy", "other"))
        with flood(heavy, 4, priority=-100):
            assert other.compile(graph).artifacts
            assert heavy.compile(graph).artifacts
            assert "model.tflite" in artifacts_of(other.quantize(*float_model(4)))
            assert stages(heavy) == [QUEUED, QUEUED, COMPILING, COMPILING]


def test_a_tenant_runs_no_more_jobs_than_its_limit(graph, tmp_path):
    with Daemon(tmp_path, "--workers=4", "--tenant-jobs=1", "--tenant-jobs=ci=2") as daemon:
        small, ci = (Client(daemon.address, nforge_tenant=name) for name in ("small", "ci"))
        with flood(small, 2), flood(ci, 3):
            assert (stages(small), stages(ci)) == ([QUEUED, COMPILING], [QUEUED, COMPILING, COMPILING])
            assert daemon.compile(graph).artifacts


def running_threads(daemon):
    """How many of the workers' threads compute. Their states would not tell: on a busy machine, a thread that wakes
    only to see that it must go on waiting looks as if it ran."""

    def nanoseconds():
        used = Counter()
        for worker in daemon.workers():
            for stat in Path(f"/proc/{worker}/task").glob("*/schedstat"):
                with contextlib.suppress(OSError):
                    used[stat] = int(stat.read_text().split()[0])
        return used

    before = nanoseconds()
    time.sleep(0.5)
    spent = (nanoseconds() - before).values()
    return sum(each > max(spent) / 10 for each in spent)


def test_a_lone_job_has_all_cores_and_gives_some_up_to_a_second(tmp_path):
    cores = sorted(os.sched_getaffinity(0))[:2]
    assert len(cores) == 2, "this test needs two cores"
    with Daemon(tmp_path, under=["taskset", "--cpu-list", ",".join(map(str, cores))]) as daemon:
        first, second = (Client(daemon.address, nforge_tenant=name) for name in "ab")

        def wait_for_samples(client):
            wait_until(lambda: "%" in client.call("ListJobs").jobs[0].progress)

        with flood(first, 1):
            wait_for_samples(first)
            wait_until(lambda: running_threads(daemon) == 2, 10)
            with flood(second, 1):
                wait_for_samples(second)
                assert running_threads(daemon) == 2
            wait_until(lambda: running_threads(daemon) == 2, 10)


def test_a_tenant_evicts_only_its_own_entries(tmp_path):
    flags = ["--memory-cache-size=0", "--cache-size=3MiB"]
    first, last = heavy_network(1, 500), heavy_network(1, 519)

    def hit(daemon, tenant, graph):
        return Client(daemon.address, nforge_tenant=tenant).compile(graph).cache.hit

    with Daemon(tmp_path, *flags) as daemon:
        assert not hit(daemon, "quiet", first)
    for widths in (range(500, 510), range(510, 520)):
        with Daemon(tmp_path, *flags, "--tenant-cache-size=1MiB") as daemon:
            for width in widths:
                hit(daemon, "busy", heavy_network(1, width))
                assert 0 < sum(path.stat().st_size for path in daemon.cache.glob("v1/tenant-*/*")) <= 1 << 20
            assert hit(daemon, "quiet", first)
    with Daemon(tmp_path, *flags) as daemon:
        assert [hit(daemon, "busy", graph) for graph in (last, first)] == [True, False]


@pytest.mark.parametrize(
    "flag", ["--tenant-jobs=ci", "--tenant-jobs==2", "--tenant-jobs=-1", "--tenant-cache-size=a=big"]
)
def test_a_bad_limit_is_named(tmp_path, flag):
    assert flag.partition("=")[0] in start_error(tmp_path, flag)


def test_usage_is_counted_by_tenant(daemon, graph):
    model, samples = float_model(16)
    alice, bob = (Client(daemon.address, nforge_tenant=name) for name in ("alice", "bob"))
    returned = sum(len(data) for _ in range(2) for data in artifacts_of(alice.quantize(model, samples)).values())
    bob.compile(graph)

    def of(tenant, name, **labels):
        return daemon.metric(f"nforge_tenant_{name}_total", tenant=tenant, **labels)

    assert [of(name, kind) for name in ("alice", "bob") for kind in ("cache_hits", "cache_misses")] == [1, 1, 0, 1]
    assert of("alice", "bytes", kind="uploaded") == len(model) + len(samples)
    assert returned < of("alice", "bytes", kind="returned") < 2 * returned
    assert of("alice", "bytes", kind="cached") > len(model) + len(samples)
    ticks = sum(sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) for pid in daemon.workers())
    assert of("bob", "cpu_seconds") < ticks / os.sysconf("SC_CLK_TCK") / 3 < of("alice", "cpu_seconds")
    assert min(daemon.metric("nforge_memory_bytes", process=name) for name in ("daemon", "workers")) > 5 << 20


def test_strangers_cannot_make_series_without_end(daemon):
    for number in range(300):
        stream = Client(daemon.address, nforge_tenant=f"t{number}").stream().send(start={"file": blob_of(b"x")})
        with contextlib.suppress(grpc.RpcError):
            stream.finish(b"x")
    assert len({sample.labels["tenant"] for sample in daemon.samples() if "tenant" in sample.labels}) == 257
