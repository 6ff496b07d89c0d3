// The heading and the details of a node. It starts the other parts.

function costOfStrips() {
  const { plan, nodes_before: before } = manifest.tiling;
  const seconds = plan.estimated_npu_seconds - sumOf(before, "estimated_seconds");
  return [
    stripsOf.size ? `for ${formatWhole(stripsOf.size)} ${stripsOf.size > 1 ? "layers" : "layer"} in strips` : "for strips",
    `+${formatCount(plan.added_macs)} MACs`, seconds > 0 && `+${formatSeconds(seconds)}`,
  ].filter(Boolean).join(", ");
}

function drawHeading() {
  const name = manifest.graph_name || data.file;
  document.title = `${name} · Neutron Forge`;
  byId("title").textContent = cutInMiddle(name, 200);
  byId("subtitle").textContent = [
    `For ${manifest.target}`,
    `Neutron Forge ${manifest.compiler_version}`,
    manifest.has_microcode ? `converter ${manifest.converter_version}` : "no microcode",
  ].join(" · ");
  byId("error").hidden = !data.error;
  byId("error").textContent = `The build failed: ${data.error}`;

  const { totals, converted_model: converted } = manifest;
  const regions = converted && !layers.length ? converted.neutron_graphs : manifest.partitions;
  const figure = (value, label, isOver) =>
    html("div", { class: "figure" }, html("b", { class: isOver ? "over" : "" }, value), html("span", { class: "faint" }, label));
  const against = (bytes, label, budget) =>
    figure(formatBytes(bytes), budget ? `${label}, of ${formatBytes(budget)}` : label, budget && bytes > budget);
  filled(byId("figures"), {}, [
    // Rounded down, so that 100% means all.
    totals.macs > 0
      ? figure(`${Math.floor((1000 * totals.delegated_macs) / totals.macs) / 10}%`, `of the model's ${formatCount(totals.macs)} MACs on the NPU`)
      : null,
    figure(`${formatWhole(totals.delegated_nodes)} of ${formatWhole(totals.computing_nodes)}`, "operators on the NPU"),
    figure(formatWhole(regions.length), regions.length === 1 ? "partition" : "partitions"),
    totals.estimated_npu_seconds > 0 ? figure(formatSeconds(totals.estimated_npu_seconds), "on the NPU (est.)") : null,
    totals.estimated_cpu_seconds > 0 ? figure(formatSeconds(totals.estimated_cpu_seconds), "on the CPU (est.)") : null,
    manifest.accuracy?.outputs.length
      ? figure(formatDecibels(Math.min(...manifest.accuracy.outputs.map((output) => output.snr_db))), "signal to noise, at the worst output")
      : null,
    against(data.flash, "constants", data.maxFlash),
    against(data.sram, manifest.has_microcode ? "scratch" : "scratch (est.)", data.maxSram),
    data.maxTotalFlash && manifest.memory ? against(manifest.memory.flash.bytes, "flash in all", data.maxTotalFlash) : null,
    data.maxTotalSram && manifest.memory ? against(manifest.memory.sram.bytes, "SRAM in all", data.maxTotalSram) : null,
    manifest.tiling ? figure(`+${formatWhole(Number(manifest.tiling.plan.added_operators))}`, `operators ${costOfStrips()}`) : null,
  ]);
  filled(byId("legend"), {}, [
    regions.slice(0, 3).map((region, place) => chip(place)),
    regions.length > 3 ? html("span", { class: "faint" }, `and ${formatWhole(regions.length - 3)} more`) : null,
    manifest.fallbacks.length ? chip(CPU) : null,
    blamed.size ? html("span", { class: "chip", style: "--colour:var(--blame)" }, "To blame") : null,
  ]);
}

// `back` is the element that the reader came from, if any.
function drawDetails(node, back) {
  const fallback = node.place === CPU ? fallbackOf.get(node.name) : undefined;
  const total = (key) => sumOf(node.layers, key);
  const seconds = total("estimated_seconds") + sumOf(cpuSteps.filter((step) => step.node === node.name), "estimated_seconds");
  const [strips, step] = [stripsOf.get(node.name), accuracySteps.get(node.name)];
  const macs = Number(fallback?.macs ?? total("macs"));
  const facts = [
    ["Operator", node.op],
    ["Shape", `[${node.shape.join(", ")}]`],
    ["Module", node.origin.module],
    ["Source", sourceLine(node.origin)],
    ["Layers", node.place < 0 || !layers.length ? "" : countedOperators(node.layers) || "none of its own"],
    ["MACs", macs ? formatCount(macs) : ""],
    ["Weights", total("weight_bytes") ? formatBytes(total("weight_bytes")) : ""],
    ["Scratch (est.)", node.layers.length ? formatBytes(greatest(node.layers.map((layer) => layer.scratch_bytes))) : ""],
    ["In strips", strips && `Without them: ${formatBytes(strips.before.scratch_bytes)} of scratch, and ${strips.layers.length - strips.before.operators} operators fewer`],
    ["Time (est.)", seconds && formatSeconds(seconds)],
    ["On its own", step?.own_snr_db !== undefined && formatDecibels(step.own_snr_db)],
    ["Quantizer", step && treatmentOf(step)],
  ].filter(([, value]) => value);
  byId("details").replaceChildren(
    html("h3", {}, node.name), chip(node.place),
    ...(blamed.has(node) ? [html("p", { class: "blame" }, "This node is a cause of the missed budget.")] : []),
    html("dl", {}, facts.flatMap(([label, value]) => [html("dt", {}, label), html("dd", {}, value)])),
    ...(fallback ? reasonsOf(fallback.reasons) : []),
    ...(back ? [html("button", { id: "back", onclick: () => back.focus() }, "Back to where you were")] : []));
}

// Enter goes to the next match.
function startSearch(view) {
  const field = byId("search").firstElementChild;
  let matches = [];
  let shown = -1;
  field.oninput = () => {
    const query = field.value.trim();
    matches = query ? findNodes(nodes, query) : [];
    shown = -1;
    byId("matches").textContent = !query ? "" : matches.length === 1 ? "1 match" : `${formatWhole(matches.length)} matches`;
  };
  byId("search").onsubmit = (event) => {
    event.preventDefault();
    if (!matches.length) return;
    shown = (shown + 1) % matches.length;
    view.goTo(matches[shown]);
    byId("search").scrollIntoView({ block: "start" });
    byId("matches").textContent = `${formatWhole(shown + 1)} of ${formatWhole(matches.length)}`;
  };
}

function start() {
  drawHeading();
  const view = new GraphView(drawDetails);
  const goTo = (name) => {
    if (!nodeNamed.has(name)) return;
    view.goTo(nodeNamed.get(name));
    drawDetails(view.selected, document.activeElement === document.body ? null : document.activeElement);
    byId("search").scrollIntoView({ block: "start" });
    byId("details").focus({ preventScroll: true });
  };
  startSearch(view);
  byId("next-cpu").hidden = !manifest.fallbacks.length;
  byId("next-cpu").onclick = () => {
    const onCpu = nodes.filter((node) => node.place === CPU);
    view.goTo(onCpu.find((node) => node.index > view.selected.index) ?? onCpu[0]);
  };
  const culprits = [...blamed];
  byId("next-blamed").hidden = !culprits.length;
  byId("next-blamed").onclick = () => view.goTo(culprits[(culprits.indexOf(view.selected) + 1) % culprits.length]);

  drawTables(goTo);
  drawMemoryMap();
  drawWeights(goTo);
  drawMemory(goTo);
  drawStrips(goTo);
  drawAccuracy(goTo);
  drawTime(goTo);
  // A reader came for the cause of a missed budget, or else for the first reason to stay on the CPU.
  view.goTo(culprits[0] ?? nodeNamed.get(manifest.fallbacks[0]?.node) ?? nodes[Math.min(1, nodes.length - 1)]);
  addEventListener("resize", () => view.resize());
}

start();
