// Lays the frames out, draws the rows that are in sight, and follows the mouse and the keys.

/** @typedef {{frame: Frame, x: number, width: number}} Box */

const ROW_HEIGHT = 18;
const NARROWEST = 0.5;
const CALLERS_IN_SIGHT = 3;

class Graph {
  /** @param {{zoom: (frame: Frame) => void, select: () => void, draw: () => void}} listener */
  constructor(listener) {
    this.listener = listener;
    this.scroller = element('scroller');
    this.canvas = /** @type {HTMLCanvasElement} */ (element('canvas'));
    this.details = new Details();
    this.root = Frame.root(false);
    this.focus = this.root;
    this.selected = this.root;
    /** @type {Box[][]} */
    this.rows = [];
    this.slot = 0;
    this.colouring = byPrivilege;
    /** @type {?Uint8Array} */
    this.found = null;
    /** @type {?{clientX: number, clientY: number}} */
    this.mouse = null;

    this.scroller.addEventListener('scroll', () => {
      this.draw();
      if (this.mouse)
        this.showDetailsAtMouse();
      else if (this.details.frame)
        this.showDetailsOfSelected();
    });
    this.canvas.addEventListener('mouseleave', () => {
      this.mouse = null;
      this.details.hide();
    });
    this.canvas.addEventListener('mousemove', (event) => {
      this.mouse = event;
      this.showDetailsAtMouse();
    });
    this.canvas.addEventListener('click', (event) => {
      const frame = this.frameAt(event);
      if (frame) listener.zoom(frame);
    });
    new ResizeObserver(() => this.layOut()).observe(this.scroller);
  }

  /**
   * Shows a frame at the full width, with a few of its callers above it.
   * @param {Frame} frame
   */
  zoomTo(frame) {
    const hasMoved = frame.hash !== this.focus.hash || frame.inverted !== this.focus.inverted;
    this.selected = hasMoved ? frame : this.root.follow(this.selected.trail);
    this.focus = frame;
    this.layOut();
    if (hasMoved)
      this.scroller.scrollTop = Math.max(0, frame.depth - CALLERS_IN_SIGHT) * ROW_HEIGHT;
    this.draw();
    this.details.hide();
    this.showDetailsAtMouse();
  }

  showDetailsAtMouse() {
    const frame = this.mouse && !this.scroller.hidden && this.frameAt(this.mouse);
    if (this.mouse && frame)
      this.details.show(frame, this.mouse.clientX, this.mouse.clientY);
    else
      this.details.hide();
  }

  showDetailsOfSelected() {
    const box = this.boxOf(this.selected);
    const {left, top} = this.scroller.getBoundingClientRect();
    const y = this.selected.depth * ROW_HEIGHT - this.scroller.scrollTop;
    if (box && y >= 0 && y < this.scroller.clientHeight)
      this.details.show(box.frame, left + box.x, top + y + ROW_HEIGHT / 2);
    else
      this.details.hide();
  }

  /** @param {Frame} frame */
  boxOf(frame) {
    return (this.rows[frame.depth] || []).find((box) => box.frame === frame);
  }

  get rowsInSight() {
    const {scrollTop, clientHeight} = this.scroller;
    return this.rows.slice(
        Math.floor(scrollTop / ROW_HEIGHT), Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT));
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
    // There is room to scroll the zoomed frame to the top, however little lies below it.
    const least = this.focus.depth > CALLERS_IN_SIGHT ?
        (this.focus.depth - CALLERS_IN_SIGHT) * ROW_HEIGHT + this.scroller.clientHeight :
        0;
    element('extent').style.height = `${Math.max(this.rows.length * ROW_HEIGHT, least)}px`;
    this.draw();
  }

  // A canvas as tall as a deep stack would pass the browser's limit, so it covers only the window.
  draw() {
    const {clientWidth: width, clientHeight, scrollTop} = this.scroller;
    const height = Math.min(clientHeight, this.rows.length * ROW_HEIGHT);
    Object.assign(
        this.canvas, {width: width * devicePixelRatio, height: height * devicePixelRatio});
    Object.assign(this.canvas.style, {width: `${width}px`, height: `${height}px`});
    const context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext('2d'));
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = '12px ui-monospace, monospace';
    context.strokeStyle = getComputedStyle(document.body).color;
    const letter = context.measureText('m').width;
    for (const row of this.rowsInSight) {
      for (const box of row)
        this.drawBox(context, box, box.frame.depth * ROW_HEIGHT - scrollTop, letter);
    }
    // Black within white shows on every box, in both themes.
    const box = this.selected === this.root ? null : this.boxOf(this.selected);
    for (const [strokeStyle, lineWidth] of [['#fff', 5], ['#000', 2]]) {
      Object.assign(context, {strokeStyle, lineWidth});
      if (box)
        context.strokeRect(
            box.x + 1, box.frame.depth * ROW_HEIGHT - scrollTop - 1, Math.max(box.width - 3, 1),
            ROW_HEIGHT + 2);
    }
    this.listener.draw();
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
    if (room >= 3)
      context.fillText(
          label.length > room ? `${label.slice(0, room - 1)}…` : label, x + 3, y + 13, width - 6);
    context.globalAlpha = 1;
  }

  /** @param {{clientX: number, clientY: number}} point */
  frameAt({clientX, clientY}) {
    const {left, top} = this.scroller.getBoundingClientRect();
    const row = this.rows[Math.floor((clientY - top + this.scroller.scrollTop) / ROW_HEIGHT)] || [];
    const box = row.find(({x, width}) => clientX - left >= x && clientX - left < x + width);
    return box && box.frame;
  }

  /** @param {Frame} frame */
  select(frame) {
    this.mouse = null;
    this.selected = frame;
    const {scroller} = this;
    const y = frame.depth * ROW_HEIGHT;
    scroller.scrollTop =
        Math.max(Math.min(scroller.scrollTop, y), y + ROW_HEIGHT - scroller.clientHeight);
    this.draw();
    this.showDetailsOfSelected();
    this.listener.select();
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const frame = this.boxOf(this.selected) ? this.selected : this.focus;
    const row = this.rows[frame.depth];
    const index = row.findIndex((box) => box.frame === frame);
    /** @type {Record<string, () => (Box|undefined|void)>} */
    const moves = {
      ArrowLeft: () => row[index - 1],
      ArrowRight: () => row[index + 1],
      ArrowUp: () => (this.rows[frame.depth - 1] || []).find((box) => box.frame === frame.parent),
      ArrowDown: () => (this.rows[frame.depth + 1] || [])
                           .filter((box) => box.frame.parent === frame)
                           .sort((a, b) => b.width - a.width)[0],
      Enter: () => this.listener.zoom(frame),
    };
    if (!(event.key in moves) || event.altKey) return;
    event.preventDefault();
    const box = moves[event.key]();
    if (box) this.select(box.frame);
  }
}
