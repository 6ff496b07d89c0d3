// The board's memory, and the scratch that is alive during each layer, against the budgets.

function drawMemoryMap() {
  const { memory } = manifest;
  if (!memory) return;
  const chipHas = Number(memory.chip_sram_bytes);
  const row = (name, size, use, limit = 0, limitName = "budget") => html("tr", {},
    html("td", {}, name),
    html("td", { class: `number${limit && size.bytes > limit ? " over" : ""}` }, formatBytes(size.bytes)),
    html("td", {}, size.exact ? "exact" : "estimated"),
    html("td", {}, limit ? `${use}; the ${limitName} is ${formatBytes(limit)}` : use));
  byId("memory-map").append(
    html("div", { class: "heading" }, html("h2", {}, "Memory on the board")),
    html("div", { class: "scroller" }, html("table", {}, html("tbody", {},
      row("Flash", memory.flash, "The program", data.maxTotalFlash),
      row("SRAM", memory.sram, "The next three together", data.maxTotalSram || chipHas, data.maxTotalSram ? "budget" : "chip's SRAM"),
      row("Payloads", memory.payloads, "The program again, where the NPU must read it from SRAM"),
      row("Planned buffer", memory.planned_buffer, "Inputs, outputs and the CPU's tensors"),
      row("Temporary pool", memory.temporary_pool, "The NPU's scratch, and the runtime's buffers for one call")))));
}

function drawMemory(goTo) {
  byId("memory").hidden = !layers.length;
  if (!layers.length) return;
  const chart = byId("memory-chart");
  const plot = { left: 70, right: Math.max(chart.clientWidth - 4, 100), top: 18, bottom: chart.clientHeight - 22 };
  // A converted .tflite has one figure for all partitions.
  const real = manifest.partitions.map(({ microcode }) =>
    (microcode ? Number(microcode.scratch_bytes) + Number(microcode.sram_weight_bytes) : manifest.converted_model ? data.sram : 0));
  const before = manifest.tiling?.scratch_bytes_before ?? [];
  const most = Math.max(greatest(layers.map((layer) => layer.scratch_bytes)), greatest(real), greatest(before), data.maxSram, 4);
  const gridStep = 2 ** Math.ceil(Math.log2(most / 4));
  const top = Math.ceil(most / gridStep) * gridStep;
  const x = (step) => plot.left + ((plot.right - plot.left) * step) / layers.length;
  const y = (bytes) => plot.bottom - ((plot.bottom - plot.top) * bytes) / top;
  const rule = (bytes, style) => svg("line", { class: style, x1: plot.left, x2: plot.right, y1: y(bytes), y2: y(bytes) });

  chart.replaceChildren();
  for (let bytes = 0; bytes <= top; bytes += gridStep) {
    chart.append(rule(bytes, "grid"),
      svg("text", { class: "faint", x: plot.left - 8, y: y(bytes) + 4, "text-anchor": "end" }, formatBytes(bytes)));
  }
  // Where layers outnumber pixels, a bar stands for the largest of several.
  const perBar = Math.ceil((2 * layers.length) / Math.max(plot.right - plot.left, 2));
  const bars = [];
  for (let step = 0; step < layers.length; step += perBar) {
    const group = layers.slice(step, step + perBar);
    const layer = group.reduce((a, b) => (Number(b.scratch_bytes) > Number(a.scratch_bytes) ? b : a));
    const width = x(step + group.length) - x(step);
    const isBlamed = group.some((each) => each.blamed);
    bars.push(layer);
    chart.append(svg("rect", {
      class: isBlamed ? "over" : "", fill: isBlamed ? BLAME_COLOUR : colourOf(layer.place), "fill-opacity": 0.8,
      x: x(step), width: width > 4 ? width - 1 : width, y: y(layer.scratch_bytes), height: y(0) - y(layer.scratch_bytes),
    }));
  }
  if (before.length) {
    const across = (step) => x((step * layers.length) / before.length);
    const outline = before.map((bytes, step) => `${step ? "L" : "M"}${across(step)} ${y(bytes)}H${across(step + 1)}`);
    chart.append(svg("path", { class: "before", d: outline.join("") }));
  }
  if (manifest.has_microcode) {
    const outline = layers.map(({ step, place }) => `${step ? "L" : "M"}${x(step)} ${y(real[place])}H${x(step + 1)}`);
    chart.append(svg("path", { class: "real", d: outline.join("") }));
  }
  if (data.maxSram) {
    chart.append(rule(data.maxSram, "budget"),
      svg("text", { x: plot.right, y: y(data.maxSram) - 5, "text-anchor": "end" }, `Budget ${formatBytes(data.maxSram)}`));
  }
  chart.append(svg("text", { class: "faint", x: plot.left, y: plot.bottom + 16 }, "first layer"),
    svg("text", { class: "faint", x: plot.right, y: plot.bottom + 16, "text-anchor": "end" },
      `layer ${formatWhole(layers.length)}`));

  const layerAt = ({ clientX }) => {
    const share = (clientX - chart.getBoundingClientRect().left - plot.left) / (plot.right - plot.left);
    return bars[Math.floor((share * layers.length) / perBar)];
  };
  chart.onmousemove = (event) => {
    const layer = layerAt(event);
    byId("memory-readout").textContent =
      layer ? `${shortName(layer.node, 60)} · ${layer.op} · ${formatBytes(layer.scratch_bytes)}` : "";
  };
  chart.onclick = (event) => goTo(layerAt(event)?.node);
  byId("memory-note").textContent = [
    "Bars estimate the activations that are alive on the NPU during each layer.",
    manifest.has_microcode ? "The solid line is the converter's own figure, which is what the budget applies to." : "",
    before.length ? `The grey line is the same for the ${formatWhole(before.length)} layers before they ran in strips.` : "",
    data.maxSram ? "" : "Give --max-sram to draw a budget.",
  ].join(" ");
}
