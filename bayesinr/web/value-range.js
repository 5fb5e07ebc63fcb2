// Finding the range of values that a deep page really uses.
//
// Two things would otherwise squeeze a picture into a sliver of its range. A no-data value such as
// -9999 may fill half of the page, and is known by being one common value far from all the others.
// A hot or dead pixel is known by standing alone, where a star or a spot of dye has neighbours.
import { channelsOf } from "./channels.js";

/** @import { Page, ValueRange } from "./types" */
/** @typedef {{low: number, high: number}} Interval */

const SAMPLED_PIXELS = 100000; // The percentiles are taken from about this many pixels.
const RARE_SHARE = 0.002; // This share of the values at each end is not counted as usual.
const MOST_NO_DATA_VALUES = 3; // This many are looked for at each end.
const FULL_DEPTH_THRESHOLD = 2 ** 14; // A sensor of up to 14 bits gives no value above this.

/**
 * Calls `visit` with each finite value of a band's colours in every `stride`-th pixel, and with the
 * value of the same colour that was met before it.
 * @param {Page} page
 * @param {number} band
 * @param {number} stride
 * @param {(value: number, previous: number) => void} visit
 */
function forEachValue({ facts, sampleAt }, band, stride, visit) {
  const { first, colours } = channelsOf(facts, band);
  const pixelCount = facts.height * facts.width;
  for (let colour = 0; colour < colours; colour++) {
    let previous = NaN;
    for (let pixel = 0; pixel < pixelCount; pixel += stride) {
      const value = sampleAt(pixel * facts.channels + first + colour);
      if (!Number.isFinite(value)) continue;
      visit(value, previous);
      previous = value;
    }
  }
}

/**
 * Returns the finite values of pixels that are spread over a band, in ascending order.
 * @param {Page} page
 * @param {number} band
 */
function sortedSample(page, band) {
  // An odd stride does not keep to the same columns of a page whose width is a power of two.
  const stride = Math.floor((page.facts.height * page.facts.width) / SAMPLED_PIXELS) | 1;
  /** @type {number[]} */
  const values = [];
  forEachValue(page, band, stride, (value) => values.push(value));
  return Float64Array.from(values).sort();
}

/**
 * Returns the least and the greatest of some sorted values, leaving out the rare ones at each end.
 * @param {Float64Array} sorted
 * @returns {Interval}
 */
function usualEnds(sorted) {
  const rareCount = Math.floor(RARE_SHARE * sorted.length);
  return { low: sorted[rareCount], high: sorted[sorted.length - 1 - rareCount] };
}

/**
 * Tells whether one value makes up more than the rare share of some sorted values.
 * @param {Float64Array} sorted
 * @param {number} value
 */
function isCommon(sorted, value) {
  const count = sorted.lastIndexOf(value) - sorted.indexOf(value) + 1;
  return count > RARE_SHARE * sorted.length;
}

/**
 * Returns the no-data values among some sorted values, and the interval that the others usually
 * keep to. A no-data value is common, and is further from the others than they are wide.
 * @param {Float64Array} sorted
 */
function separateNoData(sorted) {
  const noData = [];
  for (let round = 0; round < MOST_NO_DATA_VALUES; round++) {
    const { low, high } = usualEnds(sorted);
    const innerStart = sorted.lastIndexOf(low) + 1;
    const innerEnd = sorted.indexOf(high);
    if (innerStart >= innerEnd) break;
    const inner = usualEnds(sorted.subarray(innerStart, innerEnd));
    const width = inner.high - inner.low;
    if (width === 0) break;
    const isLowNoData = inner.low - low > width && isCommon(sorted, low);
    const isHighNoData = high - inner.high > width && isCommon(sorted, high);
    if (isLowNoData) noData.push(low);
    if (isHighNoData) noData.push(high);
    sorted = sorted.subarray(isLowNoData ? innerStart : 0, isHighNoData ? innerEnd : sorted.length);
  }
  return { noData, usual: usualEnds(sorted) };
}

/**
 * Returns the least and the greatest of a band's values, without no-data values and faulty pixels.
 * @param {Page} page
 * @param {number} band
 * @param {Interval} plausible A value outside this counts only beside another that is outside too.
 * @param {number[]} noData
 */
function extremesInUse(page, band, plausible, noData) {
  let least = Infinity;
  let most = -Infinity;
  forEachValue(page, band, 1, (value, previous) => {
    if (value >= plausible.low && value <= plausible.high) {
      least = Math.min(least, value);
      most = Math.max(most, value);
      return;
    }
    // A run of one value is a hole in the data, even if it is too small to be common.
    if (value === previous || noData.includes(value) || noData.includes(previous)) return;
    const lesser = Math.min(value, previous);
    const greater = Math.max(value, previous);
    if (lesser > plausible.high) most = Math.max(most, lesser);
    if (greater < plausible.low) least = Math.min(least, greater);
  });
  return { least, most };
}

/**
 * Returns the values that a band's sliders span, and the levels at which the band is first shown.
 * @param {Page} page
 * @param {number} band
 * @returns {ValueRange}
 */
export function valueRangeOf(page, band) {
  const sorted = sortedSample(page, band);
  if (!sorted.length) return { least: 0, most: 1, automatic: { black: 0, white: 1 } };
  const { noData, usual } = separateNoData(sorted);
  const isFlat = usual.low === usual.high; // Then the rare values are all that there is to see.
  const margin = isFlat ? Infinity : usual.high - usual.low;
  const plausible = { low: usual.low - margin, high: usual.high + margin };
  const { least, most } = extremesInUse(page, band, plausible, noData);

  // Colour that uses all of its 16 bits is a developed photo, and is shown as it is.
  const { kind, sampleBytes, colours } = page.facts;
  const isDeepColour = kind === "u" && sampleBytes === 2 && colours === 3 && band === 0;
  if (isDeepColour && most > FULL_DEPTH_THRESHOLD) {
    return { least: 0, most: 65535, automatic: { black: 0, white: 65535 } };
  }
  if (isFlat) return { least, most, automatic: { black: least, white: most } };
  return { least, most, automatic: { black: usual.low, white: usual.high } };
}
