"""The report and the status page in headless Chromium. With $SCREENSHOTS, each test leaves one in that folder."""

import os
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.builder import Builder
from tests.support.compiled import manifest_of, nforge, run_on
from tests.support.daemon import Client, Daemon, wait_until
from tests.support.protos import ROOT
from tests.support.samples import bottleneck, find, heavy_network

HOSTILE = [
    "</script><script>window.hacked=1</script>",
    '"><img src=x onerror="window.hacked=1">',
    "<!--<script>",
    "__proto__",
    "'\\ &amp; ${window.hacked=1} \u2028 é \U0001f600",
    "x" * 900,
]
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET.split())


@pytest.fixture
def page(browser, request):
    """It fails the test on any error, and on any request but for the page itself and its script."""
    credentials = {"username": "", "password": "the-token-of-ops-"}
    with browser.new_context(viewport={"width": 1200, "height": 900}, http_credentials=credentials) as context:
        page, faults = context.new_page(), []

        def is_own(url):
            return url.startswith("http://127.0.0.1") and url in (page.url, page.url + "status.js")

        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda made: made.is_navigation_request() or is_own(made.url) or faults.append(made.url))
        yield page
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{request.node.name}.png"), full_page=True)
        assert (faults, page.evaluate("window.hacked")) == ([], None)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def open_report(page, graph, folder, *flags, code=0):
    run = run_on(graph, folder, "--report", *flags)
    assert run.returncode == code, run.stderr
    page.context.set_offline(True)
    page.goto((folder / "out/report.html").as_uri())


def rows(page, section):
    return [row.locator("td").all_inner_texts() for row in page.locator(f"#{section} tbody tr").all()]


def search(page, text):
    page.get_by_label("Find a node").fill(text)
    page.keyboard.press("Enter")


def test_the_report_shows_the_manifest(page, graph, tmp_path):
    open_report(page, graph, tmp_path, "--max-sram=1KiB")
    manifest, on_cpu = manifest_of(tmp_path), find(graph, "cumsum")
    boxes = page.locator("#graph .node")
    names = boxes.locator("title").all_text_contents()
    assert [name.partition("_")[0] for name in names] == ["x", "convolution", "relu", "cumsum", "view", "addmm"]
    colours = boxes.locator("rect").evaluate_all("all => all.map(box => getComputedStyle(box).stroke)")
    assert [colours.index(colour) for colour in colours] == [0, 1, 1, 3, 4, 4]
    assert page.locator("#graph path").get_attribute("d").count("M") == 5

    reason = manifest["fallbacks"][0]["reasons"][0]
    cause = [on_cpu.name, reason["message"], reason["code"]]
    line, advice = f"model.py:{on_cpu.origin.line}", reason["advice"]
    for place, more in [("#details", [line, advice]), ("#cpu", [line]), ("#cpu-causes", [advice])]:
        for text in cause + more:
            expect(page.locator(place)).to_contain_text(text)
    boxes.nth(1).click()
    expect(page.locator("#details")).to_contain_text("CONV_2D")

    layers = [layer for partition in manifest["partitions"] for layer in partition["layers"]]
    shown = [(row[2], row[4], row[6], row[7]) for row in rows(page, "layers")]
    assert shown == [(x["node"], x["op"], f"{x['weight_bytes']} B", f"{x['scratch_bytes']} B") for x in layers]
    page.locator("#layers").get_by_role("button", name="MACs").click()
    assert rows(page, "layers")[0][4:6] == ["CONV_2D", "1.7 k"]

    chart = page.locator("#memory-chart")
    heights = chart.locator("rect").evaluate_all("all => all.map(bar => bar.height.baseVal.value)")
    floor, budget = (float(chart.locator(line).first.get_attribute("y1")) for line in (".grid", ".budget"))
    assert [1024 * height / (floor - budget) for height in heights] == pytest.approx(
        [x["scratch_bytes"] for x in layers], 1e-3
    )


def test_the_report_shows_the_accuracy(page, tmp_path):
    model = (ROOT / "examples/dial_tones.onnx").read_bytes()
    open_report(page, model, tmp_path, "--calibration", ROOT / "examples/dial_tones.npz")
    accuracy = manifest_of(tmp_path)["accuracy"]
    expect(page.locator("#accuracy h2")).to_contain_text("64 calibration samples")
    ((name, decibels, _, agreement),) = rows(page, "accuracy")
    assert (name, decibels, agreement) == ("scores", f"{accuracy['outputs'][0]['snr_db']:.1f} dB", "100.0%")
    assert [row[0] for row in rows(page, "losses")] == [layer["node"] for layer in accuracy["worst_layers"]]


def test_the_report_maps_the_boards_memory(page, graph, tmp_path):
    open_report(page, graph, tmp_path)
    memory = manifest_of(tmp_path)["memory"]
    shown = {row[0]: row[1:3] for row in rows(page, "memory-map")}
    assert shown["Temporary pool"] == [f"{memory['temporary_pool']['bytes']} B", "estimated"]
    assert (shown["Planned buffer"][1], page.locator("#memory-map .over").count()) == ("exact", 0)
    expect(page.locator("#figures")).to_contain_text("on the NPU (est.)")
    open_report(page, graph, tmp_path, "--max-total-sram=1KiB", code=5)
    expect(page.locator("#memory-map .over")).to_have_count(1)


def selected(page):
    return page.locator("#graph .selected title").text_content()


@pytest.mark.parametrize("flags", [[], ["--emit=tflite"]])
@pytest.mark.parametrize("converts", [False, True])
def test_a_missed_budget_opens_on_its_culprits(page, graph, converter, tmp_path, flags, converts):
    open_report(page, graph, tmp_path, "--max-sram=150", *flags, *[converter.flag] * converts, code=5)
    worst = re.search(r"\n  (\w+)", page.locator("#error").text_content())[1]
    assert selected(page) == worst == find(graph, "convolution").name
    expect(page.locator("#graph .selected.blamed")).to_be_in_viewport()
    expect(page.locator("#graph .node")).to_have_count(6)
    expect(page.locator("#details")).to_contain_text("a cause of the missed budget")
    table = rows(page, "layers")
    blamed = [row for row in table if row[-1] == "to blame"]
    assert blamed == table[: len(blamed)] and worst in [row[2] for row in blamed]
    assert 0 < page.locator("#memory-chart .over").count() < page.locator("#memory-chart rect").count()
    assert page.locator("#layers tr.blamed").count() == len(blamed)


def test_a_missed_delegation_marks_the_cpus_nodes(page, graph, converter, tmp_path):
    open_report(page, graph, tmp_path, "--require-full-delegation", converter.flag, code=5)
    assert page.locator("#graph .blamed title").all_text_contents() == [selected(page)] == [find(graph, "cumsum").name]
    expect(page.locator("#cpu tr.blamed")).to_have_count(1)


def test_every_layer_leads_to_a_node(page, tmp_path):
    b = Builder()
    # The transposes and the change of scale are made for quantize and dequantize calls.
    y = b.quantized(b.conv(b.input([1, 3, 6, 6]), 4))
    pooled = b.quantized(b.call("max_pool2d", self=y, kernel_size=[2, 2], stride=[2, 2]))
    open_report(page, b.returns(y, pooled).proto(), tmp_path)
    table = rows(page, "layers")
    assert [row[4] for row in table].count("TRANSPOSE") == 3
    for number, row in enumerate(table):
        page.locator("#layers tbody button").nth(number).click()
        assert (selected(page), row[3]) == (row[2], f"layers.{row[2]}")
        expect(page.locator("#details")).to_contain_text(row[4])
        page.locator("#memory-chart").scroll_into_view_if_needed()
        search(page, "x_0")
        page.locator("#memory-chart rect").nth(number).click(force=True)
        assert selected(page) == row[2]


@pytest.fixture
def many(page, tmp_path):
    """31 partitions of one layer with long names, between operators on the CPU."""
    b = Builder()
    x = b.input([1, 8])
    for number in range(30, -1, -1):
        layer = b.linear(x, 8)
        on_cpu = b.on_cpu(b.quantized(layer))
        layer.name, on_cpu.name = f"model/encoder/block_{number}/feed_forward/dense/MatMul", f"sum_{number}"
        x = b.quantized(on_cpu)
    open_report(page, b.returns(x).proto(), tmp_path)
    return page


def test_cpu_nodes_are_summed_up(many):
    ((operator, count, _, first, why),) = rows(many, "cpu-causes")
    assert (operator, count, first, why.count("\N{RIGHTWARDS ARROW}")) == ("aten.cumsum.default", "31", "sum_30", 1)
    assert "\N{RIGHTWARDS ARROW}" not in many.locator("#cpu").inner_text()


def test_an_exact_name_wins_a_search(many):
    search(many, "  sum_2 ")
    assert (selected(many), many.locator("#matches").text_content()) == ("sum_2", "1 of 11")
    many.keyboard.press("Enter")
    assert (selected(many), many.locator("#matches").text_content()) == ("sum_29", "2 of 11")
    search(many, "nothing")
    expect(many.locator("#matches")).to_have_text("0 matches")


def test_filters_match_what_is_shown(many):
    def count(title, section, text):
        many.get_by_label(f"Filter: {title}").fill(text)
        return int(many.locator(f"#{section} .pager span").text_content().split()[-1])

    assert count("On the CPU", "cpu", " aten.cumsum ") == 31
    assert count("Layers", "layers", "Partition 3") == 2
    assert count("Layers", "layers", "encoder/block_7/feed_forward") == 1
    assert count("Partitions", "partitions", "16 B") == 31


def test_filters_match_no_hidden_number(page, tmp_path):
    open_report(page, heavy_network(6, 512), tmp_path)
    for text, count in [("262.1 k", 6), ("262144", 0)]:
        page.get_by_label("Filter: Layers").fill(text)
        assert len(rows(page, "layers")) == count


def test_sorting_and_paging_keep_the_focus(many):
    table = many.locator("#cpu")
    heading, forward = table.get_by_role("button", name="Node"), table.get_by_role("button", name="Next")
    heading.press("Enter")
    expect(heading).to_be_focused()
    assert [row[0].split()[0] for row in rows(many, "cpu")] == [f"sum_{number}" for number in range(10)]
    forward.focus()
    for _ in range(5):
        many.keyboard.press("Enter")
        expect(forward).to_be_focused()
    assert [row[0].split()[0] for row in rows(many, "cpu")] == ["sum_30"]


def test_long_names_stay_apart_and_whole_on_a_narrow_page(many):
    many.set_viewport_size({"width": 700, "height": 900})
    names = many.locator("#layers tbody button")
    assert [re.search(r"block_(\d+)", name)[1] for name in names.all_inner_texts()] == [str(30 - i) for i in range(25)]
    assert max(names.evaluate_all("all => all.map(name => name.offsetHeight)")) < 25
    labels = many.locator("#graph .node:not(.cpu) text:not(.faint)").all_text_contents()
    assert len(labels) == len(set(labels)) > 2


def test_outputs_have_the_models_names(page, graph, tmp_path):
    graph.output_labels.append("scores")
    open_report(page, graph, tmp_path, "--quantized-io")
    assert [row[:3] for row in rows(page, "edges")] == [["Input 0", "x_0", "int8"], ["Output 0", "scores", "int8"]]


def test_memory_is_drawn_before_and_after_strips(page, tmp_path):
    open_report(page, bottleneck(Builder()).proto(), tmp_path, "--max-sram=16KiB")
    chart = page.locator("#memory-chart")
    budget = float(chart.locator(".budget").get_attribute("y1"))
    assert chart.locator(".before").evaluate("line => line.getBBox().y") < budget
    assert min(chart.locator("rect").evaluate_all("all => all.map(bar => bar.y.baseVal.value)")) >= budget
    expect(page.locator("#memory-note")).to_contain_text("before they ran in strips")


def test_converted_models(page, converter, graph, tmp_path):
    open_report(page, graph, tmp_path, converter.flag)
    expect(page.locator("#memory-chart .real")).to_have_count(1)
    expect(page.locator("#figures")).to_contain_text("4.0 KiB")
    converter.plan(do="leave", when="TRANSPOSE")
    open_report(page, (tmp_path / "out/partition_0.tflite").read_bytes(), tmp_path, converter.flag)
    expect(page.locator("#graph")).to_contain_text("NeutronGraph")
    expect(page.locator("#details")).to_contain_text("it left TRANSPOSE as it was")


def test_hostile_names_are_text_in_the_report(page, tmp_path):
    b = Builder()
    x = b.input([1, 8])
    for name in HOSTILE:
        on_cpu = b.on_cpu(x)
        on_npu = b.linear(b.quantized(on_cpu), 8)
        on_cpu.name, on_npu.name, x = name, f"{name} too", b.quantized(on_npu)
    graph = b.returns(x).proto()
    graph.name = HOSTILE[0] + HOSTILE[1]
    for node in graph.nodes:
        node.origin.file = HOSTILE[1]
    open_report(page, graph, tmp_path)
    assert page.locator("h1").text_content() == graph.name
    for name in HOSTILE:
        assert page.locator("#details h3").text_content() == name
        expect(page.locator("#details")).to_contain_text(HOSTILE[1])
        page.get_by_role("button", name="Next on the CPU").click()
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


@pytest.mark.parametrize("shape", ["deep", "wide"])
def test_ten_thousand_nodes(page, tmp_path, shape):
    b = Builder()
    start = x = b.input([1, 8])
    ends = []
    for number in range(5000):
        source = x if shape == "deep" else start
        y = b.call("tanh", self=source)
        if number % 50 == 49:
            y.name = f"kept_{number}"
        x = b.op("add.Tensor", self=b.quantized(y), other=source, alpha=1)
        ends.append(x)
    graph = b.returns(*([x] if shape == "deep" else ends)).proto()
    open_report(page, graph, tmp_path, "--keep-node=kept_")
    expect(page.locator("#figures")).to_contain_text("9,900 of 10,000")

    last = next(node.name for node in reversed(graph.nodes) if node.name.startswith("add"))
    search(page, last)
    assert page.locator("#graph .selected title").text_content() == last
    expect(page.locator("#graph .selected")).to_be_in_viewport()
    for _ in range(8):
        page.get_by_label("Zoom out").click()
    expect(page.locator("#graph .selected")).to_be_in_viewport()
    page.get_by_label("Filter: Layers").fill(last)
    assert [row[2] for row in rows(page, "layers")] == [last]
    page.locator("#cpu").get_by_role("button", name="Next").click()
    expect(page.locator("#cpu .pager")).to_contain_text("11\N{EN DASH}20 of 100")
    page.locator("#cpu tbody button").first.click()
    expect(page.locator("#graph .selected.cpu")).to_be_in_viewport()
    # What keeps it quick.
    assert page.evaluate("document.querySelectorAll('*').length") < 3000


def test_the_status_page(page, converter, valkey, tmp_path):
    (tmp_path / "tokens").write_text("ops the-token-of-ops-\nalice the-token-of-alice\n")
    flags = ["--status=127.0.0.1:0", f"--token-file={tmp_path}/tokens", "--admin=ops", "--converter-jobs=1"]
    with Daemon(tmp_path, *flags, converter.flag, *valkey.flags) as daemon:
        alice, names = Client(daemon.address, authorization="Bearer the-token-of-alice"), HOSTILE[:4]
        broken = heavy_network(1, 8)
        broken.outputs.append(HOSTILE[1])
        assert alice.start(broken).exception()
        converter.hold()
        calls = []
        for width, name in enumerate(names, 8):
            graph = heavy_network(1, width)
            graph.name = name
            calls.append(alice.start(graph))
        wait_until(lambda: daemon.metric("nforge_pool_waiting", pool="converter") == 3)
        page.goto(f"http://{daemon.status_address}/")
        table = [row.locator("td").all_text_contents() for row in page.locator("tr").all()]
        # Or it would refresh itself after the daemon has gone.
        page.get_by_text("Recent jobs").select_text()
        converter.release()
        assert all(call.result() for call in calls)
    cells = [[cell.strip() for cell in row[:4]] for row in table]
    for start in (["converter", "1 of 1", "3"], ["queue", "4", "1024"], ["shared", "up"]):
        assert start in [row[: len(start)] for row in cells]
    assert sorted(row[2] for row in cells if row[1:2] + row[3:] == ["alice", "converting"]) == sorted(names)
    assert HOSTILE[1] in table[-1][-1]
    assert page.locator("body script, img").count() == 0


def test_the_status_page_lists_each_request_once(page, graph, tmp_path):
    (tmp_path / "tokens").write_text("ops the-token-of-ops-\nalice the-token-of-alice\n")
    (tmp_path / "keywords.pt2").write_bytes((ROOT / "examples/keyword_spotter.pt2").read_bytes())
    (tmp_path / "too large é.pb").write_bytes(graph.SerializeToString())
    start = datetime.now(UTC).replace(microsecond=0)
    with Daemon(tmp_path, "--status=127.0.0.1:0", f"--token-file={tmp_path}/tokens", "--admin=ops") as daemon:

        def send(token, file, *flags):
            command = "compile", tmp_path / file, "--out", tmp_path / "out", daemon.flag, "--no-cache", *flags
            return nforge(*command, env={"NFORGE_TOKEN": f"the-token-of-{token}"}).returncode

        assert send("alice", "keywords.pt2") == 0
        assert send("alice", "too large é.pb", "--report", "--max-sram=150") == 5
        assert send("ops-", "keywords.pt2", "--converter-version=1.0.0") == 5
        assert send("nobody", "keywords.pt2") == 8
        assert send("alice", "keywords.pt2") == 0
        page.goto(f"http://{daemon.status_address}/")
        jobs = page.locator("section").last
        table = [row.locator("td").all_inner_texts() for row in jobs.locator("tr:has(td):not(.error)").all()]
        assert [row[1:4] for row in table] == [
            ["alice", "keywords.pt2", "OK"],
            ["", "", "UNAUTHENTICATED"],
            ["ops", "keywords.pt2", "FAILED_PRECONDITION"],
            ["alice", "too large é.pb", "FAILED_PRECONDITION"],
            ["alice", "keywords.pt2", "OK"],
        ]
        assert all(start <= datetime.fromisoformat(f"{row[4]}Z") <= datetime.now(UTC) for row in table)
        error = jobs.locator(".error").last
        assert "\n  convolution" in error.inner_text() and "\\x0a" not in error.inner_text()
        assert max(jobs.locator("tr:not(.error)").evaluate_all("all => all.map(row => row.offsetHeight)")) < 35

        error.select_text()
        assert send("ops-", "keywords.pt2") == 0
        page.wait_for_timeout(6000)
        assert "over the budget" in page.evaluate("getSelection().toString()")
        page.evaluate("getSelection().removeAllRanges()")
        expect(jobs.locator("tr:has(td):not(.error)")).to_have_count(6, timeout=20_000)
        page.get_by_text("Recent jobs").select_text()
