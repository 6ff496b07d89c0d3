"""Quantizations and plain compiles of several tenants on one daemon. A wrong answer raises an error."""

import collections
import contextlib
import os
import random
import signal
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from tests.load.scenarios import Model, family_mib
from tests.support.compiled import run_on
from tests.support.daemon import Client, Daemon, artifacts_of
from tests.support.float_model import float_model

SKIP = {"cache": "CACHE_POLICY_SKIP"}


class FloatModel:
    """With what a compile without a daemon gives for it."""

    def __init__(self, folder, seed):
        self.file, self.samples = float_model(48, seed)
        (folder / "samples.npy").write_bytes(self.samples)
        run_on(self.file, folder, f"--calibration={folder}/samples.npy").check_returncode()
        self.expected = (folder / "out/model.tflite").read_bytes()

    def compile(self, client, job):
        assert artifacts_of(client.quantize(self.file, self.samples, job))["model.tflite"] == self.expected


def _timed(model, client):
    began = time.monotonic()
    model.compile(client, job=SKIP)
    return time.monotonic() - began


def mixed(folder, seconds):
    """One tenant floods with quantizations, one sends them singly, and two compile. Then workers are killed too."""
    floats, plain = [FloatModel(folder, seed) for seed in range(7)], Model(folder, 8, 256)
    clients = [*(("flood", model) for model in floats[1:]), ("single", floats[0]), ("b", plain), ("c", plain)]
    over, is_killing = threading.Event(), False
    times, failed = collections.defaultdict(list), []

    def ask(tenant, model):
        client = Client(daemon.address, nforge_tenant=tenant)
        while not over.wait(0.05):
            try:
                took = _timed(model, client)
                times["compile" if model is plain else tenant, is_killing].append(took)
            except grpc.RpcError as error:
                # Only a second kill under one request fails it.
                assert is_killing and "two workers were killed" in error.details(), error
                failed.append(tenant)

    with Daemon(folder, "--quarantine=0") as daemon, ThreadPoolExecutor(len(clients)) as pool:
        idle = [
            statistics.median(_timed(model, daemon) for _ in range(runs))
            for model, runs in [(plain, 21), (floats[0], 3)]
        ]
        # So that no timed request uploads.
        for tenant, model in clients:
            model.compile(Client(daemon.address, nforge_tenant=tenant), job=SKIP)
        asking = [pool.submit(ask, *client) for client in clients]
        began, dice, peak = time.monotonic(), random.Random(0), 0
        try:
            while (elapsed := time.monotonic() - began) < seconds:
                is_killing, peak = elapsed > seconds / 2, max(peak, family_mib(daemon))
                if is_killing and (workers := daemon.workers()):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(dice.choice(workers), signal.SIGKILL)
                time.sleep(0.5)
        finally:
            over.set()
        for client in asking:
            client.result()
        ends = {reason: daemon.metric("nforge_worker_ends_total", reason=reason) for reason in ("killed", "crashed")}
        cpu = {
            name: round(daemon.metric("nforge_tenant_cpu_seconds_total", tenant=name), 1)
            for name in ("flood", "single")
        }
        served = [line["seconds"] for line in daemon.events("request") if line["tenant"] in ("b", "c")]
    assert len(failed) == ends["crashed"]
    flooded = sorted(times["compile", False])
    return {
        "compiles": len(flooded) + len(times["compile", True]),
        "quantizations": sum(len(each) for (kind, _), each in times.items() if kind != "compile"),
        "an idle compile's ms": round(1000 * idle[0], 1),
        "in the flood: median, p99, longest": [
            round(1000 * flooded[int(q * (len(flooded) - 1))], 1) for q in (0.5, 0.99, 1)
        ],
        "the longest in the daemon's log": round(1000 * max(served[: len(flooded)]), 1),
        "a lone quantization's seconds": round(idle[1], 2),
        "the single tenant's": round(statistics.median(times["single", False]), 2),
        "CPU seconds": cpu,
        "kills under a request": ends["killed"] + ends["crashed"],
        "failed": len(failed),
        "peak MiB": round(peak),
    }
