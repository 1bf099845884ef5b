"use strict";

const one = selector => document.querySelector(selector);
const all = selector => [...document.querySelectorAll(selector)];

// Sorts a table by the heading that is selected. Empty cells go last either way.
function sortBy(head) {
  const sign = head.getAttribute("aria-sort") === "descending" ? 1 : -1;
  for (const other of head.parentNode.children) other.removeAttribute("aria-sort");
  head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

  const compare = (a, b) => {
    if (!a.textContent || !b.textContent) return Number(!a.textContent) - Number(!b.textContent);
    if (a.dataset.value && b.dataset.value) return sign * (a.dataset.value - b.dataset.value);
    return sign * a.textContent.localeCompare(b.textContent, "en", {numeric: true});
  };
  const body = head.closest("table").tBodies[0];
  const column = head.cellIndex;
  for (const row of [...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column]))) body.append(row);
}

// Lists only the layers of the kind or block that `button` names, or all of them if there is no button.
function listLayers(button) {
  for (const row of all(".of-layers tbody tr")) row.hidden = Boolean(button) && row.dataset[button.dataset.fold] !== button.value;
  one("#chosen").hidden = !button;
  one("#chosen b").textContent = button?.textContent ?? "";
  one("#every-layer").open = true;
  one("#every-layer").scrollIntoView({block: "nearest"});
}

function showTip(text, event) {
  const tip = one("#tip");
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = "0";  // so that it is measured at its full width
  tip.style.left = `${Math.max(Math.min(event.clientX + 14, document.documentElement.clientWidth - tip.offsetWidth - 4), 0)}px`;
  tip.style.top = `${Math.max(event.clientY - tip.offsetHeight - 10, 0)}px`;
}

class Timeline {
  static AXIS = 24;
  static LEAST_CYCLES = 20;

  constructor(canvas) {
    this.canvas = canvas;
    this.run = JSON.parse(canvas.dataset.run);
    this.tracks = this.run.tracks.map(([name, text]) => ({name, slices: Timeline.slicesOf(text)}));
    this.pitch = Math.max(Math.min(30, 600 / this.tracks.length), 11);
    this.left = 12 + 7 * Math.max(...this.tracks.map(track => track.name.length));
    canvas.style.height = `${this.pitch * this.tracks.length + Timeline.AXIS}px`;
    this.listen();
    this.show(0, this.run.cycles);
  }

  // tracks.py describes the text.
  static slicesOf(text) {
    const numbers = text.split(" ").map(Number);
    const slices = [];
    for (let at = 0, start = 0; at < numbers.length; at += 4) {
      start += numbers[at];
      slices.push({start, end: start + numbers[at + 1], layer: numbers[at + 2], busy: numbers[at + 3] / 100});
    }
    return slices;
  }

  listen() {
    const canvas = this.canvas;
    const middle = () => this.start + this.length / 2;
    one("#zoom-in").onclick = () => this.zoom(1 / 3, middle());
    one("#zoom-out").onclick = () => this.zoom(3, middle());
    one("#zoom-all").onclick = () => this.show(0, this.run.cycles);
    canvas.ondblclick = event => this.zoom(1 / 3, this.cycleAt(event));
    canvas.addEventListener("wheel", event => {
      if (!event.ctrlKey && !event.metaKey) return;  // a plain wheel scrolls the page
      event.preventDefault();
      this.zoom(2 ** Math.max(Math.min(event.deltaY / 100, 1), -1), this.cycleAt(event));
    }, {passive: false});
    canvas.onpointerdown = event => {
      this.grabbed = this.cycleAt(event);
      showTip(this.describe(event), event);
    };
    canvas.onpointermove = event => {
      const isDragged = event.buttons && this.grabbed !== undefined;
      if (isDragged) this.show(this.start + this.grabbed - this.cycleAt(event), this.length);
      else this.grabbed = undefined;
      showTip(isDragged ? "" : this.describe(event), event);
    };
    addEventListener("resize", () => this.draw());
  }

  get scale() {
    return (this.canvas.clientWidth - this.left) / this.length;
  }

  cycleAt(event) {
    return this.start + (event.clientX - this.canvas.getBoundingClientRect().left - this.left) / this.scale;
  }

  zoom(factor, around) {
    const length = Math.min(Math.max(this.length * factor, Timeline.LEAST_CYCLES), this.run.cycles);
    this.show(around - (around - this.start) * length / this.length, length);
  }

  show(start, length) {
    this.length = length;
    this.start = Math.max(Math.min(start, this.run.cycles - length), 0);
    const [first, last] = [this.start, this.start + length].map(cycle => Math.round(cycle).toLocaleString("en"));
    one("#view").textContent = `cycles ${first} to ${last}`;
    this.draw();
  }

  describe(event) {
    const track = this.tracks[Math.floor((event.clientY - this.canvas.getBoundingClientRect().top) / this.pitch)];
    const cycle = this.cycleAt(event);
    const near = reach => track?.slices.find(each => each.start - reach <= cycle && cycle < each.end + reach);
    const slice = cycle >= this.start && (near(0) ?? near(2 / this.scale));
    if (!slice) return "";
    const [first, last] = [slice.start, slice.end].map(each => each.toLocaleString("en"));
    const share = slice.busy < 1 ? `, busy ${Math.round(100 * slice.busy)}% of them` : "";
    return `${this.run.layers[slice.layer]?.[0] ?? "no layer"}\n${track.name}, cycles ${first} to ${last}${share}`;
  }

  draw() {
    const {canvas, pitch, left, scale} = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `${Math.min(pitch - 1, 12)}px system-ui, sans-serif`;
    pen.textBaseline = "middle";
    this.drawAxis(pen);
    this.tracks.forEach((track, row) => {
      pen.fillStyle = "#222";
      pen.fillText(track.name, 0, (row + 0.5) * pitch);
      for (const slice of track.slices) {
        const from = Math.max(left + (slice.start - this.start) * scale, left);
        const to = Math.min(left + (slice.end - this.start) * scale, canvas.clientWidth);
        if (to > from) this.drawSlice(pen, slice, from, to - from, row * pitch);
      }
    });
  }

  drawSlice(pen, slice, x, width, y) {
    const [name, colour] = this.run.layers[slice.layer] ?? ["", "#999"];
    pen.globalAlpha = Math.max(slice.busy, 0.15);
    pen.fillStyle = colour;
    pen.fillRect(x, y + 1.5, width > 6 ? width - 0.7 : Math.max(width, 0.2), this.pitch - 3);
    pen.globalAlpha = 1;
    if (width > 40 && pen.measureText(name).width < width - 8) {
      pen.fillStyle = "#000";
      pen.fillText(name, x + 4, y + this.pitch / 2);
    }
  }

  drawAxis(pen) {
    const least = 110 / this.scale;  // cycles between two labels
    const power = 10 ** Math.floor(Math.log10(least));
    const step = Math.max([1, 2, 5, 10].find(times => times * power >= least) * power, 1);
    const bottom = this.pitch * this.tracks.length;
    for (let cycle = Math.ceil(this.start / step) * step; cycle < this.start + this.length; cycle += step) {
      const x = this.left + (cycle - this.start) * this.scale;
      const label = cycle.toLocaleString("en");
      pen.fillStyle = "#ddd";
      pen.fillRect(x, 0, 1, bottom + Timeline.AXIS - 6);
      pen.fillStyle = "#444";
      if (x + pen.measureText(label).width + 4 < this.canvas.clientWidth) pen.fillText(label, x + 4, bottom + 12);
    }
  }
}

for (const button of all("th button")) button.parentNode.onclick = () => sortBy(button.parentNode);
for (const button of all("button[data-fold]")) button.onclick = () => listLayers(button);
one("#chosen button").onclick = () => listLayers(null);

const roofline = one("#roofline");
roofline.onpointermove = roofline.onpointerdown = event => showTip(event.target.closest("circle")?.getAttribute("aria-label"), event);
for (const drawing of all("#roofline, #timeline")) {
  drawing.onpointerleave = event => event.pointerType === "touch" || showTip("");  // a finger leaves as it lifts
}
addEventListener("scroll", () => showTip(""));
if (one("#timeline")) new Timeline(one("#timeline"));
