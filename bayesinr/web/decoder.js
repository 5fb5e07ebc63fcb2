// The page's side of decoding. It sends requests to worker.js, one after another, so that the page
// stays responsive, and it hands the worker any prior or reference that a file turns out to need.
// A large file's tiles or strips are shared with further workers, as pieces.js describes.
import { buffersOf } from "./pieces.js";

/** @import { Dependency, DecoderCode, Offer, PiecePlan, Rendering, RenderOptions } from "./types" */
/** @import { Reply, Request, Source, View, ViewRequest } from "./types" */

// A worker's memory never shrinks, so helpers are ended once they have been idle for this long.
const HELPER_IDLE_MILLISECONDS = 20000;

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

/**
 * Returns the buffers that the worker takes over from a request, since the page has no more use
 * for them.
 * @param {Request} request
 */
function transferablesOf(request) {
  if ("prior" in request) return [request.prior.buffer];
  const buffers = request.plan?.step === "finish" ? buffersOf(request.plan.spans) : [];
  if (request.data) buffers.push(request.data.buffer);
  return buffers;
}

/** One worker, which is started by the first request. It takes one request at a time. */
class WorkerLink {
  /** @type {Worker | null} */
  #worker = null;
  #loadCode;
  /**
   * The worker holds the whole file of this key, which therefore is not read and sent again.
   * @type {string | null}
   */
  loadedKey = null;

  /** @param {() => Promise<DecoderCode>} loadCode */
  constructor(loadCode) {
    this.#loadCode = loadCode;
  }

  /**
   * Asks the worker for a view, and asks again with each dependency that the worker reports.
   * @param {Source} source
   * @param {View} view
   * @param {PiecePlan | undefined} plan
   * @param {RenderOptions["showPreview"]} [showPreview]
   */
  async askForView(source, view, plan, showPreview) {
    /** @type {ViewRequest} */
    const request = { key: source.key, view, plan, wantsPreviews: showPreview !== undefined };
    const searchedIds = new Set();
    while (true) {
      request.data = source.key === this.loadedKey ? undefined : await source.read();
      this.loadedKey = null; // After a failure, the worker may have lost the file.
      const reply = await this.ask(request, showPreview);
      if (!("error" in reply)) {
        if (!source.mayGrow) this.loadedKey = source.key;
        return reply;
      }
      const missing = reply.missing;
      if (!missing || searchedIds.has(missing.id)) throw new DecodeError(reply.error, missing);
      searchedIds.add(missing.id);
      request.candidates = { id: missing.id, files: await source.find(missing) };
      if (plan?.step === "finish") request.plan = undefined; // Its spans went with the request.
    }
  }

  /**
   * Sends one request to the worker, starting it if need be, and returns its reply.
   * @param {Request} request
   * @param {RenderOptions["showPreview"]} [showPreview]
   * @returns {Promise<Reply>}
   */
  async ask(request, showPreview) {
    if (!this.#worker) {
      const { script, module } = await this.#loadCode();
      this.#worker = new Worker(script);
      request = { ...request, module };
    }
    const worker = this.#worker;
    return new Promise((resolve, reject) => {
      worker.onmessage = ({ data }) => {
        if ("preview" in data) showPreview?.(data.preview);
        else resolve(data);
      };
      worker.onerror = (event) => {
        this.stop();
        // The event has a message only if the script began to run.
        const cause = event.message ?? "its script could not be loaded";
        reject(new Error(`the decoder did not start: ${cause}`));
      };
      worker.postMessage(request, transferablesOf(request));
    });
  }

  /** Ends the worker. The next request starts another. */
  stop() {
    this.#worker?.terminate();
    this.#worker = null;
    this.loadedKey = null;
  }
}

/** A worker with a queue, and any helpers with which it shares a large file. */
export class Decoder {
  #leader;
  #helpers;
  #coreCount;
  #idleTimer = 0;
  /** @type {Promise<unknown>} */
  #endOfQueue = Promise.resolve();
  #hasBeenAskedToRender = false;

  /**
   * @param {() => Promise<DecoderCode>} loadCode
   * @param {number} coreCount It may use so many. Each worker is started when it is first needed.
   */
  constructor(loadCode, coreCount = 1) {
    this.#coreCount = coreCount;
    this.#leader = new WorkerLink(loadCode);
    this.#helpers = Array.from({ length: 2 * (coreCount - 1) }, () => new WorkerLink(loadCode));
  }

  /**
   * Has the worker load a prior that files are likely to need, unless a file has come by its turn.
   * @param {() => Uint8Array<ArrayBuffer>} readPrior
   */
  preload(readPrior) {
    this.#enqueue(async () => {
      if (!this.#hasBeenAskedToRender) await this.#leader.ask({ prior: readPrior() });
    });
  }

  /**
   * Tells whether this file is the one that was decoded last.
   * @param {Source} source
   */
  holds(source) {
    return this.#leader.loadedKey === source.key;
  }

  /**
   * Decodes one view of a file to an image. Returns null if by its turn it is no longer wanted.
   * @param {Source} source
   * @param {View} view
   * @param {RenderOptions} options
   * @returns {Promise<Rendering | null>}
   */
  render(source, view, { isWanted = () => true, showPreview } = {}) {
    this.#hasBeenAskedToRender = true;
    return this.#enqueue(async () =>
      isWanted() ? this.#renderNow(source, view, showPreview) : null,
    );
  }

  /**
   * Works as `render` does, but shows as much as it can of a file that is cut or damaged.
   * If nothing can be shown, it throws the error of the attempt to decode the whole.
   * @param {Source} source
   * @param {View} view
   * @param {RenderOptions} options
   */
  async renderWhatIsThere(source, view, options = {}) {
    try {
      return await this.render(source, view, options);
    } catch (error) {
      if (view.partial) throw error;
      const partialRendering = this.render(source, { ...view, partial: true }, options);
      return partialRendering.catch(() => Promise.reject(error));
    }
  }

  /**
   * Runs an action after all earlier ones have ended, and returns its result.
   * @template T
   * @param {() => Promise<T>} action
   */
  #enqueue(action) {
    const result = this.#endOfQueue.then(action);
    this.#endOfQueue = result.catch(() => {});
    return result;
  }

  /**
   * Decodes a view, with the helpers if the worker offers pieces to share.
   * @param {Source} source
   * @param {View} view
   * @param {RenderOptions["showPreview"]} showPreview
   */
  async #renderNow(source, view, showPreview) {
    /** @type {PiecePlan | undefined} */
    const firstPlan = this.#helpers.length ? { step: "offer" } : undefined;
    let reply = await this.#leader.askForView(source, view, firstPlan, showPreview);
    if ("offer" in reply) {
      const lastPlan = await this.#shareOut(source, view, reply.offer);
      reply = await this.#leader.askForView(source, view, lastPlan, showPreview);
    }
    return /** @type {Rendering} */ (reply);
  }

  /**
   * Has each worker decode a range of the pieces, and returns the plan that finishes the picture.
   * If any fails, there is no plan: one worker then decodes them all, and reports any damage.
   * @param {Source} source
   * @param {View} view
   * @param {Offer} offer
   * @returns {Promise<PiecePlan | undefined>}
   */
  async #shareOut(source, view, { name, count, mostWorkers }) {
    clearTimeout(this.#idleTimer);
    // A few pieces cannot be dealt out evenly, so each gets a worker, and those take turns on cores.
    const workerCount = count < 2 * this.#coreCount ? count : this.#coreCount;
    const links = [this.#leader, ...this.#helpers].slice(0, Math.min(workerCount, mostWorkers));
    // Rounding up gives any odd piece to the leader, which has no need to start.
    const boundary = (/** @type {number} */ index) => Math.ceil((count * index) / links.length);
    const requests = links.map((link, index) => {
      const range = { first: boundary(index), stop: boundary(index + 1) };
      return link.askForView(source, view, { step: "decode", name, ...range });
    });
    const outcomes = await Promise.allSettled(requests);
    this.#idleTimer = setTimeout(() => {
      for (const helper of this.#helpers) helper.stop();
    }, HELPER_IDLE_MILLISECONDS);

    const spans = [];
    for (const outcome of outcomes) {
      if (outcome.status === "rejected" || !("spans" in outcome.value)) return undefined;
      spans.push(...outcome.value.spans);
    }
    return { step: "finish", name, spans };
  }
}
