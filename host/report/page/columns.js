// The columns that several tables have.

const NAME_LENGTH = 36;

const textColumn = (title, value, style = "name") => ({ title, value, style });
const figureColumn = (title, value, format) =>
  ({ title, style: "number", value: (row) => Number(value(row)), show: (row) => format(value(row)) });
const nameIn = (tag, whole, shorten, attributes = {}) => html(tag, { title: whole, ...attributes }, shorten(whole, NAME_LENGTH));

const nodeColumn = (goTo) => ({
  ...textColumn("Node", (row) => row.node),
  // A quantize call has no box in the graph.
  show: (row) => (nodeNamed.has(row.node)
    ? nameIn("button", row.node, shortName, { class: "link", onclick: () => goTo(row.node) })
    : nameIn("span", row.node, shortName)),
});

const originOf = (row) => row.origin ?? nodeNamed.get(row.node)?.origin;
const sourceColumn = {
  ...textColumn("Source", (row) => `${originOf(row)?.module ?? ""} ${sourceLine(originOf(row))}`),
  show: (row) => [
    nameIn("p", originOf(row)?.module ?? "", shortModule),
    nameIn("code", sourceLine(originOf(row)), (line) => line.split(/[/\\]/).at(-1).slice(-NAME_LENGTH), { class: "faint" }),
  ],
};
// A .tflite or ONNX model has no source lines.
const sourceColumns = nodes.some((node) => node.origin.module || node.origin.file) ? [sourceColumn] : [];
