"""Jobs that take a while. The stand-in converter holds them for as long as a test needs."""

import json
import os
import pty
import re
import subprocess

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.support import protos
from tests.support.compiled import NFORGE, files_in, nforge, run_on
from tests.support.daemon import Client, Daemon, refusal, wait_until
from tests.support.samples import heavy_network

STAGES = protos.Job.DESCRIPTOR.fields_by_name["stage"].enum_type.values_by_number


def variant(number):
    return heavy_network(1, 8 + number)


@pytest.fixture
def held(converter, tmp_path):
    """A daemon whose one converter waits."""
    converter.hold()
    with Daemon(tmp_path, converter.flag, "--converter-jobs=1", "--max-queue=8") as daemon:
        yield daemon
        (converter.home / "hold").unlink(missing_ok=True)


def unfinished(client):
    return [job for job in client.call("ListJobs").jobs if not job.code]


def start_nforge(daemon, tmp_path, **popen):
    (tmp_path / "graph.pb").write_bytes(variant(0).SerializeToString())
    return subprocess.Popen([NFORGE, "compile", tmp_path / "graph.pb", "--out", tmp_path / "out", daemon.flag], **popen)


def test_200_identical_requests_compile_once(held, converter):
    calls = [held.start(variant(0)) for _ in range(200)]
    wait_until(lambda: len(unfinished(held)) == 200)
    for call in calls[:100]:
        call.cancel()
    wait_until(lambda: len(unfinished(held)) == 100)
    converter.release()
    assert all(call.result() == calls[-1].result() for call in calls[100:])
    assert (
        held.metric("nforge_compilations_total"),
        held.metric("nforge_merged_total", kind="request"),
        len(converter.runs),
    ) == (1, 199, 1)


def test_a_job_streams_its_stage_and_heartbeats(held, converter):
    file = variant(0).SerializeToString()
    stream = held.stream(file)
    stream.missing()
    stream.upload(file)
    jobs = [next(stream.replies).job]
    while jobs[-1].seconds < 2:
        jobs.append(next(stream.replies).job)
    assert [STAGES[job.stage].name for job in jobs[-2:]] == ["JOB_STAGE_CONVERTING"] * 2
    converter.release()
    assert stream.finish()[-1].artifact_chunk.name == "partition_0.payload"
    assert (
        dict(stream.replies.trailing_metadata())["nforge-request-id"] == jobs[0].id == held.events("request")[0]["id"]
    )


def test_a_client_that_lost_its_call_can_reattach(held, converter):
    call = held.start(variant(0), job={"linger_seconds": 60})
    (job,) = wait_until(lambda: unfinished(held))
    call.cancel()
    wait_until(lambda: any(event["code"] == "CANCELLED" for event in held.events("request")))
    replies = held.watch(job.id)
    assert next(replies).job.id == job.id
    converter.release()
    assert list(replies)[-1].artifact_chunk.name == "partition_0.payload"
    assert len(converter.runs) == 1


def test_detach_list_attach_and_cancel(held, converter, tmp_path):
    jobs = []
    for number in range(2):
        (tmp_path / "graph.pb").write_bytes(variant(number).SerializeToString())
        jobs.append(nforge("compile", tmp_path / "graph.pb", held.flag, "--detach").stdout.strip())
    wait_until(lambda: nforge("jobs", held.flag).stdout.count("converting") == 2)
    assert nforge("cancel", jobs[0], held.flag).returncode == 0
    converter.release()
    wait_until(lambda: not unfinished(held))
    codes = [nforge("attach", job, "--out", tmp_path / "attached", held.flag).returncode for job in (*jobs, "unknown")]
    assert codes == [130, 0, 9]
    assert nforge("cancel", jobs[1], held.flag).returncode == 9
    run_on(variant(1), tmp_path, held.flag).check_returncode()
    assert files_in(tmp_path / "attached") == files_in(tmp_path / "out")


def test_a_killed_client_ends_its_job(held, converter, tmp_path):
    with start_nforge(held, tmp_path) as process:
        wait_until(lambda: converter.runs)
        process.kill()
    wait_until(lambda: not converter.leftovers())


def test_overload_is_refused_with_a_delay_but_not_for_hits_or_other_tenants(held, converter, tmp_path):
    cached = held.compile(variant(0), converter={"skip": True})
    calls = [held.start(variant(number)) for number in range(1, 9)]
    wait_until(lambda: len(unfinished(held)) == 8 and converter.runs)
    with refusal("RESOURCE_EXHAUSTED", "queue") as caught:
        held.compile(variant(0))
    assert dict(caught.value.trailing_metadata())["grpc-retry-pushback-ms"] == "1000"
    assert held.compile(variant(0), converter={"skip": True}).artifacts == cached.artifacts
    assert run_on(variant(0), tmp_path, held.flag, "--retries=0").returncode == 4

    other = Client(held.address, nforge_tenant="other")
    calls.append(other.start(variant(9), target="imxrt700", converter={"use_sequencer": True}))
    wait_until(lambda: held.metric("nforge_pool_waiting", pool="converter") == 8)
    with start_nforge(held, tmp_path) as patient:
        wait_until(lambda: held.metric("nforge_refusals_total", reason="queue") >= 3)
        converter.release()
        assert patient.wait(120) == 0
    assert all(call.result().report.has_microcode for call in calls)
    assert ["use_sequencer" in run["options"] for run in converter.runs].index(True) == 1


def test_a_higher_priority_converts_first(held, converter):
    calls = []
    for number, priority in enumerate([0, 0, 50]):
        calls.append(held.start(variant(number), job={"priority": priority}, converter={"use_sequencer": priority > 0}))
        wait_until(lambda: converter.runs and held.metric("nforge_pool_waiting", pool="converter") == len(calls) - 1)
    converter.release()
    assert all(call.result().artifacts for call in calls)
    assert ["use_sequencer" in run["options"] for run in converter.runs] == [False, True, False]


def test_the_daemons_own_deadline(converter, tmp_path):
    converter.hold()
    with (
        Daemon(tmp_path, converter.flag, "--max-job-seconds=1") as daemon,
        refusal("DEADLINE_EXCEEDED", "job's deadline"),
    ):
        daemon.compile(variant(0))


def test_sigterm_finishes_running_jobs_and_takes_no_more(held, converter):
    call = held.start(variant(0))
    wait_until(lambda: converter.runs)
    held.process.terminate()
    health = health_pb2_grpc.HealthStub(held.channel)
    wait_until(
        lambda: health.Check(health_pb2.HealthCheckRequest()).status == health_pb2.HealthCheckResponse.NOT_SERVING
    )
    wait_until(lambda: held.start(variant(1), converter={"skip": True}).code() == grpc.StatusCode.UNAVAILABLE)
    converter.release()
    assert call.result().report.has_microcode
    assert held.process.wait(60) == 0


def test_the_grace_period_ends(converter, tmp_path):
    converter.hold()
    with Daemon(tmp_path, converter.flag, "--shutdown-grace=0.2") as daemon:
        call = daemon.start(variant(0))
        wait_until(lambda: converter.runs)
        daemon.process.terminate()
        with refusal("UNAVAILABLE", "stopping"):
            call.result()
        assert daemon.process.wait(60) == 0
    assert not converter.leftovers()


def test_progress_shows_on_a_terminal(held, converter, tmp_path):
    near, far = pty.openpty()
    with start_nforge(held, tmp_path, stderr=far) as process:
        os.close(far)
        shown = b""
        while b"graph.pb: converting" not in shown:
            shown += os.read(near, 1000)
        converter.release()
        assert process.wait(60) == 0
    assert os.read(near, 1000).endswith(b"\r\x1b[K")
    os.close(near)


def test_capabilities(held):
    found = json.loads(nforge("capabilities", held.flag, "--json").stdout)
    assert found["version"] == nforge("--version").stdout.strip()
    assert found["targets"] == ["imxrt700", "mcxn94x", "mcxn54x", "imx95", "imx943", "imx952", "cpu"]
    assert (found["limits"]["queue"], found["limits"]["weight_bytes"], len(found["converters"])) == (8, 2**31, 1)
    assert "Tenant: default" in nforge("capabilities", held.flag).stdout


def test_jobs_have_their_files_names_and_a_failure_is_listed_once(daemon, graph, tmp_path):
    assert run_on(graph, tmp_path, daemon.flag, "--report", "--max-sram=150").returncode == 5
    _, row = nforge("jobs", daemon.flag).stdout.splitlines()
    assert re.fullmatch(r"\w+ +FAILED_PRECONDITION +[\d.]+ +0  \d{4}-\d\d-\d\d \d\d:\d\d:\d\d  \w+/graph.pb", row)
    assert "\n  convolution" in daemon.call("ListJobs").jobs[0].error


def test_a_missed_budget_can_be_reported_instead(daemon, graph):
    with refusal("FAILED_PRECONDITION") as refused:
        daemon.compile(graph, max_sram_bytes=150)
    report = daemon.compile(graph, max_sram_bytes=150, report_missed_budgets=True).report
    blamed = {layer.node for partition in report.partitions for layer in partition.layers if layer.blamed}
    assert (report.missed_budget.message, set(report.missed_budget.nodes)) == (refused.value.details(), blamed)
    met = daemon.compile(graph, max_sram_bytes=1 << 20, report_missed_budgets=True)
    assert not met.report.HasField("missed_budget")
