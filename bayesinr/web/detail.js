// The dialog that shows one picture, with its controls and its facts.
//
// Decoding takes time, so what is on screen may lag behind `#view`, which is what the user last
// asked for. Whatever is saved is therefore decoded from `#view`, and never taken from the screen.
// A JPEG has only one view, so it is saved as it was restored.
import { DialogHistory } from "./back-button.js";
import { fitsDeepPng, furtherBandCount } from "./channels.js";
import { ContrastControl } from "./contrast.js";
import { DecodeError, isIncomplete } from "./decoder.js";
import { download, element, onClick } from "./dom.js";
import { factsInWords, jpegInWords } from "./facts.js";
import { UNSHOWN_JPEG } from "./jpeg.js";
import { errorMessage } from "./messages.js";
import { Stage } from "./stage.js";
import { Stepper } from "./stepper.js";

/** @import { Decoder } from "./decoder.js" */
/** @import { Gallery } from "./gallery.js" */
/** @import { JpegRendering, PageRendering, Picture, Rendering, View } from "./types" */

const DAMAGE_WARNING =
  "The file is cut or damaged. This is drawn from what is there, and may be wrong.";
// A stranger's file chooses its extension, so one that is not a JPEG's is never the last in a name.
const JPEG_NAME = /\.(jpe?g|jpe|jfif|mpo|thm)$/i;

/**
 * Returns the name of a picture's file without its folders.
 * @param {Picture} picture
 */
function fileNameOf(picture) {
  return picture.path.replace(/.*\//s, "");
}

/**
 * Returns the name under which a rendering is saved, such as "ct-page-2.png".
 * @param {Picture} picture
 * @param {PageRendering} rendering
 */
function pngNameOf(picture, { facts, page, band }) {
  let name = fileNameOf(picture).replace(/\.bin$/i, "");
  if (facts.pages > 1) name += `-page-${page}`;
  if (band > 0) name += `-band-${band + 1}`;
  return `${name}.png`;
}

/**
 * Returns the name of a JPEG's original, such as "a.JPG" for "a.bin" or for "a.JPG.bin".
 * @param {Picture} picture
 * @param {JpegRendering} rendering
 */
function jpegNameOf(picture, { jpeg }) {
  let name = fileNameOf(picture).replace(/\.bin$/i, "");
  const suffix = jpeg.source && `.${jpeg.source}`;
  if (!name.toLowerCase().endsWith(suffix.toLowerCase())) name += suffix;
  return JPEG_NAME.test(name) ? name : `${name}.jpg`;
}

export class Detail {
  #dialog = element("#detail", HTMLDialogElement);
  #status = element("#status", HTMLElement);
  #history = new DialogHistory(this.#dialog, () => this.#openNeighbour(0));
  #stage = new Stage();
  #pages = new Stepper("#pages", (page) => this.#changeView({ page }));
  #bands = new Stepper("#bands", (number) => {
    this.#changeView({ band: number - 1, levels: undefined });
  });
  #contrast = new ContrastControl((levels) => this.#changeView({ levels }));
  #decoder;
  #gallery;
  /** @type {Picture | null} */
  #picture = null;
  /** @type {View} */
  #view = {};
  /** Each view that is asked for raises this, so that the answer to an earlier one is dropped. */
  #requestCount = 0;
  #lacksDependency = false;
  /** This is settled once the picture that was opened last is on screen, or has failed. */
  opening = Promise.resolve();

  /**
   * @param {Decoder} decoder
   * @param {Gallery} gallery It gives the order of the pictures.
   */
  constructor(decoder, gallery) {
    this.#decoder = decoder;
    this.#gallery = gallery;
    onClick("#previous", () => this.#openNeighbour(-1));
    onClick("#next", () => this.#openNeighbour(1));
    onClick("#close", () => this.close());
    onClick("#save", () => this.#savePng(true));
    onClick("#save-shown", () => this.#savePng(false));
    onClick("#save-file", () => this.#saveFile());
    // The keys are heard on the document, since the focus may fall out of the dialog.
    document.addEventListener("keydown", (event) => this.#handleKey(event));
    this.#dialog.addEventListener("close", () => {
      if (this.#picture && !this.#dialog.open) gallery.focus(this.#picture);
    });
  }

  /**
   * Opens the dialog on a picture. Nothing of the last picture stays while this one decodes.
   * @param {Picture} picture
   */
  open(picture) {
    this.#picture = picture;
    this.#view = {};
    element("#name", HTMLElement).textContent = picture.path;
    this.#stage.reset(picture.path);
    if (this.#dialog.querySelector("#tools :focus")) this.#stage.focus();
    this.#pages.show(1, 1);
    this.#bands.show(1, 1);
    this.#describe(picture, null);
    if (!this.#dialog.open) this.#dialog.showModal();
    this.#history.update();
    this.opening = this.#changeView({});
  }

  /** Closes the dialog, if it is open. */
  close() {
    this.#dialog.close();
  }

  /** Decodes again an open picture that lacked a prior or a reference. Tells whether that helped. */
  async retryIfLacking() {
    if (!this.#dialog.open || !this.#lacksDependency) return false;
    await this.#changeView({});
    return !this.#lacksDependency;
  }

  /**
   * Opens the picture that lies `offset` cards further on in the gallery, if there is one.
   * @param {number} offset
   */
  #openNeighbour(offset) {
    const neighbour = this.#picture && this.#gallery.neighbourOf(this.#picture, offset);
    if (neighbour) this.open(neighbour);
  }

  /**
   * Changes the view, decodes it, and shows the result or the reason why there is none.
   * @param {View} change
   */
  async #changeView(change) {
    const picture = this.#picture;
    if (!picture) return;
    // A file may be damaged on one page and whole on the next.
    const partial = change.page === undefined && this.#view.partial;
    this.#view = { ...this.#view, ...change, partial };
    this.#lacksDependency = false;
    const requestNumber = ++this.#requestCount;
    const isWanted = () => requestNumber === this.#requestCount;
    this.#stage.setBusy(true);
    // The long warning stays, since the controls below it would jump under the pointer.
    this.#status.textContent = this.#view.partial ? DAMAGE_WARNING : "Decoding…";
    const showPreview = (/** @type {Blob} */ image) => {
      if (isWanted()) this.#stage.showPreview(image);
    };
    let rendering = null;
    let failure = null;
    try {
      const view = { ...this.#view, isTransient: true };
      rendering = await this.#decoder.renderWhatIsThere(picture, view, { isWanted, showPreview });
    } catch (error) {
      failure = error;
    }
    if (!isWanted()) return;
    this.#lacksDependency = failure instanceof DecodeError && failure.missing !== null;
    if (rendering && "facts" in rendering) {
      // A damaged file is not tried as a whole one again at each move of a slider.
      this.#view = { ...this.#view, band: rendering.band, partial: isIncomplete(rendering) };
    }
    this.#describe(picture, rendering);
    const isShown = await this.#stage.show(rendering);
    if (!isWanted()) return;
    this.#stage.setBusy(false);
    if (!rendering) {
      this.#status.textContent = errorMessage(failure);
    } else if (!isShown && "jpeg" in rendering) {
      this.#stage.show(null);
      this.#status.textContent = `${errorMessage(new Error(UNSHOWN_JPEG))} You can still save it.`;
    } else {
      this.#status.textContent = isIncomplete(rendering) ? DAMAGE_WARNING : "";
    }
  }

  /**
   * Shows the controls and facts of a rendering. For null it leaves only the choice of a page, so
   * that the user can get past a page that cannot be shown.
   * @param {Picture} picture
   * @param {Rendering | null} rendering
   */
  #describe(picture, rendering) {
    const list = element("#facts", HTMLElement);
    list.replaceChildren();
    element("#page-tools", HTMLElement).hidden = !rendering;
    if (!rendering) return;
    const isJpeg = "jpeg" in rendering;
    element("#save", HTMLElement).hidden = isJpeg;
    element("#save-jpeg", HTMLElement).hidden = !isJpeg;
    let rows;
    if (isJpeg) {
      this.#showJpegControls(picture, rendering);
      rows = jpegInWords(rendering, picture.contents.size);
    } else {
      this.#showPageControls(rendering);
      rows = factsInWords(rendering.facts, picture.contents.size);
    }
    for (const [name, text] of rows) {
      list.appendChild(document.createElement("dt")).textContent = name;
      list.appendChild(document.createElement("dd")).textContent = text;
    }
  }

  /**
   * Sets the controls for a decoded page.
   * @param {PageRendering} rendering
   */
  #showPageControls({ facts, page, band, range }) {
    this.#pages.show(page, facts.pages);
    this.#bands.show(band + 1, furtherBandCount(facts) + 1);
    this.#contrast.show(range, this.#view.levels);
    element("#save-shown", HTMLElement).hidden = !fitsDeepPng(facts, band);
  }

  /**
   * Sets the controls for a JPEG, which has no contrast to choose, and is saved as its original.
   * @param {Picture} picture
   * @param {JpegRendering} rendering
   */
  #showJpegControls(picture, rendering) {
    this.#contrast.show(null, undefined);
    element("#save-shown", HTMLElement).hidden = true;
    const saveButton = element("#save-jpeg", HTMLElement);
    saveButton.onclick = () => download(jpegNameOf(picture, rendering), rendering.image);
  }

  /**
   * Saves the view that was last asked for as a PNG, even if the user moves on meanwhile.
   * @param {boolean} keepsDepth Whether 16-bit samples are saved as they are.
   */
  async #savePng(keepsDepth) {
    const picture = this.#picture;
    if (!picture) return;
    const view = { ...this.#view, keepsDepth };
    try {
      const rendering = await this.#decoder.renderWhatIsThere(picture, view);
      if (rendering && "facts" in rendering)
        download(pngNameOf(picture, rendering), rendering.image);
    } catch (error) {
      this.#status.textContent = `${picture.path} was not saved. ${errorMessage(error)}`;
    }
  }

  /** Saves the compressed file itself. */
  #saveFile() {
    if (this.#picture) download(fileNameOf(this.#picture), this.#picture.contents);
  }

  /** @type {Map<string, () => void>} */
  #keyActions = new Map([
    ["+", () => this.#stage.zoomIn()],
    ["=", () => this.#stage.zoomIn()],
    ["-", () => this.#stage.zoomOut()],
    ["0", () => this.#stage.zoomTo(null)],
    ["1", () => this.#stage.zoomTo(1)],
    ["ArrowLeft", () => this.#openNeighbour(-1)],
    ["ArrowRight", () => this.#openNeighbour(1)],
    ["PageUp", () => this.#pages.step(-1)],
    ["PageDown", () => this.#pages.step(1)],
  ]);

  /**
   * Carries out a key's action, unless the browser or the control in focus has a use for the key.
   * @param {KeyboardEvent} event
   */
  #handleKey(event) {
    const action = this.#keyActions.get(event.key);
    if (!action || !this.#dialog.open) return;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key.startsWith("Arrow") && this.#stage.usesArrowKeys) return;
    if (event.target instanceof HTMLInputElement && !event.key.startsWith("Page")) return;
    event.preventDefault();
    action();
  }
}
