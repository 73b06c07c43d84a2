// One scan: its frames as they arrive from the server, and how a slice of it is drawn.

import {ask, colour, surface, tell} from "./page.js";

const LEVELS = 4095;
const plane = document.createElement("canvas");

export class Cine {
  constructor(subject, facts, arrived) {
    Object.assign(this, {subject, arrived, slice: facts.order[Math.floor(facts.order.length / 3)]}, facts);
    this.pictures = new Map();
    this.outlines = new Map();
    this.fit();
  }

  get length() { return this.shape[3]; }

  fit() {
    this.zoom = 1;
    this.pan = [0, 0];
    this.setWindow(LEVELS / 4, LEVELS / 2);
  }

  setWindow(level, width) {
    [this.level, this.width] = [level, Math.max(width, 20)];
    this.greys = Uint8ClampedArray.from({length: LEVELS + 1}, (_, value) => 255 * ((value - level) / this.width + 0.5));
  }

  // Fetch a frame's pictures and outlines, once.
  load(frame) {
    const query = {subject: this.subject, stem: this.stem, frame};
    const fetched = (store, path, read) => {
      if (!store.has(frame)) {
        const entry = {};
        entry.ready = ask(path, query).then(read).then(
          value => { entry.value = value; this.arrived(this, frame); },
          error => { this.failed = true; tell(error.message); });
        store.set(frame, entry);
      }
      return store.get(frame).ready;
    };
    return Promise.all([
      fetched(this.pictures, "api/picture", async response => new Uint16Array(await response.arrayBuffer())),
      fetched(this.outlines, "api/outlines", response => response.json()),
    ]);
  }

  has(frame) { return Boolean(this.pictures.get(frame)?.value && this.outlines.get(frame)?.value); }

  outlinesOf(frame, slice) { return this.outlines.get(frame)?.value?.[slice]; }

  // Take the server's new facts, and forget the outlines that may have changed.
  update(facts) {
    for (const frame of [...this.corrected, ...facts.corrected]) this.outlines.delete(frame);
    this.corrected = facts.corrected;
  }

  // From the scan's pixels to a canvas's. The large picture also has the reader's zoom and pan.
  matrix(canvas, large) {
    const [[x, y], [width, height]] = this.box, [[a, c], [b, d]] = this.turn;
    const across = Math.abs(a * width + c * height), down = Math.abs(b * width + d * height);
    const scale = Math.min(canvas.clientWidth / across, canvas.clientHeight / down) * (large ? this.zoom : 1);
    const [panX, panY] = large ? this.pan : [0, 0];
    return new DOMMatrix().translate(canvas.clientWidth / 2, canvas.clientHeight / 2).scale(scale).translate(panX, panY)
      .multiply(new DOMMatrix([a, b, c, d, 0, 0])).translate(-x - width / 2, -y - height / 2);
  }

  pixelAt(canvas, event, large) {
    const {left, top} = canvas.getBoundingClientRect();
    const point = this.matrix(canvas, large).inverse().transformPoint({x: event.clientX - left, y: event.clientY - top});
    return [point.x, point.y];
  }

  // `crossed` is the stack's slice to mark, and `stroke` the line that the reader is drawing.
  draw(canvas, frame, slice, {large, outlined, caption, crossed, stroke}) {
    this.load(frame);
    if (!this.has(frame)) return;
    const [context, width, height] = surface(canvas), matrix = this.matrix(canvas, large);
    const trace = (points, style, weight, closed) => {
      const path = new Path2D();
      for (let index = 0; index < points.length; index += 2) {
        const {x, y} = matrix.transformPoint({x: points[index], y: points[index + 1]});
        path.lineTo(x, y);
      }
      if (closed) path.closePath();
      Object.assign(context, {strokeStyle: style, lineWidth: weight, lineJoin: "round"});
      context.stroke(path);
    };
    context.save();
    context.setTransform(context.getTransform().multiply(matrix));
    context.drawImage(this.image(frame, slice), -0.5, -0.5);
    context.restore();
    if (outlined) {
      this.lines.forEach(([a, b, c], index) => {
        const norm = a * a + b * b, [x, y] = [-a * c / norm, -b * c / norm], far = 2000 / Math.sqrt(norm);
        const ends = [x - b * far, y + a * far, x + b * far, y - a * far];
        trace(ends, index === crossed ? "#fff176" : "#ffffff38", index === crossed ? 1.5 : 1);
      });
      for (const [name, lines] of Object.entries(this.outlinesOf(frame, slice))) {
        for (const line of lines) trace(line, colour(name), large ? 1.8 : caption ? 1.2 : 0.9, true);
      }
    }
    if (stroke) trace(stroke.flat(), "#fff", 2);
    if (!caption) return;
    Object.assign(context, {fillStyle: "#fff", shadowColor: "#000", shadowBlur: 3, textBaseline: "middle"});
    context.fillText(caption, 6, 12);
    const places = [[width - 15, height / 2], [width / 2, 12], [15, height / 2], [width / 2, height - 10]];
    Object.assign(context, {fillStyle: "#fff176", textAlign: "center"});
    this.letters.forEach((letters, index) => context.fillText(letters, ...places[index]));
  }

  image(frame, slice) {
    const [width, height] = this.shape, size = width * height;
    const values = this.pictures.get(frame).value.subarray(slice * size, (slice + 1) * size);
    const image = new ImageData(width, height), pixels = new Uint32Array(image.data.buffer);
    for (let index = 0; index < size; index++) pixels[index] = 0xff000000 | this.greys[values[index]] * 0x010101;
    Object.assign(plane, {width, height}).getContext("2d").putImageData(image, 0, 0);
    return plane;
  }

  // The stack's slice that passes nearest to a pixel of this plane.
  sliceAt([x, y]) {
    const distances = this.lines.map(([a, b, c]) => Math.abs(a * x + b * y + c));
    return distances.indexOf(Math.min(...distances));
  }
}
