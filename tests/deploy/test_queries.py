"""Every query of the dashboard and the alerts, on a real Prometheus that scrapes daemons under load."""

import contextlib
import itertools
import json
import math
import re
import threading
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import grpc
import yaml

from tests.deploy.tools import DEPLOY
from tests.load.fleet import model
from tests.support.daemon import NFORGED, Daemon, fetch, free_port, running, wait_until
from tests.support.float_model import float_model
from tests.support.protos import ROOT

DASHBOARD = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())
ALERTS = (DEPLOY / "monitoring/alerts.yml").read_text()
(RULES,) = (group["rules"] for group in yaml.safe_load(ALERTS)["groups"])
QUERIES = [
    target["expr"].replace("$job", "nforged").replace("$__rate_interval", "1m")
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
]


class Prometheus:
    def __init__(self, stack, folder, daemons):
        # The Compose file's configuration, with loopback for its name and without its patience.
        config = yaml.safe_load((DEPLOY / "compose/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        (job,) = config["scrape_configs"]
        del job["dns_sd_configs"]
        job["static_configs"] = [{"targets": [daemon.metrics_address for daemon in daemons]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        (folder / "alerts.yml").write_text(re.sub(r"for: \d+m", "for: 0s", ALERTS))
        self.address, log = f"127.0.0.1:{free_port()}", folder / "prometheus.log"
        process = stack.enter_context(running(log, "prometheus", f"--web.listen-address={self.address}", cwd=folder))
        wait_until(lambda: "Server is ready" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()

    def get(self, path):
        code, text = fetch(f"http://{self.address}/api/v1/{path}")
        assert code == 200, f"{path}: {text}"
        return json.loads(text)["data"]

    def has_data(self, query):
        series = self.get("query?" + urllib.parse.urlencode({"query": query}))["result"]
        return any(math.isfinite(float(each["value"][1])) for each in series)

    def firing(self):
        return {alert["labels"]["alertname"] for alert in self.get("alerts")["alerts"] if alert["state"] == "firing"}


@contextlib.contextmanager
def load(daemons, first, clients=1, quantizes=False):
    """New models, hits and bad files, until the block ends."""
    stop, numbers = threading.Event(), itertools.count(first)

    def ask():
        while not stop.wait(0.05) and (number := next(numbers)) < first + 5000:
            data = model(number).SerializeToString()
            for daemon, file in itertools.product(daemons, (data, b"not a model")):
                with contextlib.suppress(grpc.RpcError):
                    daemon.compile_file(file)
            if quantizes:
                daemons[number % len(daemons)].quantize(*float_model(2, number // 2))

    with ThreadPoolExecutor(clients) as pool:
        futures = [pool.submit(ask) for _ in range(clients)]
        try:
            yield
        finally:
            stop.set()
    for future in futures:
        future.result()


def wait_for_none(missing):
    with contextlib.suppress(AssertionError):
        wait_until(lambda: not missing(), 90)
    assert not missing()


def test_the_dashboard_has_data_and_no_alert_fires(converter, valkey, tmp_path):
    with contextlib.ExitStack() as stack:
        daemons = [stack.enter_context(Daemon(tmp_path / name, converter.flag, *valkey.flags)) for name in "ab"]
        prometheus = Prometheus(stack, tmp_path, daemons)
        stack.enter_context(load(daemons, 0, quantizes=True))
        assert len(QUERIES) > 25
        wait_for_none(lambda: [query for query in QUERIES if not prometheus.has_data(query)])
        assert [rule["alert"] for rule in RULES if prometheus.has_data(rule["expr"])] == []

        # An alert that can never fire is as silent as one that need not.
        selectors = {found for rule in RULES for found in re.findall(r"\b(?:nforge_\w+|up)\b(?:{.*?})?", rule["expr"])}
        assert [selector for selector in selectors if not prometheus.has_data(selector)] == []
        assert "nforged" in prometheus.get("label/job/values?match[]=nforge_version_info")


def other_build(daemon, folder):
    """The daemon's program, with another digest of its sources."""
    digest = daemon.call("GetCapabilities").version.partition("+")[2].encode()
    (folder / "nforged").write_bytes(NFORGED.read_bytes().replace(digest, b"0" * len(digest)))
    (folder / "nforged").chmod(0o755)
    return folder / "nforged"


def test_the_alerts_fire(converter, valkey, graph, tmp_path):
    with contextlib.ExitStack() as stack:
        flags = ["--converter-jobs=1", "--max-queue=8", "--memory-cache-size=0"]
        busy = stack.enter_context(Daemon(tmp_path / "a", converter.flag, *flags, *valkey.flags))
        plain = stack.enter_context(Daemon(tmp_path / "b", *flags, *valkey.flags, program=other_build(busy, tmp_path)))
        prometheus, seen = Prometheus(stack, tmp_path, [busy, plain]), set()
        wait_until(lambda: prometheus.has_data("count(nforge_cache_errors_total) == 2"))

        def expect(*names):
            wait_for_none(lambda: {f"Nforge{name}" for name in names} - prometheus.firing())
            seen.update(f"Nforge{name}" for name in names)

        valkey("CONFIG", "SET", "maxmemory", 1)
        for _ in range(8):
            plain.compile(graph)
            for entry in plain.entries():
                entry.write_bytes(b"damaged")
        expect("MixedConverters", "MixedCompilers", "CacheErrors", "SharedCacheRefusing")
        converter.plan(do="crash", seconds=0.3)
        with load([busy], 10_000, clients=16):
            expect("ConverterFailing", "ConverterBacklog", "Overloaded")
        valkey.kill()
        expect("SharedCacheDown")
        for daemon, name in [(busy, "ReplicaDown"), (plain, "Down")]:
            daemon.process.terminate()
            expect(name)
        # No known input gives an internal error.
        assert {rule["alert"] for rule in RULES} - seen == {"NforgeInternalErrors"}
        assert {rule["health"] for rule in prometheus.get("rules")["groups"][0]["rules"]} == {"ok"}


def test_the_manual_lists_the_alerts():
    manual = (ROOT / "docs/deployment.md").read_text()
    assert set(re.findall(r"`(Nforge\w+)`", manual)) == {rule["alert"] for rule in RULES}
