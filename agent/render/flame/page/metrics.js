// The metrics of -M, evaluated on any frame's sums. metric_columns.cc has the same rules, and
// tests/browser/agreement_test.py holds the two to the same answers.

/**
 * @typedef {{value: number, margin: number, isUncertain: boolean}} MetricValue The value is NaN if
 * there is none.
 */

/** @type {Record<string, (a: number, b: number) => number>} */
const OPERATIONS = {
  '|': (a, b) => +(a !== 0 || b !== 0),
  '^': (a, b) => +((a !== 0) !== (b !== 0)),
  '&': (a, b) => +(a !== 0 && b !== 0),
  '<': (a, b) => +(a < b),
  '>': (a, b) => +(a > b),
  '+': (a, b) => a + b,
  '-': (a, b) => a - b,
  '*': (a, b) => a * b,
  '/': (a, b) => (b === 0 ? NaN : a / b),
  'min': Math.min,
  'max': Math.max,
};

/** @type {(formula: Formula, countOf: (event: number) => number, seconds: number) => number} */
function evaluate([operation, ...operands], countOf, seconds) {
  if (operation === 'constant') return operands[0];
  if (operation === 'count') return countOf(operands[0]);
  if (operation === 'seconds') return seconds || NaN;
  const first = evaluate(operands[0], countOf, seconds);
  if (isNaN(first)) return NaN;
  const second = evaluate(operands[operation === 'if' && first === 0 ? 2 : 1], countOf, seconds);
  return operation === 'if' || isNaN(second) ? second : OPERATIONS[operation](first, second);
}

/** @type {(metric: Metric, sums: Sums, side: number, moved?: number, by?: number) => number} */
const metricWith = (metric, sums, side, moved = 0, by = 0) => evaluate(
    metric.formula, (event) => weightIn(sums, event, side).value + (event === moved ? by : 0),
    side === NOW ? metric.now.seconds * shownTime.share : metric.base.seconds);

/** @type {(metric: Metric, side?: number) => number} The whole target's, in the time shown. */
function usualValueOf(metric, side = NOW) {
  if (side === BASE) return metric.base.ofTarget;
  return shownTime.share === 1 ? metric.now.ofTarget : metricWith(metric, whole, NOW) || 0;
}

/** @type {(metric: Metric, sums: Sums, side?: number) => MetricValue} */
function metricIn(metric, sums, side = NOW) {
  const hasCounts =
      !metric.events.length || metric.events.some((event) => weightIn(sums, event, side).value);
  const value = hasCounts ? metricWith(metric, sums, side) : NaN;
  let variance = 0;
  for (const event of isNaN(value) ? [] : metric.events) {
    const own = weightIn(sums, event, side);
    const ofTarget = (side === NOW ? metric.now : metric.base).typical[event];
    const typical = own.samples ? own : ofTarget;
    if (typical.samples >= typical.value) continue;
    const sampling = (typical.value / typical.samples) * Math.sqrt(Math.max(own.samples, 1));
    const error = Math.hypot(sampling, ofTarget.shareBeyond * own.value);
    const changes = [error, -Math.min(error, own.value / 2)].map(
        (by) => Math.abs(metricWith(metric, sums, side, event, by) - value) || 0);
    variance += Math.max(...changes) ** 2;
  }
  const margin = data.scale.deviationsInMargin * Math.sqrt(variance);
  const scale = Math.max(Math.abs(value), Math.abs(usualValueOf(metric, side)));
  const limit = metric.isFraction ? data.scale.largestMarginOfFraction :
                                    data.scale.largestRelativeMargin * scale;
  return {value, margin, isUncertain: margin > limit};
}

/** @type {(metric: Metric, value: number) => string} */
function metricNumber(metric, value) {
  if (value < 0) return `-${metricNumber(metric, -value)}`;
  if (metric.isFraction) return `${(100 * value).toFixed(1)}%`;
  return value < 100000 ? threeDigits(value) :
                          inLargestUnit(value / 1000, 1000, ['k', 'M', 'G', 'T']);
}

/** @type {(metric: Metric, sums: Sums, side?: number) => string} */
function metricText(metric, sums, side = NOW) {
  const {value, margin, isUncertain} = metricIn(metric, sums, side);
  if (isNaN(value)) return '-';
  if (!isUncertain) return metricNumber(metric, value);
  return `~${metricNumber(metric, value)}±${
      metric.isFraction ? (100 * Math.min(margin, 1)).toFixed(0) : metricNumber(metric, margin)}`;
}

/** @type {(metric: Metric, sums: Sums) => Change} */
function changeOfMetric(metric, sums) {
  const [base, now] = [BASE, NOW].map((side) => metricIn(metric, sums, side));
  const deviation = Math.hypot(base.margin, now.margin) / data.scale.deviationsInMargin;
  const isChange = Math.abs(now.value - base.value) > data.scale.noiseDeviations * deviation;
  return {base: base.value, now: now.value, verdict: isChange ? 'change' : 'noise'};
}
