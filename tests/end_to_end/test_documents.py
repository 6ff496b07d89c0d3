"""What the service returns beside the models, for clients that are not nforge."""

import pytest

import neutron_forge as nf
from tests.formats.onnx_maker import small_model
from tests.support.compiled import files_in, nforge, run_on
from tests.support.daemon import Daemon, artifacts_of, refusal, wait_until

ALL = {"documents": True, "report_page": True}


@pytest.mark.parametrize("is_onnx", [False, True])
@pytest.mark.parametrize("converts", [False, True])
def test_they_are_the_files_that_nforge_writes(graph, converter, tmp_path, is_onnx, converts):
    file, flags = (small_model() if is_onnx else graph).SerializeToString(), [converter.flag] * converts
    run_on(file, tmp_path, "--report", "--max-sram=1MiB", *flags).check_returncode()
    with Daemon(tmp_path, *flags) as daemon:
        daemon.metadata.append(("nforge-name-bin", b"models/graph.pb"))
        options = {"max_sram_bytes": 1 << 20}
        # A miss, a hit, and a request that is known.
        answers = [artifacts_of(daemon.stream(file, options=options, job=ALL).finish(file)) for _ in range(3)]
        answers.append({each.name: each.data for each in daemon.compile(file, job=ALL, **options).artifacts})
    for files in answers:
        assert b"operator" in files.pop("summary.txt")
        assert files == files_in(tmp_path / "out")


def test_attach_writes_the_report(graph, tmp_path):
    run_on(graph, tmp_path, "--report").check_returncode()
    with Daemon(tmp_path) as daemon:
        job = nforge("compile", tmp_path / "graph.pb", daemon.flag, "--detach").stdout.strip()
        nforge("attach", job, "--out", tmp_path / "first", "--report", daemon.flag).check_returncode()
    with Daemon(tmp_path, "--memory-cache-size=0") as daemon:
        nforge("attach", job, "--out", tmp_path / "restarted", "--report", daemon.flag).check_returncode()
        assert files_in(tmp_path / "first") == files_in(tmp_path / "restarted") == files_in(tmp_path / "out")
        (model,) = (entry for entry in daemon.entries() if entry.read_bytes().endswith(graph.SerializeToString()))
        model.unlink()
        with refusal("NOT_FOUND", "no longer in the cache"):
            list(daemon.watch(job, report_page=True))
        assert "manifest.json" in artifacts_of(daemon.watch(job, documents=True))


def test_a_request_can_require_the_compilers_version(daemon, graph, tmp_path):
    version = daemon.call("GetCapabilities").version
    for place in (daemon.flag, "--local"):
        runs = [
            run_on(graph, tmp_path, place, f"--compiler-version={wanted}")
            for wanted in (version, version.partition("+")[0], version[:-1], "0")
        ]
        assert [run.returncode for run in runs] == [0, 0, 5, 5]
        assert version in runs[-1].stderr


def test_python_runs_nothing_on_a_compiler_of_another_version(daemon, graph):
    with nf.connect(daemon.address) as client, pytest.raises(nf.RequirementNotMet, match=r"version '9\.9'"):
        client.compile_file(graph.SerializeToString(), compiler_version="9.9")
    assert daemon.metric("nforge_compilations_total") == 0


def test_the_log_names_the_model_its_target_and_a_failures_key(daemon, graph, tmp_path):
    for flags in ([], [], [], ["--max-sram=1", "--target=mcxn94x"]):
        run_on(graph, tmp_path, daemon.flag, *flags)
    lines = wait_until(lambda: found if len(found := daemon.events("request")) == 4 else None)
    assert {line["model"] for line in lines} == {f"{tmp_path.name}/graph.pb"}
    assert [(line["target"], line["code"], len(line["key"])) for line in lines] == [
        *[("imxrt700", "OK", 64)] * 3,
        ("mcxn94x", "FAILED_PRECONDITION", 64),
    ]
