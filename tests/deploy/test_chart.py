"""The Helm chart, against a real kube-apiserver. No kubelet runs, so the daemon is started by hand."""

import json
import os
import shutil

import grpc
import pytest
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.deploy.tools import DEPLOY, MODEL, attempt, output_of
from tests.support.certificates import issue, tls_flags
from tests.support.compiled import nforge
from tests.support.daemon import Daemon, free_port, running, wait_until
from tests.support.large_models import write_large_model
from tests.support.valkey import Valkey

CHART = DEPLOY / "helm/neutron-forge"
EVERYTHING = {
    "tls": {"secret": "forge-tls", "clientCaSecret": "forge-ca"},
    "auth": {"tokenSecret": "forge-tokens", "admins": ["ops", "alice"]},
    "sharedCache": {"url": "valkeys://127.0.0.1:6380/1", "passwordSecret": "valkey", "caSecret": "valkey-ca"},
    "settings": {"workers": 3, "max-requests": 1000000, "log-level": "debug", "shared-cache-timeout": 20},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
}
LEAST = {
    "auth": {"allowUnauthenticated": True},
    **{part: {"enabled": False} for part in ("autoscaling", "disruptionBudget", "networkPolicy", "statusPage")},
}
# The operator's own definition is not ours to copy, so this one checks no fields.
SERVICE_MONITORS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Runs kubectl or helm against it."""
    folder = tmp_path_factory.mktemp("cluster")
    issue(folder, "ca")
    issue(folder, "server", "ca")
    (folder / "tokens").write_text("the-tests-token,admin,1,system:masters\n")
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    config = {
        "current-context": "test",
        "clusters": [
            {"name": "test", "cluster": {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.crt"}}
        ],
        "users": [{"name": "test", "user": {"token": "the-tests-token"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "forge"}}],
    }
    (folder / "config").write_text(json.dumps(config))
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(folder / "config")}
    etcd = f"""etcd --data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store}
        --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"""
    server = f"""kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port}
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24
        --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens
        --authorization-mode=RBAC --service-account-issuer=test --service-account-key-file=server.crt
        --service-account-signing-key-file=server.key --watch-cache=false"""
    with (
        running(folder / "etcd.log", *etcd.split(), cwd=folder),
        running(folder / "server.log", *server.split(), cwd=folder) as process,
    ):
        wait_until(
            lambda: process.poll() is not None or not attempt("kubectl", "get", "--raw=/readyz", env=env).returncode,
            180,
        )
        assert process.poll() is None, (folder / "server.log").read_text()[-3000:]

        def run(*command, **more):
            return output_of(*command, env=env, **more)

        run("kubectl", "create", "namespace", "forge")
        run("kubectl", "label", "namespace", "forge", "pod-security.kubernetes.io/warn=restricted")
        run("kubectl", "create", "--filename=-", input=SERVICE_MONITORS)
        run("kubectl", "wait", "--for=condition=established", "crd/servicemonitors.monitoring.coreos.com")
        yield run


def template(values, release="forge"):
    return attempt("helm", "template", release, CHART, "--namespace=forge", "--values=-", input=json.dumps(values))


def rendered(values, kind):
    return [item for item in yaml.safe_load_all(template(values).stdout) if item and item["kind"] == kind]


@pytest.mark.parametrize(("release", "values", "count"), [("a" * 53, EVERYTHING, 7), ("neutron-forge", LEAST, 3)])
def test_the_server_takes_it_without_a_warning(cluster, release, values, count):
    run = template(values, release)
    assert run.returncode == 0, run.stderr
    create = ["kubectl", "create", "--validate=strict", "--warnings-as-errors", "--dry-run=server", "--filename=-"]
    assert cluster(*create, input=run.stdout).count(" created") == count
    for good, bad in [("readOnlyRootFilesystem", "readOnlyRoot"), ("runAsNonRoot: true", "runAsNonRoot: false")]:
        with pytest.raises(AssertionError, match=r"unknown field|PodSecurity"):
            cluster(*create, input=run.stdout.replace(good, bad))


def test_install_and_upgrade(cluster):
    cluster("helm", "lint", "--strict", CHART, "--values=-", input=json.dumps(EVERYTHING))
    for values in (LEAST, EVERYTHING):
        cluster("helm", "upgrade", "--install", "forge", CHART, "--values=-", input=json.dumps(values))
    items = json.loads(cluster("kubectl", "get", "deploy,svc,hpa,pdb,netpol,servicemonitors", "--output=json"))["items"]
    (deployment, service, headless, autoscaler, budget, policy, monitor) = (item["spec"] for item in items)
    labels = deployment["template"]["metadata"]["labels"].items()
    selectors = [
        service["selector"],
        headless["selector"],
        budget["selector"]["matchLabels"],
        policy["podSelector"]["matchLabels"],
    ]
    assert all(selector and selector.items() <= labels for selector in selectors)
    assert (headless["clusterIP"], autoscaler["scaleTargetRef"]["name"]) == ("None", items[0]["metadata"]["name"])
    scraped = [monitor["selector"]["matchLabels"].items() <= item["metadata"]["labels"].items() for item in items[1:3]]
    assert scraped == [False, True]
    assert policy["egress"][1]["ports"][0]["port"] == 6380


def test_what_could_not_start_is_not_rendered():
    for values, message in [
        ({}, "auth.tokenSecret"),
        ({"auth": {"tokenSecret": "tokens"}}, "tls.secret"),
        (LEAST | {"sharedCache": {"url": "valkey://:word@valkey"}}, "passwordSecret"),
    ]:
        assert message in template(values).stderr


def test_the_daemon_runs_as_the_chart_starts_it(pki):
    (deployment,) = rendered(EVERYTHING, "Deployment")
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    (pki / "tokens").write_text("alice the-token-of-alice\n")
    (pki / "password").write_text("word")
    secrets = {
        "forge-tls": {"tls.crt": "server.crt", "tls.key": "server.key"},
        "forge-ca": {"ca.crt": "ca.crt"},
        "forge-tokens": {"tokens": "tokens"},
        "valkey": {"password": "password"},
        "valkey-ca": {"ca.crt": "ca.crt"},
    }
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for mount in container["volumeMounts"]:
        folder = pki / f"root{mount['mountPath']}"
        folder.mkdir(parents=True)
        for key, file in secrets.get(volumes[mount["name"]].get("secret", {}).get("secretName"), {}).items():
            shutil.copy(pki / file, folder / key)

    settings = dict(argument.split("=", 1) for argument in container["args"])
    ports = {flag: int(settings[f"--{flag}"].rpartition(":")[2]) for flag in ("listen", "metrics", "status", "health")}
    assert list(ports.values()) == [port["containerPort"] for port in container["ports"]]
    assert {container[f"{kind}Probe"]["grpc"]["port"] for kind in ("startup", "readiness", "liveness")} == {
        ports["health"]
    }
    assert pod["terminationGracePeriodSeconds"] > int(settings["--drain-delay"]) + int(settings["--shutdown-grace"])

    tls = ["--tls-cert-file", "server.crt", "--tls-key-file", "server.key", "--tls-auth-clients", "no"]
    with Valkey(pki, *tls, "--requirepass", "word", tls=True) as valkey:
        flags = [f"--{flag}=127.0.0.1:0" for flag in ports] + [
            argument.replace("=/", f"={pki}/root/").replace(":6380/", f":{valkey.port}/")
            for argument in container["args"]
            if argument[2:].partition("=")[0] not in ports
        ]
        with Daemon(pki, *flags) as daemon, grpc.insecure_channel(daemon.health_address) as probe:
            assert health_pb2_grpc.HealthStub(probe).Check(health_pb2.HealthCheckRequest(), timeout=30).status == 1
            client = [daemon.flag, f"--tls-ca={pki}/ca.crt", *tls_flags(pki, "alice")]
            env = {"NFORGE_TOKEN": "the-token-of-alice"}
            nforge("compile", MODEL, "--out", pki / "out", *client, env=env).check_returncode()
            assert "an administrator" in nforge("capabilities", *client, env=env).stdout
            assert daemon.metric("nforge_shared_cache_up") == 1


def test_the_pods_memory_holds_the_daemons_bound_and_a_large_model(tmp_path):
    values = yaml.safe_load((DEPLOY / "helm/neutron-forge/values.yaml").read_text())
    settings = values["settings"]
    in_flight, worker, converter = (
        int(settings[name][:-3]) for name in ("max-bytes-in-flight", "worker-memory", "converter-memory")
    )
    gibibytes = 0.35 + 2 * in_flight + (settings["workers"] + 4) * worker + settings["converter-jobs"] * converter
    assert gibibytes <= int(values["resources"]["limits"]["memory"][:-2])
    with Daemon(tmp_path, *(f"--{name}={value}" for name, value in settings.items())) as daemon:
        nforge(
            "compile", write_large_model("onnx", 500, tmp_path), "--out", tmp_path / "out", daemon.flag
        ).check_returncode()
