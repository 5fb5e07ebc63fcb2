// The viewer's grid of thumbnails. A thumbnail is decoded when it comes near the window.
import { isIncomplete } from "./decoder.js";
import { element, showImage } from "./dom.js";
import { errorMessage } from "./messages.js";

/** @import { Decoder } from "./decoder.js" */
/** @import { Picture } from "./types" */
/** @typedef {{picture: Picture, button: HTMLButtonElement, hasFailed: boolean}} Card */

const THUMBNAIL_SIDE = 320; // It is in pixels, and twice a card's size for the sake of fine screens.

export class Gallery {
  /** @type {Card[]} */
  #cards = [];
  #decoderFor;
  #onChoose;
  #waitForTurn;

  /**
   * @param {(picture: Picture) => Decoder} decoderFor It gives the decoder for a thumbnail.
   * @param {(picture: Picture) => void} onChoose It gets the picture whose card was chosen.
   * @param {() => Promise<void>} waitForTurn A thumbnail is decoded only once this has ended.
   */
  constructor(decoderFor, onChoose, waitForTurn) {
    this.#decoderFor = decoderFor;
    this.#onChoose = onChoose;
    this.#waitForTurn = waitForTurn;
  }

  /**
   * Adds a card for a picture at the end.
   * @param {Picture} picture
   */
  add(picture) {
    const template = element("#card", HTMLTemplateElement);
    const fragment = document.importNode(template.content, true);
    const button = element("button", HTMLButtonElement, fragment);
    element(".name", HTMLElement, button).textContent = picture.path;
    button.onclick = () => this.#onChoose(picture);
    const card = { picture, button, hasFailed: false };
    this.#cards.push(card);
    element("#gallery", HTMLElement).append(fragment);
    const observer = new IntersectionObserver(
      (changes) => {
        if (!changes.some((change) => change.isIntersecting)) return;
        observer.disconnect();
        this.#showThumbnail(card);
      },
      { rootMargin: "100%" },
    );
    observer.observe(button);
  }

  /** Decodes again the thumbnails that failed, since what they lacked may have been added. */
  retryFailures() {
    for (const card of this.#cards) {
      if (card.hasFailed) this.#showThumbnail(card);
    }
  }

  /**
   * Returns the picture that lies a number of cards after this one, if there is one.
   * @param {Picture} picture
   * @param {number} offset
   * @returns {Picture | undefined}
   */
  neighbourOf(picture, offset) {
    const index = this.#cards.findIndex((card) => card.picture === picture);
    return this.#cards[index + offset]?.picture;
  }

  /**
   * Gives the keyboard's focus to a picture's card.
   * @param {Picture} picture
   */
  focus(picture) {
    this.#cards.find((card) => card.picture === picture)?.button.focus();
  }

  /**
   * Fills a card with its thumbnail, or with the reason why there is none.
   * @param {Card} card
   */
  async #showThumbnail(card) {
    const image = element("img", HTMLImageElement, card.button);
    const message = element(".message", HTMLElement, card.button);
    await this.#waitForTurn();
    try {
      const view = { side: THUMBNAIL_SIDE };
      const decoder = this.#decoderFor(card.picture);
      const rendering = await decoder.renderWhatIsThere(card.picture, view);
      showImage(image, rendering?.image ?? null);
      message.textContent = isIncomplete(rendering) ? "Cut or damaged" : "";
      card.hasFailed = false;
    } catch (error) {
      message.textContent = errorMessage(error);
      card.hasFailed = true;
    }
    card.button.ariaBusy = "false";
  }
}
