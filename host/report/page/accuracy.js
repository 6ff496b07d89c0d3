// How much accuracy is kept, and where the rest is lost.

// Of the signal's size.
const noiseShare = (decibels) => 10 ** (-decibels / 20);
const formatDecibels = (decibels) => `${decibels.toFixed(1)} dB`;

// What the quantizer did at a layer. It is empty for a model that came quantized.
function treatmentOf(step) {
  if (step.own_snr_db === undefined) return "Left in float";
  if (step.kept_range === undefined) return "";
  return [
    step.kept_range < 0.99 ? `Clipped to ${formatShare(step.kept_range)} of its range` : "Kept its whole range",
    step.equalized && "channels equalized",
    step.weights_snr_db !== undefined && `weights rounded, which alone keeps ${formatDecibels(step.weights_snr_db)}`,
  ].filter(Boolean).join("; ");
}

function drawAccuracy(goTo) {
  const { accuracy } = manifest;
  const samples = `${accuracy?.samples} ${accuracy?.on_calibration_samples ? "calibration" : "validation"} samples`;
  new Table("accuracy", `Accuracy on ${samples}`, accuracy?.outputs ?? [], [
    { ...textColumn("Output", (row) => row.name), show: (row) => nameIn("span", row.name, shortName) },
    figureColumn("Signal to noise", (row) => row.snr_db, formatDecibels),
    figureColumn("Largest error", (row) => row.max_error, (error) => Number(error).toPrecision(3)),
    figureColumn("Same top class", (row) => row.top_class_agreement ?? -1, (share) => (share < 0 ? "" : `${(100 * share).toFixed(1)}%`)),
  ], { count: "" });

  const steps = [...accuracySteps.values()];
  const rounded = steps.filter((step) => step.own_snr_db !== undefined);
  const bars = steps.map((step) => ({
    node: step.node,
    value: noiseShare(step.own_snr_db ?? Infinity),
    colour: colourOf(nodeNamed.get(step.node)?.place ?? 0),
    text: step.own_snr_db === undefined ? "in float" : formatDecibels(step.own_snr_db),
  }));
  new Chart("noise", "Where accuracy is lost", [
    "A bar is the noise that one layer adds, as a share of its result. The outputs may be more or less sensitive to it.",
  ], { bars: rounded.length ? bars : [], format: formatShare }, goTo);
  new Table("losses", "The layers that lose the most", rounded.sort((a, b) => a.own_snr_db - b.own_snr_db), [
    nodeColumn(goTo), ...sourceColumns,
    figureColumn("On its own", (row) => row.own_snr_db, formatDecibels),
    ...(rounded.some(treatmentOf) ? [textColumn("What the quantizer did", treatmentOf, "prose")] : []),
  ], { pageSize: 5 });
}
