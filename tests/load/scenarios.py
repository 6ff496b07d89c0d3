"""Each scenario raises an error on a wrong answer, and returns its figures."""

import collections
import contextlib
import copy
import functools
import hashlib
import itertools
import os
import random
import re
import signal
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from tests.support import protos
from tests.support.compiled import files_in, run_on
from tests.support.daemon import Client, Daemon, wait_until
from tests.support.samples import heavy_network, split_blobs


def memory_mib(process, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[1]) / 1024


class Model:
    """A graph with the partition that a compile without daemon or cache gives for it."""

    def __init__(self, folder, layers, width):
        graph = heavy_network(layers, width)
        run_on(graph, folder).check_returncode()
        self.expected = (folder / "out/partition_0.tflite").read_bytes()
        self.file, self.blobs = split_blobs(graph)

    def compile(self, client, **start):
        replies = client.stream(self.file, **start).finish(self.file, *self.blobs)
        assert b"".join(reply.artifact_chunk.data for reply in replies) == self.expected
        return any(reply.cache.hit for reply in replies)


def damage(path, dice):
    with contextlib.suppress(FileNotFoundError):
        data = bytearray(path.read_bytes())
        if data and dice.random() < 0.5:
            data[dice.randrange(len(data))] ^= 1 << dice.randrange(8)
        else:
            del data[dice.randrange(len(data) + 1) :]
        path.write_bytes(data)


def kills(folder, count):
    """Kills a daemon under load, while a second one uses the same small cache, and damages entries in between."""
    models = [Model(folder, 2, width) for width in range(500, 512)]
    flags = ["--cache-size=8MiB", "--memory-cache-size=0"]
    dice, tally = random.Random(0), collections.Counter()

    def load(daemon, stop, seed):
        own, seen = random.Random(seed), collections.Counter()
        while not stop.is_set():
            try:
                seen["hits" if own.choice(models).compile(daemon) else "compiles"] += 1
            except grpc.RpcError as error:
                assert error.code() == grpc.StatusCode.UNAVAILABLE and daemon is not steady, error
                return seen + collections.Counter(["cut off"])
        return seen

    with Daemon(folder, *flags) as steady, ThreadPoolExecutor(5) as pool:
        for _ in range(count):
            victim, stop = Daemon(folder, *flags), threading.Event()
            clients = [pool.submit(load, daemon, stop, dice.random()) for daemon in [steady, *[victim] * 4]]
            try:
                wait_until(functools.partial(victim.events, "request"))
                time.sleep(dice.uniform(0, 0.15))
            finally:
                victim.kill()
                stop.set()
            tally += sum((client.result() for client in clients), collections.Counter())
            tally["found damaged"] += len(victim.events("cache_error"))
            victim.channel.close()
            for path in dice.sample(entries := steady.entries(), min(3, len(entries))):
                damage(path, dice)
        for model in models:
            model.compile(steady)
        tally["found damaged"] += len(steady.events("cache_error"))
        tally["half-written files"] = len(list(steady.cache.glob("v1/tmp/*")))
    return dict(tally)


def identical(folder, count=200):
    model = Model(folder, 4, 512)
    with Daemon(folder) as daemon, ThreadPoolExecutor(count) as pool:
        start = threading.Barrier(count)
        hits = sum(pool.map(lambda _: (start.wait(), model.compile(daemon))[1], range(count)))
        return {
            "compilations": daemon.metric("nforge_compilations_total"),
            "merged": daemon.metric("nforge_merged_total"),
            "hits": hits,
        }


def overload(folder, seconds, max_queue=1000):
    """One tenant offers ten times what the daemon can compile, and another one job at a time."""
    # Much work for its bytes, or a client on the same cores could not offer that much.
    graph = heavy_network(500, 8)
    model, small = Model(folder, 500, 8), Model(folder, 1, 64)
    # As bytes, which cost the client nothing to send. It shares the cores.
    file = graph.SerializeToString()
    expected = hashlib.sha256(model.expected).digest()
    with Daemon(folder, "--workers=1", f"--max-requests={max_queue}") as daemon:
        flood, single = Client(daemon.address, nforge_tenant="flood"), Client(daemon.address, nforge_tenant="single")
        model.compile(flood)
        outcomes, budgets = collections.deque(), iter(range(2**40, 2**41))

        def finish(call):
            if call.code() != grpc.StatusCode.OK:
                outcomes.append(
                    "refused" if "grpc-retry-pushback-ms" in dict(call.trailing_metadata()) else str(call.exception())
                )
            else:
                outcomes.append(
                    "right" if hashlib.sha256(call.result().artifacts[0].data).digest() == expected else "wrong"
                )

        def offer():
            # Each has a key of its own, and the same result.
            flood.start(file, timeout=3000, max_flash_bytes=next(budgets)).add_done_callback(finish)

        def one_small_job():
            began = time.monotonic()
            small.compile(single, job={"cache": "CACHE_POLICY_SKIP"})
            return time.monotonic() - began

        began, offered = time.monotonic(), min(20, max_queue)
        for _ in range(offered):
            offer()
        wait_until(lambda: len(outcomes) == offered)
        capacity = offered / (time.monotonic() - began)

        began, memory, waits, ahead = time.monotonic(), [], [], []
        with ThreadPoolExecutor(1) as pool:
            pending = pool.submit(one_small_job)
            while (elapsed := time.monotonic() - began) < seconds:
                for _ in range(min(int(10 * capacity * elapsed) - offered, 50)):
                    offer()
                    offered += 1
                if pending.done() and len(waits) < 2 * elapsed:
                    waits.append(pending.result())
                    ahead.append(offered - len(outcomes))
                    pending = pool.submit(one_small_job)
                memory.append((int(4 * elapsed / seconds), memory_mib(daemon.process.pid, "VmRSS")))
                time.sleep(0.005)
        rate = offered / (time.monotonic() - began)
        wait_until(lambda: len(outcomes) == offered, 3000)
    counts = collections.Counter(outcomes)
    assert counts.keys() == {"right", "refused"}, counts
    quarters = [round(max((mib for when, mib in memory if when == quarter), default=0)) for quarter in range(4)]
    return {
        "capacity a second": round(capacity, 1),
        "offered a second": round(rate),
        **counts,
        "peak MiB by quarter": quarters,
        "flood's jobs in flight": max(ahead),
        "single job's median seconds": round(statistics.median(waits), 3),
        "and its longest": round(max(waits), 3),
    }


def family_mib(daemon):
    """Of the daemon and its workers, with pages that they share counted once."""
    total = 0
    for process in [daemon.process.pid, *daemon.workers()]:
        with contextlib.suppress(OSError, TypeError):
            total += int(re.search(r"Pss:\s+(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text())[1])
    return total / 1024


def worker_faults(folder, seconds):
    """Under load, workers are killed, are stopped as if they looped, and get a model that exhausts their memory."""
    models = [Model(folder, layers, width) for layers, width in [(1, 16), (3, 600), (100, 32)]]
    hog = Model(folder, 12, 2048)
    tier, in_flight, each_worker = 64, 128, 40
    limits = [
        f"--memory-cache-size={tier}MiB",
        f"--max-bytes-in-flight={in_flight}MiB",
        f"--worker-memory={each_worker}MiB",
    ]
    numbers, end, over = itertools.count(2**40), time.monotonic() + seconds, threading.Event()
    causes = {"crashed": "crashed", "--worker-timeout": "timed_out", "--worker-memory": "over_memory"}
    met = set()

    def ask(choices):
        seen = collections.Counter()
        while not over.is_set():
            # Each request is a model of its own, to the cache and to the quarantine.
            model, number = copy.copy(random.choice(choices)), next(numbers)
            model.file += protos.Graph(name=str(number)).SerializeToString()
            try:
                model.compile(daemon, options={"max_flash_bytes": number})
                seen["right"] += 1
            except grpc.RpcError as error:
                (cause,) = (cause for words, cause in causes.items() if words in error.details())
                assert error.code().name in ("INTERNAL", "INVALID_ARGUMENT")
                seen[cause] += 1
                met.add(cause)
            time.sleep(0.3 * (choices == [hog]))
        return seen

    with Daemon(folder, "--workers=2", "--worker-timeout=2", *limits) as daemon, ThreadPoolExecutor(5) as pool:
        clients = [pool.submit(ask, choices) for choices in [[hog], *[models] * 4]]
        dice, peak = random.Random(0), 0
        signals = [signal.SIGKILL, signal.SIGSEGV, signal.SIGFPE, signal.SIGSTOP]
        try:
            # A signal to an idle worker costs nothing, so it goes on until each fault has met a request.
            while time.monotonic() < end + 60 * (len(met) < len(causes)):
                peak = max(peak, family_mib(daemon))
                if dice.random() < 0.15 and (workers := daemon.workers()):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(dice.choice(workers), dice.choice(signals))
                time.sleep(0.03)
        finally:
            over.set()
        tally = sum((client.result() for client in clients), collections.Counter())
        # One request for each worker that ended under it, and no other.
        for cause in causes.values():
            assert tally[cause] == daemon.metric("nforge_worker_ends_total", reason=cause), (cause, tally)
        allowed = 100 + tier + 2 * in_flight + (2 + 4) * each_worker
        assert peak <= allowed, peak
        return {**tally, "peak MiB": round(peak), "allowed MiB": allowed}


def soak(folder, seconds):
    """Hits, misses and uploads of ever new models, with a memory tier that is soon full."""
    models = [Model(folder, layers, width) for layers, width in [(1, 16), (3, 600), (100, 32), (2, 1024)]]
    numbers, began = itertools.count(2**40), time.monotonic()

    def ask(seed):
        dice, count = random.Random(seed), 0
        while time.monotonic() < began + seconds:
            model, number = copy.copy(dice.choice(models)), next(numbers)
            model.file += protos.Graph(name=str(number)).SerializeToString()
            for _ in range(3):
                model.compile(daemon, options={"max_flash_bytes": number})
            count += 3
        return count

    with Daemon(folder, "--memory-cache-size=64MiB", "--cache-size=256MiB") as daemon, ThreadPoolExecutor(6) as pool:
        clients, sixths = [pool.submit(ask, seed) for seed in range(6)], [0] * 6
        while (elapsed := time.monotonic() - began) < seconds:
            sixths[int(6 * elapsed / seconds)] = max(sixths[int(6 * elapsed / seconds)], round(family_mib(daemon)))
            time.sleep(0.5)
        return {"requests": sum(client.result() for client in clients), "peak MiB by sixth": sixths}


def large_model(folder, megabytes):
    layers = max(megabytes * 10**6 // 2048**2, 1)
    graph = heavy_network(layers + 1, 2048, convolutions=True)
    run_on(graph, folder).check_returncode()
    local = {name: hashlib.sha256(data).digest() for name, data in files_in(folder / "out").items()}
    with Daemon(folder) as daemon:
        for _ in ("miss", "hit"):
            run_on(graph, folder, daemon.flag).check_returncode()
            assert {name: hashlib.sha256(data).digest() for name, data in files_in(folder / "out").items()} == local
        model_mib, peak = graph.ByteSize() / 2**20, memory_mib(daemon.process.pid, "VmHWM")
        worker = max(memory_mib(process, "VmHWM") for process in daemon.workers())
        return {"model MiB": round(model_mib), "daemon's peak MiB": round(peak), "a worker's": round(worker)}


def restart(folder, entries):
    """From the daemon's start to a hit, with many other entries in its cache."""
    model = Model(folder, 1, 64)
    with Daemon(folder) as daemon:
        model.compile(daemon)
    figures = {}
    for count in (0, entries):
        for number in range(count):
            path = daemon.cache / f"v1/{number % 256:02x}/{number:064x}"
            path.parent.mkdir(exist_ok=True)
            path.touch()
        began = time.monotonic()
        with Daemon(folder) as daemon:
            assert model.compile(daemon)
            figures[f"seconds with {count} entries"] = round(time.monotonic() - began, 3)
    return figures
