"""nforge diff, and the file that --report writes. tests/deploy opens that in a browser."""

import json

from tests.support.compiled import files_in, manifest_of, nforge, run_on
from tests.support.samples import find, heavy_network


def compiled(graph, folder, *flags):
    folder.mkdir()
    run_on(graph, folder, *flags).check_returncode()
    return folder / "out"


def test_an_operator_that_moves_to_the_cpu(graph, tmp_path):
    a, b = compiled(graph, tmp_path / "a"), compiled(graph, tmp_path / "b", "--keep-op=convolution")
    before, after = manifest_of(a.parent)["totals"], manifest_of(b.parent)["totals"]
    moved = find(graph, "convolution")
    change = json.loads(nforge("diff", a, b / "manifest.json", "--json").stdout)
    assert change["changed"]
    assert change["figures"]["npu_macs"] == {"a": before["delegated_macs"], "b": after["delegated_macs"]}
    assert change["figures"]["weight_bytes"] == {"a": before["weight_bytes"], "b": after["weight_bytes"]}
    # The ReLU by itself is no partition.
    assert [each["node"] for each in change["onto_cpu"]] == [moved.name, find(graph, "relu").name]
    assert (change["off_cpu"], change["partitions"]) == ([], [{"a": "partition_0.tflite", "b": None}])
    assert {"node": moved.name, "macs": 0} in [{"node": n["node"], "macs": n["b"]["macs"]} for n in change["nodes"]]

    text = nforge("diff", a, b).stdout
    assert f"Now on the CPU:\n  {moved.name} (layers.{moved.name}, model.py:{moved.origin.line})" in text
    assert ["Operators", "on", "the", "CPU", "1", "3", "+2"] in [line.split() for line in text.splitlines()]
    assert f"No longer on the CPU:\n  {moved.name}" in nforge("diff", b, a).stdout


def test_a_model_equals_its_folder_and_renamed_nodes_have_not_moved(graph, tmp_path):
    a = compiled(graph, tmp_path / "a")
    name = find(graph, "cumsum").name.encode()
    renamed = type(graph).FromString(graph.SerializeToString().replace(name, name.upper()))
    find(renamed, "CUMSUM").origin.CopyFrom(find(graph, "cumsum").origin)
    (tmp_path / "renamed.pb").write_bytes(renamed.SerializeToString())
    for other in (a.parent / "graph.pb", tmp_path / "renamed.pb"):
        assert nforge("diff", a, other).stdout.startswith("No difference")


def test_the_converters_figures_are_compared_if_both_have_them(converter, tmp_path):
    a, b = (compiled(heavy_network(1, width), tmp_path / str(width), converter.flag) for width in (8, 64))
    flash = json.loads(nforge("diff", a, b, "--json").stdout)["figures"]["converted_flash_bytes"]
    assert list(flash.values()) == [(folder / "partition_0.payload").stat().st_size for folder in (a, b)]
    assert "once converted" not in nforge("diff", a, a.parent / "graph.pb").stdout


def test_diff_names_what_it_cannot_read(graph, tmp_path):
    a = compiled(graph, tmp_path / "a")
    (tmp_path / "notes.json").write_text('{"layers": []}')
    (tmp_path / "cut.tflite").write_bytes((a / "partition_0.tflite").read_bytes()[:200])
    for other, code in [(tmp_path / "missing", 6), (tmp_path / "notes.json", 3), (tmp_path / "cut.tflite", 3)]:
        run = nforge("diff", a, other)
        assert (run.returncode, other.name in run.stderr) == (code, True)


def test_the_report_is_the_same_from_a_daemon_and_never_stale(daemon, graph, tmp_path):
    local = files_in(compiled(graph, tmp_path / "a", "--report"))
    assert "report.html" in run_on(graph, tmp_path, "--report", daemon.flag).stdout
    assert files_in(tmp_path / "out") == local
    run_on(graph, tmp_path).check_returncode()
    assert local.keys() - files_in(tmp_path / "out").keys() == {"report.html"}
    (tmp_path / "out/report.html").write_text("the user's own")
    run_on(graph, tmp_path).check_returncode()
    assert (tmp_path / "out/report.html").exists()


def test_a_missed_budget_writes_only_the_report(graph, tmp_path):
    assert run_on(graph, tmp_path, "--report", "--max-sram=100").returncode == 5
    assert files_in(tmp_path / "out").keys() == {"report.html"}
