// <bayesinr-img src alt> shows a compressed file on a web page. docs/browser.md describes it.
import { UNSHOWN_JPEG, withEndMarker } from "./jpeg.js";
import { Transfer } from "./transfer.js";

const PAGE_NUMBER = /^[1-9]\d{0,8}$/;

const styleSheet = new CSSStyleSheet();
styleSheet.replaceSync(`
  :host { display: inline-grid; grid-template: minmax(0, 1fr) / minmax(0, 1fr); max-width: 100% }
  :host([hidden]), img[hidden] { display: none }
  img { display: block; width: 100%; height: 100%; object-fit: inherit }
`);

export class BayesinrImage extends HTMLElement {
  static observedAttributes = ["src", "alt", "prior", "reference", "page"];
  #image = new Image();
  #message = document.createTextNode("");
  /** Aborting this abandons the load that is under way. */
  #loading = new AbortController();
  /** This tells whether the image is of the current load, and not left from an earlier one. */
  #hasPicture = false;
  /** This says why the load failed, once an `error` event has been sent. */
  error = "";

  constructor() {
    super();
    const root = this.attachShadow({ mode: "open" });
    root.adoptedStyleSheets = [styleSheet];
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
    this.#load();
  }

  disconnectedCallback() {
    this.#loading.abort();
    URL.revokeObjectURL(this.#image.src);
  }

  /** @param {string} name */
  attributeChangedCallback(name) {
    if (name === "alt") this.#image.alt = this.alt;
    else if (this.isConnected) this.#load();
  }

  /** Abandons any earlier load, shows what the attributes name, and sends `load` or `error`. */
  async #load() {
    this.#loading.abort();
    this.#loading = new AbortController();
    const signal = this.#loading.signal;
    await Promise.resolve(); // The caller may be about to change other attributes.
    if (signal.aborted) return;
    this.error = "";
    this.#message.data = "";
    this.#hasPicture = false;
    this.#image.removeAttribute("title");
    this.#image.hidden = !this.src;
    if (!this.src) return;
    try {
      await this.#newTransfer(signal).run();
      if (!signal.aborted) this.dispatchEvent(new Event("load"));
    } catch (error) {
      if (!signal.aborted) this.#fail(error instanceof Error ? error.message : `${error}`);
    }
  }

  /**
   * Returns a transfer of what the attributes name.
   * @param {AbortSignal} signal
   */
  #newTransfer(signal) {
    const page = Number(this.getAttribute("page") ?? 1);
    if (!PAGE_NUMBER.test(`${page}`)) throw new Error(`${this.src}: page must be a number from 1`);
    return new Transfer({
      url: this.src,
      page,
      dependencyUrls: { prior: this.#urlsIn("prior"), reference: this.#urlsIn("reference") },
      signal,
      show: (file, isRough) => this.#show(file, isRough),
    });
  }

  /**
   * Returns the addresses that an attribute lists with spaces between.
   * @param {string} attribute
   */
  #urlsIn(attribute) {
    return this.getAttribute(attribute)?.match(/\S+/g) ?? [];
  }

  /**
   * Replaces the picture, and sends `progress` if it is a rough one.
   * @param {Blob} file
   * @param {boolean} isRough
   */
  async #show(file, isRough) {
    const earlierUrl = this.#image.src;
    const isJpeg = file.type === "image/jpeg";
    this.#image.src = URL.createObjectURL(isJpeg ? withEndMarker(file) : file);
    this.#hasPicture = true;
    try {
      await this.#image.decode();
    } catch (error) {
      const isBroken = this.#image.complete && this.#image.naturalWidth === 0;
      if (!isBroken || !isJpeg) throw error;
      this.#hasPicture = false;
      throw new Error(UNSHOWN_JPEG, { cause: error });
    } finally {
      URL.revokeObjectURL(earlierUrl);
    }
    if (isRough) this.dispatchEvent(new Event("progress"));
  }

  /**
   * Sends `error`. A rough picture stays on show, and without one the cause is shown as text.
   * @param {string} cause
   */
  #fail(cause) {
    this.error = cause;
    if (this.#hasPicture) {
      this.#image.title = cause;
    } else {
      URL.revokeObjectURL(this.#image.src);
      this.#image.removeAttribute("src");
      this.#image.hidden = true;
      this.#message.data = this.alt ? `${this.alt} (${cause})` : cause;
    }
    this.dispatchEvent(new ErrorEvent("error", { message: cause }));
  }
}

customElements.define("bayesinr-img", BayesinrImage);
