// Numbers as the text report writes them.

/** @param {number} value */
function threeDigits(value) {
  if (value !== 0 && value < 0.001) return value.toExponential(1);
  return value.toFixed(
      value === 0 || value >= 99.95 ? 0 :
          value >= 9.995            ? 1 :
          value >= 0.1              ? 2 :
                                      3);
}

/** @type {(value: number, step: number, units: string[]) => string} */
function inLargestUnit(value, step, units) {
  if (value < 999.5 || units.length === 1) return threeDigits(value) + units[0];
  return inLargestUnit(value / step, step, units.slice(1));
}

/** @type {(count: number, event: Counted) => string} */
function amount(count, event) {
  const value = count * event.scale;
  if (event.isSkewed) return '-';
  if (count === 0) return '0';
  if (event.unit === 'ns') return inLargestUnit(value, 1000, [' ns', ' µs', ' ms', ' s']);
  if (event.unit === 'bytes')
    return inLargestUnit(value, 1024, [' B', ' KiB', ' MiB', ' GiB', ' TiB']);
  if (event.unit) return `${threeDigits(value)} ${event.unit}`;
  if (value < 100 && !Number.isInteger(value)) return threeDigits(value);
  return value < 100000 ? value.toFixed(0) :
                          inLargestUnit(value / 1000, 1000, ['k', 'M', 'G', 'T']);
}

/** @type {(part: number, all: number) => string} */
const percent = (part, all) => `${(all ? (100 * part) / all : 0).toFixed(2)}%`;

/** @type {(ratio: Ratio, sums: Sums, side?: number) => number} Not finite without a denominator. */
function ratioIn(ratio, sums, side = NOW) {
  const numerator = weightIn(sums, ratio.numerator, side).value;
  return (ratio.factor * numerator) / weightIn(sums, ratio.denominator, side).value;
}

/** @type {(ratio: Ratio, sums: Sums, side?: number) => boolean} */
function isCertain(ratio, sums, side = NOW) {
  return !ratio.isBiased && [
    ratio.numerator, ratio.denominator
  ].every((event) => weightIn(sums, event, side).samples >= data.scale.enoughSamples);
}

/** @type {(ratio: Ratio, sums: Sums, side?: number) => string} */
function ratioText(ratio, sums, side = NOW) {
  const value = ratioIn(ratio, sums, side);
  return isFinite(value) ? (isCertain(ratio, sums, side) ? '' : '~') + threeDigits(value) : '-';
}

/** @typedef {{base: number, now: number, verdict: 'change'|'noise'|'unknown'}} Change */

/**
 * The test of agent/profile/analysis/comparison.cc.
 * @param {Sums} sums
 * @param {number} event
 * @param {(side: number) => Weight} exposureOf What the count is divided by; 0 samples if exact.
 * @returns {Change}
 */
function judge(sums, event, exposureOf) {
  const [base, now] =
      [BASE, NOW].map((side) => weightIn(sums, event, side).value / exposureOf(side).value);
  let [samples, samplesPerRate, variancePerRate, exposureVariance] = [0, 0, 0, 0];
  for (const side of [BASE, NOW]) {
    const count = weightIn(sums, event, side);
    const typical = count.value ? count : weightIn(whole, event, side);
    if (typical.value && !typical.samples) return {base, now, verdict: 'unknown'};
    const weight = typical.value ? typical.value / typical.samples : 1;
    const exposure = exposureOf(side);
    samples += count.samples;
    samplesPerRate += exposure.value / weight;
    variancePerRate += weight / exposure.value;
    if (exposure.samples) exposureVariance += 1 / exposure.samples;
  }
  const rate = samples / samplesPerRate;
  const deviation = Math.sqrt(rate * variancePerRate + rate * rate * exposureVariance);
  return {
    base,
    now,
    verdict: Math.abs(now - base) > data.scale.noiseDeviations * deviation ? 'change' : 'noise'
  };
}

/** @type {(event: number, sums: Sums) => Change} */
function changeOfRate(event, sums) {
  const {exposure, baseExposure} = data.events[event];
  return judge(
      sums, event, (side) => ({value: side === NOW ? exposure : baseExposure, samples: 0}));
}

/** @type {(ratio: Ratio, sums: Sums) => Change} */
const changeOfRatio = (ratio, sums) =>
    judge(sums, ratio.numerator, (side) => weightIn(sums, ratio.denominator, side));

/** @param {Change} change */
function changeText({base, now, verdict}) {
  if (!isFinite(base + now) || base + now === 0) return '-';
  const size = base ? `${now >= base ? '+' : ''}${(100 * (now / base - 1)).toFixed(1)}%` : 'new';
  return {change: '', noise: '~', unknown: '?'}[verdict] + size;
}

/** @type {(event: number, sums: Sums) => string} `+1.20 s (+25.0%)` */
function differenceText(event, sums) {
  const change = changeOfRate(event, sums);
  const difference = change.now - change.base;
  if (changeText(change) === '-') return '-';
  return `${difference < 0 ? '-' : '+'}${amount(Math.abs(difference), data.events[event])} (${
      changeText(change)})`;
}
