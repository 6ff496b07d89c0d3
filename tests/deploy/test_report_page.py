"""The report in headless Chromium. Each test does a reader's job to its answer."""

import itertools
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.deploy.browser import HOSTILE
from tests.formats.onnx_maker import Maker
from tests.support.builder import Builder
from tests.support.compiled import manifest_of, run_on
from tests.support.protos import ROOT
from tests.support.samples import bottleneck, find, heavy_network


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

    chart, peaks = page.locator("#memory-chart"), {}
    for layer in layers:
        peaks[layer["node"]] = max(peaks.get(layer["node"], 0), int(layer["scratch_bytes"]))
    heights = chart.locator("rect").evaluate_all("all => all.map(bar => bar.height.baseVal.value)")
    floor, budget = (float(chart.locator(line).first.get_attribute("y1")) for line in (".grid", ".budget"))
    assert [1024 * height / (floor - budget) for height in heights] == pytest.approx(list(peaks.values()), 1e-3)


def test_the_report_shows_the_accuracy(page, tmp_path):
    model = (ROOT / "examples/dial_tones.onnx").read_bytes()
    open_report(page, model, tmp_path, "--calibration", ROOT / "examples/dial_tones.npz")
    accuracy = manifest_of(tmp_path)["accuracy"]
    expect(page.locator("#accuracy h2")).to_contain_text("64 calibration samples")
    ((name, decibels, _, agreement),) = rows(page, "accuracy")
    assert (name, decibels, agreement) == ("scores", f"{accuracy['outputs'][0]['snr_db']:.1f} dB", "100.0%")
    worst = [layer["node"] for layer in accuracy["worst_layers"]]
    assert [row[0] for row in rows(page, "losses")] == worst[:5]


def click_tallest(page, section):
    bars = page.locator(f"#{section}-chart rect")
    heights = bars.evaluate_all("all => all.map(bar => bar.height.baseVal.value)")
    bars.nth(heights.index(max(heights))).click(force=True)


def chain(tmp_path, widths, spike=None):
    """A float model of convolutions, with its samples. Rare values after layer `spike` are far beyond the rest."""
    m = Maker()
    x, layers = m.input([1, widths[0], 12, 12]), []
    for number, (before, after) in enumerate(itertools.pairwise(widths)):
        x = m.op("Conv", x, m.noise(after, before, 3, 3), pads=[1] * 4)
        layers.append(m.nodes[-1].name)
        if number == spike:
            x = m.op("Exp", m.op("Mul", x, 3.0))
            layers[-1] = m.nodes[-1].name
        x = m.op("Tanh", x)
    np.save(tmp_path / "samples.npy", m.random.standard_normal([16, widths[0], 12, 12], np.float32))
    return m.returns(x), layers, [f"--calibration={tmp_path}/samples.npy", "--min-snr=-50"]


def test_the_chart_of_accuracy_leads_to_the_layer_that_loses_it(page, tmp_path):
    model, layers, flags = chain(tmp_path, [4, 8, 8, 8, 8], spike=1)
    open_report(page, model, tmp_path, *flags, f"--keep-float={layers[0]}")
    click_tallest(page, "noise")
    assert selected(page) == rows(page, "losses")[0][0] == layers[1]
    expect(page.locator("#details")).to_contain_text(rows(page, "losses")[0][-1])
    clipped = min(manifest_of(tmp_path)["accuracy"]["steps"], key=lambda step: step.get("kept_range", 1))
    search(page, clipped["node"])
    done = f"Clipped to {100 * clipped['kept_range']:.0f}% of its range; weights rounded"
    expect(page.locator("#details")).to_contain_text(done)
    search(page, layers[0])
    expect(page.locator("#details")).to_contain_text("Left in float")


def test_the_chart_of_time_leads_to_the_slowest_layer_on_either_side(page, tmp_path):
    model, layers, flags = chain(tmp_path, [4, 8, 96, 96, 4])
    open_report(page, model, tmp_path, *flags, "--quantized-io")
    click_tallest(page, "time")
    assert (selected(page), rows(page, "slowest")[0][:2]) == (layers[2], [layers[2], "Partition 0"])
    open_report(page, model, tmp_path, *flags, f"--keep-node={layers[1]}")
    click_tallest(page, "time")
    assert (selected(page), rows(page, "slowest")[0][:2]) == (layers[1], [layers[1], "CPU"])
    totals = manifest_of(tmp_path)["totals"]
    milliseconds = 1000 * (totals["estimated_npu_seconds"] + totals["estimated_cpu_seconds"])
    expect(page.locator("#time-note")).to_contain_text(f"add up to {milliseconds:.{int(milliseconds < 10)}f} ms")


@pytest.mark.parametrize("kind", ["onnx", "pt2"])
def test_the_conversions_at_the_ports_lead_to_their_nodes(page, tmp_path, kind):
    model, _, flags = chain(tmp_path, [64, 1])
    if kind == "pt2":
        model, flags = (ROOT / "examples/keyword_spotter.pt2").read_bytes(), ["--emit=tflite"]
    open_report(page, model, tmp_path, *flags)
    bars = page.locator("#time-chart rect")
    bars.first.click(force=True)
    expect(page.locator("#time .readout")).to_contain_text(" QUANTIZE")
    assert selected(page) == manifest_of(tmp_path)["inputs"][0]["name"]
    expect(page.locator("#details")).to_contain_text("Time (est.)")
    bars.last.click(force=True)
    expect(page.locator("#time .readout")).to_contain_text(f"{selected(page)} · DEQUANTIZE")
    assert kind == "pt2" or "--quantized-io" in page.locator("#time-note").text_content()


def test_a_budget_that_weights_miss_leads_to_the_heaviest_layer(page, tmp_path):
    model, layers, flags = chain(tmp_path, [4, 8, 96, 96, 4])
    open_report(page, model, tmp_path, *flags, "--max-total-flash=20KiB", code=5)
    expect(page.locator("#figures .over")).to_have_count(1)
    expect(page.locator("#memory-chart .over")).to_have_count(0)
    search(page, layers[0])
    click_tallest(page, "weights")
    assert selected(page) == layers[2] == page.locator("#error").text_content().splitlines()[1].split()[0]


def test_the_figures_agree(page, b, tmp_path):
    model, _, flags = chain(tmp_path, [4, 8, 8])
    open_report(page, model, tmp_path, *flags)
    scratch = page.locator(".figure", has_text="scratch").locator("b").text_content()
    sizes = {row[0]: row[1] for row in rows(page, "memory-map")}
    assert sizes["The NPU's scratch"] == scratch != "0 B"

    # What follows the float operator has to follow it to the CPU.
    x = b.on_cpu(b.quantized(b.conv(b.input([1, 3, 6, 6]), 4)))
    x = b.linear(b.call("view_copy", self=b.call("tanh", self=x), size=[1, 64]), 5)
    open_report(page, b.returns(b.quantized(x)).proto(), tmp_path, "--rewrites=none")
    on_npu, of_all = map(int, re.search(r"(\d+) of (\d+)operators", page.locator("#figures").text_content()).groups())
    assert int(re.search(r"On the CPU (\d+)", page.locator("#cpu h2").text_content())[1]) == of_all - on_npu
    named = " ".join(row[0] for row in rows(page, "cpu-causes"))
    assert [row["op"] for row in manifest_of(tmp_path)["fallbacks"] if row["op"] not in named] == []


def test_a_reader_with_a_phone_or_a_keyboard_reaches_the_answer(page, graph, tmp_path):
    page.set_viewport_size({"width": 400, "height": 700})
    find(graph, "cumsum").call.op = "custom.WIDE_MAXIMUM_UNIDIRECTIONAL_SEQUENCE_OPERATOR.default"
    open_report(page, graph, tmp_path)
    for section in ("cpu", "cpu-causes"):
        why = page.locator(f"#{section} td.prose").first
        page.locator(f"#{section}").scroll_into_view_if_needed()
        expect(why).to_be_in_viewport(ratio=1)
    page.evaluate("scrollTo(0, 0)")
    search(page, "cumsum")
    for part in ("#graph .selected", "#details h3"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    overhangs = "all => all.map(text => text.getBBox().x + text.getBBox().width - 176)"
    assert max(page.locator("#graph .node text").evaluate_all(overhangs)) < 0

    link = page.locator("#layers tbody button").last
    link.press("Enter")
    expect(page.locator("#details")).to_be_focused()
    expect(page.locator("#details h3")).to_be_in_viewport()
    assert selected(page) == link.text_content()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(link).to_be_focused()
    expect(link).to_be_in_viewport()

    page.locator("#memory-chart").focus()
    for key in [*["ArrowRight"] * 9, "Enter"]:
        page.keyboard.press(key)
    assert selected(page) == find(graph, "addmm").name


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
    assert blamed == table[: len(blamed)] and worst == blamed[0][2]
    page.locator("#memory-chart rect.worst").click(force=True)
    assert selected(page) == worst
    assert page.locator("#memory-chart .over").count() == len({row[2] for row in blamed})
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
    for number, node in enumerate(dict.fromkeys(row[2] for row in table)):
        page.locator("#memory-chart rect").nth(number).click(force=True)
        assert selected(page) == node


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


def test_strips_are_marked_with_their_cost_and_drawn_over_their_layers(page, tmp_path):
    graph = bottleneck(Builder()).proto()
    run_on(graph, tmp_path).check_returncode()
    (whole,) = manifest_of(tmp_path)["partitions"]
    peak = max(whole["layers"], key=lambda layer: int(layer["scratch_bytes"]))["node"]
    open_report(page, graph, tmp_path, "--max-sram=16KiB")
    (cut,) = manifest_of(tmp_path)["partitions"]
    added = len(cut["layers"]) - len(whole["layers"])
    expect(page.locator("#figures")).to_contain_text(re.compile(rf"\+{added}operators.*in strips, \+.* MACs, \+.*s"))
    table = rows(page, "strips")
    assert sum(int(row[3]) for row in table) == added
    assert [row[0] for row in table] == page.locator("#graph .strips title").all_text_contents()

    chart = page.locator("#memory-chart")
    budget = float(chart.locator(".budget").get_attribute("y1"))
    assert min(chart.locator("rect").evaluate_all("all => all.map(bar => bar.y.baseVal.value)")) >= budget
    line = re.findall(r"[ML]([\d.]+) ([\d.]+)H([\d.]+)", chart.locator(".before").get_attribute("d"))
    left, top, right = min((tuple(map(float, step)) for step in line), key=lambda step: step[1])
    chart.click(position={"x": (left + right) / 2, "y": top})
    assert top < budget and selected(page) == peak
    expect(page.locator("#details")).to_contain_text("In strips")

    # After a miss the bars fill the chart, however high the line was.
    open_report(page, graph, tmp_path, "--max-sram=1KiB", code=5)
    assert chart.locator("rect.worst").evaluate("bar => bar.height.baseVal.value") > 80
    expect(chart.locator(".beyond")).to_be_visible()
    culprits = page.evaluate("manifest.missed_budget.nodes")
    assert [row[2] for row in rows(page, "layers")][: len(culprits)] == culprits
    page.set_viewport_size({"width": 400, "height": 700})
    hidden = "all => all.map(box => box.scrollWidth - box.clientWidth)"
    assert set(page.locator(".scroller").evaluate_all(hidden)) == {0}


def test_converted_models(page, converter, graph, tmp_path):
    open_report(page, graph, tmp_path, converter.flag)
    expect(page.locator("#memory-chart .real")).to_have_count(1)
    expect(page.locator("#figures")).to_contain_text("4.0 KiB")
    expect(page.locator("#subtitle")).to_contain_text(f"converter {manifest_of(tmp_path)['converter_version']}")
    assert len({row[-1] for row in rows(page, "partitions")} - {"", "0 B"}) == 2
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
