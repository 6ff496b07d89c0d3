// Where a run's time goes, on the NPU and on the CPU.

function drawTime(goTo) {
  const rows = new Map();
  const add = (work, place) => {
    const key = JSON.stringify([work.node, place]);
    if (!rows.has(key)) rows.set(key, { node: work.node, place, work: [] });
    rows.get(key).work.push(work);
  };
  for (const layer of layers) add(layer, layer.place);
  for (const step of cpuSteps) add(step, CPU);
  const all = [...rows.values()].map((row) => ({ ...row, seconds: sumOf(row.work, "estimated_seconds") }));
  const position = (row) => nodeNamed.get(row.node)?.index ?? nodes.length;
  const timed = all.filter((row) => row.seconds > 0).sort((a, b) => position(a) - position(b));
  const total = sumOf(timed, "seconds");
  const rounding = sumOf(timed.filter((row) => nodeNamed.get(row.node)?.place === INPUT), "seconds");

  const bars = timed.map(({ node, place, work, seconds }) =>
    ({ node, value: seconds, colour: colourOf(place), text: `${countedOperators(work)} · ${formatSeconds(seconds)}` }));
  new Chart("time", "Where the time goes", [
    `These are estimates, and add up to ${formatSeconds(total)}.`,
    manifest.cpu_steps.length ? "Orange bars are the CPU's." : manifest.fallbacks.length > 0 && "The CPU's time is estimated only for a .tflite.",
    rounding > total / 20 && manifest.inputs.some((input) => input.data_type === "float32") &&
      "With --quantized-io the application gives 8-bit inputs, and the CPU need not convert them.",
    !layers.length && manifest.has_microcode && "The converter gives the NPU's time only as a whole.",
  ], { bars, format: formatSeconds }, goTo);
  new Table("slowest", "The slowest layers", timed.sort((a, b) => b.seconds - a.seconds), [
    nodeColumn(goTo),
    { ...textColumn("Runs on", (row) => row.place), show: (row) => chip(row.place) },
    textColumn("Operators", (row) => countedOperators(row.work), "words"),
    figureColumn("Time (est.)", (row) => row.seconds, formatSeconds),
    figureColumn("Share", (row) => row.seconds / total, formatShare),
  ], { pageSize: 5 });
}
