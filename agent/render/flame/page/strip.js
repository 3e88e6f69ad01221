// The timeline: a bar for each step, on which a range of time is chosen.

/** @type {(seconds: number) => string} */
const secondsText = (seconds) => String(+seconds.toFixed(3));

class Strip {
  /** @param {Timeline} steps @param {(range: ?TimeRange) => void} onChoose */
  constructor(steps, onChoose) {
    this.steps = steps;
    this.onChoose = onChoose;
    this.canvas = /** @type {HTMLCanvasElement} */ (element('strip'));
    /** @type {?TimeRange} */
    this.range = null;
    /** @type {?number} Where the pointer was pressed. */
    this.anchor = null;
    this.values = new Float64Array(steps.count);
    this.matched = new Float64Array(steps.count);
    this.title = '';

    element('timeline').hidden = false;
    element('whole-run').addEventListener('click', () => onChoose(null));
    this.unusual = /** @type {HTMLSelectElement} */ (element('unusual'));
    this.unusual.hidden = !steps.unusual.length;
    append(this.unusual, 'option', `Times that stand out (${steps.unusual.length})`);
    for (const {from, text} of steps.unusual)
      append(this.unusual, 'option', `At ${secondsText(from * steps.stepSeconds)} s: ${text}`);
    this.unusual.addEventListener('change', () => {
      const chosen = steps.unusual[this.unusual.selectedIndex - 1];
      onChoose(chosen ? {from: chosen.from, to: chosen.to} : null);
    });
    this.canvas.addEventListener('pointerdown', (event) => {
      this.canvas.setPointerCapture(event.pointerId);
      this.anchor = this.stepAt(event);
      this.dragTo(event);
    });
    this.canvas.addEventListener('pointermove', (event) => this.dragTo(event));
    this.canvas.addEventListener('lostpointercapture', () => {
      this.anchor = null;
      onChoose(this.range);
    });
    this.canvas.addEventListener('keydown', (event) => this.onKey(event));
    new ResizeObserver(() => this.draw()).observe(element('timeline'));
  }

  /** @param {MouseEvent} event */
  stepAt({clientX}) {
    const {left, width} = this.canvas.getBoundingClientRect();
    return Math.max(
        0,
        Math.min(this.steps.count - 1, Math.floor(((clientX - left) / width) * this.steps.count)));
  }

  /** @param {MouseEvent} event */
  dragTo(event) {
    if (this.anchor === null) return;
    const step = this.stepAt(event);
    this.range = {from: Math.min(this.anchor, step), to: Math.max(this.anchor, step) + 1};
    this.draw();
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const by = +(event.key === 'ArrowRight') - +(event.key === 'ArrowLeft');
    if (event.altKey || (!by && event.key !== 'Escape')) return;
    event.preventDefault();
    event.stopPropagation();
    const {from, to} = this.range || {from: -by, to: 1 - by};
    const moved = {from: event.shiftKey && this.range ? from : from + by, to: to + by};
    if (!by)
      this.onChoose(null);
    else if (moved.from >= 0 && moved.from < moved.to && moved.to <= this.steps.count)
      this.onChoose(moved);
  }

  /** @type {(range: ?TimeRange, event: number, found: ?Uint8Array) => void} */
  show(range, event, found) {
    const {entries} = this.steps;
    this.range = range;
    this.title = data.events[event].name;
    /** @type {(one?: TimeRange) => boolean} */
    const isShown = (one) => !!one && !!range && one.from === range.from && one.to === range.to;
    const {unusual} = this.steps;
    if (!isShown(unusual[this.unusual.selectedIndex - 1]))
      this.unusual.selectedIndex = unusual.findIndex(isShown) + 1;
    this.values.fill(0);
    this.matched.fill(0);
    for (let at = 0; at < entries.length; at += entrySize) {
      const [path, step, value] =
          [entries[at], entries[at + 1], entries[at + 2 + event * slotsPerEvent]];
      this.values[step] += value;
      if (found &&
          paths.names.subarray(paths.starts[path], paths.starts[path + 1])
              .some((name) => found[name]))
        this.matched[step] += value;
    }
    this.draw();
  }

  draw() {
    const {clientWidth: width, clientHeight: height} = this.canvas;
    Object.assign(
        this.canvas, {width: width * devicePixelRatio, height: height * devicePixelRatio});
    const context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext('2d'));
    context.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(document.body);
    const {count, stepSeconds, seconds} = this.steps;
    const highest = Math.max(...this.values, 1);
    /** @type {(step: number) => number} */
    const xOf = (step) => Math.round((step * width) / count);
    /** @type {(values: Float64Array, colour: string) => void} */
    const drawBars = (values, colour) => {
      context.fillStyle = colour;
      values.forEach(
          (value, step) => context.fillRect(
              xOf(step), height, Math.max(xOf(step + 1) - xOf(step), 1),
              (-(height - 4) * value) / highest));
    };
    drawBars(this.values, style.getPropertyValue('--bars'));
    drawBars(this.matched, palette[WORST]);
    const {range} = this;
    if (range) {
      Object.assign(context, {fillStyle: style.getPropertyValue('--panel'), globalAlpha: 0.7});
      context.fillRect(0, 0, xOf(range.from), height);
      context.fillRect(xOf(range.to), 0, width, height);
      Object.assign(
          context, {strokeStyle: style.getPropertyValue('--accent'), globalAlpha: 1, lineWidth: 2});
      context.strokeRect(xOf(range.from), 1, xOf(range.to) - xOf(range.from), height - 2);
    }
    element('whole-run').setAttribute('aria-disabled', String(!range));
    element('range').textContent = range ?
        `${secondsText(range.from * stepSeconds)} s to ${
            secondsText(Math.min(range.to * stepSeconds, seconds))} s` :
        `${this.title} over ${secondsText(seconds)} s. Drag to choose a time.`;
  }
}
