// Reading a decoded page's samples of any type, and narrowing them to the 8 bits of a screen.
import { channelsOf } from "./channels.js";

/** @import { Facts, Levels, Page } from "./types" */

// The key is a kind of sample and its bytes, as numpy writes them. Half floats are read as bits.
const ARRAY_TYPES = {
  b1: Uint8Array,
  u1: Uint8Array,
  u2: Uint16Array,
  u4: Uint32Array,
  u8: BigUint64Array,
  i1: Int8Array,
  i2: Int16Array,
  i4: Int32Array,
  i8: BigInt64Array,
  f2: Uint16Array,
  f4: Float32Array,
  f8: Float64Array,
};

/**
 * Returns the value of an IEEE half float, or NaN if it is not finite.
 * @param {number} bits
 */
function fromHalfFloat(bits) {
  const sign = bits >> 15 ? -1 : 1;
  const exponent = (bits >> 10) & 31;
  const mantissa = bits & 1023;
  if (exponent === 31) return NaN;
  if (exponent === 0) return sign * mantissa * 2 ** -24;
  return sign * (1024 + mantissa) * 2 ** (exponent - 25);
}

/**
 * Returns a function that gives a page's sample by its index, counted by row, column and channel.
 * @param {Facts} facts
 * @param {ArrayBuffer} memory
 * @param {number} address
 * @returns {(index: number) => number}
 */
export function sampleReader(facts, memory, address) {
  const type = /** @type {keyof ARRAY_TYPES} */ (facts.kind + facts.sampleBytes);
  const count = facts.height * facts.width * facts.channels;
  const samples = new ARRAY_TYPES[type](memory, address, count);
  if (type === "f2") return (index) => fromHalfFloat(Number(samples[index]));
  return (index) => Number(samples[index]);
}

/**
 * Returns the mean of one channel over a square, which is cut off at the page's edges.
 * @param {Page} page
 * @param {number} channel
 * @param {number} top
 * @param {number} left
 * @param {number} side
 */
function meanOfSquare({ facts, sampleAt }, channel, top, left, side) {
  const bottom = Math.min(top + side, facts.height);
  const right = Math.min(left + side, facts.width);
  let sum = 0;
  for (let row = top; row < bottom; row++) {
    for (let column = left; column < right; column++) {
      sum += sampleAt((row * facts.width + column) * facts.channels + channel);
    }
  }
  return sum / ((bottom - top) * (right - left));
}

/**
 * Returns a band in 8 bits, with its shape. Its colours are stretched between the levels.
 * @param {Page} page
 * @param {number} band
 * @param {Levels} levels
 * @param {number} shrink Each square of this many pixels a side becomes one pixel.
 */
export function narrowToBytes(page, band, { black, white }, shrink) {
  const { first, colours, hasAlpha } = channelsOf(page.facts, band);
  const channels = colours + hasAlpha;
  const height = Math.ceil(page.facts.height / shrink);
  const width = Math.ceil(page.facts.width / shrink);
  const colourScale = 255 / (white - black || 1);
  const opaque = 2 ** (8 * page.facts.sampleBytes) - 1;
  const bytes = new Uint8ClampedArray(height * width * channels);
  let index = 0;
  for (let row = 0; row < height; row++) {
    for (let column = 0; column < width; column++) {
      for (let channel = 0; channel < channels; channel++) {
        const mean = meanOfSquare(page, first + channel, row * shrink, column * shrink, shrink);
        bytes[index] = channel < colours ? (mean - black) * colourScale : (255 * mean) / opaque;
        index++;
      }
    }
  }
  const layout = { height, width, channels, colours, hasAlpha, sampleBytes: 1 };
  return { bytes: new Uint8Array(bytes.buffer), layout };
}
