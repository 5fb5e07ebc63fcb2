// The control that chooses which values of a deep picture are shown as black and as white.
// Each of the two levels has a slider, which spans the values in use, and a box for any value.
import { element, onClick } from "./dom.js";

/** @import { Levels, ValueRange } from "./types" */

const SLIDER_STEPS = 1000;
const DIGITS_SHOWN = 7; // A 32-bit float has about this many.
const LEVEL_NAMES = /** @type {const} */ (["black", "white"]);

export class ContrastControl {
  /** @type {ValueRange} */
  #range = { least: 0, most: 1, automatic: { black: 0, white: 1 } };
  /** @type {Levels} */
  #levels = this.#range.automatic;
  /**
   * This is the box whose text the user has changed and not yet entered.
   * @type {HTMLInputElement | null}
   */
  #boxBeingTyped = null;
  #onChange;

  /** @param {(levels: Levels | undefined) => void} onChange It gets no levels for "Automatic". */
  constructor(onChange) {
    this.#onChange = onChange;
    onClick("#automatic", () => {
      this.#levels = this.#range.automatic;
      onChange(undefined);
    });
    for (const name of LEVEL_NAMES) {
      const slider = element(`#${name}`, HTMLInputElement);
      const box = element(`#${name}-value`, HTMLInputElement);
      slider.max = `${SLIDER_STEPS}`;
      slider.oninput = () => this.#choose(name, this.#valueAt(slider.valueAsNumber));
      box.oninput = () => {
        this.#boxBeingTyped = box;
      };
      box.onchange = () => {
        this.#boxBeingTyped = null;
        this.#choose(name, box.valueAsNumber);
      };
      box.onblur = () => {
        this.#boxBeingTyped = null;
      };
    }
  }

  /**
   * Shows the control for a page's range, or hides it if the page has none.
   * @param {ValueRange | null} range
   * @param {Levels | undefined} levels Without them, the automatic ones are shown.
   */
  show(range, levels) {
    element("#contrast", HTMLElement).hidden = !range;
    if (!range) return;
    this.#range = range;
    this.#levels = levels ?? range.automatic;
    this.#showLevels();
  }

  /**
   * Sets one level and reports both. A value that is not a number is put back as it was.
   * @param {keyof Levels} name
   * @param {number} value
   */
  #choose(name, value) {
    if (Number.isFinite(value)) {
      this.#levels = { ...this.#levels, [name]: value };
      this.#onChange(this.#levels);
    }
    this.#showLevels();
  }

  /**
   * Returns the value that a position of a slider stands for.
   * @param {number} position
   */
  #valueAt(position) {
    const { least, most } = this.#range;
    return least + ((most - least) * position) / SLIDER_STEPS;
  }

  /** Sets the sliders and boxes to the levels. A slider stops at its end for a level beyond it. */
  #showLevels() {
    const { least, most } = this.#range;
    for (const name of LEVEL_NAMES) {
      const slider = element(`#${name}`, HTMLInputElement);
      const box = element(`#${name}-value`, HTMLInputElement);
      const value = this.#levels[name];
      const rounded = Number.isInteger(value) ? value : Number(value.toPrecision(DIGITS_SHOWN));
      slider.value = `${(SLIDER_STEPS * (value - least)) / (most - least || 1)}`;
      slider.ariaValueText = `${rounded}`;
      // Writing a box's own text again would undo the selection that Tab makes in it.
      const isCurrent = box.valueAsNumber === rounded;
      if (box !== this.#boxBeingTyped && !isCurrent) box.value = `${rounded}`;
    }
  }
}
