"""nforge as a person or a script uses it."""

import codecs
import json
import re
import socket

import pytest
from google.protobuf import json_format

from tests.formats.onnx_maker import Maker
from tests.support.compiled import files_in, nforge, run_on
from tests.support.protos import ROOT
from tests.support.samples import bad_files, find, small_network


@pytest.fixture
def graph():
    message = small_network().proto()
    message.name = "größe 🙂"
    return message


SAVED_AS = {
    "plain": lambda text: text.encode(),
    "BOM and CRLF": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "UTF-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "blank lines": lambda text: f"\n\n  {text}\n\n".encode(),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize(
    "form", [str, lambda g: json_format.MessageToJson(g, ensure_ascii=False)], ids=["text", "json"]
)
def test_every_form_gives_the_same_result(graph, tmp_path, form, saved_as):
    run_on(graph, tmp_path).check_returncode()
    path, out = tmp_path / "mon modèle.dat", tmp_path / "a b/é"
    path.write_bytes(SAVED_AS[saved_as](form(graph)))
    nforge("compile", path, "--out", out).check_returncode()
    assert files_in(out) == files_in(tmp_path / "out")


def test_a_binary_graph_that_starts_like_json(graph, tmp_path):
    graph.name = "n" * ord("{")
    assert graph.SerializeToString().startswith(b"\n{")
    assert run_on(graph, tmp_path).returncode == 0


def test_standard_input(graph, tmp_path):
    assert "2 partitions" in nforge("compile", "-", "--out", tmp_path, input=str(graph)).stdout


@pytest.mark.parametrize(
    ("data", "pattern"), [pytest.param(data, pattern, id=name) for name, data, pattern in bad_files()]
)
def test_a_bad_graph(tmp_path, data, pattern):
    run = run_on(data, tmp_path, "--json")
    error = json.loads(run.stdout)["error"]
    assert (run.returncode, error["exit_code"], error["code"]) == (3, 3, "INVALID_ARGUMENT")
    assert re.search(pattern, error["message"])
    assert error["message"] in run.stderr
    assert not (tmp_path / "out").exists()


def test_exit_codes(graph, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        run = run_on(graph, tmp_path, "--server", address, "--retries=1")
        assert (run.returncode, "--local" in run.stderr) == (4, True)
        assert (
            nforge(
                "compile", tmp_path / "graph.pb", "--out", tmp_path / "out", "--local", env={"NFORGE_SERVER": address}
            ).returncode
            == 0
        )
        run = run_on(graph, tmp_path, "--server", address, "--retries=1", "--fallback-local")
        assert (run.returncode, "compiling here" in run.stderr) == (0, True)
        unused.listen()
        assert run_on(graph, tmp_path, "--server", address, "--timeout=0.2").returncode == 4
    for flags in (
        ["--local", "--server", address],
        ["--rewrites=some"],
        ["--target=z80"],
        ["--max-flash=lots"],
        ["--max-sram=-1"],
    ):
        assert run_on(graph, tmp_path, *flags).returncode == 2, flags
    assert nforge("compile", tmp_path / "missing.pb", "--out", tmp_path).returncode == 6
    assert nforge("compile", tmp_path, "--out", tmp_path).returncode == 6
    assert nforge("compile", tmp_path / "graph.pb", "--out", tmp_path / "graph.pb").returncode == 6


def test_json_for_scripts(graph, tmp_path):
    output = json.loads(run_on(graph, tmp_path, "--json").stdout)
    assert output["manifest"] == json.loads((tmp_path / "out/manifest.json").read_text())
    assert (output["manifest"]["format_version"], output["cache"]["hit"]) == (1, False)
    assert run_on(graph, tmp_path, "--quiet").stdout == ""


def test_the_summary(graph, tmp_path):
    summary = run_on(graph, tmp_path).stdout
    assert summary.startswith(
        "größe 🙂 for imxrt700: 2 partitions, 4 of 5 operators and 100% of 2048 MACs on the NPU\n"
    )
    assert re.search(
        r"cumsum_\d+ \(layers.cumsum_\d+, model.py:\d+\)\n.*aten.cumsum.default. "
        r"\[unsupported_operator\]\n +-> Replace",
        summary,
    )


def test_names_stay_text_on_the_terminal(graph, tmp_path):
    graph.name = find(graph, "cumsum").call.op = find(graph, "cumsum").origin.module = '\x1b[2J"\\\n'
    assert "\x1b" not in run_on(graph, tmp_path).stdout
    graph.outputs[0] = graph.name
    run = run_on(graph, tmp_path, "--json")
    assert "\x1b" not in run.stderr
    assert r"""'\x1b[2J"\\x0a'""" in json.loads(run.stdout)["error"]["message"]


def test_a_new_result_replaces_only_the_old_one(graph, tmp_path):
    run_on(graph, tmp_path).check_returncode()
    for name in ("notes.txt", "partition_7.tflite"):
        (tmp_path / "out" / name).write_text("mine")
    run_on(graph, tmp_path, "--keep-op=addmm").check_returncode()
    assert files_in(tmp_path / "out").keys() == {
        "manifest.json",
        "partition_0.tflite",
        "partition_7.tflite",
        "notes.txt",
    }


def test_a_failed_write_leaves_the_old_result_whole(graph, tmp_path):
    run_on(graph, tmp_path, "--layout-conversion=runtime").check_returncode()
    before = files_in(tmp_path / "out")
    limit = len(before["manifest.json"]) - 100  # The models fit, and the manifest does not.
    run = nforge("compile", tmp_path / "graph.pb", "--out", tmp_path / "out", under=["prlimit", f"--fsize={limit}"])
    assert (run.returncode, "manifest.json" in run.stderr) == (6, True)
    assert files_in(tmp_path / "out") == before


def test_many_files_at_once(graph, tmp_path):
    run_on(graph, tmp_path).check_returncode()
    paths = [tmp_path / name / "model.pb" for name in ("a", "bad", "c")]
    for path in paths:
        path.parent.mkdir()
        path.write_bytes(b"" if path.parent.name == "bad" else graph.SerializeToString())
    run = nforge("compile", *paths, "--out", tmp_path / "many", "--json")
    assert (run.returncode, f"{paths[1]}: the graph file is empty" in run.stderr) == (3, True)
    assert ["manifest" in entry for entry in json.loads(run.stdout)] == [True, False, True]
    assert files_in(tmp_path / "many/a-model") == files_in(tmp_path / "many/c-model") == files_in(tmp_path / "out")
    assert nforge("compile", paths[0], paths[0], "--out", tmp_path / "many").returncode == 2


def test_explain_miss(graph, tmp_path):
    def explain(a, b):
        run = nforge("explain-miss", tmp_path / a, tmp_path / b)
        assert run.returncode == 0, run.stderr
        return run.stdout

    for name in "abc":
        (tmp_path / name).mkdir()
    run_on(graph, tmp_path / "a")
    graph.nodes[0].origin.line += 1
    (tmp_path / "b/printed.json").write_text(run_on(graph, tmp_path / "b", "--json").stdout)
    assert "keys are the same" in explain("a/out", "b/printed.json")
    assert "the same model" in explain("a/graph.pb", "b/graph.pb")

    weights = find(graph, "c_")
    weights.constant.data = weights.constant.data[::-1]
    run_on(graph, tmp_path / "c", "--rewrites=exact")
    assert re.fullmatch(
        r"weights: .*\noptions: rewrites: REWRITES_ALL -> REWRITES_EXACT\n", explain("a/out", "c/out/manifest.json")
    )
    find(graph, "cumsum").call.op = "aten.cumprod.default"
    run_on(graph, tmp_path / "c")
    assert re.fullmatch(
        rf"graph: .*: 'cumsum_\d+'\nweights: .*: '{weights.name}'\n", explain("a/graph.pb", "c/graph.pb")
    )


@pytest.mark.parametrize("width", [8, 512])
def test_explain_miss_finds_an_onnx_files_weights(tmp_path, width):
    m = Maker()
    model = m.returns(m.rounded(m.op("MatMul", m.rounded(m.input([1, width])), m.weights(width, width, axis=1))))

    def explain():
        (tmp_path / "b.onnx").write_bytes(model.SerializeToString())
        return nforge("explain-miss", tmp_path / "a.onnx", tmp_path / "b.onnx").stdout

    (tmp_path / "a.onnx").write_bytes(model.SerializeToString())
    model.doc_string = "exported again"
    assert "neither operators nor weights" in explain()
    weights = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weights.raw_data = weights.raw_data[::-1]
    assert re.fullmatch(r"weights: the data of constants differs: '.*'\n", explain())
    for side in "ab":
        nforge("compile", tmp_path / f"{side}.onnx", "--out", tmp_path / side).check_returncode()
    assert nforge("explain-miss", tmp_path / "a", tmp_path / "b").stdout.startswith("weights: ")
    next(node for node in model.graph.node if node.op_type == "MatMul").name = "renamed"
    assert explain().startswith("graph: ")
    nforge("compile", tmp_path / "b.onnx", "--out", tmp_path / "b").check_returncode()
    assert nforge("explain-miss", tmp_path / "a", tmp_path / "b").stdout.startswith("graph: ")


def test_every_flag_is_in_the_manual():
    manual = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("cli", "converter", "security"))
    commands = re.findall(r"^  ([a-z][a-z-]+) ", nforge("--help").stdout, re.MULTILINE)
    assert len(commands) > 5
    assert [command for command in commands if f"nforge {command}" not in manual] == []
    helps = [nforge(command, "--help-all" if command == "compile" else "--help").stdout for command in commands]
    flags = set(re.findall(r"--[a-z-]+", "".join(helps))) - {"--help"}
    assert len(flags) > 10
    assert [flag for flag in flags if flag not in manual] == []


def test_the_help_of_compile_fits_a_screen_and_leads_to_the_rest():
    short, whole = (nforge("compile", flag).stdout for flag in ("--help", "--help-all"))
    assert len(short.splitlines()) < 24 and max(map(len, short.splitlines())) <= 80
    assert set(re.findall(r"--[a-z-]+", short)) < set(re.findall(r"--[a-z-]+", whole))
    groups = re.split(r",\s| and ", short.partition("in groups: ")[2].strip(".\n"))
    assert set(groups) == set(re.findall(r"^([A-Z][a-z ]+):$", whole, re.MULTILINE))
