// The page's tables.

const NAME_LENGTH = 36;

// One row for each operator and set of causes. Operators that only follow another to the CPU make one row together.
function groupFallbacks() {
  const groups = new Map();
  for (const fallback of manifest.fallbacks) {
    const roots = fallback.reasons.filter((reason) => !reason.caused_by);
    const key = JSON.stringify(roots.length ? [fallback.op, [...new Set(roots.map((reason) => reason.code))]] : []);
    if (!groups.has(key)) {
      const reasons = roots.length ? roots : fallback.reasons.slice(0, 1);
      groups.set(key, { node: fallback.node, reasons, ops: new Set(), count: 0, macs: 0 });
    }
    const group = groups.get(key);
    group.ops.add(fallback.op);
    group.count += 1;
    group.macs += Number(fallback.macs);
  }
  return [...groups.values()];
}

function drawTables(goTo) {
  const text = (title, value, style = "name") => ({ title, value, style });
  const figure = (title, value, format) =>
    ({ title, style: "number", value: (row) => Number(value(row)), show: (row) => format(value(row)) });
  const name = (tag, whole, shorten, attributes = {}) => html(tag, { title: whole, ...attributes }, shorten(whole, NAME_LENGTH));
  const node = {
    ...text("Node", (row) => row.node),
    // A quantize call has no box in the graph.
    show: (row) => (nodeNamed.has(row.node)
      ? name("button", row.node, shortName, { class: "link", onclick: () => goTo(row.node) })
      : name("span", row.node, shortName)),
  };
  const source = {
    ...text("Source", (row) => `${row.origin?.module ?? ""} ${sourceLine(row.origin)}`),
    show: (row) => [
      name("p", row.origin?.module ?? "", shortModule),
      name("code", sourceLine(row.origin), (line) => line.split(/[/\\]/).at(-1).slice(-NAME_LENGTH), { class: "faint" }),
    ],
  };
  const why = (withAdvice) =>
    ({ ...text("Why", (row) => row.reasons[0].code, "prose"), show: (row) => reasonsOf(row.reasons, withAdvice) });
  const place = { ...text("Partition", (row) => row.place), show: (row) => chip(row.place) };
  const macs = figure("MACs", (row) => row.macs, formatCount);
  const costs = [
    macs,
    figure("Weights", (row) => row.weight_bytes, formatBytes),
    figure("Scratch (est.)", (row) => row.scratch_bytes, formatBytes),
  ];

  const { accuracy } = manifest;
  const decibels = (title, value) => figure(title, value, (db) => `${db.toFixed(1)} dB`);
  const samples = `${accuracy?.samples} ${accuracy?.on_calibration_samples ? "calibration" : "validation"} samples`;
  new Table("accuracy", `Accuracy on ${samples}`, accuracy?.outputs ?? [], [
    { ...text("Output", (row) => row.name), show: (row) => name("span", row.name, shortName) },
    decibels("Signal to noise", (row) => row.snr_db),
    figure("Largest error", (row) => row.max_error, (error) => Number(error).toPrecision(3)),
    figure("Same top class", (row) => row.top_class_agreement ?? -1, (share) => (share < 0 ? "" : `${(100 * share).toFixed(1)}%`)),
  ]);
  new Table("losses", "The layers that lose the most", accuracy?.worst_layers ?? [],
    [node, source, decibels("On its own", (row) => row.own_snr_db)]);
  new Table("cpu-causes", "Why operators stay on the CPU", groupFallbacks(), [
    {
      ...text("Operator", (row) => [...row.ops].join()),
      show: (row) => (row.ops.size > 1 ? `${row.ops.size} kinds` : name("span", [...row.ops][0], cutInMiddle)),
    },
    figure("Nodes", (row) => row.count, formatWhole), macs, { ...node, title: "First" }, why(true),
  ]);
  const fallbacks = manifest.fallbacks.map((row) => ({ ...row, blamed: blamed.has(nodeNamed.get(row.node)) }));
  new Table("cpu", "On the CPU", fallbacks, [
    { ...node, show: (row) => [node.show(row), name("p", row.op, cutInMiddle, { class: "faint" })] }, source, why(false),
  ]);
  new Table("warnings", "Warnings", manifest.warnings,
    [text("Code", (row) => row.code), node, source, text("Message", (row) => row.message, "prose")]);
  const edges = ["Input", "Output"].flatMap((side) =>
    manifest[`${side.toLowerCase()}s`].map((edge, index) => ({ ...edge, position: `${side} ${index}` })));
  new Table("edges", "Inputs and outputs", edges, [
    text("Position", (row) => row.position),
    { ...text("Name", (row) => row.label || row.name), show: (row) => name("span", row.label || row.name, shortName) },
    text("Type", (row) => row.data_type),
    text("Shape", (row) => `[${row.shape.join(", ")}]`),
    text("Quantization", ({ quantization }) =>
      (quantization ? `scale ${Number(quantization.scale.toPrecision(9))}, zero point ${quantization.zero_point}` : "")),
  ]);
  new Table("partitions", "Partitions", manifest.partitions.map((partition, index) => ({ ...partition, place: index })), [
    place,
    figure("Layers", (row) => row.layers.length, formatWhole),
    ...costs,
    figure("In + out", (row) => row.boundary_bytes, formatBytes),
    figure("Transposed", (row) => row.transposed_elements, formatCount),
    ...(manifest.partitions[0]?.payload ? [figure("Payload", (row) => row.payload_bytes, formatBytes)] : []),
  ]);
  const moduleOf = (row) => nodeNamed.get(row.node)?.origin.module ?? "";
  const culprits = layers.filter((layer) => layer.blamed);
  new Table("layers", "Layers", [...culprits, ...layers.filter((layer) => !layer.blamed)], [
    figure("Step", (row) => row.step + 1, formatWhole), place, node,
    { ...text("Module", moduleOf), show: (row) => name("span", moduleOf(row), shortModule) },
    text("Operator", (row) => row.op), ...costs,
    ...(culprits.length ? [text("Budget", (row) => (row.blamed ? "to blame" : ""))] : []),
  ], 25);
  new Table("ranges", "Rounded to 8 bits with derived ranges", manifest.derived_ranges, [
    node, source,
    figure("Least", (row) => row.min, (value) => Number(value).toPrecision(4)),
    figure("Greatest", (row) => row.max, (value) => Number(value).toPrecision(4)),
  ]);
}
