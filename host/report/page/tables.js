// The tables of the CPU's operators, the warnings, the ports, the partitions and the layers.

// One row for each operator and set of causes. Operators that only follow another to the CPU make one row together.
function groupFallbacks() {
  const groups = new Map();
  for (const fallback of manifest.fallbacks) {
    const roots = fallback.reasons.filter((reason) => !reason.caused_by);
    const key = JSON.stringify(roots.length ? [fallback.op, [...new Set(roots.map((reason) => reason.code))]] : []);
    if (!groups.has(key)) {
      const reasons = roots.length ? roots : fallback.reasons.slice(0, 1);
      groups.set(key, { node: fallback.node, reasons, members: [] });
    }
    groups.get(key).members.push(fallback);
  }
  // Of the operators that a row names, the costly ones come first.
  for (const { members } of groups.values()) members.sort((a, b) => b.macs - a.macs);
  return [...groups.values()].map((group) => ({ ...group, macs: sumOf(group.members, "macs") }));
}

function drawTables(goTo) {
  const node = nodeColumn(goTo);
  const why = (withAdvice) =>
    ({ ...textColumn("Why", (row) => row.reasons[0].code, "prose"), show: (row) => reasonsOf(row.reasons, withAdvice) });
  const place = { ...textColumn("Partition", (row) => row.place), show: (row) => chip(row.place) };
  const macs = figureColumn("MACs", (row) => row.macs, formatCount);
  const costs = [
    macs,
    figureColumn("Weights", (row) => row.weight_bytes, formatBytes),
    figureColumn("Scratch (est.)", (row) => row.scratch_bytes, formatBytes),
  ];

  const operatorsOf = ({ members }) => (members.every(({ op }) => op === members[0].op) ? members[0].op : countedOperators(members));
  new Table("cpu-causes", "Why operators stay on the CPU", groupFallbacks(), [
    textColumn("Operator", operatorsOf, "words"),
    figureColumn("Nodes", (row) => row.members.length, formatWhole), macs, { ...node, title: "First" }, why(true),
  ]);
  const fallbacks = manifest.fallbacks.map((row) => ({ ...row, blamed: blamed.has(nodeNamed.get(row.node)) }));
  const onCpu = manifest.totals.computing_nodes - manifest.totals.delegated_nodes;
  const constants = fallbacks.length - onCpu;
  new Table("cpu", "On the CPU", fallbacks, [
    { ...node, show: (row) => [node.show(row), nameIn("p", row.op, cutInMiddle, { class: "faint" })] }, ...sourceColumns, why(false),
  ], { count: formatWhole(onCpu) + (constants > 0 ? `, and ${formatWhole(constants)} more that only make constants` : "") });
  new Table("warnings", "Warnings", manifest.warnings,
    [textColumn("Code", (row) => row.code), node, ...sourceColumns, textColumn("Message", (row) => row.message, "prose")]);
  const edges = ["Input", "Output"].flatMap((side) =>
    manifest[`${side.toLowerCase()}s`].map((edge, index) => ({ ...edge, position: `${side} ${index}` })));
  new Table("edges", "Inputs and outputs", edges, [
    textColumn("Position", (row) => row.position),
    { ...textColumn("Name", (row) => row.label || row.name), show: (row) => nameIn("span", row.label || row.name, shortName) },
    textColumn("Type", (row) => row.data_type),
    textColumn("Shape", (row) => `[${row.shape.join(", ")}]`),
    textColumn("Quantization", ({ quantization }) =>
      (quantization ? `scale ${Number(quantization.scale.toPrecision(9))}, zero point ${quantization.zero_point}` : "")),
  ]);
  const [runMacs, ownMacs] = [sumOf(manifest.partitions, "macs"), Number(manifest.totals.delegated_macs)];
  new Table("partitions", "Partitions", manifest.partitions.map((partition, index) => ({ ...partition, place: index })), [
    place,
    figureColumn("Layers", (row) => row.layers.length, formatWhole),
    ...costs,
    figureColumn("In + out", (row) => row.boundary_bytes, formatBytes),
    figureColumn("Transposed", (row) => row.transposed_elements, formatCount),
    ...(manifest.partitions[0]?.payload ? [figureColumn("Payload", (row) => row.payload_bytes, formatBytes)] : []),
  ], {
    note: formatCount(runMacs) !== formatCount(ownMacs) &&
      `The NPU runs ${formatCount(runMacs)} MACs for ${formatCount(ownMacs)} of the model's. They differ because the compiler ` +
      `spells some operators as convolutions${manifest.tiling?.plan.added_macs > 0 ? ", and because strips overlap" : ""}.`,
  });
  const moduleOf = (row) => nodeNamed.get(row.node)?.origin.module ?? "";
  const guilt = new Map(manifest.missed_budget?.nodes.map((name, rank) => [name, rank]));
  const culprits = layers.filter((layer) => layer.blamed)
    .sort((a, b) => (guilt.get(a.node) ?? guilt.size) - (guilt.get(b.node) ?? guilt.size) || b.scratch_bytes - a.scratch_bytes);
  // Each node's worst layer comes first, or one node's strips would fill the page.
  const worstOf = new Map(culprits.toReversed().map((layer) => [layer.node, layer]));
  culprits.sort((a, b) => (worstOf.get(b.node) === b) - (worstOf.get(a.node) === a));
  new Table("layers", "Layers", [...culprits, ...layers.filter((layer) => !layer.blamed)], [
    figureColumn("Step", (row) => row.step + 1, formatWhole), place, node,
    ...sourceColumns.map(() => ({ ...textColumn("Module", moduleOf), show: (row) => nameIn("span", moduleOf(row), shortModule) })),
    textColumn("Operator", (row) => row.op), ...costs,
    ...(culprits.length ? [textColumn("Budget", (row) => (row.blamed ? "to blame" : ""))] : []),
  ], { pageSize: 25 });
  new Table("ranges", "Rounded to 8 bits with derived ranges", manifest.derived_ranges, [
    node, ...sourceColumns,
    figureColumn("Least", (row) => row.min, (value) => Number(value).toPrecision(4)),
    figureColumn("Greatest", (row) => row.max, (value) => Number(value).toPrecision(4)),
  ]);
}
