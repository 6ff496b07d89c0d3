// The picture of the graph. Only what is in view is drawn, so its size hardly matters.

const BOX = { width: 176, height: 38 };
const PITCH = { x: 196, y: 56 };
const MARGIN = 16;
// Browsers cut off an element that is much larger.
const MAX_EXTENT = 8e6;
const LEGIBLE_ZOOM = 0.45;
const MAX_EDGES_IN_VIEW = 3000;

const ruler = document.createElement("canvas").getContext("2d");

// The longest of `shorten`'s results that a box has room for. Capitals are wide, so counting letters would not do.
function fitted(shorten, pixels, room) {
  ruler.font = `${pixels}px ${getComputedStyle(document.body).fontFamily}`;
  let letters = 30;
  while (letters > 4 && ruler.measureText(shorten(letters)).width > room) letters--;
  return shorten(letters);
}

class GraphView {
  constructor(onSelect) {
    this.onSelect = onSelect;
    this.viewport = byId("viewport");
    const { rows, columns } = layOut(nodes);
    this.width = columns * PITCH.x - (PITCH.x - BOX.width) + 2 * MARGIN;
    this.height = rows * PITCH.y - (PITCH.y - BOX.height) + 2 * MARGIN;
    for (const node of nodes) {
      node.x = MARGIN + node.column * PITCH.x;
      node.y = MARGIN + node.row * PITCH.y;
    }
    this.zoom = 1;
    this.selected = null;

    this.viewport.addEventListener("scroll", () => this.draw());
    byId("zoom-in").onclick = () => this.setZoom(this.zoom * 1.4);
    byId("zoom-out").onclick = () => this.setZoom(this.zoom / 1.4);
    byId("overview").onclick = ({ clientX }) => {
      const { left, width } = byId("overview").getBoundingClientRect();
      this.goTo(nodes[Math.min(nodes.length - 1, Math.floor(((clientX - left) / width) * nodes.length))]);
    };
    this.resize();
  }

  resize() {
    byId("extent").style.width = `${Math.min(this.width * this.zoom, MAX_EXTENT)}px`;
    byId("extent").style.height = `${Math.min(this.height * this.zoom, MAX_EXTENT)}px`;
    this.drawOverview();
    this.draw();
  }

  // The part that is in view, and the graph's units for each pixel of scrolling.
  view() {
    const { clientWidth, clientHeight, scrollLeft, scrollTop } = this.viewport;
    const axis = (size, client, scroll) => {
      const span = client / this.zoom;
      const room = Math.min(size * this.zoom, MAX_EXTENT) - client;
      const rate = room > 0 ? (size - span) / room : 0;
      return { span, rate, start: room > 0 ? scroll * rate : (size - span) / 2 };
    };
    return { x: axis(this.width, clientWidth, scrollLeft), y: axis(this.height, clientHeight, scrollTop) };
  }

  centre(pointX, pointY) {
    const { x, y } = this.view();
    this.viewport.scrollTo(x.rate && (pointX - x.span / 2) / x.rate, y.rate && (pointY - y.span / 2) / y.rate);
    this.draw();
  }

  setZoom(zoom) {
    const { x, y } = this.view();
    this.zoom = Math.min(2, Math.max(0.13, zoom));
    this.resize();
    this.centre(x.start + x.span / 2, y.start + y.span / 2);
  }

  select(node) {
    this.selected = node;
    this.onSelect(node);
    this.draw();
  }

  goTo(node) {
    if (!node) return;
    this.select(node);
    this.centre(node.x + BOX.width / 2, node.y + BOX.height / 2);
  }

  draw() {
    const { x, y } = this.view();
    const inView = (left, right, top, bottom) =>
      right >= x.start && left <= x.start + x.span && bottom >= y.start && top <= y.start + y.span;
    const shown = nodes.filter((node) => inView(node.x, node.x + BOX.width, node.y, node.y + BOX.height));
    const edges = [];
    for (const node of nodes) {
      for (const index of node.sources) {
        const source = nodes[index];
        const crosses = inView(Math.min(source.x, node.x), Math.max(source.x, node.x) + BOX.width, source.y, node.y);
        if (crosses && edges.length < MAX_EDGES_IN_VIEW) edges.push(this.edge(source, node));
      }
    }
    const picture = byId("graph");
    picture.classList.toggle("far", this.zoom < LEGIBLE_ZOOM);
    picture.setAttribute("width", this.viewport.clientWidth);
    picture.setAttribute("height", this.viewport.clientHeight);
    picture.setAttribute("viewBox", `0 0 ${x.span} ${y.span}`);
    // Moved here and not by the view box, whose floats are too coarse far down.
    this.origin = { x: x.start, y: y.start };
    picture.replaceChildren(svg("path", { d: edges.map((edge) => edge(this.origin)).join("") }));
    for (const node of shown) picture.append(this.box(node));

    if (!shown.length) return;
    const first = shown[0].index;
    byId("marker").style.left = `${(100 * first) / nodes.length}%`;
    byId("marker").style.width = `${(100 * (shown.at(-1).index + 1 - first)) / nodes.length}%`;
  }

  edge(source, node) {
    return (origin) => {
      const [from, to] = [source, node].map((end) => end.x + BOX.width / 2 - origin.x);
      const bottom = node.y - origin.y;
      const turn = bottom - (PITCH.y - BOX.height);
      const middle = (turn + bottom) / 2;
      return `M${from} ${source.y + BOX.height - origin.y}V${turn}C${from} ${middle} ${to} ${middle} ${to} ${bottom}`;
    };
  }

  box(node) {
    const room = BOX.width - 18;
    const kind = `${shortOp(node.op)} ${node.shape.join("×")}`;
    node.labels ??= [
      fitted((most) => shortName(node.name, most), 12, room),
      fitted((most) => (kind.length > most ? `${kind.slice(0, most - 1)}…` : kind), 10.5, room),
    ];
    const isInStrips = node.place >= 0 && stripsOf.has(node.name);
    const labels = this.zoom < LEGIBLE_ZOOM ? [] : [
      svg("text", { x: 9, y: 16 }, node.labels[0]),
      svg("text", { x: 9, y: 30, class: "faint" }, node.labels[1]),
      isInStrips ? svg("text", { x: BOX.width - 2, y: -3, class: "faint", "text-anchor": "end" }, "≡ in strips") : null,
    ];
    return svg("g", {
      class: classes("node", node.place === CPU && "cpu", blamed.has(node) && "blamed", isInStrips && "strips", node === this.selected && "selected"),
      style: `--colour:${colourOf(node.place)}`,
      transform: `translate(${node.x - this.origin.x} ${node.y - this.origin.y})`,
      onclick: () => this.select(node),
    }, svg("title", {}, node.name), svg("rect", { ...BOX, rx: node.place === INPUT ? 14 : 6 }), labels);
  }

  drawOverview() {
    const canvas = byId("overview").firstElementChild;
    canvas.width = canvas.clientWidth;
    canvas.height = 1;
    const pen = canvas.getContext("2d");
    const step = canvas.width / nodes.length;
    // The CPU's nodes and the culprits are drawn last, so that a single one shows among thousands.
    for (const standsOut of [false, true]) {
      for (const node of nodes) {
        if ((node.place === CPU || blamed.has(node)) !== standsOut) continue;
        pen.fillStyle = blamed.has(node) ? BLAME_COLOUR : colourOf(node.place);
        pen.fillRect(Math.floor(node.index * step), 0, Math.ceil(step) + (standsOut && step < 1 ? 1 : 0), 1);
      }
    }
  }
}
