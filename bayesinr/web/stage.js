// The area in which the open picture is shown, zoomed and dragged.
import { element, onClick, showImage } from "./dom.js";

/** @import { Rendering } from "./types" */

const LEAST_ZOOM = 1 / 64;
const MOST_ZOOM = 64;
const ZOOM_SLACK = 0.01; // A zoom whose logarithm is this near a whole number counts as on it.

export class Stage {
  #area = element("#stage", HTMLElement);
  #image = element("#picture", HTMLImageElement);
  /** This is the picture's width in its own pixels, or 0 while there is no picture. */
  #pictureWidth = 0;
  /**
   * This is the CSS pixels to one of the picture's, or null while the picture fits the area.
   * @type {number | null}
   */
  #zoom = null;
  #previewUrl = "";

  constructor() {
    onClick("#smaller", () => this.zoomOut());
    onClick("#larger", () => this.zoomIn());
    onClick("#fit", () => this.zoomTo(null));
    onClick("#actual", () => this.zoomTo(1));
    this.#area.onpointermove = (event) => {
      const isDragging = event.buttons === 1 && event.pointerType === "mouse";
      if (isDragging) this.#area.scrollBy(-event.movementX, -event.movementY);
    };
  }

  /** Tells whether the arrow keys now scroll the picture. */
  get usesArrowKeys() {
    return this.#zoom !== null && document.activeElement === this.#area;
  }

  /**
   * Tells assistive technology whether a picture is being decoded.
   * @param {boolean} isBusy
   */
  setBusy(isBusy) {
    this.#area.ariaBusy = `${isBusy}`;
  }

  /** Gives the keyboard's focus to the area. */
  focus() {
    this.#area.focus({ preventScroll: true });
  }

  /**
   * Empties the area for another picture, which will be fitted to it.
   * @param {string} name
   */
  reset(name) {
    this.#image.alt = name;
    this.#zoom = null;
    this.show(null);
  }

  /**
   * Fills the area with a rough picture until the next call of `show`, unless it has a picture.
   * @param {Blob} file
   */
  showPreview(file) {
    if (!this.#pictureWidth) this.#setBackground(file);
  }

  /**
   * Puts a file behind the picture, or nothing for null. The last file's memory is freed.
   * @param {Blob | null} file
   */
  #setBackground(file) {
    URL.revokeObjectURL(this.#previewUrl);
    this.#previewUrl = file ? URL.createObjectURL(file) : "";
    this.#area.style.backgroundImage = file ? `url("${this.#previewUrl}")` : "";
  }

  /**
   * Shows a rendering at the present zoom, or nothing for null. It ends once that can be seen,
   * and tells whether the browser could show it.
   * @param {Rendering | null} rendering
   */
  async show(rendering) {
    this.#pictureWidth = 0;
    if (rendering)
      this.#pictureWidth = ("jpeg" in rendering ? rendering.jpeg : rendering.facts).width;
    showImage(this.#image, rendering?.image ?? null);
    this.#applyZoom();
    // Decoding is also refused if another picture takes this one's place meanwhile, or if it is vast.
    if (rendering) await this.#image.decode().catch(() => {});
    this.#setBackground(null);
    if (!rendering) return false;
    return this.#image.naturalWidth > 0;
  }

  /** Zooms in to the next power of two. */
  zoomIn() {
    this.zoomTo(2 ** (Math.floor(this.#zoomExponent() + ZOOM_SLACK) + 1));
  }

  /** Zooms out to the next power of two. */
  zoomOut() {
    this.zoomTo(2 ** (Math.ceil(this.#zoomExponent() - ZOOM_SLACK) - 1));
  }

  /**
   * Sets the zoom, and keeps the same point of the picture at the centre of the area.
   * It does nothing while no picture can be seen.
   * @param {number | null} zoom Null fits the picture to the area.
   */
  zoomTo(zoom) {
    const before = this.#image.getBoundingClientRect();
    if (!this.#pictureWidth || !before.width || !before.height) return;
    const oldCentre = this.#centre();
    const shareAcross = (oldCentre.x - before.left) / before.width;
    const shareDown = (oldCentre.y - before.top) / before.height;
    this.#zoom = zoom === null ? null : Math.min(Math.max(zoom, LEAST_ZOOM), MOST_ZOOM);
    this.#applyZoom();
    const after = this.#image.getBoundingClientRect();
    const newCentre = this.#centre(); // Scroll bars may have come or gone.
    this.#area.scrollBy(
      after.left + shareAcross * after.width - newCentre.x,
      after.top + shareDown * after.height - newCentre.y,
    );
  }

  /** Returns the base-2 logarithm of the zoom that is on screen, even for a fitted picture. */
  #zoomExponent() {
    return Math.log2(this.#zoom ?? this.#image.getBoundingClientRect().width / this.#pictureWidth);
  }

  /** Returns the centre of the area without its scroll bars, in the window's coordinates. */
  #centre() {
    const { left, top } = this.#area.getBoundingClientRect();
    return { x: left + this.#area.clientWidth / 2, y: top + this.#area.clientHeight / 2 };
  }

  /** Sizes the picture for the zoom, and shows the zoom as a percentage. */
  #applyZoom() {
    const zoom = this.#zoom;
    this.#area.classList.toggle("fitted", zoom === null);
    this.#image.classList.toggle("enlarged", zoom !== null && zoom > 1);
    this.#image.style.width = zoom === null ? "" : `${zoom * this.#pictureWidth}px`;
    const percentage = zoom === null ? "" : `${Number((100 * zoom).toPrecision(3))}%`;
    element("#zoom", HTMLElement).textContent = percentage;
  }
}
