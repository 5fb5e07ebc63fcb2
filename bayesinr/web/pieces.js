// The worker's side of sharing a file's tiles or strips, its *pieces*, with other workers.
// decoder/src/pieces.c is the other half of this file.
//
// A page that is opened from disk cannot share memory, and a worker cannot wait for a message in
// the middle of a call. So a shared file is opened three times, each with its own plan:
//
// 1. One worker stops at the first pieces that are worth sharing, and offers them to the page.
// 2. Each worker decodes a range of those pieces, and stops to hand over the bytes that they wrote.
// 3. The first worker takes all those bytes in place of the pieces, and finishes the picture.

/** @import { Offer, PiecePlan, Span } from "./types" */

const WORD_BYTES = 4;
const LEAST_SHARED_SECONDS = 0.25; // Starting other workers takes about half of this.
const MOST_SHARED_BYTES = 2 ** 30; // Each worker holds the file and all the outputs.

/** This is thrown through the C code, to stop it where a plan ends with a reply to the page. */
export class Handover extends Error {
  /** @param {{offer: Offer} | {spans: Span[]}} reply */
  constructor(reply) {
    super();
    this.reply = reply;
  }
}

/**
 * Returns the buffers of some spans, which a message can take over with no copy.
 * @param {Span[]} spans
 */
export function buffersOf(spans) {
  return spans.map((span) => span.bytes.buffer);
}

/**
 * Returns the whole words at the start of some bytes, which must begin on a word's boundary.
 * @param {Uint8Array} bytes
 */
function wordsOf(bytes) {
  if (bytes.length < WORD_BYTES) return new Int32Array(); // A lone flag may lie anywhere.
  return new Int32Array(bytes.buffer, bytes.byteOffset, Math.floor(bytes.length / WORD_BYTES));
}

/**
 * Returns a copy of an output without the words of zeros at its ends.
 * @param {Uint8Array} bytes
 * @param {number} output It is the output's number.
 * @returns {Span}
 */
function writtenSpanOf(bytes, output) {
  const words = wordsOf(bytes);
  let first = 0;
  while (first < words.length && words[first] === 0) first++;
  const start = WORD_BYTES * first;
  const lastBytes = bytes.subarray(WORD_BYTES * words.length);
  if (lastBytes.some(Boolean)) return { output, start, bytes: bytes.slice(start) };
  let stop = words.length;
  while (stop > first && words[stop - 1] === 0) stop--;
  return { output, start, bytes: bytes.slice(start, WORD_BYTES * stop) };
}

/**
 * Sets in one array all the bits that are set in another.
 * @template {Uint8Array | Int32Array} T
 * @param {T} target
 * @param {T} source
 */
function addBits(target, source) {
  for (let index = 0; index < source.length; index++) target[index] |= source[index];
}

/**
 * Adds a span to its output. Spans may overlap, but no two have different values at a byte unless
 * one of them is zero.
 * @param {Uint8Array} output
 * @param {Span} span
 */
function mergeSpan(output, { start, bytes }) {
  const target = output.subarray(start, start + bytes.length);
  const words = wordsOf(bytes);
  addBits(wordsOf(target), words);
  addBits(target.subarray(words.byteLength), bytes.subarray(words.byteLength));
}

/** This carries out a plan during one call of the decoder. It applies to one set of pieces only. */
export class PieceExchange {
  #plan;
  #fileSize;
  #isAtPlannedPieces = false;

  /**
   * @param {PiecePlan | undefined} plan Without one, all pieces are decoded here.
   * @param {number} fileSize
   */
  constructor(plan, fileSize) {
    this.#plan = plan;
    this.#fileSize = fileSize;
  }

  /**
   * Returns the first piece to decode and the one to stop at, or throws to offer them all.
   * @param {number} name
   * @param {number} count
   * @param {number} seconds One worker would take roughly this long.
   * @param {number} outputBytes
   */
  choose(name, count, seconds, outputBytes) {
    const plan = this.#plan;
    const fitting = Math.floor(MOST_SHARED_BYTES / (this.#fileSize + outputBytes));
    const mostWorkers = Math.min(count, fitting, 1 + Math.floor(seconds / LEAST_SHARED_SECONDS));
    if (!plan || mostWorkers < 2) return [0, count];
    if (plan.step === "offer") throw new Handover({ offer: { name, count, mostWorkers } });
    if (plan.name !== name) return [0, count];
    this.#isAtPlannedPieces = true;
    return plan.step === "decode" ? [plan.first, plan.stop] : [0, 0];
  }

  /**
   * Completes the outputs of the pieces that were last chosen, or throws to hand them over.
   * @param {Uint8Array[]} outputs
   */
  exchange(outputs) {
    if (!this.#isAtPlannedPieces) return;
    if (this.#plan?.step !== "finish") throw new Handover({ spans: outputs.map(writtenSpanOf) });
    for (const span of this.#plan.spans) mergeSpan(outputs[span.output], span);
    this.#plan = undefined;
    this.#isAtPlannedPieces = false;
  }
}
