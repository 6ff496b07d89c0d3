"""A converter that misbehaves."""

import signal
import subprocess

import numpy as np
import pytest

from tests.support.builder import Builder
from tests.support.compiled import NFORGE, manifest_of, run_on
from tests.support.daemon import Daemon, refusal, wait_until
from tests.support.pte import Preview, as_tensor, compile_program
from tests.support.samples import small_network

LIMITS = ["--converter-memory=200MiB", "--converter-output=10MiB"]
FAILURES = {
    "crash": ({"do": "crash"}, r"crashed \(Segmentation fault", "crashed"),
    "hang": ({"do": "hang"}, "did not finish in 4 s", "timed_out"),
    "no output": ({"do": "silent"}, "wrote no model", "bad_output"),
    "a pipe for output": ({"do": "pipe"}, "wrote no model", "bad_output"),
    "garbage": ({"do": "garbage"}, "not a valid LiteRT model", "bad_output"),
    "log flood": ({"do": "flood"}, "over 16.0 MiB to its log", "over_output"),
    "file flood": ({"do": "fill"}, "over 10.0 MiB of files", "over_output"),
    "memory": ({"do": "memory"}, "over 200.0 MiB of memory", "over_memory"),
    "rejection": ({"do": "reject"}, r"exit code 1; its log says .*\\x1b\[31mnot supported", "rejected"),
    "nothing converted": ({"do": "leave"}, "converted nothing", "partial"),
    "unknown port": ({"do": "rename"}, "'another' is not one of the partition's", "bad_output"),
    "other shape": ({"do": "reshape"}, "another type or shape", "bad_output"),
    "other quantization": ({"do": "requantize"}, "another quantization", "bad_output"),
    "no kernels": ({"blocks": 2}, "microcode, weights and kernels", "bad_output"),
    "magic": ({"words": {0: 1}}, "no valid header", "bad_output"),
    "size of the weights": ({"words": {7: 16}}, "and 16 of weights", "bad_output"),
    "number of ports": ({"words": {11: 2}}, "takes 2 inputs", "bad_output"),
}


def chain(*names):
    b = Builder()
    x = b.input([2, 8])
    for name in names:
        x = b.quantized(b.linear(x, 8)) if name == "linear" else b.op(name, self=x)
    return b.returns(x)


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_is_explained_and_leaves_nothing(converter, tmp_path, name):
    plan, pattern, outcome = FAILURES[name]
    graph = chain("abs").proto()
    (tmp_path / "tmp").mkdir()
    limits = LIMITS + ["--converter-timeout=4"] * (name == "hang")
    with Daemon(tmp_path, converter.flag, *limits, env={"TMPDIR": str(tmp_path / "tmp")}) as daemon:
        converter.plan(**plan)
        with refusal("ABORTED", f"no part of the model converts: .*{pattern}"):
            daemon.compile(graph)
        assert daemon.metric("nforge_converter_runs_total", outcome=outcome) == 1
        assert converter.leftovers() == list((tmp_path / "tmp").iterdir()) == daemon.entries() == []
        converter.plan()
        reply = daemon.compile(graph)
        assert (reply.cache.hit, reply.report.has_microcode, len(converter.runs)) == (False, True, 1)


def test_a_success_leaves_nothing_either(converter, tmp_path):
    converter.plan(do="litter")
    run_on(chain("abs").proto(), tmp_path, converter.flag).check_returncode()
    assert not converter.leftovers()


@pytest.mark.parametrize(
    ("action", "runs", "quote"), [("leave", 3, "TANH stays"), ("reject", 11, "not supported"), ("crash", 11, "crashed")]
)
def test_the_operator_to_blame_moves_to_the_cpu(converter, tmp_path, action, runs, quote):
    b = chain(*["linear"] * 9, "tanh", *["linear"] * 6)
    converter.plan(do=action, when="TANH")
    (tmp_path / "graph.pb").write_bytes(b.proto().SerializeToString())
    pte, manifest = compile_program(tmp_path / "graph.pb", tmp_path, converter.flag, "--emit=pte")
    (fallback,), (warning,) = manifest["fallbacks"], manifest["warnings"]
    assert (fallback["op"], fallback["reasons"][0]["code"], warning["code"]) == (
        "aten.tanh.default",
        "converter_failed",
        "converter_recovery",
    )
    assert quote in fallback["reasons"][0]["message"] and quote in warning["message"]
    assert (len(manifest["partitions"]), warning["origin"]["file"]) == (2, "model.py")
    assert len(converter.runs) <= runs
    (result,) = Preview(pte)(as_tensor(b.nodes[0].value))
    np.testing.assert_allclose(result.numpy(), b.outputs[0].value, atol=8 * b.outputs[0].quant.scale)


def test_a_recovered_result_is_not_cached(converter, tmp_path):
    graph = chain("linear", "tanh", "linear").proto()
    with Daemon(tmp_path, converter.flag) as daemon:
        converter.plan(do="leave", when="TANH")
        assert len(daemon.compile(graph).report.partitions) == 2
        with refusal("ABORTED", "partition 0 does not convert: the converter left 1 operator"):
            daemon.compile(graph, converter={"no_recovery": True})
        with refusal("FAILED_PRECONDITION", "full delegation"):
            daemon.compile(graph, require_full_delegation=True)
        converter.plan()
        assert len(daemon.compile(graph).report.partitions) == 1


def test_a_partition_that_is_only_too_large_is_cut(converter, tmp_path):
    converter.plan(do="crash", above=5)
    run_on(chain(*["linear"] * 8).proto(), tmp_path, converter.flag).check_returncode()
    manifest = manifest_of(tmp_path)
    assert (len(manifest["partitions"]), len(manifest["fallbacks"])) == (2, 1)


def test_the_search_is_bounded(converter, tmp_path):
    converter.plan(do="crash")
    run = run_on(chain(*["linear"] * 300).proto(), tmp_path, converter.flag)
    assert (run.returncode, "no part of the model converts" in run.stderr) == (7, True)
    assert 30 < len(converter.runs) <= 67
    assert not (tmp_path / "out").exists()


def test_partitions_convert_in_parallel_and_hold_no_worker(converter, tmp_path):
    graph = small_network().proto()
    converter.hold()
    with Daemon(tmp_path, converter.flag, "--converter-jobs=2", "--workers=1") as daemon:
        calls = [daemon.start(graph), daemon.start(graph, max_flash_bytes=10**6)]
        wait_until(lambda: len(converter.runs) == 2 and daemon.metric("nforge_merged_total", kind="conversion") == 2)
        assert daemon.compile(graph, converter={"skip": True}).artifacts
        converter.release()
        assert calls[0].result().artifacts == calls[1].result().artifacts
    assert len(converter.runs) == 2


@pytest.mark.parametrize("how", ["cancel", "deadline"])
def test_a_request_that_ends_takes_its_converter_along(converter, tmp_path, how):
    converter.plan(do="hang")
    with Daemon(tmp_path, converter.flag) as daemon:
        call = daemon.start(chain("abs").proto(), timeout=4 if how == "deadline" else 120)
        wait_until(lambda: len(converter.leftovers()) == 4)
        if how == "cancel":
            call.cancel()
        wait_until(lambda: daemon.metric("nforge_converter_runs_total", outcome="cancelled") == 1)
        assert converter.leftovers() == daemon.entries() == []


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_so_does_an_interrupted_local_compile(converter, tmp_path, signal_number):
    converter.plan(do="hang")
    (tmp_path / "graph.pb").write_bytes(chain("abs").proto().SerializeToString())
    command = [NFORGE, "compile", tmp_path / "graph.pb", "--out", tmp_path / "out", converter.flag]
    # A background job starts with SIGINT ignored.
    with subprocess.Popen(["env", "--default-signal=INT", *command]) as process:
        wait_until(lambda: len(converter.leftovers()) == 4)
        process.send_signal(signal_number)
        assert process.wait(60) == 130
    assert not converter.leftovers()
