// Making the browser's Back button, or a phone's gesture for it, close a dialog.

const DIALOG_STATE = "dialog"; // It marks the entry in the history that stands for the open dialog.

/** This keeps one extra entry in the history for as long as a dialog is open. */
export class DialogHistory {
  #dialog;
  /** This is true from a call of `history.back()` here until the browser has carried it out. */
  #isRemovingEntry = false;

  /**
   * @param {HTMLDialogElement} dialog
   * @param {() => void} reopen It is called when the user goes Forward to the dialog's entry.
   */
  constructor(dialog, reopen) {
    this.#dialog = dialog;
    // Otherwise going back would scroll away from the picture that was open last.
    history.scrollRestoration = "manual";
    // A page that is reloaded keeps its entry's state, though its dialog is closed.
    if (history.state === DIALOG_STATE) history.replaceState(null, "");
    dialog.addEventListener("close", () => this.update());
    addEventListener("popstate", () => {
      if (this.#isRemovingEntry) {
        this.#isRemovingEntry = false;
        this.update(); // The dialog may have been opened again meanwhile.
      } else if (history.state === DIALOG_STATE) {
        reopen();
      } else {
        dialog.close();
      }
    });
  }

  /** Adds or removes the entry to match the dialog. It must be called when the dialog opens. */
  update() {
    if (this.#isRemovingEntry) return;
    const hasEntry = history.state === DIALOG_STATE;
    if (this.#dialog.open && !hasEntry) {
      history.pushState(DIALOG_STATE, "");
    } else if (!this.#dialog.open && hasEntry) {
      this.#isRemovingEntry = true;
      history.back();
    }
  }
}
