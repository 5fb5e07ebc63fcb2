// <bayesinr-img src alt>: a compressed file on a web page. docs/browser.md describes it.
import { Decoder } from "./decoder.js";

const GROWTH = 1.5; // A file that is arriving is drawn again once it is this many times as long.

/** @param {string | URL} url */
async function fetched(url, name = url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${name} could not be fetched (${response.status})`);
  return response;
}

/** @param {string | URL} url */
async function bytesAt(url) {
  return new Uint8Array(await (await fetched(url)).arrayBuffer());
}

const beside = (/** @type {string} */ name) => new URL(name, import.meta.url);
const load = async () => ({
  script: beside("worker.js"),
  module: await bytesAt(beside("decoder.wasm")),
});
const decoders = [...Array(Math.min(navigator.hardwareConcurrency || 1, 4))].map(
  () => new Decoder(load),
);
const style = new CSSStyleSheet();
style.replaceSync(`
  :host { display: inline-grid; grid-template: minmax(0, 1fr) / minmax(0, 1fr); max-width: 100% }
  :host([hidden]), img[hidden] { display: none }
  img { display: block; width: 100%; height: 100%; object-fit: inherit }
`);
let loads = 0;

export class BayesinrImage extends HTMLElement {
  static observedAttributes = ["src", "alt", "prior", "reference", "page"];
  #image = new Image();
  #message = document.createTextNode("");
  #load = 0;
  /** Why it could not be drawn, once an `error` event has been sent. */
  error = "";

  constructor() {
    super();
    const root = this.attachShadow({ mode: "open" });
    root.adoptedStyleSheets = [style];
    root.append(this.#image, this.#message);
  }

  get src() {
    return this.getAttribute("src") ?? "";
  }

  set src(value) {
    this.setAttribute("src", value);
  }

  get alt() {
    return this.getAttribute("alt") ?? "";
  }

  set alt(value) {
    this.setAttribute("alt", value);
  }

  connectedCallback() {
    this.#restart();
  }

  disconnectedCallback() {
    this.#load = 0;
    URL.revokeObjectURL(this.#image.src);
  }

  /** @param {string} name */
  attributeChangedCallback(name) {
    if (name === "alt") this.#image.alt = this.alt;
    else if (this.isConnected) this.#restart();
  }

  async #restart() {
    const own = (this.#load = ++loads);
    await null; // Other attributes may be about to change.
    if (own !== this.#load) return;
    [this.error, this.#message.data, this.#image.hidden] = ["", "", !this.src];
    if (!this.src) return;
    try {
      await this.#stream(own);
      if (own === this.#load) this.dispatchEvent(new Event("load"));
    } catch (error) {
      if (own !== this.#load) return;
      this.#load = 0; // A rough picture may still be on its way.
      this.error = `${this.src}: ${error instanceof Error ? error.message : error}`;
      this.#image.removeAttribute("src");
      this.#image.hidden = true;
      this.#message.data = this.alt ? `${this.alt} (${this.error})` : this.error;
      this.dispatchEvent(new ErrorEvent("error", { message: this.error }));
    }
  }

  /** @type {import("./types").Finder} */
  #find = async (id, isPrior) => {
    const named = (this.getAttribute(isPrior ? "prior" : "reference") ?? "")
      .split(/\s+/)
      .filter(Boolean);
    const shipped = isPrior ? [bytesAt(beside(`priors/${id}.safetensors`)).catch(() => null)] : [];
    return (await Promise.all([...named.map(bytesAt), ...shipped])).filter((x) => x !== null);
  };

  /** @param {number} own @param {Uint8Array<ArrayBuffer>[]} chunks @param {boolean} partial */
  async #draw(own, chunks, partial) {
    const read = async () => new Uint8Array(await new Blob(chunks).arrayBuffer());
    const view = { partial, page: Number(this.getAttribute("page") ?? 1) };
    if (!/^[1-9]\d{0,8}$/.test(`${view.page}`)) throw new Error("page must be a number from 1");
    const decoder = decoders[own % decoders.length];
    const drawn = await decoder.draw(`${own}`, read, view, this.#find, () => own === this.#load);
    if (!drawn || own !== this.#load) return;
    const before = this.#image.src;
    this.#image.src = URL.createObjectURL(drawn.png);
    await this.#image.decode().finally(() => URL.revokeObjectURL(before));
    if (partial) this.dispatchEvent(new Event("progress"));
  }

  /** @param {number} own */
  async #stream(own) {
    const reader = /** @type {ReadableStream<Uint8Array<ArrayBuffer>>} */ (
      (await fetched(this.src, "it")).body
    ).getReader();
    const chunks = /** @type {Uint8Array<ArrayBuffer>[]} */ ([]);
    let [size, drawnSize, isBusy, drawing] = [0, 0, false, Promise.resolve()];
    for (let next = reader.read(); own === this.#load;) {
      // It draws only while it waits, so a file that arrives at once is decoded once.
      const isDue = !isBusy && size > GROWTH * drawnSize;
      const pause = isDue ? new Promise((resolve) => setTimeout(resolve, 30)) : drawing;
      const arrived = await Promise.race([
        next,
        ...(isDue || isBusy ? [pause.then(() => null)] : []),
      ]);
      if (arrived?.done) return drawing.then(() => this.#draw(own, chunks, false));
      if (arrived) {
        size += arrived.value.length;
        chunks.push(arrived.value);
        next = reader.read();
      } else if (isDue) {
        [drawnSize, isBusy] = [size, true];
        // Too little may have arrived, and only some kinds of file can be drawn in part.
        drawing = this.#draw(own, chunks, true)
          .catch(() => {})
          .finally(() => (isBusy = false));
      }
    }
    return reader.cancel();
  }
}

customElements.define("bayesinr-img", BayesinrImage);
