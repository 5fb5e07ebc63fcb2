// A control that chooses a page or a band: a box for its number between two buttons.
import { element } from "./dom.js";

export class Stepper {
  #row;
  #box;
  #backButton;
  #forwardButton;
  #onChange;
  #number = 1;
  #count = 1;

  /**
   * @param {string} selector It matches the row that holds the control.
   * @param {(number: number) => void} onChange It gets each number that the user chooses, from 1.
   */
  constructor(selector, onChange) {
    this.#row = element(selector, HTMLElement);
    this.#box = element("input", HTMLInputElement, this.#row);
    this.#backButton = element(".back", HTMLButtonElement, this.#row);
    this.#forwardButton = element(".forward", HTMLButtonElement, this.#row);
    this.#onChange = onChange;
    this.#backButton.onclick = () => this.step(-1);
    this.#forwardButton.onclick = () => this.step(1);
    this.#box.oninput = () => this.#choose(this.#box.valueAsNumber);
    this.#box.onblur = () => this.#showNumber();
  }

  /**
   * Sets the number that is chosen and how many there are. With only one, the control is hidden.
   * @param {number} number
   * @param {number} count
   */
  show(number, count) {
    const isChanged = number !== this.#number;
    this.#number = number;
    this.#count = count;
    this.#row.hidden = count <= 1;
    this.#box.max = `${count}`;
    element(".count", HTMLElement, this.#row).textContent = `of ${count}`;
    // The user may be half way through typing another number.
    if (isChanged || document.activeElement !== this.#box) this.#showNumber();
    this.#markEnds();
  }

  /**
   * Chooses the number that is `offset` further on, if there is one.
   * @param {number} offset
   */
  step(offset) {
    this.#choose(this.#number + offset);
    this.#showNumber();
  }

  /**
   * Reports a number as chosen, unless it is out of range or is chosen already.
   * @param {number} number
   */
  #choose(number) {
    const isInRange = Number.isInteger(number) && number >= 1 && number <= this.#count;
    if (!isInRange || number === this.#number) return;
    this.#number = number;
    this.#markEnds();
    this.#onChange(number);
  }

  /** Writes the chosen number in the box. */
  #showNumber() {
    this.#box.value = `${this.#number}`;
  }

  /** Dims a button that leads nowhere. It is not disabled, since it would then lose the focus. */
  #markEnds() {
    this.#backButton.ariaDisabled = `${this.#number === 1}`;
    this.#forwardButton.ariaDisabled = `${this.#number === this.#count}`;
  }
}
