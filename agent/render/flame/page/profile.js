// The profile that the page was written with.

/**
 * @typedef {{name: string, unit: string, scale: number, exposure: number, baseExposure: number,
 *            perSecond: boolean, isWait: boolean, isShown: boolean, isSkewed: boolean}} Counted
 * @typedef {{name: string, numerator: number, denominator: number, factor: number,
 *            higherIsBetter: boolean, isBiased: boolean}} Ratio
 * @typedef {[string, ...any[]]} Formula An operation, and then its operands.
 * @typedef {{seconds: number, ofTarget: number,
 *            typical: Record<number, Weight & {shareBeyond: number}>}} MetricSide
 * @typedef {{name: string, formula: Formula, events: number[], now: MetricSide, base: MetricSide,
 *            isFraction: boolean, higherIsBetter: boolean, isDetail: boolean}} Metric
 * @typedef {{palette: string[], grey: string, ratioStep: number, changeStep: number,
 *            enoughSamples: number, noiseDeviations: number, deviationsInMargin: number,
 *            largestRelativeMargin: number, largestMarginOfFraction: number}} ScaleRules
 * @typedef {{value: number, samples: number}} Weight
 * @typedef {Float64Array} Sums For each event, its value and samples; then the base's, if any.
 * @typedef {{from: number, to: number}} TimeRange In steps; `to` is the first that is left out.
 * @typedef {object} Timeline
 * @property {number} stepSeconds
 * @property {number} seconds
 * @property {number} count Of steps.
 * @property {number[]} entries Each is a path, a step and its Sums.
 * @property {(TimeRange & {text: string})[]} unusual
 *
 * @typedef {object} Data
 * @property {string} title
 * @property {?string} baseTitle
 * @property {string[]} header
 * @property {string[]} warnings
 * @property {Counted[]} events
 * @property {Ratio[]} ratios
 * @property {Metric[]} metrics
 * @property {?number} colouringMetric The metric to start with.
 * @property {number} width The event to start with.
 * @property {ScaleRules} scale
 * @property {string[]} names Sorted.
 * @property {number[]} inKernel For each name, 1 or 0.
 * @property {number} pathCount
 * @property {number[]} frames For each path: how many of its first names are labels, not functions;
 *     how many it shares with the path before; how many follow; and those, as indexes into `names`.
 * @property {number[]} weights The Sums of each path.
 * @property {[number[], number][]} threadCounts By the labels that paths begin with.
 * @property {?Timeline} timeline
 * @property {{path: string, text: [number, string][]}[]} files The text is that of some lines.
 * @property {[number, number[][]][]} lines By a function's name, its sampled lines. Each is a
 *     file and a line, and then each event's self and total value.
 */

/** @type {(id: string) => HTMLElement} */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {Data} */
const data = JSON.parse(element('data').textContent || '');
const hasBase = data.baseTitle !== null;
const NOW = 0;
const BASE = 2;
const slotsPerEvent = hasBase ? 4 : 2;
const slotCount = data.events.length * slotsPerEvent;

/** @type {(sums: Sums, event: number, side?: number) => Weight} */
function weightIn(sums, event, side = NOW) {
  const slot = event * slotsPerEvent + side;
  return {value: sums[slot], samples: sums[slot + 1]};
}

/** Path N has the names from `starts[N]` up to `starts[N + 1]`. */
function unpackPaths() {
  const packed = data.frames;
  const starts = new Uint32Array(data.pathCount + 1);
  const labels = new Uint8Array(data.pathCount);
  for (let path = 0, at = 0; path < data.pathCount; path++, at += 3 + packed[at + 2]) {
    labels[path] = packed[at];
    starts[path + 1] = starts[path] + packed[at + 1] + packed[at + 2];
  }
  const names = new Uint32Array(starts[data.pathCount]);
  for (let path = 0, at = 0; path < data.pathCount; path++, at += 3 + packed[at + 2]) {
    const shared = packed[at + 1];
    if (shared) names.copyWithin(starts[path], starts[path - 1], starts[path - 1] + shared);
    for (let i = 0; i < packed[at + 2]; i++) names[starts[path] + shared + i] = packed[at + 3 + i];
  }
  return {starts, labels, names, weights: new Float64Array(data.weights.length)};
}
const paths = unpackPaths();

/** @type {(sums: Sums, path: number, offset?: number) => void} */
function addPath(sums, path, offset = 0) {
  for (let slot = 0; slot < slotCount; slot++) {
    sums[offset + slot] += paths.weights[path * slotCount + slot];
  }
}

const kernelNames = new Set(data.names.filter((_, name) => data.inKernel[name]));

/** @type {Sums} */
const whole = new Float64Array(slotCount);
const timeline = data.timeline;
const entrySize = 2 + slotCount;
/** The part of the run that the weights are of. */
const shownTime = {
  share: 1
};

/** @param {?TimeRange} range Null is the whole run. */
function weighPaths(range) {
  shownTime.share = 1;
  if (timeline && range) {
    const {entries, stepSeconds, seconds} = timeline;
    shownTime.share =
        (Math.min(range.to * stepSeconds, seconds) - range.from * stepSeconds) / seconds;
    paths.weights.fill(0);
    for (let at = 0; at < entries.length; at += entrySize) {
      if (entries[at + 1] < range.from || entries[at + 1] >= range.to) continue;
      for (let slot = 0; slot < slotCount; slot++)
        paths.weights[entries[at] * slotCount + slot] += entries[at + 2 + slot];
    }
  } else {
    paths.weights.set(data.weights);
  }
  whole.fill(0);
  for (let path = 0; path < data.pathCount; path++) addPath(whole, path);
}
