// The ways to colour a frame. flame_colours.cc has the same rules for SVG, and
// tests/browser/agreement_test.py holds the two to the same answers.

/**
 * @typedef {object} Colouring
 * @property {string} name
 * @property {string} note
 * @property {string[][]} legend Pairs of a colour and its label.
 * @property {(label: string, sums: Sums) => string} colour
 */

const {palette, grey} = data.scale;
const MIDDLE = (palette.length - 1) / 2;
const WORST = palette.length - 1;

/** @type {(factor: number, step: number) => number} */
const shade = (factor, step) =>
    MIDDLE + Math.max(-MIDDLE, Math.min(MIDDLE, Math.round(Math.log2(factor) / step)));

/** @type {(higherIsBetter: boolean, label: (steps: number) => string) => string[][]} */
function legendOf(higherIsBetter, label) {
  return palette.map((colour, index) => {
    const steps = (index - MIDDLE) * (higherIsBetter ? -1 : 1);
    return [colour, (steps === MIDDLE ? '≥ ' : steps === -MIDDLE ? '≤ ' : '') + label(steps)];
  });
}

/** @type {(ratio: Ratio, sums: Sums) => string} */
function colourOfRatio(ratio, sums) {
  const events = [ratio.numerator, ratio.denominator];
  const [cost, work] = (ratio.higherIsBetter ? events.reverse() : events).map((event) => {
    const [part, all] = [weightIn(sums, event), weightIn(whole, event)];
    const share = part.value / all.value;
    const most = share + (2 * Math.sqrt(part.samples) + 3) / all.samples;
    return {share, most, enough: part.samples >= data.scale.enoughSamples};
  });
  const step = data.scale.ratioStep;
  if (cost.enough && work.enough) return palette[shade(cost.share / work.share, step)] || grey;
  if (work.enough && shade(cost.most / work.share, step) === 0) return palette[0];
  if (cost.enough && shade(cost.share / work.most, step) === WORST) return palette[WORST];
  return grey;
}

/** @type {(ratio: Ratio) => Colouring} */
function byRatio(ratio) {
  const usual = ratioIn(ratio, whole);
  const scale = legendOf(
      ratio.higherIsBetter, (steps) => threeDigits(usual * 2 ** (steps * data.scale.ratioStep)));
  return {
    name: ratio.name,
    note: `${ratio.name}. The middle is the average, and orange is worse.`,
    legend: [...(usual > 0 && isFinite(usual) ? scale : []), [grey, 'too few samples']],
    colour: (_, sums) => colourOfRatio(ratio, sums),
  };
}

/** @type {(metric: Metric) => Colouring} */
function byMetric(metric) {
  const usual = usualValueOf(metric);
  const step = data.scale.ratioStep;
  const scale = legendOf(
      metric.higherIsBetter,
      (steps) => metricNumber(
          metric, metric.isFraction ? (steps + MIDDLE) / WORST : usual * 2 ** (steps * step)));
  return {
    name: metric.name,
    note: `${metric.name}. ${
        metric.isFraction ? 'Orange' : 'The middle is the average, and orange'} is worse.`,
    legend: [...(metric.isFraction || usual > 0 ? scale : []), [grey, 'too few samples']],
    colour(_, sums) {
      const {value, isUncertain} = metricIn(metric, sums);
      const index =
          metric.isFraction ? Math.round(Math.min(value, 1) * WORST) : shade(value / usual, step);
      return (!isUncertain && palette[metric.higherIsBetter ? WORST - index : index]) || grey;
    },
  };
}

/**
 * @type {(name: string, higherIsBetter: boolean, changeIn: (sums: Sums) => Change) => Colouring}
 */
function byChange(name, higherIsBetter, changeIn) {
  const step = data.scale.changeStep;
  const scale = legendOf(
      higherIsBetter,
      (steps) => `${steps > 0 ? '+' : ''}${(100 * (2 ** (steps * step) - 1)).toFixed(0)}%`);
  return {
    name: `change in ${name}`,
    note: `Change in ${name} since the base. Orange is worse.` +
        (changeIn(whole).verdict === 'unknown' ?
             ' Samples were not counted, so any change may be noise.' :
             ''),
    legend: [...scale, [grey, 'within noise']],
    colour(_, sums) {
      const {base, now, verdict} = changeIn(sums);
      return (verdict !== 'noise' &&
              palette[shade(higherIsBetter ? base / now : now / base, step)]) ||
          grey;
    },
  };
}

/** @type {Colouring} */
const byPrivilege = {
  name: 'user or kernel',
  note: data.ratios.length || data.metrics.length || hasBase ?
      '' :
      'Record a group, such as {cycles,instructions}, to colour by a ratio.',
  legend: [[palette[MIDDLE + 1], 'user'], [palette[MIDDLE - 1], 'kernel']],
  colour: (label) => palette[MIDDLE + (kernelNames.has(label) ? -1 : 1)],
};

const LIMITS = [
  ['frontend_bound', 'fetching instructions', '#c9a0dc'],
  ['bad_speculation', 'wrong guesses', palette[MIDDLE]],
  ['backend_bound', 'memory or arithmetic', palette[WORST]],
  ['retiring', 'useful work', palette[0]],
  ['smt_contention', 'the core\'s other thread', '#8fbf9f'],
];

/**
 * @returns {Colouring[]} One if the profile has the top-down metrics, of which only AMD has the
 *     last.
 */
function byTopDown() {
  const limits = LIMITS.filter(([name]) => data.metrics.some((metric) => metric.name === name));
  const metrics = limits.flatMap(([name]) => data.metrics.filter((metric) => metric.name === name));
  return !LIMITS.slice(0, -1).every((limit) => limits.includes(limit)) ? [] : [{
    name: 'top-down: what limits it',
    note: 'The largest of the top-down shares.',
    legend: [...limits.map(([, label, colour]) => [colour, label]), [grey, 'too few samples']],
    colour(_, sums) {
      const shares = metrics.map((metric) => metricIn(metric, sums));
      const largest = shares.findIndex(({value}) => shares.every((other) => value >= other.value));
      return largest < 0 || shares[largest].isUncertain ? grey : LIMITS[largest][2];
    },
  }];
}

/** @returns {Colouring[]} Their scales are those of the time that is shown. */
function makeColourings() {
  const changes = !hasBase ? [] : [
    ...data.events.map(
        ({name, perSecond}, event) => byChange(
            perSecond ? `${name} per second` : name, false, (sums) => changeOfRate(event, sums))),
    ...data.ratios.map(
        (ratio) =>
            byChange(ratio.name, ratio.higherIsBetter, (sums) => changeOfRatio(ratio, sums))),
    ...data.metrics.map(
        (metric) =>
            byChange(metric.name, metric.higherIsBetter, (sums) => changeOfMetric(metric, sums))),
  ];
  return [
    ...changes, ...data.ratios.map(byRatio), ...data.metrics.map(byMetric), ...byTopDown(),
    byPrivilege
  ];
}

/** @param {number} event The width. @returns {number} An index of a colouring. */
function firstColouringFor(event) {
  if (data.colouringMetric !== null)
    return (hasBase ? data.events.length : 0) + data.ratios.length + data.colouringMetric;
  if (hasBase) return event;
  const own = data.ratios.findIndex((ratio) => ratio.numerator === event);
  return own >= 0 ? own :
                    Math.max(0, data.ratios.findIndex((ratio) => ratio.denominator === event));
}
