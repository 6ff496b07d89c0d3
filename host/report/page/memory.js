// The board's memory, and the scratch that is alive during each layer against the budgets, and what strips cost.

function drawMemoryMap() {
  const { memory } = manifest;
  if (!memory) return;
  const chipHas = Number(memory.chip_sram_bytes);
  const row = (name, size, use, limit = 0, limitName = "budget") => html("tr", {},
    html("td", {}, name),
    html("td", { class: `number${limit && size.bytes > limit ? " over" : ""}` }, formatBytes(size.bytes)),
    html("td", {}, size.exact ? "exact" : "estimated"),
    html("td", { class: "prose" }, limit ? `${use}; the ${limitName} is ${formatBytes(limit)}` : use));
  // Before the converter, a .tflite runs on the CPU's kernels, and no part of its arena is the NPU's.
  const whole = manifest.converted_model ? undefined : manifest.whole_model;
  const estimate = (bytes) => ({ bytes, exact: false });
  const parts = whole ? [
    row("Arena", memory.planned_buffer, "TFLite Micro's, for model.tflite as it is"),
    whole.converted_arena_bytes > 0 ? row("Arena, once converted", estimate(whole.converted_arena_bytes), "It then replaces the one above") : null,
    layers.length ? row("The NPU's scratch", estimate(data.sram), "A part of the arena, once converted") : null,
  ] : [
    row("Planned buffer", memory.planned_buffer, "Inputs, outputs and the CPU's tensors"),
    row("Temporary pool", memory.temporary_pool, "The NPU's scratch, and the runtime's buffers for one call"),
  ];
  byId("memory-map").append(
    html("div", { class: "heading" }, html("h2", {}, "Memory on the board")),
    html("div", { class: "scroller" }, html("table", {}, html("tbody", {},
      row("Flash", memory.flash, "The program", data.maxTotalFlash),
      row("SRAM", memory.sram, `The next ${whole ? "two" : "three"} together`, data.maxTotalSram || chipHas, data.maxTotalSram ? "budget" : "chip's SRAM"),
      row("Payloads", memory.payloads, "The program again, where the NPU must read it from SRAM"),
      parts))));
}

// Only where they are what a budget was missed by.
function drawWeights(goTo) {
  const bars = (isBlamedFor("weight_bytes") ? npuNodes : []).map(({ node, place, layers: own }) => {
    const value = sumOf(own, "weight_bytes");
    return { node, value, colour: colourOf(place), isBlamed: own.some((layer) => layer.blamed), text: formatBytes(value) };
  });
  new Chart("weights", "Weights by layer", ["The red layers are to blame for the missed budget."], { bars, format: formatBytes }, goTo);
}

function drawMemory(goTo) {
  // A converted .tflite has one figure for all partitions.
  const real = manifest.partitions.map(({ microcode }) =>
    (microcode ? Number(microcode.scratch_bytes) + Number(microcode.sram_weight_bytes) : manifest.converted_model ? data.sram : 0));
  const bars = npuNodes.map(({ node, place, layers: own, before }) => {
    const value = greatest(own.map((layer) => layer.scratch_bytes));
    const earlier = Number(before?.scratch_bytes ?? 0);
    return {
      node, place, value, before: earlier, colour: colourOf(place),
      isBlamed: isBlamedFor("scratch_bytes") && own.some((layer) => layer.blamed),
      text: `${formatBytes(value)}${earlier > value ? `, and ${formatBytes(earlier)} without strips` : ""}`,
    };
  });
  const peak = bars.reduce((a, b) => (b.before > a.before ? b : a), { before: 0 });
  const now = Math.max(greatest(bars.map((bar) => bar.value)), greatest(real), data.maxSram);
  // After a missed budget it is the bars that matter, so they set the scale.
  const top = isBlamedFor("scratch_bytes") ? now : Math.max(now, peak.before);
  const decorate = (chart) => [
    ...(peak.before ? chart.outline((bar) => bar.before, "before") : []),
    ...(manifest.has_microcode ? chart.outline((bar) => real[bar.place], "real") : []),
    data.maxSram ? chart.rule(data.maxSram, "budget") : null,
    data.maxSram
      ? svg("text", { class: "label", x: chart.plot.right, y: chart.y(data.maxSram) - 5, "text-anchor": "end" }, `Budget ${formatBytes(data.maxSram)}`)
      : null,
  ];
  const worst = bars.filter((bar) => bar.isBlamed).sort((a, b) => b.value - a.value)[0];
  new Chart("memory", "Memory by layer", [
    "A bar estimates the activations that are alive on the NPU during one layer.",
    manifest.has_microcode && "The solid line is the converter's own figure, which is what the budget applies to.",
    peak.before > 0 && `The grey line is the same before they ran in strips. Its peak is ${formatBytes(peak.before)}, at ${shortName(peak.node, 44)}.`,
    peak.before > top && "An arrow stands for it where it is above the chart.",
    !data.maxSram && !manifest.missed_budget && "Give --max-sram to draw a budget.",
  ], { bars, format: formatBytes, top, worst, decorate }, goTo);
}

function drawStrips(goTo) {
  const added = (key) => (row) => Math.max(sumOf(row.layers, key) - Number(row.before?.[key] ?? 0), 0);
  const plus = (format) => (value) => (value ? `+${format(value)}` : "");
  new Table("strips", "Layers in strips", npuNodes.filter((row) => row.isInStrips), [
    nodeColumn(goTo),
    figureColumn("Scratch before", (row) => row.before.scratch_bytes, formatBytes),
    figureColumn("Now", (row) => greatest(row.layers.map((layer) => layer.scratch_bytes)), formatBytes),
    figureColumn("Operators", (row) => row.layers.length - row.before.operators, plus(formatWhole)),
    figureColumn("MACs", added("macs"), plus(formatCount)),
    figureColumn("Time (est.)", added("estimated_seconds"), plus(formatSeconds)),
  ]);
}
