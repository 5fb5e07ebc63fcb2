// Decoding in a worker, one request after another, so that the page stays responsive.

/**
 * @typedef {import("./types").Drawn} Drawn
 * @typedef {import("./types").Finder} Finder
 * @typedef {import("./types").View} View
 */

const PRIOR_ID_DIGITS = 4;

export class DecodeError extends Error {
  /** @param {string} message @param {"prior" | "reference" | null} missing */
  constructor(message, missing = null) {
    super(message.replaceAll("`", ""));
    this.missing = missing;
  }
}

export class Decoder {
  /** @type {Worker | null} */
  #worker = null;
  /** @type {Promise<unknown>} */
  #last = Promise.resolve();
  #load;

  /** @param {() => Promise<{script: string | URL, module: Uint8Array<ArrayBuffer>}>} load */
  constructor(load) {
    this.#load = load;
  }

  /**
   * Gives null if by its turn it is no longer wanted.
   * @param {string} key @param {() => Promise<Uint8Array>} read @param {View} view @param {Finder} find
   * @returns {Promise<Drawn | null>}
   */
  draw(key, read, view, find, isWanted = () => true) {
    const drawn = this.#last.then(async () =>
      isWanted() ? this.#drawn(key, await read(), view, find) : null,
    );
    this.#last = drawn.catch(() => {});
    return drawn;
  }

  /** @param {string} key @param {Uint8Array} data @param {View} view @param {Finder} find */
  async #drawn(key, data, view, find) {
    const asked = new Set();
    for (let found; ;) {
      const reply = await this.#ask({ key, data, view, found });
      if (!reply.error) return /** @type {Drawn} */ (reply);
      const isPrior = reply.wanted?.length === PRIOR_ID_DIGITS;
      if (!reply.wanted) throw new DecodeError(reply.error);
      if (asked.has(reply.wanted))
        throw new DecodeError(reply.error, isPrior ? "prior" : "reference");
      asked.add(reply.wanted);
      found = { id: reply.wanted, files: await find(reply.wanted, isPrior) };
    }
  }

  /** @param {import("./types").Request} request @returns {Promise<{error?: string, wanted?: string}>} */
  async #ask(request) {
    if (!this.#worker) {
      const { script, module } = await this.#load();
      [this.#worker, request] = [new Worker(script), { ...request, module }];
    }
    const worker = this.#worker;
    return new Promise((resolve) => {
      worker.onmessage = ({ data }) => resolve(data);
      worker.onerror = () => {
        this.#worker = null;
        worker.terminate();
        resolve({ error: "the decoder could not run in this browser" });
      };
      worker.postMessage(request);
    });
  }
}
