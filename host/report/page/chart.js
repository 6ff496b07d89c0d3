// A bar for each layer of the source. Pointing, or the arrow keys, read one out. A click, or Enter, leads to it.

const LEAST_BAR_PITCH = 3;

// A bar has a `node`'s name, a `value`, a `colour` and a `text` to read out. `worst` gets a mark.
class Chart {
  constructor(id, title, note, { bars, format, top = greatest(bars.map((bar) => bar.value)), worst, decorate }, goTo) {
    Object.assign(this, { bars, format, decorate, chosen: -1 });
    this.worst = worst ?? bars.reduce((a, b) => (b.value > a.value ? b : a), bars[0]);
    // Steps of 1, 2 or 5, or for bytes of a power of two.
    const rough = (top || 1) / 4;
    const unit = 10 ** Math.floor(Math.log10(rough));
    this.gridStep = format === formatBytes
      ? 2 ** Math.max(Math.ceil(Math.log2(rough)), 0) : unit * [1, 2, 5, 10].find((step) => step * unit >= rough);
    this.gridLines = Math.max(Math.ceil(top / this.gridStep), 1);
    this.readout = html("span", { class: "faint readout", "aria-live": "polite" });
    this.picture = svg("svg", {
      id: `${id}-chart`, class: "chart", tabindex: 0, role: "application",
      "aria-label": `${title}. The arrow keys choose a layer, and Enter shows it.`,
      onmousemove: (event) => this.choose(this.groupAt(event)),
      onclick: (event) => goTo(this.groups[this.groupAt(event)]?.tallest.node),
      onkeydown: (event) => {
        const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
        if (step) this.choose(Math.min(Math.max(this.chosen + step, 0), this.groups.length - 1));
        if (event.key === "Enter") goTo(this.groups[this.chosen].tallest.node);
        if (step || event.key === "Enter") event.preventDefault();
      },
    });
    byId(id).hidden = !bars.length;
    if (!bars.length) return;
    byId(id).append(html("div", { class: "heading" }, html("h2", {}, title), this.readout), this.picture,
      html("p", { id: `${id}-note`, class: "faint" }, note.filter(Boolean).join(" ")));
    this.draw();
    addEventListener("resize", () => this.draw());
  }

  x(index) {
    return this.plot.left + ((this.plot.right - this.plot.left) * index) / this.bars.length;
  }

  // What is over the scale stays at its top.
  y(value) {
    return this.plot.bottom - (this.plot.bottom - this.plot.top) * Math.min(value / (this.gridStep * this.gridLines), 1);
  }

  rule(value, style) {
    return svg("line", { class: style, x1: this.plot.left, x2: this.plot.right, y1: this.y(value), y2: this.y(value) });
  }

  // A line over the bars, at the most that `valueOf` gives for each one's layers. Arrows stand for what is over the scale.
  outline(valueOf, style) {
    let [line, arrows] = ["", ""];
    for (const { first, end, members } of this.groups) {
      const value = greatest(members.map(valueOf));
      const [left, right, height] = [this.x(first), this.x(end), this.y(value)];
      const isBeyond = value > this.gridStep * this.gridLines;
      line += `${first ? "L" : "M"}${left} ${height}${isBeyond ? `M${right} ${height}` : `H${right}`}`;
      if (isBeyond) arrows += `M${(left + right) / 2} ${height - 5}l3 6h-6z`;
    }
    return [svg("path", { class: style, d: line }), arrows ? svg("path", { class: "beyond", d: arrows }) : null];
  }

  groupAt({ clientX }) {
    const x = clientX - this.picture.getBoundingClientRect().left;
    return this.groups.findIndex(({ first, end }) => x >= this.x(first) && x < this.x(end));
  }

  choose(index) {
    if (index < 0) return;
    this.chosen = index;
    const { first, end, tallest } = this.groups[index];
    this.readout.textContent = `${shortName(tallest.node, 44)} · ${tallest.text}`;
    filled(this.cursor, { x1: (this.x(first) + this.x(end)) / 2, x2: (this.x(first) + this.x(end)) / 2 }, []);
  }

  draw() {
    const { picture, bars } = this;
    const plot = (this.plot = { left: 66, right: Math.max(picture.clientWidth - 4, 100), top: 26, bottom: picture.clientHeight - 22 });
    // Where layers outnumber pixels, a bar stands for the tallest of several.
    const perBar = Math.ceil((LEAST_BAR_PITCH * bars.length) / (plot.right - plot.left));
    const rank = (bar) => (bar === this.worst ? Infinity : Math.max(bar.value, bar.before ?? 0));
    this.groups = [];
    for (let first = 0; first < bars.length; first += perBar) {
      const members = bars.slice(first, first + perBar);
      this.groups.push({ first, end: first + members.length, members, tallest: members.reduce((a, b) => (rank(b) > rank(a) ? b : a)) });
    }
    picture.replaceChildren();
    for (let line = 0; line <= this.gridLines; line++) {
      const value = line * this.gridStep;
      picture.append(this.rule(value, "grid"),
        svg("text", { class: "faint", x: plot.left - 8, y: this.y(value) + 4, "text-anchor": "end" }, this.format(value)));
    }
    for (const { first, end, members, tallest } of this.groups) {
      const width = this.x(end) - this.x(first);
      const top = Math.min(this.y(greatest(members.map((bar) => bar.value))), plot.bottom - 1);
      const isBlamed = members.some((bar) => bar.isBlamed);
      picture.append(svg("rect", {
        class: classes(isBlamed && "over", tallest === this.worst && "worst"), fill: isBlamed ? BLAME_COLOUR : tallest.colour,
        x: this.x(first), width: width > 4 ? width - 1 : width, y: top, height: plot.bottom - top,
      }));
    }
    const marked = this.groups.findIndex((group) => group.tallest === this.worst);
    const middle = (this.x(this.groups[marked].first) + this.x(this.groups[marked].end)) / 2;
    const isLeft = middle < (plot.left + plot.right) / 2;
    this.cursor = svg("line", { class: "cursor", y1: plot.top - 6, y2: plot.bottom });
    filled(picture, {}, [
      this.decorate?.(this) ?? [],
      this.cursor,
      svg("path", { class: "mark", d: `M${middle - 5} ${plot.top - 16}h10l-5 9z` }),
      svg("text", { class: "worst", x: middle + (isLeft ? 10 : -10), y: plot.top - 8, "text-anchor": isLeft ? "start" : "end" },
        `${shortName(this.worst.node, (plot.right - plot.left) / 22)}: ${this.format(this.worst.value)}`),
      svg("text", { class: "faint", x: plot.left, y: plot.bottom + 16 }, "first layer"),
      svg("text", { class: "faint", x: plot.right, y: plot.bottom + 16, "text-anchor": "end" }, `layer ${formatWhole(bars.length)}`),
    ]);
    this.choose(marked);
  }
}
