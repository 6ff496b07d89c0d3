// The page's data, and the helpers that the other files share.

const data = JSON.parse(document.getElementById("data").textContent);
const manifest = data.manifest;
const CPU = -1;
const INPUT = -2;

const nodes = data.nodes.map(([name, op, place, shape, sources, module, file, line, ...aliases], index) => ({
  index, name, op, place, shape, sources, aliases, origin: { module, file, line }, layers: [],
}));
// Maps, since a node may be called "__proto__".
const nodeNamed = new Map(nodes.map((node) => [node.name, node]));
// In a converted model, boxes can share a name. A fallback means the one on the CPU.
for (const node of nodes) if (node.place === CPU) nodeNamed.set(node.name, node);
// The conversion of an input or an output counts for the node whose result it converts.
const cpuSteps = (() => {
  const owners = new Map(nodes.flatMap((node) => node.aliases.map((alias) => [alias, node.name])));
  return manifest.cpu_steps.map((step) => ({ ...step, node: owners.get(step.node) ?? step.node }));
})();
const fallbackOf = new Map(manifest.fallbacks.map((fallback) => [fallback.node, fallback]));
const layers = manifest.partitions.flatMap((partition, place) => partition.layers.map((layer) => ({ ...layer, place })));
layers.forEach((layer, step) => {
  layer.step = step;
  nodeNamed.get(layer.node)?.layers.push(layer);
});
// The layers of the NPU by the node that they serve, in the order in which those would run without strips.
const npuNodes = (() => {
  const rows = new Map((manifest.tiling?.nodes_before ?? []).map((before) => [before.node, { node: before.node, layers: [], before }]));
  for (const layer of layers) {
    if (!rows.has(layer.node)) rows.set(layer.node, { node: layer.node, layers: [] });
    rows.get(layer.node).layers.push(layer);
  }
  return [...rows.values()].filter((row) => row.layers.length)
    .map((row) => ({ ...row, place: row.layers[0].place, isInStrips: row.layers.length > row.before?.operators }));
})();
const stripsOf = new Map(npuNodes.filter((row) => row.isInStrips).map((row) => [row.node, row]));
const accuracySteps = new Map((manifest.accuracy?.steps ?? []).map((step) => [step.node, step]));
// The causes of a missed budget, the worst first.
const blamed = new Set((manifest.missed_budget?.nodes ?? []).map((name) => nodeNamed.get(name)).filter(Boolean));
const isBlamedFor = (figure) => manifest.missed_budget?.figures.includes(figure);
const shortName = shortenerOf(nodes.map((node) => node.name));
const shortModule = shortenerOf(nodes.map((node) => node.origin.module));

const byId = (id) => document.getElementById(id);

// Strings among the children become text, never markup.
function filled(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else made.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child !== null) made.append(child);
  return made;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);

// None of the partitions' colours is near the CPU's.
const COLOURS = ["#2f6fde", "#0f9d8a", "#8657d6", "#4d9a2a", "#1499c9", "#b0489f"];
const BLAME_COLOUR = getComputedStyle(document.body).getPropertyValue("--blame");
function colourOf(place) {
  if (place === CPU) return "#e8590c";
  return place === INPUT ? "#8b95a5" : COLOURS[place % COLOURS.length];
}
const placeName = (place) => (place === CPU ? "CPU" : place === INPUT ? "Input" : `Partition ${place}`);
const chip = (place) => html("span", { class: "chip", style: `--colour:${colourOf(place)}` }, placeName(place));

// Figures are rounded as in the command's summary.
const roundedTo = (digits) =>
  new Intl.NumberFormat("en", { minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven", useGrouping: false }).format;
const [toWhole, toTenths] = [roundedTo(0), roundedTo(1)];

function scaled(value, base, units) {
  let unit = 0;
  for (; value >= base && unit < units.length - 1; unit++) value /= base;
  return `${unit ? toTenths(value) : value} ${units[unit]}`.trim();
}
const formatBytes = (bytes) => scaled(Number(bytes), 1024, ["B", "KiB", "MiB", "GiB"]);
const formatCount = (count) => scaled(Number(count), 1000, ["", "k", "M", "G", "T"]);
const formatWhole = (count) => count.toLocaleString("en");
const twoDigits = (value) => Number(value.toPrecision(2));
const formatShare = (share) => `${twoDigits(100 * share)}%`;
function formatSeconds(seconds) {
  const [value, unit] = seconds >= 1 ? [seconds, "s"] : seconds >= 1e-3 ? [1e3 * seconds, "ms"] : [1e6 * seconds, "µs"];
  return `${value < 0.1 ? twoDigits(value) : value < 10 ? toTenths(value) : toWhole(value)} ${unit}`;
}
const shortOp = (op) => op.replace(/^aten\./, "").replace(/\.default$/, "");
const sourceLine = (origin) => (origin?.file ? `${origin.file}:${origin.line}` : "");
const greatest = (values) => values.reduce((most, value) => Math.max(most, Number(value)), 0);

const sumOf = (rows, key) => rows.reduce((sum, row) => sum + Number(row[key]), 0);
const classes = (...names) => names.filter(Boolean).join(" ");

// "PAD, 12 × CONV_2D", since a layer in strips is many.
function countedOperators(rows) {
  const counts = new Map();
  for (const { op } of rows) counts.set(op, (counts.get(op) ?? 0) + 1);
  return [...counts].map(([op, count]) => (count > 1 ? `${count} × ${op}` : op)).join(", ");
}

function reasonsOf(reasons, withAdvice = true) {
  return reasons.map((reason) =>
    html("div", { class: reason.caused_by ? "reason effect" : "reason" },
      html("p", {}, reason.message, " ", html("code", { class: "faint" }, reason.code)),
      withAdvice && reason.advice ? html("p", { class: "faint" }, "→ ", reason.advice) : null));
}
