// One load of a <bayesinr-img>: it fetches a file, with the prior and references that the file
// needs, and decodes it coarse to fine as its bytes arrive.
import { DecodeError, Decoder } from "./decoder.js";
import { FetchError, fetchBytes, fetchChunks, joinChunks } from "./network.js";

/** @import { Dependency } from "./types" */

/**
 * @typedef {object} Order What an element asks for.
 * @property {string} url
 * @property {number} page The page to show, from 1.
 * @property {Record<Dependency["kind"], string[]>} dependencyUrls
 * @property {AbortSignal} signal It is aborted once the picture is no longer wanted.
 * @property {(file: Blob, isRough: boolean) => Promise<void>} show
 */

const GROWTH = 1.5; // A file that is arriving is decoded again once it is this many times as long.
const PAUSE_MILLISECONDS = 30; // A file that arrives with no such pause is decoded only once.
const MOST_WORKERS = 4;

/**
 * Returns the address of a file in the folder that this script was served from.
 * @param {string} path
 */
function siteUrl(path) {
  return new URL(path, import.meta.url);
}

/** Fetches the decoder. */
async function fetchDecoderCode() {
  const script = siteUrl("worker.js");
  // A Worker does not tell why its script failed to load, so the script is fetched here first.
  const [module] = await Promise.all([fetchBytes(siteUrl("decoder.wasm")), fetchBytes(script)]);
  return { script, module };
}

const workerCount = Math.min(navigator.hardwareConcurrency || 1, MOST_WORKERS);
const decoders = Array.from({ length: workerCount }, () => new Decoder(fetchDecoderCode));
let transferCount = 0;

export class Transfer {
  #number = transferCount++;
  #order;
  /** @type {Uint8Array<ArrayBuffer>[]} */
  #chunks = [];
  #arrivedBytes = 0;
  #bytesInRoughPicture = 0;
  /** @type {Promise<void> | null} */
  #roughPictureUnderWay = null;
  #isArriving = true;
  #pauseTimer = 0;
  /**
   * These say why candidates for the latest prior or reference could not be fetched.
   * @type {string[]}
   */
  #fetchFailures = [];

  /** @param {Order} order */
  constructor(order) {
    this.#order = order;
  }

  /** Shows the rough pictures and then the whole one, or throws an error that names the cause. */
  async run() {
    try {
      await this.#receive();
    } catch (error) {
      if (this.#arrivedBytes > this.#bytesInRoughPicture) await this.#showRoughPicture();
      throw error;
    }
    try {
      await this.#decodeAndShow(false);
    } catch (error) {
      throw this.#withTrueCause(error);
    }
  }

  /** Collects the file's bytes, and ends once no rough picture is on its way. */
  async #receive() {
    try {
      for await (const chunk of fetchChunks(this.#order.url, this.#order.signal)) {
        this.#chunks.push(chunk);
        this.#arrivedBytes += chunk.length;
        this.#planRoughPicture();
      }
    } finally {
      this.#isArriving = false;
      clearTimeout(this.#pauseTimer);
      await this.#roughPictureUnderWay;
    }
  }

  /** Has a rough picture shown at the transfer's next pause, if the file has grown enough. */
  #planRoughPicture() {
    clearTimeout(this.#pauseTimer);
    const hasGrown = this.#arrivedBytes > GROWTH * this.#bytesInRoughPicture;
    if (!hasGrown || !this.#isArriving || this.#roughPictureUnderWay) return;
    this.#pauseTimer = setTimeout(async () => {
      this.#roughPictureUnderWay = this.#showRoughPicture();
      await this.#roughPictureUnderWay;
      this.#roughPictureUnderWay = null;
      this.#planRoughPicture();
    }, PAUSE_MILLISECONDS);
  }

  /** Shows what has arrived, if that can be decoded. */
  async #showRoughPicture() {
    this.#bytesInRoughPicture = this.#arrivedBytes;
    // Too little may have arrived, and only some kinds of file can be decoded in part.
    await this.#decodeAndShow(true).catch(() => {});
  }

  /**
   * Decodes the bytes that have arrived, and hands the picture to the element.
   * @param {boolean} isRough
   */
  async #decodeAndShow(isRough) {
    const source = {
      key: `${this.#number}`,
      mayGrow: true,
      read: () => joinChunks(this.#chunks),
      find: (/** @type {Dependency} */ dependency) => this.#fetchCandidates(dependency),
    };
    const view = { page: this.#order.page, partial: isRough, isTransient: true };
    const isWanted = () => !this.#order.signal.aborted;
    const decoder = decoders[this.#number % decoders.length];
    const rendering = await decoder.render(source, view, { isWanted });
    if (rendering && isWanted()) await this.#order.show(rendering.image, isRough);
  }

  /**
   * Fetches the files that may be a dependency. A failure is only noted, since another file may do.
   * @param {Dependency} dependency
   */
  async #fetchCandidates({ kind, id }) {
    const urls = [...this.#order.dependencyUrls[kind]];
    if (kind === "prior") urls.push(siteUrl(`priors/${id}.safetensors`).href);
    const files = [];
    this.#fetchFailures = [];
    for (const outcome of await Promise.allSettled(urls.map(fetchBytes))) {
      if (outcome.status === "fulfilled") files.push(outcome.value);
      else this.#fetchFailures.push(outcome.reason.message);
    }
    return files;
  }

  /**
   * Returns the error to report. Where the decoder lacked a file that a server failed to deliver,
   * that failure is the cause.
   * @param {unknown} error
   */
  #withTrueCause(error) {
    if (error instanceof FetchError) return error;
    const missing = error instanceof DecodeError ? error.missing : null;
    let cause = error instanceof Error ? error.message : `${error}`;
    if (missing && this.#fetchFailures.length) {
      const failures = this.#fetchFailures.join(", and ");
      cause = `it needs the ${missing.kind} ${missing.id}, but ${failures}`;
    }
    return new Error(`${this.#order.url}: ${cause}`);
  }
}
