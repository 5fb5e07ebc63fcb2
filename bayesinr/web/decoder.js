// The page's side of decoding. It sends requests to worker.js, one after another, so that the page
// stays responsive, and it hands the worker any prior or reference that a file turns out to need.

/** @import { Dependency, DecoderCode, Rendering, Reply, Request, Source, View } from "./types" */

/** The decoder refused a file. */
export class DecodeError extends Error {
  /**
   * @param {string} message
   * @param {Dependency | null} missing The prior or reference that could not be had, if any.
   */
  constructor(message, missing = null) {
    super(message.replaceAll("`", ""));
    this.missing = missing;
  }
}

/**
 * Tells whether a rendering is of a file that is cut or damaged.
 * @param {Rendering | null} rendering
 */
export function isIncomplete(rendering) {
  return rendering !== null && "facts" in rendering && Boolean(rendering.facts.isIncomplete);
}

/** One worker, which is started by the first request, and its queue. */
export class Decoder {
  /** @type {Worker | null} */
  #worker = null;
  /** @type {Promise<unknown>} */
  #endOfQueue = Promise.resolve();
  #loadCode;
  /**
   * The worker holds the whole file of this key, which therefore is not read and sent again.
   * @type {string | null}
   */
  #loadedKey = null;

  /** @param {() => Promise<DecoderCode>} loadCode */
  constructor(loadCode) {
    this.#loadCode = loadCode;
  }

  /**
   * Decodes one view of a file to an image. Returns null if by its turn it is no longer wanted.
   * @param {Source} source
   * @param {View} view
   * @returns {Promise<Rendering | null>}
   */
  render(source, view, isWanted = () => true) {
    const rendering = this.#endOfQueue.then(() =>
      isWanted() ? this.#renderNow(source, view) : null,
    );
    this.#endOfQueue = rendering.catch(() => {});
    return rendering;
  }

  /**
   * Works as `render` does, but shows as much as it can of a file that is cut or damaged.
   * If nothing can be shown, it throws the error of the attempt to decode the whole.
   * @param {Source} source
   * @param {View} view
   */
  async renderWhatIsThere(source, view, isWanted = () => true) {
    try {
      return await this.render(source, view, isWanted);
    } catch (error) {
      if (view.partial) throw error;
      const partialRendering = this.render(source, { ...view, partial: true }, isWanted);
      return partialRendering.catch(() => Promise.reject(error));
    }
  }

  /**
   * Asks the worker for a view, and asks again with each dependency that the worker reports.
   * @param {Source} source
   * @param {View} view
   */
  async #renderNow(source, view) {
    /** @type {Request} */
    const request = { key: source.key, view };
    const searchedIds = new Set();
    while (true) {
      if (source.key !== this.#loadedKey) request.data ??= await source.read();
      this.#loadedKey = null; // After a failure, the worker may have lost the file.
      const reply = await this.#ask(request);
      if (!("error" in reply)) {
        if (!source.mayGrow) this.#loadedKey = source.key;
        return reply;
      }
      const missing = reply.missing;
      if (!missing || searchedIds.has(missing.id)) throw new DecodeError(reply.error, missing);
      searchedIds.add(missing.id);
      request.candidates = { id: missing.id, files: await source.find(missing) };
    }
  }

  /**
   * Sends one request to the worker, starting it if need be, and returns its reply.
   * @param {Request} request
   * @returns {Promise<Reply>}
   */
  async #ask(request) {
    if (!this.#worker) {
      const { script, module } = await this.#loadCode();
      this.#worker = new Worker(script);
      request = { ...request, module };
    }
    const worker = this.#worker;
    return new Promise((resolve, reject) => {
      worker.onmessage = (event) => resolve(event.data);
      worker.onerror = (event) => {
        this.#worker = null;
        worker.terminate();
        // The event has a message only if the script began to run.
        const cause = event.message ?? "its script could not be loaded";
        reject(new Error(`the decoder did not start: ${cause}`));
      };
      worker.postMessage(request);
    });
  }
}
