"""Finding, probing, choosing and calling a converter."""

import json

import pytest

from tests.converter.stand_in import VERSION, StandIn
from tests.support.compiled import files_in, manifest_of, nforge, run_on
from tests.support.daemon import Daemon, refusal, start_error
from tests.support.samples import find, small_network

AS_EXECUTORCH = {"minNumOpsPerGraph": 1, "excludeGraphPasses": "HoistSliceAboveTranspose,MergeTranspose"}


@pytest.fixture
def graph():
    return small_network().proto()


def converters(*flags):
    return json.loads(nforge("capabilities", "--json", *flags).stdout)["converters"]


@pytest.mark.parametrize(
    ("program", "module"),
    [
        ("neutron-converter", None),
        ("neutron_compiler", None),
        (None, "neutron_converter"),
        (None, "neutron_compiler"),
        ("neutron_converter", "neutron_converter"),
    ],
)
def test_each_name_and_route(graph, tmp_path, program, module):
    converter = StandIn(tmp_path / "sdk", program, module)
    run_on(graph, tmp_path, f"--converter={converter.home}").check_returncode()
    manifest = manifest_of(tmp_path)
    assert (manifest["converter_version"], manifest["has_microcode"]) == (VERSION, True)
    run = converter.runs[-1]
    assert run["options"] == (AS_EXECUTORCH if module else {"min_num_ops_per_graph": "1", "force_determinism": True})
    assert (run["target"], run["mode"]) == ("imxrt700", 0o700)
    assert run["environment"].keys() <= {"HOME", "LANG", "PATH", "TMPDIR", "PWD", "SHLVL", "_"}
    assert not converter.leftovers()


def test_python_is_preferred_however_the_place_is_named(tmp_path):
    converter = StandIn(tmp_path / "sdk", "neutron_converter", "neutron_converter")
    for path in (converter.home, converter.home / "bin/python", converter.home / "bin/neutron_converter"):
        assert [found["route"] for found in converters(f"--converter={path}")] == ["python", "program"]


def test_determinism_is_asked_only_of_versions_that_have_it(graph, tmp_path):
    converter = StandIn(tmp_path / "sdk", version="2.0.2+0X0cebb80a")
    run_on(graph, tmp_path, converter.flag).check_returncode()
    assert converter.runs[0]["options"] == {"min_num_ops_per_graph": "1"}


def test_a_path_without_a_converter_stops_the_start(graph, tmp_path):
    (tmp_path / "broken").write_text("#!/bin/sh\necho 'error: libfoo.so is missing'; exit 127\n")
    (tmp_path / "broken").chmod(0o755)
    without_sdk = StandIn(tmp_path / "sdk", None, "neutron_converter").home
    next(without_sdk.glob("lib/*/site-packages/eiq_neutron_sdk")).rename(tmp_path / "moved")
    for path, message in [
        (tmp_path / "missing", "neither"),
        (tmp_path / "broken", "libfoo.so"),
        (without_sdk, "No module named"),
    ]:
        run = run_on(graph, tmp_path, f"--converter={path}")
        assert (run.returncode, message in run.stderr) == (7, True), run.stderr
        assert message in start_error(tmp_path, f"--converter={path}")


def test_a_pin_never_gets_another_version(graph, tmp_path):
    versions = ["3.2.0+0Xaaaa", "3.2.0+0Xbbbb", "3.1.0+0Xcccc"]
    installed = [StandIn(tmp_path / version, version=version) for version in versions]
    with Daemon(tmp_path, *(converter.flag for converter in installed)) as daemon:
        assert [found["version"] for found in converters(daemon.flag)] == versions
        for pin, version in [("", versions[0]), ("3.2.0+0xBBBB", versions[1]), ("3.1.0", versions[2])]:
            reply = daemon.compile(graph, converter={"version": pin})
            assert (reply.report.converter_version, reply.cache.hit) == (version, False)
        assert [len(converter.runs) for converter in installed] == [2, 2, 2]
        assert daemon.compile(graph, converter={"version": versions[0]}).cache.hit
        for pin in ("3.2.0", "3.1", "4.0.0", str(installed[0].path)):
            with refusal("FAILED_PRECONDITION", "installed are: 3.2.0"):
                daemon.compile(graph, converter={"version": pin})
    assert run_on(graph, tmp_path, "--converter-version=3.2.0").returncode == 5


def test_a_converter_that_is_replaced_under_the_daemon_is_not_used(converter, graph, tmp_path):
    with Daemon(tmp_path, converter.flag) as daemon:
        converter.plan(stamp="9.9.9+0X9")
        assert [w.code for w in daemon.compile(graph, job={"cache": "CACHE_POLICY_SKIP"}).report.warnings] == [
            "converter_version"
        ]
        program = converter.home / "program.py"  # Behind a wrapper that stays as it is.
        program.write_text(program.read_text().replace(VERSION, "9.9.9+0X9"))
        with refusal("ABORTED", "replaced by 9.9.9"):
            daemon.compile(graph)


def test_options_reach_the_sdk_and_its_files_come_back(graph, tmp_path):
    converter = StandIn(tmp_path / "sdk", "neutron_compiler", "neutron_compiler")
    for number, node in enumerate(graph.nodes):
        node.origin.debug_handle = 100 + number
    run_on(
        graph, tmp_path, converter.flag, "--fetch-constants-to-sram", "--profiling", "--kernel-selection"
    ).check_returncode()
    assert converter.runs[0]["options"].keys() >= {"fetchConstantsToSRAM", "useProfiling", "dumpKernelSelectionCode"}
    first, second = manifest_of(tmp_path)["partitions"]
    files = files_in(tmp_path / "out")
    assert b"CONV_2D" in files[first["kernel_selection"]]
    assert b"FULLY_CONNECTED" in files[second["kernel_selection"]]
    assert b"Cycle estimation" in files[first["converter_log"]]
    handle = find(graph, "convolution").origin.debug_handle
    assert (handle in first["debug_handles"], handle in second["debug_handles"]) == (True, False)
    assert [layer["origin"]["debug_handle"] for layer in first["layers"] if layer["op"] == "CONV_2D"] == [handle]

    # This SDK has the sequencer in its program only.
    run_on(graph, tmp_path, converter.flag, "--use-sequencer", "--fetch-constants-to-sram").check_returncode()
    assert converter.runs[-1]["options"]["use_sequencer"]
    assert converter.runs[-1]["options"]["fetch_constants_to_sram"]
    assert not [name for name in files_in(tmp_path / "out") if name.endswith((".c", ".log"))]


def test_an_option_is_never_dropped(converter, graph, tmp_path):
    for flags, code in [
        (["--profiling"], 5),
        (["--profiling", converter.flag], 5),
    ]:
        assert run_on(graph, tmp_path, *flags).returncode == code
    assert not converter.runs


def test_without_a_converter_the_result_says_so(converter, graph, tmp_path):
    for flags in ([], [converter.flag, "--no-convert"]):
        assert "no microcode" in run_on(graph, tmp_path, *flags).stdout
        manifest = manifest_of(tmp_path)
        assert (manifest["has_microcode"], "payload" in manifest["partitions"][0]) == (False, False)
        assert "LiteRT models and no microcode" in manifest["contents"]


def test_doctor(tmp_path):
    converter = StandIn(tmp_path / "sdk", "neutron_converter", "neutron_converter")
    report = json.loads(nforge("doctor", converter.flag, "--json").stdout)
    assert report["ok"]
    assert {check["check"] for check in report["checks"]} == {
        "graph",
        "tflite",
        "fetch_constants_to_sram",
        "profiling",
        "kernel_selection",
        "use_sequencer",
        "deterministic",
    }
    assert nforge("doctor").returncode == 5


def test_doctor_asks_the_daemons_converter_and_not_its_cache(converter, tmp_path):
    with Daemon(tmp_path, converter.flag) as daemon:
        assert "All checks passed" in nforge("doctor", daemon.flag, "--target=imx95").stdout
        converter.plan(do="reject")
        run = nforge("doctor", daemon.flag, "--target=imx95")
    assert (run.returncode, "FAILED  tflite" in run.stdout, "not supported" in run.stdout) == (7, True, True)
