// Lays the frames out, draws the rows that are in sight, and follows the mouse and the keys.

/** @typedef {{frame: Frame, x: number, width: number}} Box */

const ROW_HEIGHT = 18;
const NARROWEST = 0.5;

class Graph {
  /** @param {() => void} onZoom */
  constructor(onZoom) {
    this.onZoom = onZoom;
    this.scroller = element('scroller');
    this.canvas = /** @type {HTMLCanvasElement} */ (element('canvas'));
    this.details = new Details();
    this.root = Frame.root(false);
    this.focus = this.root;
    /** @type {?Frame} */
    this.selected = null;
    /** @type {Box[][]} */
    this.rows = [];
    this.slot = 0;
    this.colouring = byPrivilege;
    /** @type {?Uint8Array} */
    this.found = null;

    this.scroller.addEventListener('scroll', () => this.draw());
    this.scroller.addEventListener('keydown', (event) => this.onKey(event));
    this.canvas.addEventListener('mouseleave', () => this.details.hide());
    this.canvas.addEventListener('mousemove', (event) => {
      const frame = this.frameAt(event);
      if (frame) this.details.show(frame, event.clientX, event.clientY);
      else this.details.hide();
    });
    this.canvas.addEventListener('click', (event) => {
      const frame = this.frameAt(event);
      if (frame) this.zoom(frame);
    });
    addEventListener('resize', () => this.layOut());
  }

  /** @param {boolean} inverted */
  setInverted(inverted) {
    if (inverted === this.root.inverted) return;
    this.focus = this.root = Frame.root(inverted);
    this.selected = null;
    this.scroller.scrollTop = 0;
  }

  /** @param {Frame} frame */
  zoom(frame) {
    this.selected = this.focus = frame;
    this.details.hide();
    this.layOut();
    this.onZoom();
  }

  layOut() {
    const width = this.scroller.clientWidth - 4;
    this.rows = [];
    for (let /** @type {?Frame} */ frame = this.focus; frame; frame = frame.parent) {
      this.rows[frame.depth] = [{frame, x: 0, width}];
    }
    const pixels = width / this.focus.sum(this.slot);
    for (let depth = this.focus.depth; isFinite(pixels); depth++) {
      /** @type {Box[]} */
      const row = [];
      for (const box of this.rows[depth]) {
        let x = box.x;
        for (const frame of box.frame.children) {
          const own = frame.sum(this.slot) * pixels;
          if (own >= NARROWEST) row.push({frame, x, width: own});
          x += own;
        }
      }
      if (!row.length) break;
      this.rows.push(row);
    }
    element('extent').style.height = `${this.rows.length * ROW_HEIGHT}px`;
    this.draw();
  }

  // A canvas as tall as a deep stack would pass the browser's limit, so it covers only the window.
  draw() {
    const {clientWidth: width, clientHeight, scrollTop} = this.scroller;
    const height = Math.min(clientHeight, this.rows.length * ROW_HEIGHT);
    Object.assign(this.canvas, {width: width * devicePixelRatio, height: height * devicePixelRatio});
    Object.assign(this.canvas.style, {width: `${width}px`, height: `${height}px`});
    const context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext('2d'));
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = '12px ui-monospace, monospace';
    context.strokeStyle = getComputedStyle(document.body).color;
    context.lineWidth = 2;
    const letter = context.measureText('m').width;
    const last = Math.min(this.rows.length, (scrollTop + height) / ROW_HEIGHT);
    for (let depth = Math.floor(scrollTop / ROW_HEIGHT); depth < last; depth++) {
      for (const box of this.rows[depth]) this.drawBox(context, box, depth * ROW_HEIGHT - scrollTop, letter);
    }
  }

  /** @type {(context: CanvasRenderingContext2D, box: Box, y: number, letter: number) => void} */
  drawBox(context, {frame, x, width}, y, letter) {
    const faded = this.found ? !this.found[frame.name] : frame.depth < this.focus.depth;
    const {label} = frame;
    context.globalAlpha = faded ? 0.25 : 1;
    context.fillStyle = this.colouring.colour(label, frame.sums);
    context.fillRect(x, y, width > 3 ? width - 1 : width, ROW_HEIGHT - 1);
    context.globalAlpha = faded ? 0.7 : 1;
    context.fillStyle = faded ? context.strokeStyle : '#000';
    const room = Math.floor((width - 6) / letter);
    if (room >= 3) context.fillText(label.length > room ? `${label.slice(0, room - 1)}…` : label, x + 3, y + 13, width - 6);
    context.globalAlpha = 1;
    if (frame === this.selected) context.strokeRect(x + 1, y + 1, Math.max(width - 3, 1), ROW_HEIGHT - 3);
  }

  /** @param {MouseEvent} event */
  frameAt({offsetX, offsetY}) {
    const row = this.rows[Math.floor((offsetY + this.scroller.scrollTop) / ROW_HEIGHT)] || [];
    const box = row.find(({x, width}) => offsetX >= x && offsetX < x + width);
    return box && box.frame;
  }

  /** @param {Box} box */
  select({frame, x}) {
    this.selected = frame;
    const {scroller} = this;
    const y = frame.depth * ROW_HEIGHT;
    scroller.scrollTop = Math.max(Math.min(scroller.scrollTop, y), y + ROW_HEIGHT - scroller.clientHeight);
    this.draw();
    const {left, top} = scroller.getBoundingClientRect();
    this.details.show(frame, left + x, top + y - scroller.scrollTop + ROW_HEIGHT / 2);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const isShown = this.selected && (this.rows[this.selected.depth] || []).some((box) => box.frame === this.selected);
    const frame = (isShown && this.selected) || this.focus;
    const row = this.rows[frame.depth];
    const index = row.findIndex((box) => box.frame === frame);
    /** @type {Record<string, () => (Box|undefined|void)>} */
    const moves = {
      ArrowLeft: () => row[index - 1],
      ArrowRight: () => row[index + 1],
      ArrowUp: () => (this.rows[frame.depth - 1] || []).find((box) => box.frame === frame.parent),
      ArrowDown: () => (this.rows[frame.depth + 1] || [])
          .filter((box) => box.frame.parent === frame).sort((a, b) => b.width - a.width)[0],
      Enter: () => this.zoom(frame),
    };
    if (!(event.key in moves) || event.altKey) return;
    event.preventDefault();
    const box = moves[event.key]();
    if (box) this.select(box);
  }
}
