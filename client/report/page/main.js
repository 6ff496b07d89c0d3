// The heading and the details of a node. It starts the other parts.

function drawHeading() {
  const name = manifest.graph_name || data.file;
  document.title = `${name} · Neutron Forge`;
  byId("title").textContent = shortened(name, 200);
  byId("subtitle").textContent = [
    `For ${manifest.target}`,
    `Neutron Forge ${manifest.compiler_version}`,
    manifest.has_microcode ? `converter ${manifest.converter_version}` : "no microcode",
  ].join(" · ");
  byId("error").hidden = !data.error;
  byId("error").textContent = `The build failed: ${data.error}`;

  const { totals, converted_model: converted } = manifest;
  const regions = converted ? converted.neutron_graphs : manifest.partitions;
  const figure = (value, label, isOver) =>
    html("div", { class: "figure" }, html("b", { class: isOver ? "over" : "" }, value), html("span", { class: "faint" }, label));
  const against = (bytes, label, budget) =>
    figure(formatBytes(bytes), budget ? `${label}, of ${formatBytes(budget)}` : label, budget && bytes > budget);
  filled(byId("figures"), {}, [
    // Rounded down, so that 100% means all.
    totals.macs > 0
      ? figure(`${Math.floor((1000 * totals.delegated_macs) / totals.macs) / 10}%`, `of ${formatCount(totals.macs)} MACs on the NPU`)
      : null,
    figure(`${formatWhole(totals.delegated_nodes)} of ${formatWhole(totals.computing_nodes)}`, "operators on the NPU"),
    figure(formatWhole(regions.length), regions.length === 1 ? "partition" : "partitions"),
    totals.least_npu_seconds > 0
      ? figure(`${Number((1000 * totals.least_npu_seconds).toPrecision(3))} ms`, "lower bound on the NPU's time")
      : null,
    against(data.flash, "constants", data.maxFlash),
    against(data.sram, manifest.has_microcode ? "scratch" : "scratch (est.)", data.maxSram),
  ]);
  filled(byId("legend"), {}, [
    regions.slice(0, 3).map((region, place) => chip(place)),
    regions.length > 3 ? html("span", { class: "faint" }, `and ${formatWhole(regions.length - 3)} more`) : null,
    manifest.fallbacks.length ? chip(CPU) : null,
  ]);
}

function drawDetails(node) {
  const fallback = node.place === CPU ? fallbackOf.get(node.name) : undefined;
  const total = (key) => node.layers.reduce((sum, layer) => sum + Number(layer[key]), 0);
  const macs = Number(fallback?.macs ?? total("macs"));
  const facts = [
    ["Operator", node.op],
    ["Shape", `[${node.shape.join(", ")}]`],
    ["Module", node.origin.module],
    ["Source", sourceLine(node.origin)],
    ["Layers", node.place < 0 || !layers.length ? "" : node.layers.map((layer) => layer.op).join(", ") || "none of its own"],
    ["MACs", macs ? formatCount(macs) : ""],
    ["Weights", total("weight_bytes") ? formatBytes(total("weight_bytes")) : ""],
    ["Scratch (est.)", node.layers.length ? formatBytes(greatest(node.layers.map((layer) => layer.scratch_bytes))) : ""],
  ].filter(([, value]) => value);
  byId("details").replaceChildren(
    html("h3", {}, node.name), chip(node.place),
    html("dl", {}, facts.flatMap(([label, value]) => [html("dt", {}, label), html("dd", {}, value)])),
    ...(fallback ? reasonsOf(fallback) : []));
}

function start() {
  drawHeading();
  const view = new GraphView(drawDetails);
  const goTo = (name) => {
    if (!nodeNamed.has(name)) return;
    view.goTo(nodeNamed.get(name));
    byId("viewport").scrollIntoView({ block: "nearest" });
  };
  const goToNext = (matches) => {
    const found = nodes.find((node) => node.index > view.selected.index && matches(node)) ?? nodes.find(matches);
    view.goTo(found);
    return found;
  };
  const search = byId("search").firstElementChild;
  search.oninput = () => search.setCustomValidity("");
  byId("search").onsubmit = (event) => {
    event.preventDefault();
    const words = search.value.toLowerCase();
    if (goToNext((node) => [node.name, node.op, node.origin.module].some((text) => text.toLowerCase().includes(words))))
      return;
    search.setCustomValidity("No name, operator or module contains this.");
    search.reportValidity();
  };
  byId("next-cpu").hidden = !manifest.fallbacks.length;
  byId("next-cpu").onclick = () => goToNext((node) => node.place === CPU);

  drawTables(goTo);
  drawMemoryMap();
  drawMemory(goTo);
  // The first root cause is what a reader came for.
  view.goTo(nodeNamed.get(manifest.fallbacks[0]?.node) ?? nodes[Math.min(1, nodes.length - 1)]);
  addEventListener("resize", () => {
    view.resize();
    drawMemory(goTo);
  });
}

start();
