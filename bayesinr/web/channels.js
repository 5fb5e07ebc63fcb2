// How a page's channels are laid out: its colours, any alpha, and then any further bands.
// Band 0 means the colours with their alpha, and bands from 1 are the further ones.

/** @import { Facts } from "./types" */

/**
 * Returns the number of channels beyond the colours and alpha.
 * @param {Facts} facts
 */
export function furtherBandCount(facts) {
  return facts.channels - facts.colours - facts.hasAlpha;
}

/**
 * Returns the first channel of a band, its number of colours, and whether alpha follows them.
 * @param {Facts} facts
 * @param {number} band
 */
export function channelsOf({ colours, hasAlpha }, band) {
  if (band === 0) return { first: 0, colours, hasAlpha };
  return { first: colours + hasAlpha + band - 1, colours: 1, hasAlpha: 0 };
}

/**
 * Tells whether a band is saved as a 16-bit PNG with its samples unchanged.
 * @param {Facts} facts
 * @param {number} band
 */
export function fitsDeepPng(facts, band) {
  return facts.kind === "u" && facts.sampleBytes === 2 && band === 0;
}
