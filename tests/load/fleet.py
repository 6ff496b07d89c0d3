"""Three replicas and one Valkey. Each scenario checks what it must, and returns its figures."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.converter.stand_in import StandIn
from tests.support.builder import Builder
from tests.support.compiled import files_in, nforge
from tests.support.daemon import Daemon, wait_until
from tests.support.valkey import Valkey


def model(number):
    """One partition, with weights of its own."""
    b = Builder(number)
    return b.returns(b.quantized(b.linear(b.input([1, 160]), 160))).proto()


class Fleet(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.started = folder, 0
        self.converter = StandIn(folder / "sdk")
        self.converter.plan(seconds=0.5)
        self.valkey = self.enter_context(Valkey(folder))
        self.replicas = [self.start("127.0.0.1:0") for _ in range(3)]
        self.flag = "--server=ipv4:" + ",".join(replica.address for replica in self.replicas)

    def start(self, address):
        """With an empty cache, like a new pod."""
        self.started += 1
        flags = [f"--listen={address}", "--converter-jobs=2", "--drain-delay=0.2", self.converter.flag]
        replica = Daemon(self.folder / f"replica{self.started}", *flags, *self.valkey.flags)
        self.callback(replica.kill)
        return replica

    def compile_all(self, count, disturb):
        """Asks for each model twice with nforge while `disturb` runs, and once more if that takes longer."""
        done, failures = threading.Event(), []

        def ask(number, name):
            out = self.folder / f"{name}{number}"
            run = nforge("compile", self.folder / f"{number}.pb", "--out", out, self.flag)
            if run.returncode != 0:
                failures.append(run.stderr)
                return None
            files = files_in(out)
            # The stand-in's payload holds the model that it was given.
            assert files["partition_0.tflite"] in files["partition_0.payload"]
            return files

        def run_disturbance():
            try:
                wait_until(lambda: len(self.converter.runs) >= count // 4, 300)
                disturb()
            finally:
                done.set()

        for number in range(count):
            (self.folder / f"{number}.pb").write_bytes(model(number).SerializeToString())
        with ThreadPoolExecutor(1) as saboteur, ThreadPoolExecutor(12) as clients:
            disturbance = saboteur.submit(run_disturbance)
            asked = [[clients.submit(ask, number, name) for name in "ab"] for number in range(count)]
            results = [[future.result() for future in pair] for pair in asked]
            answers = [[files for files in pair if files] for pair in results]
            assert all(pair[0] == pair[-1] for pair in answers if pair)
            assert len({pair[0]["partition_0.tflite"] for pair in answers if pair}) == sum(map(bool, answers))
            requests = 2 * count
            while not done.is_set():
                for files, pair in zip(clients.map(ask, range(count), "c" * count), answers, strict=True):
                    assert not files or not pair or files == pair[0]
                requests += count
            disturbance.result()
        return {
            "requests": requests,
            "failed": len(failures),
            "errors": set(failures),
            "converter_runs": len(self.converter.runs),
        }


def conversions(folder, count):
    """Every model is asked of every replica at once."""
    with Fleet(folder) as fleet:
        started = time.monotonic()
        calls = [[replica.start(model(number), timeout=600) for replica in fleet.replicas] for number in range(count)]
        for same in calls:
            first, *others = (list(call.result().artifacts) for call in same)
            assert others == [first, first]
        runs = [int(replica.metric("nforge_converter_runs_total")) for replica in fleet.replicas]
        assert len(fleet.converter.runs) == sum(runs) == count
        assert min(runs) > 0
        wait_until(lambda: not fleet.valkey.names("lease"))
        return {"requests": 3 * count, "runs_by_replica": runs, "seconds": round(time.monotonic() - started, 1)}


def replica_killed(folder, count):
    with Fleet(folder) as fleet:

        def kill():
            wait_until(lambda: fleet.replicas[0].metric("nforge_pool_running", pool="converter") > 0)
            fleet.replicas[0].kill()

        figures = fleet.compile_all(count, kill)
        # Only what it had under way is converted again.
        assert figures["converter_runs"] <= count + 2
        return figures


def valkey_killed(folder, count):
    with Fleet(folder) as fleet:
        figures = fleet.compile_all(count, fleet.valkey.kill)
        wait_until(lambda: not any(replica.metric("nforge_shared_cache_up") for replica in fleet.replicas))
        return figures


def rolling_restart(folder, count):
    with Fleet(folder) as fleet:

        def restart():
            for index, replica in enumerate(fleet.replicas):
                replica.process.terminate()
                assert replica.process.wait(120) == 0
                fleet.replicas[index] = fleet.start(replica.address)

        figures = fleet.compile_all(count, restart)
        assert figures["converter_runs"] == count
        return figures
