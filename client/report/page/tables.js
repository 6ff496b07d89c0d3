// Tables that can be sorted and filtered, one page at a time.

// A column has a `title`, a `value` to sort and filter by, and perhaps a `show` that draws its cell.
function drawTable(id, title, rows, columns, pageSize = 25) {
  const section = byId(id);
  section.hidden = !rows.length;
  const state = { rows, page: 0, column: null, descending: false, words: "" };
  const head = html("tr", {});
  const body = html("tbody", {});
  const pager = html("div", { class: "pager" });
  const styleOf = (column) => ({ class: column.isNumber ? "number" : "" });

  function choose() {
    const { column, descending, words } = state;
    state.page = 0;
    state.rows = rows.filter((row) => columns.some((each) => String(each.value(row)).toLowerCase().includes(words)));
    if (column) {
      state.rows.sort((a, b) => {
        const [first, second] = (descending ? [b, a] : [a, b]).map(column.value);
        return first < second ? -1 : Number(first > second);
      });
    }
    draw();
  }

  function sortBy(column) {
    state.descending = state.column === column ? !state.descending : Boolean(column.isNumber);
    state.column = column;
    choose();
  }

  function draw() {
    const first = state.page * pageSize;
    const shown = state.rows.slice(first, first + pageSize);
    head.replaceChildren(...columns.map((column) => html("th", styleOf(column),
      html("button", { class: "link", onclick: () => sortBy(column) },
        column.title, column === state.column ? (state.descending ? " ↓" : " ↑") : null))));
    body.replaceChildren(...shown.map((row) =>
      html("tr", {}, columns.map((column) => html("td", styleOf(column), (column.show ?? column.value)(row))))));
    const turn = (label, step, isLast) =>
      html("button", { ...(isLast && { disabled: "" }), onclick: () => { state.page += step; draw(); } }, label);
    pager.hidden = rows.length <= pageSize;
    pager.replaceChildren(
      html("span", { class: "faint" },
        `${formatWhole(first + Math.min(shown.length, 1))}–${formatWhole(first + shown.length)} of ${formatWhole(state.rows.length)}`),
      turn("Previous", -1, state.page === 0), turn("Next", 1, first + pageSize >= state.rows.length));
  }

  const filter = html("input", {
    type: "search", placeholder: "Filter", "aria-label": `Filter: ${title}`,
    oninput: () => { state.words = filter.value.toLowerCase(); choose(); },
  });
  section.append(
    html("div", { class: "heading" }, html("h2", {}, title, " ", html("span", { class: "faint" }, formatWhole(rows.length))),
      rows.length > 5 ? filter : null),
    html("div", { class: "scroller" }, html("table", {}, html("thead", {}, head), body)), pager);
  draw();
}

function drawTables(goTo) {
  const text = (title, value) => ({ title, value });
  const figure = (title, value, format) =>
    ({ title, isNumber: true, value: (row) => Number(value(row)), show: (row) => format(value(row)) });
  const node = {
    title: "Node",
    value: (row) => row.node,
    show: (row) => html("button", { class: "link", onclick: () => goTo(row.node) }, shortened(row.node, 200)),
  };
  const source = {
    title: "Source",
    value: (row) => `${row.origin?.module ?? ""} ${sourceLine(row.origin)}`,
    show: (row) => [html("p", {}, row.origin?.module ?? ""), html("code", { class: "faint" }, sourceLine(row.origin))],
  };
  const place = { title: "Partition", value: (row) => row.place, show: (row) => chip(row.place) };
  const costs = [
    figure("MACs", (row) => row.macs, formatCount),
    figure("Weights", (row) => row.weight_bytes, formatBytes),
    figure("Scratch (est.)", (row) => row.scratch_bytes, formatBytes),
  ];

  drawTable("cpu", "On the CPU", manifest.fallbacks, [
    { ...node, show: (row) => [node.show(row), html("p", { class: "faint" }, row.op)] },
    source,
    { title: "Why", value: (row) => row.reasons.map((reason) => reason.code + reason.message).join(), show: reasonsOf },
  ], 10);
  drawTable("warnings", "Warnings", manifest.warnings,
    [text("Code", (row) => row.code), node, source, text("Message", (row) => row.message)], 10);
  drawTable("partitions", "Partitions", manifest.partitions.map((partition, index) => ({ ...partition, place: index })), [
    place,
    figure("Layers", (row) => row.layers.length, formatWhole),
    ...costs,
    figure("In + out", (row) => row.boundary_bytes, formatBytes),
    figure("Transposed", (row) => row.transposed_elements, formatCount),
    ...(manifest.has_microcode ? [figure("Payload", (row) => row.payload_bytes, formatBytes)] : []),
  ], 10);
  drawTable("layers", "Layers", layers, [
    figure("Step", (row) => row.step + 1, formatWhole), place, node,
    text("Module", (row) => nodeNamed.get(row.node)?.origin.module ?? ""), text("Operator", (row) => row.op), ...costs,
  ]);
  drawTable("ranges", "Rounded to 8 bits with derived ranges", manifest.derived_ranges, [
    node, source,
    figure("Least", (row) => row.min, (value) => Number(value).toPrecision(4)),
    figure("Greatest", (row) => row.max, (value) => Number(value).toPrecision(4)),
  ], 10);
}
