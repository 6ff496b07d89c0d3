// A table that can be sorted and filtered, one page at a time.

// A column has a `title`, a `value` to sort by, and perhaps a `show` that draws its cell. Only the rows are ever
// redrawn, so the buttons keep the keyboard's focus.
class Table {
  constructor(id, title, rows, columns, { pageSize = 10, note, count = formatWhole(rows.length) } = {}) {
    Object.assign(this, { rows, columns, pageSize, chosen: rows, page: 0, sorted: null, descending: false });
    this.texts = new Map();
    this.heads = columns.map((column) => html("th", { class: column.style ?? "" },
      html("button", { class: "link", onclick: () => this.sortBy(column) }, column.title)));
    this.body = html("tbody", {});
    this.range = html("span", { class: "faint", "aria-live": "polite" });
    this.previous = html("button", { onclick: () => this.turn(-1) }, "Previous");
    this.next = html("button", { onclick: () => this.turn(1) }, "Next");
    this.filter = html("input", {
      type: "search", placeholder: "Filter", "aria-label": `Filter: ${title}`, oninput: () => this.choose(),
    });
    byId(id).hidden = !rows.length;
    filled(byId(id), {}, [
      html("div", { class: "heading" }, html("h2", {}, title, " ", html("span", { class: "faint" }, count)),
        rows.length > 5 ? this.filter : null),
      note ? html("p", { class: "faint" }, note) : null,
      html("div", { class: "scroller" }, html("table", {}, html("thead", {}, html("tr", {}, this.heads)), this.body)),
      rows.length > pageSize ? html("div", { class: "pager" }, this.range, this.previous, this.next) : null,
    ]);
    this.draw();
  }

  drawRow(row) {
    return html("tr", { class: row.blamed ? "blamed" : "" },
      this.columns.map((column) => html("td", { class: column.style ?? "", "data-title": column.title }, (column.show ?? column.value)(row))));
  }

  // What a reader sees of a row, and the whole of each name that is shown shortened.
  textOf(row) {
    if (!this.texts.has(row)) {
      const drawn = this.drawRow(row);
      const texts = [...drawn.cells].map((cell) => cell.textContent);
      const names = [...drawn.querySelectorAll("[title]")].map((name) => name.title);
      this.texts.set(row, [...texts, ...names].join("\n").toLowerCase());
    }
    return this.texts.get(row);
  }

  choose() {
    const words = this.filter.value.trim().toLowerCase();
    this.chosen = this.rows.filter((row) => !words || this.textOf(row).includes(words));
    if (this.sorted) {
      this.chosen.sort((a, b) => {
        const [first, second] = (this.descending ? [b, a] : [a, b]).map(this.sorted.value);
        return typeof first === "number" ? first - second : compareNames(first, second);
      });
    }
    this.page = 0;
    this.draw();
  }

  sortBy(column) {
    this.descending = this.sorted === column ? !this.descending : column.style === "number";
    this.sorted = column;
    for (const head of this.heads) head.removeAttribute("aria-sort");
    this.heads[this.columns.indexOf(column)].setAttribute("aria-sort", this.descending ? "descending" : "ascending");
    this.choose();
  }

  hasPage(page) {
    return page >= 0 && page * this.pageSize < this.chosen.length;
  }

  turn(step) {
    if (this.hasPage(this.page + step)) this.page += step;
    this.draw();
  }

  draw() {
    const first = this.page * this.pageSize;
    const shown = this.chosen.slice(first, first + this.pageSize);
    this.body.replaceChildren(...shown.map((row) => this.drawRow(row)));
    const [from, to, total] = [first + Math.min(shown.length, 1), first + shown.length, this.chosen.length].map(formatWhole);
    this.range.textContent = `${from}–${to} of ${total}`;
    // A button that is truly disabled would lose the focus.
    this.previous.setAttribute("aria-disabled", !this.hasPage(this.page - 1));
    this.next.setAttribute("aria-disabled", !this.hasPage(this.page + 1));
  }
}
